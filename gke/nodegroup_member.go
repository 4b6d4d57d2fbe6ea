package gke

import (
	"crypto/sha256"
	"fmt"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// membersNamed returns the members that have one of the given IDs or provider IDs.
func (v *poolView) membersNamed(refs []string) (members []gcp.Member) {
	wanted := make(map[string]bool, len(refs))
	for _, ref := range refs {
		wanted[ref] = true
	}
	for _, m := range v.members {
		// A caller may hold the provider ID of a machine that is being rebuilt.
		if wanted[m.ID] || wanted[m.Manager.Sibling("instances", m.Name).ProviderID()] {
			members = append(members, m)
		}
	}
	return members
}

// resolveMembers returns the members that a caller has named, and refuses a reference that
// was never a member. One that has already gone is accepted, and left out of the result.
func (v *poolView) resolveMembers(refs []string) ([]gcp.Member, error) {
	members := v.membersNamed(refs)
	for _, ref := range refs {
		isRef := func(m gcp.Member) bool { return m.ID == ref || m.ProviderID == ref }
		if !v.couldBeMember(ref) && !slices.ContainsFunc(members, isRef) {
			return nil, provider.Invalid("members", "%q is not a member", ref)
		}
	}
	return members, nil
}

// couldBeMember reports whether a name or provider ID has the stem that one of the
// pool's groups gives its members. Nothing else identifies a member that has gone.
func (v *poolView) couldBeMember(ref string) bool {
	r, err := gcp.ParseProviderID(ref)
	if err != nil {
		r = gcp.Resource{Name: ref}
	}
	return slices.ContainsFunc(v.groups, func(g *instanceGroup) bool {
		samePlace := r.Zone == "" || (r.Zone == g.Zone && r.Project == g.Project)
		return samePlace && gcp.Stem(r.Name) == g.manager.BaseInstanceName
	})
}

func staying(members []gcp.Member) []gcp.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m gcp.Member) bool { return m.Leaving })
}

// remove goes through Compute, since GKE has no call for one node.
func (v *poolView) remove(refs []string) (provider.Step, error) {
	members, err := v.resolveMembers(refs)
	victims := staying(members)
	switch {
	case err != nil || len(members) == 0:
		return provider.Step{Accepted: true}, err
	case len(victims) == 0:
		return provider.Step{Accepted: true, Waiting: fmt.Sprintf("nodes to go (%d left)", len(members))}, nil
	case sliceHosts(v.have.Template) > 0 && len(victims) < len(staying(v.members)):
		return provider.Step{}, provider.Invalid("members", "the nodes of a TPU slice can only be removed all together")
	}
	return committingStep(v.deleteMembers(victims)), nil
}

// isMultiHostSlice reports whether the pool is a TPU slice of several machines, which Compute sizes only as a whole.
func (v *poolView) isMultiHostSlice() bool { return sliceHosts(v.have.Template) > 1 }

// deleteMembers deletes members through their instance groups. Those of a slice must be all that it has.
func (v *poolView) deleteMembers(members []gcp.Member) (writes []provider.Write) {
	if !v.isMultiHostSlice() {
		return v.driver.compute.DeleteMembers(members)
	}
	for _, g := range v.groups {
		w := v.resizeGroup(g, 0)
		w.Removes = v.machines([]string{g.Zone})
		writes = append(writes, w)
	}
	return writes
}

// successor is the name of the member that takes another's place. That it exists
// is the only record of the replacement, so this is a stored format.
func (g *instanceGroup) successor(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", g.manager.BaseInstanceName, sum[:5])
}

// markReplacing marks the members that have a successor, and counts them.
func (g *instanceGroup) markReplacing() (count int) {
	successors := map[string]bool{}
	for _, m := range g.members {
		if !m.Leaving && len(m.Name) == len(g.manager.BaseInstanceName)+len("-0123456789") {
			successors[m.Name] = true
		}
	}
	for i, m := range g.members {
		if len(successors) > 0 && !m.Leaving && successors[g.successor(m.Name)] {
			g.members[i].Replacing = true
			count++
		}
	}
	return count
}

// addSuccessors begins to replace as many of the members as the surge allows. The
// step is empty once all have begun.
func (v *poolView) addSuccessors(refs []string) (provider.Step, error) {
	members, err := v.resolveMembers(refs)
	waiting := slices.DeleteFunc(staying(members), func(m gcp.Member) bool { return m.Replacing })
	if err != nil || len(waiting) == 0 {
		return provider.Step{}, err
	}
	if sliceHosts(v.have.Template) > 0 {
		return provider.Step{}, provider.Unsupported("members", "no node can be added to a TPU slice")
	}
	room := 1
	if surge := v.have.Rollout.MaxSurge; surge != nil {
		room = min(max(*surge, 1), maxNodesPerZone)
	}
	for _, m := range v.members {
		if m.Replacing || m.Leaving {
			room--
		}
	}
	if room <= 0 {
		return provider.Step{Waiting: fmt.Sprintf("room to replace members (%d left)", len(waiting))}, nil
	}
	var writes []provider.Write
	for _, g := range v.groups {
		request := &compute.InstanceGroupManagersCreateInstancesRequest{}
		for _, m := range waiting[:min(room, len(waiting))] {
			if m.Manager == g.Resource {
				request.Instances = append(request.Instances, &compute.PerInstanceConfig{Name: g.successor(m.Name)})
			}
		}
		if n := len(request.Instances); n > 0 {
			call := v.driver.compute.InstanceGroupManagers.CreateInstances(g.Project, g.Zone, g.Name, request)
			w := gcp.Write(v.driver.compute, fmt.Sprintf("add replacements for %d of the nodes in %s", n, g.Zone), call)
			w.Commits = room >= len(waiting)
			writes = append(writes, w)
		}
	}
	return stepOf(writes...), nil
}

// retireReplaced deletes the members whose successors are ready, or waits for
// those. ok is false if no member is being replaced.
func (v *poolView) retireReplaced(ready map[string]bool) (step provider.Step, ok bool) {
	var (
		done    []gcp.Member
		waiting int
	)
	for _, g := range v.groups {
		for _, m := range g.members {
			switch {
			case !m.Replacing:
			case m.ProviderID == "" || ready[g.successor(m.Name)]:
				done = append(done, m)
			default:
				waiting++
			}
		}
	}
	switch {
	case len(done) > 0:
		step = stepOf(v.driver.compute.DeleteMembers(done)...)
	case v.failure != nil:
		step.Err = v.failure
	default:
		step.Waiting = fmt.Sprintf("replacements to be ready (%d left)", waiting)
	}
	return step, len(done)+waiting > 0
}
