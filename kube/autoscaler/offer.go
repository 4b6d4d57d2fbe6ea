package autoscaler

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

// offer is one read of a node group, in the form in which the autoscaler sees it. It never changes.
type offer struct {
	*provider.NodeGroup
	// entries are in order of zone. A group that is not for the autoscaler has none.
	entries []*entry
	// byID knows members by provider ID and by placeholder.
	byID, byName map[string]place
}

// entry is a group's share in one zone, which the autoscaler takes for a group.
type entry struct {
	offer *offer
	id    string
	// zone is empty if the cloud chooses it.
	zone           string
	size, min, max int
	// slice, unless zero, is the only size but zero that the entry can have.
	slice   int
	members []*provider.Member
}

// place is a member and where it is offered. entry is nil in a zone that is being given up.
type place struct {
	entry  *entry
	member *provider.Member
}

func offerOf(g *provider.NodeGroup) *offer {
	o := &offer{NodeGroup: g}
	if g.Spec.Bounds == nil || g.Status.State == provider.StateDeleting {
		return o
	}
	byZone := map[string]*entry{}
	for _, z := range g.Status.Zones {
		if z.Leaving {
			continue
		}
		// GKE lists a zone twice during a blue-green upgrade.
		if byZone[z.Name] == nil {
			byZone[z.Name] = &entry{offer: o, id: entryID(g.Spec.Name, z.Name), zone: z.Name}
			o.entries = append(o.entries, byZone[z.Name])
		}
		byZone[z.Name].size += z.TargetSize
	}
	if len(o.entries) == 0 {
		return o
	}
	slices.SortFunc(o.entries, func(a, b *entry) int { return strings.Compare(a.zone, b.zone) })
	o.shareBounds()

	members := g.Status.Members
	o.byID = make(map[string]place, 2*len(members))
	o.byName = make(map[string]place, len(members))
	for i := range members {
		m := &members[i]
		p := place{cmp.Or(byZone[m.Zone], byZone[""]), m}
		if len(g.Status.Zones) == 1 {
			// A machine that was moved to another zone still fills its place.
			p.entry = o.entries[0]
		}
		if p.entry != nil {
			p.entry.members = append(p.entry.members, m)
		}
		o.byID[placeholder(g.Spec.Name, m.ID)] = p
		o.byName[m.Name] = p
		if m.ProviderID != "" {
			o.byID[m.ProviderID] = p
		}
	}
	return o
}

// shareBounds divides the group's bounds among its zones.
//
// The minimums add up to the group's, as the autoscaler shrinks zones side by
// side and a removal is never refused. They are as even as they can be without
// giving a zone more than the members it has, while another has members to spare.
//
// Every zone is offered all the room that is left, so that one can make up for
// a stockout in another. Resize refuses what goes beyond it.
func (o *offer) shareBounds() {
	bounds := o.Spec.Bounds
	vacant := func(e *entry) int { return max(min(e.min+1-e.size, 1), 0) }
	for range bounds.Min {
		slices.MinFunc(o.entries, func(a, b *entry) int { return cmp.Or(vacant(a)-vacant(b), a.min-b.min) }).min++
	}
	for _, e := range o.entries {
		e.max = max(e.size+bounds.Max-o.Status.TargetSize, e.min)
		e.slice = sliceSize(o.Spec)
		if e.slice == 0 {
			continue
		}
		// The autoscaler fills such a group to its maximum.
		if e.max >= e.slice {
			e.max = e.slice
		} else {
			e.max = e.size
		}
		e.min = min(e.min, e.max)
	}
}

func (o *offer) entry(id string) *entry {
	if i := slices.IndexFunc(o.entries, func(e *entry) bool { return e.id == id }); i >= 0 {
		return o.entries[i]
	}
	return nil
}

func (o *offer) sameSizes(other *offer) bool {
	return slices.EqualFunc(o.entries, other.entries, func(a, b *entry) bool { return a.id == b.id && a.size == b.size })
}

// find returns the member that a Node stands for, or the zero place. A name
// counts only for a Node with no provider ID: anyone can have a namesake.
func (o *offer) find(providerID, name string) place {
	if providerID != "" {
		return o.byID[providerID]
	}
	return o.byName[name]
}

func (e *entry) describe() *wire.Group {
	return &wire.Group{
		Id: e.id, Min: int32Of(e.min), Max: int32Of(e.max),
		Debug: fmt.Sprintf("%s: %d of %s (%d to %d)", e.id, e.size, e.offer.Spec.Template.MachineType, e.min, e.max),
	}
}

// entryID is like "web/az1", or "web" where the cloud chooses the zone.
func entryID(group, zone string) string {
	if zone == "" {
		return url.PathEscape(group)
	}
	return url.PathEscape(group) + "/" + zone
}

// groupName returns the name in an entry's ID.
func groupName(id string) string {
	escaped, _, _ := strings.Cut(id, "/")
	name, _ := url.PathUnescape(escaped) // No group has the empty name.
	return name
}
