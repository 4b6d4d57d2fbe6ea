package ccm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

const twoPorts = `ports: [{port: 80, nodePort: 30080}, {port: 443, nodePort: 30443}]`

func TestEveryPortFollowsTheNodesWhileTheServiceIsRefused(t *testing.T) {
	for _, refused := range []string{
		`spec: {` + twoPorts + `}, ` + annotated(`muster/intrenal: "true"`),
		`spec: {` + twoPorts + `}, ` + annotated(`muster/network: other`),
		`spec: {` + twoPorts + `, loadBalancerIP: nowhere}`,
	} {
		for _, background := range []bool{false, true} {
			cloud := mock.Config{Networks: map[string][]string{"private": nil, "other": nil}}
			run(t, fmt.Sprint(refused, background), cloud, private(), func(w *world) {
				if background {
					w.initialize()
				}
				require.NoError(w, second(w.ensure(w.service(`spec: {`+twoPorts+`}`), w.addNode("a"))))
				require.Error(w, second(w.ensure(w.service(refused), w.addNode("b"), w.addNode("c"))))
				time.Sleep(time.Minute)
				listeners := w.balancer().Status.Listeners
				require.Len(w, listeners, 2)
				assert.Equal(w, []string{"b", "c"}, w.backends())
				assert.Len(w, listeners[1].Backends, 2)
			})
		}
	}
}

func TestAChangeOfNodesIsNoWarning(t *testing.T) {
	run(t, "", mock.Config{}, private(), func(w *world) {
		w.initialize()
		nodes := []*corev1.Node{w.addNode("first")}
		require.NoError(w, second(w.ensure(w.service(""), nodes...)))
		for i := range 20 {
			nodes = append(nodes, w.addNode(fmt.Sprint("node-", i)))
			// The controller records a warning for any error.
			require.NoError(w, w.UpdateLoadBalancer(w.Context(), "cluster", w.service(""), nodes))
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		assert.Len(w, w.backends(), 21)
		assert.Empty(w, w.events())
	})
}

func TestBackendsAreCheckedOnATimer(t *testing.T) {
	config := private()
	config.LoadBalancers.ResyncPeriod = provider.Duration(time.Minute)
	run(t, "", mock.Config{}, config, func(w *world) {
		w.initialize()
		service := w.service("")
		require.NoError(w, second(w.ensure(service, w.addNode("a"), w.addNode("b"))))
		w.cloud.ResetRequests()
		time.Sleep(50 * time.Second)
		assert.Empty(w, w.cloud.Requests())
		time.Sleep(10 * time.Minute)
		assert.Empty(w, w.cloud.Writes())

		require.NoError(w, second(w.client.LoadBalancers.SetBackends(w.Context(), w.balancer().Spec.Name, provider.Backends{})))
		time.Sleep(2 * time.Minute)
		assert.Equal(w, []string{"a", "b"}, w.backends())

		restore := w.cloud.Inject(mock.Fault{Err: provider.ErrPermissionDenied})
		time.Sleep(10 * time.Minute)
		restore()
		events := w.events()
		require.Len(w, events, 1)
		assert.Contains(w, events[0], "Warning BackendsNotUpdated: ")

		require.NoError(w, w.settle(func() error { return w.EnsureLoadBalancerDeleted(w.Context(), "cluster", service) }))
		w.cloud.ResetRequests()
		time.Sleep(10 * time.Minute)
		assert.Empty(w, w.cloud.Requests())
	})
}

func TestALoadBalancerThatHasGoneIsReported(t *testing.T) {
	run(t, "", mock.Config{}, private(), func(w *world) {
		w.initialize()
		require.NoError(w, second(w.ensure(w.service(""), w.addNode("a"))))
		require.NoError(w, w.cloud.Remove(provider.KindLoadBalancer, w.balancer().Spec.Name))
		time.Sleep(time.Hour)
		events := w.events()
		require.Len(w, events, 1)
		assert.Contains(w, events[0], "The load balancer has gone")
	})
}

func TestNodeSelectors(t *testing.T) {
	for _, tt := range []struct {
		annotation string
		want       []string
	}{
		{"", []string{"edge"}},
		{`loadbalancer.openstack.org/node-selector: "role=worker"`, []string{"worker"}},
		{`loadbalancer.openstack.org/node-selector: "role"`, []string{"edge", "worker"}},
		{`loadbalancer.openstack.org/node-selector: "role, zone=a"`, []string{"worker"}},
		{`loadbalancer.openstack.org/node-selector: ""`, []string{"edge", "plain", "worker"}},
		{`loadbalancer.openstack.org/node-selector: "role=none"`, nil},
	} {
		config := private()
		config.LoadBalancers.NodeSelector = map[string]string{"role": "edge"}
		run(t, tt.annotation, mock.Config{}, config, func(w *world) {
			nodes := []*corev1.Node{w.addNode("edge"), w.addNode("worker"), w.addNode("plain")}
			nodes[0].Labels = map[string]string{"role": "edge"}
			nodes[1].Labels = map[string]string{"role": "worker", "zone": "a"}
			require.NoError(w, second(w.ensure(w.service(annotated(tt.annotation)), nodes...)))
			assert.Equal(w, tt.want, w.backends())
		})
	}
}

func TestBackendsFollowWhatTheControllerDoesNotPassOn(t *testing.T) {
	for _, tt := range []struct {
		name   string
		change func(a *corev1.Node)
		want   []string
	}{
		{"a label that no longer matches", func(a *corev1.Node) { a.Labels = nil }, []string{"b"}},
		{"an exclusion", func(a *corev1.Node) { a.Labels[corev1.LabelNodeExcludeBalancers] = "" }, []string{"b"}},
		{"a rebuilt machine", func(a *corev1.Node) { a.Status.NodeInfo.BootID = "2" }, []string{"a", "b"}},
		{"a heartbeat, which costs nothing", func(a *corev1.Node) { a.Annotations = map[string]string{"beat": "2"} }, nil},
	} {
		config := private()
		config.LoadBalancers.NodeSelector = map[string]string{"edge": ""}
		run(t, tt.name, mock.Config{}, config, func(w *world) {
			w.initialize()
			nodes := []*corev1.Node{w.addNode("a"), w.addNode("b")}
			for _, n := range nodes {
				n.Labels = map[string]string{"edge": "yes"}
				require.NoError(w, second(w.kube.CoreV1().Nodes().Create(w.Context(), n, metav1.CreateOptions{})))
			}
			factory := informers.NewSharedInformerFactory(w.kube, 0)
			w.adapter.SetInformers(factory)
			factory.Start(w.Context().Done())
			w.Cleanup(factory.Shutdown)
			require.NoError(w, second(w.ensure(w.service(""), nodes...)))
			require.NoError(w, second(w.client.LoadBalancers.SetBackends(w.Context(), w.balancer().Spec.Name, provider.Backends{})))

			changed := nodes[0].DeepCopy()
			tt.change(changed)
			require.NoError(w, second(w.kube.CoreV1().Nodes().Update(w.Context(), changed, metav1.UpdateOptions{})))
			time.Sleep(time.Minute)
			assert.Equal(w, tt.want, w.backends())
		})
	}
}
