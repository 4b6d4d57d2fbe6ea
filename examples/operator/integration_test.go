//go:build integration

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/internal/labproxy"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

const (
	patience = 10 * time.Minute
	tick     = 500 * time.Millisecond
)

// site is a real API server with the operator's manifests, and the OpenStack lab.
type site struct {
	cluster *kubetest.Cluster
	kube    client.Client
	// cloud has the operator's owner.
	cloud *provider.Client
}

// replica reaches the lab through a proxy of its own.
type replica struct {
	*kubetest.Pod
	proxy   *labproxy.Proxy
	metrics string
}

func newSite(t *testing.T) *site {
	s := &site{cluster: kubetest.Start(t, kubetest.Config{
		CRDPaths: []string{"deploy/crds"}, Controllers: []kubetest.Controller{kubetest.Disruption},
	})}
	s.cluster.Create(t, "deploy/operator.yaml", "deploy/role.yaml")
	scheme := runtime.NewScheme()
	require.NoError(t, clientgoscheme.AddToScheme(scheme))
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	var err error
	s.kube, err = client.New(s.cluster.Config, client.Options{Scheme: scheme})
	require.NoError(t, err)

	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	cloud, err := openstack.New(t.Context(), openstack.Config{Cloud: "lab", Transport: transport})
	require.NoError(t, err)
	s.cloud, err = provider.NewClient(cloud, provider.Options{Owner: provider.Name("operator", rand.Text()[:6])})
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, err := apply.TearDown(ctx, s.cloud, apply.Options{})
		assert.NoError(t, err)
	})
	return s
}

// start runs a replica that has no rights but those of the manifests.
func (s *site) start(t *testing.T, flags ...string) replica {
	proxy, err := labproxy.Start(os.Getenv("OS_CLIENT_CONFIG_FILE"), "lab", t.TempDir())
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	address := free.Addr().String()
	pod := kubetest.StartPod(t, proxy.Env(), append(flags, "--cloud=openstack://lab", "--owner="+s.cloud.Owner(), "--resync=10s",
		"--kubeconfig="+s.cluster.KubeconfigOf(t, "muster-system", "muster-operator"),
		"--leader-election-namespace=muster-system", "--metrics-bind-address="+address)...)
	return replica{pod, proxy, "http://" + address + "/metrics"}
}

func (r replica) says(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(strings.ToLower(r.Log()), text) }, patience, tick, text)
}

// becomes waits until the Ready condition of the object's current spec has this reason and text, and reads the object.
func (s *site) becomes(t *testing.T, obj resource, reason, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		require.NoError(c, s.kube.Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
		ready := meta.FindStatusCondition(*obj.Conditions(), v1alpha1.ConditionReady)
		require.NotNil(c, ready)
		assert.Equal(c, obj.GetGeneration(), ready.ObservedGeneration)
		assert.Equal(c, reason, ready.Reason, ready.Message)
		assert.Contains(c, ready.Message, text)
	}, patience, tick)
}

func (s *site) servers(t *testing.T) []provider.Instance {
	servers, err := s.cloud.Instances.List(t.Context())
	require.NoError(t, err)
	return servers
}

