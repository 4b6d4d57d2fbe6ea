package gce

import (
	"sync/atomic"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const providerName = "gce"

// Provider implements [provider.Provider]. It is safe for concurrent use.
type Provider struct {
	api             *gcp.Compute
	project, region string

	// knownZones saves a request when a spec names zones that were seen before.
	knownZones atomic.Pointer[[]string]
	// running holds the unfinished operations of a zone or of the region.
	running retry.Shared[gcp.Resource, []*compute.Operation]
	// machines holds instances by place and name, and machinesByName by name alone.
	machines       retry.Shared[gcp.Resource, *compute.Instance]
	machinesByName retry.Shared[string, []*compute.Instance]
}

// Capabilities implements [provider.Provider].
func (p *Provider) Capabilities() provider.Capabilities {
	machine := func(more ...provider.Field) []provider.Field {
		return append(more,
			provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels, provider.FieldUserData,
			provider.FieldDiskGB, provider.FieldDiskType, provider.FieldPublicIP, provider.FieldSpot, provider.FieldAccelerators,
			provider.FieldReservation, provider.FieldPlacement, provider.FieldAdditionalNetworks, provider.FieldDisks)
	}
	names := provider.TextRule{MaxLength: maxName, Pattern: gcp.NamePattern, Form: gcp.NameForm}
	return provider.Capabilities{
		Name: providerName,
		NodeGroups: &provider.Support{
			Fields: machine(provider.FieldBounds, provider.FieldZones, provider.FieldMaxSurge, provider.FieldMaxUnavailable,
				provider.FieldManualRollout, provider.FieldProgressDeadline, provider.FieldNodeLabels, provider.FieldTaints),
			Names:       provider.TextRule{MaxLength: maxGroupName, Pattern: gcp.NamePattern, Form: gcp.NameForm},
			UniqueNames: true,
		},
		Instances: &provider.Support{Fields: machine(provider.FieldZone, provider.FieldBootstrap), Names: names, UniqueNames: true},
		LoadBalancers: &provider.Support{
			Fields: []provider.Field{
				provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet, provider.FieldInternal,
				provider.FieldAddress, provider.FieldIPFamily, provider.FieldSessionAffinity, provider.FieldSourceRanges,
				provider.FieldHealthCheck, provider.FieldBackendNodeGroups, provider.FieldBackendInstances,
				provider.FieldOpenFirewall, provider.FieldWarmUp, provider.FieldDrain,
			},
			Names:       names,
			UniqueNames: true,
		},
		LabelKeys:           gcp.LabelKeys,
		LabelValues:         gcp.LabelValues,
		MaxLabels:           gcp.MaxLabels - reservedLabels,
		MaxUserData:         maxMetadataValue,
		MaxGroupSize:        maxGroupSize,
		MaxListeners:        maxSharingRules * maxRulePorts,
		MixedProtocols:      true,
		KeepsUnreadBackends: true,
		HealthChecks:        []provider.Protocol{provider.TCP, provider.HTTP, provider.HTTPS},
	}
}

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return instances{p} }

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver { return nodeGroups{p} }

// LoadBalancers implements [provider.Provider].
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver { return loadBalancers{p} }
