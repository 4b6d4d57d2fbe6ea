package openstack

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

// Each test here is a failure that users of other provisioning tools have reported in public.

func bastion() provider.InstanceSpec {
	return provider.InstanceSpec{Name: "bastion", Template: small()}
}

func publicBastion() provider.InstanceSpec {
	spec := bastion()
	spec.Template.PublicIP = true
	return spec
}

func TestFieldReport01AFailedCreateLeavesOneServer(t *testing.T) {
	for name, fault := range map[string]emu.Fault{"503": {Status: 503}, "dropped connection": {Drop: true}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				fault.Method, fault.Path, fault.After, fault.Times = http.MethodPost, "/servers", true, 1
				w.cloud.Inject(fault)
				assert.Len(w, w.during(func() { w.instance(bastion()) }).writes(), 1)
				assert.Equal(w, 1, w.count(emu.KindServer))
			})
		})
	}
}

func TestFieldReport02AWriteThatTookEffectIsNotSentAgain(t *testing.T) {
	for _, write := range []struct{ method, path, suffix string }{
		{http.MethodPut, "/lbaas/pools/*/members", "/members"},
		{http.MethodPost, "/lbaas/listeners", "/listeners"},
		{http.MethodPost, "/lbaas/pools", "/pools"},
		{http.MethodPost, "/lbaas/healthmonitors", "/healthmonitors"},
	} {
		t.Run(write.suffix[1:], func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.group(groupSpec("web", 2))
				w.cloud.Inject(emu.Fault{Times: 1, Method: write.method, Path: write.path, After: true, Status: 500})
				assert.Len(w, w.during(func() { w.balancer(checkedBalancer(80)) }).to(write.method, write.suffix), 1)
				assert.Equal(w, 2, w.count(emu.KindMember))
			})
		})
	}
}

func TestFieldReport03ARestartDuringLaunchFindsTheServer(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		ctx, die := context.WithCancel(w.ctx)
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/servers", After: true, Do: func(emu.Request) { die() }})
		_, err := w.Instances.Ensure(ctx, bastion())
		require.ErrorIs(w, err, context.Canceled)
		first := w.cloud.Inventory(emu.KindServer)[0]

		w.restart()
		assert.Equal(w, first.ID, w.instance(bastion()).Status.ID)
		assert.Equal(w, 1, w.count(emu.KindServer))
	})
}

// Both kinds of resource that take a floating IP.
var publicResources = map[string]func(*world) error{
	"instance": func(w *world) error {
		_, err := w.Instances.Ensure(w.ctx, publicBastion())
		return err
	},
	"load balancer": func(w *world) error {
		spec := balancerSpec("web", 80)
		spec.Internal = false
		_, err := w.LoadBalancers.Ensure(w.ctx, spec)
		return err
	},
}

func TestFieldReport04ASlowAssociationIsKept(t *testing.T) {
	for name, ensure := range publicResources {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/floatingips", After: true, Hang: true})
				assert.Len(w, w.during(func() { require.NoError(w, ensure(w)) }).to(http.MethodPost, "/floatingips"), 1)
				assert.Equal(w, 1, w.count(emu.KindFloatingIP))
			})
		})
	}
}

func TestFieldReport05PortsDoNotPileUp(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		// One subnet of two, so that the port cannot be left to Nova.
		spec := bastion()
		spec.Template.Network, spec.Template.Subnet = "dualstack", "dualstack-subnet"
		w.cloud.Inject(emu.Fault{Method: http.MethodPost, Path: "/servers", Status: 400, Times: 5})
		w.cloud.SetCapacity("az1", 0)
		w.cloud.SetCapacity("az2", 0)
		made := w.during(func() {
			for try := range 10 {
				_, err := w.Instances.Ensure(w.ctx, spec)
				require.ErrorIs(w, err, []provider.Code{provider.ErrInvalid, provider.ErrOutOfCapacity}[try/5])
				require.Equal(w, 1, w.count(emu.KindPort))
				time.Sleep(time.Minute)
			}
		})
		assert.Len(w, made.to(http.MethodPost, "/servers"), 10)
		require.NoError(w, w.Instances.Delete(w.ctx, spec.Name))
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestFieldReport06AMissingRouterDrainsNoAddresses(t *testing.T) {
	for name, ensure := range publicResources {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				restore := w.cloud.RemoveRouter()
				for range 10 {
					err := ensure(w)
					require.ErrorIs(w, err, provider.ErrInvalid)
					require.NotErrorIs(w, err, provider.ErrNotFound)
					require.ErrorContains(w, err, "is not reachable from subnet")
				}
				assert.Zero(w, w.count(emu.KindFloatingIP))
				restore()
				require.NoError(w, ensure(w))
			})
		})
	}
}

