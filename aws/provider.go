package aws

import (
	"regexp"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	providerName = "aws"

	maxName      = 128
	maxTagKey    = 128
	maxTagValue  = 256
	maxUserData  = 16 << 10
	maxListeners = 50
)

// namePattern allows what is safe in the tags of every service, and in the key of an object.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_.]*$`)

// Provider is one region of an AWS account. Pass it to [provider.NewClient]. It is safe for concurrent use.
type Provider struct {
	catalog       *catalog
	instances     *instances
	loadBalancers *loadBalancers
	// nodeGroups is nil if there is nowhere to keep records.
	nodeGroups provider.NodeGroupDriver
}

var _ provider.Provider = (*Provider)(nil)

// Capabilities implements [provider.Provider].
func (p *Provider) Capabilities() provider.Capabilities {
	names := provider.TextRule{MaxLength: maxName, Pattern: namePattern, Form: "letters, digits, hyphens, underscores and dots, and begin with a letter or a digit"}
	can := provider.Capabilities{
		Name: providerName,
		Instances: &provider.Support{Names: names, Fields: []provider.Field{
			provider.FieldZone, provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels,
			provider.FieldUserData, provider.FieldBootstrap, provider.FieldDiskGB, provider.FieldDiskType, provider.FieldDisks,
			provider.FieldPublicIP, provider.FieldSpot, provider.FieldReservation, provider.FieldPlacement,
		}},
		LoadBalancers: &provider.Support{Names: names, Fields: []provider.Field{
			provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet, provider.FieldInternal,
			provider.FieldAddress, provider.FieldSessionAffinity, provider.FieldSourceRanges, provider.FieldHealthCheck,
			provider.FieldBackendInstances, provider.FieldOpenFirewall, provider.FieldProxyProtocol, provider.FieldWarmUp, provider.FieldDrain,
		}},
		LabelKeys:           provider.TextRule{MaxLength: maxTagKey},
		LabelValues:         provider.TextRule{MaxLength: maxTagValue},
		MaxLabels:           maxLabels,
		MaxUserData:         maxUserData,
		MaxGroupSize:        groups.MaxSize,
		MaxListeners:        maxListeners,
		PortMapping:         true,
		MixedProtocols:      true,
		KeepsUnreadBackends: true,
		HealthChecks:        []provider.Protocol{provider.TCP, provider.HTTP, provider.HTTPS},
	}
	if p.nodeGroups != nil {
		can.NodeGroups = groups.Support(can.Instances)
		can.LoadBalancers.Fields = append(can.LoadBalancers.Fields, provider.FieldBackendNodeGroups)
	}
	return can
}

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return p.instances }

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver { return p.nodeGroups }

// LoadBalancers implements [provider.Provider].
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver { return p.loadBalancers }
