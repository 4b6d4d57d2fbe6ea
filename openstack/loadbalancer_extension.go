package openstack

import "github.com/muster/muster/provider"

// LoadBalancerExtension holds OpenStack's own settings for a load balancer. Put
// it in a spec with [provider.Extend].
//
// Provider, Flavor, AvailabilityZone, FloatingNetwork and MemberSubnet keep their
// values when a later spec leaves them out. The others go back to their defaults.
type LoadBalancerExtension struct {
	// Provider is an Octavia driver, such as "amphora" or "ovn".
	Provider string `json:"provider,omitempty"`
	// Flavor is an Octavia flavor, by name or ID.
	Flavor string `json:"flavor,omitempty"`
	// AvailabilityZone is one of Octavia's zones, which need not be Nova's. OVN has none.
	AvailabilityZone string `json:"availabilityZone,omitempty"`
	// FloatingNetwork is the external network that the address comes from. It is
	// needed only if the cloud has several, and none is the default.
	FloatingNetwork string `json:"floatingNetwork,omitempty"`
	// FloatingSubnet is the subnet of that network. Most clouds hide such subnets
	// from projects, and then it must be an ID.
	FloatingSubnet string `json:"floatingSubnet,omitempty"`
	// KeepFloatingIP leaves the floating IP in the project, without Muster's mark,
	// when the load balancer is deleted or gives the address up.
	KeepFloatingIP bool `json:"keepFloatingIP,omitempty"`
	// MemberSubnet is the subnet on which the backends are reached, by name or ID.
	// It is needed if no route leads there from the load balancer's own.
	MemberSubnet string `json:"memberSubnet,omitempty"`

	// Algorithm chooses a backend for each connection. The default is
	// [RoundRobin], or on OVN [SourceIPPort].
	Algorithm Algorithm `json:"algorithm,omitempty"`
	// HealthyThreshold is how many probes must succeed to bring a backend back: Octavia's
	// max_retries. With it, a health check's Threshold is only max_retries_down.
	HealthyThreshold int `json:"healthyThreshold,omitempty"`

	// ConnectionLimit is how many connections each listener takes at once, or -1 for
	// no limit. Like the timeouts below, which are in whole milliseconds, OVN lacks it.
	ConnectionLimit int `json:"connectionLimit,omitempty"`
	// ClientDataTimeout and MemberDataTimeout are how long each side of a connection may
	// be silent. A listener's IdleTimeout sets both, and so cannot go with either.
	ClientDataTimeout provider.Duration `json:"clientDataTimeout,omitempty"`
	MemberDataTimeout provider.Duration `json:"memberDataTimeout,omitempty"`
	// MemberConnectTimeout is how long a backend may take to accept a connection.
	MemberConnectTimeout provider.Duration `json:"memberConnectTimeout,omitempty"`
	// TCPInspectTimeout is how long a listener waits for more packets to inspect.
	TCPInspectTimeout provider.Duration `json:"tcpInspectTimeout,omitempty"`
}

// ProviderName implements [provider.Extension].
func (LoadBalancerExtension) ProviderName() string { return providerName }

// Algorithm is a way of choosing a backend, in Octavia's spelling.
type Algorithm string

// The algorithms. OVN has only SourceIPPort, and Amphora only the others.
const (
	RoundRobin       Algorithm = "ROUND_ROBIN"
	LeastConnections Algorithm = "LEAST_CONNECTIONS"
	SourceIP         Algorithm = "SOURCE_IP"
	SourceIPPort     Algorithm = "SOURCE_IP_PORT"
)

// The paths by which errors name the fields of a [LoadBalancerExtension].
const (
	fieldProvider             = "extensions.openstack.provider"
	fieldFlavor               = "extensions.openstack.flavor"
	fieldAvailabilityZone     = "extensions.openstack.availabilityZone"
	fieldFloatingSubnet       = "extensions.openstack.floatingSubnet"
	fieldMemberSubnet         = "extensions.openstack.memberSubnet"
	fieldAlgorithm            = "extensions.openstack.algorithm"
	fieldHealthyThreshold     = "extensions.openstack.healthyThreshold"
	fieldConnectionLimit      = "extensions.openstack.connectionLimit"
	fieldClientDataTimeout    = "extensions.openstack.clientDataTimeout"
	fieldMemberDataTimeout    = "extensions.openstack.memberDataTimeout"
	fieldMemberConnectTimeout = "extensions.openstack.memberConnectTimeout"
	fieldTCPInspectTimeout    = "extensions.openstack.tcpInspectTimeout"
)
