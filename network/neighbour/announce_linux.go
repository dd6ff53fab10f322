package neighbour

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/socket"
)

// An Announcer tells a LAN where addresses are, which the kernel never does for
// proxied ones. It opens a socket for each family on first use, and serves one
// goroutine.
type Announcer struct{ arp, ndp *socket.Conn }

// Announce sends one gratuitous ARP request or unsolicited neighbour
// advertisement, which moves addr to this node in its peers' caches.
func (a *Announcer) Announce(ctx context.Context, link Link, addr netip.Addr) error {
	send := a.advertise
	if addr.Is4() {
		send = a.gratuitousARP
	}
	if err := send(ctx, link, addr); err != nil {
		return fmt.Errorf("announce %s on %s: %w", addr, link.Name, err)
	}
	return nil
}

func (a *Announcer) gratuitousARP(ctx context.Context, link Link, addr netip.Addr) error {
	data, to, err := arpRequest(link, addr, addr)
	if err == nil && a.arp == nil {
		a.arp, err = openARP()
	}
	if err != nil {
		return err
	}
	return a.arp.Sendto(ctx, data, 0, to)
}

func (a *Announcer) advertise(ctx context.Context, link Link, addr netip.Addr) error {
	data, to, err := multicastNDP(link, netip.IPv6LinkLocalAllNodes(), &ndp.NeighborAdvertisement{
		Override:      true,
		TargetAddress: addr,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: link.MAC}},
	})
	if err == nil && a.ndp == nil {
		a.ndp, err = openNDP()
	}
	if err != nil {
		return err
	}
	return a.ndp.Sendto(ctx, data, 0, to)
}

// Close closes the sockets. The Announcer can be used again.
func (a *Announcer) Close() {
	if a.arp != nil {
		closeLater(a.arp)
	}
	if a.ndp != nil {
		_ = a.ndp.Close()
	}
	*a = Announcer{}
}
