package plugin

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/network"
)

func TestResultSaysWhatTheLibraryWould(t *testing.T) {
	e := network.For(conflist.Attachment{Network: "net", ContainerID: "id", IfName: "eth0"})
	e.HostName, e.HostMAC, e.MAC, e.MTU, e.Sandbox = "host", "02:00:00:00:00:01", "02:00:00:00:00:02", 1500, "/run/netns/a"
	e.Addresses = []network.Address{{Prefix: netip.MustParsePrefix("10.0.0.2/24"), Gateway: netip.MustParseAddr("10.0.0.1")}}
	e.Routes = []conflist.Route{{Dst: netip.MustParsePrefix("0.0.0.0/0"), MTU: 1400, Table: 7}}
	for _, e.DNS = range []types.DNS{{}, {Nameservers: []string{"10.0.0.53"}, Domain: "example.com"}} {
		var ours, theirs bytes.Buffer
		result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
		c := &call{config: &conflist.Config{CNIVersion: result.CNIVersion}, stdout: &ours}
		if err := c.print(result, e); err != nil {
			t.Fatal(err)
		}
		if err := result.PrintTo(&theirs); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(decode(t, ours.Bytes()), decode(t, theirs.Bytes())) {
			t.Errorf("got %s, want %s", &ours, &theirs)
		}
	}
}

func decode(t *testing.T, text []byte) (value map[string]any) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	return value
}
