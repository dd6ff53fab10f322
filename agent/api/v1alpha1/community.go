package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CommunityAlias gives a BGP community a name.
type CommunityAlias struct {
	// Name is what an advertisement writes in place of the value.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[^:]+$`
	Name string `json:"name"`

	// Value is A:B, large:A:B:C or a well-known name.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="!self.contains(':') || (self.matches('^[0-9]{1,5}:[0-9]{1,5}$') && self.split(':').map(n, int(n)).max() < 65536) || (self.matches('^(large:)?[0-9]{1,10}:[0-9]{1,10}:[0-9]{1,10}$') && self.replace('large:', '').split(':').map(n, int(n)).max() < 4294967296)",message="must be A:B (16 bits each), large:A:B:C (32 bits each) or a well-known name"
	Value string `json:"value"`
}

// CommunitySpec lists aliases.
type CommunitySpec struct {
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Communities []CommunityAlias `json:"communities,omitempty"`
}

// Community names BGP communities for use in advertisements.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=berth
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Community struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CommunitySpec `json:"spec"`
	// +optional
	Status ReadyStatus `json:"status,omitzero"`
}

// CommunityList is a list of Communities.
// +kubebuilder:object:root=true
type CommunityList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Community `json:"items"`
}
