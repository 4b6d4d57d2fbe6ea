package gke

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// zonesAndSizeStep returns the next step toward the wanted zones and size. It adds to r
// what must be stored on the pool before that step is taken.
func (v *poolView) zonesAndSizeStep(want settings, r *record) (provider.Step, error) {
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
	implied := want.Size == nil && size != nil
	if implied && (moving || *size != current) {
		r.size = size
	}
	switch {
	case moving:
		return v.moveZones(want, size, r)
	case size != nil:
		return v.resize(provider.Resize{Size: *size})
	}
	return provider.Step{}, nil
}

// moveZones adds zones and fills them before it gives up the others. size is nil for
// a pool that the autoscaler fills.
func (v *poolView) moveZones(want settings, size *int, r *record) (provider.Step, error) {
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

	// Zones are added in a write of their own, unless they take the place of zones that have no machines.
	all := sorted(slices.Concat(want.Zones, leaving))
	swapsEmptyZones := len(leaving) > 0 && len(machines) == 0
	if len(all) > len(v.have.Zones) && !swapsEmptyZones {
		return stepOf(relocate(all)), nil
	}
	if size != nil && len(machines) > 0 {
		kept := slices.DeleteFunc(slices.Clone(v.groups), func(g *instanceGroup) bool { return slices.Contains(leaving, g.Zone) })
		var writes []provider.Write
		for _, g := range kept {
			if share := *size / len(want.Zones); int(g.manager.TargetSize) < share {
				writes = append(writes, v.resizeGroup(g, share))
			}
		}
		if len(writes) > 0 {
			return stepOf(writes...), nil
		}
		if step := v.awaitNodes(kept); step.Waiting != "" || step.Err != nil {
			return step, nil
		}
	}

	// Load balancers must detach a zone's group before GKE can delete it. The record tells them which.
	for _, zone := range leaving {
		r.leaving = append(r.leaving, zoneSuffix(zone))
	}
	w := relocate(want.Zones)
	w.Removes = machines
	w.Detaches = true
	return stepOf(w), nil
}

// forgetSize drops the total that an unfinished move stored, to which the next
// Ensure would otherwise take the pool back.
func (v *poolView) forgetSize() provider.Step {
	w := v.relabel(without(v.pool.Config.Labels, labelSize, sandboxKey))
	w.Commits = false
	return stepOf(w)
}

// resize returns the next step toward a size. The step is empty if the pool has that size.
//
// GKE's own resize drains nodes, but gives every zone the same count and picks
// its victims at random. Where either would do harm, the zones' groups are
// changed directly, as GKE's autoscaler does.
func (v *poolView) resize(r provider.Resize) (provider.Step, error) {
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
	if step := v.awaitSteadyGroups(); !nothingToDo(step) {
		return step, nil
	}
	// A preference for outdated nodes could make the zones uneven, and so cost GKE's draining.
	members := slices.Clone(v.observed.Status.Members)
	for i := range members {
		members[i].Outdated = false
	}
	sizes, victims, err := roster.Resize(roster.Group{Sizes: current, Members: members}, r)
	if err != nil {
		return provider.Step{}, err
	}
	return v.resizeTo(r, current, sizes, v.membersNamed(victims)), nil
}

// resizeTo picks the calls that take the zones from their current sizes to the
// new ones. chosen are the members that should go.
func (v *poolView) resizeTo(r provider.Resize, current, sizes roster.Sizes, chosen []gcp.Member) provider.Step {
	even := r.Zone == "" && !slices.ContainsFunc(v.groups, func(g *instanceGroup) bool { return sizes[g.Zone]*len(v.groups) != r.Size })
	// GKE's own resize might keep these, which do not run, and delete good nodes instead.
	unfit := slices.DeleteFunc(slices.Clone(chosen), func(m gcp.Member) bool { return m.State == provider.StateRunning })

	var writes []provider.Write
	switch {
	case even && (len(unfit) == 0 || v.isMultiHostSlice()):
		call := v.driver.api.SetSize(v.driver.path(v.name), &container.SetNodePoolSizeRequest{
			NodeCount: int64(r.Size / len(v.groups)), ForceSendFields: []string{"NodeCount"},
		})
		writes = append(writes, poolWrite(v.driver, v.name, fmt.Sprintf("resize node pool %q to %d", v.name, r.Size), call))
	case even && len(unfit) < len(chosen):
		return stepOf(v.driver.compute.DeleteMembers(unfit)...)
	case len(chosen) > 0:
		writes = v.deleteMembers(chosen)
	default:
		for _, g := range v.groups {
			if sizes[g.Zone] != current[g.Zone] {
				writes = append(writes, v.resizeGroup(g, sizes[g.Zone]))
			}
		}
	}
	return committingStep(writes)
}

func (v *poolView) checkResize(r provider.Resize, from int) error {
	switch {
	case r.Zone != "":
		return checkTotal("size", r.Size, 1, v.have.Template)
	case r.KeepRunning && r.Size < from && sliceHosts(v.have.Template) == 0:
		return nil // Members are withdrawn by name, so any number will do.
	}
	return checkTotal("size", r.Size, max(len(v.have.Zones), 1), v.have.Template)
}

// awaitSteadyGroups waits until each zone has one group whose members add up to its
// size. A group and its members are read separately, so a change between the reads makes them disagree.
func (v *poolView) awaitSteadyGroups() provider.Step {
	if len(v.groups) == 0 || len(v.groups) != len(v.have.Zones) {
		if v.observed.Status.Error != nil && !v.busy() {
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

func (v *poolView) resizeGroup(g *instanceGroup, size int) provider.Write {
	call := v.driver.compute.InstanceGroupManagers.Resize(g.Project, g.Zone, g.Name, int64(size))
	return gcp.Write(v.driver.compute, fmt.Sprintf("resize node pool %q to %d in %s", v.name, size, g.Zone), call)
}

// committingStep returns a step whose one stage is the writes, each of which commits the change.
func committingStep(writes []provider.Write) provider.Step {
	for i := range writes {
		writes[i] = driverkit.Committing(writes[i])
	}
	return stepOf(writes...)
}
