package prefault

import (
	"syscall"
	"unsafe"
)

const (
	// ahead is about what an ADD allocates.
	ahead = 900 << 10
	// populateWrite is MADV_POPULATE_WRITE, which changes no contents.
	populateWrite = 23
)

// frontier is too large for a size class, so it takes the heap's next unused
// pages, and later allocations follow it.
var frontier []byte

func init() {
	frontier = make([]byte, 32<<10+1)
	go func() {
		// If the kernel is too old, or the heap lies otherwise, only time is lost.
		_, _, _ = syscall.RawSyscall(syscall.SYS_MADVISE, uintptr(unsafe.Pointer(&frontier[0])), ahead, populateWrite)
	}()
	growStack(false)
}

// growStack gives the main goroutine, in one step and while there is little to
// copy, the stack that netlink's 64 KiB receive buffer would make it reach in four.
//
//go:noinline
func growStack(use bool) {
	if use {
		var frame [100 << 10]byte
		copy(frontier, frame[:])
	}
}
