package veth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/nat"
	"github.com/berth-cni/berth/network/neighbour"
)

// List implements network.Host.
func (Driver) List(context.Context) ([]network.Endpoint, error) {
	table, err := nat.Open()
	if err != nil {
		return nil, err
	}
	defer table.Close()
	owners, err := table.Owners()
	if err != nil {
		return nil, err
	}
	endpoints := map[string]network.Endpoint{}
	for _, key := range slices.DeleteFunc(owners, func(key string) bool { return !conflist.IsKey(key) }) {
		endpoints[key] = network.Endpoint{Key: key, Remnant: true}
	}
	// Links that come and go interrupt a dump, which may then have skipped
	// some. Each further dump adds what it sees.
	const dumps = 3
	for range dumps {
		links, err := netlink.LinkList()
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("list links: %w", err)
		}
		for _, link := range links {
			if key, ours := keyOf(link); ours {
				endpoints[key] = recorded(link)
			}
		}
		if err == nil {
			break
		}
	}
	return slices.Collect(maps.Values(endpoints)), nil
}

// Ready implements network.Host.
func (d Driver) Ready(context.Context) error {
	table, err := nat.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	restored, err := table.Restored(d.DataDir)
	if err == nil && !restored {
		return network.ErrNeedsRestore
	}
	return err
}

// Restore implements network.Host.
func (d Driver) Restore(ctx context.Context, list func() ([]network.Endpoint, error)) ([]network.Endpoint, error) {
	host, err := openHost()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	table, err := nat.Open()
	if err != nil {
		return nil, err
	}
	defer table.Close()

	var errs []error
	var live, routed []network.Endpoint
	failure := table.Restore(d.DataDir, func() ([]network.Endpoint, error) {
		live, err = list()
		for _, e := range live {
			holds, err := host.restore(ctx, e, d.Announce)
			if holds {
				routed = append(routed, e)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", e.Owner, err))
			}
		}
		return routed, err
	})
	// A DEL that finished meanwhile has not seen what was put back.
	for _, e := range routed {
		if link, err := host.link(linkName(e.Key)); link == nil && err == nil {
			errs = append(errs, table.Remove(e))
		}
	}
	return live, errors.Join(append(errs, failure, host.sweepProxies())...)
}

// restore mends the host's side of one endpoint, and reports whether that
// holds its addresses. A link that is down is half made, or meant to be down;
// one whose namespace has died must not take its ports back.
func (s side) restore(ctx context.Context, e network.Endpoint, announcer func(neighbour.Entry)) (bool, error) {
	link, err := s.link(linkName(e.Key))
	if link == nil {
		return false, err
	}
	w := &wiring{Endpoint: withGateways(e), host: s, hostLink: link, announcer: announcer}
	w.HostName = link.Attrs().Name
	if link.Attrs().Flags&net.FlagUp == 0 || !peerAlive(link) || !slices.Equal(recorded(link).Addrs(), e.Addrs()) {
		return false, nil
	}
	if err := w.forward(); err != nil {
		if link, _ := s.link(w.HostName); link == nil {
			return false, nil
		}
		return true, err
	}
	if w.checkHostRoutes() != nil {
		if err := errors.Join(w.addGateways(), w.claimAddresses(ctx)); err != nil {
			if link, _ := s.link(w.HostName); link == nil {
				return false, nil
			}
			return false, err
		}
	}
	if w.lostProxy() != nil {
		return true, w.announce(ctx)
	}
	return true, nil
}

// sweepProxies removes Berth's proxy entries for addresses that no endpoint has.
func (s side) sweepProxies() error {
	entries, err := neighbour.Entries()
	errs := []error{err}
	for _, entry := range entries {
		if s.routedTo(entry.Addr) == "" {
			errs = append(errs, s.withdraw(entry, ""))
		}
	}
	return errors.Join(errs...)
}

// Sweep implements network.Host.
func (Driver) Sweep(_ context.Context, shared bool) error {
	host, err := openHost()
	if err != nil {
		return err
	}
	defer host.Close()
	if err := host.sweepProxies(); err != nil || !shared {
		return err
	}
	table, err := nat.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	return table.Delete()
}
