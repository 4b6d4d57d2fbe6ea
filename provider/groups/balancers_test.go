package groups_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestAZoneThatIsDown(t *testing.T) {
	for who, process := range processes {
		run(t, who, func(t *testing.T, w *world) {
			before := memberNames(w.ensure(spread(4)))
			w.ensure(provider.NodeGroupSpec{Name: "api", Size: new(1), Zones: []string{"az2"}, Template: web().Template})
			w.ensureBalancer(balancer("front", "web"))
			time.Sleep(time.Hour)
			w.misread(misreads{unreachable: inZone("az1")})
			process(w)()

			found, err := w.groups.List(t.Context(), provider.NoWait())
			assert.ErrorIs(t, err, provider.ErrUnavailable)
			assert.Len(t, found, 2)
			_, err = w.client.LoadBalancers.Ensure(t.Context(), balancer("front", "web"))
			assert.ErrorIs(t, err, provider.ErrUnavailable)
			_, err = w.groups.Resize(t.Context(), "web", provider.Resize{Zone: "az2", Size: 4})
			assert.ErrorIs(t, err, provider.ErrUnavailable)

			assert.Len(t, w.backends("front"), 6, "the other zone has grown")
			assert.Subset(t, w.backends("front"), before)
			assert.Len(t, w.machineNames(), 7)
			assert.Zero(t, w.count(mock.DeleteInstance))
		})
	}
}

func TestANamedBackendThatCannotBeReadStays(t *testing.T) {
	for name, wrong := range map[string]misreads{
		"lists lack it":    {unlisted: named("db")},
		"its zone is down": {unreachable: named("db")},
	} {
		for _, spelling := range []string{"name", "provider ID"} {
			for who, process := range processes {
				run(t, name+"/by "+spelling+"/"+who, func(t *testing.T, w *world) {
					ref, err := w.AddInstance(provider.InstanceSpec{Name: "db"})
					require.NoError(t, err)
					if spelling == "name" {
						ref = "db"
					}
					w.ensure(web(1))
					spec := balancer("front", "web")
					spec.Backends.Instances = []string{ref}
					w.ensureBalancer(spec)

					w.misread(wrong)
					process(w)()
					grown := memberNames(w.ensure(web(2)))
					_, _ = w.client.LoadBalancers.Ensure(t.Context(), spec) // It may say that it could not check.
					assert.ElementsMatch(t, append(grown, "db"), w.backends("front"))
					lb, err := w.client.LoadBalancers.Get(t.Context(), "front")
					require.NoError(t, err)
					assert.Equal(t, []string{ref}, lb.Spec.Backends.Instances)
				})
			}
		}
	}
}

func TestNamedBackendsCostWhatTheyNumber(t *testing.T) {
	run(t, "in a large project", func(t *testing.T, w *world) {
		spec := balancer("front")
		for i := range 2000 {
			name := fmt.Sprint("node-", i)
			_, err := w.AddInstance(provider.InstanceSpec{Name: name})
			require.NoError(t, err)
			if i%400 == 0 {
				spec.Backends.Instances = append(spec.Backends.Instances, name)
			}
		}
		w.ensureBalancer(spec)
		for who, process := range processes {
			process(w)()
			w.listed.Store(0)
			w.ResetRequests()
			w.ensureBalancer(spec)
			assert.Less(t, w.listed.Load(), int64(100), who)
			assert.Less(t, len(w.Requests()), 15, who)
		}
	})
}

func TestALockedLoadBalancer(t *testing.T) {
	locked := func(name string, f func(*testing.T, *world)) {
		run(t, name, func(t *testing.T, w *world) {
			w.ensure(web(2))
			w.ensureBalancer(balancer("broken", "web"))
			w.ensureBalancer(balancer("front", "web"))
			w.misread(misreads{lockedBalancer: "broken"})
			f(t, w)
		})
	}
	locked("does not fail growth", func(t *testing.T, w *world) {
		var warnings []string
		group := w.ensure(web(4), provider.OnEvent(func(e provider.Event) {
			if e.Err != nil {
				warnings = append(warnings, e.Message)
			}
		}))
		assert.ElementsMatch(t, memberNames(group), w.backends("front"))
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], `load balancer "broken"`)
	})
	for name, remove := range map[string]func(*world, ...provider.CallOption) error{
		"a shrink": func(w *world, opts ...provider.CallOption) error {
			_, err := w.groups.Ensure(w.Context(), web(1), opts...)
			return err
		},
		"a roll": func(w *world, opts ...provider.CallOption) error {
			spec := web(2)
			spec.Template.MachineType = "medium"
			_, err := w.groups.Ensure(w.Context(), spec, opts...)
			return err
		},
		"a deletion": func(w *world, opts ...provider.CallOption) error { return w.groups.Delete(w.Context(), "web", opts...) },
	} {
		locked("holds "+name, func(t *testing.T, w *world) {
			assert.ErrorContains(t, remove(w), "IgnoreLoadBalancers")
			assert.Zero(t, w.count(mock.DeleteInstance))
			require.NoError(t, remove(w, provider.IgnoreLoadBalancers()))
			assert.NotZero(t, w.count(mock.DeleteInstance))
			assert.ElementsMatch(t, w.machineNames(), w.backends("front"), "the sound one is kept in step")
		})
	}
}

