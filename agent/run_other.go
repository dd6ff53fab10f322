//go:build !linux

package agent

import (
	"context"
	"errors"
	"io"
)

// Run reports that the agent needs Linux.
func Run(context.Context, []string, func(string) string, io.Writer, io.Writer) error {
	return errors.New("the agent runs on Linux only; the berth plugin works here without it")
}
