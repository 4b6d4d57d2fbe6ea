//go:build integration

package deploy_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/cloud-provider/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/internal/labproxy"
	"github.com/muster/muster/kube/secretstore"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

const (
	namespace = "muster-system"
	patience  = 5 * time.Minute
	tick      = 500 * time.Millisecond
	// workers is how many machines the test asks for, half in each zone.
	workers = 4
)

// site is a real API server and the OpenStack lab.
type site struct {
	cluster *kubetest.Cluster
	groups  client.Client
	// cloud has the release's owner and store.
	cloud *provider.Client
	// creates counts the servers that the programs have asked Nova for.
	creates atomic.Int64

	autoscaler *caller
}

// fromGuide writes the file that docs/install.md gives under a name, with the lab's image, and returns its path.
func fromGuide(t *testing.T, name string) string {
	block := regexp.MustCompile("(?s)```yaml\n# " + regexp.QuoteMeta(name) + "\n(.*?)```").FindStringSubmatch(read(t, "../docs/install.md"))
	require.NotNil(t, block, name)
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(block[1], "node-1.34", "tiny")), 0o600))
	return path
}

func newSite(t *testing.T) *site {
	s := &site{cluster: kubetest.Start(t, kubetest.Config{})}
	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	var err error
	s.groups, err = client.New(s.cluster.Config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	_, err = s.cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	s.publishClusterInfo(t)
	s.giveCredentials(t)

	store, err := secretstore.New(secretstore.Config{Namespace: namespace, RESTConfig: s.cluster.Config})
	require.NoError(t, err)
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	cloud, err := openstack.New(t.Context(), openstack.Config{Cloud: "lab", Transport: transport, Store: store})
	require.NoError(t, err)
	s.cloud, err = provider.NewClient(cloud, provider.Options{Owner: provider.Name("chart", rand.Text()[:6])})
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, err := apply.TearDown(ctx, s.cloud, apply.Options{})
		assert.NoError(t, err)
	})
	return s
}

// publishClusterInfo does what kubeadm init would.
func (s *site) publishClusterInfo(t *testing.T) {
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: s.cluster.Config.Host, CertificateAuthorityData: s.cluster.Config.CAData},
	}})
	require.NoError(t, err)
	_, err = s.cluster.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Data: map[string]string{"kubeconfig": string(kubeconfig)},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

// giveCredentials makes the Secret with clouds.yaml, which leads through a proxy that counts creates.
func (s *site) giveCredentials(t *testing.T) {
	proxy, err := labproxy.Start(os.Getenv("OS_CLIENT_CONFIG_FILE"), "lab", t.TempDir())
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	proxy.Lose(func(e labproxy.Exchange) bool {
		if e.Method == http.MethodPost && strings.HasSuffix(e.Path, "/servers") {
			s.creates.Add(1)
		}
		return false
	})
	_, path, _ := strings.Cut(proxy.Env()[0], "OS_CLIENT_CONFIG_FILE=")
	_, err = s.cluster.Client.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "muster-cloud"}, StringData: map[string]string{"clouds.yaml": read(t, path)},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func (s *site) helm(t *testing.T, args ...string) {
	output, err := helm(t, append(args, "--namespace="+namespace, "--kubeconfig="+s.cluster.Kubeconfig(t, ""))...)
	require.NoError(t, err, output)
}

// release installs or upgrades the chart with the guide's values. The operator
// looks at the group every second, so that it works on it together with the server.
func (s *site) release(t *testing.T, verb string) {
	s.helm(t, verb, "muster", "./chart", "--values="+fromGuide(t, "values.yaml"),
		"--set=image.name=muster:dev,clusterAutoscaler.image=cluster-autoscaler:dev,cloud.url=openstack://lab,operator.resync=1s",
		"--set=owner="+s.cloud.Owner(), "--set=cloudControllerManager.extraArgs={--node-monitor-period=1s}")
}

func buildPrograms(t *testing.T) string {
	dir := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", dir+"/",
		"../examples/operator", "../examples/autoscaler", "../examples/cloud-controller-manager").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

