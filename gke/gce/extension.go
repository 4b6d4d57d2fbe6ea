package gce

import (
	"reflect"

	"github.com/muster/muster/provider"
)

// InstanceExtension holds Compute Engine's settings for an instance, or for
// the members of a node group. Pass it to [provider.Extend].
type InstanceExtension struct {
	// Tags are network tags. The provider adds one of its own, which the
	// firewall rules of load balancers use. Nil leaves a lone instance's tags as
	// they are, and an empty list removes them.
	Tags []string `json:"tags,omitzero"`
	// Metadata holds further keys, such as "startup-script". The template's user
	// data goes under "user-data", which cloud-init and Ignition read.
	Metadata map[string]string `json:"metadata,omitempty"`
	// ServiceAccount is an email address, or "default". Without it the machine has no identity.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// Scopes need a ServiceAccount. The default is cloud-platform, which leaves access to IAM.
	Scopes []string `json:"scopes,omitempty"`
	// DualStack gives the first interface an IPv6 address too. Its subnet must have IPv6.
	DualStack bool `json:"dualStack,omitempty"`
	// CanIPForward lets the machine route packets, as some pod networks need.
	CanIPForward   bool   `json:"canIPForward,omitempty"`
	SecureBoot     bool   `json:"secureBoot,omitempty"`
	MinCPUPlatform string `json:"minCPUPlatform,omitempty"`
}

// ProviderName implements [provider.Extension].
func (InstanceExtension) ProviderName() string { return providerName }

// LoadBalancerExtension holds Compute Engine's settings for a load balancer.
// Pass it to [provider.Extend].
type LoadBalancerExtension struct {
	// GlobalAccess lets clients in other regions reach an internal load balancer.
	GlobalAccess bool `json:"globalAccess,omitempty"`
	// EndpointGroups attaches the members of node groups one by one, as single
	// instances are. It is for machines that are in another load-balanced
	// instance group, of which Compute Engine allows each only one.
	EndpointGroups bool `json:"endpointGroups,omitempty"`
	// Subsetting lets an internal load balancer use 2,000 machines rather than 250, and
	// rules out session affinity. Changing it ends all connections. Left out, it is on for a
	// load balancer that is created with more than 250, and afterwards stays as it is.
	Subsetting *bool `json:"subsetting,omitempty"`
}

// ProviderName implements [provider.Extension].
func (LoadBalancerExtension) ProviderName() string { return providerName }

// extend packs observed settings, or returns nil if there are none.
func extend(e provider.Extension) provider.Extensions {
	if reflect.ValueOf(e).IsZero() {
		return nil
	}
	return provider.Extend(e)
}
