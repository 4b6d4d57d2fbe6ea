package gce

import (
	"context"
	"fmt"
	"maps"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// Next never relies on Write.Commits: a write to the record can still lose to
// another in its operation, so only the next read says that a goal is accepted.
func (v *groupView) Next(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	if goal.Delete || v.record.Deleting {
		return v.tearDown(v.current())
	}
	record := v.current()
	var changes []provider.FieldChange
	var members provider.MemberChanges
	if goal.Spec != nil {
		var err error
		if record, err = v.recordFor(ctx, record, goal); err != nil {
			return provider.Step{}, err
		}
		changes = v.changes(*goal.Spec, record)
		if goal.DryRun {
			members = v.memberChanges(record, goal)
		}
		if step, pending, err := v.prepare(ctx, record, goal); pending || err != nil {
			if step.Replaces {
				members.AtOnce = members.Replaces // The old group goes before the new one comes.
			}
			step.Members = members
			step.Changes = changes
			return step, err
		}
	}
	template := v.templateFor(record)
	if v.templates[template.Name] == nil {
		return provider.Step{Err: provider.Errorf(provider.ErrFailed, "its instance template was deleted, and only Ensure can make it again")}, nil
	}
	plan, err := v.plan(record, template, goal)
	if err != nil {
		return provider.Step{}, err
	}
	step, err := v.stepFor(plan)
	step.Changes = changes
	step.Members = members
	return step, err
}

// memberChanges says what a spec, which the record already holds, does to the members.
func (v *groupView) memberChanges(r groupRecord, goal provider.NodeGroupGoal) provider.MemberChanges {
	p, err := v.plan(r.clone(), v.templateFor(r), goal)
	if err != nil {
		return provider.MemberChanges{} // The step itself reports the failure.
	}
	return roster.Changes(v.classifyMembers(r, v.template), p.group(), r.Rollout)
}

// recordFor gives a record the spec's settings and zones. The size comes later.
func (v *groupView) recordFor(ctx context.Context, r groupRecord, goal provider.NodeGroupGoal) (groupRecord, error) {
	spec := goal.Spec
	if r.Owner == "" {
		r.mark = mark{Marks: goal.Marks, NodeGroup: spec.Name}
		r.Adopting = slices.Sorted(maps.Keys(v.managers))
	}
	r.Format = firstFormat
	if len(spec.Template.Disks) > 0 {
		r.Format = secondFormat
	}
	r.Template = roster.TemplateHash(spec.Template, spec.Extensions)
	r.Bounds = spec.Bounds
	r.Rollout = spec.Rollout

	if t := v.templates[v.templateFor(r).Name]; v.holder == nil && t != nil {
		note, err := decode[templateDescription](v.templateFor(r), t.Description)
		if err != nil {
			return r, err
		}
		r.Sizes = note.Sizes
	}
	zones := spec.Zones
	fresh := len(r.Sizes) == 0
	if len(zones) == 0 {
		zones = r.zones()
	}
	if len(zones) == 0 {
		zone, err := v.defaultZone(ctx, spec.Template.MachineType)
		if err != nil {
			return r, err
		}
		zones = []string{zone}
	}
	if fresh && spec.Bounds != nil {
		r.Sizes = roster.Sizes{"": spec.Bounds.Min}
	}
	r.Sizes = roster.Group{Sizes: r.Sizes, Members: v.classifyMembers(r, v.template)}.Rezone(zones)
	return r, nil
}

// prepare checks a spec against the cloud, and returns the step that must come
// before the record can name it: a new template, or the end of the old group.
func (v *groupView) prepare(ctx context.Context, r groupRecord, goal provider.NodeGroupGoal) (_ provider.Step, pending bool, err error) {
	spec := goal.Spec
	name := v.templateFor(r)
	b, err := newMachineSpec(spec.Template, spec.Extensions, r.Marks)
	if err != nil {
		return provider.Step{}, false, err
	}
	added := slices.DeleteFunc(r.zones(), func(zone string) bool { return v.managers[zone] != nil })
	if i := slices.IndexFunc(added, func(zone string) bool { return slices.Contains(v.foreignZones, zone) }); i >= 0 {
		return provider.Step{}, false, provider.Errorf(provider.ErrNotOwned, "someone else has a %s", describe(v.zonal(added[i], ofManagers, spec.Name)))
	}
	if len(added) > 0 {
		if _, err := v.checkZones(ctx, string(provider.FieldZones), added...); err != nil {
			return provider.Step{}, false, err
		}
	}

	template := v.templates[name.Name]
	if template != nil {
		if _, err := v.checkTypes(ctx, spec.Template, added); err != nil || !v.movesNetwork(template.Properties) {
			return provider.Step{}, false, err
		}
		step, err := v.tearDown(r)
		step.Replaces = true
		return step, true, err
	}

	written := writtenTemplate{Template: spec.Template, Extensions: spec.Extensions}
	written.Template.UserData = ""
	b.membership = provider.Membership{NodeGroup: spec.Name, TemplateHash: r.Template}
	b.Metadata = b.metadata()
	b.Metadata[specKey] = encode(written)
	props, err := v.properties(ctx, b, r.zones())
	if err != nil {
		return provider.Step{}, false, err
	}
	note := templateDescription{mark: r.mark}
	replaces := v.movesNetwork(props)
	if replaces {
		note.Sizes = r.Sizes
	}
	v.templatesStale = true
	template = &compute.InstanceTemplate{Name: name.Name, Description: encode(note), Properties: props}
	write := gcp.Write(v.api, "create "+describe(name), v.api.RegionInstanceTemplates.Insert(v.project, v.region, template))
	return provider.Step{Replaces: replaces, Writes: driverkit.Together(write)}, true, nil
}

// stepFor writes the record first, and only then what follows from it.
func (v *groupView) stepFor(p *groupPlan) (provider.Step, error) {
	step := provider.Step{Accepted: p.accepted, Total: p.record.Sizes.Total()}
	members := p.members
	if p.named != nil {
		members = slices.DeleteFunc(slices.Clone(members), func(m provider.Member) bool { return !p.named[m.Name] })
		step.Total = 0
	}
	var waiting string
	step.Done, waiting = progress(members, step.Total)
	if len(encode(p.record)) > maxDescription {
		return step, provider.Errorf(provider.ErrBusy, "its record is full of members that are yet to go")
	}

	if m := v.recordManager(); m != nil && v.mustWriteRecord(m, p) {
		p.record.Revision++
		step.Writes = driverkit.Together(v.patch(m, p.record, p))
		return step, nil
	}
	if v.holder == nil {
		p.record.Revision++
	}
	writes := slices.Concat(v.syncOtherZones(p), v.removals(p))
	if len(writes) > 0 {
		step.Writes = [][]provider.Write{writes}
		return step, nil
	}

	if failure := roster.Failure(members); failure != nil {
		step.Err = failure
	}
	step.Waiting = waiting
	needsFullLists := p.named == nil || v.record.Pinned
	if waiting == "" && needsFullLists && !v.listsMatchTargets() {
		step.Waiting = "the managers to list their members"
	}
	// Last, because a template that nothing uses yet may be another call's next step.
	if p.named == nil && (step.Waiting == "" || step.Err != nil) {
		step.Writes = driverkit.FirstStage(v.removeTemplates(p.template))
	}
	return step, nil
}

// mustWriteRecord reports whether m, the record's manager, lacks the plan's record or its settings.
func (v *groupView) mustWriteRecord(m *manager, p *groupPlan) bool {
	return m != v.holder || !p.record.same(v.record) || v.mustPatch(m, p)
}

// patch writes a record to a manager. With a plan it also sets the template and
// grows the manager: unlike resize, a patch that arrives late fails on the
// fingerprint, and so can never shrink a group that has grown since.
func (v *groupView) patch(m *manager, record groupRecord, p *groupPlan) provider.Write {
	body := &compute.InstanceGroupManager{Fingerprint: m.Fingerprint, Description: encode(record)}
	summary := fmt.Sprintf("write revision %d to %s", record.Revision, describe(m.Resource))
	if p != nil && v.mustPatch(m, p) {
		body.Versions = []*compute.InstanceGroupManagerVersion{{InstanceTemplate: p.template.URL()}}
		body.UpdatePolicy = &compute.InstanceGroupManagerUpdatePolicy{Type: "OPPORTUNISTIC"}
		if n := p.add[m.zone()]; n > 0 {
			body.TargetSize = m.TargetSize + int64(n)
			summary += " and add " + roster.Count(n, "member")
		}
	}
	return gcp.Write(v.api, summary, v.api.InstanceGroupManagers.Patch(v.project, m.zone(), m.Resource.Name, body))
}

// syncOtherZones brings the other zones in line with the record.
func (v *groupView) syncOtherZones(p *groupPlan) (writes []provider.Write) {
	for _, zone := range p.record.zones() {
		if v.managers[zone] != nil || slices.Contains(v.foreignZones, zone) {
			continue
		}
		r := v.zonal(zone, ofManagers, p.record.NodeGroup)
		body := &compute.InstanceGroupManager{
			Name: r.Name, Description: encode(p.record.replica()), BaseInstanceName: baseInstanceName(r.Name, zone),
			InstanceTemplate: p.template.URL(), TargetSize: int64(p.add[zone]), ForceSendFields: []string{"TargetSize"},
			// The provider rolls the members itself, through the hooks.
			UpdatePolicy:                &compute.InstanceGroupManagerUpdatePolicy{Type: "OPPORTUNISTIC"},
			ListManagedInstancesResults: "PAGINATED",
		}
		writes = append(writes, gcp.Write(v.api, "create "+describe(r)+" with "+roster.Count(p.add[zone], "member"),
			v.api.InstanceGroupManagers.Insert(v.project, zone, body)))
	}
	for _, m := range v.inOrder() {
		copied := m.record
		copied.Home = p.record.Home
		copied.Adopting = p.record.Adopting
		switch {
		case m == v.holder:
		case !p.record.hasZone(m.zone()) && len(m.members) == 0:
			writes = append(writes, v.removeManager(m))
		case v.mustPatch(m, p) || !copied.replica().same(p.record.replica()):
			writes = append(writes, v.patch(m, p.record.replica(), p))
		}
	}
	return writes
}

// removals deletes the members that the record has marked.
func (v *groupView) removals(p *groupPlan) []provider.Write {
	var marked []gcp.Member
	for i, m := range v.members {
		inGoal := p.named == nil || p.named[m.Name]
		if inGoal && !m.Leaving && p.members[i].Leaving {
			m.Member = p.members[i]
			marked = append(marked, m)
		}
	}
	return v.api.DeleteMembers(marked)
}

func (v *groupView) removeManager(m *manager) provider.Write {
	write := v.remove(m.Resource)
	write.Detaches = true
	return write
}

// removeTemplates deletes the group's templates that no manager and no member has, but for keep.
func (v *groupView) removeTemplates(keep gcp.Resource) (writes []provider.Write) {
	used := v.usedTemplates()
	for _, name := range slices.Sorted(maps.Keys(v.templates)) {
		if !used[name] && name != keep.Name {
			v.templatesStale = true
			writes = append(writes, v.remove(v.regional(ofTemplates, name)))
		}
	}
	return writes
}

func (s *groupState) usedTemplates() map[string]bool {
	used := map[string]bool{}
	for _, m := range s.managers {
		used[m.template().Name] = true
	}
	for _, m := range s.members {
		used[m.Template.Name] = true
	}
	return used
}

// tearDown marks the record, and deletes the members, then the managers with the
// record's last, then the templates. Those outlast the record, where a call with
// no goal would not find them, so a deletion is accepted only when it is done.
func (v *groupView) tearDown(record groupRecord) (provider.Step, error) {
	if v.holder == nil {
		return provider.Step{Writes: driverkit.FirstStage(v.removeTemplates(gcp.Resource{}))}, nil
	}
	if err := v.unreachable.err(); err != nil {
		return provider.Step{}, err
	}
	if !v.record.Deleting {
		m := v.recordManager()
		record.Revision++
		record.Home = m.zone()
		record.Deleting = true
		record.Leaving = nil
		record.Replacing = nil
		return provider.Step{Writes: driverkit.Together(v.patch(m, record, nil))}, nil
	}
	if len(v.members) > 0 {
		removals := v.removals(&groupPlan{members: v.classifyMembers(record, v.template)})
		return provider.Step{Writes: driverkit.FirstStage(removals), Waiting: roster.Count(len(v.members), "member") + " to go"}, nil
	}
	var others []provider.Write
	for _, m := range v.inOrder() {
		if m != v.holder {
			others = append(others, v.removeManager(m))
		}
	}
	return provider.Step{Writes: driverkit.FirstStage(others, []provider.Write{v.removeManager(v.holder)})}, nil
}
