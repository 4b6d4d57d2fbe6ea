package providertest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func absenceCases() []testCase {
	return []testCase{
		{name: "what never was is not found, and deleted", real: true, each: neverWas},
		{name: "a failed read is not absence", each: failedReadIsNotAbsence},
		{name: "a failed read by ID is not absence", run: failedReadByIDIsNotAbsence},
		{name: "no answer comes from a cache", each: noAnswerFromCache},
		{name: "a stopped instance exists", real: true, run: stoppedInstanceExists},
		{name: "a name is text, not a pattern or a path", run: nameIsText},
	}
}

func neverWas(w *world, s subject) {
	var events []provider.EventKind
	w.readOnly(w.process, "a call on nothing", func() {
		assert.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound)
		assert.NoError(w.t, s.delete(w.process, provider.OnEvent(func(e provider.Event) { events = append(events, e.Kind) })))
	})
	require.Contains(w.t, events, provider.EventAlreadyGone)
}

// duringOutages makes a call in a new process for each kind of outage and each
// request that it can begin at, and checks the call's error.
func (w *world) duringOutages(what string, call func(*process) error) {
	w.t.Helper()
	for _, f := range []fault{unavailable, dropped, unauthorized, forbidden, proxyMissing, proxyPage} {
		for k := 1; ; k++ {
			p := w.start()
			at := &point{k: k}
			p.link.follow(at.then(f, f))
			var err error
			w.readOnly(p, what, func() { err = call(p) })
			if at.hit == nil {
				require.NoError(w.t, err, what)
				break
			}
			require.False(w.t, isCode(err, provider.ErrNotFound) || errors.Is(err, errMisled),
				"%s, with %s from %s on: %v", what, f, at.hit, err)
		}
	}
}

// errMisled is a call that succeeded with the wrong answer.
var errMisled = errors.New("succeeded with a wrong answer")

func failedReadIsNotAbsence(w *world, s subject) {
	made := must(s.ensure(w.process))(w)
	w.duringOutages("Get", func(p *process) error {
		got, err := s.get(p, provider.NoWait())
		if err == nil && got != made {
			return fmt.Errorf("%w: %+v", errMisled, got)
		}
		return err
	})
	w.duringOutages("List", func(p *process) error {
		got, err := s.list(p, provider.NoWait())
		if err == nil && !slices.Equal(got, []sighting{made}) {
			return fmt.Errorf("%w: %+v", errMisled, got)
		}
		return err
	})
	w.duringOutages("Ensure", func(p *process) error { return errorOf(s.ensure(p, provider.NoWait())) })

	for _, f := range []fault{unavailable, unauthorized, proxyMissing, proxyPage} {
		w.link.follow(always(f))
		require.Error(w.t, s.delete(w.process), "Delete, with %s", f)
	}
}

func failedReadByIDIsNotAbsence(w *world) {
	w.needGroups()
	id := w.ensureGroup(w.groupSpec(1)).Status.Members[0].ProviderID
	w.duringOutages("Get by ID", func(p *process) error {
		got, err := p.Instances.Get(w.ctx, id, provider.NoWait())
		if err == nil && got.Status.ProviderID != id {
			return fmt.Errorf("%w: %+v", errMisled, got.Status)
		}
		return err
	})
}

func noAnswerFromCache(w *world, s subject) {
	other := w.start()
	require.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound)
	made := must(s.ensure(other))(w)
	require.Equal(w.t, made, must(s.get(w.process))(w))
	require.NoError(w.t, s.delete(other))
	require.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound)
}

func stoppedInstanceExists(w *world) {
	w.needInstances()
	spec := w.instanceSpec()
	made := must(w.Instances.Ensure(w.ctx, spec))(w)
	id := made.Status.ProviderID
	require.Equal(w.t, id, must(w.Instances.CanonicalID(id))(w))
	require.NotEmpty(w.t, made.Status.Addresses, "a running instance must report its addresses")

	require.Equal(w.t, provider.StateStopped, must(w.Instances.Stop(w.ctx, id))(w).Status.State)
	w.readOnly(w.process, "a call on a stopped instance", func() {
		for call, got := range map[string]*provider.Instance{
			"Get":       must(w.Instances.Get(w.ctx, id))(w),
			"GetByName": must(w.Instances.GetByName(w.ctx, spec.Name))(w),
			"Stop":      must(w.Instances.Stop(w.ctx, spec.Name))(w),
			"Ensure":    must(w.Instances.Ensure(w.ctx, spec))(w),
		} {
			assert.Equal(w.t, provider.StateStopped, got.Status.State, call)
			assert.Equal(w.t, made.Version, got.Version, call)
		}
	})
	require.Equal(w.t, provider.StateRunning, must(w.Instances.Start(w.ctx, spec.Name))(w).Status.State)
	require.NoError(w.t, w.Instances.Delete(w.ctx, id))
	w.requireGone(asMember(made))
	require.NoError(w.t, w.Instances.Delete(w.ctx, id), "a second Delete by ID")
}

func nameIsText(w *world) {
	w.needGroups()
	name := w.ensureGroup(w.groupSpec(1)).Status.Members[0].Name
	require.Equal(w.t, name, must(w.Instances.GetByName(w.ctx, name))(w).Spec.Name)
	for _, text := range []string{
		".*", "*", name[:len(name)-1], name[:len(name)-1] + ".", "web[", "../" + name, name + "?x=1", name + "#", name + `" OR name = "*`,
	} {
		err := errorOf(w.Instances.GetByName(w.ctx, text))
		assert.True(w.t, isCode(err, provider.ErrNotFound, provider.ErrInvalid), "GetByName(%q): %v", text, err)
	}
	assert.ErrorIs(w.t, errorOf(w.Instances.Get(w.ctx, "elsewhere://"+name)), provider.ErrInvalid, "another cloud's ID")
}
