package openstack

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

// The limits of Nova's tags, and of most other text in every service, in characters.
const (
	maxServerTag = 60
	maxText      = 255
)

// reserved begins every tag and metadata key that the provider keeps for itself.
const reserved = "muster."

// Tags are stored data, so these never change. Each is followed by its value.
const (
	tagOwner = "muster.owner="
	tagSet   = "muster.set="
	// tagGroup is the group of a server or a record, and each group that a load balancer names.
	tagGroup    = "muster.group="
	tagTemplate = "muster.template="

	// On a load balancer: what its spec said that Octavia does not keep, or keeps only as an ID.
	tagNetwork         = "muster.network="
	tagSubnet          = "muster.subnet="
	tagInternal        = "muster.internal="
	tagAddress         = "muster.address="
	tagFloatingNetwork = "muster.floating-network="
	tagMemberSubnet    = "muster.member-subnet="
	tagProvider        = "muster.provider="
	tagFlavor          = "muster.flavor="
	// tagNamesInstances says that Backends.Instances is not empty, which only the members' tags show otherwise.
	tagNamesInstances = "muster.names-instances="
	// tagInstance is an entry of Backends.Instances: on its member, or while it has none, on the load balancer.
	tagInstance = "muster.instance="

	// On a pool: the ports of its members, which an empty pool must know too.
	tagBackendPort = "muster.backend-port="
	tagCheckPort   = "muster.check-port="
	// tagLoadBalancer is on monitors, which Octavia cannot otherwise list by load balancer.
	tagLoadBalancer = "muster.load-balancer="
)

// tags are those of one resource.
type tags []string

// value returns what follows the prefix in the first tag that has it.
func (t tags) value(prefix string) string {
	for _, tag := range t {
		if v, ok := strings.CutPrefix(tag, prefix); ok {
			return v
		}
	}
	return ""
}

// values returns what follows the prefix in each tag that has it, sorted.
func (t tags) values(prefix string) []string {
	var found []string
	for _, tag := range t {
		if v, ok := strings.CutPrefix(tag, prefix); ok {
			found = append(found, v)
		}
	}
	slices.Sort(found)
	return found
}

// with returns a sorted copy, never nil, in which the prefix has just those values that are not empty.
func (t tags) with(prefix string, values ...string) tags {
	next := slices.DeleteFunc(append(tags{}, t...), func(tag string) bool { return strings.HasPrefix(tag, prefix) })
	for _, v := range values {
		if v != "" {
			next = append(next, prefix+v)
		}
	}
	slices.Sort(next)
	return slices.Compact(next)
}

func (t tags) hasAll(wanted tags) bool {
	return !slices.ContainsFunc(wanted, func(tag string) bool { return !slices.Contains(t, tag) })
}

func (t tags) marks() provider.Marks {
	return provider.Marks{Owner: t.value(tagOwner), Set: t.value(tagSet)}
}

func (t tags) marked(m provider.Marks) tags { return t.with(tagOwner, m.Owner).with(tagSet, m.Set) }

// selecting returns the tags of what a request selects, and the filter that Nova and Octavia take for them.
func selecting(req provider.ListRequest) (tags, url.Values) {
	wanted := tags{}.with(tagGroup, req.NodeGroup)
	filter := url.Values{}
	if !req.IncludeUnowned {
		wanted = wanted.with(tagOwner, req.Owner)
	}
	if len(wanted) > 0 {
		filter.Set("tags", strings.Join(wanted, ","))
	}
	return wanted, filter
}

// sameSet reports whether two lists hold the same strings, in any order and any number of times.
func sameSet[S ~[]string](a, b S) bool {
	set := func(s S) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }
	return slices.Equal(set(a), set(b))
}

// A holder is the resource that a port or a floating IP was made for. Neutron takes no tags at
// creation, so it is kept in the description. All members of a group have the group as their
// holder, so that one list finds all their parts.
type holder struct {
	owner string
	kind  holderKind
	name  string
}

type holderKind string

const (
	heldByGroup        holderKind = "group"
	heldByInstance     holderKind = "instance"
	heldByLoadBalancer holderKind = "load-balancer"
)

// description reads like "muster.owner=cluster-a muster.group=web".
func (h holder) description() string {
	return tagOwner + h.owner + " " + reserved + string(h.kind) + "=" + h.name
}

func parseHolder(description string) (holder, bool) {
	rest, marked := strings.CutPrefix(description, tagOwner)
	owner, rest, _ := strings.Cut(rest, " "+reserved)
	kind, name, _ := strings.Cut(rest, "=")
	h := holder{owner, holderKind(kind), name}
	known := h.kind == heldByGroup || h.kind == heldByInstance || h.kind == heldByLoadBalancer
	complete := owner != "" && name != ""
	return h, marked && known && complete
}

// timestamp is a time as any of the services writes it. One that cannot be read is zero.
type timestamp struct{ time.Time }

func (t *timestamp) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return nil
	}
	var err error
	if t.Time, err = time.Parse(time.RFC3339, text); err != nil {
		// Octavia leaves out the zone, which is UTC.
		t.Time, _ = time.Parse("2006-01-02T15:04:05", text)
	}
	return nil
}
