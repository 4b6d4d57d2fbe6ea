package gce_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

// Each test here is a failure that another client of Compute Engine has had.

// https://github.com/cloudpilot-ai/karpenter-provider-gcp/pull/243
func TestLostOperationIsNoProofOfDeletion(t *testing.T) {
	run(t, gketest.Config{Delays: gketest.Delays{Shutdown: time.Minute}}, func(t *testing.T, l *lab) {
		l.instance("vm", zoneA)
		l.cloud.Inject(gketest.Fault{Method: "compute.zoneOperations.get", Times: 1, Reply: gketest.Failure(404, "notFound", "not found")})
		assert.Equal(t, []string{"instances.delete"}, l.writes(func() {
			for l.Instances.Delete(l.ctx, "vm", provider.NoWait()) != nil {
				time.Sleep(3 * time.Second)
			}
		}))
		assert.Empty(t, l.names())
	})
}

// https://github.com/kubernetes/autoscaler/pull/6376
func TestMembersBeyondTheFirstPage(t *testing.T) {
	run(t, gketest.Config{PageSize: 2}, func(t *testing.T, l *lab) {
		assert.Len(t, l.group(group(5)).Status.Members, 5)
		l.cloud.Inject(gketest.Fault{Match: func(r gketest.Request) bool { return r.Query.Has("pageToken") }, Reply: gketest.Failure(503, "backendError", "later")})
		l.refuses(provider.ErrUnavailable, "", func() error { return errorOf(l.NodeGroups.Ensure(l.ctx, group(5))) })
	})
}

// https://github.com/crossplane-contrib/provider-upjet-gcp/issues/742
func TestServerDefaultsAreNotDrift(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.Client = l.client(rewriting(l.cloud, `"muster-owner":`, `"goog-added":"x","muster-owner":`), provider.Options{})
		l.group(group(1))
		in := l.instance("vm", zoneA)
		assert.Equal(t, map[string]string{"goog-added": "x"}, in.Status.Labels)
		assert.Empty(t, l.writes(func() { l.group(group(1)); l.instance("vm", zoneA) }))

		in.Spec.Template.Labels = map[string]string{"tier": "web"}
		assert.Equal(t, []string{"instances.setLabels"}, l.writes(func() { must(l.Instances.Ensure(l.ctx, in.Spec))(t) }))
	})
}

// https://github.com/crossplane-contrib/provider-upjet-gcp/issues/340
func TestAnotherAutoscalerIsNotUndone(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := l.group(group(3, zoneA, zoneB)).Spec
		spec.Template.MachineType = "e2-medium"
		l.group(spec)
		must(l.NodeGroups.Resize(l.ctx, "web", provider.Resize{Size: 2}))(t)

		l.outside.done(l.outside.InstanceGroupManagers.Resize(project, zoneB, "web", 4).Do())
		assert.Empty(t, l.writes(func() { assert.Len(t, l.group(spec).Status.Members, 5) }))
	})
}

// https://github.com/kubernetes/kubernetes/pull/4938
func TestDoneIsNotSuccess(t *testing.T) {
	const failed = `{"name":"operation-1","status":"DONE","error":{"errors":[{"code":"QUOTA_EXCEEDED","message":"no CPUs"}]}}`
	for name, fault := range map[string]gketest.Fault{
		"in a poll":          {OperationError: "QUOTA_EXCEEDED"},
		"in the first reply": {Reply: gketest.Reply{Status: http.StatusOK, Body: failed}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				fault.Method, fault.Times = "compute.instances.insert", 1
				l.cloud.Inject(fault)
				var ids []string
				for _, r := range l.during(func() {
					err := errorOf(l.Instances.Ensure(l.ctx, provider.InstanceSpec{Name: "vm", Template: small()}))
					require.ErrorIs(t, err, provider.ErrQuotaExceeded)
					assert.Contains(t, provider.AsError(err).RequestID, "operation-")
					time.Sleep(time.Minute)
					l.instance("vm", "")
				}) {
					if r.Write {
						ids = append(ids, r.Query.Get("requestId"))
					}
				}
				require.Len(t, ids, 2)
				assert.NotEqual(t, ids[0], ids[1])
			})
		})
	}
}

// https://github.com/hashicorp/terraform-provider-google/issues/8360
func TestThrottlingArrivesAs403(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.cloud.Inject(gketest.Fault{For: time.Minute, Reply: gketest.Throttled()})
		l.group(group(1))

		l.cloud.Inject(gketest.Fault{Reply: gketest.Failure(403, "forbidden", "Required 'compute.instanceGroupManagers.list' permission")})
		assert.Len(t, l.during(func() { assert.ErrorIs(t, errorOf(l.NodeGroups.Ensure(l.ctx, group(1))), provider.ErrPermissionDenied) }), 1)
	})
}