func TestTheLoadBalancerServiceIsDown(t *testing.T) {
	run(t, "a group that lately had none can shrink", func(t *testing.T, w *world) {
		w.ensure(web(2))
		w.Inject(mock.Fault{Op: mock.ListLoadBalancers})
		w.ensure(web(1))
		assert.Len(t, w.machineNames(), 1)
	})
	for who, process := range processes {
		run(t, "one that has one must be told to/"+who, func(t *testing.T, w *world) {
			w.ensure(web(2))
			w.ensureBalancer(balancer("front", "web"))
			w.Inject(mock.Fault{Op: mock.ListLoadBalancers})
			process(w)()
			_, err := w.groups.Ensure(t.Context(), web(1))
			assert.ErrorIs(t, err, provider.ErrUnavailable)
			assert.ErrorContains(t, err, "IgnoreLoadBalancers")
			assert.Len(t, w.machineNames(), 2)
			w.ensure(web(1), provider.IgnoreLoadBalancers())
			assert.Len(t, w.machineNames(), 1)
		})
	}
}

func TestAStuckDrainHoldsOnlyItsMember(t *testing.T) {
	for name, answer := range map[string]error{"not yet": provider.ErrInProgress, "an error": provider.ErrPermissionDenied} {
		run(t, name, func(t *testing.T, w *world) {
			names := memberNames(w.ensure(web(3)))
			w.ensureBalancer(balancer("front", "web"))
			w.options.BeforeRemove = func(_ context.Context, _ string, m provider.Member) error {
				if m.Name == names[0] {
					return answer
				}
				return nil
			}
			_, err := w.restart().NodeGroups.RemoveMembers(t.Context(), "web", names[:2], provider.UntilAccepted())
			require.NoError(t, err)

			w.keepEnsuring(20*time.Second, web(11), func() {})
			assert.Len(t, w.machineNames(), 12)
			assert.ElementsMatch(t, w.machineNames(), w.backends("front"))
			assert.Contains(t, w.machineNames(), names[0])
			assert.NotContains(t, w.machineNames(), names[1])
		})
	}
}

func TestManyLoadBalancersUnderAShortContext(t *testing.T) {
	const count = 100
	for name, size := range map[string]int{"growth": 3, "a shrink": 1} {
		runOn(t, name, mock.Config{Latency: 500 * time.Millisecond}, func(t *testing.T, w *world) {
			w.ensure(web(2))
			for i := range count {
				w.ensureBalancer(balancer(fmt.Sprint("front-", i), "web"))
			}
			w.ResetRequests()
			calls := 0
			for err := error(provider.ErrInProgress); err != nil; calls++ {
				require.Less(t, calls, 10, "repeating the call does not end: %v", err)
				_, err = w.groups.Ensure(w.within(6*time.Second), web(size))
			}
			assert.Greater(t, calls, 1)
			assert.Equal(t, count, w.count(mock.UpdateLoadBalancer))
			assert.ElementsMatch(t, w.machineNames(), w.backends(fmt.Sprint("front-", count-1)))
		})
	}
}

func TestALongLivedClientRepairsALoadBalancer(t *testing.T) {
	run(t, "within ten minutes", func(t *testing.T, w *world) {
		w.ensure(web(1))
		w.ensureBalancer(balancer("front", "web"))
		names := memberNames(w.ensure(web(2)))
		for _, groups := range [][]string{nil, {"web"}} {
			require.NoError(t, w.EditLoadBalancer("front", func(s *provider.LoadBalancerSpec) { s.Backends.NodeGroups = groups }))
		}
		require.Empty(t, w.backends("front"))
		plan, err := w.groups.Plan(t.Context(), web(2))
		require.NoError(t, err)
		assert.Equal(t, provider.ActionUpdate, plan.Action)

		w.keepEnsuring(10*time.Minute, web(2), func() {})
		assert.ElementsMatch(t, names, w.backends("front"))
	})
}

func TestAStaleReadDeletesNoBackend(t *testing.T) {
	run(t, "from before the member joined", func(t *testing.T, w *world) {
		old := memberNames(w.ensure(web(1)))
		w.ensureBalancer(balancer("front", "web"))
		stale, err := w.Cloud.LoadBalancers().Read(t.Context(), provider.ReadRequest{Owner: "test", Name: "front"})
		require.NoError(t, err)
		w.ensure(web(2))

		w.misread(misreads{staleBalancer: stale})
		_, err = w.groups.Ensure(w.within(3*time.Second), web(1))
		require.ErrorIs(t, err, provider.ErrInProgress)
		assert.Zero(t, w.count(mock.DeleteInstance))

		w.misread(misreads{})
		w.ensure(web(1))
		assert.Equal(t, old, w.backends("front"))
	})
	run(t, "from before the member left", func(t *testing.T, w *world) {
		names := memberNames(w.ensure(web(2)))
		w.ensureBalancer(balancer("front", "web"))
		stale, err := w.Cloud.LoadBalancers().Read(t.Context(), provider.ReadRequest{Owner: "test", Name: "front"})
		require.NoError(t, err)
		w.Inject(mock.Fault{Op: mock.DeleteInstance, Err: provider.ErrPermissionDenied})
		_, err = w.groups.RemoveMembers(t.Context(), "web", names[:1])
		require.ErrorIs(t, err, provider.ErrPermissionDenied)

		// The mock refuses a write that rests on a stale read, so the test looks at what the driver is told.
		spy := &targetSpy{LoadBalancerView: stale}
		w.misread(misreads{staleBalancer: spy})
		_, _ = w.client.LoadBalancers.Ensure(t.Context(), balancer("front", "web"), provider.NoWait())
		assert.Equal(t, names[1:], slices.Compact(spy.names))
	})
}

// targetSpy notes the machines that a load balancer is told to have or to keep.
type targetSpy struct {
	provider.LoadBalancerView
	names []string
}

func (s *targetSpy) Next(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	targets, err := goal.Targets(ctx)
	if err != nil {
		return provider.Step{}, err
	}
	for _, target := range targets.Instances {
		s.names = append(s.names, target.Name)
	}
	return s.LoadBalancerView.Next(ctx, goal)
}
