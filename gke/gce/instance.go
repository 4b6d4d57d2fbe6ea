package gce

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// listedFields leave out metadata, which holds the user data and is most of a long list.
const listedFields = "nextPageToken,unreachables,warning/code,items/*/warning/code,items/*/instances(" +
	"id,name,zone,status,description,creationTimestamp,lastStartTimestamp,machineType,labels,disks(boot,diskSizeGb)," +
	"scheduling(preemptible,provisioningModel),guestAccelerators,reservationAffinity,resourcePolicies," +
	"tags/items,serviceAccounts,canIpForward,shieldedInstanceConfig/enableSecureBoot,minCpuPlatform," +
	"networkInterfaces(network,subnetwork,stackType,networkIP,ipv6Address,accessConfigs(type,natIP),ipv6AccessConfigs/externalIpv6))"

type instances struct{ *Provider }

// Traits implements [provider.TraitReporter]. An instance shows once its operation is done, and names are unique.
func (d instances) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.project, Region: d.region, IdempotentCreates: true}
}

func (d instances) Get(ctx context.Context, req provider.GetRequest) (*provider.Instance, error) {
	machine, err := d.machine(ctx, req.ProviderID)
	if err != nil {
		return nil, err
	}
	found := []provider.Instance{d.observe(machine)}
	if err := d.noteDeletions(ctx, found); err != nil {
		return nil, err
	}
	return &found[0], nil
}

func (d instances) machine(ctx context.Context, providerID string) (*compute.Instance, error) {
	r, err := d.locate(providerID)
	if err != nil {
		return nil, err
	}
	return d.machines.Get(ctx, r, func(ctx context.Context) (*compute.Instance, error) {
		return gcp.Read(ctx, d.api.Instances.Get(d.project, r.Zone, r.Name))
	})
}

func (d instances) List(ctx context.Context, req provider.ListRequest) ([]provider.Instance, error) {
	var found []provider.Instance
	take := func(machine *compute.Instance) {
		ownerMatches := req.IncludeUnowned || machine.Labels[driverkit.LabelOwner] == req.Owner
		groupMatches := req.NodeGroup == "" || machine.Labels[driverkit.LabelGroup] == req.NodeGroup
		if ownerMatches && groupMatches {
			found = append(found, d.observe(machine))
		}
	}
	if req.Name != "" {
		machines, err := d.named(ctx, req.Name)
		if err != nil {
			return nil, err
		}
		for _, machine := range machines {
			take(machine)
		}
	} else {
		var terms []string
		if !req.IncludeUnowned {
			terms = append(terms, fmt.Sprintf("(labels.%s = %q)", driverkit.LabelOwner, req.Owner))
		}
		if gcp.NamePattern.MatchString(req.NodeGroup) {
			terms = append(terms, fmt.Sprintf("(labels.%s = %q)", driverkit.LabelGroup, req.NodeGroup))
		}
		if err := d.scan(ctx, strings.Join(terms, " "), take, listedFields); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(found, func(a, b provider.Instance) int {
		return cmp.Or(strings.Compare(a.Spec.Name, b.Spec.Name), strings.Compare(a.Status.Zone, b.Status.Zone))
	})
	if err := d.noteDeletions(ctx, found); err != nil {
		return nil, err
	}
	return found, nil
}

// named returns the region's instances of one name, in full.
func (d instances) named(ctx context.Context, name string) ([]*compute.Instance, error) {
	if !gcp.NamePattern.MatchString(name) {
		return nil, nil
	}
	return d.machinesByName.Get(ctx, name, func(ctx context.Context) (machines []*compute.Instance, err error) {
		err = d.scan(ctx, gcp.Matching("name", name), func(machine *compute.Instance) {
			if machine.Name == name {
				machines = append(machines, machine)
			}
		})
		return machines, err
	})
}

// scan visits the region's instances a page at a time.
func (d instances) scan(ctx context.Context, filter string, visit func(*compute.Instance), fields ...googleapi.Field) error {
	call := d.api.Instances.AggregatedList(d.project)
	if filter != "" {
		call.Filter(filter)
	}
	if fields != nil {
		call.Fields(fields...)
	}
	var unreachable unreachableZones
	empty := true
	err := call.Pages(ctx, func(page *compute.InstanceAggregatedList) error {
		unreachable.notePage(d.region, page.Unreachables, cmp.Or(page.Warning, &compute.InstanceAggregatedListWarning{}).Code)
		for scope, list := range page.Items {
			if list.Warning != nil {
				unreachable.note(d.region, scope, list.Warning.Code)
			}
			for _, machine := range list.Instances {
				if gcp.RegionOf(gcp.LastSegment(scope)) == d.region {
					empty = false
					visit(machine)
				}
			}
		}
		return nil
	})
	if err = cmp.Or(gcp.Classify(err), unreachable.err()); err != nil || !empty {
		return err
	}
	return d.checkRegion(ctx)
}
