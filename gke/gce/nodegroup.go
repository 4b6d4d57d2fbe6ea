package gce

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

type nodeGroups struct{ *Provider }

// manager is one zone of a group.
type manager struct {
	gcp.Resource
	*compute.InstanceGroupManager
	// record is the zero value if the manager has no mark.
	record groupRecord
	// listed is the members as Compute lists them, and members adds their addresses.
	listed, members []gcp.Member
}

func (m *manager) zone() string { return m.Resource.Zone }

func (m *manager) template() gcp.Resource {
	if len(m.Versions) > 0 {
		return gcp.Linked(m.Versions[0].InstanceTemplate)
	}
	return gcp.Linked(m.InstanceTemplate)
}

// groupView is a node group as one read found it.
type groupView struct {
	*Provider
	request provider.ReadRequest
	groupState
	// foreignZones are the zones where someone else has a manager of this name.
	foreignZones []string
	unreachable  unreachableZones
	// deleted says that an earlier read saw the group being deleted.
	deleted bool
	// templates are the owner's for this group, by name.
	templates map[string]*compute.InstanceTemplate
	// inUse is the template that the Home zone's manager has, whoever made it.
	inUse *compute.InstanceTemplate
	// templatesStale says that a write has been offered that adds or removes one.
	templatesStale bool
	observed       *provider.NodeGroup
}

func (v *groupView) Observed() *provider.NodeGroup { return v.observed }

func (d nodeGroups) Read(ctx context.Context, req provider.ReadRequest) (provider.NodeGroupView, error) {
	return d.readGroup(ctx, req, &groupView{})
}

// Refresh reads the managers and their members again, and the rest only if it may have changed.
func (v *groupView) Refresh(ctx context.Context) (provider.NodeGroupView, error) {
	return v.readGroup(ctx, v.request, v)
}

func (p *Provider) readGroup(ctx context.Context, req provider.ReadRequest, last *groupView) (provider.NodeGroupView, error) {
	found, unreachable, err := p.listManagers(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	v, err := p.newGroupView(req, found[req.Name])
	if err != nil {
		return nil, err
	}
	// A namesake in another zone does not take the place of a group that this call saw deleted.
	v.deleted = last.deleted || last.record.Deleting
	if v.deleted && v.record.Owner != req.Owner {
		v.foreignZones = append(v.foreignZones, slices.Collect(maps.Keys(v.managers))...)
		v.groupState = groupState{}
	}
	// An outage elsewhere must not keep a group from growing in the zones that work.
	v.unreachable = unreachable
	if v.holder == nil || slices.ContainsFunc(unreachable, v.record.hasZone) {
		if err := unreachable.err(); err != nil {
			return nil, err
		}
	}
	if v.holder == nil {
		if err := p.checkRegion(ctx); err != nil {
			return nil, err
		}
	}
	if err := v.readMembers(ctx, last); err != nil {
		return nil, err
	}
	v.templates = last.templates
	if v.templates[v.template.Name] == nil || last.templatesStale {
		if v.templates, err = p.listTemplates(ctx, cmp.Or(v.record.Owner, req.Owner), req.Name); err != nil {
			return nil, err
		}
	}
	return v, v.observe(ctx)
}

func (d nodeGroups) List(ctx context.Context, req provider.ListRequest) ([]provider.NodeGroup, error) {
	found, unreachable, err := d.listManagers(ctx, "")
	if err != nil {
		return nil, err
	}
	if len(found) == 0 && len(unreachable) == 0 {
		return nil, d.checkRegion(ctx)
	}
	templates, err := d.listTemplates(ctx, "", "")
	if err != nil {
		return nil, err
	}
	var groups []provider.NodeGroup
	failure := unreachable.err()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		ours := func(m *compute.InstanceGroupManager) bool { return markOf(m.Description).Owner == req.Owner }
		if !req.IncludeUnowned && !slices.ContainsFunc(found[name], ours) {
			continue
		}
		v, err := d.newGroupView(provider.ReadRequest{Owner: req.Owner, Name: name}, found[name])
		if err == nil {
			err = v.readForList(ctx, templates, unreachable)
		}
		failure = cmp.Or(failure, err)
		if err == nil && v.observed != nil {
			groups = append(groups, *v.observed)
		}
	}
	return groups, failure
}

func (v *groupView) readForList(ctx context.Context, templates map[string]*compute.InstanceTemplate, unreachable unreachableZones) error {
	if slices.ContainsFunc(unreachable, v.record.hasZone) {
		return unreachable.err()
	}
	v.templates = templates
	if err := v.readMembers(ctx, &groupView{}); err != nil {
		return err
	}
	return v.observe(ctx)
}

