package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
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
