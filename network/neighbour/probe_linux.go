package neighbour

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
)

// Probe asks the LAN for addr and reports whether a host answers within wait.
// An IPv4 probe comes from source, the node's own address, because another
// node's proxy entry ignores a probe from 0.0.0.0.
func Probe(ctx context.Context, link Link, source, addr netip.Addr, wait time.Duration) (answered bool, err error) {
	if addr.Is4() {
		answered, err = probeARP(ctx, link, source, addr, wait)
	} else {
		answered, err = probeNDP(ctx, link, addr, wait)
	}
	if err != nil {
		return false, fmt.Errorf("conflictProbe for %s on %s: %w", addr, link.Name, err)
	}
	return answered, nil
}

func probeARP(ctx context.Context, link Link, source, addr netip.Addr, wait time.Duration) (bool, error) {
	question, to, err := arpRequest(link, source, addr)
	if err != nil {
		return false, err
	}
	conn, err := openARP()
	if err != nil {
		return false, err
	}
	defer closeLater(conn)
	if err := conn.Bind(&unix.SockaddrLinklayer{Ifindex: link.Index, Protocol: arpProtocol}); err != nil {
		return false, err
	}
	return ask(ctx, conn, question, to, wait, func(data []byte) bool {
		var packet arp.Packet
		return packet.UnmarshalBinary(data) == nil && packet.SenderIP == addr
	})
}

func probeNDP(ctx context.Context, link Link, addr netip.Addr, wait time.Duration) (bool, error) {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return false, err
	}
	question, to, err := multicastNDP(link, group, &ndp.NeighborSolicitation{
		TargetAddress: addr,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: link.MAC}},
	})
	if err != nil {
		return false, err
	}
	conn, err := openNDP()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	return ask(ctx, conn, question, to, wait, func(data []byte) bool {
		message, _ := ndp.ParseMessage(data)
		advertisement, ok := message.(*ndp.NeighborAdvertisement)
		return ok && advertisement.TargetAddress == addr
	})
}

// ask spreads a few copies of a question over wait, in case one is lost.
func ask(ctx context.Context, conn *socket.Conn, question []byte, to unix.Sockaddr, wait time.Duration, answers func([]byte) bool) (bool, error) {
	const copies = 3
	buffer := make([]byte, 1500)
	for range copies {
		if err := errors.Join(conn.Sendto(ctx, question, 0, to), conn.SetReadDeadline(time.Now().Add(wait/copies))); err != nil {
			return false, err
		}
		for {
			n, err := conn.Read(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if err != nil || answers(buffer[:n]) {
				return err == nil, err
			}
		}
	}
	return false, nil
}
