package mock

import (
	"regexp"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	name   = "mock"
	region = "mock-1"
)

// Capabilities implements [provider.Provider].
func (c *Cloud) Capabilities() provider.Capabilities { return c.capabilities }

// Instances implements [provider.Provider].
func (c *Cloud) Instances() provider.InstanceDriver { return instanceDriver{c} }

// NodeGroups implements [provider.Provider].
func (c *Cloud) NodeGroups() provider.NodeGroupDriver {
	if c.capabilities.NodeGroups == nil {
		return nil
	}
	return groups.New(groups.Config{Instances: instanceDriver{c}, Store: recordStore{c}})
}

// LoadBalancers implements [provider.Provider].
func (c *Cloud) LoadBalancers() provider.LoadBalancerDriver {
	if c.capabilities.LoadBalancers == nil {
		return nil
	}
	return balancerDriver{c}
}

func (c Config) capabilities() provider.Capabilities {
	// As strict as the strictest real cloud, so that a name that passes here passes anywhere.
	names := provider.TextRule{
		MaxLength: 63, Pattern: regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`),
		Form: "lower-case letters, digits and inner hyphens, and begin with a letter",
	}
	instances := &provider.Support{Names: names, Fields: []provider.Field{
		provider.FieldZone, provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels,
		provider.FieldUserData, provider.FieldDiskGB, provider.FieldDiskType, provider.FieldPublicIP, provider.FieldSpot,
		provider.FieldAccelerators, provider.FieldReservation, provider.FieldPlacement, provider.FieldAdditionalNetworks,
		provider.FieldBootstrap, provider.FieldDisks,
	}}
	can := provider.Capabilities{
		Name:       name,
		Instances:  instances,
		NodeGroups: groups.Support(instances),
		LoadBalancers: &provider.Support{Names: names, Fields: []provider.Field{
			provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet, provider.FieldInternal,
			provider.FieldAddress, provider.FieldIPFamily, provider.FieldSessionAffinity, provider.FieldSourceRanges,
			provider.FieldHealthCheck, provider.FieldBackendNodeGroups, provider.FieldBackendInstances,
			provider.FieldOpenFirewall, provider.FieldWarmUp, provider.FieldDrain, provider.FieldProxyProtocol, provider.FieldIdleTimeout,
		}},
		LabelKeys:           provider.TextRule{MaxLength: 255},
		LabelValues:         provider.TextRule{MaxLength: 255},
		MaxLabels:           64,
		MaxUserData:         64 << 10,
		MaxGroupSize:        groups.MaxSize,
		PortMapping:         true,
		KeepsUnreadBackends: true,
		MixedProtocols:      true,
		HealthChecks:        []provider.Protocol{provider.TCP, provider.UDP, provider.HTTP, provider.HTTPS},
	}
	if c.Capabilities != nil {
		c.Capabilities(&can)
	}
	return can
}
