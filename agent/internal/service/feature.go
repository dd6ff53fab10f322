package service

import (
	"context"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-cni/berth/agent/api/v1alpha1"
	"github.com/berth-cni/berth/agent/internal/cluster"
	"github.com/berth-cni/berth/agent/internal/daemon"
)

// Feature runs the allocator on the cluster's leader.
type Feature struct {
	Kube *cluster.Feature
	// View is for the features set up after this one, on Kubernetes.
	View View
}

// Flags implements daemon.Feature.
func (f *Feature) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&f.View.Class, "load-balancer-class", "", "serve only Services of this loadBalancerClass (default: those with none)")
}

// Setup implements daemon.Feature.
func (f *Feature) Setup(context.Context, *daemon.Daemon) error {
	c := f.Kube.Cluster
	if c == nil {
		return nil
	}
	f.View.Reader = c.GetClient()
	last := cursors{}
	return c.LeaderLoop("service addresses", func() cluster.Sync {
		a := &allocator{
			client: c.GetClient(), events: c.Events, class: f.View.Class, cursors: last,
			services: &snapshot{cache: c.GetClient(), api: c.GetAPIReader()},
		}
		return a.sync
	}, &corev1.Service{}, &v1alpha1.AddressPool{})
}
