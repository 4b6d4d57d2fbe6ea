package groups_test

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// flexible is a group of small spot machines that can also run medium ones, and then small ones on demand.
func flexible(size int) provider.NodeGroupSpec {
	spec := web(size)
	spec.Template.Spot = true
	spec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "medium"}, {Spot: new(false)}}}
	return spec
}

type shortage func(provider.InstanceSpec) bool

func ofType(name string) shortage {
	return func(s provider.InstanceSpec) bool { return s.Template.MachineType == name }
}

func ofSpot(s provider.InstanceSpec) bool { return s.Template.Spot }

func ofEverything(provider.InstanceSpec) bool { return true }

// runShort has the cloud refuse some creates in the reply, and forgets those that were sent so far.
func (w *world) runShort(code provider.Code, of shortage) {
	w.launches = nil
	w.refuse = func(_ context.Context, s provider.InstanceSpec) error {
		if of(s) {
			return provider.Errorf(code, "no %s left", s.Template.MachineType)
		}
		return nil
	}
}

func (w *world) launched(of shortage) int {
	return len(slices.DeleteFunc(slices.Clone(w.launches), func(s provider.InstanceSpec) bool { return !of(s) }))
}

func choices(g *provider.NodeGroup) (all []int) {
	for _, m := range g.Status.Members {
		all = append(all, m.Choice)
	}
	return all
}

func zoneSizes(g *provider.NodeGroup) map[string]int {
	sizes := map[string]int{}
	for _, z := range g.Status.Zones {
		sizes[z.Name] = z.TargetSize
	}
	return sizes
}

func TestAMemberTakesTheFirstChoiceWithRoom(t *testing.T) {
	for _, tt := range []struct {
		name        string
		code        provider.Code
		short       shortage
		choice      int
		machineType string
		spot        bool
	}{
		{"there is room", provider.ErrOutOfCapacity, ofType("none"), 0, "small", true},
		{"a type is sold out", provider.ErrOutOfCapacity, ofType("small"), 1, "medium", true},
		{"spot is sold out", provider.ErrOutOfCapacity, ofSpot, 2, "small", false},
		{"the quota for spot is used up", provider.ErrQuotaExceeded, ofSpot, 2, "small", false},
	} {
		run(t, tt.name, func(t *testing.T, w *world) {
			w.runShort(tt.code, tt.short)
			group := w.ensure(flexible(3))
			require.Len(t, group.Status.Members, 3)
			for _, m := range group.Status.Members {
				assert.Equal(t, tt.choice, m.Choice)
				assert.Equal(t, tt.machineType, m.MachineType)
				assert.Equal(t, tt.spot, m.Spot)
				assert.False(t, m.Outdated)
			}
			assert.Len(t, w.machineNames(), 3)
		})
	}
}

func TestFallbackUnderNoWait(t *testing.T) {
	for name, process := range processes {
		run(t, name, func(t *testing.T, w *world) {
			w.runShort(provider.ErrOutOfCapacity, ofSpot)
			w.keepEnsuring(2*time.Minute, flexible(3), process(w))
			assert.Len(t, w.machineNames(), 3)
			assert.Equal(t, 1, w.launched(ofType("medium")))
		})
	}
}

func TestOtherFailuresMoveNobodyOn(t *testing.T) {
	run(t, "failed", func(t *testing.T, w *world) {
		w.runShort(provider.ErrFailed, ofType("small"))
		_, err := w.groups.Ensure(t.Context(), flexible(1))
		assert.ErrorIs(t, err, provider.ErrFailed)
		assert.Zero(t, w.launched(ofType("medium")))
	})
}

func TestEveryChoiceFails(t *testing.T) {
	run(t, "with each cause, and then backs off", func(t *testing.T, w *world) {
		w.runShort(provider.ErrOutOfCapacity, ofEverything)
		_, err := w.groups.Ensure(t.Context(), flexible(2))
		assert.ErrorIs(t, err, provider.ErrOutOfCapacity)
		assert.ErrorContains(t, err, "choice 0 (small, spot): no small left; choice 1 (medium, spot): no medium left; choice 2 (small): no small left")

		w.launches = nil
		w.keepEnsuring(30*time.Minute, flexible(2), func() {})
		assert.Less(t, len(w.launches), 3*15, "one launch for each choice in each round")

		w.refuse = nil
		time.Sleep(6 * time.Minute)
		assert.Equal(t, []int{0, 0}, choices(w.ensure(flexible(2))))
	})
}

