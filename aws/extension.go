package aws

// InstanceExtension holds AWS's own settings for an instance, or for the members
// of a node group. Put it in a spec with [provider.Extend]. A change replaces the machine.
type InstanceExtension struct {
	// SecurityGroups are names or IDs. The default is the VPC's group "default".
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// InstanceProfile is the name or the ARN of an IAM instance profile.
	InstanceProfile string `json:"instanceProfile,omitempty"`
	// KeyPair is the name of a key pair.
	KeyPair string `json:"keyPair,omitempty"`
	// Subnets are names or IDs, at most one in each zone. A machine goes to the one in its zone.
	Subnets []string `json:"subnets,omitempty"`
}

// ProviderName implements [provider.Extension].
func (InstanceExtension) ProviderName() string { return providerName }

// LoadBalancerExtension holds AWS's own settings for a load balancer. Put it in a spec with [provider.Extend].
type LoadBalancerExtension struct {
	// Subnets are names or IDs, at most one in each zone. Only backends in their zones get traffic.
	Subnets []string `json:"subnets,omitempty"`
	// SecurityGroups are names or IDs of groups that the load balancer has beside its
	// own, such as one that the backends' rules name. Their rules admit clients too.
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// CrossZone lets each zone's address reach the backends of every zone. AWS charges for that traffic.
	CrossZone bool `json:"crossZone,omitempty"`
}

// ProviderName implements [provider.Extension].
func (LoadBalancerExtension) ProviderName() string { return providerName }

// The paths by which errors name the fields of extensions.
const (
	fieldSecurityGroups  = "extensions.aws.securityGroups"
	fieldInstanceProfile = "extensions.aws.instanceProfile"
	fieldKeyPair         = "extensions.aws.keyPair"
	fieldSubnets         = "extensions.aws.subnets"
)
