package ccm_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

const prefix = "loadbalancer.openstack.org/"

// stack is the adapter on an emulated OpenStack.
type stack struct {
	*world
	emulator *openstacktest.Cloud
	provider provider.Provider
	api      *stackAPI
}

func onOpenStack(t *testing.T, name string, cloud openstacktest.Config, config ccm.Config, test func(*stack)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &stack{world: &world{T: t}, emulator: openstacktest.New(cloud)}
			s.provider = s.connect(s.emulator)
			s.api = newStackAPI(t, s.auth(), s.emulator)
			s.start(s.provider, config)
			s.initialize()
			test(s)
		})
	})
}

func (s *stack) auth() gophercloud.AuthOptions {
	login := s.emulator.Login(openstacktest.Demo)
	return gophercloud.AuthOptions{IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID}
}

func (s *stack) connect(transport http.RoundTripper) provider.Provider {
	cloud, err := openstack.New(s.Context(), openstack.Config{Transport: transport, Auth: new(s.auth())})
	require.NoError(s, err)
	return cloud
}

// boot creates a server, on the network "private" unless another is given.
func (s *stack) boot(name, network string) *provider.Instance {
	spec := machine(name)
	spec.Template.Network = cmp.Or(network, "private")
	server, err := s.client.Instances.Ensure(s.Context(), spec)
	require.NoError(s, err)
	return server
}

func nodeOf(server *provider.Instance) *corev1.Node {
	return node(server.Spec.Name, server.Status.ProviderID)
}

// writes returns the requests since the last reset that changed something.
func (s *stack) writes() (all []string) {
	for _, r := range s.emulator.Requests() {
		if r.Method != http.MethodGet {
			all = append(all, r.Method+" "+r.Path)
		}
	}
	return all
}

// withSettings returns a Service with cloud-provider-openstack's annotations, given without their prefix.
func (w *world) withSettings(settings map[string]string) *corev1.Service {
	service := w.service("")
	service.Annotations = map[string]string{}
	for name, value := range settings {
		service.Annotations[prefix+name] = value
	}
	return service
}

func TestAnnotationsReachOctavia(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, private(), func(s *stack) {
		secondary := s.api.network("secondary")
		public := s.api.network("public")
		service := s.withSettings(map[string]string{
			"network-id": secondary.ID, "subnet-id": secondary.Subnets[0], "member-subnet-id": s.api.network("private").Subnets[0],
			"floating-network-id": public.ID, "floating-subnet-id": public.Subnets[0], "keep-floatingip": "true",
			"flavor-id": "large", "availability-zone": "lb-az1", "lb-method": "LEAST_CONNECTIONS", "connection-limit": "500", "proxy-protocol": "v2",
			"timeout-client-data": "61000", "timeout-member-data": "62500", "timeout-member-connect": "4000", "timeout-tcp-inspect": "100",
			"health-monitor-delay": "9", "health-monitor-timeout": "7", "health-monitor-max-retries": "1", "health-monitor-max-retries-down": "4",
			"hostname": "www.example.com", "x-forwarded-for": "false", "load-balancer-address": "192.0.2.1",
		})
		status, err := s.ensure(service, nodeOf(s.boot("a", "")))
		require.NoError(s, err)
		assert.Equal(s, []corev1.LoadBalancerIngress{{Hostname: "www.example.com"}}, status.Ingress)
		assert.Empty(s, s.events())

		balancer := s.balancer().Status
		assert.Subset(s, s.api.read("loadbalancer", balancer.ID), fields{"vip_subnet_id": secondary.Subnets[0], "availability_zone": "lb-az1"})
		assert.NotEmpty(s, s.api.read("loadbalancer", balancer.ID)["flavor_id"])
		assert.Subset(s, s.api.read("listener", balancer.Listeners[0].ID), fields{
			"connection_limit": json.Number("500"), "timeout_client_data": json.Number("61000"), "timeout_member_data": json.Number("62500"),
			"timeout_member_connect": json.Number("4000"), "timeout_tcp_inspect": json.Number("100"),
		})
		pool := s.api.read("pool", balancer.Listeners[0].PoolID)
		assert.Subset(s, pool, fields{"protocol": "PROXYV2", "lb_algorithm": "LEAST_CONNECTIONS"})
		assert.Subset(s, s.api.read("healthmonitor", pool["healthmonitor_id"].(string)), fields{
			"delay": json.Number("9"), "timeout": json.Number("7"), "max_retries": json.Number("1"), "max_retries_down": json.Number("4"),
		})
		assert.Equal(s, []string{"a"}, s.backends())

		require.NoError(s, s.settle(func() error { return s.EnsureLoadBalancerDeleted(s.Context(), "cluster", service) }))
		assert.Len(s, s.emulator.Inventory(openstacktest.KindFloatingIP), 1)
	})
}

