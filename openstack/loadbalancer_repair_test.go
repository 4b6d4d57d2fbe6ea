package openstack

import (
	"errors"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func TestAListenerThatOVNLeavesPendingIsFreed(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.group(groupSpec("web", 1))
		spec := checkedBalancer(80)
		w.balancer(spec)
		for _, c := range []struct {
			check *provider.HealthCheck
			write string
		}{
			{nil, "DELETE healthmonitors"},
			{&provider.HealthCheck{}, "POST healthmonitors"},
			{&provider.HealthCheck{Threshold: 5}, "PUT healthmonitors"},
		} {
			spec.Listeners[0].HealthCheck = c.check
			made := w.during(func() { requireServing(w, spec, w.balancer(spec), 1) })
			assert.Equal(w, []string{c.write, "PUT listeners"}, made.writes().outline())
		}
	})
}

func TestOVNGetsNoListenerBesideAMonitor(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.group(groupSpec("web", 1))
		serving := w.balancer(checkedBalancer(80, 81)).Status.Listeners[0]
		for _, ports := range [][]int{{80, 81, 82}, {80}, {80, 83}} {
			spec := checkedBalancer(ports...)
			lb := w.balancer(spec)
			requireServing(w, spec, lb, 1)
			assert.Equal(w, serving, lb.Status.Listeners[0])
			assert.Equal(w, len(ports), w.count(emu.KindHealthMonitor))
		}
	})
}

func TestAFailedListenerCostsNoOtherItsConnections(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		serving := w.balancer(checkedBalancer(80)).Status.Listeners[0]
		spec := checkedBalancer(80, 443)
		w.cloud.BreakNext(emu.KindListener)
		assert.Equal(w, []string{"POST listeners"}, w.during(func() {
			_, err := w.LoadBalancers.Ensure(w.ctx, spec)
			require.ErrorIs(w, err, provider.ErrFailed)
		}).writes().outline(), "a pool would clear the ERROR")

		time.Sleep(time.Minute)
		var lb *provider.LoadBalancer
		assert.Equal(w, []string{"PUT listeners", "DELETE listeners", "POST listeners", "POST pools", "POST healthmonitors", "PUT members"},
			w.during(func() { lb = w.balancer(spec) }).writes().outline())
		assert.Equal(w, serving, lb.Status.Listeners[0])
	})
}

func TestAPartThatServesIsMadeAgainOnlyWithLeave(t *testing.T) {
	for kind, collection := range map[emu.Kind]string{emu.KindListener: "listeners", emu.KindPool: "pools"} {
		t.Run(collection, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.group(groupSpec("web", 1))
				spec := checkedBalancer(80)
				w.balancer(spec)
				id := w.cloud.Inventory(kind)[0].ID
				w.cloud.Break(id)
				w.cloud.Inject(emu.Fault{Method: http.MethodPut, Path: "/lbaas/" + collection + "/" + id, After: true, Do: func(emu.Request) { w.cloud.Break(id) }})

				time.Sleep(time.Minute)
				assert.Equal(w, []string{"PUT " + collection}, w.during(func() {
					_, err := w.LoadBalancers.Ensure(w.ctx, spec)
					assert.ErrorIs(w, err, provider.ErrFailed)
					assert.ErrorIs(w, err, provider.ErrNeedsReplace)
				}).writes().outline())

				time.Sleep(time.Minute)
				requireServing(w, spec, w.balancer(spec, provider.AllowReplace()), 1)
				assert.NotEqual(w, id, w.cloud.Inventory(kind)[0].ID)
			})
		})
	}
}

// ensureWithoutWaiting calls Ensure as a controller does, until it is done.
func (w *world) ensureWithoutWaiting(spec provider.LoadBalancerSpec, opts ...provider.CallOption) *provider.LoadBalancer {
	w.Helper()
	for range 20 {
		time.Sleep(time.Minute)
		lb, err := w.LoadBalancers.Ensure(w.ctx, spec, append(opts, provider.NoWait())...)
		if _, again := provider.RetryAfter(err); !again {
			require.NoError(w, err)
			return lb
		}
	}
	w.Fatal("it never finished")
	return nil
}