// TestIntegrationTheGuide follows docs/install.md from helm install on.
func TestIntegrationTheGuide(t *testing.T) {
	programs := buildPrograms(t)
	s := newSite(t)
	s.release(t, "install")
	pods := map[string]*pod{}
	for _, name := range []string{"operator", "autoscaler", "cloud-controller-manager"} {
		pods[name] = newPod(t, s.cluster, "muster-"+name)
		pods[name].start(t, programs)
	}
	for _, p := range pods {
		p.passesProbes(t)
	}
	s.autoscaler = newCaller(t, s.cluster, newPod(t, s.cluster, "muster-cluster-autoscaler"), pods["autoscaler"])

	step := func(name string, run func(*testing.T)) { require.True(t, t.Run(name, run)) }
	step("the group grows through the autoscaler's protocol, with no twin", s.grows)
	step("its Nodes are initialized, and the template learns from them", s.joins)
	step("a Service gets a load balancer with those Nodes", s.serves)
	step("an upgrade keeps the certificates", s.upgrades)
	step("a Node that the autoscaler deletes stays deleted", s.shrinks)
	step("removal leaves nothing in the cloud", s.removes)
	for name, p := range pods {
		assert.NotRegexp(t, `(?i).*forbidden.*`, p.log(t), name)
	}

	s.helm(t, "uninstall", "muster")
	assert.NoError(t, s.groups.List(t.Context(), &v1alpha1.NodeGroupList{}), "the definitions stay")
}

// awaitSize waits until the operator reports that the group is ready with so many members.
func (s *site) awaitSize(t *testing.T, size int) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var group v1alpha1.NodeGroup
		require.NoError(c, s.groups.Get(t.Context(), client.ObjectKey{Name: "workers"}, &group))
		assert.True(c, meta.IsStatusConditionTrue(group.Status.Conditions, v1alpha1.ConditionReady), "%v", group.Status.Conditions)
		assert.Equal(c, size, group.Status.Size)
		assert.Equal(c, size, group.Status.Running)
	}, patience, tick)
}

func (s *site) servers(t *testing.T) []provider.Instance {
	servers, err := s.cloud.Instances.List(t.Context())
	require.NoError(t, err)
	return servers
}

func (s *site) grows(t *testing.T) {
	s.cluster.Create(t, fromGuide(t, "workers.yaml"))
	s.awaitSize(t, 0)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		s.autoscaler.call(c, "Refresh")
		assert.Contains(c, string(s.autoscaler.call(c, "NodeGroups")), "workers/az2")
	}, patience, tick)
	for _, id := range []string{"workers/az1", "workers/az2"} {
		began := time.Now()
		s.autoscaler.call(t, "NodeGroupIncreaseSize", integer(1, workers/2), field(2, id))
		t.Logf("NodeGroupIncreaseSize took %v", time.Since(began).Round(time.Millisecond))
	}
	s.awaitSize(t, workers)
	assert.EqualValues(t, workers, s.creates.Load())

	secrets := s.cluster.Client.CoreV1().Secrets
	tokens, err := secrets(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	require.NoError(t, err)
	var descriptions, want []string
	for _, token := range tokens.Items {
		descriptions = append(descriptions, string(token.Data["description"]))
	}
	for _, server := range s.servers(t) {
		assert.True(t, server.Status.HasUserData, server.Spec.Name)
		want = append(want, "Joins the machine "+server.Spec.Name)
	}
	assert.Len(t, want, workers)
	assert.ElementsMatch(t, want, descriptions)
}

