package gce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

func (p *Provider) leftover(part part, reason string, deletable bool) provider.Leftover {
	l := provider.Leftover{Orphan: provider.Orphan{
		Ref: provider.Ref{Kind: kindOf(part.Resource), Name: part.Name},
		ID:  decimal(part.id), Reason: reason, CreatedAt: gcp.Time(part.created),
	}}
	if deletable {
		l.Delete = p.remove(part.Resource)
	}
	return l
}

// FindOrphans returns the instance templates that no group, manager or member has.
func (d nodeGroups) FindOrphans(ctx context.Context, req provider.OrphansRequest) (found []provider.Leftover, _ error) {
	templates, err := d.listTemplates(ctx, "", "")
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(templates, func(_ string, t *compute.InstanceTemplate) bool {
		m := markOf(t.Description)
		return m.Owner != req.Owner || m.Format > newestFormat || m.NodeGroup == ""
	})
	if len(templates) == 0 {
		return nil, nil
	}
	managers, unreachable, err := d.listManagers(ctx, "")
	if err = cmp.Or(err, unreachable.err()); err != nil {
		return nil, err
	}
	for _, same := range managers {
		for _, m := range same {
			delete(templates, (&manager{InstanceGroupManager: m}).template().Name)
		}
	}
	views := map[string]*groupView{}
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		t := templates[name]
		group := markOf(t.Description).NodeGroup
		if views[group] == nil {
			if views[group], err = d.newGroupView(provider.ReadRequest{Owner: req.Owner, Name: group}, managers[group]); err != nil {
				return nil, err
			}
			if err := views[group].readMembers(ctx, &groupView{}); err != nil {
				return nil, err
			}
		}
		v := views[group]
		reason := fmt.Sprintf("node group %q does not use it", group)
		if v.record.Owner != req.Owner {
			reason = fmt.Sprintf("node group %q does not exist", group)
		}
		if name != v.template.Name && !v.usedTemplates()[name] {
			found = append(found, d.leftover(part{Resource: d.regional(ofTemplates, name), id: t.Id, created: t.CreationTimestamp}, reason, true))
		}
	}
	return found, nil
}

// usedBy returns the groups and health checks that the services refer to.
func usedBy(services []*compute.BackendService) map[gcp.Resource]bool {
	used := map[gcp.Resource]bool{}
	for _, s := range services {
		for _, r := range groupsOf(s) {
			used[r] = true
		}
		for _, link := range s.HealthChecks {
			used[gcp.Linked(link)] = true
		}
	}
	return used
}

// balancerOf returns the name of the owner's load balancer in this region that a part is marked for, if any.
func (p *Provider) balancerOf(part part, owner string) string {
	stored, err := decode[partDescription](part.Resource, part.description)
	if err != nil || stored.Format < 1 {
		return ""
	}
	if stored.Owner != owner || cmp.Or(stored.Region, p.region) != p.region {
		return ""
	}
	return stored.LoadBalancer
}

// FindOrphans returns the parts of load balancers that do not exist, and the
// health checks and endpoint groups that no backend service has.
func (d loadBalancers) FindOrphans(ctx context.Context, req provider.OrphansRequest) (found []provider.Leftover, _ error) {
	services, err := d.listServices(ctx, "")
	if err != nil {
		return nil, err
	}
	all, err := d.readParts(ctx, "", parts{services: services}, allKinds)
	if err = cmp.Or(err, all.unreachable.err()); err != nil {
		return nil, err
	}
	used := usedBy(services)
	all.rules = keep(all.rules, func(rule *compute.ForwardingRule) bool {
		// One that leads to a service of anyone else's serves that.
		service := find(services, func(s *compute.BackendService) bool { return s.Name == gcp.Linked(rule.BackendService).Name })
		return service != nil && markOf(service.Description).LoadBalancer == markOf(rule.Description).LoadBalancer
	})

	// firstStages holds, for each load balancer that has gone, the stage of its parts that must go first.
	firstStages := map[string]int{}
	for stage, parts := range d.inDeletionOrder(all) {
		for _, part := range parts {
			name := d.balancerOf(part, req.Owner)
			if name == "" {
				continue
			}
			if ownerOf(services, name) == req.Owner {
				if (part.Collection == ofChecks || part.Collection == ofEndpointGroups) && !used[part.Resource] {
					found = append(found, d.leftover(part, fmt.Sprintf("load balancer %q does not use it", name), true))
				}
				continue
			}
			if _, ok := firstStages[name]; !ok {
				firstStages[name] = stage
			}
			found = append(found, d.leftover(part, fmt.Sprintf("load balancer %q does not exist", name), firstStages[name] == stage))
		}
	}
	return found, nil
}
