package veth

import (
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A netconf is a switch that can be read over netlink, which unlike
// /proc/sys/net is no slower on a host with many namespaces.
type netconf struct {
	family    uint8
	attribute uint16
}

// From linux/netconf.h.
const (
	netconfLink       = 1
	netconfForwarding = 2
	netconfProxyNeigh = 5
	allLinks          = -1
)

var (
	ipv4Forwarding = netconf{unix.AF_INET, netconfForwarding}
	ipv6Forwarding = netconf{unix.AF_INET6, netconfForwarding}
	ipv6Proxying   = netconf{unix.AF_INET6, netconfProxyNeigh}
)

// isOn reports whether the switch is known to be on for the link with an index.
func (c netconf) isOn(index int) bool {
	const headerLength = 4
	request := nl.NewNetlinkRequest(unix.RTM_GETNETCONF, 0)
	request.AddData(&nl.RtGenMsg{RtGenmsg: unix.RtGenmsg{Family: c.family}})
	request.AddData(nl.NewRtAttr(netconfLink, nl.Uint32Attr(uint32(index))))
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNETCONF)
	if err != nil || len(answers) == 0 {
		return false
	}
	attributes, _ := nl.ParseRouteAttrAsMap(answers[0][headerLength:])
	return slices.ContainsFunc(attributes[c.attribute].Value, func(b byte) bool { return b != 0 })
}
