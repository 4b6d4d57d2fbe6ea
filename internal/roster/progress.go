package roster

import (
	"fmt"
	"strings"

	"github.com/muster/muster/provider"
)

// Progress counts a group's members by how far they are.
type Progress struct {
	// Done are as they should be. A stopped machine is, since nothing here starts it.
	Done int
	// Starting have yet to run, and Failed have not managed to.
	Starting, Failed   int
	Replacing, Leaving int
}

// ProgressOf counts the members.
func ProgressOf(members []provider.Member) Progress {
	var p Progress
	for i := range members {
		switch m := &members[i]; {
		case m.Leaving:
			p.Leaving++
		case m.Replacing:
			p.Replacing++
		case m.State == provider.StateRunning || m.State == provider.StateStopped:
			p.Done++
		case m.State == provider.StateFailed:
			p.Failed++
		default:
			p.Starting++
		}
	}
	return p
}

// Complete reports that the group has so many members, all of them done.
func (p Progress) Complete(size int) bool { return p == Progress{Done: size} }

// Awaited completes "waiting for ...", or is empty.
func (p Progress) Awaited() string {
	var parts []string
	add := func(n int, what string) {
		if n > 0 {
			parts = append(parts, Count(n, "member")+" to "+what)
		}
	}
	add(p.Starting, "start")
	add(p.Leaving, "go")
	add(p.Replacing, "be replaced")
	return strings.Join(parts, ", ")
}

// Count reads like "1 member" or "2 members".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Failure sums up the failed members, or returns nil. Its code is that of the
// first, preferring those that an autoscaler acts on. It leaves out members that
// are leaving, and those that ran and are being replaced: a roll is their cure.
func Failure(members []provider.Member) *provider.Error {
	var (
		first         *provider.Member
		failed, total int
	)
	for i := range members {
		m := &members[i]
		if m.Leaving {
			continue
		}
		total++
		if m.State != provider.StateFailed || m.Error == nil || (m.FailedAfterRunning && m.Replacing) {
			continue
		}
		failed++
		if first == nil || (m.Error.Code.Exhausted() && !first.Error.Code.Exhausted()) {
			first = m
		}
	}
	if first == nil {
		return nil
	}
	e := *first.Error
	e.Message = fmt.Sprintf("%d of %d members failed: %s: %s", failed, total, cause(first), e.Message)
	return &e
}

func cause(m *provider.Member) string {
	switch code := m.Error.Code; {
	case code == provider.ErrFailed:
		return m.Name
	case code == provider.ErrOutOfCapacity && m.Zone != "":
		return string(code) + " in " + m.Zone
	default:
		return string(code)
	}
}

// StateOf returns the state of a group whose status has everything else.
func StateOf(status provider.NodeGroupStatus, deleting bool) provider.State {
	switch {
	case deleting:
		return provider.StateDeleting
	case status.Error != nil:
		return provider.StateFailed
	case !ProgressOf(status.Members).Complete(status.TargetSize):
		return provider.StatePending
	}
	return provider.StateRunning
}

// Changes says what it takes, from start to end, to bring a group to its sizes.
// before are its members now, and g is the group once the goal's marks are set.
func Changes(before []provider.Member, g Group, rollout provider.Rollout) provider.MemberChanges {
	hasMachine := func(m provider.Member) bool { return m.ProviderID != "" && m.State != provider.StateDeleting }
	var c provider.MemberChanges
	for _, m := range before {
		if hasMachine(m) {
			c.Of++
		}
	}

	var kept, old int
	for _, m := range g.Members {
		switch {
		case !hasMachine(m):
		case m.Leaving && !m.Replacing:
			c.Deleted = append(c.Deleted, m.Name)
		case m.Replacing:
			old++
		default:
			kept++
		}
	}
	vacant := max(g.Sizes.Total()-kept, 0)
	c.Replaces = min(old, vacant)
	c.Creates = vacant - c.Replaces
	c.Deletes = len(c.Deleted) + old - c.Replaces
	if c.Replaces > 0 {
		c.AtOnce = Surge(rollout) + rollout.MaxUnavailable
	}
	if c.Creates+c.Replaces+c.Deletes == 0 {
		return provider.MemberChanges{}
	}
	return c
}

// Surge returns how many members a roll may add above the size.
func Surge(rollout provider.Rollout) int {
	if rollout.MaxSurge == nil {
		return 1
	}
	return *rollout.MaxSurge
}
