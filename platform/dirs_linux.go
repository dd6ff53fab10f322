package platform

import (
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// EndpointsOutliveBoot says whether what describes endpoints must reach the
// disk. A veth dies with the boot, so syncing its lease would buy nothing.
const EndpointsOutliveBoot = false

// DataDir is the default folder of the lease store.
func DataDir() string { return "/run/berth" }

// DurableDir is the folder for what must outlive a reboot.
func DurableDir() string { return "/var/lib/berth" }

// LogDir is the default folder of the plugin's log.
func LogDir() string { return "/var/log/berth" }

// MakePrivateDir creates a folder that only the administrator may use.
func MakePrivateDir(path string) error { return os.MkdirAll(path, 0o700) }

// OwnNamespace is the path of the calling thread's network namespace.
const OwnNamespace = "/proc/thread-self/ns/net"

var bootID = sync.OnceValues(Sysctl("/proc/sys/kernel/random/boot_id").Get)

// NetworkScope names the caller's boot and network namespace. Endpoints that
// were made in one scope cannot be seen from another.
func NetworkScope() (boot, namespace string, err error) {
	if boot, err = bootID(); err != nil {
		return "", "", err
	}
	var stat unix.Stat_t
	if err := unix.Stat(OwnNamespace, &stat); err != nil {
		return "", "", fmt.Errorf("identify the network namespace: %w", err)
	}
	return boot, strconv.FormatUint(stat.Ino, 10), nil
}