func TestAnAnnotationThatCannotBeHonoured(t *testing.T) {
	for _, tt := range []struct {
		name, value string
		onOVN       bool
		// onlyLater says that a new load balancer can have it.
		onlyLater bool
	}{
		{name: "class", value: "gold"},
		{name: "floating-subnet", value: "public-*"},
		{name: "floating-subnet-tags", value: "a"},
		{name: "port-id", value: "1"},
		{name: "x-forwarded-for", value: "true"},
		{name: "default-tls-container-ref", value: "https://keys.example/1"},
		{name: "misspelt", value: "1"},
		{name: "proxy-protocol", value: "v3"},
		{name: "hostname", value: "Not a name"},
		{name: "keep-floatingip", value: "yes"},
		{name: "connection-limit", value: "many"},
		{name: "timeout-client-data", value: "50s"},
		{name: "lb-method", value: "RANDOM"},
		{name: "health-monitor-max-retries-down", value: "11"},
		{name: "flavor-id", value: "none"},
		{name: "subnet-id", value: "none"},
		{name: "member-subnet-id", value: "none"},
		{name: "floating-network-id", value: "none"},
		{name: "proxy-protocol", value: "true", onOVN: true},
		{name: "lb-method", value: "ROUND_ROBIN", onOVN: true},
		{name: "flavor-id", value: "large", onlyLater: true},
		{name: "network-id", value: "secondary", onlyLater: true},
		{name: "subnet-id", value: "secondary-subnet", onlyLater: true},
	} {
		config := private()
		if tt.onOVN {
			config.LoadBalancers.Extensions = provider.Extend(openstack.LoadBalancerExtension{Provider: "ovn"})
		}
		onOpenStack(t, tt.name+"="+tt.value, openstacktest.Config{}, config, func(s *stack) {
			service := s.withSettings(map[string]string{tt.name: tt.value})
			if !tt.onlyLater {
				s.emulator.ResetRequests()
				assert.ErrorContains(s, second(s.ensure(service)), "metadata.annotations["+prefix+tt.name+"]")
				assert.Empty(s, s.writes())
			}

			before, err := s.ensure(s.service(""))
			require.NoError(s, err)
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Port: 443, NodePort: 30443})
			after, err := s.ensure(service)
			require.NoError(s, err)
			assert.Equal(s, before, after)
			assert.Len(s, s.balancer().Status.Listeners, 2)
			events := s.events()
			require.Len(s, events, 1)
			assert.Contains(s, events[0], "Warning AnnotationIgnored: Ignoring the annotation "+prefix+tt.name+": ")
		})
	}
}

func TestAMistypedAnnotationLeavesItsSettingAsItIs(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, private(), func(s *stack) {
		require.NoError(s, second(s.ensure(s.withSettings(map[string]string{"proxy-protocol": "v2", "keep-floatingip": "true", "enable-health-monitor": "false"}))))
		s.emulator.ResetRequests()
		require.NoError(s, second(s.ensure(s.withSettings(map[string]string{"proxy-protocol": "2", "keep-floatingip": "ture", "enable-health-monitor": "no"}))))
		assert.Empty(s, s.writes())
		assert.Len(s, s.events(), 3)
	})
}

