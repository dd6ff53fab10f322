package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// Silence is how long to listen for an answer that should not come.
	Silence = 300 * time.Millisecond
	resend  = 250 * time.Millisecond
)

// Reply is what a server of Serve says to every client.
type Reply struct {
	// Server is the name of the namespace that answered.
	Server string
	// Client is the client's address as the server saw it.
	Client netip.Addr
}

// Serve answers Ask on a TCP and a UDP port, in both families, until the test
// ends or stop is called. Until then it keeps the namespace alive.
func (ns *Namespace) Serve(port int) (stop func()) {
	ns.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	ns.t.Cleanup(stop)
	ns.must(ns.Do(func() error {
		var config net.ListenConfig
		for _, family := range []string{"4", "6"} {
			stream, err := config.Listen(ctx, "tcp"+family, fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { _ = stream.Close() })
			go ns.serveStream(stream)
			packets, err := config.ListenPacket(ctx, "udp"+family, fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { _ = packets.Close() })
			go ns.servePackets(packets)
		}
		return nil
	}))
	return stop
}

func (ns *Namespace) serveStream(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = fmt.Fprintln(conn, ns.Name, conn.RemoteAddr()) // The client notices a failure.
		_ = conn.Close()
	}
}

func (ns *Namespace) servePackets(conn net.PacketConn) {
	for {
		_, client, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(fmt.Appendln(nil, ns.Name, client), client) // The client notices a failure.
	}
}

// Dial opens a "tcp" or "udp" connection from the namespace.
func (ns *Namespace) Dial(protocol string, to netip.AddrPort, wait time.Duration) (conn net.Conn, err error) {
	err = ns.Do(func() error {
		conn, err = (&net.Dialer{Timeout: wait}).DialContext(context.Background(), protocol, to.String())
		return err
	})
	return conn, err
}

// Ask calls a server of Serve over "tcp" or "udp". Give it Patience when an
// answer should come, and Silence when none should.
func (ns *Namespace) Ask(protocol string, to netip.AddrPort, wait time.Duration) (Reply, error) {
	conn, err := ns.Dial(protocol, to, wait)
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = conn.Close() }()
	return AskOn(conn, wait)
}

// AskOn is Ask on an open connection. A UDP one can be asked many times, as one flow.
func AskOn(conn net.Conn, wait time.Duration) (Reply, error) {
	answer := make([]byte, 256)
	err := repeat(wait, func(deadline time.Time) error {
		if err := conn.SetReadDeadline(deadline); err != nil {
			return err
		}
		if _, ok := conn.(*net.UDPConn); ok {
			if _, err := conn.Write([]byte("?")); err != nil {
				return err
			}
		}
		_, err := conn.Read(answer)
		return err
	})
	if err != nil {
		return Reply{}, err
	}
	var server, client string
	if _, err := fmt.Sscanln(string(answer), &server, &client); err != nil {
		return Reply{}, err
	}
	from, err := netip.ParseAddrPort(client)
	return Reply{Server: server, Client: from.Addr()}, err
}

// MustAsk is an Ask that has to be answered.
func (ns *Namespace) MustAsk(protocol string, addr netip.Addr, port uint16) Reply {
	ns.t.Helper()
	reply, err := ns.Ask(protocol, netip.AddrPortFrom(addr, port), Patience)
	ns.must(err)
	return reply
}

// Ping sends ICMP echo requests, four a second, until one is answered.
func (ns *Namespace) Ping(to netip.Addr, wait time.Duration) error {
	protocol, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), byte(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		protocol, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, byte(ipv6.ICMPTypeEchoReply)
	}
	message, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: int(serial.Add(1))}}).Marshal(nil)
	if err != nil {
		return err
	}
	var conn *net.IPConn
	if err := ns.Do(func() (err error) { conn, err = net.ListenIP(protocol, nil); return err }); err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return repeat(wait, func(deadline time.Time) error {
		_, err := conn.WriteTo(message, &net.IPAddr{IP: to.AsSlice()})
		err = errors.Join(err, conn.SetReadDeadline(deadline))
		for answer := make([]byte, 256); err == nil; {
			// Bytes 4 and 5 are the request's ID.
			if _, _, err = conn.ReadFrom(answer); err == nil && answer[0] == reply && [2]byte(answer[4:]) == [2]byte(message[4:]) {
				return nil
			}
		}
		return fmt.Errorf("ping %v: %w", to, err)
	})
}

// MustReach pings each address.
func (ns *Namespace) MustReach(addrs ...netip.Addr) {
	ns.t.Helper()
	if len(addrs) == 0 {
		ns.t.Fatalf("%s: no address to reach", ns.Name)
	}
	for _, addr := range addrs {
		ns.must(ns.Ping(addr, Patience))
	}
}

// MustNotReach fails the test if any of the addresses answers a ping.
func (ns *Namespace) MustNotReach(addrs ...netip.Addr) {
	ns.t.Helper()
	for _, addr := range addrs {
		if ns.Ping(addr, Silence) == nil {
			ns.t.Fatalf("%s reaches %v", ns.Name, addr)
		}
	}
}

// repeat calls attempt again for as long as it only times out.
func repeat(wait time.Duration, attempt func(deadline time.Time) error) error {
	for end := time.Now().Add(wait); ; {
		err := attempt(time.Now().Add(min(resend, wait)))
		if !errors.Is(err, os.ErrDeadlineExceeded) || time.Now().After(end) {
			return err
		}
	}
}
