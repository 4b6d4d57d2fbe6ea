package gce_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

// checkedBalancer has the group "web" behind it, and a health check.
func checkedBalancer() provider.LoadBalancerSpec {
	spec := balancer(80)
	spec.Listeners[0].HealthCheck = &provider.HealthCheck{}
	spec.Backends = &provider.Backends{NodeGroups: []string{"web"}}
	return spec
}

func ipv6Balancer(backends provider.Backends) provider.LoadBalancerSpec {
	spec := balancer(80)
	spec.Network = ""
	spec.Subnet = "dual-external"
	spec.IPFamily = provider.IPv6
	spec.Backends = &backends
	return spec
}

func (l *lab) front() *provider.LoadBalancer {
	l.t.Helper()
	return must(l.LoadBalancers.Get(l.ctx, "front"))(l.t)
}

func (l *lab) patchService(name string, patch *compute.BackendService) {
	patch.Fingerprint = l.outside.service(name).Fingerprint
	l.outside.done(l.outside.RegionBackendServices.Patch(project, region, name, patch).Do())
}

// stay is when a machine was first and last seen in one state.
type stay struct{ first, last time.Time }

func (s stay) until(now time.Time) stay {
	if s.first.IsZero() {
		s.first = now
	}
	s.last = now
	return s
}

// watch repeats a call under NoWait, each time in a new process if restart is set. It returns
// for how long each machine ran, and for how long it was a backend of "front".
func (l *lab) watch(restart bool, call func(*provider.Client) error) (ran, served map[string]stay) {
	l.t.Helper()
	ran = map[string]stay{}
	served = map[string]stay{}
	client := l.client(l.cloud, provider.Options{})
	for range 1000 {
		err := call(client)
		for _, r := range l.cloud.Inventory() {
			if r.Collection == "instances" && r.Status == "RUNNING" {
				ran[r.Name] = ran[r.Name].until(time.Now())
			}
		}
		for _, name := range backendNames(l.front()) {
			served[name] = served[name].until(time.Now())
		}
		if err == nil {
			return ran, served
		}
		require.ErrorIs(l.t, err, provider.ErrInProgress)
		time.Sleep(time.Second)
		if restart {
			client = l.client(l.cloud, provider.Options{})
		}
	}
	require.FailNow(l.t, "the call did not end")
	return nil, nil
}

func TestOpenFirewallNamesWhatIsAlwaysDone(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := balancer(80)
		l.balancer(spec)
		rules := l.outside.firewalls()
		require.Len(t, rules, 2)
		for _, spec.OpenFirewall = range []bool{true, false} {
			assert.Equal(t, spec.OpenFirewall, l.settled(spec).Spec.OpenFirewall)
			assert.Equal(t, rules, l.outside.firewalls())
		}
	})
}

func TestOpenFirewallIsRefusedOnASharedVPC(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		const network = "projects/host/global/networks/shared"
		client := l.replaying(map[string]string{"/networks/shared": `{"selfLink":"` + network + `"}`})
		spec := balancer(80)
		spec.Network = network
		spec.OpenFirewall = true
		l.refuses(provider.ErrUnsupported, "openFirewall", func() error { return errorOf(client.LoadBalancers.Ensure(l.ctx, spec)) })
	})
}

func TestMachinesJoinOnlyOnceTheyAreWarm(t *testing.T) {
	const warmUp = 40 * time.Second
	for name, add := range map[string]func(*lab) func(*provider.Client) error{
		"a member": func(l *lab) func(*provider.Client) error {
			return func(c *provider.Client) error {
				return errorOf(c.NodeGroups.Resize(l.ctx, "web", provider.Resize{Size: 2}, provider.NoWait()))
			}
		},
		"a named instance": func(l *lab) func(*provider.Client) error {
			backends := provider.Backends{Instances: []string{l.instance("vm", zoneB).Status.ProviderID}}
			return func(c *provider.Client) error {
				return errorOf(c.LoadBalancers.AddBackends(l.ctx, "front", backends, provider.NoWait()))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				old := memberNames(l.group(group(1, zoneA)))[0]
				spec := checkedBalancer()
				l.balancer(spec)
				spec.WarmUp = provider.Duration(warmUp)
				assert.Equal(t, []string{old}, backendNames(l.settled(spec)), "one that has joined stays")

				ran, served := l.watch(true, add(l))
				require.Len(t, served, 2)
				delete(served, old)
				for name := range served {
					assert.InDelta(t, warmUp, served[name].first.Sub(ran[name].first), float64(6*time.Second))
					assert.GreaterOrEqual(t, served[name].first.Sub(ran[name].first), warmUp-time.Second)
				}
				assert.NotContains(t, l.outside.service("front").Description, "warming")
			})
		})
	}
}

