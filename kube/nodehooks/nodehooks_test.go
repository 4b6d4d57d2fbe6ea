package nodehooks_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/kube/nodehooks"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const providerID = "openstack:///1234"

func member() provider.Member {
	return provider.Member{ID: "m1", Name: "web-1", ProviderID: providerID}
}

func node(name, providerID string, changes ...func(*corev1.Node)) *corev1.Node {
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	for _, change := range changes {
		change(n)
	}
	return n
}

func pod(name, node string, changes ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: node},
	}
	for _, change := range changes {
		change(p)
	}
	return p
}

// cluster adds to the fake what it lacks: selecting Pods by Node, and evictions.
type cluster struct {
	*fake.Clientset
	// refuse, if set, may refuse an eviction.
	refuse  func(pod string) error
	evicted []string
}

func newCluster(objects ...runtime.Object) *cluster {
	c := &cluster{Clientset: fake.NewClientset(objects...)}
	pods := corev1.SchemeGroupVersion.WithResource("pods")
	c.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		node, _ := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		all, err := c.Tracker().List(pods, corev1.SchemeGroupVersion.WithKind("Pod"), "")
		list := all.(*corev1.PodList)
		list.Items = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.Spec.NodeName != node })
		return true, list, err
	})
	c.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		eviction, ok := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		if !ok {
			return false, nil, nil
		}
		if c.refuse != nil {
			if err := c.refuse(eviction.Name); err != nil {
				return true, nil, err
			}
		}
		c.evicted = append(c.evicted, string(*eviction.DeleteOptions.Preconditions.UID))
		return true, nil, c.Tracker().Delete(pods, eviction.Namespace, eviction.Name)
	})
	return c
}

func (c *cluster) cordoned(t *testing.T, name string) bool {
	n, err := c.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return n.Spec.Unschedulable
}

func budgetRefusal() error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget db needs 1 healthy pods"}}
	return err
}

func TestReady(t *testing.T) {
	const absent = `"web-1" has not registered`
	for _, tt := range []struct {
		name    string
		node    *corev1.Node
		waiting string
	}{
		{"a ready node", node("web-1", providerID), ""},
		{"one with another name", node("ip-10-0-0-1", providerID), ""},
		{"one with another spelling of the ID", node("ip-10-0-0-1", "openstack://RegionOne/1234"), ""},
		{"one with the name and no ID", node("web-1", ""), ""},
		{"another machine of the same name", node("web-1", "openstack:///5678"), absent},
		{"another cloud's machine", node("web-1", "gce:///1234"), absent},
		{"no node", node("other", ""), absent},
		{"a node being deleted", node("web-1", providerID, func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) }), absent},
		{"a node that has not reported", node("web-1", providerID, func(n *corev1.Node) { n.Status.Conditions = nil }), "is not ready"},
		{"a silent node", node("web-1", providerID, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown }), "is not ready"},
		{"an uninitialized node", node("web-1", "", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: api.TaintExternalCloudProvider}}
		}), "is not initialized"},
		{"a node without routes", node("web-1", providerID, func(n *corev1.Node) {
			n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue})
		}), "has no network"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			err := nodehooks.New(newCluster(tt.node), nodehooks.Config{}).Ready(t.Context(), "web", member())
			if tt.waiting == "" {
				assert.NoError(t, err)
				return
			}
			assert.ErrorIs(t, err, provider.ErrInProgress)
			assert.ErrorContains(t, err, tt.waiting)
		})
	}
}

func TestHealthy(t *testing.T) {
	silent := func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown }
	uninitialized := func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: api.TaintExternalCloudProvider}} }
	for _, tt := range []struct {
		name          string
		node          *corev1.Node
		failure, want error
	}{
		{"a ready node", node("web-1", providerID), nil, nil},
		{"one that waits for the cloud-controller-manager", node("web-1", "", uninitialized), nil, nil},
		{"one with a qualified name", node("web-1.novalocal", ""), nil, nil},
		{"a member that never joined", node("other", ""), nil, provider.ErrFailed},
		{"a silent node", node("web-1", providerID, silent), nil, provider.ErrFailed},
		{"a proxy's page", node("web-1", providerID), apierrors.NewGenericServerResponse(404, "GET", schema.GroupResource{}, "", "", 0, true), provider.ErrUnavailable},
	} {
		t.Run(tt.name, func(t *testing.T) {
			c := newCluster(tt.node)
			c.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return tt.failure != nil, nil, tt.failure })
			assert.ErrorIs(t, nodehooks.New(c, nodehooks.Config{}).Healthy(t.Context(), "web", member()), tt.want)
		})
	}
}