func TestSlowFailuresStillReachTheLastChoice(t *testing.T) {
	images := []string{"base", "a", "b", "c", "d", "e", "f", "g"}
	runOn(t, "eight of a minute each", mock.Config{Images: images}, func(t *testing.T, w *world) {
		spec := web(1)
		spec.Fallback = &provider.Fallback{}
		for _, image := range images[1:] {
			spec.Fallback.Alternatives = append(spec.Fallback.Alternatives, provider.Alternative{Image: image})
		}
		spec.Fallback.Alternatives = append(spec.Fallback.Alternatives, provider.Alternative{MachineType: "medium"})
		w.refuse = func(ctx context.Context, s provider.InstanceSpec) error {
			if s.Template.MachineType == "medium" {
				return nil
			}
			return cmp.Or(retry.Sleep(ctx, time.Minute), error(provider.ErrOutOfCapacity))
		}
		assert.Equal(t, []int{8}, choices(w.ensure(spec)))
		assert.Len(t, w.launches, 9)
	})
}

func TestADeadChoiceCostsOneLaunch(t *testing.T) {
	run(t, "for 100 members, and none after a restart", func(t *testing.T, w *world) {
		w.runShort(provider.ErrOutOfCapacity, ofSpot)
		w.ensure(flexible(100))
		assert.Equal(t, 1, w.launched(ofType("medium")))
		assert.Less(t, w.launched(ofSpot), 30, "the first burst")

		w.launches = nil
		w.restart()
		w.ensure(flexible(110))
		assert.Zero(t, w.launched(ofSpot))

		time.Sleep(6 * time.Minute)
		w.ensure(flexible(150))
		assert.Equal(t, 2, w.launched(ofSpot), "when the rests end, one member tries each")
	})
}

func TestOtherZones(t *testing.T) {
	spilling := func(size int) provider.NodeGroupSpec {
		spec := flexible(size)
		spec.Zones = []string{"az1", "az2"}
		spec.Fallback.OtherZones = true
		return spec
	}
	for name, config := range map[string]mock.Config{
		"failed machines": {}, "refusals in the reply": {RefuseInReply: true}, "failed operations": {CreateByOperation: true},
	} {
		runOn(t, "come before the next choice, with "+name, config, func(t *testing.T, w *world) {
			w.SetCapacity("az1", 1)
			group := w.ensure(spilling(6))
			assert.Equal(t, map[string]int{"az1": 1, "az2": 5}, zoneSizes(group))
			assert.Equal(t, make([]int, 6), choices(group))
			assert.Len(t, w.machineNames(), 6)

			w.ResetRequests()
			w.ensure(spilling(6))
			assert.Empty(t, w.Writes())
		})
	}
	run(t, "give way to a resize of one zone", func(t *testing.T, w *world) {
		w.ensure(spilling(2))
		w.SetCapacity("az1", 1)
		_, err := w.groups.Resize(t.Context(), "web", provider.Resize{Zone: "az1", Size: 3}, provider.UntilAccepted())
		require.NoError(t, err)
		group, err := w.groups.Ensure(t.Context(), spilling(4))
		assert.ErrorIs(t, err, provider.ErrOutOfCapacity)
		assert.Equal(t, map[string]int{"az1": 3, "az2": 1}, zoneSizes(group))
	})
	run(t, "are not used unless asked for", func(t *testing.T, w *world) {
		w.SetCapacity("az1", 0)
		spec := spilling(2)
		spec.Fallback.OtherZones = false
		group, err := w.groups.Ensure(t.Context(), spec)
		assert.ErrorIs(t, err, provider.ErrOutOfCapacity)
		assert.Equal(t, map[string]int{"az1": 1, "az2": 1}, zoneSizes(group))
	})
}