// https://github.com/terraform-google-modules/terraform-google-vm/issues/45
func TestTeardownKeepsToTheOrderOfReferences(t *testing.T) {
	t.Run("stopped after every write", func(t *testing.T) {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			l.group(group(2, zoneA, zoneB))
			spec := balancer(upTo(6)...)
			spec.Backends = &provider.Backends{NodeGroups: []string{"web"}}
			l.balancer(spec)
			for _, r := range l.during(func() {
				for done := false; !done; time.Sleep(time.Minute) {
					ctx, stop := context.WithCancel(l.ctx)
					c := l.client(roundTripper(func(r *http.Request) (*http.Response, error) {
						if r.URL.Query().Has("requestId") {
							defer stop()
						}
						return l.cloud.RoundTrip(r)
					}), provider.Options{ParallelWrites: 1})
					done = c.NodeGroups.Delete(ctx, "web") == nil && c.LoadBalancers.Delete(ctx, "front") == nil
					stop()
				}
			}) {
				assert.False(t, r.Write && r.Status != http.StatusOK, "%s was refused", r.Method)
			}
			assert.Empty(t, l.names())
		})
	})
	t.Run("a foreign user of a group", func(t *testing.T) {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			l.group(group(1))
			l.foreignBalancer(l.outside.manager(zoneA, "web").InstanceGroup)
			err := l.NodeGroups.Delete(l.ctx, "web")
			assert.ErrorIs(t, err, provider.ErrInUse)
			assert.ErrorContains(t, err, "backendServices/front")
		})
	})
	t.Run("a foreign user of a load balancer", func(t *testing.T) {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			l.balancer(balancer(80))
			rule := &compute.ForwardingRule{Name: "theirs", Ports: []string{"80"}, BackendService: l.outside.service("front").SelfLink}
			l.outside.done(l.outside.ForwardingRules.Insert(project, region, rule).Do())
			err := l.LoadBalancers.Delete(l.ctx, "front")
			assert.ErrorIs(t, err, provider.ErrInUse)
			assert.ErrorContains(t, err, "forwardingRules/theirs")
		})
	})
}

// https://github.com/kubernetes/autoscaler/pull/5213
func TestMemberThatIsGoingDoesNotFailTheBatch(t *testing.T) {
	for _, when := range []string{"before the call", "just before the request"} {
		t.Run(when, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				names := memberNames(l.group(group(4)))
				deleteFirst := func() {
					l.outside.done(l.outside.InstanceGroupManagers.DeleteInstances(project, zoneA, "web",
						&compute.InstanceGroupManagersDeleteInstancesRequest{Instances: []string{"zones/" + zoneA + "/instances/" + names[0]}}).Do())
				}
				if when == "before the call" {
					deleteFirst()
				} else {
					l.Client = l.client(l.before("/deleteInstances", deleteFirst), provider.Options{})
				}
				g := must(l.NodeGroups.RemoveMembers(l.ctx, "web", names[:2]))(t)
				assert.Equal(t, names[2:], memberNames(g))
				assert.EqualValues(t, 2, l.outside.manager(zoneA, "web").TargetSize)
			})
		})
	}
}

// before returns a transport that calls f ahead of the first write to a path with that suffix.
func (l *lab) before(suffix string, f func()) http.RoundTripper {
	called := false
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, suffix) && r.Method != http.MethodGet && !called {
			called = true
			f()
		}
		return l.cloud.RoundTrip(r)
	})
}

// https://github.com/kubernetes/kubernetes/issues/96513 and https://github.com/kubernetes/ingress-gce/pull/2042
func TestForwardingRuleIsReplacedOnlyForARealChange(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(1))
		spec := balancer(80, 443)
		spec.Internal, spec.Backends = true, &provider.Backends{NodeGroups: []string{"web"}}
		before := l.balancer(spec)

		l.Client = l.client(rewriting(l.cloud, "www.googleapis.com/compute/v1", "compute.googleapis.com/compute/beta", `["80","443"]`, `["443","80"]`), provider.Options{})
		assert.Empty(t, l.writes(func() { l.group(group(1)); l.balancer(spec) }))

		l.Client = l.client(l.cloud, provider.Options{})
		spec.Listeners[1].Port = 8443
		assert.Equal(t, before.Status.Address, l.balancer(spec).Status.Address)
		assert.Equal(t, []string{"TCP 80,8443"}, l.rulePorts())
	})
}

