package neighbour

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
)

// An Answer is a host's claim to an address.
type Answer struct{ MAC net.HardwareAddr }

// Probe asks the LAN for addr, and returns nil if no host answers within wait.
// An IPv4 probe comes from source, the node's own address, because another
// node's proxy entry ignores a probe from 0.0.0.0.
func Probe(ctx context.Context, link Link, source, addr netip.Addr, wait time.Duration) (answer *Answer, err error) {
	if addr.Is4() {
		answer, err = probeARP(ctx, link, source, addr, wait)
	} else {
		answer, err = probeNDP(ctx, link, addr, wait)
	}
	if err != nil {
		return nil, fmt.Errorf("conflictProbe for %s on %s: %w", addr, link.Name, err)
	}
	return answer, nil
}

func probeARP(ctx context.Context, link Link, source, addr netip.Addr, wait time.Duration) (*Answer, error) {
	question, to, err := arpRequest(link, source, addr)
	if err != nil {
		return nil, err
	}
	conn, err := openARP()
	if err != nil {
		return nil, err
	}
	defer closeLater(conn)
	if err := conn.Bind(&unix.SockaddrLinklayer{Ifindex: link.Index, Protocol: arpProtocol}); err != nil {
		return nil, err
	}
	return ask(ctx, conn, question, to, wait, func(data []byte) *Answer {
		var packet arp.Packet
		if packet.UnmarshalBinary(data) != nil || packet.SenderIP != addr {
			return nil
		}
		return &Answer{packet.SenderHardwareAddr}
	})
}

func probeNDP(ctx context.Context, link Link, addr netip.Addr, wait time.Duration) (*Answer, error) {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return nil, err
	}
	question, to, err := multicastNDP(link, group, &ndp.NeighborSolicitation{
		TargetAddress: addr,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: link.MAC}},
	})
	if err != nil {
		return nil, err
	}
	conn, err := openNDP()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return ask(ctx, conn, question, to, wait, func(data []byte) *Answer {
		message, _ := ndp.ParseMessage(data)
		advertisement, ok := message.(*ndp.NeighborAdvertisement)
		if !ok || advertisement.TargetAddress != addr {
			return nil
		}
		for _, option := range advertisement.Options {
			if target, ok := option.(*ndp.LinkLayerAddress); ok {
				return &Answer{target.Addr}
			}
		}
		return &Answer{}
	})
}

// ask spreads a few copies of a question over wait, in case one is lost.
func ask(ctx context.Context, conn *socket.Conn, question []byte, to unix.Sockaddr, wait time.Duration, read func([]byte) *Answer) (*Answer, error) {
	const copies = 3
	buffer := make([]byte, 1500)
	for range copies {
		if err := errors.Join(conn.Sendto(ctx, question, 0, to), conn.SetReadDeadline(time.Now().Add(wait/copies))); err != nil {
			return nil, err
		}
		for {
			n, err := conn.Read(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if err != nil {
				return nil, err
			}
			if answer := read(buffer[:n]); answer != nil {
				return answer, nil
			}
		}
	}
	return nil, nil
}
