package node

import (
	"context"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/veth"
)

func system(config *conflist.Config) (network.Driver, network.Host) {
	driver := veth.Driver{DataDir: config.IPAM.DataDir}
	return driver, driver
}

// LookAhead has another core look at the host for the Prepare and the Attach
// that are to come. Call it before the node is shared.
func (n *Node) LookAhead(ctx context.Context) {
	if driver, ok := n.Driver.(veth.Driver); ok {
		n.Driver = driver.Preloaded()
	}
	n.ready = make(chan bool, 1)
	go func() {
		n.ready <- n.Host.Ready(ctx) == nil
		close(n.ready)
	}()
}
