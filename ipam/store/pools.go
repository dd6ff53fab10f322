package store

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/berth-cni/berth/conflist"
)

// NotePools records a network's pools, so that the store can report their use
// without the conflist.
func (tx *Tx) NotePools(network string, specs []conflist.PoolSpec) error {
	data, err := json.Marshal(specs)
	bucket := tx.bolt.Bucket(poolBucket)
	if err != nil || bytes.Equal(bucket.Get([]byte(network)), data) {
		return err
	}
	return bucket.Put([]byte(network), data)
}

// Pools returns each network's pools as its last ADD saw them.
func (tx *Tx) Pools() (map[string][]conflist.Pool, error) {
	pools := map[string][]conflist.Pool{}
	err := tx.bolt.Bucket(poolBucket).ForEach(func(network, data []byte) error {
		var specs []conflist.PoolSpec
		err := json.Unmarshal(data, &specs)
		if err == nil {
			pools[string(network)], err = conflist.ParsePools("pools", specs...)
		}
		if err != nil {
			return fmt.Errorf("%w: the pools of network %q are unreadable", errDamaged, network)
		}
		return nil
	})
	return pools, err
}
