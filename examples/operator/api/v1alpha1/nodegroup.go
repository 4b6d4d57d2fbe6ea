package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/provider"
)

// NodeGroup is a set of like machines.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.size,statuspath=.status.running
// +kubebuilder:validation:XValidation:rule="!has(self.spec.name) || self.spec.name == self.metadata.name",message="spec.name must be left out, or equal metadata.name"
// +kubebuilder:printcolumn:name=Size,type=integer,JSONPath=.status.size
// +kubebuilder:printcolumn:name=Running,type=integer,JSONPath=.status.running
// +kubebuilder:printcolumn:name=Outdated,type=integer,JSONPath=.status.outdated
// +kubebuilder:printcolumn:name=Fallback,type=integer,JSONPath=.status.fallback,priority=1
// +kubebuilder:printcolumn:name=Unhealthy,type=integer,JSONPath=.status.unhealthy,priority=1
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
type NodeGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   provider.NodeGroupSpec `json:"spec"`
	Status NodeGroupStatus        `json:"status,omitempty,omitzero"`
}

// NodeGroupStatus is the group as the cloud last showed it.
type NodeGroupStatus struct {
	// Size is the size that the cloud is working toward.
	Size int `json:"size"`
	// Running counts the members that run and are not leaving.
	Running int `json:"running"`
	// Outdated counts the members that do not run the current template.
	Outdated int `json:"outdated"`
	// Fallback counts the members that have taken one of the alternatives in spec.fallback.
	Fallback int `json:"fallback,omitempty"`
	// Unhealthy counts the members that spec.repair will replace unless they recover.
	Unhealthy int `json:"unhealthy,omitempty"`
	// RepairPaused says that too many members are unhealthy for any to be replaced.
	RepairPaused bool `json:"repairPaused,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Conditions returns the conditions, for changing.
func (g *NodeGroup) Conditions() *[]metav1.Condition { return &g.Status.Conditions }

// NodeGroupList is a list of node groups.
//
// +kubebuilder:object:root=true
type NodeGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeGroup `json:"items"`
}
