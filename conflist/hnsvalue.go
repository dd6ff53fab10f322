package conflist

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// The readers of policy settings. Each checks a value as a user wrote it and
// returns it as HNS takes it.

// policyScalar returns the text of a string or a number, which users mix up
// because HNS wants a protocol as a number in one policy and a string in another.
func policyScalar(value json.RawMessage) (string, error) {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return strings.TrimSpace(text), nil
	}
	var number json.Number
	if json.Unmarshal(value, &number) != nil {
		return "", errors.New("want a string or a number")
	}
	return number.String(), nil
}

func policyText(value json.RawMessage) (json.RawMessage, error) {
	text, err := policyScalar(value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(text)
}

func policyWord(words ...string) func(json.RawMessage) (json.RawMessage, error) {
	return func(value json.RawMessage) (json.RawMessage, error) {
		text, _ := policyScalar(value)
		for _, word := range words {
			if strings.EqualFold(word, text) {
				return json.Marshal(word)
			}
		}
		return nil, fmt.Errorf("want one of %s", strings.Join(words, ", "))
	}
}

func policyBool(value json.RawMessage) (json.RawMessage, error) {
	if json.Unmarshal(value, new(bool)) != nil {
		return nil, errors.New("want true or false")
	}
	return value, nil
}

func policyNumber(value json.RawMessage) (json.RawMessage, error) {
	text, _ := policyScalar(value)
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return nil, errors.New("want a whole number up to 65535")
	}
	return json.Marshal(n)
}

func policyPort(value json.RawMessage) (json.RawMessage, error) {
	port, err := policyNumber(value)
	if err != nil || string(port) == "0" {
		return nil, errors.New("want a port from 1 to 65535")
	}
	return port, nil
}

func policyProtocol(value json.RawMessage) (json.RawMessage, error) {
	text, _ := policyScalar(value)
	switch strings.ToLower(text) {
	case "tcp", "6":
		return json.RawMessage("6"), nil
	case "udp", "17":
		return json.RawMessage("17"), nil
	}
	return nil, errors.New("want TCP (6) or UDP (17)")
}

func policyAddress(value json.RawMessage) (json.RawMessage, error) {
	text, _ := policyScalar(value)
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return nil, errors.New("want an IP address")
	}
	return json.Marshal(address)
}

func policyAddressAsList(value json.RawMessage) (json.RawMessage, error) {
	address, err := policyAddress(value)
	if err != nil {
		return nil, err
	}
	return json.Marshal([]json.RawMessage{address})
}

func policyRange(value json.RawMessage) (json.RawMessage, error) {
	text, _ := policyScalar(value)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return json.Marshal(prefix.Masked())
	}
	if address, err := policyAddress(value); err == nil {
		return address, nil
	}
	return nil, errors.New("want a CIDR or an IP address")
}

func policyRanges(value json.RawMessage) (json.RawMessage, error) {
	var entries []json.RawMessage
	if json.Unmarshal(value, &entries) != nil {
		return nil, errors.New("want a list of CIDRs")
	}
	ranges := []json.RawMessage{}
	for _, entry := range entries {
		if text, err := policyScalar(entry); err == nil && text == "" {
			continue // what an unset variable leaves in a template
		}
		checked, err := policyRange(entry)
		if err != nil {
			return nil, fmt.Errorf("entry %s: %w", entry, err)
		}
		ranges = append(ranges, checked)
	}
	return json.Marshal(ranges)
}
