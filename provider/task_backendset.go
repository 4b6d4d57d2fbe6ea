package provider

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/expiring"
)

// backendSet is what a group's load balancers should hold.
type backendSet struct {
	// number tells it from the earlier sets that the group's load balancers were brought to.
	number int
	// absent is true for a group that does not exist, or is about to be deleted.
	absent bool
	// members are those that can be backends, in the group's order.
	members []*Member
	// deleting is true for a group whose members may stay, but need not be added.
	deleting bool
	// zones are the cloud's own groups, which some load balancers attach whole.
	zones []ZoneStatus
}

// newBackendSet leaves out the released machines. group may be nil.
func newBackendSet(group *NodeGroup, released map[string]bool) *backendSet {
	if group == nil {
		return &backendSet{absent: true}
	}
	set := &backendSet{members: make([]*Member, 0, len(group.Status.Members)), deleting: group.Status.State == StateDeleting}
	for i := range group.Status.Members {
		m := &group.Status.Members[i]
		if m.canBeBackend() && !released[m.ProviderID] {
			set.members = append(set.members, m)
		}
	}
	for _, z := range group.Status.Zones {
		if z.ID != "" {
			set.zones = append(set.zones, ZoneStatus{ID: z.ID, Leaving: z.Leaving})
		}
	}
	return set
}

// canBeBackend reports that the member has a machine that has been reachable, and is not yet being deleted.
func (m *Member) canBeBackend() bool {
	if m.ProviderID == "" || m.State == StateDeleting {
		return false
	}
	return len(m.Addresses) > 0 || m.State == StateRunning || m.State == StateUnknown
}

// joins reports that the member is added to the load balancers that lack it. Others are only kept.
func (m *Member) joins(groupDeleting bool) bool {
	return m.State == StateRunning && !m.Leaving && !groupDeleting
}

func (s *backendSet) sameGroups(other *backendSet) bool {
	return s.absent == other.absent && slices.Equal(s.zones, other.zones)
}

// equal reports that both sets lead to the same writes, whatever a load balancer holds.
func (s *backendSet) equal(other *backendSet) bool {
	return s.sameGroups(other) && slices.EqualFunc(s.members, other.members, func(a, b *Member) bool {
		return a.ProviderID == b.ProviderID && a.joins(s.deleting) == b.joins(other.deleting) && slices.Equal(a.Addresses, b.Addresses)
	})
}

// satisfies reports that load balancers which are in step with s need no change to be so with want.
func (s *backendSet) satisfies(want *backendSet) bool {
	if !s.sameGroups(want) {
		return false
	}
	// Members keep their order, so one walk through both lists matches them. If
	// they have not, the answer is no, which costs only a look at the load balancers.
	held := s.members
	for _, m := range want.members {
		isBackend := false
		if len(held) > 0 && held[0].ProviderID == m.ProviderID {
			isBackend = held[0].joins(s.deleting) && slices.Equal(held[0].Addresses, m.Addresses)
			held = held[1:]
		}
		if m.joins(want.deleting) && !isBackend {
			return false
		}
	}
	return len(held) == 0
}

// staleReadsFor is how long after a write a read of a load balancer may still not show it.
const staleReadsFor = 5 * time.Second

// backendMemory is what a client remembers of its own changes to backends, so
// that a stale read can neither undo them nor hide them.
type backendMemory struct {
	// released holds the provider IDs of the machines that have passed BeforeRemove.
	released *expiring.Map[string, struct{}]
	// written holds the last write to each load balancer, by name.
	written *expiring.Map[string, backendWrite]
	// runningSince holds when the client first saw each machine run that is warming up, by provider ID.
	runningSince *expiring.Map[string, time.Time]
}

type backendWrite struct {
	at      time.Time
	groups  []string
	targets []Target
}

func newBackendMemory() backendMemory {
	return backendMemory{
		released:     expiring.New[string, struct{}](trustBalancersFor),
		written:      expiring.New[string, backendWrite](trustBalancersFor),
		runningSince: expiring.New[string, time.Time](longestWait),
	}
}

// named reports that the client has lately written a load balancer that names the group.
func (m backendMemory) named(group string) bool {
	return slices.ContainsFunc(m.written.Values(), func(w backendWrite) bool { return slices.Contains(w.groups, group) })
}

// settledAt returns the time from which reads show every write that still had one of the machines as a backend.
func (m backendMemory) settledAt(machines map[string]bool) time.Time {
	var settled time.Time
	if len(machines) == 0 {
		return settled
	}
	for _, w := range m.written.Values() {
		if slices.ContainsFunc(w.targets, func(t Target) bool { return machines[t.ProviderID] }) {
			settled = latest(settled, w.at.Add(staleReadsFor))
		}
	}
	return settled
}