// https://github.com/kubernetes/ingress-gce/issues/396
func TestConcurrentEditOfABackendService(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for _, name := range []string{"ours", "theirs"} {
			spec := group(1)
			spec.Name = name
			l.group(spec)
		}
		l.balancer(balancer(80))
		add := func(c *provider.Client, name string) *provider.LoadBalancer {
			return must(c.LoadBalancers.AddBackends(l.ctx, "front", provider.Backends{NodeGroups: []string{name}}))(t)
		}
		racer := l.client(l.before("/backendServices/front", func() { add(l.Client, "theirs") }), provider.Options{})
		var statuses []int
		for _, r := range l.during(func() { assert.Len(t, backendNames(add(racer, "ours")), 2) }) {
			if r.Method == "compute.regionBackendServices.patch" {
				statuses = append(statuses, r.Status)
			}
		}
		assert.Equal(t, []int{http.StatusOK, http.StatusPreconditionFailed, http.StatusOK}, statuses)
	})
}

// https://github.com/kubernetes/cloud-provider-gcp/pull/757 and https://github.com/kubernetes/kubernetes/issues/62878
func TestBackendWithNoZoneIsKeptAndANewZoneIsAttached(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		first := l.instance("first", zoneA)
		spec := balancer(80)
		spec.Backends = &provider.Backends{Instances: []string{"first"}}
		l.balancer(spec)

		view := must(must(connect(l.cloud))(t).LoadBalancers().Read(l.ctx, provider.ReadRequest{Owner: owner, Name: "front"}))(t)
		step := must(view.Next(l.ctx, provider.LoadBalancerGoal{Backends: spec.Backends, Targets: func(context.Context) (provider.Targets, error) {
			return provider.Targets{Instances: []provider.Target{{Ref: "first", Name: "first", ProviderID: first.Status.ProviderID}}}, nil
		}}))(t)
		assert.Empty(t, step.Writes)

		l.instance("second", zoneB)
		lb := must(l.LoadBalancers.AddBackends(l.ctx, "front", provider.Backends{Instances: []string{"second"}}))(t)
		assert.Equal(t, []string{"first", "second"}, backendNames(lb))
		assert.Len(t, l.outside.service("front").Backends, 2)
	})
}

// https://github.com/kubernetes/cloud-provider-gcp/pull/330
func TestEveryAddressIsReported(t *testing.T) {
	for name, tt := range map[string]struct {
		subnet, stack string
		public        bool
		want          []string
	}{
		"no external address": {"private-subnet", "IPV4_ONLY", false, []string{"Internal 10.16.0.2"}},
		"internal IPv6":       {"dual-internal", "IPV4_IPV6", false, []string{"Internal 10.24.0.2", "Internal fd20:1:2:3:0:3::"}},
		"external IPv6":       {"dual-external", "IPV4_IPV6", true, []string{"Internal 10.28.0.2", "External 198.18.0.1", "External 2001:db8:1:2:0:3::"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				nic := l.outside.nic(tt.subnet)
				if nic.StackType = tt.stack; tt.public {
					nic.AccessConfigs = []*compute.AccessConfig{{}}
				}
				id := l.outside.machine("vm", zoneA, nic)
				in := must(l.Instances.Get(l.ctx, id))(t)
				var got []string
				for _, a := range in.Status.Addresses {
					got = append(got, string(a.Type)+" "+a.IP.String())
				}
				assert.Equal(t, tt.want, got)
				assert.Equal(t, in.Status.Addresses, must(l.Instances.List(l.ctx, provider.IncludeUnowned()))(t)[0].Status.Addresses)

				// Stopping gives the ephemeral address up, and leaves an empty string in its place.
				l.outside.done(l.outside.Instances.Stop(project, zoneA, "vm").Do())
				left := must(l.Instances.Get(l.ctx, id))(t).Status.Addresses
				assert.False(t, slices.ContainsFunc(left, func(a provider.Address) bool { return a.IP == netip.Addr{} }))
			})
		})
	}
}

func hasFilter(r gketest.Request) bool {
	return strings.HasSuffix(r.Method, "Operations.list") && r.Query.Has("filter")
}

