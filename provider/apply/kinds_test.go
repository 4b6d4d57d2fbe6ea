package apply_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// world is a client on the mock.
type world struct {
	*testing.T
	cloud  *mock.Cloud
	client *provider.Client
}

func inWorld(t *testing.T, config mock.Config, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: mock.New(config)}
		w.client = w.newClient("test")
		test(w)
	})
}

func (w *world) newClient(owner string) *provider.Client {
	client, err := provider.NewClient(w.cloud, provider.Options{Owner: owner})
	require.NoError(w, err)
	return client
}

func template(machineType string) provider.Template {
	return provider.Template{MachineType: machineType, Image: "tiny", Network: "private"}
}

func groupSpec(name string, size int, machineType string) provider.NodeGroupSpec {
	return provider.NodeGroupSpec{Name: name, Size: &size, Template: template(machineType)}
}

func balancerSpec(name string, backends *provider.Backends, ports ...int) provider.LoadBalancerSpec {
	spec := provider.LoadBalancerSpec{Name: name, Network: "private", Backends: backends}
	for _, port := range ports {
		spec.Listeners = append(spec.Listeners, provider.Listener{Port: port})
	}
	return spec
}

func (w *world) group(name string, size int, machineType string, options ...provider.CallOption) apply.Resource {
	return apply.NodeGroup(w.client, groupSpec(name, size, machineType), options...)
}

func (w *world) instance(name, machineType string, options ...provider.CallOption) apply.Resource {
	return apply.Instance(w.client, provider.InstanceSpec{Name: name, Template: template(machineType)}, options...)
}

// balancer is in front of the group "web" and the instance "solo".
func (w *world) balancer(ports ...int) apply.Resource {
	return apply.LoadBalancer(w.client, balancerSpec("front", &provider.Backends{NodeGroups: []string{"web"}, Instances: []string{"solo"}}, ports...))
}

func (w *world) standard() []apply.Resource {
	return []apply.Resource{w.group("web", 2, "small"), w.instance("solo", "small"), w.balancer(80)}
}

func setOf(options apply.Options, resources ...apply.Resource) *apply.Set {
	set := apply.NewSet(options)
	set.Apply(resources...)
	return set
}

func (w *world) mustApply(name string, resources ...apply.Resource) *apply.Report {
	w.Helper()
	report, err := setOf(apply.Options{Name: name}, resources...).Run(w.Context())
	require.NoError(w, err)
	return report
}

func (w *world) expectInPlace(resources ...apply.Resource) {
	w.Helper()
	changes, err := setOf(apply.Options{}, resources...).Plan(w.Context())
	require.NoError(w, err)
	for _, c := range changes {
		assert.Fail(w, "not in place", "%s %v: %v %v %s", c.Action, c.Ref, c.Fields, c.Writes, c.Pending)
	}
}

func (w *world) getGroup(name string) *provider.NodeGroup {
	group, err := w.client.NodeGroups.Get(w.Context(), name)
	require.NoError(w, err)
	return group
}

// names lists the cloud's groups, lone instances and load balancers.
func (w *world) names() []string {
	var names []string
	for _, r := range w.cloud.Inventory() {
		if r.Kind != mock.KindAddress && !slices.Contains([]byte(r.Name), '-') {
			names = append(names, r.Name)
		}
	}
	return names
}

// hook is a step that runs a function, and has nothing to undo.
type hook func(context.Context) error

func (hook) Ref() provider.Ref { return ref("hook") }

func (h hook) Plan(context.Context, apply.Request) (apply.Step, error) { return apply.Step{Do: h}, nil }

// failAfter runs the resources, then does something else, and then fails.
func (w *world) failAfter(meanwhile func(), resources ...apply.Resource) (*apply.Report, error) {
	last := hook(func(context.Context) error { meanwhile(); return errBroken })
	report, err := setOf(apply.Options{Name: "site"}, append(resources, apply.After(last, resources...))...).Run(w.Context())
	require.ErrorIs(w, err, errBroken)
	return report, err
}

