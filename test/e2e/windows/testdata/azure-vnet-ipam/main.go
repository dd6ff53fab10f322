// A stand-in for Azure's azure-vnet-ipam: it gives one address of the node's subnet.
package main

import (
	"fmt"
	"os"
)

func main() {
	if os.Getenv("CNI_COMMAND") == "ADD" {
		fmt.Println(`{"cniVersion": "0.3.0", "ips": [{"version": "4", "address": "192.0.2.10/24", "gateway": "192.0.2.1"}],
			"routes": [{"dst": "0.0.0.0/0", "gw": "192.0.2.1"}], "dns": {}}`)
	}
}
