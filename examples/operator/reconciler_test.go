package main

import (
	"flag"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) {
	// The integration test runs this binary as the command.
	if os.Getenv("MUSTER_TEST_RUN_MAIN") != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

const resync = time.Hour

// world is the reconcilers on the mock, with the objects of sample.yaml still to be created.
type world struct {
	*testing.T
	cloud    *mock.Cloud
	client   *provider.Client
	kube     client.Client
	events   *events.FakeRecorder
	group    *v1alpha1.NodeGroup
	balancer *v1alpha1.LoadBalancer
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: mock.New(mock.Config{}), group: &v1alpha1.NodeGroup{}, balancer: &v1alpha1.LoadBalancer{}}
		w.events = events.NewFakeRecorder(100)
		sample, err := os.ReadFile("sample.yaml")
		require.NoError(t, err)
		group, balancer, _ := strings.Cut(string(sample), "---")
		require.NoError(t, yaml.UnmarshalStrict([]byte(group), w.group))
		require.NoError(t, yaml.UnmarshalStrict([]byte(balancer), w.balancer))
		scheme := runtime.NewScheme()
		require.NoError(t, v1alpha1.AddToScheme(scheme))
		w.kube = fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(w.group, w.balancer).Build()
		w.restart()
		test(w)
	})
}

// restart forgets all that the process knew.
func (w *world) restart() {
	var err error
	w.client, err = provider.NewClient(w.cloud, provider.Options{Owner: "test"})
	require.NoError(w, err)
}

// step reconciles once, without sleeping, and reports whether the object is at rest or has gone.
func step[R resource](w *world, obj R, k kind[R]) (done bool, err error) {
	err = w.kube.Get(w.Context(), client.ObjectKeyFromObject(obj), obj)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	require.NoError(w, err)
	start := time.Now()
	result, err := reconciler[R]{w.kube, k, resync}.Reconcile(w.Context(), obj)
	require.Zero(w, time.Since(start), "a worker was blocked")
	if err != nil || result.RequeueAfter == resync {
		return true, err
	}
	time.Sleep(result.RequeueAfter)
	return false, nil
}

func settle[R resource](w *world, obj R, k kind[R]) error {
	for range 100 {
		if done, err := step(w, obj, k); done {
			return err
		}
	}
	return assert.AnError
}

func (w *world) settleGroup() error { return settle(w, w.group, nodeGroups{w.client, w.events}) }
func (w *world) settleBalancer() error {
	return settle(w, w.balancer, loadBalancers{w.client, w.events})
}

func condition(obj resource) metav1.Condition {
	return *meta.FindStatusCondition(*obj.Conditions(), v1alpha1.ConditionReady)
}

func TestTheSampleFromStartToEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx := w.Context()
		require.NoError(w, w.kube.Create(ctx, w.balancer))
		require.NoError(w, w.kube.Create(ctx, w.group))
		assert.ErrorContains(w, w.settleBalancer(), `no node group "web"`)

		_, err := step(w, w.group, nodeGroups{w.client, w.events})
		require.NoError(w, err)
		assert.Equal(w, "InProgress", condition(w.group).Reason)
		assert.Equal(w, []string{finalizer}, w.group.Finalizers)
		require.NoError(w, w.settleGroup())
		require.NoError(w, w.settleBalancer())
		assert.Equal(w, 3, w.group.Status.Running)
		assert.Equal(w, metav1.ConditionTrue, condition(w.balancer).Status)

		w.group.Spec.Size = new(5)
		require.NoError(w, w.kube.Update(ctx, w.group))
		require.NoError(w, w.settleGroup())
		balancer, err := w.client.LoadBalancers.Get(ctx, "web")
		require.NoError(w, err)
		assert.Len(w, balancer.Status.Listeners[0].Backends, 5)
		assert.Equal(w, balancer.Status.Address.String(), w.balancer.Status.Address)
		require.NoError(w, w.settleBalancer())
		assert.Equal(w, []string{w.balancer.Status.Address}, w.balancer.Status.Addresses)
		assert.Equal(w, 5, w.balancer.Status.Listeners[0].Backends)

		w.cloud.ResetRequests()
		version := w.group.ResourceVersion
		require.NoError(w, w.settleGroup())
		assert.Empty(w, w.cloud.Writes())
		assert.Equal(w, version, w.group.ResourceVersion)

		require.NoError(w, w.kube.Delete(ctx, w.group))
		require.NoError(w, w.kube.Delete(ctx, w.balancer))
		require.NoError(w, w.settleGroup())
		require.NoError(w, w.settleBalancer())
		assert.Empty(w, w.cloud.Inventory())
		assert.True(w, apierrors.IsNotFound(w.kube.Get(ctx, client.ObjectKeyFromObject(w.group), w.group)))
	})
}