func (s *site) joins(t *testing.T) {
	nodes := s.cluster.Client.CoreV1().Nodes()
	resources := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("999Mi"), "hugepages-2Mi": {}}
	for _, server := range s.servers(t) {
		// This is the kubelet's part.
		node, err := nodes.Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: server.Spec.Name},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.TaintExternalCloudProvider, Effect: corev1.TaintEffectNoSchedule}}},
			Status: corev1.NodeStatus{
				Capacity: resources, Allocatable: resources, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)

		id := "workers/" + server.Status.Zone
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			node, err := nodes.Get(t.Context(), node.Name, metav1.GetOptions{})
			require.NoError(c, err)
			s.autoscaler.call(c, "Refresh")
			group := s.autoscaler.call(c, "NodeGroupForNode", field(1, field(1, node.Spec.ProviderID)))
			require.Equal(c, id, string(firstField(firstField(group))))

			var template corev1.Node
			require.NoError(c, template.Unmarshal(firstField(s.autoscaler.call(c, "NodeGroupTemplateNodeInfo", field(1, id)))))
			assert.Equal(c, "999Mi", template.Status.Allocatable.Memory().String())
			assert.Subset(c, template.Labels, node.Labels)
		}, patience, tick)
	}
}

func (s *site) serves(t *testing.T) {
	if testing.Short() {
		t.Skip("a load balancer takes minutes, and the cloud-controller-manager's own tests make one")
	}
	s.cluster.Create(t, fromGuide(t, "web.yaml"))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		service, err := s.cluster.Client.CoreV1().Services("default").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(c, err)
		require.Len(c, service.Status.LoadBalancer.Ingress, 1)
		balancers, err := s.cloud.LoadBalancers.List(t.Context())
		require.NoError(c, err)
		require.Len(c, balancers, 1)
		assert.Equal(c, balancers[0].Status.Address.String(), service.Status.LoadBalancer.Ingress[0].IP)
		assert.Len(c, balancers[0].Status.Listeners[0].Backends, workers)
	}, patience, time.Second)
}

func (s *site) upgrades(t *testing.T) {
	certificate := func() []byte {
		secret, err := s.cluster.Client.CoreV1().Secrets(namespace).Get(t.Context(), "muster-autoscaler-client-tls", metav1.GetOptions{})
		require.NoError(t, err)
		return secret.Data["tls.crt"]
	}
	before := certificate()
	s.release(t, "upgrade")
	assert.Equal(t, before, certificate())
}

func (s *site) shrinks(t *testing.T) {
	server := s.servers(t)[0]
	s.autoscaler.call(t, "NodeGroupDeleteNodes", field(1, field(1, server.Status.ProviderID)), field(2, "workers/"+server.Status.Zone))
	require.Eventually(t, func() bool {
		_, err := s.cluster.Client.CoreV1().Nodes().Get(t.Context(), server.Spec.Name, metav1.GetOptions{})
		if err == nil {
			s.markUnready(t, server.Spec.Name)
		}
		return apierrors.IsNotFound(err)
	}, patience, tick, "the cloud-controller-manager deletes the Node of a machine that has gone")
	s.awaitSize(t, workers-1)
	assert.Len(t, s.servers(t), workers-1)
	assert.EqualValues(t, workers, s.creates.Load())
}

// markUnready does what the node lifecycle controller would when a kubelet falls silent.
func (s *site) markUnready(t *testing.T, node string) {
	_, err := s.cluster.Client.CoreV1().Nodes().PatchStatus(t.Context(), node, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`))
	assert.NoError(t, client.IgnoreNotFound(err))
}

func (s *site) removes(t *testing.T) {
	services := s.cluster.Client.CoreV1().Services("default")
	group := &v1alpha1.NodeGroup{ObjectMeta: metav1.ObjectMeta{Name: "workers"}}
	require.NoError(t, client.IgnoreNotFound(services.Delete(t.Context(), "web", metav1.DeleteOptions{})))
	require.NoError(t, s.groups.Delete(t.Context(), group))
	require.Eventually(t, func() bool {
		_, err := services.Get(t.Context(), "web", metav1.GetOptions{})
		return apierrors.IsNotFound(err) && apierrors.IsNotFound(s.groups.Get(t.Context(), client.ObjectKeyFromObject(group), group))
	}, patience, tick)
	assert.Empty(t, s.servers(t))
	balancers, err := s.cloud.LoadBalancers.List(t.Context())
	require.NoError(t, err)
	assert.Empty(t, balancers)
	orphans, err := s.cloud.Orphans(t.Context())
	require.NoError(t, err)
	assert.Empty(t, orphans)
}
