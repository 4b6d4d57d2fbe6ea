package openstack

import (
	"regexp"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const providerName = "openstack"

// Provider is one project in one region. It is safe for concurrent use.
type Provider struct {
	session       *session
	resolver      *resolver
	instances     *instanceDriver
	store         groups.Store
	nodeGroups    provider.NodeGroupDriver
	loadBalancers *loadBalancerDriver
}

var (
	_ provider.Provider     = (*Provider)(nil)
	_ provider.OrphanFinder = (*Provider)(nil)
)

var (
	instanceNames = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`)
	// Tags are compared without regard to case, and a group's name is kept in one.
	groupNames = regexp.MustCompile(`^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$`)
	labelKeys  = regexp.MustCompile(`^[-A-Za-z0-9_:.]([-A-Za-z0-9_:. ]*[-A-Za-z0-9_:.])?$`)
	// The services' databases hold three-byte UTF-8, and answer 500 to the rest.
	storableText = regexp.MustCompile(`^[^\x{0}-\x{1f}\x{7f}\x{10000}-\x{10FFFF}]*$`)
)

const nameForm = "letters, digits and inner hyphens, underscores or dots"

// Capabilities implements [provider.Provider]. They include load balancers only
// if the cloud has Octavia, and data volumes only if it has Cinder.
func (p *Provider) Capabilities() provider.Capabilities {
	instances := &provider.Support{
		Fields: []provider.Field{
			provider.FieldZone, provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels,
			provider.FieldUserData, provider.FieldDiskGB, provider.FieldDiskType, provider.FieldPublicIP,
			provider.FieldPlacement, provider.FieldAdditionalNetworks, provider.FieldBootstrap,
		},
		Names: provider.TextRule{MaxLength: 63, Pattern: instanceNames, Form: nameForm},
	}
	if p.session.cinder.available() {
		instances.Fields = append(instances.Fields, provider.FieldDisks)
	}
	c := provider.Capabilities{
		Name:         providerName,
		Instances:    instances,
		NodeGroups:   groups.Support(instances),
		LabelKeys:    provider.TextRule{MaxLength: maxText, Pattern: labelKeys, Form: "letters, digits, hyphens, underscores, colons, dots and inner spaces"},
		LabelValues:  provider.TextRule{MaxLength: maxText, Pattern: storableText, Form: "text with no emoji or other character above U+FFFF"},
		MaxLabels:    100,
		MaxUserData:  65535 / 4 * 3, // Nova's limit is on the base64 form.
		MaxGroupSize: groups.MaxSize,
	}
	c.NodeGroups.Names = provider.TextRule{MaxLength: maxServerTag - len(tagGroup), Pattern: groupNames, Form: "lower-case " + nameForm}
	if p.session.octavia.available() {
		c.LoadBalancers = &provider.Support{
			Fields: []provider.Field{
				provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet,
				provider.FieldInternal, provider.FieldAddress, provider.FieldIPFamily, provider.FieldSessionAffinity,
				provider.FieldSourceRanges, provider.FieldHealthCheck, provider.FieldBackendNodeGroups,
				provider.FieldBackendInstances, provider.FieldWarmUp, provider.FieldDrain, provider.FieldProxyProtocol,
				provider.FieldIdleTimeout, provider.FieldOpenFirewall,
			},
			Names: provider.TextRule{MaxLength: 128, Pattern: instanceNames, Form: nameForm},
		}
		c.PortMapping = true
		c.MixedProtocols = true
		c.KeepsUnreadBackends = true
		c.AdoptsByID = true
		c.HealthChecks = []provider.Protocol{provider.TCP, provider.UDP, provider.HTTP, provider.HTTPS}
	}
	return c
}

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return p.instances }

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver { return p.nodeGroups }

// LoadBalancers implements [provider.Provider]. It is nil if the cloud has no Octavia.
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver {
	if !p.session.octavia.available() {
		return nil
	}
	return p.loadBalancers
}
