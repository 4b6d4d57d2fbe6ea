package gke

import (
	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Provider is one GKE cluster. It is safe for concurrent use.
type Provider struct {
	compute *gce.Provider
	pools   *pools
}

// Capabilities implements [provider.Provider].
func (p *Provider) Capabilities() provider.Capabilities {
	c := p.compute.Capabilities()
	c.Name = providerName
	c.NativeRollouts = true
	c.GPULabel = "cloud.google.com/gke-accelerator"
	c.MaxLabels = min(c.MaxLabels, maxLabels)
	c.MaxGroupSize = 0
	c.NodeGroups = &provider.Support{
		Names: provider.TextRule{MaxLength: 40, Pattern: namePattern, Form: gcp.NameForm}, UniqueNames: true,
		Fields: []provider.Field{
			provider.FieldBounds, provider.FieldZones, provider.FieldMaxSurge, provider.FieldMaxUnavailable,
			provider.FieldProgressDeadline, provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet,
			provider.FieldLabels, provider.FieldDiskGB, provider.FieldDiskType, provider.FieldSpot,
			provider.FieldAccelerators, provider.FieldReservation, provider.FieldPlacement,
			provider.FieldAdditionalNetworks, provider.FieldNodeLabels, provider.FieldTaints,
		},
	}
	return c
}

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver { return p.pools }

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return instances{p.compute.Instances()} }

// LoadBalancers implements [provider.Provider].
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver {
	return loadBalancers{p.compute.LoadBalancers()}
}
