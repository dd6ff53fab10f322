package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/berth-cni/berth/ipam/store"
	"github.com/berth-cni/berth/network"
)

// Prepare makes the host ready for an endpoint. On the first ADD, and the first
// after a flush of the ruleset, that restores the rules of every live container.
func (n *Node) Prepare(ctx context.Context) error {
	if n.ready != nil && <-n.ready {
		return nil
	}
	err := n.Host.Ready(ctx)
	if !errors.Is(err, network.ErrNeedsRestore) {
		return err
	}
	lock, err := n.Store.Lock(ctx, "restore", lockWait)
	if err != nil {
		return err
	}
	defer lock.Release()
	const attempts = 3
	var failure error
	for attempt := 0; ; attempt++ {
		if err := n.Host.Ready(ctx); err == nil || attempt == attempts {
			if err == nil && failure != nil {
				// Another container's trouble is no reason to fail this one.
				n.log.Warn("not everything could be restored", zap.Error(failure))
				return nil
			}
			return errors.Join(err, failure)
		}
		_, failure = n.restore(ctx)
	}
}

// Repair puts back what live endpoints have lost on the host's side, and their
// leases. It returns those endpoints, and writes nothing if all is well.
func (n *Node) Repair(ctx context.Context) ([]network.Endpoint, error) {
	entries, err := n.survey(ctx, true)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, entry := range entries {
		if !slices.Equal(entry.Lease.Addrs(), entry.Endpoint.Addrs()) && len(entry.Endpoint.Addresses) > 0 {
			errs = append(errs, n.Adopt(ctx, entry.Endpoint.Key))
		}
	}
	// A second restore at once could mark the first one's work as whole.
	lock, err := n.Store.Lock(ctx, "restore", lockWait)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	live, err := n.restore(ctx)
	return live, errors.Join(append(errs, err)...)
}

// Adopt gives the live endpoint with a key the lease that the index has lost.
func (n *Node) Adopt(ctx context.Context, key string) error {
	_, err := n.idle(ctx, key, func() error {
		found, err := n.Driver.Find(ctx, n.entry(ctx, key).Endpoint)
		if errors.Is(err, network.ErrNotFound) || err == nil && len(found.Addresses) == 0 {
			return nil
		}
		if err != nil {
			return err
		}
		return n.Store.Update(ctx, func(tx *store.Tx) error { return tx.Claim(n.recordOf(found).Lease()) })
	})
	return err
}

// Amend changes the records of live endpoints, for the next Repair to apply.
// change reports whether it changed one. An endpoint with a call in flight is
// waited for.
func (n *Node) Amend(ctx context.Context, change func(*network.Endpoint) bool) error {
	entries, err := n.survey(ctx, false)
	errs := []error{err}
	for _, entry := range entries {
		if !change(&entry.Endpoint) {
			continue
		}
		lock, err := n.Lock(ctx, entry.Endpoint.Key)
		if err != nil {
			return err
		}
		record, found, err := n.Read(entry.Endpoint.Key)
		if found && change(&record.Endpoint) {
			err = n.Write(record)
		}
		lock.Release()
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// recordOf returns the record of an endpoint on the host. If that is lost, or
// is an earlier endpoint's, what the host shows has to do.
func (n *Node) recordOf(e network.Endpoint) Record {
	if record, found, _ := n.Read(e.Key); found && slices.Equal(record.Endpoint.Addrs(), e.Addrs()) {
		return record
	}
	return Record{Endpoint: e}
}

// live returns the records of the endpoints on the host, oldest first, and the
// remnants.
func (n *Node) live(ctx context.Context) (records []Record, remnants []network.Endpoint, err error) {
	listed, err := n.Host.List(ctx)
	for _, e := range listed {
		if e.Remnant {
			remnants = append(remnants, e)
		}
		if len(e.Addresses) > 0 {
			records = append(records, n.recordOf(e))
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return records, remnants, err
}

func (n *Node) restore(ctx context.Context) ([]network.Endpoint, error) {
	return n.Host.Restore(ctx, func() ([]network.Endpoint, error) {
		records, _, err := n.live(ctx)
		live := make([]network.Endpoint, len(records))
		for i, record := range records {
			live[i] = record.Endpoint
		}
		return live, err
	})
}

// liveLeases feeds a rebuild of the index. Endpoints that died while it was
// lost are in no lease now, so the plugin removes their remnants here, before
// their addresses are given out again.
func (n *Node) liveLeases(ctx context.Context) ([]store.Lease, error) {
	records, remnants, err := n.live(ctx)
	if err != nil {
		return nil, err
	}
	leases := make([]store.Lease, len(records))
	for i, record := range records {
		leases[i] = record.Lease()
	}
	if len(leases) > 0 {
		n.log.Warn("rebuilding the lease index from the host's endpoints", zap.Int("endpoints", len(leases)))
	}
	if n.Store.Visitor {
		return leases, nil
	}
	_, err = removeEach(remnants, func(e network.Endpoint) (bool, error) {
		if record, found, _ := n.Read(e.Key); found {
			e = record.Endpoint
		}
		done, err := n.ifDead(ctx, e, time.Time{}, func() error { return n.Driver.Detach(ctx, e) })
		if errors.Is(err, network.ErrNotFound) {
			err = nil
		}
		return done, err
	})
	if err := errors.Join(err, n.Host.Sweep(ctx, false)); err != nil {
		n.log.Warn("remnants of dead endpoints stay", zap.Error(err))
	}
	return leases, nil
}
