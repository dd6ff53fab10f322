package ipam

import (
	"github.com/containernetworking/cni/pkg/types"
	"go4.org/netipx"

	"github.com/berth-cni/berth/conflist"
)

// RoutesOf converts the routes of a CNI result.
func RoutesOf(given []*types.Route) []conflist.Route {
	routes := []conflist.Route{}
	for _, route := range given {
		if route == nil {
			continue
		}
		dst, ok := netipx.FromStdIPNet(&route.Dst)
		if !ok {
			continue
		}
		converted := conflist.Route{Dst: dst.Masked(), MTU: route.MTU, AdvMSS: route.AdvMSS, Priority: route.Priority}
		converted.Gateway, _ = netipx.FromStdIP(route.GW)
		if route.Table != nil {
			converted.Table = *route.Table
		}
		routes = append(routes, converted)
	}
	return routes
}
