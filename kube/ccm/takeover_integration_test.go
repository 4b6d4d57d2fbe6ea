//go:build integration

package ccm_test

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/provider"
)

const (
	labDir = "../../hack/openstack-lab"
	// guestPort is where the lab's servers answer, and so stands for a node port.
	guestPort = 8080
)

// TestIntegrationTakeOver follows docs/from-cloud-provider-openstack.md on the lab with a
// data plane, while a client outside the cloud opens 20 connections a second.
func TestIntegrationTakeOver(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes several minutes")
	}
	dir := os.Getenv("OPENSTACK_OVN_LAB_DIR")
	require.NotEmpty(t, dir, "the OpenStack lab with a data plane is needed: run hack/integration")
	t.Setenv("OPENSTACK_LAB_DIR", dir)
	t.Setenv("OS_CLIENT_CONFIG_FILE", filepath.Join(dir, "clouds.yaml"))
	kube := kubetest.Start(t, kubetest.Config{NodePorts: "8000-9000"}).Client

	t.Run("Amphora", func(t *testing.T) { newLab(t, kube).takesOver(t, predecessor{monitor: true}) })
	t.Run("OVN", func(t *testing.T) { newLab(t, kube).takesOver(t, predecessor{ovn: true}) })
}

func (l *lab) takesOver(t *testing.T, p predecessor) {
	ctx := t.Context()
	direct := labAPI(t)
	services := l.kube.CoreV1().Services("default")
	service, err := services.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: l.balancers.Owner()},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80, NodePort: guestPort}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	servers := l.boot(t, "az1", "az2")
	l.register(t, servers)
	removeOldGroup := openNodePort(direct, service, servers)
	inherited := p.build(direct, service, servers...)
	t.Cleanup(func() {
		// Either has gone already, unless the test failed.
		_ = direct.send(direct.neutron, http.MethodDelete, "floatingips/"+inherited.floatingIPID, nil, nil)
		_ = direct.send(direct.octavia, http.MethodDelete, "lbaas/loadbalancers/"+inherited.id+"?cascade=true", nil, nil)
	})
	service, err = services.UpdateStatus(ctx, service, metav1.UpdateOptions{})
	require.NoError(t, err)
	require.Equal(t, inherited.id, service.Annotations[prefix+"load-balancer-id"])
	require.Eventually(t, func() bool {
		return outside("curl", "--silent", "--fail", "--max-time", "3", "http://"+inherited.address).Run() == nil
	}, time.Minute, time.Second, "the load balancer does not serve even before the takeover")

	config := takingOver()
	config.LoadBalancers.OpenFirewall = true
	dropsNothing(t, inherited.address, func() {
		l.startControllers(t, config)
		require.Eventually(t, func() bool { return slices.Contains(l.reasons(t, service), "TookOverLoadBalancer") }, patience, tick)
		removeOldGroup()
	})

	balancer, err := l.balancers.LoadBalancers.Get(ctx, provider.Name("default", service.Name, string(service.UID)))
	require.NoError(t, err)
	assert.Equal(t, inherited.id, balancer.Status.ID)
	assert.Len(t, balancer.Spec.Backends.Instances, len(servers))
	service, err = services.Get(ctx, service.Name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Len(t, service.Status.LoadBalancer.Ingress, 1)
	assert.Equal(t, inherited.address, service.Status.LoadBalancer.Ingress[0].IP)

	parts := partsOf(t, balancer)
	require.NoError(t, services.Delete(ctx, service.Name, metav1.DeleteOptions{}))
	require.Eventually(t, func() bool {
		_, err := services.Get(ctx, service.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}, patience, tick)
	for part, read := range parts {
		assert.True(t, gophercloud.ResponseCodeIs(read(), http.StatusNotFound), "the %s is left", part)
	}
}

// register creates the Nodes as the other controller left them: initialized and Ready.
func (l *lab) register(t *testing.T, servers []*provider.Instance) {
	nodes := l.kube.CoreV1().Nodes()
	require.NoError(t, nodes.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	for _, server := range servers {
		n := nodeOf(server)
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		require.NoError(t, second(nodes.Create(t.Context(), n, metav1.CreateOptions{})))
	}
}

// openNodePort puts the servers in the group that manage-security-groups makes. It returns a function that removes that.
func openNodePort(a *stackAPI, service *corev1.Service, servers []*provider.Instance) (remove func()) {
	name := "lb-sg-" + string(service.UID) + "-" + service.Namespace + "-" + service.Name
	id := a.create(a.neutron, "security-groups", "security_group", fields{"name": name})["id"].(string)
	a.create(a.neutron, "security-group-rules", "security_group_rule", fields{
		"security_group_id": id, "direction": "ingress", "protocol": "tcp",
		"port_range_min": guestPort, "port_range_max": guestPort, "remote_ip_prefix": "0.0.0.0/0",
	})
	editGroups := func(edit func([]string) []string) {
		for _, server := range servers {
			var reply struct {
				Ports []struct {
					ID     string
					Groups []string `json:"security_groups"`
				}
			}
			require.NoError(a.t, a.send(a.neutron, http.MethodGet, "ports?device_id="+server.Status.ID, nil, &reply))
			for _, port := range reply.Ports {
				require.NoError(a.t, a.send(a.neutron, http.MethodPut, "ports/"+port.ID, fields{"port": fields{"security_groups": edit(port.Groups)}}, nil))
			}
		}
	}
	editGroups(func(groups []string) []string { return append(groups, id) })
	remove = sync.OnceFunc(func() {
		editGroups(func(groups []string) []string {
			return slices.DeleteFunc(groups, func(g string) bool { return g == id })
		})
		require.NoError(a.t, a.send(a.neutron, http.MethodDelete, "security-groups/"+id, nil, nil))
	})
	a.t.Cleanup(remove)
	return remove
}

// outside returns a command that runs on the lab's client outside the cloud.
func outside(args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(labDir, "openstack-lab"), append([]string{"exec", "outside"}, args...)...)
}

// dropsNothing connects to port 80 for as long as change runs, and fails if any connection does.
func dropsNothing(t *testing.T, address string, change func()) {
	script, err := filepath.Abs(filepath.Join(labDir, "ovn/stream"))
	require.NoError(t, err)
	var output bytes.Buffer
	stream := outside(script, address, "80", "3600")
	stream.Stdout = &output
	stream.Stderr = &output
	require.NoError(t, stream.Start())
	stop := sync.OnceFunc(func() {
		_ = stream.Process.Signal(syscall.SIGTERM)
		_ = stream.Wait() // Its totals are checked below.
	})
	defer stop()

	// The margins have slow requests open when the change begins, and catch what fails just after it.
	const margin = 5 * time.Second
	time.Sleep(margin)
	change()
	time.Sleep(margin)
	stop()

	totals := regexp.MustCompile(`(?m)^failed (\d+) of ([1-9]\d*)`).FindStringSubmatch(output.String())
	require.NotNil(t, totals, "%s", &output)
	t.Logf("%s of %s connections failed", totals[1], totals[2])
	assert.Equal(t, "0", totals[1], "%s", &output)
}
