package providertest

import (
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/muster/muster/provider"
)

// modelSeeds is how many programs RunModel tries by default.
const modelSeeds = 10

// RunModel runs random programs of calls, faults, changes behind the client's
// back and races between two clients, and compares the cloud with a simple
// model after each step. It runs the same few programs every time. Given any of
// rapid's flags, such as -rapid.checks=1000, it searches for new ones instead,
// and shrinks one that fails.
func RunModel(t *testing.T, h Harness) {
	h.needVirtualTime(t)
	programs := rapid.SliceOfN(rapid.Custom(drawStep), 8, 12)
	search := false
	flag.Visit(func(f *flag.Flag) { search = search || strings.HasPrefix(f.Name, "rapid.") })
	if search {
		rapid.Check(t, func(rt *rapid.T) {
			program := programs.Draw(rt, "program")
			if report, failed := h.try(t, Setup{}, func(w *world) { execute(w, program) }); failed {
				rt.Fatal(report)
			}
		})
		return
	}
	for seed := range modelSeeds {
		program := programs.Example(seed)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { h.run(t, Setup{}, func(w *world) { execute(w, program) }) })
	}
}

type verb string

const (
	ensureGroup    verb = "ensure the group"
	resizeGroup    verb = "resize"
	removeMember   verb = "remove a member"
	replaceMember  verb = "replace a member"
	deleteGroup    verb = "delete the group"
	ensureBalancer verb = "ensure the load balancer"
	deleteBalancer verb = "delete the load balancer"
	loseMachine    verb = "lose a machine"
	damageBalancer verb = "damage the load balancer"
	raceSpecs      verb = "race two specs"
	raceRemovals   verb = "race two removals"
)

// step is one line of a program. Its verb decides what A and B mean.
type step struct {
	Verb verb
	A, B int
	// Client is the one of two that makes the call.
	Client int
	// Mishap is an index of mishaps, or -1. It strikes at point K.
	Mishap, K int
}

// wrongRead returns the one that takes the place of the step's mishap, in about
// half of all steps. It is not drawn, so that a harness without wrong reads runs the same programs.
func (st step) wrongRead() (wrongRead, bool) {
	all := wrongReads()
	n := st.K + 5*st.A + 3*st.B + 7*(st.Mishap+1)
	return all[n/2%len(all)], n%2 == 0
}

func drawStep(t *rapid.T) step {
	verbs := []verb{
		ensureGroup, resizeGroup, removeMember, replaceMember, deleteGroup,
		ensureBalancer, deleteBalancer, loseMachine, damageBalancer, raceSpecs, raceRemovals,
	}
	// rapid favours small numbers and the ends of a range, which would leave some verbs rare.
	evenly := func(n int, label string) int {
		return int(rapid.Uint32().Draw(t, label)*2654435761>>8) % n
	}
	return step{
		Verb:   verbs[evenly(len(verbs), "verb")],
		A:      rapid.IntRange(0, 3).Draw(t, "a"),
		B:      rapid.IntRange(0, 3).Draw(t, "b"),
		Client: rapid.IntRange(0, 1).Draw(t, "client"),
		Mishap: evenly(len(mishaps())+1, "mishap") - 1,
		K:      rapid.IntRange(1, 12).Draw(t, "k"),
	}
}

// model is what the cloud should hold: the site's specs, where they exist.
type model struct {
	*site
	hasGroup bool
	clients  [2]*process
}

func execute(w *world, program []step) {
	w.needGroups()
	s := newSite(w)
	s.groupSpec.Size = new(2)
	m := &model{site: s.build(), hasGroup: true, clients: [2]*process{w.start(), w.start()}}
	done := 0
	defer func() {
		if w.t.Failed() {
			w.t.Logf("at step %d of %+v", done, program)
		}
	}()
	for _, st := range program {
		m.do(st)
		done++
	}
}

func (m *model) do(st step) {
	st.Verb = m.possible(st.Verb)
	switch st.Verb {
	case ensureGroup, resizeGroup:
		m.doToSize(st)
	case removeMember, replaceMember, loseMachine:
		m.doToMember(st)
	case deleteGroup:
		m.call(st, m.destroy)
		m.checkGone()
		m.requireParts(m.baseline, "after everything was deleted")
		m.hasGroup = false
		m.members = nil
		m.front.Listeners = nil
	case raceSpecs:
		m.raceSpecs(st)
	case raceRemovals:
		m.raceRemovals(st)
	default:
		if m.caps.LoadBalancers != nil {
			kept := m.members
			m.doToBalancer(st)
			m.check(kept...)
		}
	}
	if m.hasGroup {
		require.Len(m.t, must(m.Instances.List(m.ctx))(m.world), len(m.members), "the owner's machines")
	}
}

// possible returns the verb, or one that first makes what it needs.
func (m *model) possible(v verb) verb {
	needsMember := slices.Contains([]verb{removeMember, replaceMember, loseMachine, raceRemovals}, v)
	switch {
	case !m.hasGroup && v != raceSpecs:
		return ensureGroup
	case needsMember && len(m.members) == 0:
		return resizeGroup
	}
	return v
}

func (m *model) doToSize(st step) {
	kept := m.members
	if st.A < *m.groupSpec.Size {
		kept = nil
	}
	m.groupSpec.Size = &st.A
	call := func(p *process) error {
		return errorOf(p.NodeGroups.Resize(m.ctx, m.groupSpec.Name, provider.Resize{Size: st.A}))
	}
	if st.Verb == ensureGroup {
		template := []provider.Template{m.Template, m.NextTemplate}[st.B%2]
		if !reflect.DeepEqual(template, m.groupSpec.Template) {
			kept = nil
		}
		m.groupSpec.Template = template
		m.hasGroup = true
		call = m.applyGroup
	}
	m.call(st, call)
	m.check(kept...)
}

