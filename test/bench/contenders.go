//go:build linux

package main

// A contender is a plugin list under test. berth comes first in a scenario;
// the rest are its peers.
type contender struct {
	name    string
	plugins string                            // JSON; @STATE@ stands for the host's state folder
	rests   int                               // rounds sat out after each turn, for one that takes seconds
	before  func(h *host, state string) error // optional; runs ahead of the first ADD
}

const (
	subnet4 = "198.18.0.0/21"
	subnet6 = "2001:db8:1::/64"

	pool4 = `"ipam": {"dataDir": "@STATE@", "pools": [{"name": "pods", "addresses": ["` + subnet4 + `"]}]}`
	pool6 = `"ipam": {"dataDir": "@STATE@", "pools": [{"name": "pods", "addresses": ["` + subnet4 + `", "` + subnet6 + `"]}]}`

	hostLocal4 = `"ipam": {"type": "host-local", "dataDir": "@STATE@",
		"ranges": [[{"subnet": "` + subnet4 + `"}]], "routes": [{"dst": "0.0.0.0/0"}]}`
	hostLocal6 = `"ipam": {"type": "host-local", "dataDir": "@STATE@",
		"ranges": [[{"subnet": "` + subnet4 + `"}], [{"subnet": "` + subnet6 + `"}]],
		"routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}`

	ports = `"capabilities": {"portMappings": true}`
)

var (
	ptp = contender{name: "ptp", plugins: `{"type": "ptp", ` + hostLocal4 + `}`}

	ipv4 = []contender{
		{name: "berth", plugins: `{"type": "berth", ` + pool4 + `}`},
		ptp,
		{name: "bridge", plugins: `{"type": "bridge", "isGateway": true, ` + hostLocal4 + `}`},
	}
	dualStack = []contender{
		{name: "berth", plugins: `{"type": "berth", ` + pool6 + `}`},
		{name: "ptp", plugins: `{"type": "ptp", ` + hostLocal6 + `}`, rests: 9},
		{name: "bridge", plugins: `{"type": "bridge", "isGateway": true, ` + hostLocal6 + `}`},
	}
	natted = []contender{
		{name: "berth", plugins: `{"type": "berth", "ipMasq": true, ` + ports + `, ` + pool4 + `}`},
		{name: "ptp", plugins: `{"type": "ptp", "ipMasq": true, ` + hostLocal4 + `}, {"type": "portmap", ` + ports + `}`},
	}
	nodeSubnet = []contender{
		{name: "berth", plugins: `{"type": "berth", "ipam": {"mode": "nodesubnet", "dataDir": "@STATE@",
			"pools": [{"name": "lan", "addresses": ["192.0.2.16-192.0.2.250"]}]}}`},
		ptp,
	}
)
