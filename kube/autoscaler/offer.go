package autoscaler

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

// keepFailures is how long a zone counts as failing after a machine failed to
// start there: the longest that the autoscaler backs off from a group.
const keepFailures = 30 * time.Minute

// offer is one read of a node group, in the form in which the autoscaler sees it. It never changes.
type offer struct {
	*provider.NodeGroup
	// entries are in order of zone. A group that is not for the autoscaler has none.
	entries []*entry
	// slice, unless zero, is the only size but zero that an entry can have.
	slice int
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
	// failing says that a machine has lately failed to start in this zone.
	failing bool
	members []*provider.Member
}

// place is a member and where it is offered. entry is nil in a zone that is being given up.
type place struct {
	entry  *entry
	member *provider.Member
}

func (s *Server) offerOf(g *provider.NodeGroup) *offer {
	o := &offer{NodeGroup: g}
	if g.Spec.Bounds == nil || g.Status.State == provider.StateDeleting {
		return o
	}
	o.slice = sliceSize(g.Spec)
	if o.slice > 1 && !s.config.TPUSlices {
		return o
	}
	o.placeMembers(o.addEntries())
	for _, e := range o.entries {
		if slices.ContainsFunc(e.members, failedToLaunch) {
			s.failures.Set(e.id, struct{}{})
		}
		e.failing = s.failures.Has(e.id)
	}
	if len(o.entries) > 0 {
		o.shareBounds()
	}
	return o
}

// addEntries makes an entry for each zone that stays, and returns them by zone.
func (o *offer) addEntries() map[string]*entry {
	byZone := map[string]*entry{}
	for _, z := range o.Status.Zones {
		if z.Leaving {
			continue
		}
		// GKE lists a zone twice during a blue-green upgrade.
		if byZone[z.Name] == nil {
			byZone[z.Name] = &entry{offer: o, id: entryID(o.Spec.Name, z.Name), zone: z.Name}
			o.entries = append(o.entries, byZone[z.Name])
		}
		byZone[z.Name].size += z.TargetSize
	}
	slices.SortFunc(o.entries, func(a, b *entry) int { return strings.Compare(a.zone, b.zone) })
	return byZone
}

func (o *offer) placeMembers(byZone map[string]*entry) {
	members := o.Status.Members
	o.byID = make(map[string]place, 2*len(members))
	o.byName = make(map[string]place, len(members))
	for i := range members {
		m := &members[i]
		p := place{cmp.Or(byZone[m.Zone], byZone[""]), m}
		if len(o.Status.Zones) == 1 && len(o.entries) == 1 {
			// A machine that was moved to another zone still fills its place.
			p.entry = o.entries[0]
		}
		if p.entry != nil {
			p.entry.members = append(p.entry.members, m)
		}
		o.byID[placeholder(o.Spec.Name, m.ID)] = p
		o.byName[m.Name] = p
		if m.ProviderID != "" {
			o.byID[m.ProviderID] = p
			o.byID[withoutZone(m)] = p
		}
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

// find returns the member that a Node to be deleted stands for, or the zero place. A name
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
