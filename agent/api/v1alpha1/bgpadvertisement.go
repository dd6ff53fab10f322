package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BGPAdvertisementSpec says which addresses go to which peers, and with what attributes.
type BGPAdvertisementSpec struct {
	Scope `json:",inline"`

	// Peers names BGPPeers. Empty means all.
	// +kubebuilder:validation:MaxItems=1024
	// +optional
	Peers []string `json:"peers,omitempty"`

	// AggregationLength widens longer IPv4 prefixes to this length. The default is 32.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	// +optional
	AggregationLength *int32 `json:"aggregationLength,omitempty"`

	// AggregationLengthV6 widens longer IPv6 prefixes to this length. The default is 128.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=128
	// +optional
	AggregationLengthV6 *int32 `json:"aggregationLengthV6,omitempty"`

	// LocalPref is the local preference, which reaches iBGP peers only.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4294967295
	// +optional
	LocalPref int64 `json:"localPref,omitempty"`

	// Communities holds A:B, large:A:B:C, well-known names such as no-export,
	// and aliases from a Community.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:XValidation:rule="!self.contains(':') || (self.matches('^[0-9]{1,5}:[0-9]{1,5}$') && self.split(':').map(n, int(n)).max() < 65536) || (self.matches('^(large:)?[0-9]{1,10}:[0-9]{1,10}:[0-9]{1,10}$') && self.replace('large:', '').split(':').map(n, int(n)).max() < 4294967296)",message="must be A:B (16 bits each), large:A:B:C (32 bits each) or a name"
	// +optional
	Communities []string `json:"communities,omitempty"`
}

// ReadyStatus says whether a resource is in use and, if it is not, why.
type ReadyStatus struct {
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// BGPAdvertisement has nodes advertise their pod blocks and the Service
// addresses that they serve.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=berth
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Pools",type=string,JSONPath=`.spec.ipAddressPools`
// +kubebuilder:printcolumn:name="Peers",type=string,JSONPath=`.spec.peers`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BGPAdvertisement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec BGPAdvertisementSpec `json:"spec"`
	// +optional
	Status ReadyStatus `json:"status,omitzero"`
}

// BGPAdvertisementList is a list of advertisements.
// +kubebuilder:object:root=true
type BGPAdvertisementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []BGPAdvertisement `json:"items"`
}
