package providertest

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// cycle is scenarios that together leave the cloud as they found it.
type cycle struct {
	name string
	// build makes what the first scenario starts from.
	build func(*world) []scenario
}

type scenario struct {
	name string
	// next prepares one run from the state that the last one left.
	next func() trial
	site *site
}

// trial is one run of a scenario.
type trial struct {
	// calls are what the user makes, and laterPass what a controller makes some time afterwards.
	calls, laterPass func(*process) error
	hooks            func(*provider.Options)
	check            func()
	// limits hold throughout the run.
	limits limits
	// destroys is true if the calls delete the group.
	destroys bool
}

func cycles() []cycle {
	return []cycle{
		{"create and destroy", createAndDestroy},
		{"grow and remove", growAndRemove},
		{"roll", rollToAndFro},
		{"change a load balancer", changeBalancer},
		{"fall back", fallBack},
		{"repair", repair},
	}
}

// site is a group, behind a load balancer where the cloud has them.
type site struct {
	*world
	groupSpec provider.NodeGroupSpec
	// front has no listeners if there is no load balancer.
	front provider.LoadBalancerSpec
	// members are those that the last check saw.
	members []provider.Member
	// address is the load balancer's, as the last check saw it.
	address netip.Addr
}

func newSite(w *world) *site {
	s := &site{world: w, groupSpec: w.groupSpec(1)}
	switch {
	case w.followsGroups():
		s.front = w.frontSpec(80)
	case w.caps.LoadBalancers != nil:
		s.front = w.balancerSpec(80)
	}
	return s
}

func (s *site) build() *site {
	require.NoError(s.t, s.apply(s.process))
	s.check()
	return s
}

func (s *site) applyGroup(p *process) error { return errorOf(p.NodeGroups.Ensure(s.ctx, s.groupSpec)) }

func (s *site) applyFront(p *process) error {
	if s.front.Listeners == nil {
		return nil
	}
	return errorOf(p.LoadBalancers.Ensure(s.ctx, s.front))
}

func (s *site) apply(p *process) error {
	if err := s.applyGroup(p); err != nil {
		return err
	}
	return s.applyFront(p)
}

// carryOn is a later pass that names no size, so that it cannot hide a wrong one.
func (s *site) carryOn(p *process) error {
	if err := errorOf(p.NodeGroups.Reconcile(s.ctx, s.groupSpec.Name)); err != nil {
		return err
	}
	return s.applyFront(p)
}

func (s *site) destroy(p *process) error {
	if s.front.Listeners != nil {
		if err := p.LoadBalancers.Delete(s.ctx, s.front.Name); err != nil {
			return err
		}
	}
	return p.NodeGroups.Delete(s.ctx, s.groupSpec.Name)
}

// check fails unless the cloud is as the specs say, and still has the members kept.
func (s *site) check(kept ...provider.Member) {
	s.t.Helper()
	plan := must(s.NodeGroups.Plan(s.ctx, s.groupSpec))(s.world)
	require.Equal(s.t, provider.ActionNone, plan.Action, "%+v", plan.Change)
	s.requireRolled(plan.Current, *s.groupSpec.Size, nil)
	for _, m := range kept {
		require.Contains(s.t, memberIDs(plan.Current), m.ID, "a healthy member was lost")
	}
	s.members = plan.Current.Status.Members
	if s.front.Listeners == nil {
		return
	}
	lb := s.balancer()
	s.address = lb.Status.Address
	require.Equal(s.t, provider.StateRunning, lb.Status.State)
	require.Equal(s.t, []int{s.front.Listeners[0].Port}, ports(lb))
	require.Equal(s.t, s.front.SourceRanges, append([]string(nil), lb.Spec.SourceRanges...))
	if s.followsGroups() {
		s.requireBackends(lb, s.members...)
	}
}

func (s *site) checkGone() {
	s.t.Helper()
	require.ErrorIs(s.t, errorOf(s.NodeGroups.Get(s.ctx, s.groupSpec.Name)), provider.ErrNotFound)
	require.Empty(s.t, must(s.Instances.List(s.ctx))(s.world))
	if s.front.Listeners != nil {
		require.ErrorIs(s.t, errorOf(s.LoadBalancers.Get(s.ctx, s.front.Name)), provider.ErrNotFound)
	}
}

