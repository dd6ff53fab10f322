package plugin

import (
	"encoding/json"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/internal/node"
	"github.com/berth-cni/berth/ipam/store"
)

// warmEncoders shows encoding/json each type that an ADD will encode, in the
// order of use. Its first look at a type costs far more than the encoding, and
// another core can take it while the configuration is parsed.
func warmEncoders() {
	result := &resultFields{IPs: []*current.IPConfig{{}}, Routes: []*types.Route{{}}}
	for _, sample := range []any{store.Lease{}, store.Counter{}, node.Record{}, []conflist.PoolSpec{}, latestResult{resultFields: result}} {
		_, _ = json.Marshal(sample)
	}
}
