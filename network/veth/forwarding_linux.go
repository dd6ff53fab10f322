package veth

import (
	"errors"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/berth-cni/berth/network/nat"
	"github.com/berth-cni/berth/platform"
)

// EnableForwarding has the host forward in the families of addrs.
func EnableForwarding(addrs []netip.Addr) error {
	if slices.ContainsFunc(addrs, netip.Addr.Is4) && !forwards(unix.AF_INET) {
		if err := platform.NetSysctl("ipv4", "ip_forward").Ensure("1"); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(addrs, netip.Addr.Is6) || forwards(unix.AF_INET6) {
		return nil
	}
	forwarding := linkSysctl("ipv6", "all", "forwarding")
	if on, err := forwarding.Get(); err != nil || on != "0" {
		return err
	}
	if err := keepRouterAdvertisements(); err != nil {
		return err
	}
	return forwarding.Set("1")
}

// keepRouterAdvertisements raises accept_ra from 1 to 2 on the links that heed
// routers now. At 1, forwarding would drop their advertised default routes.
func keepRouterAdvertisements() error {
	links, err := os.ReadDir(string(platform.NetSysctl("ipv6", "conf")))
	if err != nil {
		return err
	}
	for _, link := range links {
		name := link.Name()
		if name == "all" || name == "default" || strings.HasPrefix(name, nat.LinkPrefix) {
			continue
		}
		accept := linkSysctl("ipv6", name, "accept_ra")
		accepts, _ := accept.Get()
		routes, _ := linkSysctl("ipv6", name, "forwarding").Get()
		if accepts == "1" && routes == "0" {
			if err := accept.Set("2"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// forwards reports whether forwarding is known to be on. It asks over netlink,
// which unlike /proc/sys/net is no slower on a host with many namespaces.
func forwards(family uint8) bool {
	const (
		attrLink, attrForwarding = 1, 2 // NETCONFA_IFINDEX, NETCONFA_FORWARDING
		allLinks                 = math.MaxUint32
		headerLength             = 4
	)
	request := nl.NewNetlinkRequest(unix.RTM_GETNETCONF, 0)
	request.AddData(&nl.RtGenMsg{RtGenmsg: unix.RtGenmsg{Family: family}})
	request.AddData(nl.NewRtAttr(attrLink, nl.Uint32Attr(allLinks)))
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNETCONF)
	if err != nil || len(answers) == 0 {
		return false
	}
	attributes, _ := nl.ParseRouteAttrAsMap(answers[0][headerLength:])
	return slices.ContainsFunc(attributes[attrForwarding].Value, func(b byte) bool { return b != 0 })
}
