package lab_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-cni/berth/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m, "ptp", "host-local") }

func TestLANCarriesTraffic(t *testing.T) {
	lan := lab.NewLAN(t)
	host := lan.Host(20)
	outside, addrs := lan.Outside()
	outside.Serve(80)
	host.MustReach(addrs...)
	host.MustNotReach(lab.LANAddrs(21)...)
	for i, addr := range addrs {
		for _, protocol := range []string{"tcp", "udp"} {
			want := lab.Reply{Server: outside.Name, Client: lab.LANAddrs(20)[i]}
			if got := host.MustAsk(protocol, addr, 80); got != want {
				t.Errorf("%s to %v: got %v, want %v", protocol, addr, got, want)
			}
		}
	}
}

func TestNodesShareNoState(t *testing.T) {
	const conflist = `{"cniVersion": "1.0.0", "name": "n", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}]}`
	for range 2 {
		node := lab.NewNode(t)
		network, c := node.Network(conflist), lab.NewContainer(t)
		addr := network.MustAdd(c).Addrs()[0]
		if addr != netip.MustParseAddr("10.1.0.2") {
			t.Errorf("%s gave out %v first", node.Name, addr)
		}
		node.MustReach(addr)
		if _, err := os.Stat(filepath.Join(node.CNIDir, "networks", "n", "10.1.0.2")); err != nil {
			t.Error(err)
		}
		node.MustBeClean()
	}
}
