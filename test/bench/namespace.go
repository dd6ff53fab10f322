//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

// A namespace is the path of a mounted network namespace.
type namespace string

// newNamespace makes one that lasts until the benchmark exits: the kernel
// dismantles namespaces in the background, which would slow the next sample.
func newNamespace() (namespace, error) {
	file, err := os.CreateTemp("/run", "netns-")
	if err != nil {
		return "", err
	}
	if err := file.Close(); err != nil {
		return "", err
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread is not reused
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			err = unix.Mount("/proc/thread-self/ns/net", file.Name(), "", unix.MS_BIND, "")
		}
		done <- err
	}()
	if err := <-done; err != nil {
		return "", fmt.Errorf("make a network namespace: %w", err)
	}
	return namespace(file.Name()), nil
}

// do runs f in the namespace. Sockets and processes that f makes stay there.
func (n namespace) do(f func() error) error {
	return ns.WithNetNSPath(string(n), func(ns.NetNS) error { return f() })
}

// sh runs a shell script in the namespace.
func (n namespace) sh(script string) error {
	return n.do(func() error {
		if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", script, err, out)
		}
		return nil
	})
}
