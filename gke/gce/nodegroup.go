package gce

import (
	"cmp"
	"context"
	"encoding/json"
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

// groupView is one look at a node group.
type groupView struct {
	*Provider
	request provider.ReadRequest
	groupState
	// strangers are the zones where someone else has a manager of this name.
	strangers []string
	blind     blindSpots
	// deleted says that an earlier look saw the group being deleted.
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
	found, blind, err := p.listManagers(ctx, req.Name)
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
		v.strangers = append(v.strangers, slices.Collect(maps.Keys(v.managers))...)
		v.groupState = groupState{}
	}
	// An outage elsewhere must not keep a group from growing in the zones that work.
	v.blind = blind
	if v.holder == nil || slices.ContainsFunc(blind, v.record.hasZone) {
		if err := blind.err(); err != nil {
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
	found, blind, err := d.listManagers(ctx, "")
	if err != nil {
		return nil, err
	}
	if len(found) == 0 && len(blind) == 0 {
		return nil, d.checkRegion(ctx)
	}
	templates, err := d.listTemplates(ctx, "", "")
	if err != nil {
		return nil, err
	}
	var groups []provider.NodeGroup
	failure := blind.err()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		ours := func(m *compute.InstanceGroupManager) bool { return markOf(m.Description).Owner == req.Owner }
		if !req.IncludeUnowned && !slices.ContainsFunc(found[name], ours) {
			continue
		}
		v, err := d.newGroupView(provider.ReadRequest{Owner: req.Owner, Name: name}, found[name])
		if err == nil {
			err = v.readForList(ctx, templates, blind)
		}
		failure = cmp.Or(failure, err)
		if err == nil && v.observed != nil {
			groups = append(groups, *v.observed)
		}
	}
	return groups, failure
}

func (v *groupView) readForList(ctx context.Context, templates map[string]*compute.InstanceTemplate, blind blindSpots) error {
	if slices.ContainsFunc(blind, v.record.hasZone) {
		return blind.err()
	}
	v.templates = templates
	if err := v.readMembers(ctx, &groupView{}); err != nil {
		return err
	}
	return v.observe(ctx)
}

// managers lists the region's zonal managers by name: those of one name, or all.
func (p *Provider) listManagers(ctx context.Context, name string) (map[string][]*compute.InstanceGroupManager, blindSpots, error) {
	call := p.api.InstanceGroupManagers.AggregatedList(p.project).Fields("nextPageToken,unreachables,warning/code,items/*(warning/code," +
		"instanceGroupManagers(name,zone,description,fingerprint,baseInstanceName,instanceTemplate,versions/instanceTemplate," +
		"targetSize,targetStoppedSize,targetSuspendedSize,updatePolicy/type))")
	if name != "" {
		call.Filter(gcp.Matching("name", name))
	}
	var blind blindSpots
	found := map[string][]*compute.InstanceGroupManager{}
	err := call.Pages(ctx, func(page *compute.InstanceGroupManagerAggregatedList) error {
		blind.notePage(p.region, page.Unreachables, cmp.Or(page.Warning, &compute.InstanceGroupManagerAggregatedListWarning{}).Code)
		for scope, list := range page.Items {
			zone, zonal := strings.CutPrefix(scope, "zones/")
			if !zonal || gcp.RegionOf(zone) != p.region {
				continue
			}
			if list.Warning != nil {
				blind.note(p.region, scope, list.Warning.Code)
			}
			for _, m := range list.InstanceGroupManagers {
				found[m.Name] = append(found[m.Name], m)
			}
		}
		return nil
	})
	return found, blind, gcp.Classify(err)
}

// templates lists one group's instance templates by name, or with no group all in the region that have a mark.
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

// readTemplate returns a regional or global template, or nil.
func (p *Provider) readTemplate(ctx context.Context, r gcp.Resource) (*compute.InstanceTemplate, error) {
	switch {
	case r.Name == "":
		return nil, nil
	case r.Region != "":
		return gcp.Find(ctx, p.api.RegionInstanceTemplates.Get(r.Project, r.Region, r.Name))
	}
	return gcp.Find(ctx, p.api.InstanceTemplates.Get(r.Project, r.Name))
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
	v.record, v.template = v.holder.record, p.templateFor(v.holder.record)
	for _, m := range all {
		if m.record.Owner == v.record.Owner || (m.record.Owner == "" && slices.Contains(v.record.Adopting, m.zone())) {
			v.managers[m.zone()] = m
		} else {
			v.strangers = append(v.strangers, m.zone())
		}
	}
	if v.record.Sizes == nil {
		v.record.Sizes, v.template = roster.Sizes{}, v.holder.template()
		for zone := range v.managers {
			v.record.Sizes[zone] = 0
		}
	}
	return v, nil
}

func rank(preferred bool) int {
	if preferred {
		return 1
	}
	return 0
}

func (v *groupView) readMembers(ctx context.Context, last *groupView) (err error) {
	for _, m := range v.inOrder() {
		m.listed, err = v.api.Members(ctx, m.Resource)
		if errors.Is(err, provider.ErrNotFound) {
			// It went after it was listed. Any write to it fails, and leads to another look.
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
	return a.Name == b.Name && a.ProviderID == b.ProviderID && a.State == b.State && a.Template == b.Template && a.Error == b.Error
}

func (v *groupView) observe(ctx context.Context) (err error) {
	if v.holder == nil {
		return nil
	}
	v.inUse = v.templates[v.holder.template().Name]
	if v.inUse == nil {
		if v.inUse, err = v.readTemplate(ctx, v.holder.template()); err != nil {
			return err
		}
	}
	record := v.current()
	members := v.judge(record, v.template)
	g := &provider.NodeGroup{
		Marks: record.Marks,
		Spec:  provider.NodeGroupSpec{Name: v.request.Name, Bounds: record.Bounds, Zones: record.zones(), Rollout: record.Rollout},
		Status: provider.NodeGroupStatus{
			TargetSize: record.Sizes.Total(), Members: members, Error: roster.Failure(members),
		},
	}
	written := v.written(cmp.Or(v.templates[v.template.Name], v.inUse))
	g.Spec.Template = written.Template
	g.Spec.Extensions = written.Extensions
	for _, zone := range sortedSet(append(record.zones(), slices.Collect(maps.Keys(v.managers))...)) {
		z := provider.ZoneStatus{Name: zone, TargetSize: record.Sizes[zone], Leaving: !record.hasZone(zone)}
		if m := v.managers[zone]; m != nil {
			z.ID = m.URL()
		}
		g.Status.Zones = append(g.Status.Zones, z)
	}
	if record.Deleting {
		g.Status.Error = nil
	}
	g.Status.State = roster.StateOf(g.Status, record.Deleting)
	v.observed = g
	return nil
}

// written returns a template as its spec had it or, if it came from no spec, as it is.
func (p *Provider) written(t *compute.InstanceTemplate) (w writtenTemplate) {
	if t == nil || t.Properties == nil {
		return w
	}
	metadata := fromMetadata(t.Properties.Metadata)
	if json.Unmarshal([]byte(metadata[specKey]), &w) != nil {
		return writtenTemplate{Template: p.templateOfProperties(t.Properties)}
	}
	w.Template.UserData = provider.UserData(metadata[userDataKey])
	return w
}
