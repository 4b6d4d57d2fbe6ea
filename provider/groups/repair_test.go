package groups_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

const repairAfter = 10 * time.Minute

func repaired(size int) provider.NodeGroupSpec {
	spec := web(size)
	spec.Repair = &provider.Repair{After: provider.Duration(repairAfter)}
	return spec
}

// failHealthy starts a process whose Healthy hook fails the named members with err.
func (w *world) failHealthy(err error, names ...string) {
	w.options.Healthy = func(_ context.Context, _ string, m provider.Member) error {
		if slices.Contains(names, m.Name) {
			return err
		}
		return nil
	}
	w.restart()
}

func (w *world) setState(state provider.State, names ...string) {
	for _, name := range names {
		require.NoError(w.T, w.SetInstanceState(name, state))
	}
}

var errNotReady = errors.New("its Node is not Ready")

func TestRepair(t *testing.T) {
	stop := func(w *world, name string) { w.setState(provider.StateStopped, name) }
	sicken := func(w *world, name string) { w.failHealthy(errNotReady, name) }
	for _, tt := range []struct {
		name string
		// harm is done first, and meanwhile halfway through the time that repair waits.
		harm, meanwhile func(w *world, name string)
		replaced        bool
	}{
		{name: "stopped", harm: stop, replaced: true},
		{name: "failed", harm: func(w *world, name string) { w.setState(provider.StateFailed, name) }, replaced: true},
		{name: "failing the hook", harm: sicken, replaced: true},
		{name: "started again", harm: stop, meanwhile: func(w *world, name string) { w.setState(provider.StateRunning, name) }},
		{name: "healthy again", harm: sicken, meanwhile: func(w *world, _ string) { w.failHealthy(nil) }},
		{name: "the hook cannot tell", harm: sicken, meanwhile: func(w *world, name string) { w.failHealthy(provider.ErrUnavailable, name) }},
		{name: "the client has no hook", harm: sicken, meanwhile: func(w *world, _ string) { w.options.Healthy = nil }},
	} {
		run(t, tt.name, func(t *testing.T, w *world) {
			spec := repaired(3)
			victim := memberNames(w.ensure(spec))[0]
			tt.harm(w, victim)
			w.keepEnsuring(repairAfter/2, spec, func() {})
			if tt.meanwhile != nil {
				tt.meanwhile(w, victim)
			}
			var removed []string
			w.options.BeforeRemove = func(_ context.Context, _ string, m provider.Member) error {
				removed = append(removed, m.Name)
				return nil
			}
			w.restart()
			w.keepEnsuring(repairAfter/2-time.Minute, spec, func() {})
			assert.Empty(t, removed, "before its time")

			time.Sleep(2 * time.Minute)
			names := memberNames(w.ensure(spec))
			assert.Len(t, names, 3)
			assert.ElementsMatch(t, names, w.machineNames())
			assert.Equal(t, tt.replaced, !slices.Contains(names, victim))
			assert.Equal(t, tt.replaced, slices.Contains(removed, victim))
		})
	}
}

func TestTheBrakeOnRepair(t *testing.T) {
	for _, tt := range []struct {
		size, stopped int
		paused        bool
	}{{1, 1, false}, {2, 1, false}, {2, 2, true}, {5, 2, true}, {6, 2, false}, {9, 4, true}} {
		run(t, fmt.Sprintf("%d of %d", tt.stopped, tt.size), func(t *testing.T, w *world) {
			spec := repaired(tt.size)
			stopped := memberNames(w.ensure(spec))[:tt.stopped]
			w.setState(provider.StateStopped, stopped...)
			w.ensure(spec)
			time.Sleep(repairAfter)
			group := w.ensure(spec)
			assert.Equal(t, tt.paused, group.Status.RepairPaused)
			for _, name := range stopped {
				assert.Equal(t, tt.paused, slices.Contains(w.machineNames(), name))
			}
		})
	}
}

func TestARepairLastsUntilTheNewMemberRuns(t *testing.T) {
	for _, tt := range []struct{ maxAtOnce, surge int }{{1, 1}, {2, 1}, {2, 0}} {
		run(t, fmt.Sprintf("%+v", tt), func(t *testing.T, w *world) {
			spec := repaired(9)
			spec.Repair.MaxAtOnce = tt.maxAtOnce
			spec.Rollout = provider.Rollout{MaxSurge: &tt.surge, MaxUnavailable: 1}
			w.failHealthy(errNotReady, memberNames(w.ensure(spec))[:3]...)
			w.runShort(provider.ErrOutOfCapacity, ofEverything)
			w.keepEnsuring(2*repairAfter, spec, func() {})
			assert.Len(t, w.machineNames(), 9-tt.maxAtOnce)
		})
	}
}