func TestNodesAreListedOnlyUntilTheNameIsKnown(t *testing.T) {
	for name, want := range map[string][]string{"web-1": {"get", "get"}, "other": {"get", "list", "get"}} {
		c := newCluster(node(name, providerID))
		hooks := nodehooks.New(c, nodehooks.Config{})
		for range 2 {
			require.NoError(t, hooks.Ready(t.Context(), "web", member()))
		}
		var verbs []string
		for _, action := range c.Actions() {
			verbs = append(verbs, action.GetVerb())
		}
		assert.Equal(t, want, verbs, name)
	}
}

func TestARollReadsFewNodesHoweverLargeItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := t.Context(), newCluster()
		hooks := nodehooks.New(c, nodehooks.Config{})
		client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "test", Ready: hooks.Ready})
		require.NoError(t, err)
		spec := provider.NodeGroupSpec{Name: "web", Size: new(60), Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"}}
		group, err := client.NodeGroups.Ensure(ctx, spec)
		require.NoError(t, err)
		for _, m := range group.Status.Members {
			require.NoError(t, c.Tracker().Add(node(m.Name, m.ProviderID)))
		}

		spec.Template.MachineType = "medium"
		for range 5 {
			c.ClearActions()
			_, err = client.NodeGroups.Ensure(ctx, spec, provider.NoWait())
			require.ErrorIs(t, err, provider.ErrInProgress)
			time.Sleep(time.Minute)
		}
		assert.NotEmpty(t, c.Actions())
		assert.LessOrEqual(t, len(c.Actions()), 11)
	})
}

func TestBeforeRemoveChoosesPods(t *testing.T) {
	c := newCluster(
		node("web-1", providerID), node("web-2", "openstack:///5678"),
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent"}},
		pod("bare", "web-1"), pod("elsewhere", "web-2"), pod("skipped", "web-1"),
		pod("local-data", "web-1", func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		}),
		pod("static", "web-1", func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""} }),
		pod("orphaned", "web-1", func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "gone", Controller: new(true)}}
		}),
		pod("daemon", "web-1", func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
		}),
	)
	hooks := nodehooks.New(c, nodehooks.Config{Skip: func(p *corev1.Pod) bool { return p.Name == "skipped" }})
	assert.ErrorIs(t, hooks.BeforeRemove(t.Context(), "web", member()), provider.ErrInProgress)
	assert.NoError(t, hooks.BeforeRemove(t.Context(), "web", member()))
	assert.ElementsMatch(t, []string{"bare", "local-data", "orphaned"}, c.evicted)
	assert.True(t, c.cordoned(t, "web-1"))
	assert.False(t, c.cordoned(t, "web-2"))
}

func TestBeforeRemovePassesAMemberWithNoNode(t *testing.T) {
	c := newCluster(node("web-1", "openstack:///5678"), pod("app", "web-1"))
	assert.NoError(t, nodehooks.New(c, nodehooks.Config{}).BeforeRemove(t.Context(), "web", member()))
	assert.Empty(t, c.evicted)
	assert.False(t, c.cordoned(t, "web-1"))
}

func TestBeforeRemoveWaitsForATerminatingPodUntilItIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(node("web-1", providerID), pod("slow", "web-1", func(p *corev1.Pod) {
			p.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(10 * time.Minute)}
		}))
		hooks := nodehooks.New(c, nodehooks.Config{})
		time.Sleep(11 * time.Minute)
		assert.ErrorIs(t, hooks.BeforeRemove(t.Context(), "web", member()), provider.ErrInProgress)
		time.Sleep(time.Second)
		assert.NoError(t, hooks.BeforeRemove(t.Context(), "web", member()))
		assert.Empty(t, c.evicted)
	})
}

