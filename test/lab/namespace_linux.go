package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

var serial atomic.Int64

// Namespace is a throwaway network namespace with its loopback up.
type Namespace struct {
	// Name is unique in the run. The namespace's servers answer with it.
	Name string
	// Path is where the namespace is mounted.
	Path string

	t      testing.TB
	mounts *os.File // a node's mount namespace

	mu     sync.Mutex
	handle *netlink.Handle
}

// NewNamespace makes a namespace whose name starts with kind.
func NewNamespace(t testing.TB, kind string) *Namespace {
	t.Helper()
	if Root() == "" {
		t.Fatal("this package's TestMain must call lab.Main")
	}
	name := fmt.Sprintf("%s-%d", kind, serial.Add(1))
	ns := &Namespace{Name: name, Path: filepath.Join(netnsDir, name), t: t}
	ns.must(os.WriteFile(ns.Path, nil, 0o600))
	t.Cleanup(ns.Destroy)
	ns.must(onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		// A new namespace copies the machine's IPv4 settings.
		return errors.Join(
			unix.Mount("/proc/thread-self/ns/net", ns.Path, "", unix.MS_BIND, ""),
			writeSysctl("net/ipv4/ip_forward", "0"),
			writeSysctl("net/ipv4/conf/all/rp_filter", "0"),
			writeSysctl("net/ipv4/conf/default/rp_filter", "0"),
			raiseLoopback(),
		)
	}))
	return ns
}

// onSpareThread runs f on a thread that ends with it.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := errors.New("the function did not return")
		defer func() { done <- err }()
		err = f()
	}()
	return <-done
}

// Do runs f inside the namespace. The sockets it opens and the processes it
// starts stay there; goroutines that it starts are outside.
func (ns *Namespace) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := ns.enter(); err != nil {
			return fmt.Errorf("enter %s: %w", ns.Name, err)
		}
		return f()
	})
}

func (ns *Namespace) enter() error {
	target, err := netns.GetFromPath(ns.Path)
	if err != nil {
		return err
	}
	if err := errors.Join(netns.Set(target), target.Close()); err != nil || ns.mounts == nil {
		return err
	}
	dir, err := unix.Getwd()
	if err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(ns.mounts.Fd()), unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Chdir(dir)
}

// Unmount lets go of the namespace and leaves a plain file at Path. The kernel
// removes its links a moment later, once its sockets and processes are gone.
func (ns *Namespace) Unmount() {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.handle != nil {
		ns.handle.Close()
		ns.handle = nil
	}
	_ = unix.Unmount(ns.Path, unix.MNT_DETACH) // It may be gone already.
}

// Destroy is Unmount, and removes Path too.
func (ns *Namespace) Destroy() {
	ns.Unmount()
	_ = os.Remove(ns.Path) // It may be gone already.
}

// Netlink returns a handle on the namespace, which the lab closes.
func (ns *Namespace) Netlink() *netlink.Handle {
	ns.t.Helper()
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.handle == nil {
		ns.must(ns.Do(func() (err error) {
			ns.handle, err = netlink.NewHandle(unix.NETLINK_ROUTE, unix.NETLINK_NETFILTER)
			return err
		}))
	}
	return ns.handle
}

// Link returns the link of that name.
func (ns *Namespace) Link(name string) netlink.Link {
	ns.t.Helper()
	link, err := ns.Netlink().LinkByName(name)
	if err != nil {
		ns.t.Fatalf("%s: link %s: %v", ns.Name, name, err)
	}
	return link
}

// AddAddrs puts addresses such as "192.0.2.7/24" on a link, usable at once.
func (ns *Namespace) AddAddrs(link string, cidrs ...string) {
	ns.t.Helper()
	for _, cidr := range cidrs {
		addr := &netlink.Addr{IPNet: ipNet(cidr), Flags: unix.IFA_F_NODAD}
		ns.must(ns.Netlink().AddrAdd(ns.Link(link), addr))
	}
}

// AddRoute routes a CIDR, such as "::/0", through a gateway.
func (ns *Namespace) AddRoute(cidr, via string) {
	ns.t.Helper()
	ns.must(ns.Netlink().RouteReplace(&netlink.Route{Dst: ipNet(cidr), Gw: net.ParseIP(via)}))
}

// Neighbour returns the MAC address that the namespace has cached for addr, or "".
func (ns *Namespace) Neighbour(addr netip.Addr) string {
	ns.t.Helper()
	entries, err := ns.Netlink().NeighList(0, netlink.FAMILY_ALL)
	ns.must(err)
	for _, entry := range entries {
		if entry.IP.Equal(addr.AsSlice()) {
			return entry.HardwareAddr.String()
		}
	}
	return ""
}

// Sysctl reads a setting such as "net/ipv4/ip_forward".
func (ns *Namespace) Sysctl(key string) string {
	ns.t.Helper()
	var value []byte
	ns.must(ns.Do(func() (err error) {
		value, err = os.ReadFile(filepath.Join("/proc/sys", key))
		return err
	}))
	return strings.TrimSpace(string(value))
}

// SetSysctl changes a setting under "net/".
func (ns *Namespace) SetSysctl(key, value string) {
	ns.t.Helper()
	ns.must(ns.Do(func() error { return writeSysctl(key, value) }))
}

// Forward makes the namespace a router for both families.
func (ns *Namespace) Forward() {
	ns.t.Helper()
	ns.SetSysctl("net/ipv4/ip_forward", "1")
	ns.SetSysctl("net/ipv6/conf/all/forwarding", "1")
}

func writeSysctl(key, value string) error {
	if !strings.HasPrefix(key, "net/") {
		return fmt.Errorf("sysctl %s is the machine's, not the namespace's", key)
	}
	return os.WriteFile(filepath.Join("/proc/sys", key), []byte(value), 0o600)
}

func (ns *Namespace) must(err error) {
	ns.t.Helper()
	if err != nil {
		ns.t.Fatalf("%s: %v", ns.Name, err)
	}
}

func ipNet(cidr string) *net.IPNet { return netipx.PrefixIPNet(netip.MustParsePrefix(cidr)) }
