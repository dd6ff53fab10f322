package veth

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/berth-cni/berth/platform"
)

func linkSysctl(family, link, name string) platform.Sysctl {
	return platform.NetSysctl(family, "conf", link, name)
}

// An ipv6Conf is the folder of the links' IPv6 settings. The kernel finds a
// folder under /proc/sys/net more slowly with each namespace on the host, so
// the search can start early. The zero value searches when it is used.
type ipv6Conf struct {
	found func() (*os.Root, error)
}

func preloadIPv6Conf() ipv6Conf {
	found := sync.OnceValues(func() (*os.Root, error) { return os.OpenRoot(string(platform.NetSysctl("ipv6", "conf"))) })
	go found() //nolint:errcheck // set gets the same outcome
	return ipv6Conf{found}
}

func (c ipv6Conf) open(link string) (*os.Root, error) {
	if c.found == nil {
		return os.OpenRoot(string(platform.NetSysctl("ipv6", "conf", link)))
	}
	conf, err := c.found()
	if err != nil {
		return nil, err
	}
	return conf.OpenRoot(link)
}

// set writes a link's settings, as name and value in turn. A link has none if
// the kernel lacks IPv6 or its MTU is too small; if it needs IPv6, adding the
// address says so.
func (c ipv6Conf) set(link string, settings ...string) error {
	folder, err := c.open(link)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer folder.Close()
	for setting := range slices.Chunk(settings, 2) {
		if err := folder.WriteFile(setting[0], []byte(setting[1]), 0o644); err != nil {
			return err
		}
	}
	return nil
}
