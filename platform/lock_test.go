package platform

import (
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestLockKeepsOutOnlyItsOwnName(t *testing.T) {
	path := filepath.Join(scratch(t), "lock")
	held, err := Acquire(t.Context(), path, "a", 0)
	if err != nil {
		t.Fatal(err)
	}
	other, err := Acquire(t.Context(), path, "b", 0)
	if err != nil {
		t.Fatal(err)
	}
	other.Release()
	for _, wait := range []time.Duration{0, time.Millisecond} {
		if _, err := Acquire(t.Context(), path, "a", wait); !errors.Is(err, ErrBusy) {
			t.Fatalf("waiting %s: got %v", wait, err)
		}
	}
	// The waiter that gave up is still queued in the kernel, and must pass the lock on.
	held.Release()
	next, err := Acquire(t.Context(), path, "a", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	next.Release()
}
