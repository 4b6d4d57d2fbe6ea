package gke_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

// These tests hold the provider to rules of GKE that its API's definition does not state.

var batchTaint = []provider.Taint{{Key: "batch", Effect: provider.TaintNoSchedule}}

func gpus(count int) provider.Template {
	return provider.Template{MachineType: "n1-standard-4", Accelerators: []provider.Accelerator{{Type: "nvidia-tesla-t4", Count: count}}}
}

func outdated(g *provider.NodeGroup) int {
	return len(slices.DeleteFunc(slices.Clone(g.Status.Members), func(m provider.Member) bool { return !m.Outdated }))
}

func TestANewTemplateForRunningNodesOutdatesNone(t *testing.T) {
	type spec = provider.NodeGroupSpec
	for name, edit := range map[string]func(*spec){
		"taints":      func(s *spec) { s.Template.Taints = batchTaint },
		"node labels": func(s *spec) { s.Template.NodeLabels = map[string]string{"a": "b"} },
		"bounds":      func(s *spec) { s.Bounds = &provider.Bounds{Max: 9} },
		"tags":        func(s *spec) { s.Extensions = provider.Extend(gke.NodeGroupExtension{Tags: []string{"a"}}) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(3, zoneA)
				before := names(l.given(s))
				edit(&s)
				assert.Zero(t, outdated(l.given(s)))

				// Nor is a resize that failed taken for an upgrade to resume.
				l.SetCapacity("", "", 3)
				s.Size = new(4)
				for range 2 {
					_, err := l.groups.Ensure(t.Context(), s)
					require.ErrorIs(t, err, provider.ErrOutOfCapacity)
				}
				assert.Equal(t, []string{"setSize"}, l.writes())
				l.resize(provider.Resize{Size: 3})
				l.requests()

				assert.Subset(t, before, names(l.resize(provider.Resize{Size: 1})))
				assert.Equal(t, []string{"setSize"}, l.writes(), "GKE drains the nodes")
			})
		})
	}
}

func TestEveryKindOfFailedRollLeavesOutdatedNodesForGKEToDrain(t *testing.T) {
	type spec = provider.NodeGroupSpec
	with := func(e gke.NodeGroupExtension) func(*spec) { return func(s *spec) { s.Extensions = provider.Extend(e) } }
	for name, edit := range map[string]func(*spec){
		"disk":         func(s *spec) { s.Template.DiskGB = 50 },
		"image":        func(s *spec) { s.Template.Image = "UBUNTU_CONTAINERD" },
		"labels":       func(s *spec) { s.Template.Labels = map[string]string{"a": "b"} },
		"version":      with(gke.NodeGroupExtension{Version: "1.35"}),
		"GPU driver":   with(gke.NodeGroupExtension{GPUDriver: gke.GPUDriverLatest}),
		"run duration": with(gke.NodeGroupExtension{MaxRunDuration: provider.Duration(time.Hour)}),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(2, zoneA)
				s.Template = gpus(1)
				s.Extensions = provider.Extend(gke.NodeGroupExtension{Version: "1.34"})
				l.given(s)
				l.SetCapacity("", "", 2)
				edit(&s)
				_, err := l.groups.Ensure(t.Context(), s)
				require.ErrorIs(t, err, provider.ErrOutOfCapacity)
				time.Sleep(time.Minute)
				assert.Equal(t, 2, outdated(l.get()))
				assert.Equal(t, provider.MemberChanges{Of: 2, Replaces: 2, AtOnce: 1}, l.plan(s).Members)

				l.requests()
				_, _ = l.groups.Resize(t.Context(), "web", provider.Resize{Size: 1}) // The pool still shows its failure.
				assert.Equal(t, []string{"setSize"}, l.writes())
			})
		})
	}
}

func TestChangesThatNeedANewPool(t *testing.T) {
	spot := provider.Template{MachineType: "e2-small", Spot: true}
	for name, c := range map[string]struct{ from, to provider.Template }{
		"more GPUs":      {gpus(1), gpus(2)},
		"no longer spot": {spot, provider.Template{MachineType: "e2-small"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(1, zoneA)
				s.Template = c.from
				l.given(s)
				s.Template = c.to
				_, err := l.groups.Ensure(t.Context(), s)
				require.ErrorIs(t, err, provider.ErrNeedsReplace)
				assert.Empty(t, l.writes())

				got := l.ensure(s, provider.AllowReplace())
				assert.Equal(t, c.to.Accelerators, got.Spec.Template.Accelerators)
				assert.False(t, got.Status.Members[0].Spot)
			})
		})
	}
}

func TestTheBootDiskFollowsTheMachineType(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(1, zoneA)
		l.given(s)
		for _, c := range [][2]string{{"n4-standard-2", "hyperdisk-balanced"}, {"e2-small", "pd-balanced"}} {
			s.Template.MachineType = c[0]
			g := l.ensure(s)
			assert.Equal(t, c, [2]string{g.Status.Members[0].MachineType, g.Spec.Template.DiskType})
			l.requireSettled(s)
		}

		s.Template = provider.Template{MachineType: "n4-standard-2", DiskType: "pd-ssd"}
		_, err := l.groups.Ensure(t.Context(), s)
		requireInvalid(t, err, "template.diskType")
	})
}