func TestBackendsThatAreBehindArePlannedOnce(t *testing.T) {
	front := func(w *world) apply.Resource {
		return apply.LoadBalancer(w.client, balancerSpec("front", &provider.Backends{NodeGroups: []string{"web"}}, 80))
	}
	for _, test := range []struct {
		name    string
		inSet   bool
		updated string
	}{
		{name: "by the load balancer, if it is planned separately", inSet: true, updated: "front"},
		{name: "otherwise by the group", updated: "web"},
	} {
		t.Run(test.name, func(t *testing.T) {
			inWorld(t, mock.Config{}, func(w *world) {
				w.mustApply("site", w.group("web", 2, "small"), front(w))
				restore := w.cloud.Inject(mock.Fault{Op: mock.ListLoadBalancers, Err: provider.ErrPermissionDenied})
				_, err := w.client.NodeGroups.Resize(w.Context(), "web", provider.Resize{Size: 3}, provider.IgnoreLoadBalancers())
				require.NoError(w, err)
				restore()

				w.client = w.newClient("test")
				resources := []apply.Resource{w.group("web", 3, "small")}
				if test.inSet {
					resources = []apply.Resource{w.group("web", 3, "small", provider.PlannedSeparately("front")), front(w)}
				}
				changes, err := setOf(apply.Options{}, resources...).Plan(w.Context())
				require.NoError(w, err)
				require.Len(w, changes, 1)
				assert.Equal(w, test.updated, changes[0].Name)

				w.mustApply("site", resources...)
				lb, err := w.client.LoadBalancers.Get(w.Context(), "front")
				require.NoError(w, err)
				assert.Len(w, lb.Status.Listeners[0].Backends, 3)
			})
		})
	}
}

func TestApplyThenNothingThenDelete(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		changes, err := setOf(apply.Options{}, w.standard()...).Plan(w.Context())
		require.NoError(w, err)
		require.Len(w, changes, 3)
		require.Empty(w, w.cloud.Writes())

		assert.Equal(w, []string{"web done", "solo done", "front done"}, outcomes(w.mustApply("site", w.standard()...)))
		lb, err := w.client.LoadBalancers.Get(w.Context(), "front")
		require.NoError(w, err)
		assert.Len(w, lb.Status.Listeners[0].Backends, 3)
		assert.Equal(w, "site", lb.Set)

		w.cloud.ResetRequests()
		w.expectInPlace(w.standard()...)
		planned := len(w.cloud.Requests())
		assert.Equal(w, []string{"web unchanged", "solo unchanged", "front unchanged"}, outcomes(w.mustApply("site", w.standard()...)))
		assert.Empty(w, w.cloud.Writes())
		assert.Len(w, w.cloud.Requests(), 2*planned, "a run with nothing to do costs what its plan does")

		set := apply.NewSet(apply.Options{})
		set.Delete(w.standard()...)
		for _, outcome := range []string{"done", "unchanged"} {
			report, err := set.Run(w.Context())
			require.NoError(w, err)
			assert.Equal(w, []string{"web " + outcome, "solo " + outcome, "front " + outcome}, outcomes(report))
			assert.Empty(w, w.cloud.Inventory())
		}
		assert.Equal(w, mock.DeleteLoadBalancer, w.cloud.Writes()[0].Op)
	})
}

func TestALoadBalancerIsBuiltWhileItsBackendsBoot(t *testing.T) {
	inWorld(t, mock.Config{BootTime: time.Hour}, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		_, err := setOf(apply.Options{NoRollback: true}, w.standard()...).Run(ctx)
		require.ErrorIs(w, err, context.DeadlineExceeded)
		lb, err := w.client.LoadBalancers.Get(w.Context(), "front")
		require.NoError(w, err)
		assert.Equal(w, provider.StateRunning, lb.Status.State)
		assert.Empty(w, lb.Status.Listeners[0].Backends)

		time.Sleep(time.Hour)
		w.mustApply("", w.standard()...)
		w.expectInPlace(w.standard()...)
	})
}

func TestALoadBalancerFollowsAReplacedInstance(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("site", w.standard()...)
		next := []apply.Resource{w.group("web", 2, "small"), w.instance("solo", "medium", provider.AllowReplace()), w.balancer(80)}
		assert.Equal(w, []string{"web unchanged", "solo done", "front done"}, outcomes(w.mustApply("site", next...)))
		w.expectInPlace(next...)
	})
}