func TestDrainIsTheConnectionDrainingOfEveryService(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := balancer(80, 443)
		spec.Listeners[1].HealthCheck = &provider.HealthCheck{}
		l.balancer(spec)
		seconds := func() (all []int64) {
			for _, name := range l.names("backendServices") {
				all = append(all, l.outside.service(name).ConnectionDraining.DrainingTimeoutSec)
			}
			return all
		}
		byHand := func() {
			l.patchService("front", &compute.BackendService{ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: 300}})
		}

		byHand()
		assert.Zero(t, l.settled(spec).Spec.Drain)
		assert.Equal(t, []int64{300, 0}, seconds(), "draining that no spec asked for is left alone")

		spec.Drain = provider.Duration(30 * time.Second)
		assert.Equal(t, spec.Drain, l.settled(spec).Spec.Drain)
		assert.Equal(t, []int64{30, 30}, seconds())
		byHand()
		assert.Equal(t, []provider.FieldChange{{Field: "drain", From: "5m0s", To: "30s"}}, must(l.LoadBalancers.Plan(l.ctx, spec))(t).Fields)

		spec.Drain = 0
		l.settled(spec)
		assert.Equal(t, []int64{0, 0}, seconds())
	})
}

func TestAMemberRunsOnWhileItDrains(t *testing.T) {
	const drain = 45 * time.Second
	for name, endpoints := range map[string]bool{"attached whole": false, "as the last endpoint of its zone": true} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				victim := memberNames(l.group(group(2, zoneA, zoneB)))[0]
				spec := checkedBalancer()
				spec.Drain = provider.Duration(drain)
				spec.Extensions = provider.Extend(gce.LoadBalancerExtension{EndpointGroups: endpoints})
				l.balancer(spec)

				ran, served := l.watch(false, func(c *provider.Client) error {
					return errorOf(c.NodeGroups.RemoveMembers(l.ctx, "web", []string{victim}, provider.NoWait()))
				})
				require.Contains(t, served, victim)
				assert.GreaterOrEqual(t, ran[victim].last.Sub(served[victim].last), drain)
				assert.Len(t, l.outside.service("front").Backends, 2, "Compute does not drain a group that leaves its service")
				l.settled(spec)
			})
		})
	}
}

func TestHealthOfBackends(t *testing.T) {
	const getHealth = "compute.regionBackendServices.getHealth"
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		names := memberNames(l.group(group(2, zoneA, zoneB)))
		spec := checkedBalancer()
		spec.Listeners = append(spec.Listeners, provider.Listener{Protocol: provider.UDP, Port: 81})
		l.balancer(spec)
		l.cloud.SetHealth(func(r gketest.Resource) bool { return r.Name == names[0] })
		health := func(listener int) map[string]provider.Health {
			byName := map[string]provider.Health{}
			for _, b := range l.front().Status.Listeners[listener].Backends {
				byName[b.Name] = b.Health
			}
			return byName
		}
		unknown := map[string]provider.Health{names[0]: "", names[1]: ""}

		assert.Equal(t, map[string]provider.Health{names[0]: provider.Healthy, names[1]: provider.Unhealthy}, health(0))
		assert.Equal(t, unknown, health(1), "the listener has no health check")

		allow := l.cloud.Inject(gketest.Fault{Method: getHealth, Reply: gketest.Failure(403, "forbidden", "Required 'compute.regionBackendServices.get'")})
		assert.Equal(t, unknown, health(0))
		allow()
		l.cloud.Inject(gketest.Fault{Method: getHealth, Reply: gketest.Failure(503, "backendError", "Try again")})
		assert.ErrorIs(t, errorOf(l.LoadBalancers.Get(l.ctx, "front", provider.NoWait())), provider.ErrUnavailable)
	})
}