// listManagers lists the region's zonal managers by name: those of one name, or all.
func (p *Provider) listManagers(ctx context.Context, name string) (map[string][]*compute.InstanceGroupManager, unreachableZones, error) {
	call := p.api.InstanceGroupManagers.AggregatedList(p.project).Fields("nextPageToken,unreachables,warning/code,items/*/warning/code," +
		"items/*/instanceGroupManagers(name,zone,description,fingerprint,baseInstanceName,instanceTemplate,versions/instanceTemplate," +
		"targetSize,targetStoppedSize,targetSuspendedSize,updatePolicy/type)")
	if name != "" {
		call.Filter(gcp.Matching("name", name))
	}
	var unreachable unreachableZones
	found := map[string][]*compute.InstanceGroupManager{}
	err := call.Pages(ctx, func(page *compute.InstanceGroupManagerAggregatedList) error {
		unreachable.notePage(p.region, page.Unreachables, cmp.Or(page.Warning, &compute.InstanceGroupManagerAggregatedListWarning{}).Code)
		for scope, list := range page.Items {
			zone, zonal := strings.CutPrefix(scope, "zones/")
			if !zonal || gcp.RegionOf(zone) != p.region {
				continue
			}
			if list.Warning != nil {
				unreachable.note(p.region, scope, list.Warning.Code)
			}
			for _, m := range list.InstanceGroupManagers {
				found[m.Name] = append(found[m.Name], m)
			}
		}
		return nil
	})
	return found, unreachable, gcp.Classify(err)
}

// listTemplates lists one group's instance templates by name, or with no group all in the region that have a mark.
func (p *Provider) listTemplates(ctx context.Context, owner, group string) (map[string]*compute.InstanceTemplate, error) {
	call := p.api.RegionInstanceTemplates.List(p.project, p.region).Filter(gcp.Matching("description", "..muster.:.*"))
	if group != "" {
		call.Filter(gcp.Matching("name", p.stem(provider.KindNodeGroup, owner, group)+"-.*"))
	}
	all, err := gcp.All(ctx, call, func(page *compute.InstanceTemplateList) []*compute.InstanceTemplate { return page.Items })
	found := map[string]*compute.InstanceTemplate{}
	for _, t := range all {
		if m := markOf(t.Description); group == "" || (m.Owner == owner && m.NodeGroup == group) {
			found[t.Name] = t
		}
	}
	return found, err
}

func (p *Provider) templateFor(r groupRecord) gcp.Resource {
	return p.regional(ofTemplates, p.stem(provider.KindNodeGroup, r.Owner, r.NodeGroup)+"-"+r.Template)
}

// newGroupView sorts the managers of one name into the group's and strangers'.
// The group is the owner's if any of them is.
func (p *Provider) newGroupView(req provider.ReadRequest, found []*compute.InstanceGroupManager) (*groupView, error) {
	v := &groupView{Provider: p, request: req, groupState: groupState{managers: map[string]*manager{}}}
	var all []*manager
	for _, sdk := range found {
		m := &manager{Resource: p.zonal(gcp.LastSegment(sdk.Zone), ofManagers, sdk.Name), InstanceGroupManager: sdk}
		// A description that was copied along with a group names another.
		if mark := markOf(sdk.Description); mark.Owner != "" && mark.NodeGroup == sdk.Name {
			m.record.mark = mark
			if record, err := readRecord(m.Resource, sdk.Description); err == nil {
				m.record = record
			} else if mark.Owner == req.Owner {
				return nil, err
			}
		}
		all = append(all, m)
	}
	if len(all) == 0 {
		return v, nil
	}
	v.holder = slices.MinFunc(all, func(a, b *manager) int {
		return cmp.Or(
			cmp.Compare(rank(b.record.Owner == req.Owner), rank(a.record.Owner == req.Owner)),
			cmp.Compare(b.record.Revision, a.record.Revision),
			cmp.Compare(rank(b.record.Home == b.zone()), rank(a.record.Home == a.zone())),
			cmp.Compare(a.zone(), b.zone()))
	})
	v.record = v.holder.record
	v.template = p.templateFor(v.holder.record)
	for _, m := range all {
		if m.record.Owner == v.record.Owner || (m.record.Owner == "" && slices.Contains(v.record.Adopting, m.zone())) {
			v.managers[m.zone()] = m
		} else {
			v.foreignZones = append(v.foreignZones, m.zone())
		}
	}
	if v.record.Sizes == nil {
		v.record.Sizes = roster.Sizes{}
		v.template = v.holder.template()
		for zone := range v.managers {
			v.record.Sizes[zone] = 0
		}
	}
	return v, nil
}

func (v *groupView) readMembers(ctx context.Context, last *groupView) (err error) {
	for _, m := range v.inOrder() {
		m.listed, err = v.api.Members(ctx, m.Resource)
		if errors.Is(err, provider.ErrNotFound) {
			// It went after it was listed. Any write to it fails, and leads to another read.
			continue
		}
		if err != nil {
			return err
		}
		if before := last.managers[m.zone()]; before != nil && slices.EqualFunc(before.listed, m.listed, sameListing) {
			m.members = before.members
		} else if m.members, err = v.api.Describe(ctx, m.listed); err != nil {
			return err
		}
		v.members = append(v.members, m.members...)
	}
	slices.SortStableFunc(v.members, gcp.OldestFirst)
	return nil
}

func sameListing(a, b gcp.Member) bool {
	sameMachine := a.Name == b.Name && a.ProviderID == b.ProviderID
	return sameMachine && a.State == b.State && a.Template == b.Template && a.Error == b.Error
}
