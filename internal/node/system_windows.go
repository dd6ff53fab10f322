package node

import (
	"github.com/berth-cni/berth/conflist"
	"github.com/berth-cni/berth/network"
	"github.com/berth-cni/berth/network/hns"
)

func system(config *conflist.Config) (network.Driver, network.Host) {
	driver := hns.New(hns.Options{HNS: config.HNS, Network: config.Name})
	return driver, driver
}