func TestDeleteRemovesThePartsOfWhatHasGone(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("site", w.standard()...)
		require.NoError(w, w.cloud.Remove(provider.KindLoadBalancer, "front"))
		require.NoError(w, w.cloud.Remove(provider.KindNodeGroup, "web"))
		set := apply.NewSet(apply.Options{})
		set.Delete(w.standard()...)
		_, err := set.Run(w.Context())
		require.NoError(w, err)
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestRefusalsComeBeforeAnyWrite(t *testing.T) {
	for name, tt := range map[string]struct {
		resource func(*world) apply.Resource
		want     provider.Code
	}{
		"unknown type":  {func(w *world) apply.Resource { return w.instance("other", "huge") }, provider.ErrInvalid},
		"replacement":   {func(w *world) apply.Resource { return w.instance("solo", "medium") }, provider.ErrNeedsReplace},
		"stale version": {func(w *world) apply.Resource { return w.group("web", 2, "medium", provider.IfVersion("old")) }, provider.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mock.Config{}, func(w *world) {
				w.mustApply("site", w.standard()...)
				w.cloud.ResetRequests()
				_, err := setOf(apply.Options{}, w.group("more", 1, "small"), tt.resource(w)).Run(w.Context())
				require.ErrorIs(w, err, tt.want)
				assert.Empty(w, w.cloud.Writes())
			})
		})
	}
}

func TestAVersionThatGoesStaleDuringTheRun(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("site", w.standard()...)
		theirs := groupSpec("web", 2, "small")
		theirs.Bounds = &provider.Bounds{Max: 9}
		other := hook(func(ctx context.Context) error {
			_, err := w.newClient("test").NodeGroups.Ensure(ctx, theirs)
			return err
		})
		stale := apply.After(w.group("web", 2, "medium", provider.IfVersion(w.getGroup("web").Version)), other)
		report, err := setOf(apply.Options{}, w.instance("more", "small"), other, stale).Run(w.Context())
		require.ErrorIs(w, err, provider.ErrConflict)
		assert.Equal(w, apply.Undone, report.Results[2].Rollback)
		assert.NotContains(w, w.names(), "more")
		w.expectInPlace(apply.NodeGroup(w.client, theirs))
	})
}

func TestNoWaitNeverSleepsAndCarriesOn(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		set := setOf(apply.Options{Name: "site", NoWait: true}, w.standard()...)
		for runs := 1; ; runs++ {
			require.Less(w, runs, 50)
			start := time.Now()
			_, err := set.Run(w.Context())
			require.Zero(w, time.Since(start))
			after, again := provider.RetryAfter(err)
			if !again {
				require.NoError(w, err)
				require.Greater(w, runs, 1)
				break
			}
			time.Sleep(after)
		}
		w.expectInPlace(w.standard()...)
		assert.False(w, slices.ContainsFunc(w.cloud.Writes(), func(r mock.Request) bool { return r.Op == mock.DeleteInstance }))
	})
}

func TestPruneReachesOnlyWhatTheSetMade(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("site", w.standard()...)
		w.mustApply("other", w.group("theirs", 1, "small"))
		_, err := w.client.LoadBalancers.Ensure(w.Context(), balancerSpec("ccm", nil, 80))
		require.NoError(w, err)

		current, err := apply.Current(w.Context(), w.client, "site")
		require.NoError(w, err)
		require.Len(w, current, 3)
		set := setOf(apply.Options{Name: "site"}, w.instance("solo", "small"))
		// Even when it is handed what it did not make.
		set.Prune(append(current, w.group("theirs", 1, "small"), apply.LoadBalancer(w.client, balancerSpec("ccm", nil, 80)))...)
		report, err := set.Run(w.Context())
		require.NoError(w, err)
		assert.Equal(w, []string{"solo unchanged", "web done", "front done", "theirs unchanged", "ccm unchanged"}, outcomes(report))
		assert.ElementsMatch(w, []string{"solo", "theirs", "ccm"}, w.names())

		_, err = apply.Current(w.Context(), w.client, "")
		require.ErrorIs(w, err, provider.ErrInvalid)
		unnamed := apply.NewSet(apply.Options{})
		unnamed.Prune(current...)
		_, err = unnamed.Run(w.Context())
		require.ErrorIs(w, err, provider.ErrInvalid)
	})
}

