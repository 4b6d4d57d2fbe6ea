package groups_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestAVanishedMachineIsTakenBack(t *testing.T) {
	for _, vanished := range []int{1, 3} {
		for who, process := range processes {
			run(t, fmt.Sprint(vanished, " of 3/", who), func(t *testing.T, w *world) {
				before := w.ensure(web(3))
				w.ensureBalancer(balancer("front", "web"))
				time.Sleep(time.Hour)
				w.misread(misreads{denied: named(memberNames(before)[:vanished]...)})
				w.ensure(web(3))
				require.Len(t, w.machineNames(), 3+vanished)

				w.misread(misreads{})
				process(w)()
				orphans, err := w.client.Orphans(t.Context())
				require.NoError(t, err)
				assert.Empty(t, orphans)
				after := w.ensure(web())
				assert.ElementsMatch(t, machines(before), machines(after), "the newer machines go")
				assert.Equal(t, 3, after.Status.TargetSize)
				assert.ElementsMatch(t, memberNames(before), w.machineNames())
				assert.ElementsMatch(t, memberNames(before), w.backends("front"))
			})
		}
	}
	run(t, "unless it was removed meanwhile", func(t *testing.T, w *world) {
		names := memberNames(w.ensure(web(2)))
		time.Sleep(time.Hour)
		w.misread(misreads{denied: named(names[0])})
		_, err := w.groups.RemoveMembers(t.Context(), "web", names[:1])
		require.NoError(t, err)
		w.misread(misreads{})
		assert.Equal(t, 1, w.ensure(web()).Status.TargetSize)
		assert.Equal(t, names[1:], w.machineNames())
	})
}

// addTwin creates another machine with the name and marks of a member's.
func (w *world) addTwin(m provider.Member) (providerID string) {
	driver := w.Cloud.Instances()
	in, err := driver.Get(w.Context(), provider.GetRequest{ProviderID: m.ProviderID})
	require.NoError(w.T, err)
	step, err := driver.Next(w.Context(), provider.InstanceGoal{
		Marks: in.Marks, Name: m.Name, Membership: in.Status.Membership, Spec: &in.Spec, Created: func(id string) { providerID = id },
	})
	require.NoError(w.T, err)
	_, err = step.Writes[0][0].Do(w.Context())
	require.NoError(w.T, err)
	time.Sleep(time.Minute)
	return providerID
}

func TestATwinPassesBeforeRemove(t *testing.T) {
	for name, call := range map[string]func(context.Context, *world) error{
		"Ensure": func(ctx context.Context, w *world) error {
			_, err := w.groups.Ensure(ctx, web(1))
			return err
		},
		"Sweep": func(ctx context.Context, w *world) error {
			_, err := w.client.Sweep(ctx, 0)
			return err
		},
	} {
		run(t, name, func(t *testing.T, w *world) {
			before := w.ensure(web(1))
			twin := w.addTwin(before.Status.Members[0])
			answer := error(provider.ErrInProgress)
			w.options.BeforeRemove = func(_ context.Context, group string, m provider.Member) error {
				assert.Equal(t, "web", group)
				assert.Equal(t, twin, m.ProviderID)
				return answer
			}
			w.restart()
			require.ErrorIs(t, call(w.within(time.Minute), w), provider.ErrInProgress)
			assert.Len(t, w.machineNames(), 2)

			answer = nil
			require.NoError(t, call(t.Context(), w))
			assert.Len(t, w.machineNames(), 1)
			assert.Equal(t, machines(before), machines(w.ensure(web(1))))
		})
	}
}

func TestAMemberThatHasRunNeedsASuccessor(t *testing.T) {
	for _, state := range []provider.State{provider.StateFailed, provider.StateStopped} {
		run(t, string(state), func(t *testing.T, w *world) {
			names := memberNames(w.ensure(web(4)))
			for _, name := range names {
				require.NoError(t, w.SetInstanceState(name, state))
			}
			spec := web(4)
			spec.Template.Labels = map[string]string{"tier": "web"}
			w.SetQuota(provider.KindInstance, 4)
			_, err := w.groups.Ensure(t.Context(), spec)
			require.ErrorIs(t, err, provider.ErrQuotaExceeded)
			assert.ElementsMatch(t, names, w.machineNames())

			w.SetQuota(provider.KindInstance, -1)
			time.Sleep(5 * time.Minute)
			assert.Equal(t, provider.StateRunning, w.ensure(spec).Status.State)
			assert.Equal(t, 4, w.count(mock.DeleteInstance))
		})
		run(t, string(state)+", unless it is named", func(t *testing.T, w *world) {
			names := memberNames(w.ensure(web(3)))
			require.NoError(t, w.SetInstanceState(names[0], state))
			w.SetQuota(provider.KindInstance, 3)
			group, err := w.groups.ReplaceMembers(t.Context(), "web", names[:1])
			require.NoError(t, err)
			assert.Len(t, group.Status.Members, 3)
			assert.NotContains(t, w.machineNames(), names[0])
		})
	}
}

