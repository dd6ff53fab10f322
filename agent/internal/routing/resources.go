package routing

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-cni/berth/agent/api/v1alpha1"
	"github.com/berth-cni/berth/agent/internal/pools"
	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/internal/bgpconf"
	"github.com/berth-cni/berth/network/bgp/peering"
)

// apiTimeout keeps a silent API server from holding up a change of routes.
const apiTimeout = 5 * time.Second

func bgpKinds() []client.Object {
	return []client.Object{&v1alpha1.BGPPeer{}, &v1alpha1.BGPAdvertisement{}, &v1alpha1.Community{}, &v1alpha1.L2Advertisement{}}
}

// readResources reads all but the Secrets from the cache.
func readResources(ctx context.Context, cache client.Reader, own ownPools) (bgpconf.Resources, error) {
	var peers v1alpha1.BGPPeerList
	var ads v1alpha1.BGPAdvertisementList
	var communities v1alpha1.CommunityList
	var layer2 v1alpha1.L2AdvertisementList
	var addressPools v1alpha1.AddressPoolList
	for _, list := range []client.ObjectList{&peers, &ads, &communities, &layer2, &addressPools} {
		if err := cache.List(ctx, list); err != nil {
			return bgpconf.Resources{}, fmt.Errorf("list the BGP resources: %w", err)
		}
	}
	r := bgpconf.Resources{
		Peers: peers.Items, Advertisements: ads.Items, Communities: communities.Items,
		L2Advertisements: layer2.Items, Pools: slices.Clone(own.pools),
	}
	for i := range addressPools.Items {
		object := &addressPools.Items[i]
		// A pool that no longer parses may still have pods, which stay advertised.
		parsed, _ := pools.Read(object)
		mode, _ := conflist.ParseMode(object.Spec.Mode)
		pool := selectable(parsed, object.Labels, mode)
		pool.Private = pool.Private && object.Spec.Use != v1alpha1.UseServices
		r.Pools = append(r.Pools, pool)
	}
	return r, nil
}

// ownBlocks returns a node's pod blocks. As a block outlives its pool while it
// has pods, it adds what is missing to known.
func ownBlocks(ctx context.Context, cache client.Reader, node string, known *[]bgpconf.Pool) ([]bgpconf.Origin, error) {
	var blocks v1alpha1.AddressBlockList
	if err := cache.List(ctx, &blocks, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list AddressBlocks: %w", err)
	}
	var origins []bgpconf.Origin
	for i := range blocks.Items {
		spec := blocks.Items[i].Spec
		if spec.Node != node {
			continue
		}
		prefix, err := netip.ParsePrefix(spec.CIDR)
		if err != nil {
			continue // the API server admits none
		}
		origins = append(origins, bgpconf.Origin{Prefix: prefix, Pool: spec.Pool})
		if !slices.ContainsFunc(*known, func(p bgpconf.Pool) bool { return p.Name == spec.Pool }) {
			mode, _ := conflist.ParseMode(spec.Mode)
			*known = append(*known, selectable(conflist.Pool{Name: spec.Pool}, nil, mode))
		}
	}
	return origins, nil
}

// secrets fetches passwords one by one, now and then. Watching would take the
// right to list every Secret of the namespace.
type secrets struct {
	api       client.Reader
	namespace string
	known     map[string]secret
}

type secret struct {
	password peering.Password
	err      error
	expires  time.Time
}

// retrySecret is short because a Secret is often applied just after its peer.
const retrySecret = 2 * time.Second

func (s *secrets) get(ctx context.Context, name string) (peering.Password, error) {
	entry := s.known[name]
	if time.Now().After(entry.expires) {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		var object corev1.Secret
		err := s.api.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, &object)
		entry = secret{password: peering.Password(object.Data[bgpconf.PasswordKey]), expires: time.Now().Add(resync)}
		if err != nil {
			entry = secret{err: fmt.Errorf("read Secret %s/%s: %w", s.namespace, name, err), expires: time.Now().Add(retrySecret)}
		}
		s.known[name] = entry
	}
	return entry.password, entry.err
}
