package platform

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"time"
)

// ErrBusy reports a lock that its holder did not give up in time.
var ErrBusy = errors.New("held by another process")

// A Lock is an exclusive hold on one name. The operating system drops it when
// its process dies, so a held lock proves that its holder is running.
//
// Each name is one byte of a shared, empty file: a killed holder leaves
// nothing to clean up.
type Lock struct{ file *os.File }

// Acquire locks name within the file at path. It waits for at most wait, which
// may be zero, and then fails with ErrBusy.
func Acquire(ctx context.Context, path, name string, wait time.Duration) (*Lock, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	offset := int64(hash.Sum64() >> 2)

	err = lockByte(file, offset, false)
	switch {
	case errors.Is(err, ErrBusy) && wait > 0:
		err = await(ctx, file, offset, wait)
	case err != nil:
		_ = file.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("lock %q in %s: %w", name, path, err)
	}
	return &Lock{file}, nil
}

// await blocks in the kernel rather than polling, so that a queue of callers
// moves without gaps. That call cannot be cancelled: when it is abandoned, its
// goroutine gives the lock straight back. On failure, await closes file.
func await(ctx context.Context, file *os.File, offset int64, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	locked := make(chan struct{})
	failed := make(chan error, 1)
	go func() {
		if err := lockByte(file, offset, true); err != nil {
			_ = file.Close()
			failed <- err
			return
		}
		select {
		case locked <- struct{}{}:
		case <-ctx.Done():
			_ = file.Close()
		}
	}()
	select {
	case <-locked:
		return nil
	case err := <-failed:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w after waiting up to %s", ErrBusy, wait)
	}
}

// Release gives the lock up.
func (l *Lock) Release() {
	unlock(l.file)
	_ = l.file.Close()
}
