package gce

import (
	"cmp"
	"context"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// parts are the resources that load balancers are made of.
type parts struct {
	rules          []*compute.ForwardingRule
	services       []*compute.BackendService
	checks         []*compute.HealthCheck
	addresses      []*compute.Address
	firewalls      []*compute.Firewall
	endpointGroups []*compute.NetworkEndpointGroup
	// unreachable are the zones whose endpoint groups are unknown.
	unreachable unreachableZones
}

// selector is a regular expression for the names of one load balancer's parts.
func (p *Provider) selector(owner, name string) string {
	return name + "|" + p.stem(provider.KindLoadBalancer, owner, name) + ".*"
}

// selecting filters a list by a selector, unless that is empty.
func selecting[C interface{ Filter(string) C }](call C, selector string) C {
	if selector == "" {
		return call
	}
	return call.Filter(gcp.Matching("name", selector))
}

func (p *Provider) listServices(ctx context.Context, selector string) ([]*compute.BackendService, error) {
	return gcp.All(ctx, selecting(p.api.RegionBackendServices.List(p.project, p.region), selector),
		func(page *compute.BackendServiceList) []*compute.BackendService { return page.Items })
}

// kinds is a set of the things that a read of a load balancer lists.
type kinds uint32

const (
	kindServices kinds = 1 << iota
	kindRules
	kindChecks
	kindAddresses
	kindFirewalls
	kindEndpointGroups
	kindMachines

	allKinds = kindMachines<<1 - 1
	// backendKinds are enough for a change of backends.
	backendKinds = kindServices | kindFirewalls | kindEndpointGroups | kindMachines
)

// readParts makes one list for each of the kinds, services apart, and puts it in all.
func (p *Provider) readParts(ctx context.Context, selector string, all parts, read kinds) (_ parts, err error) {
	if read&kindFirewalls != 0 {
		all.firewalls, err = gcp.All(ctx, selecting(p.api.Firewalls.List(p.project), selector),
			func(page *compute.FirewallList) []*compute.Firewall { return page.Items })
	}
	if read&kindEndpointGroups != 0 && err == nil {
		all.endpointGroups, all.unreachable, err = p.listEndpointGroups(ctx, selector)
	}
	if len(all.services) == 0 {
		all.rules = nil
	} else if read&kindRules != 0 && err == nil {
		all.rules, err = p.listRules(ctx, selector, all.services)
	}
	if read&kindChecks != 0 && err == nil {
		all.checks, err = gcp.All(ctx, selecting(p.api.RegionHealthChecks.List(p.project, p.region), selector),
			func(page *compute.HealthCheckList) []*compute.HealthCheck { return page.Items })
	}
	if read&kindAddresses != 0 && err == nil {
		all.addresses, err = gcp.All(ctx, selecting(p.api.Addresses.List(p.project, p.region), selector),
			func(page *compute.AddressList) []*compute.Address { return page.Items })
	}
	return all, err
}

// listRules lists the forwarding rules that may lead to the services.
func (p *Provider) listRules(ctx context.Context, selector string, services []*compute.BackendService) ([]*compute.ForwardingRule, error) {
	if slices.ContainsFunc(services, mayHaveForeignRules) {
		selector = "" // Those can have any name.
	}
	return gcp.All(ctx, selecting(p.api.ForwardingRules.List(p.project, p.region), selector),
		func(page *compute.ForwardingRuleList) []*compute.ForwardingRule { return page.Items })
}

// mayHaveForeignRules reports whether a service has no owner, or was adopted together with its rules.
func mayHaveForeignRules(s *compute.BackendService) bool {
	record, err := decode[balancerRecord](gcp.Resource{}, s.Description)
	return err != nil || record.Owner == "" || len(record.Adopted) > 0
}

func (p *Provider) listEndpointGroups(ctx context.Context, selector string) (found []*compute.NetworkEndpointGroup, unreachable unreachableZones, err error) {
	const fields googleapi.Field = "nextPageToken,unreachables,warning/code," +
		"items/*/warning/code,items/*/networkEndpointGroups(id,name,zone,description,creationTimestamp,size)"
	call := selecting(p.api.NetworkEndpointGroups.AggregatedList(p.project).Fields(fields), selector)
	err = call.Pages(ctx, func(page *compute.NetworkEndpointGroupAggregatedList) error {
		unreachable.notePage(p.region, page.Unreachables, cmp.Or(page.Warning, &compute.NetworkEndpointGroupAggregatedListWarning{}).Code)
		for scope, list := range page.Items {
			if list.Warning != nil {
				unreachable.note(p.region, scope, list.Warning.Code)
			}
			if zone, ok := strings.CutPrefix(scope, "zones/"); ok && gcp.RegionOf(zone) == p.region {
				found = append(found, list.NetworkEndpointGroups...)
			}
		}
		return nil
	})
	slices.SortFunc(found, func(a, b *compute.NetworkEndpointGroup) int { return strings.Compare(a.Zone+a.Name, b.Zone+b.Name) })
	return found, unreachable, gcp.Classify(err)
}

// of returns the parts that bear the mark of one load balancer.
func (all parts) of(owner, name, stem string) parts {
	ours := func(part, description string) bool {
		m := markOf(description)
		return m.Owner == owner && m.LoadBalancer == name && (part == name || strings.HasPrefix(part, stem))
	}
	return parts{
		rules:          keep(all.rules, func(r *compute.ForwardingRule) bool { return ours(r.Name, r.Description) }),
		services:       keep(all.services, func(s *compute.BackendService) bool { return ours(s.Name, s.Description) }),
		checks:         keep(all.checks, func(c *compute.HealthCheck) bool { return ours(c.Name, c.Description) }),
		addresses:      keep(all.addresses, func(a *compute.Address) bool { return ours(a.Name, a.Description) }),
		firewalls:      keep(all.firewalls, func(f *compute.Firewall) bool { return ours(f.Name, f.Description) }),
		endpointGroups: keep(all.endpointGroups, func(g *compute.NetworkEndpointGroup) bool { return ours(g.Name, g.Description) }),
		unreachable:    all.unreachable,
	}
}

// part is what all kinds of part have in common.
type part struct {
	gcp.Resource
	id                   uint64
	description, created string
}

// inDeletionOrder returns the parts in stages, each of which refers only to later ones.
func (p *Provider) inDeletionOrder(all parts) (stages [3][]part) {
	add := func(stage int, r gcp.Resource, id uint64, description, created string) {
		stages[stage] = append(stages[stage], part{r, id, description, created})
	}
	for _, r := range all.rules {
		add(0, p.regional(ofRules, r.Name), r.Id, r.Description, r.CreationTimestamp)
	}
	for _, s := range all.services {
		add(1, p.regional(ofServices, s.Name), s.Id, s.Description, s.CreationTimestamp)
	}
	for _, c := range all.checks {
		add(2, p.regional(ofChecks, c.Name), c.Id, c.Description, c.CreationTimestamp)
	}
	for _, g := range all.endpointGroups {
		add(2, p.endpointGroup(g), g.Id, g.Description, g.CreationTimestamp)
	}
	// These could go sooner, but must outlast a service that turns out to be in use.
	for _, a := range all.addresses {
		add(2, p.regional(ofAddresses, a.Name), a.Id, a.Description, a.CreationTimestamp)
	}
	for _, f := range all.firewalls {
		add(2, p.global(ofFirewalls, f.Name), f.Id, f.Description, f.CreationTimestamp)
	}
	return stages
}

func (p *Provider) endpointGroup(g *compute.NetworkEndpointGroup) gcp.Resource {
	return p.zonal(gcp.LastSegment(g.Zone), ofEndpointGroups, g.Name)
}

// removal is the stage that deletes those of the parts that can go now.
func (p *Provider) removal(all parts) (s stage) {
	changes := [...]kinds{kindRules, kindServices, allKinds}
	for i, parts := range p.inDeletionOrder(all) {
		for _, part := range parts {
			s.writes = append(s.writes, p.remove(part.Resource))
		}
		if len(parts) > 0 {
			s.changes = changes[i]
			break
		}
	}
	return s
}
