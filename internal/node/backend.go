package node

import (
	"context"
	"net/netip"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/ipam"
	"github.com/berth-cni/berth/ipam/azurecns"
	"github.com/berth-cni/berth/ipam/delegate"
	"github.com/berth-cni/berth/ipam/embedded"
	"github.com/berth-cni/berth/ipam/store"
	"github.com/berth-cni/berth/ipam/supplied"
)

// A Call is the part of a CNI call's environment that a delegate inherits.
type Call struct{ Path, Sandbox, Args string }

// Backend returns the backend that ipam.type names.
func (n *Node) Backend(config *conflist.Config, call Call) ipam.Backend {
	switch config.IPAM.Type {
	case conflist.Embedded:
		return embedded.New(n.Store, config.IPAM)
	case conflist.Agent:
		return supplied.New(n.Store, config.IPAM)
	case conflist.AzureCNS:
		return azurecns.New(config, n.holderOf, n.log)
	default:
		return &delegate.Backend{Config: n.forDelegate(config), Path: call.Path, Sandbox: call.Sandbox, Args: call.Args}
	}
}

// OriginOf returns what it takes to release a lease of this network without
// its runtime. That is nil for the backends whose leases are the store's alone.
func OriginOf(config *conflist.Config, call Call) *Origin {
	if config.IPAM.Type == conflist.Embedded || config.IPAM.Type == conflist.Agent {
		return nil
	}
	return &Origin{Type: config.IPAM.Type, Config: config.Raw, Path: call.Path, Args: call.Args}
}

func (n *Node) holderOf(ctx context.Context, addr netip.Addr) (owner conflist.Attachment, err error) {
	err = n.Store.View(ctx, func(tx *store.Tx) error {
		lease, _, err := tx.Holder(addr)
		owner = lease.Owner
		return err
	})
	return owner, err
}
