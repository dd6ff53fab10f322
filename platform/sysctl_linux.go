package platform

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// A Sysctl is a kernel setting of the calling thread's network namespace.
type Sysctl string

// NetSysctl names a setting under /proc/sys/net. It takes path elements, not
// a dotted name, because link names may contain dots.
func NetSysctl(elements ...string) Sysctl {
	// An agent in a container has the host's folder mounted elsewhere, writable.
	root := cmp.Or(os.Getenv("BERTH_NET_SYSCTL_DIR"), "/proc/sys/net")
	return Sysctl(filepath.Join(root, filepath.Join(elements...)))
}

// Get returns the setting's value.
func (s Sysctl) Get() (string, error) {
	value, err := os.ReadFile(string(s))
	return strings.TrimSpace(string(value)), err
}

// Set writes the setting.
func (s Sysctl) Set(value string) error {
	return os.WriteFile(string(s), []byte(value), 0o644)
}

// Ensure writes the setting only if it differs: some writes make the kernel
// visit every link, even when nothing changes.
func (s Sysctl) Ensure(value string) error {
	if current, err := s.Get(); err != nil || current == value {
		return err
	}
	return s.Set(value)
}
