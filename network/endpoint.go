package network

import (
	"net/netip"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/berth-cni/berth/conflist"
)

// An Endpoint is a container's place on a network, in plain facts. Its JSON
// form is stored.
type Endpoint struct {
	// Key is Owner.Key(). It stands apart because a half-made endpoint shows
	// its key but not yet its owner.
	Key   string              `json:"key"`
	Owner conflist.Attachment `json:"owner"`
	// Sandbox is CNI_NETNS: a path on Linux, a namespace ID on Windows.
	Sandbox string `json:"sandbox,omitempty"`

	Addresses []Address        `json:"addresses,omitempty"`
	Routes    []conflist.Route `json:"routes,omitempty"`
	DNS       types.DNS        `json:"dns,omitzero"`
	MTU       int              `json:"mtu,omitempty"`
	// MAC is the container's. Attach chooses one if it is empty.
	MAC string `json:"mac,omitempty"`
	// HostName and HostMAC describe the host's end. The driver sets them.
	HostName string `json:"hostName,omitempty"`
	HostMAC  string `json:"hostMAC,omitempty"`

	// Announce makes the node answer for the addresses on their uplinks, after
	// asking for ConflictProbe whether a LAN host has them.
	Announce      bool          `json:"announce,omitempty"`
	ConflictProbe time.Duration `json:"-"`
	// AnySource turns the source check off.
	AnySource bool `json:"anySource,omitempty"`
	// Masquerade applies to traffic for anywhere but NoMasquerade.
	Masquerade   bool           `json:"masquerade,omitempty"`
	NoMasquerade []netip.Prefix `json:"noMasquerade,omitempty"`
	Translations []Translation  `json:"translations,omitempty"`
	// Private closes the container to connections from off the node, except
	// from Admit and through host ports.
	Private bool            `json:"private,omitempty"`
	Admit   []netip.Prefix  `json:"admit,omitempty"`
	Ports   []conflist.Port `json:"ports,omitempty"`
	// LoopbackPorts publishes Ports on the node's 127.0.0.1 too.
	LoopbackPorts bool `json:"loopbackPorts,omitempty"`

	// Remnant marks, in Host.List, what is left of an endpoint that is gone.
	Remnant bool `json:"-"`
	// Fading marks, in Driver.Find, an endpoint to which Sandbox no longer leads.
	// It is about to die, unless a process keeps its namespace alive.
	Fading bool `json:"-"`
}

// An Address is one address of an endpoint.
type Address struct {
	// Prefix is the address with its subnet's length.
	Prefix netip.Prefix `json:"prefix"`
	// Gateway may be zero. Attach returns the one that the container uses.
	Gateway netip.Addr `json:"gateway,omitzero"`
	// SpareGateway says that nobody else answers for the gateway.
	SpareGateway bool `json:"spareGateway,omitempty"`
	// Uplink is empty on a host without one.
	Uplink string `json:"uplink,omitempty"`
}

// Addr is the address alone.
func (a Address) Addr() netip.Addr { return a.Prefix.Addr() }

// A Translation gives a container's traffic to one service another source.
type Translation struct {
	Protocol    conflist.Protocol `json:"protocol"`
	Destination netip.AddrPort    `json:"destination"`
	Source      netip.Addr        `json:"source"`
}

// For returns the endpoint of an attachment, with nothing but its identity.
func For(owner conflist.Attachment) Endpoint {
	return Endpoint{Key: owner.Key(), Owner: owner}
}

// Addrs returns the endpoint's addresses alone.
func (e Endpoint) Addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(e.Addresses))
	for i, address := range e.Addresses {
		addrs[i] = address.Addr()
	}
	return addrs
}