func (s *site) patch(t *testing.T, obj client.Object, patch string) {
	require.NoError(t, s.kube.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func TestIntegrationOperator(t *testing.T) {
	s := newSite(t)
	// One write at a time, so that it dies with half of its requests unsent.
	leader := s.start(t, "--parallel-writes=1")
	leader.says(t, "successfully acquired lease")
	standby := s.start(t)
	standby.says(t, "attempting to acquire leader lease")

	group := &v1alpha1.NodeGroup{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: provider.NodeGroupSpec{
			Size: new(10), Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"},
		},
	}
	balancer := &v1alpha1.LoadBalancer{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: provider.LoadBalancerSpec{
			Network: "private", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
		},
	}
	step := func(name string, run func(*testing.T)) { require.True(t, t.Run(name, run)) }

	step("the schema refuses what the operator could not read", s.refusesBadObjects)

	step("the other replica finishes what a killed leader began", func(t *testing.T) {
		var byLeader, byStandby atomic.Int64
		creates := func(e labproxy.Exchange) bool {
			return e.Method == http.MethodPost && strings.HasSuffix(e.Path, "/servers")
		}
		leader.proxy.Lose(func(e labproxy.Exchange) bool {
			if !creates(e) || byLeader.Add(1) != 5 {
				return false
			}
			leader.Kill()
			return true
		})
		standby.proxy.Lose(func(e labproxy.Exchange) bool {
			if creates(e) {
				byStandby.Add(1)
			}
			return false
		})
		require.NoError(t, s.kube.Create(t.Context(), group))
		standby.says(t, "successfully acquired lease")
		s.becomes(t, group, "Ready", "")
		assert.Equal(t, 10, group.Status.Running)
		assert.Len(t, s.servers(t), 10)
		assert.EqualValues(t, 5, byLeader.Load(), "servers that the leader asked for")
		assert.EqualValues(t, 5, byStandby.Load(), "servers that the other replica asked for")
	})

	step("the scale subresource resizes, and a load balancer follows", func(t *testing.T) {
		scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 1}}
		require.NoError(t, s.kube.SubResource("scale").Update(t.Context(), group, client.WithSubResourceBody(scale)))
		require.NoError(t, s.kube.Create(t.Context(), balancer))
		s.becomes(t, group, "Ready", "")
		s.becomes(t, balancer, "Ready", "")
		require.NoError(t, s.kube.SubResource("scale").Get(t.Context(), group, scale))
		assert.EqualValues(t, 1, scale.Status.Replicas)
		assert.Regexp(t, `^198\.18\.`, balancer.Status.Address)
		s.servesFrom(t, "small")
	})

	step("a roll waits on a disruption budget, then completes", func(t *testing.T) { s.rolls(t, group) })

	step("metrics are served", func(t *testing.T) {
		defer http.DefaultClient.CloseIdleConnections()
		resp, err := http.Get(standby.metrics)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Regexp(t, `(?m)^muster_requests_total\{.*muster_provider="openstack".*\} [1-9]`, string(body))
		assert.Regexp(t, `(?m)^muster_convergence_duration_seconds_count\{.*muster_resource_kind="node group".*\} [1-9]`, string(body))
	})

	step("deleting the objects leaves nothing", func(t *testing.T) {
		for _, obj := range []client.Object{group, balancer} {
			require.NoError(t, s.kube.Delete(t.Context(), obj))
		}
		for _, obj := range []client.Object{group, balancer} {
			require.Eventually(t, func() bool {
				return apierrors.IsNotFound(s.kube.Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
			}, patience, tick)
		}
		assert.Empty(t, s.servers(t))
		_, err := s.cloud.NodeGroups.Get(t.Context(), "web")
		assert.ErrorIs(t, err, provider.ErrNotFound)
		_, err = s.cloud.LoadBalancers.Get(t.Context(), "web")
		assert.ErrorIs(t, err, provider.ErrNotFound)
		orphans, err := s.cloud.Orphans(t.Context())
		require.NoError(t, err)
		assert.Empty(t, orphans)
		assert.NotContains(t, standby.Log(), "forbidden")
	})
}

func (s *site) refusesBadObjects(t *testing.T) {
	for spec, want := range map[string]string{
		`{name: other, template: {machineType: small}}`:                       "spec.name must be left out",
		`{rollout: {progressDeadline: soon}, template: {machineType: small}}`: "spec.rollout.progressDeadline",
		`{template: {}}`: "spec.template.machineType",
	} {
		var obj unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: muster.example.com/v1alpha1, kind: NodeGroup, metadata: {name: bad}, spec: `+spec+`}`), &obj))
		assert.ErrorContains(t, s.kube.Create(t.Context(), &obj, client.DryRunAll), want)
	}
}

// servesFrom checks that there is one server, of this type, and that it alone is behind the load balancer.
func (s *site) servesFrom(t *testing.T, machineType string) {
	servers := s.servers(t)
	require.Len(t, servers, 1)
	assert.Equal(t, machineType, servers[0].Status.MachineType)
	balancer, err := s.cloud.LoadBalancers.Get(t.Context(), "web")
	require.NoError(t, err)
	require.Len(t, balancer.Status.Listeners[0].Backends, 1)
	assert.Equal(t, servers[0].Status.Addresses[0].IP, balancer.Status.Listeners[0].Backends[0].Address)
}

// join and runPod stand in for a kubelet.
func (s *site) join(t *testing.T, server provider.Instance) *corev1.Node {
	node := &corev1.Node{
		// Not the server's name, so that only the provider ID can match.
		ObjectMeta: metav1.ObjectMeta{Name: server.Spec.Name + ".novalocal"},
		Spec:       corev1.NodeSpec{ProviderID: server.Status.ProviderID},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	require.NoError(t, s.kube.Create(t.Context(), node))
	return node
}

func (s *site) runPod(t *testing.T, node *corev1.Node) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "app-", Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{
			NodeName: node.Name, Containers: []corev1.Container{{Name: "app", Image: "app"}},
			// With any grace, a Pod's deletion waits for its kubelet.
			TerminationGracePeriodSeconds: new(int64(0)),
		},
	}
	require.NoError(t, s.kube.Create(t.Context(), pod))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	require.NoError(t, s.kube.Status().Update(t.Context(), pod))
	return pod
}

func (s *site) rolls(t *testing.T, group *v1alpha1.NodeGroup) {
	ctx := t.Context()
	old := s.servers(t)[0]
	oldNode := s.join(t, old)
	oldPod := s.runPod(t, oldNode)
	require.NoError(t, s.kube.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "keep-one"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: oldPod.Labels},
		},
	}))

	s.patch(t, group, `{"spec": {"template": {"machineType": "medium"}}}`)
	var fresh provider.Instance
	require.Eventually(t, func() bool {
		servers, _ := s.cloud.Instances.List(ctx)
		for _, server := range servers {
			if server.Status.ID != old.Status.ID && server.Status.State == provider.StateRunning {
				fresh = server
			}
		}
		return fresh.Status.ID != ""
	}, patience, 2*time.Second)
	cordoned := func() bool {
		node := &corev1.Node{}
		return s.kube.Get(ctx, client.ObjectKeyFromObject(oldNode), node) == nil && node.Spec.Unschedulable
	}
	assert.Never(t, cordoned, 5*time.Second, tick, "the old node was cordoned before the new one had joined")

	freshNode := s.join(t, fresh)
	s.becomes(t, group, "InProgress", "The disruption budget keep-one needs 1 healthy pods and has 1 currently")
	assert.Never(t, func() bool { return s.kube.Get(ctx, client.ObjectKeyFromObject(oldPod), &corev1.Pod{}) != nil }, 5*time.Second, tick, "the budget was not kept")
	assert.True(t, cordoned())
	assert.Len(t, s.servers(t), 2)

	freshPod := s.runPod(t, freshNode)
	s.becomes(t, group, "Ready", "")
	pods := &corev1.PodList{}
	require.NoError(t, s.kube.List(ctx, pods))
	require.Len(t, pods.Items, 1)
	assert.Equal(t, freshPod.Name, pods.Items[0].Name)
	assert.Zero(t, group.Status.Outdated)
	s.servesFrom(t, "medium")

	// The budget would hold the group's deletion too.
	require.NoError(t, s.kube.Delete(ctx, freshPod))
}

// This needs no lab: the command runs on the mock, with the manifests' rights.
func TestIntegrationFallbackIsReported(t *testing.T) {
	cluster := kubetest.Start(t, kubetest.Config{CRDPaths: []string{"deploy/crds"}})
	sample, err := os.ReadFile("sample.yaml")
	require.NoError(t, err)
	soldOut := filepath.Join(t.TempDir(), "sample.yaml")
	require.NoError(t, os.WriteFile(soldOut, bytes.Replace(sample, []byte("machineType: small"), []byte("machineType: unschedulable"), 1), 0o600))
	cluster.Create(t, "deploy/operator.yaml", "deploy/role.yaml", soldOut)
	kubetest.StartPod(t, nil, "--cloud=mock", "--owner=demo", "--node-hooks=false", "--leader-elect=false", "--metrics-bind-address=0",
		"--resync=1s", "--kubeconfig="+cluster.KubeconfigOf(t, "muster-system", "muster-operator"))

	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	kube, err := client.New(cluster.Config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var group v1alpha1.NodeGroup
		require.NoError(c, kube.Get(t.Context(), client.ObjectKey{Name: "web"}, &group))
		assert.Equal(c, 3, group.Status.Fallback)
		var balancer v1alpha1.LoadBalancer
		require.NoError(c, kube.Get(t.Context(), client.ObjectKey{Name: "web"}, &balancer))
		require.Len(c, balancer.Status.Listeners, 1)
		assert.Equal(c, 3, balancer.Status.Listeners[0].Backends)
		events, err := cluster.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=NodeGroup,reason=FellBack"})
		require.NoError(c, err)
		assert.NotEmpty(c, events.Items)
	}, 2*time.Minute, tick)
}
