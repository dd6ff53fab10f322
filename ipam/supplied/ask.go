package supplied

import "net/netip"

// AskOp is the operation on the agent's socket that takes an Ask.
const AskOp = "ask"

// Ask is an ADD that the node's ranges cannot serve.
type Ask struct {
	// Owner identifies the attachment that waits.
	Owner string `json:"owner"`
	// Namespace, Pod and PodUID are empty outside Kubernetes.
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	PodUID    string `json:"podUID,omitempty"`
	// Pool is the pool that was asked for by name, if any.
	Pool string `json:"pool,omitempty"`
	// Addresses are the fixed addresses that the node does not hold.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// IPv4 and IPv6 are the families in which any address would do and none is free.
	IPv4 bool `json:"ipv4,omitempty"`
	IPv6 bool `json:"ipv6,omitempty"`
}
