package ironcore

import (
	"regexp"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	providerName = "ironcore"

	// IronCore names an address's Prefix after its owner, and that name too must be a DNS label.
	maxMachineName      = validation.DNS1123LabelMaxLength - len("-nic99-0")
	maxLoadBalancerName = validation.DNS1123LabelMaxLength - len("-0")
	// Half a Secret: the other half of a group's record is for its members.
	maxUserData = 512 << 10

	dnsLabel  = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	labelWord = `[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?`

	nameForm     = "lower-case letters, digits and inner hyphens"
	labelForm    = "at most 63 letters, digits and inner hyphens, dots or underscores"
	labelKeyForm = labelForm + ", after an optional domain and /"
)

var (
	namePattern       = regexp.MustCompile(`^` + dnsLabel + `$`)
	labelKeyPattern   = regexp.MustCompile(`^(` + dnsLabel + `(\.` + dnsLabel + `)*/)?` + labelWord + `$`)
	labelValuePattern = regexp.MustCompile(`^(` + labelWord + `)?$`)
)

// Provider is one namespace of an IronCore installation. Pass it to
// [provider.NewClient]. It is safe for concurrent use.
type Provider struct {
	catalog       *catalog
	instances     *instances
	nodeGroups    provider.NodeGroupDriver
	loadBalancers *loadBalancers
}

var (
	_ provider.Provider     = (*Provider)(nil)
	_ provider.OrphanFinder = (*Provider)(nil)
)

// Capabilities implements [provider.Provider].
func (p *Provider) Capabilities() provider.Capabilities {
	instances := &provider.Support{
		Fields: []provider.Field{
			provider.FieldZone, provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels,
			provider.FieldBootstrap, provider.FieldUserData, provider.FieldDiskGB, provider.FieldDiskType, provider.FieldPublicIP,
			provider.FieldAdditionalNetworks, provider.FieldDisks,
		},
		Names:       provider.TextRule{MaxLength: maxMachineName, Pattern: namePattern, Form: nameForm},
		UniqueNames: true,
	}
	return provider.Capabilities{
		Name:       providerName,
		Instances:  instances,
		NodeGroups: groups.Support(instances),
		LoadBalancers: &provider.Support{
			Fields: []provider.Field{
				provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet,
				provider.FieldInternal, provider.FieldAddress, provider.FieldIPFamily,
				provider.FieldBackendNodeGroups, provider.FieldBackendInstances, provider.FieldWarmUp, provider.FieldDrain,
			},
			Names:       provider.TextRule{MaxLength: maxLoadBalancerName, Pattern: namePattern, Form: nameForm},
			UniqueNames: true,
		},
		// The length keeps a key's prefix within that of a DNS name.
		LabelKeys:      provider.TextRule{MaxLength: validation.DNS1123SubdomainMaxLength + len("/a"), Pattern: labelKeyPattern, Form: labelKeyForm},
		LabelValues:    provider.TextRule{MaxLength: validation.DNS1123LabelMaxLength, Pattern: labelValuePattern, Form: labelForm},
		MaxUserData:    maxUserData,
		MaxGroupSize:   groups.MaxSize,
		MixedProtocols: true,
	}
}

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return p.instances }

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver { return p.nodeGroups }

// LoadBalancers implements [provider.Provider].
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver { return p.loadBalancers }
