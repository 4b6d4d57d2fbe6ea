//go:build integration

package ccm_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/api"
	nodecontroller "k8s.io/cloud-provider/controllers/node"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	servicecontroller "k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/metrics/prometheus/controllers"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/provider"
)

const (
	patience = 10 * time.Minute
	tick     = 500 * time.Millisecond
)

// lab is a real API server and the OpenStack lab, with upstream's controllers between them.
type lab struct {
	kube kubernetes.Interface
	// machines owns the servers. The controllers' client has another owner, as in a real cluster.
	machines *provider.Client
	// balancers is the controllers' owner, over a link that is never cut.
	balancers *provider.Client
	link      *link
}

// link is the controllers' way to the cloud.
type link struct {
	http.Transport
	cut     atomic.Bool
	refused atomic.Int64
}

func (l *link) RoundTrip(req *http.Request) (*http.Response, error) {
	if l.cut.Load() {
		l.refused.Add(1)
		return nil, errors.New("no route to the cloud")
	}
	return l.Transport.RoundTrip(req)
}

func connect(t *testing.T, owner string, transport *link) *provider.Client {
	t.Cleanup(transport.CloseIdleConnections)
	cloud, err := openstack.New(t.Context(), openstack.Config{Cloud: "lab", Transport: transport})
	require.NoError(t, err)
	client, err := provider.NewClient(cloud, provider.Options{Owner: owner})
	require.NoError(t, err)
	return client
}

// newLab removes its servers and load balancers when the test ends.
func newLab(t *testing.T, kube kubernetes.Interface) *lab {
	owner := provider.Name("ccm", rand.Text()[:6])
	l := &lab{kube: kube, link: &link{}}
	l.machines, l.balancers = connect(t, owner+"-vm", &link{}), connect(t, owner, &link{})
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		balancers, err := l.balancers.LoadBalancers.List(ctx)
		assert.NoError(t, err)
		for _, balancer := range balancers {
			assert.NoError(t, l.balancers.LoadBalancers.Delete(ctx, balancer.Spec.Name))
		}
		instances, err := l.machines.Instances.List(ctx)
		assert.NoError(t, err)
		for _, instance := range instances {
			assert.NoError(t, l.machines.Instances.Delete(ctx, instance.Spec.Name))
		}
	})

	return l
}

// startControllers runs them as the command does, until the test ends.
func (l *lab) startControllers(t *testing.T, config ccm.Config) {
	owner := l.balancers.Owner()
	cloud, err := ccm.New(connect(t, owner, l.link), config)
	require.NoError(t, err)
	factory := informers.NewSharedInformerFactory(l.kube, 0)
	cloud.Initialize(builder{kube: l.kube}, t.Context().Done())
	cloud.SetInformers(factory)
	nodes, services := factory.Core().V1().Nodes(), factory.Core().V1().Services()
	node, err := nodecontroller.NewCloudNodeController(nodes, l.kube, cloud, time.Hour, 2)
	require.NoError(t, err)
	lifecycle, err := nodelifecycle.NewCloudNodeLifecycleController(nodes, l.kube, cloud, time.Second)
	require.NoError(t, err)
	service, err := servicecontroller.New(cloud, l.kube, services, nodes, owner, featuregate.NewFeatureGate())
	require.NoError(t, err)

	var running sync.WaitGroup
	ctx, metrics := t.Context(), controllers.NewControllerManagerMetrics("test")
	factory.Start(ctx.Done())
	running.Go(func() { node.RunWithContext(ctx, metrics) })
	running.Go(func() { lifecycle.Run(ctx, metrics) })
	running.Go(func() { service.Run(ctx, 1, metrics) })
	t.Cleanup(factory.Shutdown)
	t.Cleanup(running.Wait)
}

// boot creates a server in each zone that is given.
func (l *lab) boot(t *testing.T, zones ...string) []*provider.Instance {
	servers := make([]*provider.Instance, len(zones))
	errs := make([]error, len(zones))
	var booting sync.WaitGroup
	for i, zone := range zones {
		booting.Go(func() {
			servers[i], errs[i] = l.machines.Instances.Ensure(t.Context(), provider.InstanceSpec{
				Name: fmt.Sprintf("%s-%d", l.machines.Owner(), i), Zone: zone,
				Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private", PublicIP: i == 0},
			})
		})
	}
	booting.Wait()
	require.NoError(t, errors.Join(errs...))
	return servers
}

// join registers a Node as a kubelet does, and returns it once it is initialized.
func (l *lab) join(t *testing.T, server *provider.Instance) *corev1.Node {
	node, err := l.kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: server.Spec.Name},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule}}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		node, err = l.kube.CoreV1().Nodes().Get(t.Context(), server.Spec.Name, metav1.GetOptions{})
		require.NoError(c, err)
		assert.False(c, tainted(node, api.TaintExternalCloudProvider))
		assert.NotEmpty(c, node.Status.Addresses)
	}, patience, tick)
	return node
}

