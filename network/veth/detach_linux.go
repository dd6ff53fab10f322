package veth

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/nat"
)

// Detach implements network.Driver. The link goes after what it leads to, as
// its alias is the record from which a second try finds the rest.
func (Driver) Detach(_ context.Context, e network.Endpoint) error {
	host, err := openHost()
	if err != nil {
		return err
	}
	defer host.Close()
	table, err := nat.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	link, err := host.link(linkName(e.Key))
	if err != nil {
		return err
	}
	if link != nil {
		if found := recorded(link); len(found.Addresses) > 0 {
			e.Addresses, e.Announce = found.Addresses, found.Announce
		}
	}
	held := host.notTakenOver(e)
	if err := table.Remove(e); err != nil {
		return err
	}
	if e.Announce {
		if err := host.unproxy(held.Addresses); err != nil {
			return err
		}
	}
	if link == nil {
		if err := nat.ForgetAddresses(held.Addrs()); err != nil {
			return err
		}
		return &network.NotFoundError{Kind: network.KindEndpoint, Name: linkName(e.Key)}
	}
	removeSourceRules(e)
	if err := host.removeLink(link, held.Addrs()); err != nil {
		return err
	}
	// A Restore that saw the link may have put things back meanwhile.
	if e.Announce {
		err = host.unproxy(host.notTakenOver(e).Addresses)
	}
	return errors.Join(err, table.Remove(e))
}

// notTakenOver leaves out the addresses that are another's, either since the
// endpoint died or because its ADD lost them. Their entries are not its to clear.
func (s side) notTakenOver(e network.Endpoint) network.Endpoint {
	var held []network.Address
	for _, address := range e.Addresses {
		if s.refuseTaken(address.Addr(), e.Key) == nil {
			held = append(held, address)
		}
	}
	e.Addresses = held
	return e
}

// removeLink clears the addresses' connections during the kernel's wait in link
// removal, which is most of a DEL.
func (s side) removeLink(link netlink.Link, addrs []netip.Addr) error {
	// Without its routes the container can start no more of them.
	for _, addr := range addrs {
		_ = s.RouteDel(hostRoute(link, addr))
	}
	removed := make(chan error, 1)
	go func() { removed <- s.LinkDel(link) }()
	forgotten := nat.ForgetAddresses(addrs)
	if err := <-removed; err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove link %s: %w", link.Attrs().Name, err)
	}
	return forgotten
}

// removeSourceRules tidies a container that outlives its interface. A rule that
// stays points at an empty table, so failing here would help nobody.
func removeSourceRules(e network.Endpoint) {
	box, err := openSandbox(e.Sandbox)
	if err != nil {
		return
	}
	defer box.close()
	link, _ := box.link(e.Owner.IfName)
	if link == nil {
		return
	}
	for _, addr := range e.Addrs() {
		rule := sourceRule(addr)
		rule.Table = firstTable + link.Attrs().Index
		_ = box.RuleDel(rule)
	}
}
