// Package gce is the provider for one region of a Google Compute Engine project.
//
// A node group is an instance template and one managed instance group for each
// zone. A load balancer is an external or internal passthrough Network Load
// Balancer. Both keep their state in the descriptions of their parts, so the
// provider needs no store. See docs/gce.md for what it creates and the
// permissions that it needs.
//
// It has been tested against the emulator in package gketest, and has never
// run on Google Cloud.
package gce

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"sync/atomic"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const providerName = "gce"

// Config says where the provider works and how it gets there.
type Config struct {
	// Project is the project's ID, not its number. The default is
	// $GOOGLE_CLOUD_PROJECT, or else $CLOUDSDK_CORE_PROJECT.
	Project string
	// Region is one such as "us-central1". The default is $CLOUDSDK_COMPUTE_REGION.
	Region string
	// Options are passed to Google's SDK. Unless they name other credentials, it
	// uses Application Default Credentials.
	Options []option.ClientOption
	// Endpoint replaces "https://compute.googleapis.com/compute/v1/".
	Endpoint string
	// Transport carries the requests once they are authenticated. It cannot be
	// combined with [option.WithHTTPClient].
	Transport http.RoundTripper
}

// Provider implements [provider.Provider]. It is safe for concurrent use.
type Provider struct {
	api             *gcp.Compute
	project, region string

	// knownZones saves a request when a spec names zones that were seen before.
	knownZones atomic.Pointer[[]string]
	// running holds the unfinished operations of a zone or of the region.
	running retry.Shared[gcp.Resource, []*compute.Operation]
	// machines holds instances by place and name, and namesakes by name alone.
	machines  retry.Shared[gcp.Resource, *compute.Instance]
	namesakes retry.Shared[string, []*compute.Instance]
}

// New finds the credentials, and makes no request to Compute Engine.
func New(ctx context.Context, config Config) (*Provider, error) {
	p := &Provider{
		project: cmp.Or(config.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT")),
		region:  cmp.Or(config.Region, os.Getenv("CLOUDSDK_COMPUTE_REGION")),
	}
	if err := gcp.CheckProject(p.project); err != nil {
		return nil, err
	}
	if !gcp.NamePattern.MatchString(p.region) || gcp.RegionOf(p.region+"-a") != p.region {
		return nil, provider.Invalid("Region", `%q is not a region such as "us-central1"`, p.region)
	}
	connection, err := gcp.Connect(ctx, config.Transport, config.Options)
	if err != nil {
		return nil, err
	}
	if p.api, err = gcp.NewCompute(ctx, connection, config.Endpoint, p.project); err != nil {
		return nil, err
	}
	return p, nil
}

// Capabilities implements [provider.Provider].
func (p *Provider) Capabilities() provider.Capabilities {
	machine := func(more ...provider.Field) []provider.Field {
		return append(more,
			provider.FieldImage, provider.FieldNetwork, provider.FieldSubnet, provider.FieldLabels, provider.FieldUserData,
			provider.FieldDiskGB, provider.FieldDiskType, provider.FieldPublicIP, provider.FieldSpot, provider.FieldAccelerators,
			provider.FieldReservation, provider.FieldPlacement, provider.FieldAdditionalNetworks)
	}
	names := provider.TextRule{MaxLength: maxName, Pattern: gcp.NamePattern}
	return provider.Capabilities{
		Name: providerName,
		NodeGroups: &provider.Support{
			Fields: machine(provider.FieldBounds, provider.FieldZones, provider.FieldMaxSurge, provider.FieldMaxUnavailable,
				provider.FieldManualRollout, provider.FieldProgressDeadline, provider.FieldNodeLabels, provider.FieldTaints),
			Names:       provider.TextRule{MaxLength: maxGroupName, Pattern: gcp.NamePattern},
			UniqueNames: true,
		},
		Instances: &provider.Support{Fields: machine(provider.FieldZone), Names: names, UniqueNames: true},
		LoadBalancers: &provider.Support{
			Fields: []provider.Field{
				provider.FieldDescription, provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet, provider.FieldInternal,
				provider.FieldAddress, provider.FieldIPFamily, provider.FieldSessionAffinity, provider.FieldSourceRanges,
				provider.FieldHealthCheck, provider.FieldBackendNodeGroups, provider.FieldBackendInstances,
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