// Filtered lists of operations draw on a quota of the project that cannot be raised.
func TestFilteredListsOfOperationsAreSpared(t *testing.T) {
	fifty := func(l *lab) int {
		return len(methods(l.during(func() {
			var calls sync.WaitGroup
			for i := range 50 {
				spec := provider.InstanceSpec{Name: fmt.Sprint("vm-", i), Zone: zoneA, Template: small()}
				calls.Go(func() { assert.NoError(l.t, errorOf(l.Instances.Ensure(l.ctx, spec))) })
			}
			calls.Wait()
		}), hasFilter))
	}
	t.Run("fifty instances", func(t *testing.T) {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			lists := fifty(l)
			t.Log(lists, "filtered lists")
			assert.LessOrEqual(t, lists, 15)
		})
	})
	t.Run("once it is spent", func(t *testing.T) {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			l.cloud.Inject(gketest.Fault{Match: hasFilter, Reply: gketest.Throttled()})
			l.balancer(balancer(80))
			assert.Zero(t, fifty(l))
			must(l.outside.Instances.Delete(project, zoneA, "vm-0").Do())(t)
			in := must(l.client(l.cloud, provider.Options{}).Instances.GetByName(l.ctx, "vm-0"))(t)
			assert.Equal(t, provider.StateDeleting, in.Status.State)
		})
	})
}

func TestGrowingAManagerThatHasAnAutoscalerFailsAtOnce(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(1, zoneA))
		l.cloud.Inject(gketest.Fault{Method: "compute.instanceGroupManagers.patch", Reply: gketest.Failure(412, "conditionNotMet",
			"Resizing of autoscaled regional managed instance groups is not allowed.")})
		assert.Len(t, l.writes(func() {
			assert.ErrorIs(t, errorOf(l.NodeGroups.Resize(l.ctx, "web", provider.Resize{Size: 2})), provider.ErrInvalid)
		}), 1)
	})
}

func TestQueuedMembersAreDeletedByName(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(2, zoneA))
		require.NoError(t, l.cloud.QueueMembers(zoneA, "web", 2))
		assert.Len(t, must(l.NodeGroups.Resize(l.ctx, "web", provider.Resize{Size: 1}))(t).Status.Members, 1)
	})
}

func TestAWriteThatIsAcceptedAndLostIsMadeAgain(t *testing.T) {
	for method, call := range map[string]func(*lab) error{
		"instances.delete":                      func(l *lab) error { return l.Instances.Delete(l.ctx, "vm") },
		"instances.stop":                        func(l *lab) error { return errorOf(l.Instances.Stop(l.ctx, "vm")) },
		"instanceGroupManagers.patch":           func(l *lab) error { return errorOf(l.NodeGroups.Ensure(l.ctx, group(3))) },
		"instanceGroupManagers.deleteInstances": func(l *lab) error { return errorOf(l.NodeGroups.Ensure(l.ctx, group(1))) },
		"forwardingRules.insert":                func(l *lab) error { return errorOf(l.LoadBalancers.Ensure(l.ctx, balancer(80))) },
	} {
		t.Run(method, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				l.instance("vm", zoneA)
				l.group(group(2, zoneA))
				lost := gketest.Reply{Status: 200, Body: `{"name":"lost","status":"RUNNING","zone":"` + zoneA + `"}`}
				l.cloud.Inject(gketest.Fault{Method: "compute." + method, Times: 1, Reply: lost})
				sent := methods(l.during(func() { require.NoError(t, call(l)) }), func(r gketest.Request) bool { return r.Method == "compute."+method })
				assert.GreaterOrEqual(t, len(sent), 2)
			})
		})
	}
}

func TestALoneInstanceGetsItsBootstrapData(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		tokens := 0
		l.Client = l.client(l.cloud, provider.Options{Bootstrap: map[string]provider.Bootstrap{
			"join": func(context.Context, provider.BootstrapRequest) (provider.UserData, error) {
				tokens++
				return provider.UserData(fmt.Sprint("token-", tokens)), nil
			},
		}})
		spec := provider.InstanceSpec{Name: "vm", Zone: zoneA, Template: small(), Bootstrap: "join"}
		spec.Template.UserData = "#cloud-config\n"
		l.cloud.SetCapacity("", "", 0)
		for range 2 {
			require.ErrorIs(t, errorOf(l.Instances.Ensure(l.ctx, spec)), provider.ErrOutOfCapacity)
		}
		assert.Equal(t, 1, tokens, "the stockout is remembered, whatever the user data")

		l.cloud.SetCapacity("", "", -1)
		time.Sleep(time.Minute)
		must(l.Instances.Ensure(l.ctx, spec))(t)
		assert.Equal(t, "token-2", *must(l.outside.Instances.Get(project, zoneA, "vm").Do())(t).Metadata.Items[0].Value)
		assert.Empty(t, l.writes(func() { must(l.Instances.Ensure(l.ctx, spec))(t) }))
	})
}
