package platform

import (
	"os"
	"path/filepath"
)

// EndpointsOutliveBoot says whether what describes endpoints must reach the
// disk. HNS keeps its endpoints across a reboot.
const EndpointsOutliveBoot = true

// DataDir is the default folder of the lease store.
func DataDir() string { return filepath.Join(os.Getenv("ProgramData"), "berth") }

// DurableDir is the folder for what must outlive a reboot.
func DurableDir() string { return DataDir() }

// LogDir is the default folder of the plugin's log.
func LogDir() string { return filepath.Join(DataDir(), "log") }

// MakePrivateDir creates a folder that only the administrator may use.
func MakePrivateDir(path string) error { return os.MkdirAll(path, 0o700) }

// NetworkScope is empty: HNS shows every caller the same endpoints.
func NetworkScope() (boot, namespace string, err error) { return "", "", nil }
