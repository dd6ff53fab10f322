package headstart

import "syscall"

// monitorSlack is how late, in nanoseconds, the monitor's timer may fire.
const monitorSlack = "2000000"

// calmMonitor slows the runtime's monitor thread. It wakes every 20 µs at first,
// and hands the processor of any longer system call to another thread. For an
// ADD, which is one short call after another, that is a tenth of the CPU time.
func calmMonitor() {
	fd, err := syscall.Open("/proc/"+monitorThread()+"/timerslack_ns", syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err == nil {
		_, _ = syscall.Write(fd, []byte(monitorSlack))
		_ = syscall.Close(fd)
	}
}

// monitorThread returns the ID of the first thread that the runtime started.
func monitorThread() string {
	fd, err := syscall.Open("/proc/self/task", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd) //nolint:errcheck // it was only read
	var entries [256]byte
	n, _ := syscall.ReadDirent(fd, entries[:])
	// The kernel lists threads oldest first.
	if _, count, threads := syscall.ParseDirent(entries[:max(n, 0)], 2, nil); count == 2 {
		return threads[1]
	}
	return ""
}
