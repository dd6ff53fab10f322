package headstart

import (
	"syscall"
	"unsafe"
)

// ahead is about what an ADD allocates.
const ahead = 800 << 10

// heapFrontier returns the place from which the heap will grow. An object too
// large for a size class takes the next unused pages, and later ones follow it.
//
//go:noinline
func heapFrontier() *byte { return &make([]byte, 32<<10+1)[0] }

// populate maps the memory that is about to be allocated. Page faults cost less
// in one batch, and nothing when another core takes them.
func populate(from *byte) {
	const populateWrite = 23 // MADV_POPULATE_WRITE, which changes no contents
	_, _, _ = syscall.RawSyscall(syscall.SYS_MADVISE, uintptr(unsafe.Pointer(from)), ahead, populateWrite)
}

// growStack gives the main goroutine, in one step and while there is little to
// copy, the stack that netlink's 64 KiB receive buffer would make it reach in four.
//
//go:noinline
func growStack(use bool) {
	if use {
		var frame [100 << 10]byte
		_, _ = syscall.Write(-1, frame[:])
	}
}
