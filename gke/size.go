package gke

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// layOut returns the next step toward the wanted zones and size, and notes in r
// what must be stored before that step.
func (v *view) layOut(want settings, r *record) (provider.Step, error) {
	size := cmp.Or(want.Size, v.record.size)
	current := v.observed.Status.TargetSize
	moving := !slices.Equal(want.Zones, v.have.Zones)
	if moving {
		size = cmp.Or(size, &current)
	}
	if want.autoscaled() {
		size = nil
	}
	// GKE changes the total along with the zones, so one that the spec leaves out must be kept.
	if want.Size == nil && size != nil && (moving || *size != current) {
		r.size = size
	}
	switch {
	case moving:
		return v.move(want, size, r)
	case size != nil:
		return v.resize(provider.Resize{Size: *size})
	}
	return provider.Step{}, nil
}

// move adds zones and fills them before it gives up the others. size is nil for
// a pool that the autoscaler fills.
func (v *view) move(want settings, size *int, r *record) (provider.Step, error) {
	if size != nil {
		if err := checkTotal("size", *size, len(want.Zones), want.Template); err != nil {
			return provider.Step{}, err
		}
	}
	relocate := func(zones []string) provider.Write {
		return v.update("set zones "+strings.Join(zones, ", ")+" on", &container.UpdateNodePoolRequest{Locations: zones})
	}
	leaving := slices.DeleteFunc(slices.Clone(v.have.Zones), func(zone string) bool { return slices.Contains(want.Zones, zone) })
	machines := v.machines(leaving)
	if all := sorted(slices.Concat(want.Zones, leaving)); len(all) > len(v.have.Zones) && (len(leaving) == 0 || len(machines) > 0) {
		return only(relocate(all)), nil
	}
	if size != nil && len(machines) > 0 {
		kept := slices.DeleteFunc(slices.Clone(v.groups), func(g *group) bool { return slices.Contains(leaving, g.Zone) })
		var writes []provider.Write
		for _, g := range kept {
			if share := *size / len(want.Zones); int(g.manager.TargetSize) < share {
				writes = append(writes, v.resizeGroup(g, share))
			}
		}
		if len(writes) > 0 {
			return only(writes...), nil
		}
		if step := v.awaitNodes(kept); step.Waiting != "" || step.Err != nil {
			return step, nil
		}
	}
	// Load balancers must let go of a zone's group first, and learn of it from the record.
	for _, zone := range leaving {
		r.leaving = append(r.leaving, zoneSuffix(zone))
	}
	w := relocate(want.Zones)
	w.Removes = machines
	w.Detaches = true
	return only(w), nil
}

// forgetSize drops the total that an unfinished move stored, to which the next
// Ensure would otherwise take the pool back.
func (v *view) forgetSize() provider.Step {
	w := v.relabel(without(v.pool.Config.Labels, labelSize, sandboxKey))
	w.Commits = false
	return only(w)
}

// resize returns the next step toward a size. It is idle if the pool has that size.
//
// GKE's own resize drains nodes, but gives every zone the same count and picks
// its victims at random. Where either would do harm, the zones' groups are
// changed directly, as GKE's autoscaler does.
func (v *view) resize(r provider.Resize) (provider.Step, error) {
	current := roster.Sizes{}
	for _, zone := range v.observed.Status.Zones {
		current[zone.Name] += zone.TargetSize
	}
	from := current.Total()
	if r.Zone != "" {
		from = current[r.Zone]
	}
	if from == r.Size {
		return provider.Step{}, nil
	}
	if err := v.checkResize(r, from); err != nil {
		return provider.Step{}, err
	}
	if step := v.awaitSteadyGroups(); !idle(step) || step.Err != nil {
		return step, nil
	}
	sizes, victims, err := roster.Resize(roster.Group{Sizes: current, Members: v.observed.Status.Members}, r)
	if err != nil {
		return provider.Step{}, err
	}
	even := r.Zone == "" && !slices.ContainsFunc(v.groups, func(g *group) bool { return sizes[g.Zone]*len(v.groups) != r.Size })
	chosen := v.named(victims)
	unfit := slices.DeleteFunc(slices.Clone(chosen), func(m gcp.Member) bool { return m.State == provider.StateRunning && !m.Outdated })

	var writes []provider.Write
	switch {
	case even && len(unfit) == 0:
		call := v.d.api.SetSize(v.d.path(v.name), &container.SetNodePoolSizeRequest{
			NodeCount: int64(r.Size / len(v.groups)), ForceSendFields: []string{"NodeCount"},
		})
		writes = append(writes, write(v.d, v.name, fmt.Sprintf("resize node pool %q to %d", v.name, r.Size), call))
	case even && len(unfit) < len(chosen):
		return only(v.d.compute.DeleteMembers(unfit)...), nil
	case len(chosen) > 0:
		writes = v.d.compute.DeleteMembers(chosen)
	default:
		for _, g := range v.groups {
			if sizes[g.Zone] != current[g.Zone] {
				writes = append(writes, v.resizeGroup(g, sizes[g.Zone]))
			}
		}
	}
	return committing(writes), nil
}

func (v *view) checkResize(r provider.Resize, from int) error {
	switch {
	case r.Zone != "":
		return checkTotal("size", r.Size, 1, v.have.Template)
	case r.KeepRunning && r.Size < from && sliceHosts(v.have.Template) == 0:
		return nil // Members are withdrawn by name, so any number will do.
	}
	return checkTotal("size", r.Size, max(len(v.have.Zones), 1), v.have.Template)
}

// awaitSteadyGroups is idle if each zone has one group whose members add up to
// its size. A group and its members are two reads, which a change can fall between.
func (v *view) awaitSteadyGroups() provider.Step {
	if len(v.groups) == 0 || len(v.groups) != len(v.have.Zones) {
		if v.observed.Status.Error != nil && !v.inMotion() {
			return provider.Step{Err: v.observed.Status.Error}
		}
		return provider.Step{Waiting: "the pool to have one instance group in each zone"}
	}
	for _, g := range v.groups {
		if len(staying(g.members)) != int(g.manager.TargetSize) {
			return provider.Step{Waiting: "the instance group in " + g.Zone + " to list its members"}
		}
	}
	return provider.Step{}
}

func (v *view) resizeGroup(g *group, size int) provider.Write {
	call := v.d.compute.InstanceGroupManagers.Resize(g.Project, g.Zone, g.Name, int64(size))
	return gcp.Write(v.d.compute, fmt.Sprintf("resize node pool %q to %d in %s", v.name, size, g.Zone), call)
}

func committing(writes []provider.Write) provider.Step {
	for i := range writes {
		writes[i].Commits = true
	}
	return only(writes...)
}