// setReady stands in for the kubelet, and for the controller that notices its silence.
func (l *lab) setReady(t *testing.T, name string, status corev1.ConditionStatus) {
	_, err := l.kube.CoreV1().Nodes().PatchStatus(t.Context(), name,
		fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status))
	require.NoError(t, err)
}

func tainted(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func TestIntegrationControllers(t *testing.T) {
	l := newLab(t, kubetest.Start(t, kubetest.Config{}).Client)
	l.startControllers(t, ccm.Config{
		InstanceLabels: map[string]string{"cluster": l.balancers.Owner()},
		LoadBalancers:  ccm.LoadBalancerConfig{Network: "private"},
	})
	servers := l.boot(t, "az1", "az2", "az2")
	for _, step := range []struct {
		name string
		run  func(*testing.T, []*provider.Instance)
	}{
		{"a new node gets its provider ID, addresses and zone", l.initializesNodes},
		{"a service gets an address, follows changes and leaves nothing", l.servesAService},
		{"stopping its server taints a node", l.taintsAStoppedNode},
		{"a node goes with its server, but not while the cloud is unreachable", l.removesOnlyOnTheCloudsWord},
	} {
		require.True(t, t.Run(step.name, func(t *testing.T) { step.run(t, servers) }))
	}
}

func (l *lab) initializesNodes(t *testing.T, servers []*provider.Instance) {
	server := servers[0]
	node := l.join(t, server)
	assert.Equal(t, server.Status.ProviderID, node.Spec.ProviderID)
	assert.Regexp(t, "^openstack://.*/"+server.Status.ID+"$", node.Spec.ProviderID)
	assert.Subset(t, node.Labels, map[string]string{
		corev1.LabelTopologyZone: "az1", corev1.LabelTopologyRegion: "RegionOne", corev1.LabelInstanceTypeStable: "small",
	})
	require.Len(t, server.Status.Addresses, 2)
	assert.Equal(t, []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: server.Status.Addresses[0].IP.String()},
		{Type: corev1.NodeExternalIP, Address: server.Status.Addresses[1].IP.String()},
	}, node.Status.Addresses)

	labelled, err := l.machines.Instances.Get(t.Context(), node.Spec.ProviderID)
	require.NoError(t, err)
	assert.Equal(t, l.balancers.Owner(), labelled.Status.Labels["cluster"])
	assert.Equal(t, "az2", l.join(t, servers[1]).Labels[corev1.LabelTopologyZone])
}