func TestARollSurvivesARestartAtEveryStep(t *testing.T) {
	inWorld(t, func(w *world) {
		require.NoError(w, w.kube.Create(w.Context(), w.group))
		require.NoError(w, w.settleGroup())
		w.group.Spec.Template.MachineType = "medium"
		require.NoError(w, w.kube.Update(w.Context(), w.group))
		outdated := map[int]bool{}
		for done := false; !done; {
			w.restart()
			var err error
			done, err = step(w, w.group, nodeGroups{w.client, w.events})
			require.NoError(w, err)
			assert.GreaterOrEqual(w, w.group.Status.Running, 3)
			outdated[w.group.Status.Outdated] = true
		}
		assert.Equal(w, map[int]bool{3: true, 2: true, 1: true, 0: true}, outdated)
		machines, err := w.client.Instances.List(w.Context())
		require.NoError(w, err)
		assert.Len(w, machines, 3)
	})
}

// recorded returns the events since it was last called.
func (w *world) recorded() string {
	var all []string
	for len(w.events.Events) > 0 {
		all = append(all, <-w.events.Events)
	}
	return strings.Join(all, "\n")
}

func TestFallbackShowsInTheStatusAndInEvents(t *testing.T) {
	inWorld(t, func(w *world) {
		w.group.Spec.Template.MachineType = mock.Unschedulable
		require.NoError(w, w.kube.Create(w.Context(), w.group))
		require.NoError(w, w.settleGroup())
		assert.Equal(w, 3, w.group.Status.Fallback)
		assert.Contains(w, w.recorded(), "Warning FellBack ")
	})
}

func TestRepairShowsInTheStatusAndInEvents(t *testing.T) {
	inWorld(t, func(w *world) {
		require.NoError(w, w.kube.Create(w.Context(), w.group))
		require.NoError(w, w.settleGroup())
		assert.Empty(w, w.recorded())
		machines, err := w.client.Instances.List(w.Context())
		require.NoError(w, err)
		// passes reconciles a few times, since a group with a stopped member may never come to rest.
		passes := func() {
			for range 3 {
				_, _ = step(w, w.group, nodeGroups{w.client, w.events})
			}
		}

		for _, machine := range machines[:2] {
			require.NoError(w, w.cloud.SetInstanceState(machine.Spec.Name, provider.StateStopped))
		}
		passes()
		assert.Equal(w, 2, w.group.Status.Unhealthy)
		assert.True(w, w.group.Status.RepairPaused)
		assert.Contains(w, w.recorded(), "Warning RepairPaused ")

		require.NoError(w, w.cloud.SetInstanceState(machines[0].Spec.Name, provider.StateRunning))
		time.Sleep(time.Hour)
		require.NoError(w, w.settleGroup())
		assert.Contains(w, w.recorded(), "Warning Repairing ")
		assert.Equal(w, v1alpha1.NodeGroupStatus{Size: 3, Running: 3, Conditions: w.group.Status.Conditions}, w.group.Status)
	})
}

func TestFailuresAreReportedAndDoNotBlockDeletion(t *testing.T) {
	for _, tt := range []struct {
		name, reason string
		arrange      func(*world)
	}{
		{"an unknown image", "Invalid", func(w *world) { w.group.Spec.Template.Image = "missing" }},
		{"a name that the cloud cannot have", "Invalid", func(w *world) { w.group.Name = strings.Repeat("a.", 100) + "a" }},
		{"a quota", "QuotaExceeded", func(w *world) { w.cloud.SetQuota(provider.KindInstance, 2) }},
		{"a stockout", "OutOfCapacity", func(w *world) { w.group.Spec.Template.MachineType = mock.Unschedulable }},
	} {
		t.Run(tt.name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.group.Spec.Fallback = nil
				tt.arrange(w)
				require.NoError(w, w.kube.Create(w.Context(), w.group))
				err := w.settleGroup()
				require.Error(w, err)
				assert.Equal(w, metav1.ConditionFalse, condition(w.group).Status)
				assert.Equal(w, tt.reason, condition(w.group).Reason)
				assert.Equal(w, err.Error(), condition(w.group).Message)

				require.NoError(w, w.kube.Delete(w.Context(), w.group))
				require.NoError(w, w.settleGroup())
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
}

func TestTheFinalizerStaysWhileTheCloudRefuses(t *testing.T) {
	// ErrUnsupported is what an older release says of a newer one's record, whose machines still run.
	for _, refusal := range []error{provider.ErrUnavailable, provider.ErrPermissionDenied, provider.ErrInvalid, provider.ErrUnsupported} {
		inWorld(t, func(w *world) {
			require.NoError(w, w.kube.Create(w.Context(), w.group))
			require.NoError(w, w.settleGroup())
			w.cloud.Inject(mock.Fault{Err: refusal})
			require.NoError(w, w.kube.Delete(w.Context(), w.group))
			require.Error(w, w.settleGroup())
			assert.Equal(w, []string{finalizer}, w.group.Finalizers)
			assert.Contains(w, condition(w.group).Message, refusal.Error())
		})
	}
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--owner a":                             "--cloud is required",
		"--cloud mock":                          "--owner is required",
		"--cloud mock --owner a --resync 0":     "--resync must be at least 1s",
		"--cloud mock --owner a --node-hooks x": `unexpected argument "x"`,
	} {
		var s settings
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		s.register(flags)
		require.NoError(t, flags.Parse(strings.Fields(args)))
		assert.EqualError(t, s.check(flags.Args()), want)
	}
}
