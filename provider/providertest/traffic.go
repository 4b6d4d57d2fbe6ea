package providertest

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func trafficCases() []testCase {
	return []testCase{
		{name: "a new member joins only after the warm-up", run: warmUpHoldsBack},
		{name: "a machine is deleted only after the drain", run: drainHoldsBack},
	}
}

// trafficPeriod is longer than a machine takes to come or go.
const trafficPeriod = 4 * time.Minute

// siteWith builds a group of one behind a load balancer that uses a field.
func (w *world) siteWith(field provider.Field, set func(*provider.LoadBalancerSpec)) *site {
	w.needGroups()
	w.needBalancers(provider.FieldBackendNodeGroups, field)
	s := newSite(w)
	set(&s.front)
	s.build()
	w.readOnly(w.process, "a second Ensure", func() { require.NoError(w.t, s.apply(w.process)) })
	return s
}

// applyCutShort ensures the group in a new process, which is stopped well within trafficPeriod.
func (s *site) applyCutShort() {
	ctx, cancel := context.WithTimeout(s.ctx, trafficPeriod-30*time.Second)
	defer cancel()
	require.ErrorIs(s.t, errorOf(s.start().NodeGroups.Ensure(ctx, s.groupSpec)), context.DeadlineExceeded)
}

func warmUpHoldsBack(w *world) {
	w.need(lacksRecords(w) == "", lacksRecords(w))
	s := w.siteWith(provider.FieldWarmUp, func(lb *provider.LoadBalancerSpec) { lb.WarmUp = provider.Duration(trafficPeriod) })
	s.groupSpec.Size = new(2)
	s.applyCutShort()
	s.requireBackends(s.balancer(), s.members...)

	require.NoError(w.t, s.applyGroup(w.start()))
	s.check(s.members...)
}

func drainHoldsBack(w *world) {
	w.need(lacksRecords(w) == "", lacksRecords(w))
	s := w.siteWith(provider.FieldDrain, func(lb *provider.LoadBalancerSpec) { lb.Drain = provider.Duration(trafficPeriod) })
	s.groupSpec.Size = new(0)
	s.applyCutShort()
	s.requireBackends(s.balancer())
	runs := func(m provider.Member) bool { return m.State == provider.StateRunning }
	require.True(w.t, slices.ContainsFunc(w.group().Status.Members, runs), "the machine still runs")

	require.NoError(w.t, s.applyGroup(w.start()))
	w.requireGone(s.members...)
}
