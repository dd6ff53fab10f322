//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
)

// The addresses of every host's uplink.
var (
	uplink4 = netip.MustParseAddr("192.0.2.2")
	uplink6 = netip.MustParseAddr("2001:db8:a::2")
)

// A host is one contender's own node: a network namespace with an uplink to a
// gateway, a state folder, and one container that stays for the whole scenario.
type host struct {
	contender
	netns    namespace
	cni      *libcni.CNIConfig
	network  *libcni.NetworkConfigList
	resident *container
	ports    atomic.Int32
}

type container struct {
	netns   namespace
	runtime *libcni.RuntimeConf
	address netip.Addr // the first, once added
}

func newHost(c contender) (*host, error) {
	netns, err := newHostNamespace()
	if err != nil {
		return nil, err
	}
	state := string(netns) + ".state"
	network, err := libcni.NetworkConfFromBytes(fmt.Appendf(nil,
		`{"cniVersion": "1.0.0", "name": "bench", "plugins": [%s]}`, strings.ReplaceAll(c.plugins, "@STATE@", state)))
	if err != nil {
		return nil, err
	}
	h := &host{
		contender: c, netns: netns, network: network,
		cni: libcni.NewCNIConfigWithCacheDir([]string{pluginDir}, state+".cache", nil),
	}
	if c.before != nil {
		if err := c.before(h, state); err != nil {
			return nil, err
		}
	}
	// The first ADD pays for one-off work: the bridge, tables, the store.
	h.resident, _, err = h.start()
	return h, err
}

func newHostNamespace() (namespace, error) {
	netns, err := newNamespace()
	if err != nil {
		return "", err
	}
	gateway, err := newNamespace()
	if err != nil {
		return "", err
	}
	err = netns.sh(fmt.Sprintf(`ip link set lo up
		ip link add eth0 up type veth peer name eth0 netns %s
		ip address add %s/24 dev eth0; ip route add default via 192.0.2.1
		ip address add %s/64 dev eth0 nodad; ip route add default via 2001:db8:a::1`, gateway, uplink4, uplink6))
	if err != nil {
		return "", err
	}
	return netns, gateway.sh(`ip link set eth0 up
		ip address add 192.0.2.1/24 dev eth0; ip address add 2001:db8:a::1/64 dev eth0 nodad`)
}

// newContainer prepares a container with one host port, which libcni passes
// only to plugins that declare the capability.
func (h *host) newContainer() (*container, error) {
	type portMapping struct {
		HostPort      int32  `json:"hostPort"`
		ContainerPort int32  `json:"containerPort"`
		Protocol      string `json:"protocol"`
	}
	netns, err := newNamespace()
	return &container{netns: netns, runtime: &libcni.RuntimeConf{
		ContainerID: filepath.Base(string(netns)), NetNS: string(netns), IfName: "eth0",
		CapabilityArgs: map[string]any{"portMappings": []portMapping{{10000 + h.ports.Add(1), 80, "tcp"}}},
	}}, err
}

// start adds a new container and tells how many milliseconds ADD took.
func (h *host) start() (*container, float64, error) {
	c, err := h.newContainer()
	if err != nil {
		return nil, 0, err
	}
	took, err := h.add(c)
	return c, took, err
}

func (h *host) add(c *container) (took float64, err error) {
	err = h.netns.do(func() error {
		start := time.Now()
		answer, err := h.cni.AddNetworkList(context.Background(), h.network, c.runtime)
		took = millisecondsSince(start)
		if err != nil {
			return err
		}
		result, err := types100.GetResult(answer)
		if err == nil {
			c.address, err = netip.ParseAddr(result.IPs[0].Address.IP.String())
		}
		return err
	})
	return took, err
}

func (h *host) del(c *container) (took float64, err error) {
	err = h.netns.do(func() error {
		start := time.Now()
		err := h.cni.DelNetworkList(context.Background(), h.network, c.runtime)
		took = millisecondsSince(start)
		return err
	})
	return took, err
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1e3 }
