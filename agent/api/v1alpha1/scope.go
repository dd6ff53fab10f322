package v1alpha1

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Scope says which pools an advertisement covers, and from which nodes.
type Scope struct {
	// IPAddressPools names AddressPools. With no names and no selectors, all are covered.
	// +kubebuilder:validation:MaxItems=1024
	// +optional
	IPAddressPools []string `json:"ipAddressPools,omitempty"`

	// IPAddressPoolSelectors adds the AddressPools that match any of them.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	IPAddressPoolSelectors []metav1.LabelSelector `json:"ipAddressPoolSelectors,omitempty"`

	// NodeSelectors limits the advertisement to nodes that match any of them. Empty means all.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
}

// AllPools reports whether the scope names and selects no pool, and so covers all.
func (s Scope) AllPools() bool {
	return len(s.IPAddressPools) == 0 && len(s.IPAddressPoolSelectors) == 0
}

// SelectsPool reports whether the scope covers the pool. It fails on a malformed selector.
func (s Scope) SelectsPool(pool *AddressPool) (bool, error) {
	matched, err := matchAny("ipAddressPoolSelectors", s.IPAddressPoolSelectors, pool.Labels)
	return err == nil && (matched || s.AllPools() || slices.Contains(s.IPAddressPools, pool.Name)), err
}

// SelectsNode reports whether the scope covers a node with these labels. It
// fails on a malformed selector.
func (s Scope) SelectsNode(nodeLabels map[string]string) (bool, error) {
	matched, err := matchAny("nodeSelectors", s.NodeSelectors, nodeLabels)
	return matched || len(s.NodeSelectors) == 0, err
}

// matchAny reads every selector, so that a malformed one fails whatever the labels.
func matchAny(field string, selectors []metav1.LabelSelector, have map[string]string) (bool, error) {
	matched := false
	for i := range selectors {
		selector, err := metav1.LabelSelectorAsSelector(&selectors[i])
		if err != nil {
			return false, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		matched = matched || selector.Matches(labels.Set(have))
	}
	return matched, nil
}
