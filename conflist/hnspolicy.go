package conflist

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// HNSPolicy is an endpoint policy in the form that version 2 of the HNS API takes.
type HNSPolicy struct {
	Type     string
	Settings json.RawMessage
}

// policyKind is a type of policy as users may write it.
type policyKind struct {
	name   string // as written
	hns    string // as HNS knows it
	fields []policyField
}

// policyField is a setting that Berth checks and spells for HNS.
type policyField struct {
	names    []string // the first is what HNS takes, the others are from the flat form
	read     func(json.RawMessage) (json.RawMessage, error)
	required bool
}

func optional(read func(json.RawMessage) (json.RawMessage, error), names ...string) policyField {
	return policyField{names: names, read: read}
}

func required(read func(json.RawMessage) (json.RawMessage, error), names ...string) policyField {
	return policyField{names: names, read: read, required: true}
}

// policyKinds lists the endpoint policies of HNS under their present names and
// under those of the flat form. A kind with no fields is passed on unchecked.
func policyKinds() []policyKind {
	nat := []policyField{
		optional(policyRanges, "Exceptions", "ExceptionList"), optional(policyRanges, "Destinations"),
		optional(policyAddress, "VirtualIP", "VIP"), optional(policyNumber, "Flags"), optional(policyNumber, "MaxPortPoolUsage"),
	}
	route := []policyField{
		required(policyRange, "DestinationPrefix"), optional(policyAddress, "NextHop"), optional(policyBool, "NeedEncap"),
	}
	port := []policyField{
		required(policyProtocol, "Protocol"), required(policyPort, "InternalPort"), required(policyPort, "ExternalPort"),
		optional(policyAddress, "VIP"), optional(policyNumber, "Flags"),
	}
	acl := []policyField{
		required(policyWord("Allow", "Block", "Pass"), "Action"), required(policyWord("In", "Out"), "Direction"),
		optional(policyText, "Protocols", "Protocol"), optional(policyText, "LocalAddresses"), optional(policyText, "RemoteAddresses"),
		optional(policyText, "LocalPorts", "LocalPort"), optional(policyText, "RemotePorts", "RemotePort"),
		optional(policyWord("Host", "Switch"), "RuleType"), optional(policyNumber, "Priority"), optional(policyText, "Id"),
	}
	provider := []policyField{required(policyAddress, "ProviderAddress", "PA")}
	kinds := []policyKind{
		{"OutBoundNAT", "OutBoundNAT", nat},
		{"LoopbackDSR", "OutBoundNAT", []policyField{required(policyAddressAsList, "Destinations", "IPAddress")}},
		{"SDNRoute", "SDNRoute", route},
		{"ROUTE", "SDNRoute", route},
		{"PortMapping", "PortMapping", port},
		{"NAT", "PortMapping", port},
		{"ACL", "ACL", acl},
		{"ProviderAddress", "ProviderAddress", provider},
		{"PA", "ProviderAddress", provider},
	}
	for _, name := range []string{"QOS", "L2Driver", "L4Proxy", "L4WFPPROXY", "PortName", "EncapOverhead", "Iov", "InterfaceConstraint", "TierAcl"} {
		kinds = append(kinds, policyKind{name: name, hns: name})
	}
	return kinds
}

// parseHNSPolicy reads an endpoint policy in either form: Type with Settings,
// or the flat form of the first HNS API, whose settings stand beside Type.
func parseHNSPolicy(value json.RawMessage) (HNSPolicy, error) {
	var flat policyObject
	if json.Unmarshal(value, &flat) != nil || flat == nil {
		return HNSPolicy{}, errors.New("a policy is an object with a Type")
	}
	kind, err := flat.takeKind()
	if err != nil {
		return HNSPolicy{}, err
	}
	settings, err := kind.settings(flat)
	if err != nil {
		return HNSPolicy{}, fmt.Errorf("%s policy: %w", kind.name, err)
	}
	return HNSPolicy{Type: kind.hns, Settings: settings}, nil
}

func (k policyKind) settings(flat policyObject) (json.RawMessage, error) {
	nested, err := flat.take("Settings")
	if err != nil {
		return nil, err
	}
	given := flat
	if nested != nil {
		if len(flat) > 0 {
			return nil, fmt.Errorf("%q stands beside Settings: move it inside", flat.firstKey())
		}
		if json.Unmarshal(nested, &given) != nil {
			return nil, fmt.Errorf("the Settings are %s: want an object", nested)
		}
	}
	settings := policyObject{}
	for _, field := range k.fields {
		if err := field.move(given, settings); err != nil {
			return nil, err
		}
	}
	// Settings may hold what a later Windows adds. The flat form is closed, and HNS would ignore a slip in it.
	if nested == nil && k.fields != nil && len(given) > 0 {
		return nil, fmt.Errorf("unknown setting %q: to pass it to HNS as it is, write the policy as Type and Settings", given.firstKey())
	}
	maps.Copy(settings, given)
	return json.Marshal(settings)
}

func (f policyField) move(from, to policyObject) error {
	value, err := from.take(f.names...)
	if err != nil {
		return err
	}
	if value == nil {
		if f.required {
			return fmt.Errorf("%s is missing", strings.Join(f.names, " or "))
		}
		return nil
	}
	if to[f.names[0]], err = f.read(value); err != nil {
		return fmt.Errorf("%s is %s: %w", strings.Join(f.names, " or "), value, err)
	}
	return nil
}

type policyObject map[string]json.RawMessage

// take removes the entry that has one of the names, in any letter case. It
// returns nil for one that is absent, null or the empty string.
func (o policyObject) take(names ...string) (json.RawMessage, error) {
	var found string
	var value json.RawMessage
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, key) }) {
			continue
		}
		if text := string(o[key]); text != "null" && text != `""` {
			if value != nil {
				return nil, fmt.Errorf("%q and %q are the same setting: keep one", found, key)
			}
			found, value = key, o[key]
		}
		delete(o, key)
	}
	return value, nil
}

func (o policyObject) firstKey() string { return slices.Min(slices.Collect(maps.Keys(o))) }

func (o policyObject) takeKind() (policyKind, error) {
	value, err := o.take("Type")
	if err != nil {
		return policyKind{}, err
	}
	var name string
	if json.Unmarshal(value, &name) != nil {
		return policyKind{}, errors.New("a policy needs a Type, such as OutBoundNAT")
	}
	var known []string
	for _, kind := range policyKinds() {
		if strings.EqualFold(kind.name, strings.TrimSpace(name)) {
			return kind, nil
		}
		known = append(known, kind.name)
	}
	return policyKind{}, fmt.Errorf("unknown policy Type %q: use one of %s", name, strings.Join(known, ", "))
}
