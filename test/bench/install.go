//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/berth-cni/berth/test/lab"
)

var plugins = []string{"berth", "ptp", "bridge", "host-local", "portmap"}

// pluginDir is every host's CNI_PATH.
var pluginDir string

// installPlugins gives every contender a fresh copy of its programs. How a file
// came into the page cache changes its start-up time by up to a quarter, so one
// that has just been linked cannot be compared with one from an earlier run.
func installPlugins() (err error) {
	if pluginDir, err = os.MkdirTemp(lab.BinDir(), "installed-"); err != nil {
		return err
	}
	install := exec.Command("install", "-t", pluginDir)
	for _, plugin := range plugins {
		install.Args = append(install.Args, lab.Bin(plugin))
	}
	if out, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("install the plugins: %w: %s", err, out)
	}
	return nil
}