func (m *model) doToMember(st step) {
	i := st.A % len(m.members)
	chosen := m.members[i]
	others := slices.Delete(slices.Clone(m.members), i, i+1)
	name := m.groupSpec.Name
	switch {
	case st.Verb == removeMember:
		m.groupSpec.Size = new(*m.groupSpec.Size - 1)
		m.call(st, func(p *process) error { return errorOf(p.NodeGroups.RemoveMembers(m.ctx, name, []string{chosen.ID})) })
	case st.Verb == replaceMember:
		m.call(st, func(p *process) error { return errorOf(p.NodeGroups.ReplaceMembers(m.ctx, name, []string{chosen.ID})) })
	case m.DeleteInstance != nil:
		m.vanish(chosen.ProviderID)
		m.call(st, m.carryOn)
	}
	m.check(others...)
}

func (m *model) doToBalancer(st step) {
	switch {
	case st.Verb == deleteBalancer:
		m.front.Listeners = nil
		m.call(st, func(p *process) error { return p.LoadBalancers.Delete(m.ctx, m.front.Name) })
		require.Empty(m.t, must(m.LoadBalancers.List(m.ctx))(m.world))
		return
	case st.Verb == damageBalancer && m.canDamageBalancer():
		m.DamageLoadBalancer(*m.balancer())
		m.pause(time.Minute)
	default:
		m.front.Listeners = []provider.Listener{{Port: 80 + st.A}}
	}
	m.call(st, m.applyFront)
}

func (m *model) canDamageBalancer() bool {
	return m.DamageLoadBalancer != nil && m.front.Listeners != nil && len(m.members) > 0
}

// call makes a call under the step's mishap, until it has succeeded.
func (m *model) call(st step, call func(*process) error) {
	if lie, ok := st.wrongRead(); ok && m.wrongReads && lie.lacks(m.world) == "" {
		m.callMisled(lie, st, call)
		return
	}
	p := m.clients[st.Client]
	at := &point{k: st.K}
	if st.Mishap < 0 {
		require.NoError(m.t, call(p))
		return
	}
	mishap := mishaps()[st.Mishap]
	if mishap.stop {
		m.crash(p, mishap.only, at, call)
		m.clients[st.Client] = m.start()
		require.NoError(m.t, call(m.clients[1-st.Client]))
		return
	}
	p.link.follow(mishap.only(at.once(mishap.fault)))
	require.NoError(m.t, call(p))
	p.link.heal()
	if mishap.landsLate(at) {
		m.pause(10 * time.Minute)
		require.NoError(m.t, call(p), "a later pass")
		if m.hasGroup && st.Verb != deleteGroup {
			require.NoError(m.t, m.carryOn(p), "a later pass")
		}
	}
}

// callMisled makes a call while reads are wrong, and again once they are right.
func (m *model) callMisled(lie wrongRead, st step, call func(*process) error) {
	// Whatever the step, the group has no more than a surge of one above its old or its new size.
	run := trial{calls: call, laterPass: call, hooks: m.sparing(), destroys: st.Verb == deleteGroup}
	run.limits.machines = max(len(m.members), *m.groupSpec.Size) + 1
	lie.inflict(m.site, &point{k: 1 + st.K%4}, run)
}

// raceSpecs has the two clients ask for different sizes at once, and perhaps
// different templates. One that loses gives way, and asking again settles it.
func (m *model) raceSpecs(st step) {
	specs := [2]provider.NodeGroupSpec{m.groupSpec, m.groupSpec}
	specs[0].Size = &st.A
	specs[1].Size = &st.B
	kept := m.members
	// Between two sizes the group can shrink, and a cloud that drains by itself chooses who goes.
	if min(st.A, st.B) < len(kept) || (st.A != st.B && m.caps.NativeRollouts) {
		kept = nil
	}
	if st.K%2 == 0 {
		specs[0].Template = m.Template
		specs[1].Template = m.NextTemplate
		kept = nil
	}
	m.together(m.clients[:], func(i int, p *process) error { return errorOf(p.NodeGroups.Ensure(m.ctx, specs[i])) })
	m.groupSpec = specs[st.Client]
	m.hasGroup = true
	require.NoError(m.t, m.apply(m.clients[st.Client]))
	m.check(kept...)
}

// raceRemovals has the two clients each remove a member at once, perhaps the same one.
func (m *model) raceRemovals(st step) {
	ids := []string{m.members[st.A%len(m.members)].ID, m.members[st.B%len(m.members)].ID}
	m.together(m.clients[:], func(i int, p *process) error {
		return errorOf(p.NodeGroups.RemoveMembers(m.ctx, m.groupSpec.Name, ids[i:i+1]))
	})
	kept := slices.DeleteFunc(slices.Clone(m.members), func(member provider.Member) bool { return slices.Contains(ids, member.ID) })
	m.groupSpec.Size = new(len(kept))
	require.NoError(m.t, errorOf(m.clients[st.Client].NodeGroups.RemoveMembers(m.ctx, m.groupSpec.Name, ids)))
	require.NoError(m.t, m.carryOn(m.clients[st.Client]))
	m.check(kept...)
}