func TestEditingTheAlternatives(t *testing.T) {
	for _, tt := range []struct {
		name string
		edit func(*provider.NodeGroupSpec)
		// want are the choices afterwards of the members, of which the second ran "medium".
		want     []int
		launches int
	}{
		{"adding one rolls nothing", func(s *provider.NodeGroupSpec) {
			s.Fallback.Alternatives = slices.Insert(s.Fallback.Alternatives, 0, provider.Alternative{Image: "debian-12"})
		}, []int{0, 2}, 0},
		{"nor does reordering", func(s *provider.NodeGroupSpec) { slices.Reverse(s.Fallback.Alternatives) }, []int{0, 2}, 0},
		{"removing one rolls its members", func(s *provider.NodeGroupSpec) { s.Fallback = nil }, []int{0, 0}, 1},
	} {
		run(t, tt.name, func(t *testing.T, w *world) {
			plain := flexible(1)
			plain.Fallback = nil
			w.ensure(plain)
			assert.JSONEq(t, "1", string(w.recordFields()["format"]))
			w.runShort(provider.ErrOutOfCapacity, ofType("small"))
			spec := flexible(2)
			w.ensure(spec)
			assert.JSONEq(t, "2", string(w.recordFields()["format"]))

			w.runShort(provider.ErrOutOfCapacity, ofType("none"))
			tt.edit(&spec)
			assert.Equal(t, tt.want, choices(w.ensure(spec)))
			assert.Len(t, w.launches, tt.launches)
		})
	}
}

func TestEveryChoiceIsCheckedBeforeTheFirstWrite(t *testing.T) {
	run(t, "an unknown type", func(t *testing.T, w *world) {
		spec := flexible(1)
		spec.Fallback.Alternatives[1].MachineType = "absent"
		_, err := w.groups.Ensure(t.Context(), spec)
		assert.ErrorIs(t, err, provider.ErrInvalid)
		assert.Equal(t, "fallback.alternatives[1].machineType", provider.AsError(err).Field)
		assert.Empty(t, w.store.records)
	})
}

func TestReturningToABetterChoice(t *testing.T) {
	// onDemand runs a test on three members that have had to take the last choice.
	onDemand := func(name string, f func(*testing.T, *world, provider.NodeGroupSpec)) {
		run(t, name, func(t *testing.T, w *world) {
			spec := flexible(3)
			spec.Fallback.ReturnAfter = provider.Duration(30 * time.Minute)
			spec.Rollout = provider.Rollout{MaxSurge: new(0), MaxUnavailable: 2}
			w.runShort(provider.ErrOutOfCapacity, ofSpot)
			w.ensure(spec)
			f(t, w, spec)
		})
	}
	onDemand("waits for its time", func(t *testing.T, w *world, spec provider.NodeGroupSpec) {
		w.refuse = nil
		time.Sleep(20 * time.Minute)
		assert.Equal(t, []int{2, 2, 2}, choices(w.ensure(spec)))
	})
	onDemand("takes one member at a time, new before old", func(t *testing.T, w *world, spec provider.NodeGroupSpec) {
		w.refuse = nil
		var counts []int
		w.options.BeforeRemove = func(context.Context, string, provider.Member) error {
			counts = append(counts, len(w.machineNames()))
			return nil
		}
		w.restart()
		time.Sleep(time.Hour)
		assert.Equal(t, []int{0, 0, 0}, choices(w.ensure(spec)))
		assert.Equal(t, []int{4}, slices.Compact(counts))
	})
	onDemand("settles for the second best", func(t *testing.T, w *world, spec provider.NodeGroupSpec) {
		w.runShort(provider.ErrOutOfCapacity, ofType("small"))
		time.Sleep(time.Hour)
		assert.Equal(t, []int{1, 1, 1}, choices(w.ensure(spec)))
	})
	for _, code := range []provider.Code{provider.ErrOutOfCapacity, provider.ErrFailed} {
		onDemand("deletes nobody and is no error if it is "+string(code), func(t *testing.T, w *world, spec provider.NodeGroupSpec) {
			before := w.machineNames()
			w.runShort(code, ofSpot)
			time.Sleep(time.Hour)
			assert.ElementsMatch(t, before, memberNames(w.ensure(spec)))
			assert.Equal(t, before, w.machineNames())
			w.ensure(spec)
			assert.Len(t, w.launches, 2)
		})
	}
}

func TestAReclaimedSpotMachineRestsItsChoice(t *testing.T) {
	run(t, "removed", func(t *testing.T, w *world) {
		name := w.ensure(flexible(1)).Status.Members[0].Name
		time.Sleep(time.Hour)
		require.NoError(t, w.Remove(provider.KindInstance, name))
		assert.Equal(t, []int{1}, choices(w.ensure(flexible(1))))
	})
}
