package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/provider"
)

// LoadBalancer is a layer-4 load balancer. It follows the NodeGroups that its backends name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!has(self.spec.name) || self.spec.name == self.metadata.name",message="spec.name must be left out, or equal metadata.name"
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=.status.address
// +kubebuilder:printcolumn:name=Hostname,type=string,JSONPath=.status.hostname,priority=1
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
type LoadBalancer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   provider.LoadBalancerSpec `json:"spec"`
	Status LoadBalancerStatus        `json:"status,omitempty,omitzero"`
}

// LoadBalancerStatus is the load balancer as the cloud last showed it.
type LoadBalancerStatus struct {
	// Address is the one that clients connect to.
	Address string `json:"address,omitempty"`
	// Addresses are all of them, where the cloud gives one for each zone.
	Addresses []string `json:"addresses,omitempty"`
	// Hostname is the name that the cloud gives it, if any. Its addresses may then change.
	Hostname  string           `json:"hostname,omitempty"`
	Listeners []ListenerStatus `json:"listeners,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ListenerStatus counts the machines behind one port. Those whose health the cloud does not report count only as Backends.
type ListenerStatus struct {
	Protocol  provider.Protocol `json:"protocol"`
	Port      int               `json:"port"`
	Backends  int               `json:"backends"`
	Healthy   int               `json:"healthy,omitempty"`
	Unhealthy int               `json:"unhealthy,omitempty"`
}

// Conditions returns the conditions, for changing.
func (b *LoadBalancer) Conditions() *[]metav1.Condition { return &b.Status.Conditions }

// LoadBalancerList is a list of load balancers.
//
// +kubebuilder:object:root=true
type LoadBalancerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []LoadBalancer `json:"items"`
}