// Without Cinder in the catalog Nova makes the boot volume, so it bears no mark.
func TestFieldReport07BootVolumesGoWithTheirServerAndNoneIsGuessedAt(t *testing.T) {
	inWorld(t, emu.Config{NoCinder: true}, func(w *world) {
		spec := bastion()
		spec.Template.DiskGB, spec.Template.DiskType = 20, "ssd"
		w.instance(spec)
		require.Equal(w, 1, w.count(emu.KindVolume))
		require.NoError(w, w.Instances.Delete(w.ctx, spec.Name))
		require.Empty(w, w.cloud.Inventory())

		w.cloud.BreakNext(emu.KindServer)
		_, err := w.Instances.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provider.ErrFailed)
		require.NoError(w, w.Instances.Delete(w.ctx, spec.Name))
		swept, err := w.Sweep(w.ctx, 0)
		require.NoError(w, err)
		assert.Empty(w, swept)
		assert.Equal(w, w.cloud.Inventory(emu.KindVolume), w.cloud.Inventory())
		assert.Equal(w, 1, w.count(emu.KindVolume))
	})
}

func TestFieldReport08ALoadBalancerInError(t *testing.T) {
	spec := balancerSpec("web", 80)
	failAtCreation := func(w *world) string {
		w.cloud.BreakNext(emu.KindLoadBalancer)
		start := time.Now()
		lb, err := w.LoadBalancers.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provider.ErrFailed)
		assert.ErrorContains(w, err, lb.Status.ID)
		assert.Equal(w, provider.StateFailed, lb.Status.State)
		assert.Less(w, time.Since(start), 9*time.Second)
		return lb.Status.ID
	}
	t.Run("can be deleted", func(t *testing.T) {
		inWorld(t, emu.Config{}, func(w *world) {
			failAtCreation(w)
			require.NoError(w, w.LoadBalancers.Delete(w.ctx, "web"))
			assert.Empty(w, w.cloud.Inventory())
		})
	})
	t.Run("is tried again if it never served", func(t *testing.T) {
		inWorld(t, emu.Config{}, func(w *world) {
			failed := failAtCreation(w)
			time.Sleep(time.Minute)
			assert.NotEqual(w, failed, w.balancer(spec).Status.ID)
			assert.Equal(w, 1, w.count(emu.KindLoadBalancer))
		})
	})
	t.Run("is replaced only when asked if it has", func(t *testing.T) {
		inWorld(t, emu.Config{}, func(w *world) {
			w.group(groupSpec("web", 2))
			public := checkedBalancer(80)
			public.Internal = false
			before := w.balancer(public)
			w.cloud.Break(before.Status.ID)
			time.Sleep(time.Minute)
			public.Backends = nil
			assert.Empty(w, w.during(func() {
				_, err := w.LoadBalancers.Ensure(w.ctx, public)
				assert.ErrorIs(w, err, provider.ErrFailed)
				assert.ErrorIs(w, err, provider.ErrNeedsReplace)
			}).writes())

			after := w.balancer(public, provider.AllowReplace())
			assert.NotEqual(w, before.Status.ID, after.Status.ID)
			assert.Equal(w, before.Status.Address, after.Status.Address)
			assert.Equal(w, before.Spec, after.Spec)
			assert.Len(w, after.Status.Listeners[0].Backends, 2)
		})
	})
}

func TestFieldReport09APartThatNeverSettlesIsNamed(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		release := w.cloud.HoldNext(emu.KindPool)
		var err error
		made := w.during(func() { _, err = w.LoadBalancers.Ensure(w.ctx, balancerSpec("web", 80)) })
		require.ErrorIs(w, err, provider.ErrFailed)
		assert.ErrorContains(w, err, fmt.Sprintf("pool %s to leave PENDING_CREATE", w.cloud.Inventory(emu.KindPool)[0].ID))
		assert.Equal(w, []string{"POST loadbalancers", "POST listeners", "POST pools"}, made.writes().outline())

		release()
		w.balancer(balancerSpec("web", 80))
		assert.Equal(w, 1, w.count(emu.KindLoadBalancer))
	})
}

