package veth

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/nat"
	"github.com/berth-cni/berth/platform"
)

// Check implements network.Driver. It leaves alone what a chained plugin may
// rightly change, such as the container's MAC or a lower MTU.
func (Driver) Check(_ context.Context, e network.Endpoint) error {
	w := &wiring{Endpoint: e}
	w.HostName = linkName(e.Key)
	var err error
	if w.host, err = openHost(); err != nil {
		return err
	}
	defer w.host.Close()
	if w.box, err = openSandbox(e.Sandbox); err != nil {
		return err
	}
	defer w.box.close()
	for _, check := range []func() error{
		w.checkLinks, w.checkAddresses, w.checkContainerRoutes, w.checkHostRoutes, w.checkForwarding, w.lostProxy, w.checkRules,
	} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (w *wiring) checkLinks() (err error) {
	if w.hostLink, err = w.host.link(w.HostName); err != nil {
		return err
	}
	if w.boxLink, err = w.box.link(w.Owner.IfName); err != nil {
		return err
	}
	switch {
	case w.hostLink == nil:
		return &network.NotFoundError{Kind: network.KindEndpoint, Name: w.HostName}
	case w.boxLink == nil:
		return fmt.Errorf("link %q is missing from the container", w.Owner.IfName)
	case w.hostLink.Attrs().ParentIndex != w.boxLink.Attrs().Index || !w.host.leadsTo(w.hostLink, w.Sandbox):
		return fmt.Errorf("link %q in the container is not the peer of %s", w.Owner.IfName, w.HostName)
	case w.hostLink.Attrs().Flags&net.FlagUp == 0:
		return fmt.Errorf("host link %s is down", w.HostName)
	case w.boxLink.Attrs().Flags&net.FlagUp == 0:
		return fmt.Errorf("link %q in the container is down", w.Owner.IfName)
	case w.hostLink.Attrs().MTU < min(w.MTU, w.boxLink.Attrs().MTU):
		return fmt.Errorf("host link %s has MTU %d, not %d", w.HostName, w.hostLink.Attrs().MTU, w.MTU)
	}
	return nil
}

func (w *wiring) checkAddresses() error {
	present, err := w.box.AddrList(w.boxLink, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list the container's addresses: %w", err)
	}
	for _, addr := range w.Addrs() {
		if !slices.ContainsFunc(present, func(a netlink.Addr) bool { return a.IP.Equal(addr.AsSlice()) }) {
			return fmt.Errorf("address %s is missing from %q in the container", addr, w.Owner.IfName)
		}
	}
	return nil
}

func (w *wiring) checkContainerRoutes() error {
	routes, err := w.box.RouteListFiltered(netlink.FAMILY_ALL,
		&netlink.Route{LinkIndex: w.boxLink.Attrs().Index, Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE)
	if err != nil {
		return fmt.Errorf("list the container's routes: %w", err)
	}
	ownTable := firstTable + w.boxLink.Attrs().Index
	gateways := map[netip.Prefix]netip.Addr{}
	for _, route := range routes {
		// Any other table will do: a chained plugin may have moved the routes.
		if route.Table != ownTable && route.Dst != nil && route.Gw != nil {
			dst, _ := netipx.FromStdIPNet(route.Dst)
			gateways[dst], _ = netipx.FromStdIP(route.Gw)
		}
	}
	answered := map[netip.Addr]bool{}
	for _, route := range w.Routes {
		gateway, present := gateways[route.Dst]
		if !present {
			return fmt.Errorf("the %s is missing from %q in the container", routeName(route), w.Owner.IfName)
		}
		if !answered[gateway] && !w.host.owns(gateway, w.hostLink) {
			return fmt.Errorf("the %s in the container goes via %s, an address that host link %s does not have", routeName(route), gateway, w.HostName)
		}
		answered[gateway] = true
	}
	return nil
}

func routeName(route conflist.Route) string {
	if route.Dst.Bits() == 0 {
		return fmt.Sprintf("default route (%s)", route.Dst)
	}
	return fmt.Sprintf("route to %s", route.Dst)
}

func (w *wiring) checkHostRoutes() error {
	for _, addr := range w.Addrs() {
		if !w.host.routesBy(addr, w.hostLink) {
			return fmt.Errorf("the host route to %s by %s is missing; berthctl repair restores it", addr, w.HostName)
		}
	}
	return nil
}

func (w *wiring) checkForwarding() error {
	var settings []platform.Sysctl
	if w.has(netip.Addr.Is4) {
		settings = append(settings, linkSysctl("ipv4", w.HostName, "forwarding"))
	}
	if w.has(netip.Addr.Is6) {
		settings = append(settings, linkSysctl("ipv6", "all", "forwarding"))
	}
	for _, setting := range settings {
		if value, err := setting.Get(); err != nil {
			return err
		} else if value == "0" {
			return fmt.Errorf("forwarding is off (%s); berthctl repair turns it on", setting)
		}
	}
	return nil
}

func (w *wiring) checkRules() error {
	table, err := nat.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	return table.Check(w.Endpoint)
}
