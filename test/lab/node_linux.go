package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// The default folders, of which every node has its own.
const (
	dataDir  = "/run/berth"
	stateDir = "/var/lib/berth"
	logDir   = "/var/log/berth"
	cniDir   = "/var/lib/cni"
)

// Node is a host that runs containers. What runs on it finds the node's own
// /run/berth, /var/lib/berth, /var/log/berth and /var/lib/cni, so a
// configuration needs no dataDir.
type Node struct {
	*Namespace
	// DataDir, StateDir, LogDir and CNIDir are those four folders under names
	// that hold both on the node and off it.
	DataDir, StateDir, LogDir, CNIDir string
}

// NewNode makes a node with no uplink.
func NewNode(t testing.TB) *Node {
	t.Helper()
	ns := NewNamespace(t, "node")
	home := filepath.Join(nodesDir, ns.Name)
	n := &Node{
		Namespace: ns,
		DataDir:   filepath.Join(home, "data"),
		StateDir:  filepath.Join(home, "state"),
		LogDir:    filepath.Join(home, "log"),
		CNIDir:    filepath.Join(home, "cni"),
	}
	ns.must(ns.Do(n.mountFolders))
	t.Cleanup(func() { ns.must(errors.Join(ns.mounts.Close(), os.RemoveAll(home))) })
	return n
}

func (n *Node) mountFolders() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	for target, source := range map[string]string{dataDir: n.DataDir, stateDir: n.StateDir, logDir: n.LogDir, cniDir: n.CNIDir} {
		if err := os.MkdirAll(source, 0o750); err != nil {
			return err
		}
		if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	n.mounts, err = os.Open("/proc/thread-self/ns/mnt")
	return err
}

// Container is a namespace and what a runtime says about it to a plugin.
type Container struct {
	*Namespace
	// ID is 64 hexadecimal digits, as the runtimes make them.
	ID string
	// IfName is eth0 unless changed.
	IfName string
	// Args is CNI_ARGS.
	Args [][2]string
	// Capabilities is what libcni passes as runtimeConfig, such as "portMappings".
	Capabilities map[string]any
}

// NewContainer makes a container that is attached to nothing.
func NewContainer(t testing.TB) *Container {
	t.Helper()
	ns := NewNamespace(t, "container")
	return &Container{Namespace: ns, ID: fmt.Sprintf("%x", sha256.Sum256([]byte(ns.Name))), IfName: "eth0"}
}

// WithArg returns the same container with one more pair in CNI_ARGS.
func (c *Container) WithArg(key, value string) *Container {
	with := *c
	with.Args = append([][2]string{{key, value}}, c.Args...)
	return &with
}

// WithCapability returns the same container with one more runtimeConfig key.
func (c *Container) WithCapability(key string, value any) *Container {
	with := *c
	with.Capabilities = map[string]any{}
	maps.Copy(with.Capabilities, c.Capabilities)
	with.Capabilities[key] = value
	return &with
}

// WithIfName returns the same container, to be attached by another interface.
func (c *Container) WithIfName(name string) *Container {
	with := *c
	with.IfName = name
	return &with
}

// Port is an entry of the portMappings capability.
type Port struct {
	HostPort      int    `json:"hostPort"`
	ContainerPort int    `json:"containerPort"`
	Protocol      string `json:"protocol"`
	HostIP        string `json:"hostIP,omitempty"`
}

// WithPorts returns the same container with host ports.
func (c *Container) WithPorts(ports ...Port) *Container {
	return c.WithCapability("portMappings", ports)
}