func TestFieldReport09ADriverWithoutBatchesGetsMembersOneByOne(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Method: http.MethodPut, Path: "/lbaas/pools/*/members", Status: 501})
		w.group(groupSpec("web", 3))
		spec := checkedBalancer(80)
		assert.Len(w, w.during(func() { w.balancer(spec) }).to(http.MethodPost, "/members"), 3)

		spec.Listeners[0].HealthCheck.Port = 8081
		assert.Len(w, w.during(func() { w.balancer(spec) }).writes(), 4, "three members and the pool")
		w.group(groupSpec("web", 1))
		assert.Equal(w, 1, w.count(emu.KindMember))
	})
}

func TestFieldReport10ChangesWaitForTheLock(t *testing.T) {
	inWorld(t, emu.Config{Delays: emu.Delays{LBChange: 3 * time.Second}}, func(w *world) {
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/lbaas/listeners", Skip: 1, Do: func(emu.Request) {
			w.cloud.LockLoadBalancer(w.cloud.Inventory(emu.KindLoadBalancer)[0].ID, 20*time.Second)
		}})
		made := w.during(func() { assert.Len(w, w.balancer(balancerSpec("web", 80, 443, 8080)).Status.Listeners, 3) })
		refused := slices.DeleteFunc(made, func(r emu.Request) bool { return r.Status != http.StatusConflict })
		assert.Len(w, refused, 1, "only the write that raced the other writer")
	})
}

func TestFieldReport11ChurnCostsOneBatch(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		var machines []string
		for _, m := range w.group(groupSpec("nodes", 250)).Status.Members {
			machines = append(machines, m.ProviderID)
		}
		spec := balancerSpec("web", 80)
		spec.Backends = &provider.Backends{Instances: machines[:200]}
		w.balancer(spec)

		slices.Reverse(machines[:200])
		assert.Empty(w, w.during(func() { w.balancer(spec) }).writes())
		spec.Backends.Instances = machines[50:]
		assert.Equal(w, []string{"PUT members"}, w.during(func() { w.balancer(spec) }).writes().outline())
		assert.Equal(w, 200, w.count(emu.KindMember))
	})
}

func TestFieldReport12AFailedLookupIsNotAbsence(t *testing.T) {
	nova := func(f emu.Fault) func(*world) {
		f.Service = emu.Nova
		return func(w *world) { w.cloud.Inject(f) }
	}
	for name, c := range map[string]struct {
		harm func(*world)
		want provider.Code
	}{
		"reset":             {nova(emu.Fault{Drop: true}), provider.ErrUnavailable},
		"401":               {nova(emu.Fault{Status: 401}), provider.ErrUnauthenticated},
		"403":               {nova(emu.Fault{Status: 403}), provider.ErrPermissionDenied},
		"429":               {nova(emu.Fault{Status: 429}), provider.ErrThrottled},
		"500":               {nova(emu.Fault{Status: 500}), provider.ErrUnavailable},
		"a proxy's 404":     {nova(emu.Fault{Status: 404, Body: "<html>404 Not Found</html>"}), provider.ErrUnavailable},
		"a gateway's 404":   {nova(emu.Fault{Status: 404, Body: `{"message": "no Route matched"}`}), provider.ErrUnavailable},
		"a 404 for a path":  {nova(emu.Fault{Status: 404}), provider.ErrUnavailable},
		"a portal's 200":    {nova(emu.Fault{Status: 200, Body: "<html>Sign in</html>"}), provider.ErrUnavailable},
		"an empty JSON 200": {nova(emu.Fault{Status: 200, Body: "{}"}), provider.ErrUnavailable},
		"Keystone's 404": {func(w *world) {
			w.cloud.ExpireTokens()
			w.cloud.Inject(emu.Fault{Service: emu.Keystone, Status: 404})
		}, provider.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				in := w.instance(bastion())
				c.harm(w)
				_, byID := w.Instances.Get(w.ctx, in.Status.ProviderID, provider.NoWait())
				_, byName := w.Instances.GetByName(w.ctx, in.Spec.Name, provider.NoWait())
				for _, err := range []error{byID, byName} {
					assert.ErrorIs(w, err, c.want)
					assert.NotErrorIs(w, err, provider.ErrNotFound)
				}
			})
		})
	}
	t.Run("a stopped server exists", func(t *testing.T) {
		inWorld(t, emu.Config{}, func(w *world) {
			in := w.instance(bastion())
			w.cloud.StopServer(in.Status.ID)
			got, err := w.Instances.Get(w.ctx, in.Status.ProviderID)
			require.NoError(w, err)
			assert.Equal(w, provider.StateStopped, got.Status.State)
		})
	})
	t.Run("a cell that is down costs no member", func(t *testing.T) {
		inWorld(t, emu.Config{}, func(w *world) {
			spec := groupSpec("web", 4)
			spec.Zones = []string{"az1", "az2"}
			w.group(spec)
			w.cloud.HideCell("az2")
			assert.Empty(w, w.during(func() {
				_, err := w.NodeGroups.Ensure(w.ctx, spec)
				assert.ErrorIs(w, err, provider.ErrUnavailable)
			}).writes())
		})
	})
}