func (l *lab) servesAService(t *testing.T, servers []*provider.Instance) {
	ctx, services := t.Context(), l.kube.CoreV1().Services("default")
	service, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeLoadBalancer,
			Ports: []corev1.ServicePort{{Name: "http", Port: 80, NodePort: 30080}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	name := provider.Name("default", "web", string(service.UID))

	var balancer *provider.LoadBalancer
	// serves waits until each listener leads to its node port on exactly these servers.
	serves := func(nodePorts map[string]int, servers ...*provider.Instance) {
		t.Helper()
		var want []string
		for listener, port := range nodePorts {
			for _, server := range servers {
				want = append(want, fmt.Sprintf("%s to %s:%d", listener, server.Status.Addresses[0].IP, port))
			}
		}
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			balancer, err = l.balancers.LoadBalancers.Get(ctx, name)
			require.NoError(c, err)
			var got []string
			for _, listener := range balancer.Status.Listeners {
				for _, backend := range listener.Backends {
					got = append(got, fmt.Sprintf("%s %d to %s:%d", listener.Protocol, listener.Port, backend.Address, backend.Port))
				}
			}
			assert.ElementsMatch(c, want, got)
			assert.Len(c, balancer.Status.Listeners, len(nodePorts))
			assert.Equal(c, provider.StateRunning, balancer.Status.State)
			service, err := services.Get(ctx, "web", metav1.GetOptions{})
			require.NoError(c, err)
			require.Len(c, service.Status.LoadBalancer.Ingress, 1)
			assert.Equal(c, balancer.Status.Address.String(), service.Status.LoadBalancer.Ingress[0].IP)
		}, patience, 2*time.Second)
	}
	serves(map[string]int{"TCP 80": 30080}, servers[:2]...)
	address := balancer.Status.Address

	_, err = services.Patch(ctx, "web", types.MergePatchType, []byte(`{"spec": {
		"ports": [{"name": "https", "port": 443, "nodePort": 30443}, {"name": "dns", "protocol": "UDP", "port": 53, "nodePort": 30053}],
		"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["192.0.2.0/24"],
		"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	changed := map[string]int{"TCP 443": 30443, "UDP 53": 30053}
	serves(changed, servers[:2]...)

	l.join(t, servers[2])
	require.NoError(t, l.kube.CoreV1().Nodes().Delete(ctx, servers[1].Spec.Name, metav1.DeleteOptions{}))
	serves(changed, servers[0], servers[2])
	assert.NotContains(t, l.reasons(t, service), "UpdateLoadBalancerFailed")
	assert.Equal(t, address, balancer.Status.Address)
	assert.Equal(t, provider.SessionAffinityClientIP, balancer.Spec.SessionAffinity)
	assert.Equal(t, []string{"192.0.2.0/24"}, balancer.Spec.SourceRanges)
	for _, listener := range balancer.Spec.Listeners {
		require.NotNil(t, listener.HealthCheck)
		assert.Equal(t, "HTTP 31000 /healthz", fmt.Sprint(listener.HealthCheck.Protocol, " ", listener.HealthCheck.Port, " ", listener.HealthCheck.Path))
	}

	parts := partsOf(t, balancer)
	require.NoError(t, services.Delete(ctx, "web", metav1.DeleteOptions{}))
	require.Eventually(t, func() bool {
		_, err := services.Get(ctx, "web", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}, patience, tick)
	for part, read := range parts {
		assert.True(t, gophercloud.ResponseCodeIs(read(), http.StatusNotFound), "the %s is left", part)
	}
}

// reasons returns those of the Service's events.
func (l *lab) reasons(t *testing.T, service *corev1.Service) (reasons []string) {
	events, err := l.kube.CoreV1().Events(service.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(service.UID)})
	require.NoError(t, err)
	for _, event := range events.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func labAPI(t *testing.T) *stackAPI {
	var file struct {
		Clouds map[string]struct{ Auth map[string]string }
	}
	data, err := os.ReadFile(os.Getenv("OS_CLIENT_CONFIG_FILE"))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(data, &file))
	entry := file.Clouds["lab"].Auth
	auth := gophercloud.AuthOptions{
		IdentityEndpoint: entry["auth_url"], Username: entry["username"], Password: entry["password"],
		TenantName: entry["project_name"], DomainName: "Default",
	}
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return newStackAPI(t, auth, transport)
}

// partsOf returns a read of each part of a load balancer that does not go through Muster.
func partsOf(t *testing.T, balancer *provider.LoadBalancer) map[string]func() error {
	ctx := t.Context()
	direct := labAPI(t)
	octavia := direct.octavia
	neutron := direct.neutron

	root, err := loadbalancers.Get(ctx, octavia, balancer.Status.ID).Extract()
	require.NoError(t, err)
	pages, err := floatingips.List(neutron, floatingips.ListOpts{PortID: root.VipPortID}).AllPages(ctx)
	require.NoError(t, err)
	addresses, err := floatingips.ExtractFloatingIPs(pages)
	require.NoError(t, err)
	require.Len(t, addresses, 1)
	require.Equal(t, balancer.Status.Address.String(), addresses[0].FloatingIP)
	return map[string]func() error{
		"load balancer": func() error { return loadbalancers.Get(ctx, octavia, root.ID).Err },
		"port":          func() error { return ports.Get(ctx, neutron, root.VipPortID).Err },
		"floating IP":   func() error { return floatingips.Get(ctx, neutron, addresses[0].ID).Err },
	}
}

func (l *lab) taintsAStoppedNode(t *testing.T, servers []*provider.Instance) {
	name := servers[0].Spec.Name
	_, err := l.machines.Instances.Stop(t.Context(), name)
	require.NoError(t, err)
	l.setReady(t, name, corev1.ConditionUnknown)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		node, err := l.kube.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(c, err)
		assert.True(c, tainted(node, api.TaintNodeShutdown))
	}, patience, tick)
}

func (l *lab) removesOnlyOnTheCloudsWord(t *testing.T, servers []*provider.Instance) {
	ctx, nodes := t.Context(), l.kube.CoreV1().Nodes()
	stopped, deleted := servers[0].Spec.Name, servers[2].Spec.Name
	l.link.cut.Store(true)
	require.NoError(t, l.machines.Instances.Delete(ctx, deleted))
	l.setReady(t, deleted, corev1.ConditionUnknown)

	// Each round of the controller asks about both Nodes.
	before := l.link.refused.Load()
	require.Eventually(t, func() bool { return l.link.refused.Load() >= before+8 }, patience, tick)
	list, err := nodes.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	assert.Len(t, list.Items, 2)

	l.link.cut.Store(false)
	require.Eventually(t, func() bool {
		_, err := nodes.Get(ctx, deleted, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}, patience, tick)
	_, err = nodes.Get(ctx, stopped, metav1.GetOptions{})
	assert.NoError(t, err, "a stopped server exists")
}
