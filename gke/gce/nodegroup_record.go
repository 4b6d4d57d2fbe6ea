package gce

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

const (
	// maxGroupSize is the most that the provider asks for. Another tool may have
	// asked for more, but maxManagerSize is above any limit that Google grants.
	maxGroupSize   = 5000
	maxManagerSize = 100_000
	// A record may grow to leavingRoom bytes by marks of removal, and to
	// replacingRoom by marks of replacement, which must leave room for the former.
	leavingRoom   = maxDescription - 100
	replacingRoom = 1400
)

// groupRecord is the description of a group's managers. That of the Home zone
// is the record proper, and its fingerprint makes each change atomic. The
// others hold copies without the work in progress, in case it is lost.
type groupRecord struct {
	mark
	Revision int    `json:"revision"`
	Home     string `json:"home"`
	// Template is the hash of the current template.
	Template string           `json:"template"`
	Bounds   *provider.Bounds `json:"bounds,omitempty"`
	Rollout  provider.Rollout `json:"rollout,omitzero"`
	// Sizes has the group's zones as its keys. Its values hold while Pinned is
	// set, since the managers' targets then include surge and members that are
	// to go. Otherwise the targets hold, so that other tools can resize the group.
	Sizes  roster.Sizes `json:"sizes"`
	Pinned bool         `json:"pinned,omitempty"`
	// Leaving members no longer count toward Sizes. Replacing ones were named by ReplaceMembers.
	Leaving   nameSet `json:"leaving,omitempty"`
	Replacing nameSet `json:"replacing,omitempty"`
	// Adopting are the zones whose managers belong to the group but are not marked yet.
	Adopting []string `json:"adopting,omitempty"`
	Deleting bool     `json:"deleting,omitempty"`
}

// readRecord refuses a record that the provider cannot have written, since anyone can edit a description.
func readRecord(manager gcp.Resource, description string) (groupRecord, error) {
	r, err := decode[groupRecord](manager, description)
	if err != nil {
		return r, err
	}
	for zone, size := range r.Sizes {
		if !gcp.NamePattern.MatchString(zone) || size < 0 || size > maxManagerSize {
			return r, errDamaged(manager, fmt.Errorf("it gives zone %q the size %d", zone, size))
		}
	}
	if len(r.Sizes) == 0 {
		return r, errDamaged(manager, errors.New("it names no zone"))
	}
	return r, nil
}

func (r groupRecord) clone() groupRecord {
	leaving := nameSet{}
	replacing := nameSet{}
	maps.Copy(leaving, r.Leaving)
	maps.Copy(replacing, r.Replacing)
	r.Sizes = maps.Clone(r.Sizes)
	r.Leaving = leaving
	r.Replacing = replacing
	r.Adopting = slices.Clone(r.Adopting)
	return r
}

func (r groupRecord) zones() []string { return slices.Sorted(maps.Keys(r.Sizes)) }

func (r groupRecord) hasZone(zone string) bool {
	_, ok := r.Sizes[zone]
	return ok
}

// replica is what the managers outside the Home zone hold.
func (r groupRecord) replica() groupRecord {
	r.Pinned = false
	r.Leaving = nil
	r.Replacing = nil
	r.Deleting = false
	return r
}

// same reports that two records mean the same, whatever their revisions.
func (r groupRecord) same(other groupRecord) bool {
	meaning := func(r groupRecord) string {
		r.Revision = 0
		if !r.Pinned {
			r.Sizes = maps.Clone(r.Sizes)
			for zone := range r.Sizes {
				r.Sizes[zone] = 0
			}
		}
		return encode(r)
	}
	return meaning(r) == meaning(other)
}

// note adds the first names to one of the record's sets, as many as keep it
// within room bytes, and returns how many that is.
func (r *groupRecord) note(set *nameSet, names []string, room int) int {
	if len(names) == 0 {
		return 0
	}
	before := *set
	put := func(n int) {
		*set = maps.Clone(before)
		for _, name := range names[:n] {
			(*set)[name] = true
		}
	}
	n := sort.Search(min(len(names), room), func(i int) bool {
		put(i + 1)
		return len(*set) > len(before) && len(encode(r)) > room
	})
	put(n)
	return n
}

// templateDescription is the description of an instance template.
type templateDescription struct {
	mark
	// Sizes are those of a group that is being replaced, and whose record is about to go.
	Sizes roster.Sizes `json:"sizes,omitempty"`
}

// specKey is the metadata key of an instance template that holds a writtenTemplate.
const specKey = "muster-template"

// writtenTemplate is a group's template as its spec had it. The user data has a key of its own.
type writtenTemplate struct {
	Template   provider.Template   `json:"template"`
	Extensions provider.Extensions `json:"extensions,omitempty"`
}