func TestASliceOfSeveralHostsIsSizedAsAWhole(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(2, zoneA)
		s.Template = slice("2x2x2")
		l.given(s)
		assert.Empty(t, l.resize(provider.Resize{Zone: zoneA}).Status.Members)
		assert.Equal(t, []string{"resize"}, l.writes())

		l.SetCapacity("", "", 1)
		_, err := l.groups.Resize(t.Context(), "web", provider.Resize{Size: 2})
		require.ErrorIs(t, err, provider.ErrOutOfCapacity)
		assert.Empty(t, l.resize(provider.Resize{}).Status.Members)
		assert.Equal(t, []string{"setSize", "setSize"}, l.writes())
	})
}

func TestFlexStart(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		flex := func(t provider.Template, autoRepair *bool) provider.NodeGroupSpec {
			t.MachineType = "g2-standard-4"
			return provider.NodeGroupSpec{Name: "web", Template: t, Extensions: provider.Extend(gke.NodeGroupExtension{
				FlexStart: true, AutoRepair: autoRepair, Autoscaling: &gke.Autoscaling{Enabled: true, Max: 3},
			})}
		}
		for field, s := range map[string]provider.NodeGroupSpec{
			"template.spot":             flex(provider.Template{Spot: true}, nil),
			"template.reservation":      flex(provider.Template{Reservation: &provider.Reservation{Name: "r"}}, nil),
			"extensions.gke.autoRepair": flex(provider.Template{}, new(true)),
		} {
			_, err := l.groups.Ensure(t.Context(), s)
			requireInvalid(t, err, field)
		}
		assert.Empty(t, l.writes())

		l.ensure(flex(provider.Template{}, nil))
		assert.Equal(t, "NO_RESERVATION", l.pool().Config.ReservationAffinity.ConsumeReservationType)
		assert.False(t, l.pool().Management.AutoRepair)
		l.requireSettled(flex(provider.Template{}, nil))
	})
}

func TestABlueGreenPoolStaysSo(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(2, zoneA)
		l.given(s)
		l.behindOurBack(l.outside.Update(webPath, &container.UpdateNodePoolRequest{UpgradeSettings: &container.UpgradeSettings{Strategy: "BLUE_GREEN"}}).Do())
		s.Template.MachineType = "e2-medium"
		assert.Equal(t, provider.MemberChanges{Of: 2, Replaces: 2, AtOnce: 2}, l.plan(s).Members)

		s.Rollout.MaxSurge = new(2)
		_, err := l.groups.Ensure(t.Context(), s)
		require.ErrorIs(t, err, provider.ErrUnsupported)
		assert.Equal(t, "rollout.maxSurge", provider.AsError(err).Field)
		assert.Empty(t, l.writes())
	})
}

func TestEndpointsFollowAnUpgrade(t *testing.T) {
	run(t, gketest.Config{Delays: gketest.Delays{Boot: 2 * time.Minute, Shutdown: time.Minute}}, func(t *testing.T, l *lab) {
		s := web(3, zoneA)
		l.given(s)
		_, err := l.client.LoadBalancers.Ensure(t.Context(), provider.LoadBalancerSpec{
			Name: "front", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
			Extensions: provider.Extend(gke.LoadBalancerExtension{EndpointGroups: true}),
		})
		require.NoError(t, err)
		s.Template.MachineType = "e2-medium"
		for err = provider.ErrInProgress; err != nil; time.Sleep(10 * time.Second) {
			require.ErrorIs(t, err, provider.ErrInProgress)
			_, err = l.groups.Ensure(t.Context(), s, provider.NoWait())
			lb, readErr := l.client.LoadBalancers.Get(t.Context(), "front")
			require.NoError(t, readErr)
			assert.GreaterOrEqual(t, len(lb.Status.Listeners[0].Backends), 2)
		}
	})
}

func TestAPoolBehindALoadBalancerWithTheTrafficFields(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(1, zoneA)
		s.Rollout.ProgressDeadline = provider.Duration(5 * time.Minute)
		old := names(l.given(s))
		front := provider.LoadBalancerSpec{
			Name: "front", Listeners: []provider.Listener{{Port: 80, HealthCheck: &provider.HealthCheck{}}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
			OpenFirewall: true, WarmUp: provider.Duration(time.Minute), Drain: provider.Duration(20 * time.Second),
		}
		plan, err := l.client.LoadBalancers.Plan(t.Context(), front)
		require.NoError(t, err)
		require.Len(t, plan.Warnings, 1)
		assert.Contains(t, plan.Warnings[0], "do not wait for warmUp")
		lb, err := l.client.LoadBalancers.Ensure(t.Context(), front)
		require.NoError(t, err)
		assert.Equal(t, provider.Healthy, lb.Status.Listeners[0].Backends[0].Health)

		l.SetHealth(func(r gketest.Resource) bool { return r.Name == old[0] })
		_, err = l.groups.ReplaceMembers(t.Context(), "web", old)
		require.ErrorContains(t, err, "reports unhealthy")
		assert.Contains(t, names(l.get()), old[0])

		l.SetHealth(nil)
		g, err := l.groups.Reconcile(t.Context(), "web")
		require.NoError(t, err)
		assert.NotContains(t, names(g), old[0])
	})
}