func TestAnotherCloudRefusesOctaviasSettings(t *testing.T) {
	run(t, "", mock.Config{}, private(), func(w *world) {
		_, err := w.ensure(w.withSettings(map[string]string{"flavor-id": "large"}))
		assert.ErrorContains(w, err, "unsupported metadata.annotations["+prefix+"flavor-id]")
		assert.Empty(w, w.cloud.Writes())
	})
}

func TestLocalTrafficOnOVNChecksTheNodePort(t *testing.T) {
	config := private()
	config.LoadBalancers.Extensions = provider.Extend(openstack.LoadBalancerExtension{Provider: "ovn"})
	onOpenStack(t, "", openstacktest.Config{}, config, func(s *stack) {
		require.NoError(s, second(s.ensure(s.service(`spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`))))
		check := s.balancer().Spec.Listeners[0].HealthCheck
		require.NotNil(s, check)
		assert.Equal(s, provider.TCP, check.Protocol)
		assert.Equal(s, 30080, check.Port)
	})
}

func TestANodeThatCannotBeReachedIsLeftOut(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, private(), func(s *stack) {
		service := s.withSettings(map[string]string{"member-subnet-id": "private-subnet"})
		nodes := []*corev1.Node{nodeOf(s.boot("a", "")), nodeOf(s.boot("elsewhere", "secondary"))}
		require.NoError(s, second(s.ensure(service, nodes...)))
		require.NoError(s, s.UpdateLoadBalancer(s.Context(), "cluster", service, append(nodes, nodeOf(s.boot("b", "")))))
		time.Sleep(time.Hour)
		assert.Equal(s, []string{"a", "b"}, s.backends())
		events := s.events()
		require.Len(s, events, 2)
		assert.Contains(s, events[1], "Normal NodesLeftOut: 1 of 3 Nodes")
	})
}

func TestANodeIsFoundByItsSystemUUID(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, ccm.Config{}, func(s *stack) {
		s.boot("worker", "")
		server := s.boot("other", "")
		n := node("worker", "")
		n.Status.NodeInfo.SystemUUID = strings.ToUpper(server.Status.ID)
		s.emulator.ResetRequests()
		metadata, err := s.InstanceMetadata(s.Context(), n)
		require.NoError(s, err)
		assert.Equal(s, server.Status.ProviderID, metadata.ProviderID)
		assert.Len(s, s.emulator.Requests(), 1)

		server = s.boot("gpu_a100.v2", "")
		metadata, err = s.InstanceMetadata(s.Context(), node("gpu-a100-v2.novalocal", ""))
		require.NoError(s, err)
		assert.Equal(s, server.Status.ProviderID, metadata.ProviderID)
	})
}

func TestOnlyAServerThatIsOffCountsAsShutDown(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, ccm.Config{}, func(s *stack) {
		server := s.boot("a", "")
		for status, want := range map[string]bool{"SHUTOFF": true, "SHELVED_OFFLOADED": true, "PAUSED": false, "SUSPENDED": false, "RESCUE": false} {
			s.emulator.SetServerStatus(server.Status.ID, status)
			shutdown, err := s.InstanceShutdown(s.Context(), nodeOf(server))
			require.NoError(s, err)
			assert.Equal(s, want, shutdown, status)
		}
	})
}

func TestTheTimersCost(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, private(), func(s *stack) {
		var nodes []*corev1.Node
		for i := range 10 {
			nodes = append(nodes, nodeOf(s.boot(fmt.Sprint("node-", i), "")))
		}
		require.NoError(s, second(s.ensure(s.service(""), nodes...)))
		s.emulator.ResetRequests()
		time.Sleep(6 * time.Minute)
		assert.Len(s, s.emulator.Requests(), 7)
		assert.Empty(s, s.writes())
	})
}