func TestAPlanWarnsOfAStoppedMember(t *testing.T) {
	run(t, "and changes nothing", func(t *testing.T, w *world) {
		name := memberNames(w.ensure(web(2)))[0]
		require.NoError(t, w.SetInstanceState(name, provider.StateStopped))
		plan, err := w.groups.Plan(t.Context(), web(2))
		require.NoError(t, err)
		assert.Equal(t, provider.ActionNone, plan.Action)
		require.Len(t, plan.Warnings, 1)
		assert.Contains(t, plan.Warnings[0], name)
	})
}

func TestRemovalInMidRollCostsNoNewMember(t *testing.T) {
	for name, change := range map[string]func(*provider.NodeGroupSpec){
		"a new template": func(s *provider.NodeGroupSpec) { s.Template.MachineType = "medium" },
		"fewer zones":    func(s *provider.NodeGroupSpec) { s.Zones = []string{"az2"} },
	} {
		for seconds := 1; seconds < 12; seconds++ {
			run(t, fmt.Sprint(name, "/after ", seconds, "s"), func(t *testing.T, w *world) {
				spec := spread(6)
				w.ensure(spec)
				change(&spec)
				w.keepEnsuring(time.Duration(seconds)*time.Second, spec, func() {})
				group, err := w.groups.Get(t.Context(), "web")
				require.NoError(t, err)
				staying := slices.DeleteFunc(group.Status.Members, func(m provider.Member) bool { return m.Leaving })

				_, err = w.groups.RemoveMembers(t.Context(), "web", []string{staying[0].ID})
				require.NoError(t, err)
				after, err := w.groups.Reconcile(t.Context(), "web")
				require.NoError(t, err)
				for _, m := range staying[1:] {
					if m.State == provider.StateRunning && !m.Replacing {
						assert.Contains(t, machines(after), m.ProviderID)
					}
				}
				assert.Len(t, w.machineNames(), after.Status.TargetSize)
			})
		}
	}
}

func TestARollOfALargeGroup(t *testing.T) {
	const size = 80
	for name, meddle := range map[string]func(w *world, old, fresh string) error{
		"undisturbed":         func(*world, string, string) error { return nil },
		"an old member dies":  func(w *world, old, _ string) error { return w.Remove(provider.KindInstance, old) },
		"a new member dies":   func(w *world, _, fresh string) error { return w.Remove(provider.KindInstance, fresh) },
		"an old member fails": func(w *world, old, _ string) error { return w.SetInstanceState(old, provider.StateFailed) },
		"a new member loses a label": func(w *world, _, fresh string) error {
			return w.EditInstance(fresh, func(s *provider.InstanceSpec) { s.Template.Labels = nil })
		},
	} {
		run(t, name, func(t *testing.T, w *world) {
			old := memberNames(w.ensure(web(size)))
			spec := web(size)
			spec.Template.Labels = map[string]string{"tier": "web"}
			w.listed.Store(0)
			w.ResetRequests()

			var roll sync.WaitGroup
			roll.Go(func() {
				_, err := w.groups.Ensure(t.Context(), spec)
				assert.NoError(t, err)
			})
			time.Sleep(30 * time.Second)
			fresh := slices.DeleteFunc(w.machineNames(), func(name string) bool { return slices.Contains(old, name) })
			assert.NoError(t, meddle(w, old[size-1], fresh[0]))
			roll.Wait()

			assert.Less(t, w.listed.Load(), int64(size*size/4), "far less than one whole list for each member")
			assert.LessOrEqual(t, w.count(mock.CreateInstance), size+1)
			all, err := w.client.Instances.List(t.Context())
			require.NoError(t, err)
			require.Len(t, all, size)
			for _, in := range all {
				assert.Equal(t, provider.StateRunning, in.Status.State)
				assert.Equal(t, spec.Template.Labels, in.Status.Labels)
			}
		})
	}
}
