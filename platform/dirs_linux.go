package platform

import (
	"fmt"
	"os"
	"strconv"
	"strings"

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

// NetworkScope names the caller's boot and network namespace. Endpoints that
// were made in one scope cannot be seen from another.
func NetworkScope() (boot, namespace string, err error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", "", err
	}
	var stat unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &stat); err != nil {
		return "", "", fmt.Errorf("identify the network namespace: %w", err)
	}
	return strings.TrimSpace(string(id)), strconv.FormatUint(stat.Ino, 10), nil
}