func TestAPoolMadeAgainUnderNoWaitKeepsBackendsManagedElsewhere(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 2))
		spec := checkedBalancer(80)
		id := w.balancer(spec).Status.Listeners[0].PoolID
		w.cloud.Break(id)
		w.cloud.Inject(emu.Fault{Method: http.MethodPut, Path: "/lbaas/pools/" + id, After: true, Do: func(emu.Request) { w.cloud.Break(id) }})

		spec.Backends = nil
		lb := w.ensureWithoutWaiting(spec, provider.AllowReplace())
		requireServing(w, spec, lb, 2)
		assert.NotEqual(w, id, lb.Status.Listeners[0].PoolID)
	})
}

func TestAPoolMendedUnderNoWaitGetsItsMembersAgain(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.group(groupSpec("web", 2))
		spec := checkedBalancer(80)
		id := w.balancer(spec).Status.Listeners[0].PoolID
		for range 2 { // A later failure is met in the same way.
			w.cloud.Break(id)
			assert.Equal(w, []string{"PUT pools", "PUT members"}, w.during(func() { w.ensureWithoutWaiting(spec) }).writes().outline())
		}
	})
}

func TestALoadBalancerInErrorHoldsRemovalsButNotGrowth(t *testing.T) {
	for _, kind := range []emu.Kind{emu.KindLoadBalancer, emu.KindListener, emu.KindPool} {
		t.Run(string(kind), func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.group(groupSpec("web", 2))
				w.balancer(checkedBalancer(80))
				w.cloud.Break(w.cloud.Inventory(kind)[0].ID)
				w.restart()
				_, err := w.NodeGroups.Resize(w.ctx, "web", provider.Resize{Size: 3})
				require.NoError(w, err)

				_, err = w.NodeGroups.Resize(w.ctx, "web", provider.Resize{Size: 1})
				require.ErrorContains(w, err, "IgnoreLoadBalancers")
				assert.Equal(w, 3, w.count(emu.KindServer))
			})
		})
	}
}

func TestARollHeedsOctaviasHealthChecks(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		spec := groupSpec("web", 2)
		w.group(spec)
		old := w.serverIDs()
		w.balancer(checkedBalancer(80))
		next := netip.MustParseAddr("10.0.0.5") // After the two members and the VIP.
		w.cloud.SetListening(next, false)

		spec.Template.MachineType = "medium"
		_, err := w.NodeGroups.Ensure(w.ctx, spec)
		require.ErrorContains(w, err, "reports unhealthy")
		assert.Subset(w, w.serverIDs(), old)
		lb, err := w.LoadBalancers.Get(w.ctx, "web")
		require.NoError(w, err)
		var health []provider.Health
		for _, b := range lb.Status.Listeners[0].Backends {
			health = append(health, b.Health)
		}
		assert.Equal(w, []provider.Health{provider.Healthy, provider.Healthy, provider.Unhealthy}, health)

		w.cloud.SetListening(next, true)
		w.group(spec)
		assert.NotContains(w, w.serverIDs(), old[0])
	})
}

func TestADriverWithoutMonitorsIsRefusedByName(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.group(groupSpec("web", 1))
		w.cloud.Inject(emu.Fault{Method: http.MethodPost, Path: "/lbaas/healthmonitors", Status: http.StatusNotImplemented})
		spec := checkedBalancer(80)
		_, err := w.LoadBalancers.Ensure(w.ctx, spec)
		requireField(w, err, provider.ErrUnsupported, "listeners.healthCheck")
		spec.Listeners[0].HealthCheck = nil
		requireServing(w, spec, w.balancer(spec), 1)
	})
}

func TestAReplacementUnderNoWaitKeepsBackendsManagedElsewhere(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 2))
		w.instance(bastion())
		spec := checkedBalancer(80)
		spec.Backends.Instances = []string{"bastion"}
		before := w.balancer(spec)

		spec.Backends = nil
		spec.Address = "10.0.9.9"
		w.cloud.BreakNext(emu.KindLoadBalancer) // The first successor fails.
		for range 100 {
			lb, err := w.LoadBalancers.Ensure(w.ctx, spec, provider.AllowReplace(), provider.NoWait())
			if after, again := provider.RetryAfter(err); again || errors.Is(err, provider.ErrFailed) {
				time.Sleep(after + time.Minute)
				continue
			}
			require.NoError(w, err)
			requireServing(w, spec, lb, 3)
			assert.Equal(w, before.Spec.Backends, lb.Spec.Backends)
			return
		}
		w.Fatal("it never finished")
	})
}
