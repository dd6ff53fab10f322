package soak

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/berth-cni/berth/test/lab"
)

// The events that decide when a run is over.
const (
	eventCall = "operations"
	eventKill = "kills"
)

// A pod is a container whose ADD has succeeded.
type pod struct {
	*lab.Container
	network *network
	addrs   []netip.Addr
	// port is its host port, or 0.
	port        uint16
	stopServing func()
}

// A model knows which pods are live: from the end of their ADD to the start of
// whatever ends them.
type model struct {
	mu      *sync.Mutex
	holders map[netip.Addr]*pod
	counts  map[string]int
	// usual is how long each verb has been taking, and so when to kill it.
	usual map[string]time.Duration
}

func newModel() model {
	return model{new(sync.Mutex), map[netip.Addr]*pod{}, map[string]int{}, map[string]time.Duration{}}
}

func (m model) admit(p *pod) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, addr := range p.addrs {
		if holder := m.holders[addr]; holder != nil {
			return fmt.Errorf("duplicate: %s was given %v, which %s holds", p.Name, addr, holder.Name)
		}
		m.holders[addr] = p
	}
	return nil
}

func (m model) retire(p *pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, addr := range p.addrs {
		delete(m.holders, addr)
	}
}

func (m model) keepList(n *network) []types.GCAttachment {
	m.mu.Lock()
	defer m.mu.Unlock()
	list := []types.GCAttachment{}
	for addr, p := range m.holders {
		if p.network == n && addr == p.addrs[0] {
			list = append(list, types.GCAttachment{ContainerID: p.ID, IfName: p.IfName})
		}
	}
	return list
}

func (m model) count(events ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, event := range events {
		m.counts[event]++
	}
}

func (m model) total(event string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts[event]
}

func (m model) observe(verb string, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usual[verb] += (took - m.usual[verb]) / 8
}

func (m model) usually(verb string) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.usual[verb], 5*time.Millisecond)
}
