package agent

import (
	"context"
	"io"

	"github.com/berth-cni/berth/agent/internal/announce"
	"github.com/berth-cni/berth/agent/internal/blocks"
	"github.com/berth-cni/berth/agent/internal/cluster"
	"github.com/berth-cni/berth/agent/internal/daemon"
	"github.com/berth-cni/berth/agent/internal/ec2"
	"github.com/berth-cni/berth/agent/internal/install"
	"github.com/berth-cni/berth/agent/internal/layer2"
	"github.com/berth-cni/berth/agent/internal/routes"
	"github.com/berth-cni/berth/agent/internal/routing"
	"github.com/berth-cni/berth/agent/internal/service"
	"github.com/berth-cni/berth/agent/internal/tally"
	"github.com/berth-cni/berth/agent/internal/upkeep"
	"github.com/berth-cni/berth/network/veth"
)

// Run runs the agent with the given command line and environment until ctx
// ends. Help goes to stdout and the log to stderr.
func Run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error {
	return daemon.Run(ctx, daemon.Process{Args: args, Getenv: getenv, Stdout: stdout, Stderr: stderr}, features())
}

// features lists what the agent does, in the order in which it is set up.
func features() []daemon.Feature {
	announcements := &announce.Feature{}
	kube := &cluster.Feature{}
	services := &service.Feature{Kube: kube, Forward: veth.EnableForwarding}
	return []daemon.Feature{
		// On any host.
		announcements,
		&upkeep.Feature{Announcements: announcements},
		tally.Feature{},

		// On Kubernetes.
		&install.Feature{},
		kube,
		&blocks.Feature{Kube: kube},
		&routes.Feature{Kube: kube},

		// On EC2.
		&ec2.Feature{},

		// Towards routers.
		services,
		&layer2.Feature{Kube: kube, Services: services, Announcements: announcements},
		&routing.Feature{Kube: kube, Services: services},
	}
}
