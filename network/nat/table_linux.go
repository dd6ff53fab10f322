package nat

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/berth-cni/berth/network"
)

// attempts covers a flush of the ruleset between a look and a transaction.
const attempts = 4

// Restored reports whether the endpoints of a lease store have had their rules
// since the ruleset was last flushed.
func (t *Table) Restored(dataDir string) (bool, error) {
	lost, err := t.firstLost(markerChain(dataDir), guardPart().chains[0])
	return lost == nil, err
}

// Install adds an endpoint's elements in one transaction, and makes none if it
// has no elements. A host port that is taken is a *network.InUseError.
func (t *Table) Install(e network.Endpoint) error {
	p := planFor(e)
	if len(p.elements) == 0 {
		return nil
	}
	if err := t.refuseOverlap(p, false); err != nil {
		return err
	}
	err := t.apply(p, p.elements)
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EBUSY) {
		if taken := t.refuseOverlap(p, true); taken != nil {
			return taken
		}
		// The holder has gone since.
		err = t.apply(p, p.elements)
	}
	if err != nil {
		return err
	}
	// Of two ADDs that passed the first look together, at least one sees the other now.
	return t.refuseOverlap(p, false)
}

func (t *Table) apply(p plan, add elements) (err error) {
	for range attempts {
		guard, translation := guardPart(), natPart()
		if len(add[setUnchecked]) > 0 {
			err = t.ensure(guard, guard.chains...)
		}
		if p.translates() {
			// One chain stands for the part: a flush takes them all.
			err = errors.Join(err, t.ensure(translation, translation.chains[0]), t.ensureChains(p.policies...))
		}
		if err = errors.Join(err, queue(add, t.conn.SetAddElements)); err != nil {
			return err
		}
		if err = t.commit(); !isAbsent(err) {
			return err
		}
	}
	return err
}

// refuseOverlap finds a port that another endpoint has on one address while
// this one wants it on all, or the other way round. The kernel refuses equal
// keys by itself; with equal set, this finds who holds those.
func (t *Table) refuseOverlap(p plan, equal bool) error {
	for _, f := range families {
		for own, other := range map[string]string{setPorts + f.suffix: setBound + f.suffix, setBound + f.suffix: setPorts + f.suffix} {
			if err := t.refuseHeld(p.elements[own], other, func(key []byte) []byte { return key[len(key)-serviceLength:] }); err != nil {
				return err
			}
		}
	}
	if !equal {
		return nil
	}
	for _, set := range []string{setPorts + ipv4.suffix, setPorts + ipv6.suffix, setBound + ipv4.suffix, setBound + ipv6.suffix} {
		if err := t.refuseHeld(p.elements[set], set, func(key []byte) []byte { return key }); err != nil {
			return err
		}
	}
	return nil
}

// refuseHeld compares the part of each key that matters with those in a set.
func (t *Table) refuseHeld(wanted []nftables.SetElement, set string, matters func([]byte) []byte) error {
	if len(wanted) == 0 {
		return nil
	}
	present, err := t.read(set)
	if err != nil {
		return err
	}
	holders := map[string]string{}
	for _, element := range present[set] {
		if element.Comment != wanted[0].Comment {
			holders[string(matters(element.Key))] = element.Comment
		}
	}
	for _, element := range wanted {
		if holder, held := holders[string(matters(element.Key))]; held {
			return &network.InUseError{Port: describePort(element.Key), Key: holder, By: "the container behind " + LinkPrefix + holder}
		}
	}
	return nil
}

// Remove deletes the elements of the endpoint with a key in one transaction,
// and makes none if there are none.
func (t *Table) Remove(key string) (err error) {
	for range attempts {
		var present elements
		if present, err = t.readAll(); err != nil {
			return err
		}
		owned := elements{}
		for set, list := range present {
			for _, element := range list {
				if element.Comment == key {
					owned[set] = append(owned[set], nftables.SetElement{Key: element.Key})
				}
			}
		}
		if err = queue(owned, t.conn.SetDeleteElements); err != nil {
			return err
		}
		if err = t.commit(); !isAbsent(err) {
			return err
		}
	}
	return err
}

// Owners returns the keys of the endpoints that have elements.
func (t *Table) Owners() ([]string, error) {
	present, err := t.readAll()
	return slices.Compact(slices.Sorted(maps.Values(present.index()))), err
}

// Check fails if a rule or an element that an endpoint needs is missing.
func (t *Table) Check(e network.Endpoint) error {
	const wayOut = "the ruleset was probably flushed; berthctl repair or the next ADD restores it"
	p := planFor(e)
	needed := guardPart().chains
	if p.translates() {
		needed = append(needed, natPart().chains...)
	}
	lost, err := t.firstLost(needed...)
	if err != nil {
		return err
	}
	if lost != nil {
		return fmt.Errorf("nftables rules are missing from chain %s of table inet %s: %s", lost.Name, table.Name, wayOut)
	}
	for _, policy := range p.policies {
		// A later ADD may have rewritten the chain for newer ranges.
		if rules, err := t.conn.GetRules(table, &policy.Chain); err != nil || len(rules) == 0 {
			return errors.Join(fmt.Errorf("nftables rules are missing from chain %s of table inet %s: %s", policy.Name, table.Name, wayOut), err)
		}
	}
	present, err := t.read(slices.Collect(maps.Keys(p.elements))...)
	if err != nil {
		return err
	}
	for set, missing := range p.elements.without(present.index()) {
		return fmt.Errorf("the nftables element for %s is missing from %s in table inet %s: %s", describe(set, missing[0].Key), set, table.Name, wayOut)
	}
	return nil
}

// Restore puts back the rules and whatever elements these endpoints lack. Where
// endpoints of one network disagree about its ranges, the last one wins.
func (t *Table) Restore(dataDir string, live []network.Endpoint) error {
	plans, policies := make([]plan, len(live)), map[string]*chain{}
	for i, e := range live {
		plans[i] = planFor(e)
		for _, policy := range plans[i].policies {
			policies[policy.Name] = policy
		}
	}
	guard, translation := guardPart(), natPart()
	marker := markerChain(dataDir)
	marked, err := t.has(marker)
	if !marked {
		// The marker's chain goes in first and its rule last, which fails if a
		// flush has come between them.
		t.conn.AddTable(table)
		t.conn.AddChain(&marker.Chain)
	}
	err = errors.Join(err, t.ensure(guard, guard.chains...))
	if slices.ContainsFunc(plans, plan.translates) {
		err = errors.Join(err, t.ensure(translation, translation.chains...), t.ensureChains(slices.Collect(maps.Values(policies))...))
	}
	if err = errors.Join(err, t.commit()); err != nil {
		return err
	}
	present, err := t.readAll()
	if err != nil {
		return err
	}
	owners := present.index()
	var errs []error
	for i, p := range plans {
		// One transaction each: a port that two records claim must not hold up the rest.
		if err := errors.Join(queue(p.elements.without(owners), t.conn.SetAddElements), t.commit()); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", live[i].Owner, err))
		}
	}
	if !marked {
		errs = append(errs, t.fill(marker), t.commit())
	}
	return errors.Join(errs...)
}

// Delete removes the table.
func (t *Table) Delete() error {
	t.conn.DelTable(table)
	if err := t.commit(); !isAbsent(err) {
		return err
	}
	return nil
}
