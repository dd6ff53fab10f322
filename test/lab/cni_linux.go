package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
	"go4.org/netipx"
)

// Conflist returns a list whose one plugin is berth, with every capability on
// and the given keys, such as `"ipam": {"pools": [...]}`.
func Conflist(name, keys string) string {
	return fmt.Sprintf(`{"cniVersion": "1.1.0", "name": %q, "plugins": [{"type": "berth", "capabilities":
		{"portMappings": true, "ips": true, "mac": true, "io.kubernetes.cri.pod-annotations": true}, %s}]}`, name, keys)
}

// Network is a conflist on a node, called through libcni as the runtimes do.
type Network struct {
	List *libcni.NetworkConfigList
	CNI  *libcni.CNIConfig
	node *Node
}

// Network loads a conflist.
func (n *Node) Network(conflist string) *Network {
	n.t.Helper()
	list, err := libcni.NetworkConfFromBytes([]byte(conflist))
	n.must(err)
	runner := &invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}}
	return &Network{List: list, CNI: libcni.NewCNIConfigWithCacheDir([]string{BinDir()}, n.CNIDir, runner), node: n}
}

// Result is the answer to an ADD.
type Result struct{ *types100.Result }

// Addrs returns the container's addresses, IPv4 first.
func (r Result) Addrs() []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range r.IPs {
		addr, _ := netipx.FromStdIP(ip.Address.IP)
		addrs = append(addrs, addr)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// HostLink returns the name of the first interface that is not in a container.
func (r Result) HostLink() string {
	for _, link := range r.Interfaces {
		if link.Sandbox == "" {
			return link.Name
		}
	}
	return ""
}

// Add calls ADD. A plugin's refusal is a *types.Error, as for every verb.
func (nw *Network) Add(c *Container) (result Result, err error) {
	err = nw.call(func(ctx context.Context) error {
		answer, err := nw.CNI.AddNetworkList(ctx, nw.List, c.runtimeConf())
		if err == nil {
			result.Result, err = types100.GetResult(answer)
		}
		return err
	})
	return result, err
}

// MustAdd is an ADD that has to succeed.
func (nw *Network) MustAdd(c *Container) Result {
	nw.node.t.Helper()
	result, err := nw.Add(c)
	nw.node.must(err)
	return result
}

// Del calls DEL.
func (nw *Network) Del(c *Container) error {
	return nw.call(func(ctx context.Context) error { return nw.CNI.DelNetworkList(ctx, nw.List, c.runtimeConf()) })
}

// MustDel is a DEL of each container that has to succeed.
func (nw *Network) MustDel(containers ...*Container) {
	nw.node.t.Helper()
	for _, c := range containers {
		nw.node.must(nw.Del(c))
	}
}

// Check calls CHECK.
func (nw *Network) Check(c *Container) error {
	return nw.call(func(ctx context.Context) error { return nw.CNI.CheckNetworkList(ctx, nw.List, c.runtimeConf()) })
}

// Status calls STATUS.
func (nw *Network) Status() error {
	return nw.call(func(ctx context.Context) error { return nw.CNI.GetStatusNetworkList(ctx, nw.List) })
}

// GC calls GC with a keep-list. libcni first calls DEL for the other containers it remembers.
func (nw *Network) GC(keep ...*Container) error {
	args := &libcni.GCArgs{ValidAttachments: []types.GCAttachment{}}
	for _, c := range keep {
		args.ValidAttachments = append(args.ValidAttachments, types.GCAttachment{ContainerID: c.ID, IfName: c.IfName})
	}
	return nw.call(func(ctx context.Context) error { return nw.CNI.GCNetworkList(ctx, nw.List, args) })
}

func (nw *Network) call(f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	defer cancel()
	return nw.node.Do(func() error { return f(ctx) })
}

func (c *Container) runtimeConf() *libcni.RuntimeConf {
	return &libcni.RuntimeConf{ContainerID: c.ID, NetNS: c.Path, IfName: c.IfName, Args: c.Args, CapabilityArgs: c.Capabilities}
}

// Call is one run of a plugin with no libcni in between.
type Call struct {
	// Plugin is the path of the program; berth by default.
	Plugin string
	Verb   string
	// Config is the plugin's standard input.
	Config string
	// Container may be nil. Its Capabilities are not used.
	Container *Container
	// Env overrides the variables that the rest implies.
	Env []string
	// Under is a program and its arguments that run the plugin, such as a tracer.
	Under []string
}

// Call runs a plugin to its end.
func (n *Node) Call(call Call) Outcome {
	n.t.Helper()
	return n.Begin(call).Wait()
}

// Begin starts a plugin. The caller waits for it or stops it.
func (n *Node) Begin(call Call) *Process {
	n.t.Helper()
	args := append(slices.Clone(call.Under), cmp.Or(call.Plugin, Bin("berth")))
	cmd := exec.CommandContext(context.Background(), args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(call.Config)
	cmd.Env = []string{"CNI_COMMAND=" + call.Verb, "CNI_PATH=" + BinDir()}
	if c := call.Container; c != nil {
		var pairs []string
		for _, pair := range c.Args {
			pairs = append(pairs, pair[0]+"="+pair[1])
		}
		cmd.Env = append(cmd.Env, "CNI_CONTAINERID="+c.ID, "CNI_NETNS="+c.Path, "CNI_IFNAME="+c.IfName,
			"CNI_ARGS="+strings.Join(pairs, ";"))
	}
	cmd.Env = append(cmd.Env, call.Env...)
	return n.start(cmd)
}

// Err returns nil for success, the *types.Error that a plugin printed, or else
// an error with all that the program wrote.
func (o Outcome) Err() error {
	if o.Exit == 0 {
		return nil
	}
	var refusal types.Error
	if json.Unmarshal([]byte(o.Stdout), &refusal) == nil && refusal.Code != 0 {
		return &refusal
	}
	return fmt.Errorf("exit status %d: %s%s", o.Exit, o.Stdout, o.Stderr)
}

// Result reads the answer to an ADD, of whatever version.
func (o Outcome) Result() (Result, error) {
	if err := o.Err(); err != nil {
		return Result{}, err
	}
	answer, err := create.CreateFromBytes([]byte(o.Stdout))
	if err != nil {
		return Result{}, fmt.Errorf("read result %q: %w", o.Stdout, err)
	}
	result, err := types100.GetResult(answer)
	return Result{result}, err
}
