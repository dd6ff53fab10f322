package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/ipam/pool"
)

func TestIndexCutShortBeforeATransactionDoesNotHang(t *testing.T) {
	for _, write := range []bool{true, false} {
		path := filepath.Join(t.TempDir(), IndexFile)
		err := withIndex(path, true, func(tx *Tx) error {
			db := tx.bolt.DB()
			if err := errors.Join(tx.bolt.Rollback(), os.Truncate(path, 0)); err != nil {
				return err
			}
			return tx.begin(db, write)
		})
		if !errors.Is(err, errDamaged) {
			t.Errorf("write %t: %v", write, err)
		}
	}
}

// spoil edits the index of a store that holds a live lease and dead ones, and
// checks that the next change finds only the live one.
func spoil(t *testing.T, edit func(index []byte), change func(*Tx) error) {
	t.Helper()
	s := newStore(t, leaseOf("live", "fd00::1"))
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		// So many that no free page lies behind the last one written.
		for i := 2; i < 100; i++ {
			must(t, tx.Claim(leaseOf(fmt.Sprint("dead", i), fmt.Sprint("fd00::", i))))
		}
		return nil
	}))
	path := filepath.Join(s.Dir, IndexFile)
	index, err := os.ReadFile(path)
	must(t, err)
	edit(index)
	must(t, os.WriteFile(path, index, 0o600))
	must(t, s.Update(t.Context(), change))
	if live, dead := holder(t, s, "fd00::1"), holder(t, s, "fd00::2"); live != "live" || dead != "" {
		t.Errorf("the holders are %q and %q", live, dead)
	}
}

func TestPageOfEndlessLengthDoesNotHang(t *testing.T) {
	spoil(t, func(index []byte) {
		const kindAt, overflowAt, freelist = 8, 12, 0x10
		for page := range slices.Chunk(index[2*os.Getpagesize():], os.Getpagesize()) {
			if binary.NativeEndian.Uint16(page[kindAt:]) == freelist {
				binary.NativeEndian.PutUint32(page[overflowAt:], math.MaxUint32)
			}
		}
	}, func(tx *Tx) error { return tx.Claim(leaseOf("new", "fd00::100")) })
}

func TestAddressesOutOfOrderAreDamage(t *testing.T) {
	pools, err := conflist.ParsePools("pools", conflist.PoolSpec{Name: "small", Addresses: []string{"fd00::1-fd00::f"}})
	must(t, err)
	spoil(t, func(index []byte) {
		// One that the binary search for the first does not look at.
		key := addressKey(netip.MustParseAddr("fd00::9"))
		copy(index, bytes.ReplaceAll(index, key, make([]byte, len(key))))
	}, func(tx *Tx) error {
		tx.Used(pool.Spans(pools[0])[0])
		return nil
	})
}

func TestHeaderLostBeforeTheIndexGrowsIsDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), IndexFile)
	err := withIndex(path, true, func(tx *Tx) error {
		bucket, err := tx.bolt.CreateBucket(leaseBucket)
		must(t, err)
		must(t, bucket.Put([]byte("large"), make([]byte, 1<<20)))
		index, err := os.ReadFile(path)
		clear(index[:2*os.Getpagesize()])
		return errors.Join(err, os.WriteFile(path, index, 0o600))
	})
	if !errors.Is(err, errDamaged) {
		t.Errorf("got %v", err)
	}
}
