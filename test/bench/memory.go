//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

// peakMemory gives the largest resident set, in MiB, of any one process during
// an ADD and a DEL.
func peakMemory(h *host) ([]float64, error) {
	meter := &memoryMeter{file: string(h.netns) + ".rss"}
	h.cni = libcni.NewCNIConfigWithCacheDir(h.cni.Path, string(h.netns)+".cache", meter)
	_, err := addAndDel(h)
	return []float64{meter.peakKiB / 1024}, err
}

// memoryMeter runs plugins under GNU time. Asking the kernel directly would
// not do: it counts this program's own memory in a child that it starts.
type memoryMeter struct {
	invoke.DefaultExec
	file    string
	peakKiB float64
}

func (m *memoryMeter) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

func (m *memoryMeter) ExecPlugin(ctx context.Context, plugin string, stdin []byte, environ []string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "time", "--format=%M", "--output="+m.file, plugin)
	cmd.Env, cmd.Stdin = environ, bytes.NewReader(stdin)
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, stdout)
	}
	text, err := os.ReadFile(m.file)
	if err != nil {
		return nil, err
	}
	var kib float64
	_, err = fmt.Sscan(string(text), &kib)
	m.peakKiB = max(m.peakKiB, kib)
	return stdout, err
}