func TestPruneOfAGroupThatHasLostItsRecord(t *testing.T) {
	for _, tt := range []struct {
		madeBy string
		action provider.Action
		left   int
	}{
		{"site", provider.ActionDelete, 0},
		{"other", provider.ActionNone, 2},
		{"", provider.ActionNone, 2},
	} {
		t.Run("made by "+tt.madeBy, func(t *testing.T) {
			inWorld(t, mock.Config{}, func(w *world) {
				w.mustApply(tt.madeBy, w.group("web", 2, "small"))
				require.NoError(w, w.cloud.Remove(provider.KindNodeGroup, "web"))
				set := apply.NewSet(apply.Options{Name: "site"})
				set.Prune(w.group("web", 2, "small"), w.group("never", 1, "small"))
				report, err := set.Run(w.Context())
				require.NoError(w, err)
				assert.Equal(w, tt.action, report.Results[0].Action)
				assert.Equal(w, provider.ActionNone, report.Results[1].Action)
				assert.Len(w, w.cloud.Inventory(), tt.left)
			})
		})
	}
}

func TestABackendThatIsNeededIsNotPruned(t *testing.T) {
	for name, backend := range map[string]func(*provider.Instance) string{
		"by name":        func(i *provider.Instance) string { return i.Spec.Name },
		"by provider ID": func(i *provider.Instance) string { return i.Status.ProviderID },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mock.Config{}, func(w *world) {
				w.mustApply("site", w.instance("solo", "small"))
				solo, err := w.client.Instances.GetByName(w.Context(), "solo")
				require.NoError(w, err)
				w.cloud.ResetRequests()
				spec := balancerSpec("front", &provider.Backends{Instances: []string{backend(solo)}}, 80)
				set := setOf(apply.Options{Name: "site"}, apply.LoadBalancer(w.client, spec))
				set.Prune(w.instance("solo", "small"))
				_, err = set.Run(w.Context())
				require.ErrorIs(w, err, provider.ErrInUse)
				assert.Empty(w, w.cloud.Writes())
			})
		})
	}
}

func TestAStaleDeleteFailsAtItsStep(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("site", w.standard()...)
		before := w.cloud.Inventory()
		set := setOf(apply.Options{}, w.group("more", 1, "small"))
		set.Delete(w.group("web", 2, "small", provider.IfVersion("old")))
		_, err := set.Run(w.Context())
		require.ErrorIs(w, err, provider.ErrConflict)
		assert.Equal(w, before, w.cloud.Inventory())
	})
}

func TestTearDownUnderNoWaitNeverSleeps(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		w.mustApply("", apply.LoadBalancer(w.client, balancerSpec("gone", nil, 80)))
		require.NoError(w, w.cloud.Remove(provider.KindLoadBalancer, "gone"))
		w.cloud.Inject(mock.Fault{Op: mock.DeleteAddress, Err: provider.ErrThrottled, Times: 1})

		for range 5 {
			start := time.Now()
			_, err := apply.TearDown(w.Context(), w.client, apply.Options{NoWait: true})
			assert.Zero(w, time.Since(start))
			after, again := provider.RetryAfter(err)
			if !again {
				require.NoError(w, err)
				break
			}
			time.Sleep(after)
		}
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestTearDown(t *testing.T) {
	inWorld(t, mock.Config{}, func(w *world) {
		_, err := w.newClient("neighbour").NodeGroups.Ensure(w.Context(), groupSpec("web", 1, "small"))
		require.NoError(w, err)
		theirs := w.cloud.Inventory()

		w.mustApply("site", w.standard()...)
		w.mustApply("", w.group("recordless", 1, "small"), apply.LoadBalancer(w.client, balancerSpec("gone", nil, 80)))
		require.NoError(w, w.cloud.Remove(provider.KindNodeGroup, "recordless"))
		require.NoError(w, w.cloud.Remove(provider.KindLoadBalancer, "gone"))
		w.cloud.ResetRequests()

		report, err := apply.TearDown(w.Context(), w.client, apply.Options{})
		require.NoError(w, err)
		assert.Equal(w, theirs, w.cloud.Inventory())
		assert.Equal(w, mock.KindAddress, report.Results[len(report.Results)-1].Kind)
		writes := w.cloud.Writes()
		assert.Less(w, slices.Index(writes, mock.Request{Op: mock.DeleteLoadBalancer, Name: "front"}),
			slices.Index(writes, mock.Request{Op: mock.DeleteInstance, Name: "solo"}))
	})
}

func TestTearDownOnACloudWithoutLoadBalancers(t *testing.T) {
	inWorld(t, mock.Config{Capabilities: func(c *provider.Capabilities) { c.LoadBalancers = nil }}, func(w *world) {
		w.mustApply("site", w.group("web", 1, "small"))
		_, err := apply.TearDown(w.Context(), w.client, apply.Options{})
		require.NoError(w, err)
		assert.Empty(w, w.cloud.Inventory())
	})
}
