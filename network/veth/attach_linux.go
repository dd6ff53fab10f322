package veth

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/nat"
	"github.com/berth-cni/berth/network/neighbour"
)

// The host's end of every veth has these addresses, which are the container's
// next hop unless its backend set a gateway aside.
var (
	gateway4 = netip.AddrFrom4([4]byte{169, 254, 1, 1})
	gateway6 = netip.AddrFrom16([16]byte{0xfe, 0x80, 15: 1})
)

// A wiring is an endpoint with handles on its two ends.
type wiring struct {
	network.Endpoint
	host              side
	box               *sandbox
	hostLink, boxLink netlink.Link
	ipv6Conf          ipv6Conf
	announcer         func(neighbour.Entry) // nil: send announcements here
}

// Attach implements network.Driver.
func (d Driver) Attach(ctx context.Context, e network.Endpoint) (network.Endpoint, error) {
	w := &wiring{Endpoint: withGateways(e), ipv6Conf: d.ipv6Conf}
	var err error
	if w.host, err = openHost(); err != nil {
		return e, err
	}
	defer w.host.Close()
	if w.box, err = openSandbox(e.Sandbox); err != nil {
		return e, err
	}
	defer w.box.close()

	// The host routes come before the container's end is up, so that the loser
	// of a race for an address never sends a packet. The LAN hears last.
	for _, step := range []func(context.Context) error{
		w.refuseTaken, w.probe, w.createPair, w.prepareHost, w.claimAddresses,
		w.prepareContainer, w.routeContainer, w.installRules, w.settle, w.announce,
	} {
		if err := step(ctx); err != nil {
			return e, err
		}
	}
	return w.Endpoint, nil
}

func withGateways(e network.Endpoint) network.Endpoint {
	e.Addresses = slices.Clone(e.Addresses)
	for i := range e.Addresses {
		switch address := &e.Addresses[i]; {
		case address.SpareGateway:
		case address.Addr().Is4():
			address.Gateway = gateway4
		default:
			address.Gateway = gateway6
		}
	}
	return e
}

func (w *wiring) has(family func(netip.Addr) bool) bool {
	return slices.ContainsFunc(w.Addrs(), family)
}

func (w *wiring) refuseTaken(context.Context) error {
	for _, addr := range w.Addrs() {
		if err := w.host.refuseTaken(addr, w.Key); err != nil {
			return err
		}
	}
	return nil
}

// refuseTaken fails if the host knows addr as anyone's but the given endpoint's.
func (s side) refuseTaken(addr netip.Addr, key string) error {
	r := s.lookup(addr, 0)
	switch {
	case r.index == 0:
		return nil
	case r.local:
		return &network.InUseError{Addr: addr, By: "the node itself"}
	case r.connected() && s.defaultRoute(addr.Is4(), r.index).gateway == addr:
		return &network.InUseError{Addr: addr, By: "the node's gateway"}
	case !r.dst.IsSingleIP():
		return nil
	}
	holder, ours := keyOf(r.link)
	switch {
	case !ours:
		return &network.InUseError{Addr: addr, By: "a route by link " + r.link.Attrs().Name}
	case holder != key:
		return &network.InUseError{Addr: addr, Key: holder, By: recorded(r.link).Owner.String()}
	}
	return nil
}

// createPair makes both ends in one message, named, addressed and in their
// namespaces: moving an end costs tens of milliseconds, and udev rewrites a MAC
// that is not given at once.
func (w *wiring) createPair(context.Context) error {
	alias, err := formatAlias(w.Endpoint)
	if err != nil {
		return err
	}
	hostMAC, boxMAC := randomMAC(), randomMAC()
	if w.MAC != "" {
		if boxMAC, err = net.ParseMAC(w.MAC); err != nil {
			return err
		}
	}
	w.HostName, w.HostMAC, w.MAC = linkName(w.Key), hostMAC.String(), boxMAC.String()

	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr, attrs.NumTxQueues, attrs.NumRxQueues = w.HostName, w.MTU, hostMAC, 1, 1
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = w.Owner.IfName, boxMAC, netlink.NsFd(w.box.namespace)
	if err := w.host.LinkAdd(pair); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("interface %q %w in %s", w.Owner.IfName, network.ErrAttached, w.Sandbox)
	} else if err != nil {
		return fmt.Errorf("create veth %s: %w", w.HostName, err)
	}
	w.hostLink = pair
	// The kernel ignores an alias in the message that creates a link.
	if err := w.host.LinkSetAlias(pair, alias); err != nil {
		return fmt.Errorf("set the alias of %s: %w", w.HostName, err)
	}
	return nil
}

func randomMAC() net.HardwareAddr {
	mac := binary.NativeEndian.AppendUint64(nil, rand.Uint64())[:6]
	const multicast, locallyAdministered = 1, 2
	mac[0] = mac[0]&^multicast | locallyAdministered
	return mac
}

func (w *wiring) installRules(context.Context) error {
	if !nat.Needed(w.Endpoint) {
		return nil
	}
	table, err := nat.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	if err := table.Install(w.Endpoint); err != nil {
		return err
	}
	return nat.ForgetPorts(w.Ports, w.Addrs(), func(addr netip.Addr) bool { return w.host.lookup(addr, 0).local })
}

// settle returns once the pair carries traffic. The kernel finishes bringing up
// a link and an IPv6 address in a worker; a packet that beats it is lost and
// costs a second. The worker has nearly always run by now.
func (w *wiring) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for !w.settled() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s did not come up: %w", w.HostName, ctx.Err())
		case <-time.After(100 * time.Microsecond):
		}
	}
	return nil
}

func (w *wiring) settled() bool {
	link, err := w.host.LinkByIndex(w.hostLink.Attrs().Index)
	if err != nil || link.Attrs().OperState != netlink.OperUp {
		return false
	}
	return !slices.ContainsFunc(w.Addresses, func(a network.Address) bool {
		return a.Addr().Is6() && (!w.box.owns(a.Addr(), w.boxLink) || !w.host.owns(a.Gateway, w.hostLink) || !w.host.owns(gateway6, w.hostLink))
	})
}

// owns reports whether addr is delivered locally when it arrives by link.
func (s side) owns(addr netip.Addr, link netlink.Link) bool {
	found, err := s.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true, OifIndex: link.Attrs().Index})
	return err == nil && len(found) > 0 && found[0].Type == unix.RTN_LOCAL
}