func TestARollToMembersThatNeverListenKeepsTheOldOnes(t *testing.T) {
	for name, endpoints := range map[string]bool{"attached whole": false, "as endpoints": true} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				good := group(3, zoneA)
				good.Rollout.ProgressDeadline = provider.Duration(3 * time.Minute)
				old := memberNames(l.group(good))
				spec := checkedBalancer()
				spec.Extensions = provider.Extend(gce.LoadBalancerExtension{EndpointGroups: endpoints})
				l.balancer(spec)
				l.cloud.SetHealth(func(r gketest.Resource) bool { return r.Labels["listens"] != "never" })

				bad := good
				bad.Template.Labels = map[string]string{"listens": "never"}
				g, err := l.NodeGroups.Ensure(l.ctx, bad)
				require.ErrorIs(t, err, provider.ErrFailed)
				assert.ErrorContains(t, err, `load balancer "front" reports unhealthy`)
				assert.Subset(t, memberNames(g), old)

				assert.ElementsMatch(t, old, memberNames(l.group(good)))
				good.Template.Labels = map[string]string{"listens": "yes"}
				for _, name := range memberNames(l.group(good)) {
					assert.NotContains(t, old, name)
				}
			})
		})
	}
}

func TestAnInternalLoadBalancerWithMoreThan250Machines(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(1, zoneA))
		spec := balancer(80)
		spec.Internal = true
		spec.Backends = &provider.Backends{NodeGroups: []string{"web"}}
		l.balancer(spec)
		l.group(group(251, zoneA))

		plan := must(l.LoadBalancers.Plan(l.ctx, spec))(t)
		assert.Equal(t, provider.ActionNone, plan.Action, "subsetting would end its connections")
		assert.Equal(t, []string{"Google sends connections to only 250 of the 251 backends, unless the extension sets subsetting"}, plan.Warnings)
		for _, tt := range []struct {
			on     bool
			policy string
		}{{true, "CONSISTENT_HASH_SUBSETTING"}, {false, "NONE"}} {
			asked := spec
			asked.Extensions = provider.Extend(gce.LoadBalancerExtension{Subsetting: &tt.on})
			l.settled(asked)
			assert.Equal(t, tt.policy, l.outside.service("front").Subsetting.Policy)
		}

		spec.Name = "second"
		l.settled(spec)
		assert.Equal(t, "CONSISTENT_HASH_SUBSETTING", l.outside.service("second").Subsetting.Policy, "a new one has none to end")

		spec.Name = "sticky"
		spec.SessionAffinity = provider.SessionAffinityClientIP
		l.settled(spec)
	})
}

func TestAnAdoptedAddressIsPromoted(t *testing.T) {
	for name, tt := range map[string]struct {
		spec provider.LoadBalancerSpec
		rule compute.ForwardingRule
	}{
		"IPv6":          {ipv6Balancer(provider.Backends{}), compute.ForwardingRule{IpVersion: "IPV6", Subnetwork: "regions/" + region + "/subnetworks/dual-external"}},
		"standard tier": {balancer(80), compute.ForwardingRule{NetworkTier: "STANDARD"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				tt.rule.Name = "any-name"
				tt.rule.PortRange = "80"
				tt.rule.BackendService = l.foreignBalancer()
				l.outside.done(l.outside.ForwardingRules.Insert(project, region, &tt.rule).Do())
				theirs := must(l.LoadBalancers.Get(l.ctx, "front", provider.IncludeUnowned()))(t).Status.Address

				tt.spec.Listeners = balancer(80, 81).Listeners
				assert.Equal(t, theirs, l.settled(tt.spec, provider.Adopt()).Status.Address)
				assert.Len(t, l.names("addresses"), 1)
			})
		})
	}
}

func TestARuleThatNowServesAnotherServiceIsLeftAlone(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := balancer(80)
		spec.Name = "ours"
		rule := l.balancer(spec).Status.Listeners[0].ID
		l.outside.done(l.outside.ForwardingRules.SetTarget(project, region, rule, &compute.TargetReference{Target: l.foreignBalancer()}).Do())

		l.refuses(provider.ErrInUse, "", func() error { return errorOf(l.LoadBalancers.Ensure(l.ctx, spec)) })
		l.refuses(provider.ErrInUse, "", func() error { return l.LoadBalancers.Delete(l.ctx, "ours") })
		assert.Equal(t, []string{rule}, l.names("forwardingRules"))
		assert.Len(t, l.names("addresses"), 1)
		assert.False(t, slices.ContainsFunc(must(l.Orphans(l.ctx))(t), func(o provider.Orphan) bool { return o.Name == rule }))
	})
}
