package store

import (
	"os"
	"runtime"
	"time"
)

const (
	// watchInterval is far longer than a sound transaction takes.
	watchInterval = 50 * time.Millisecond
	// runawayGrowth is far more memory than a sound transaction takes.
	runawayGrowth = 128 << 20
)

// watch ends a transaction that a damaged index has sent astray. bbolt trusts a
// page's length and its links, and on a wrong one can allocate until the node
// has no memory left. Nothing interrupts it but a memory fault, which emptying
// the mapped file brings about. Windows refuses to do that.
func watch(index *os.File) (stop func()) {
	stopped := make(chan struct{})
	timer := time.AfterFunc(watchInterval, func() {
		for before := memoryInUse(); memoryInUse() < before+runawayGrowth; {
			select {
			case <-stopped:
				return
			case <-time.After(watchInterval):
			}
		}
		_ = index.Truncate(0)
	})
	return func() {
		timer.Stop()
		close(stopped)
	}
}

func memoryInUse() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc + stats.StackInuse
}
