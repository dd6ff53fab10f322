package azurecns

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
)

// The return codes that Berth tells apart. They arrive inside an HTTP 200.
const (
	codeNoRecord     = 14
	codeInvalid      = 23
	codeNotAllocated = 32
	codeUnexpected   = 99
)

// keyedByInterface is the key scheme of a CNS that does not manage endpoint state.
const keyedByInterface = 1

// idPadding cannot occur in a container ID, so it can be taken off again.
const idPadding = "~"

// cnsID is a container's name at CNS, whose endpoint handler panics on an ID of fewer than eight characters.
func cnsID(containerID string) string {
	return containerID + strings.Repeat(idPadding, max(0, 8-len(containerID)))
}

type request struct {
	InterfaceID string       `json:"podInterfaceID"`
	ContainerID string       `json:"infraContainerID"`
	Pod         pod          `json:"orchestratorContext"`
	IfName      string       `json:"ifname"`
	Desired     []netip.Addr `json:"desiredIPAddresses,omitempty"`
	OldDesired  netip.Addr   `json:"desiredIPAddress,omitzero"`
}

type pod struct {
	Name      string `json:"podName"`
	Namespace string `json:"podNamespace"`
}

// newRequest gives the container ID for both of CNS's keys. Which one it goes
// by depends on its release, and after a restart it rebuilds both from that ID.
func newRequest(containerID, ifName string) request {
	id := cnsID(containerID)
	return request{InterfaceID: id, ContainerID: id, IfName: ifName}
}

// reply is the union of CNS's replies. The same key is spelt in different
// letter cases by different calls, which encoding/json takes in its stride.
type reply struct {
	outcome
	Nested   *outcome       `json:"response"`
	Grants   grants         `json:"podIPInfo"`
	Endpoint endpointRecord `json:"endpointInfo"`
	State    struct {
		Addresses map[string]addressStatus `json:"PodIPConfigState"`
	} `json:"HTTPRestServiceData"`
}

type outcome struct {
	Code    *int   `json:"ReturnCode"`
	Message string `json:"Message"`
}

// decodeReply reads the first value only: a failed release writes its reply twice.
func decodeReply(body io.Reader) (*reply, error) {
	var r reply
	if err := json.NewDecoder(body).Decode(&r); err != nil {
		return nil, err
	}
	if r.Code == nil && (r.Nested == nil || r.Nested.Code == nil) {
		return nil, errors.New("the reply has no ReturnCode")
	}
	return &r, nil
}

// refusal returns the failure that the reply reports at either level, if any.
func (r *reply) refusal() error {
	for _, o := range []*outcome{r.Nested, &r.outcome} {
		if o != nil && o.Code != nil && *o.Code != 0 {
			return &refusal{Code: *o.Code, Message: o.Message}
		}
	}
	return nil
}

type refusal struct {
	Code    int
	Message string
}

func (r *refusal) Error() string { return fmt.Sprintf("return code %d: %.400q", r.Code, r.Message) }

// grants is a list in the current calls and a single object in the older ones.
type grants []grant

func (g *grants) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]grant)(g))
}

// grant is one address and the network that it lies in.
type grant struct {
	Pod       sizedAddress `json:"PodIPConfig"`
	Container struct {
		// Primary is the network container's own address, not a network address.
		Primary   sizedAddress `json:"IPSubnet"`
		PrimaryV6 sizedAddress `json:"IPSubnetV6"`
		Gateway   netip.Addr   `json:"GatewayIPAddress"`
		GatewayV6 netip.Addr   `json:"GatewayIPv6Address"`
	} `json:"NetworkContainerPrimaryIPConfig"`
	Host struct {
		Address netip.Addr   `json:"PrimaryIP"`
		Subnet  netip.Prefix `json:"Subnet"`
		Gateway netip.Addr   `json:"Gateway"`
	} `json:"HostPrimaryIPInfo"`
	NICType           string `json:"NICType"`
	SkipDefaultRoutes bool   `json:"SkipDefaultRoutes"`
	Routes            []struct {
		Destination netip.Prefix `json:"IPAddress"`
		Gateway     netip.Addr   `json:"GatewayIPAddress"`
	} `json:"Routes"`
	Policies []json.RawMessage `json:"EndpointPolicies"`
}

type sizedAddress struct {
	Address netip.Addr `json:"IPAddress"`
	Bits    int        `json:"PrefixLength"`
}

// network returns the network container's prefix length and gateway for the
// grant's family. An IPv6 address is described by the plain fields when it has
// a network container to itself, and by the V6 ones when it shares one.
func (g *grant) network() (bits int, gateway netip.Addr) {
	nc := &g.Container
	if g.Pod.Address.Is4() {
		bits, gateway = nc.Primary.Bits, nc.Gateway
	} else {
		bits, gateway = nc.PrimaryV6.Bits, cmp.Or(nc.GatewayV6, nc.Gateway)
		if !nc.Primary.Address.Is4() {
			bits = cmp.Or(bits, nc.Primary.Bits)
		}
	}
	return bits, gateway
}

type endpointRecord struct {
	Interfaces map[string]struct {
		IPv4, IPv6 []struct{ IP netip.Addr }
	} `json:"IfnameToIPMap"`
}

func (e endpointRecord) holding() holding {
	var held holding
	for name, iface := range e.Interfaces {
		// azure-vnet leaves the name out at first.
		if name != "" {
			held.ifNames = append(held.ifNames, name)
		}
		for _, address := range slices.Concat(iface.IPv4, iface.IPv6) {
			held.addresses = append(held.addresses, address.IP)
		}
	}
	slices.Sort(held.ifNames)
	return held
}

type addressStatus struct {
	Address netip.Addr `json:"IPAddress"`
	State   string     `json:"state"`
	Pod     struct {
		ContainerID string `json:"PodInfraContainerID"`
		KeyScheme   int    `json:"Version"`
	} `json:"PodInfo"`
}
