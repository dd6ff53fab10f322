package upkeep

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/berth-cni/berth/agent/internal/announce"
	"github.com/berth-cni/berth/agent/internal/watch"
	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/internal/node"
	"github.com/berth-cni/berth/ipam/store"
	"github.com/berth-cni/berth/ipam/supplied"
	"github.com/berth-cni/berth/network"
)

const (
	// repairEvery catches what raises no event, such as a deleted route.
	repairEvery = time.Minute
	firstRetry  = time.Second
	// rest keeps the agent from spinning against a program that undoes its work.
	rest = 250 * time.Millisecond
	// delGrace lets the DEL that removed a link finish by itself.
	delGrace = 500 * time.Millisecond
)

var errNoPass = errors.New("the host has not been checked yet")

// A repairer does what berthctl gc and berthctl repair do, when there is cause.
type repairer struct {
	node    *node.Node
	config  *conflist.Config
	log     *zap.Logger
	damaged watch.Signal
	links   *linkChanges
	proxies *proxies
	passes  *prometheus.CounterVec

	last atomic.Pointer[error] // the outcome of the last pass
}

// ready fails only while the agent can do nothing at all. One container that
// cannot be mended is no reason to call the node unready.
func (r *repairer) ready() error {
	switch err := r.last.Load(); {
	case err == nil:
		return errNoPass
	case errors.Is(*err, store.ErrForeign), errors.Is(*err, store.ErrNewerFormat):
		return *err
	}
	return nil
}

func (r *repairer) run(ctx context.Context) error {
	retry := firstRetry
	for {
		r.damaged.Clear()
		err := r.pass(ctx)
		if ctx.Err() != nil {
			return nil
		}
		r.last.Store(&err)
		next, result := repairEvery, "ok"
		if err == nil {
			retry = firstRetry
		} else {
			next, result, retry = retry, "error", min(2*retry, repairEvery)
			r.log.Warn("cannot repair the host", zap.Error(err), zap.Duration("retryIn", next))
		}
		r.passes.WithLabelValues(result).Inc()
		if !watch.Sleep(ctx, rest) || !r.damaged.Wait(ctx, next) {
			return nil
		}
	}
}

// pass collects first, so that no dead container's address is announced.
func (r *repairer) pass(ctx context.Context) error {
	risen := r.links.takeRisen()
	_, uncollected := r.node.Collect(ctx)
	if errors.Is(uncollected, store.ErrForeign) || errors.Is(uncollected, store.ErrNewerFormat) {
		return uncollected
	}
	before, unlisted := listProxied()
	unrepaired := r.repair(ctx)
	restored := 0
	_, _, unread := r.proxies.look(func(t announce.Target) bool {
		if !before[t] {
			restored++
		}
		return !before[t] || risen.has(t.Link)
	})
	r.proxies.changed.Raise()
	if restored > 0 {
		r.log.Info("restored proxy entries", zap.Int("addresses", restored))
	}
	return errors.Join(uncollected, unlisted, unrepaired, unread)
}

func (r *repairer) repair(ctx context.Context) error {
	// A host without containers keeps its firewall as it is.
	if endpoints, err := r.node.Host.List(ctx); err != nil || len(endpoints) == 0 {
		return err
	}
	flushed := errors.Is(r.node.Host.Ready(ctx), network.ErrNeedsRestore)
	unamended := r.followSupply(ctx)
	_, err := r.node.Repair(ctx)
	if flushed && err == nil {
		r.log.Info("restored the nftables rules")
	}
	return errors.Join(unamended, err)
}

// followSupply gives running containers the network's present extent, as
// ipam.Resolve would: a pool that is added must not be masqueraded to or shut out.
func (r *repairer) followSupply(ctx context.Context) error {
	supply, known := r.supply()
	if !known {
		return nil
	}
	noMasquerade, admit := slices.Concat(supply.Network, r.config.NonMasqueradeCIDRs), slices.Concat(supply.Network, supply.Nodes)
	return r.node.Amend(ctx, func(e *network.Endpoint) (changed bool) {
		if e.Owner.Network != r.config.Name {
			return false
		}
		if e.Masquerade && !slices.Equal(e.NoMasquerade, noMasquerade) {
			e.NoMasquerade, changed = noMasquerade, true
		}
		if e.Private && !slices.Equal(e.Admit, admit) {
			e.Admit, changed = admit, true
		}
		return changed
	})
}

// supply reports false until the source has written one, and while that is damaged.
func (r *repairer) supply() (supplied.Supply, bool) {
	if r.config.IPAM.Type != conflist.Agent {
		return supplied.Supply{}, false
	}
	supply, err := supplied.Read(r.node.Store.Dir)
	return supply, err == nil && len(supply.Network) > 0
}

// watchSupply asks for a pass when the network's extent changes. The node's own
// ranges change far more often, and touch no rule.
func (r *repairer) watchSupply(ctx context.Context, written watch.Signal) error {
	var last supplied.Supply
	for written.Wait(ctx, 0) {
		supply, known := r.supply()
		if !known || slices.Equal(supply.Network, last.Network) && slices.Equal(supply.Nodes, last.Nodes) {
			continue
		}
		last = supply
		// An ADD that read the former supply has yet to write its record.
		watch.Sleep(ctx, settle)
		r.damaged.Raise()
	}
	return nil
}

// collectRemoved gives a full DEL to containers whose link went without one.
// Until then the node would go on answering for their addresses.
func (r *repairer) collectRemoved(ctx context.Context) error {
	for r.links.removal.Wait(ctx, 0) {
		keys := r.links.takeRemoved()
		if !watch.Sleep(ctx, delGrace) {
			break
		}
		keys = slices.DeleteFunc(keys, func(key string) bool {
			_, recorded, _ := r.node.Read(key)
			return !recorded
		})
		if len(keys) > 0 {
			r.node.Reclaim(ctx, keys...)
		}
	}
	return nil
}
