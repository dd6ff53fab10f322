package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Uplink is the name of a host's link to its LAN.
const Uplink = "eth0"

// Switch is an Ethernet segment with no addresses of its own.
type Switch struct{ *Namespace }

// NewSwitch makes a segment with nothing plugged in.
func NewSwitch(t testing.TB) *Switch {
	t.Helper()
	s := &Switch{NewNamespace(t, "switch")}
	s.SetSysctl("net/ipv6/conf/default/disable_ipv6", "1")
	snooping := false
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: &snooping}
	bridge.Name = "switch"
	s.must(s.Netlink().LinkAdd(bridge))
	s.must(s.Netlink().LinkSetUp(bridge))
	return s
}

// Plug gives ns a link on the segment, with addresses such as "192.0.2.7/24".
func (s *Switch) Plug(ns *Namespace, link string, cidrs ...string) {
	s.t.Helper()
	port := fmt.Sprint("port", serial.Add(1))
	Cable(s.Namespace, port, ns, link)
	s.must(s.Netlink().LinkSetMaster(s.Link(port), s.Link("switch")))
	ns.AddAddrs(link, cidrs...)
}

// Cable joins two namespaces by a veth pair that carries traffic on return.
func Cable(a *Namespace, aLink string, b *Namespace, bLink string) {
	a.t.Helper()
	peer, err := netns.GetFromPath(b.Path)
	a.must(err)
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = aLink, bLink, netlink.NsFd(peer)
	a.must(errors.Join(a.Netlink().LinkAdd(veth), peer.Close()))
	a.raise(aLink)
	b.raise(bLink)
	a.awaitCarrier(aLink)
	b.awaitCarrier(bLink)
}

func (ns *Namespace) raise(link string) {
	ns.t.Helper()
	ns.SetSysctl("net/ipv6/conf/"+link+"/accept_dad", "0")
	ns.must(ns.Netlink().LinkSetUp(ns.Link(link)))
}

func (ns *Namespace) awaitCarrier(link string) {
	ns.t.Helper()
	Eventually(ns.t, func() error {
		if state := ns.Link(link).Attrs().OperState; state != netlink.OperUp {
			return fmt.Errorf("%s: %s is %v", ns.Name, link, state)
		}
		return nil
	})
}

// LAN is the segment 192.0.2.0/24 and 2001:db8:a::/64. Host number n has the
// addresses LANAddrs(n), and number 1 is the gateway.
type LAN struct {
	*Switch
	Gateway *Namespace
}

// NewLAN makes a LAN that has only its gateway.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	l := &LAN{Switch: NewSwitch(t), Gateway: NewNamespace(t, "gateway")}
	l.Gateway.Forward()
	l.Plug(l.Gateway, Uplink, "192.0.2.1/24", "2001:db8:a::1/64")
	return l
}

// LANAddrs returns 192.0.2.n and 2001:db8:a::n, with the same digits for n in both.
func LANAddrs(n int) []netip.Addr {
	return Addrs(fmt.Sprint("192.0.2.", n), fmt.Sprint("2001:db8:a::", n))
}

// Host makes a plain host, number n, with default routes through the gateway.
func (l *LAN) Host(n int) *Namespace {
	l.t.Helper()
	host := NewNamespace(l.t, "host")
	l.join(host, n)
	return host
}

// Node makes a node, number n, with default routes through the gateway.
func (l *LAN) Node(n int) *Node {
	l.t.Helper()
	node := NewNode(l.t)
	l.join(node.Namespace, n)
	return node
}

func (l *LAN) join(ns *Namespace, n int) {
	l.t.Helper()
	addrs := LANAddrs(n)
	l.Plug(ns, Uplink, addrs[0].String()+"/24", addrs[1].String()+"/64")
	ns.AddRoute("0.0.0.0/0", "192.0.2.1")
	ns.AddRoute("::/0", "2001:db8:a::1")
}

// Outside makes the one host beyond the gateway, and returns its addresses:
// 203.0.113.2 and 2001:db8:ff::2.
func (l *LAN) Outside() (*Namespace, []netip.Addr) {
	l.t.Helper()
	host := NewNamespace(l.t, "outside")
	Cable(l.Gateway, "wan", host, Uplink)
	l.Gateway.AddAddrs("wan", "203.0.113.1/24", "2001:db8:ff::1/64")
	host.AddAddrs(Uplink, "203.0.113.2/24", "2001:db8:ff::2/64")
	host.AddRoute("0.0.0.0/0", "203.0.113.1")
	host.AddRoute("::/0", "2001:db8:ff::1")
	return host, Addrs("203.0.113.2", "2001:db8:ff::2")
}

// Addrs parses addresses that a test has written out.
func Addrs(texts ...string) []netip.Addr {
	addrs := make([]netip.Addr, len(texts))
	for i, text := range texts {
		addrs[i] = netip.MustParseAddr(text)
	}
	return addrs
}