// sparing fails the test if one of the members is about to be removed.
func (s *site) sparing(members ...provider.Member) func(*provider.Options) {
	return func(o *provider.Options) {
		o.BeforeRemove = func(_ context.Context, _ string, m provider.Member) error {
			spared := slices.ContainsFunc(members, func(kept provider.Member) bool { return kept.ProviderID == m.ProviderID })
			assert.False(s.t, spared, "the healthy member %s was to be removed", m.Name)
			return nil
		}
	}
}

func createAndDestroy(w *world) []scenario {
	s := newSite(w)
	return []scenario{
		{name: "create", site: s, next: func() trial {
			return trial{calls: s.apply, laterPass: s.apply, hooks: s.sparing(), check: func() { s.check() }, limits: limits{machines: 1}}
		}},
		{name: "destroy", site: s, next: func() trial {
			return trial{calls: s.destroy, laterPass: s.destroy, hooks: s.sparing(), check: s.checkGone, limits: limits{machines: 1}, destroys: true}
		}},
	}
}

func growAndRemove(w *world) []scenario {
	s := newSite(w).build()
	change := func(size int, kept provider.Member, call func(*process) error) trial {
		s.groupSpec.Size = &size
		return trial{
			calls: call, laterPass: s.carryOn, hooks: s.sparing(kept), check: func() { s.check(kept) },
			limits: limits{machines: 2, kept: []provider.Member{kept}, serving: 1},
		}
	}
	var older provider.Member
	return []scenario{
		{name: "grow", site: s, next: func() trial {
			older = s.members[0]
			return change(2, older, func(p *process) error {
				return errorOf(p.NodeGroups.Resize(s.ctx, s.groupSpec.Name, provider.Resize{Size: 2}))
			})
		}},
		{name: "remove", site: s, next: func() trial {
			// The older one goes, which a shrink by count would be least likely to choose.
			kept := slices.DeleteFunc(slices.Clone(s.members), func(m provider.Member) bool { return m.ID == older.ID })
			return change(1, kept[0], func(p *process) error {
				return errorOf(p.NodeGroups.RemoveMembers(s.ctx, s.groupSpec.Name, []string{older.ProviderID}))
			})
		}},
	}
}

func rollToAndFro(w *world) []scenario {
	s := newSite(w).build()
	spare := w.NextTemplate
	return []scenario{{name: "roll", site: s, next: func() trial {
		s.groupSpec.Template, spare = spare, s.groupSpec.Template
		old := s.members[0]
		replaced := &atomic.Bool{}
		hooks := func(o *provider.Options) {
			o.Ready = func(_ context.Context, _ string, m provider.Member) error {
				replaced.CompareAndSwap(false, m.ID != old.ID)
				return nil
			}
			o.BeforeRemove = func(_ context.Context, _ string, m provider.Member) error {
				assert.True(w.t, m.ID != old.ID || replaced.Load(), "the old member was to go before a new one was ready")
				return nil
			}
		}
		check := func() {
			s.check()
			require.NotEqual(w.t, old.ID, s.members[0].ID, "the old member")
		}
		return trial{calls: s.applyGroup, laterPass: s.apply, hooks: hooks, check: check, limits: limits{machines: 2, serving: 1}}
	}}}
}

func changeBalancer(w *world) []scenario {
	w.needBalancers()
	s := newSite(w)
	// Each change removes a listener and adds one, so that every run makes the same requests.
	turn := 0
	change := func() {
		turn = 1 - turn
		s.front.Listeners = []provider.Listener{{Port: 80 + turn}}
		if w.caps.LoadBalancers.Has(provider.FieldSourceRanges) {
			s.front.SourceRanges = []string{fmt.Sprintf("10.%d.0.0/16", turn)}
		}
	}
	change()
	s.build()
	address := s.address
	return []scenario{{name: "change a load balancer", site: s, next: func() trial {
		change()
		kept := s.members
		check := func() {
			s.check(kept...)
			require.Equal(w.t, address, s.address)
		}
		return trial{calls: s.applyFront, laterPass: s.applyFront, hooks: s.sparing(kept...), check: check, limits: limits{machines: 1, kept: kept}}
	}}}
}
