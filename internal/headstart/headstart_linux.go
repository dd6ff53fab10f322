package headstart

import (
	"runtime"
	"syscall"
)

func init() {
	heap := heapFrontier()
	go func() {
		// The other verbs spend their time waiting, several calls at once.
		if verb, _ := syscall.Getenv("CNI_COMMAND"); verb == "ADD" {
			calmMonitor()
		}
		populate(heap)
		// The first lock starts a thread, which entering a namespace would wait for.
		runtime.LockOSThread()
		runtime.UnlockOSThread()
	}()
	growStack(false)
}
