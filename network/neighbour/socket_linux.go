package neighbour

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
)

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// arpProtocol is ETH_P_ARP in network byte order, as packet sockets want it.
var arpProtocol = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))

// openARP opens a socket that receives nothing until it is bound. The sockets
// are opened here because the ARP and NDP clients dump every link's addresses.
func openARP() (*socket.Conn, error) {
	return socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "arp", nil)
}

func openNDP() (*socket.Conn, error) {
	conn, err := socket.Socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6, "ndp", nil)
	if err != nil {
		return nil, err
	}
	// Receivers drop NDP with any other hop limit, and the node has no use for
	// its own messages.
	if err := errors.Join(
		conn.SetsockoptInt(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255),
		conn.SetsockoptInt(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
	); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// arpRequest returns a broadcast ARP request and its destination.
func arpRequest(link Link, sender, target netip.Addr) ([]byte, unix.Sockaddr, error) {
	packet, err := arp.NewPacket(arp.OperationRequest, link.MAC, sender, broadcast, target)
	if err != nil {
		return nil, nil, err
	}
	to := &unix.SockaddrLinklayer{Ifindex: link.Index, Protocol: arpProtocol, Halen: uint8(len(broadcast))}
	copy(to.Addr[:], broadcast)
	data, err := packet.MarshalBinary()
	return data, to, err
}

// multicastNDP returns a message for a group on a link, and its destination.
// The kernel fills in the checksum.
func multicastNDP(link Link, group netip.Addr, message ndp.Message) ([]byte, unix.Sockaddr, error) {
	data, err := ndp.MarshalMessage(message)
	return data, &unix.SockaddrInet6{Addr: group.As16(), ZoneId: uint32(link.Index)}, err
}

// closeLater closes a packet socket without the 10 ms or more that the kernel
// makes the last closer wait. It posts the socket to a Unix socket along with
// that socket itself: nobody can receive either, so the kernel's collector of
// such cycles does the closing. If that fails, Close simply waits.
func closeLater(conn *socket.Conn) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		_ = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(int(fd), pair[1]), nil, 0)
	})
	_ = conn.Close()
	_ = unix.Close(pair[1])
	_ = unix.Close(pair[0])
}
