package providertest

import (
	"slices"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

// limits are what must hold at every moment of a run, and not only at its end.
type limits struct {
	// machines is the most that the owner may have.
	machines int
	// moreWithoutRecord is added to that in a run that loses the group's record.
	moreWithoutRecord int
	// kept are the members that nobody named or chose. They keep their machines.
	kept []provider.Member
	// serving is the fewest running machines that the load balancer may have. Unless it is zero, the kept members are among them.
	serving int
}

// watch checks the limits before each of a new process's writes, under [Harness.WrongReads].
func (s *site) watch(p *process, l limits) *process {
	if s.wrongReads {
		p.link.beforeWrites(func() { s.checkLimits(l) })
	}
	return p
}

// checkLimits looks at the cloud through the case's own process, whose reads are never made wrong.
func (s *site) checkLimits(l limits) {
	// Not the case's context, which ends when the process under test is stopped.
	ctx, cancel := s.newContext()
	defer cancel()
	machines, err := s.Instances.List(ctx, provider.NoWait())
	if err != nil || s.zoneHidden.Load() {
		return // The cloud itself cannot tell just now. The next check will.
	}
	assert.LessOrEqual(s.t, len(machines), l.machines, "too many machines")
	var running []provider.Member
	for _, in := range machines {
		if in.Status.State == provider.StateRunning {
			running = append(running, asMember(&in))
		}
	}
	for _, m := range l.kept {
		runs := slices.ContainsFunc(running, func(r provider.Member) bool { return r.ProviderID == m.ProviderID })
		assert.True(s.t, runs, "the healthy member %s was deleted", m.Name)
	}

	if l.serving == 0 || !s.followsGroups() {
		return
	}
	lb, err := s.LoadBalancers.Get(ctx, s.front.Name, provider.NoWait())
	if !assert.NoError(s.t, err) {
		return
	}
	isBackend := func(m provider.Member) bool {
		return slices.ContainsFunc(lb.Status.Listeners, func(listener provider.ListenerStatus) bool { return serves(listener, m) })
	}
	for _, m := range l.kept {
		assert.True(s.t, isBackend(m), "the running member %s has left the load balancer", m.Name)
	}
	backends := slices.DeleteFunc(running, func(m provider.Member) bool { return !isBackend(m) })
	assert.GreaterOrEqual(s.t, len(backends), l.serving, "running machines in the load balancer")
}