func TestFieldReport13AbsenceIsOneError(t *testing.T) {
	for name, remove := range map[string]func(*world, string){
		"deleted":      func(w *world, id string) { w.cloud.Delete(id) },
		"soft-deleted": func(w *world, id string) { w.cloud.SetServerStatus(id, "SOFT_DELETED") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				in := w.instance(bastion())
				remove(w, in.Status.ID)
				_, err := w.Instances.Get(w.ctx, in.Status.ProviderID)
				assert.ErrorIs(w, err, provider.ErrNotFound)
				_, err = w.Instances.GetByName(w.ctx, in.Spec.Name)
				assert.ErrorIs(w, err, provider.ErrNotFound)
			})
		})
	}
}

func TestFieldReport14RepeatedDeletesEndOnlyWhenTheServerHasGone(t *testing.T) {
	inWorld(t, emu.Config{Delays: emu.Delays{ServerDelete: time.Minute}}, func(w *world) {
		in := w.instance(bastion())
		w.cloud.StopServer(in.Status.ID)
		w.cloud.Inject(emu.Fault{Times: 1, Service: emu.Nova, Method: http.MethodGet, Skip: 5, Status: 404})
		made := w.during(func() {
			for {
				err := w.Instances.Delete(w.ctx, in.Status.ProviderID, provider.NoWait())
				after, again := provider.RetryAfter(err)
				if !again {
					require.NoError(w, err)
					return
				}
				time.Sleep(after)
			}
		})
		assert.Empty(w, w.cloud.Inventory())
		assert.Equal(w, []string{"DELETE servers"}, made.writes().outline())
	})
}

func TestFieldReport15EveryPageIsRead(t *testing.T) {
	inWorld(t, emu.Config{PageSize: 2}, func(w *world) {
		group := groupSpec("web", 5)
		group.Template.PublicIP, group.Template.Network, group.Template.Subnet = true, "dualstack", "dualstack-subnet"
		front := checkedBalancer(80, 81, 82, 83, 84)
		w.group(group)
		w.balancer(front)
		for i := range 4 {
			w.group(groupSpec(fmt.Sprint("idle-", i), 0))
			w.balancer(balancerSpec(fmt.Sprint("idle-", i), 80))
		}

		instances, err := w.Instances.List(w.ctx)
		require.NoError(w, err)
		groups, err := w.NodeGroups.List(w.ctx)
		require.NoError(w, err)
		balancers, err := w.LoadBalancers.List(w.ctx)
		require.NoError(w, err)
		web := balancers[len(balancers)-1].Status
		assert.Equal(w, []int{5, 5, 5, 5, 5}, []int{len(instances), len(groups), len(balancers), len(web.Listeners), len(web.Listeners[4].Backends)})

		for _, status := range []int{400, 404, 500} {
			heal := w.cloud.Inject(emu.Fault{Match: func(r emu.Request) bool { return r.Query.Has("marker") }, Status: status})
			assert.Empty(w, w.during(func() {
				_, err = w.NodeGroups.Ensure(w.ctx, group)
				assert.ErrorIs(w, err, provider.ErrUnavailable)
				_, err = w.LoadBalancers.Ensure(w.ctx, front)
				assert.ErrorIs(w, err, provider.ErrUnavailable)
			}).writes())
			heal()
		}

		require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
		assert.Empty(w, w.cloud.Inventory(emu.KindServer, emu.KindFloatingIP, emu.KindMember))
	})
}
