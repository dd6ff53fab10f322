//go:build !linux

package bgp

import (
	"errors"

	"github.com/berth-cni/berth/network/bgp/peering"
)

func syncKernel(routes []peering.Received, _ bool) error {
	if len(routes) > 0 {
		return errors.New("installRoutes works only on Linux")
	}
	return nil
}