func TestBeforeRemoveNeverPassesOnAFailure(t *testing.T) {
	down := apierrors.NewServiceUnavailable("down")
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "app", assert.AnError)
	for _, tt := range []struct {
		verb, resource string
		failure, want  error
		text           string
	}{
		{"get", "nodes", down, provider.ErrUnavailable, `reading node "web-1"`},
		{"get", "nodes", apierrors.NewGenericServerResponse(404, "GET", schema.GroupResource{}, "web-1", "no such page", 0, true), provider.ErrFailed, "reading node"},
		{"list", "nodes", forbidden, provider.ErrPermissionDenied, "listing nodes"},
		{"patch", "nodes", forbidden, provider.ErrPermissionDenied, `cordoning node "other"`},
		{"patch", "nodes", apierrors.NewNotFound(schema.GroupResource{}, "other"), provider.ErrUnavailable, "cordoning node"},
		{"list", "pods", forbidden, provider.ErrPermissionDenied, "listing the pods"},
		{"list", "pods", down, provider.ErrUnavailable, "listing the pods"},
		{"create", "pods", forbidden, provider.ErrPermissionDenied, "evicting pod default/app"},
		{"create", "pods", budgetRefusal(), provider.ErrInProgress, "pod default/app must wait: The disruption budget db needs 1 healthy pods"},
		{"create", "pods", apierrors.NewConflict(schema.GroupResource{}, "app", assert.AnError), provider.ErrInProgress, "pods left: 1"},
		{"create", "pods", context.DeadlineExceeded, provider.ErrInProgress, "pods left: 1"},
	} {
		t.Run(fmt.Sprint(tt.verb, " ", tt.resource, ": ", tt.want), func(t *testing.T) {
			c := newCluster(node("other", providerID), pod("app", "other"))
			c.PrependReactor(tt.verb, tt.resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, tt.failure })
			err := nodehooks.New(c, nodehooks.Config{}).BeforeRemove(t.Context(), "web", member())
			assert.ErrorIs(t, err, tt.want)
			assert.ErrorContains(t, err, tt.text)
		})
	}
}

func TestARollWaitsForTheNodeAndThenForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := t.Context(), newCluster()
		hooks := nodehooks.New(c, nodehooks.Config{})
		client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "test", Ready: hooks.Ready, BeforeRemove: hooks.BeforeRemove})
		require.NoError(t, err)
		spec := provider.NodeGroupSpec{Name: "web", Size: new(1), Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"}}
		group, err := client.NodeGroups.Ensure(ctx, spec)
		require.NoError(t, err)
		old := group.Status.Members[0]
		require.NoError(t, c.Tracker().Add(node(old.Name, old.ProviderID)))
		require.NoError(t, c.Tracker().Add(pod("db", old.Name)))
		c.refuse = func(string) error { return budgetRefusal() }

		spec.Template.MachineType = "medium"
		rollFor := func(d time.Duration) error {
			ctx, cancel := context.WithTimeout(ctx, d)
			defer cancel()
			group, err = client.NodeGroups.Ensure(ctx, spec)
			return err
		}
		require.ErrorIs(t, rollFor(5*time.Minute), context.DeadlineExceeded)
		require.Len(t, group.Status.Members, 2)
		assert.False(t, c.cordoned(t, old.Name))

		fresh := group.Status.Members[slices.IndexFunc(group.Status.Members, func(m provider.Member) bool { return m.ID != old.ID })]
		require.NoError(t, c.Tracker().Add(node(fresh.Name, fresh.ProviderID)))
		assert.ErrorContains(t, rollFor(5*time.Minute), "The disruption budget db")
		assert.True(t, c.cordoned(t, old.Name))
		_, err = client.Instances.Get(ctx, old.ProviderID)
		assert.NoError(t, err)

		c.refuse = nil
		require.NoError(t, rollFor(5*time.Minute))
		assert.Equal(t, []string{"db"}, c.evicted)
		require.Len(t, group.Status.Members, 1)
		assert.Equal(t, fresh.ID, group.Status.Members[0].ID)
	})
}
