//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"
)

const (
	echoPort   = 7
	resend     = time.Millisecond
	giveUp     = 20 * time.Second
	streamTime = 200 * time.Millisecond
	exchanges  = 2000
)

// serveEcho answers UDP on the host's uplink addresses until the benchmark exits.
func serveEcho(h *host) error {
	return h.netns.do(func() error {
		for _, address := range []netip.Addr{uplink4, uplink6} {
			conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, echoPort)))
			if err != nil {
				return err
			}
			go func() {
				for message := make([]byte, 1); ; {
					if _, from, err := conn.ReadFromUDPAddrPort(message); err == nil {
						_, _ = conn.WriteToUDPAddrPort(message, from) // the client resends
					}
				}
			}()
		}
		return nil
	})
}

// firstRoundTrip times ADD and then the wait for an echo in each family.
func firstRoundTrip(h *host) ([]float64, error) {
	c, took, err := h.start()
	if err != nil {
		return nil, err
	}
	err = c.netns.do(func() error {
		start := time.Now()
		err := errors.Join(awaitEcho(uplink4), awaitEcho(uplink6))
		took += millisecondsSince(start)
		return err
	})
	if err != nil {
		return nil, err
	}
	_, err = h.del(c)
	return []float64{took}, err
}

func awaitEcho(server netip.Addr) error {
	for deadline := time.Now().Add(giveUp); ; {
		next := time.Now().Add(resend)
		err := echo(server, next)
		if err == nil {
			return nil
		}
		if next.After(deadline) {
			return fmt.Errorf("no echo from %s in %s: %w", server, giveUp, err)
		}
		time.Sleep(time.Until(next))
	}
}

// echo uses a new socket each time: an earlier one may have been given the
// wrong source, while the container's address was still tentative.
func echo(server netip.Addr, deadline time.Time) error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, echoPort)))
	if err != nil {
		return err
	}
	defer conn.Close()
	return errors.Join(conn.SetDeadline(deadline), pass(conn, conn))
}

// traffic measures a TCP connection from a new container to the resident.
func traffic(h *host) ([]float64, error) {
	c, _, err := h.start()
	if err != nil {
		return nil, err
	}
	client, server, err := connect(c, h.resident)
	if err != nil {
		return nil, err
	}
	roundTrip, err1 := roundTripTime(client, server)
	rate, err2 := throughput(client, server)
	if err := errors.Join(err1, err2, client.Close(), server.Close()); err != nil {
		return nil, err
	}
	_, err = h.del(c)
	return []float64{rate, roundTrip}, err
}

func connect(from, to *container) (client, server net.Conn, err error) {
	var listener net.Listener
	err = to.netns.do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(to.address, 0).String())
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	err = from.netns.do(func() (err error) {
		client, err = net.DialTimeout("tcp", listener.Addr().String(), giveUp)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	server, err = listener.Accept()
	return client, server, err
}

// roundTripTime is in microseconds. One thread plays both ends: a veth delivers
// within the sender's system call, so this times the path and not the scheduler.
func roundTripTime(client, server net.Conn) (float64, error) {
	start := time.Now()
	for range exchanges {
		if err := errors.Join(pass(client, server), pass(server, client)); err != nil {
			return 0, err
		}
	}
	return millisecondsSince(start) * 1e3 / exchanges, nil
}

// pass writes a byte and reads it.
func pass(from io.Writer, to io.Reader) error {
	message := []byte{1}
	if _, err := from.Write(message); err != nil {
		return err
	}
	_, err := to.Read(message)
	return err
}

// throughput is in Gbit/s, as received.
func throughput(client, server net.Conn) (float64, error) {
	start := time.Now()
	if err := errors.Join(client.SetDeadline(start.Add(streamTime)), server.SetDeadline(start.Add(streamTime))); err != nil {
		return 0, err
	}
	go untilError(client.Write) //nolint:errcheck // a failed sender shows at the receiver
	received, err := untilError(server.Read)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, err
	}
	return float64(received) * 8 / 1e9 / time.Since(start).Seconds(), nil
}

func untilError(transfer func([]byte) (int, error)) (total int, err error) {
	for buffer := make([]byte, 128<<10); err == nil; {
		var n int
		n, err = transfer(buffer)
		total += n
	}
	return total, err
}
