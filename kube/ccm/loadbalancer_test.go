package ccm_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// passthrough is a cloud like GCE, and bare one like IronCore.
func passthrough(c *provider.Capabilities) { c.PortMapping = false }

func bare(c *provider.Capabilities) {
	c.PortMapping, c.HealthChecks = false, nil
	c.LoadBalancers.Fields = []provider.Field{provider.FieldLoadBalancerNetwork, provider.FieldBackendInstances}
}

func private() ccm.Config {
	return ccm.Config{LoadBalancers: ccm.LoadBalancerConfig{Network: "private"}}
}

// service returns a Service with one port, overlaid with some YAML.
func (w *world) service(overlay string) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1234", Finalizers: []string{servicehelpers.LoadBalancerCleanupFinalizer}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}},
	}
	require.NoError(w, yaml.UnmarshalStrict([]byte("{"+overlay+"}"), s))
	return s
}

func (w *world) ensure(service *corev1.Service, nodes ...*corev1.Node) (status *corev1.LoadBalancerStatus, err error) {
	err = w.settle(func() error {
		status, err = w.EnsureLoadBalancer(w.Context(), "cluster", service, nodes)
		return err
	})
	return status, err
}

func (w *world) update(nodes ...*corev1.Node) error {
	return w.settle(func() error { return w.UpdateLoadBalancer(w.Context(), "cluster", w.service(""), nodes) })
}

func (w *world) balancer() *provider.LoadBalancer {
	balancer, err := w.client.LoadBalancers.Get(w.Context(), w.GetLoadBalancerName(w.Context(), "cluster", w.service("")))
	require.NoError(w, err)
	return balancer
}

func (w *world) backends() (names []string) {
	for _, backend := range w.balancer().Status.Listeners[0].Backends {
		names = append(names, backend.Name)
	}
	slices.Sort(names)
	return names
}

func TestTheNameNeverChanges(t *testing.T) {
	run(t, "", mock.Config{}, ccm.Config{}, func(w *world) {
		assert.Equal(w, "default-web-1234-53d01a130e", w.GetLoadBalancerName(w.Context(), "cluster", w.service("")))
	})
}

func TestServicesBecomeSpecs(t *testing.T) {
	for _, tt := range []struct {
		name, service string
		can           func(*provider.Capabilities)
		config        ccm.LoadBalancerConfig
		// want has the spec's fields that matter, with null for those that must be absent.
		want string
	}{
		{
			name: "node ports where the cloud maps ports", service: `spec: {ports: [{port: 80, nodePort: 30080}, {protocol: UDP, port: 53, nodePort: 30053}]}`,
			want: `description: Kubernetes Service default/web, internal: null, sourceRanges: null, listeners: [
				{protocol: UDP, port: 53, backendPort: 30053, healthCheck: {protocol: UDP, port: 30053}},
				{protocol: TCP, port: 80, backendPort: 30080, healthCheck: {protocol: TCP, port: 30080}}]`,
		},
		{
			name: "the same port and kube-proxy's check elsewhere", can: passthrough,
			want: `listeners: [{protocol: TCP, port: 80, backendPort: 80, healthCheck: {protocol: HTTP, port: 10256, path: /healthz}}]`,
		},
		{name: "nothing that the cloud lacks", can: bare, want: `description: null, listeners: [{protocol: TCP, port: 80, backendPort: 80}]`},
		{
			name: "a configured check", config: ccm.LoadBalancerConfig{HealthCheck: &provider.HealthCheck{Port: 9000, Path: "/up"}},
			want: `listeners: [{protocol: TCP, port: 80, backendPort: 30080, healthCheck: {protocol: HTTP, port: 9000, path: /up}}]`,
		},
		{
			name: "local traffic", service: `spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`,
			config: ccm.LoadBalancerConfig{HealthCheck: &provider.HealthCheck{Port: 9000}},
			want:   `listeners: [{protocol: TCP, port: 80, backendPort: 30080, healthCheck: {protocol: HTTP, port: 31000, path: /healthz}}]`,
		},
		{
			name: "local traffic without HTTP checks", service: `spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`,
			can:  func(c *provider.Capabilities) { c.HealthChecks = []provider.Protocol{provider.TCP} },
			want: `listeners: [{protocol: TCP, port: 80, backendPort: 30080, healthCheck: {protocol: TCP, port: 30080}}]`,
		},
		{name: "no checks", config: ccm.LoadBalancerConfig{DisableHealthChecks: true}, want: `listeners: [{protocol: TCP, port: 80, backendPort: 30080}]`},
		{
			name: "a check by annotation all the same", config: ccm.LoadBalancerConfig{DisableHealthChecks: true},
			service: `metadata: {annotations: {loadbalancer.openstack.org/enable-health-monitor: "true"}}`,
			want:    `listeners: [{protocol: TCP, port: 80, backendPort: 30080, healthCheck: {protocol: TCP, port: 30080}}]`,
		},
		{name: "an open firewall", config: ccm.LoadBalancerConfig{OpenFirewall: true}, want: `openFirewall: true`},
		{name: "affinity", service: `spec: {sessionAffinity: ClientIP}`, want: `sessionAffinity: ClientIP`},
		{name: "internal", service: `metadata: {annotations: {muster/internal: "true"}}`, want: `internal: true`},
		{
			name: "another network, without the configured subnet", service: `metadata: {annotations: {muster/network: other}}`,
			config: ccm.LoadBalancerConfig{Network: "private", Subnet: "a"}, want: `network: other, subnet: null`,
		},
		{
			name: "another subnet", service: `metadata: {annotations: {muster/subnet: b}}`,
			config: ccm.LoadBalancerConfig{Network: "private", Subnet: "a"}, want: `network: private, subnet: b`,
		},
		{
			name: "ranges of the primary family", service: `spec: {loadBalancerSourceRanges: [" 192.0.2.7/24", "2001:db8::/32", 10.0.0.0/8]}`,
			want: `sourceRanges: [10.0.0.0/8, 192.0.2.0/24]`,
		},
		{
			name: "IPv6", service: `spec: {ipFamilies: [IPv6, IPv4], loadBalancerSourceRanges: ["2001:db8::/32", 0.0.0.0/0]}`,
			want: `ipFamily: IPv6, sourceRanges: ["2001:db8::/32"]`,
		},
		{
			name: "ranges from the annotation", service: `metadata: {annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: "192.0.2.0/24, 10.0.0.0/8"}}`,
			want: `sourceRanges: [10.0.0.0/8, 192.0.2.0/24]`,
		},
		{name: "everyone needs no ranges", can: bare, service: `spec: {loadBalancerSourceRanges: [10.0.0.0/8, 0.0.0.0/0]}`, want: `sourceRanges: null`},
	} {
		cloud := mock.Config{Capabilities: tt.can, Networks: map[string][]string{"private": {"a", "b"}, "other": {"c"}}}
		run(t, tt.name, cloud, ccm.Config{LoadBalancers: tt.config}, func(w *world) {
			_, err := w.ensure(w.service(tt.service))
			require.NoError(w, err)
			data, err := json.Marshal(w.balancer().Spec)
			require.NoError(w, err)
			var got, want map[string]any
			require.NoError(w, yaml.Unmarshal(data, &got))
			require.NoError(w, yaml.Unmarshal([]byte("{"+tt.want+"}"), &want))
			for field, value := range want {
				assert.Equal(w, value, got[field], field)
			}
		})
	}
}

// The mock has no settings, so its refusal shows which ones reached it.
func TestAnAnnotationReplacesTheConfiguredExtension(t *testing.T) {
	config := private()
	config.LoadBalancers.Extensions = provider.Extensions{"mock": []byte(`{"configured": 1}`)}
	run(t, "", mock.Config{}, config, func(w *world) {
		_, err := w.ensure(w.service(`metadata: {annotations: {muster/extensions: '{"mock": {"own": 1}}'}}`))
		assert.ErrorContains(w, err, `unknown field "own"`)
		_, err = w.ensure(w.service(`metadata: {annotations: {muster/extensions: '{"gce": {"own": 1}}'}}`))
		assert.ErrorContains(w, err, `unknown field "configured"`)
	})
}

func TestBadServicesAreRefusedBeforeAnyRequest(t *testing.T) {
	for _, tt := range []struct {
		service string
		can     func(*provider.Capabilities)
		want    string
	}{
		{`spec: {ports: [{port: 80, protocol: SCTP}]}`, nil, "unsupported spec.ports[0].protocol"},
		{`spec: {ports: [{port: 80, nodePort: 0}]}`, nil, "invalid spec.ports[0].nodePort"},
		{`spec: {loadBalancerIP: nowhere}`, nil, "invalid spec.loadBalancerIP"},
		{`spec: {loadBalancerSourceRanges: [office]}`, nil, "invalid spec.loadBalancerSourceRanges"},
		{`spec: {loadBalancerSourceRanges: ["2001:db8::/32"]}`, nil, "invalid spec.loadBalancerSourceRanges"},
		{`spec: {externalTrafficPolicy: Local}`, nil, "invalid spec.healthCheckNodePort"},
		{`metadata: {annotations: {muster/internal: "yes"}}`, nil, "invalid metadata.annotations[muster/internal]"},
		{`metadata: {annotations: {muster/intrenal: "true"}}`, nil, "invalid metadata.annotations[muster/intrenal]"},
		{`metadata: {annotations: {muster/extensions: "[]"}}`, nil, "invalid metadata.annotations[muster/extensions]"},
		{`metadata: {annotations: {muster/internal: "true"}}`, bare, "unsupported metadata.annotations[muster/internal]"},
		{`spec: {loadBalancerSourceRanges: [10.0.0.0/8]}`, bare, "unsupported spec.loadBalancerSourceRanges"},
		{`spec: {sessionAffinity: ClientIP}`, bare, "unsupported spec.sessionAffinity"},
		{`spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`, bare, "unsupported spec.externalTrafficPolicy"},
	} {
		run(t, tt.want, mock.Config{Capabilities: tt.can}, private(), func(w *world) {
			_, err := w.ensure(w.service(tt.service))
			assert.ErrorContains(w, err, tt.want)
			assert.Empty(w, w.cloud.Requests())
		})
	}
}

func TestAServiceFromStartToEnd(t *testing.T) {
	run(t, "", mock.Config{}, private(), func(w *world) {
		a, b := w.addNode("a"), w.addNode("b")
		machines := w.cloud.Inventory()
		service := w.service(`spec: {sessionAffinity: ClientIP, loadBalancerSourceRanges: [10.0.0.0/8]}`)
		_, exists, err := w.GetLoadBalancer(w.Context(), "cluster", service)
		require.NoError(w, err)
		assert.False(w, exists)

		_, err = w.EnsureLoadBalancer(w.Context(), "cluster", service, nil)
		assert.ErrorAs(w, err, new(*api.RetryError))
		assert.ErrorIs(w, err, provider.ErrInProgress)
		w.cloud.Inject(mock.Fault{Times: 2})
		status, err := w.ensure(service, a)
		require.NoError(w, err)
		assert.Equal(w, []corev1.LoadBalancerIngress{{IP: w.balancer().Status.Address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}}, status.Ingress)

		require.NoError(w, w.update(a, b))
		assert.Equal(w, []string{"a", "b"}, w.backends())
		w.cloud.ResetRequests()
		require.NoError(w, second(w.ensure(service, b, a)))
		assert.Empty(w, w.cloud.Writes())

		require.NoError(w, second(w.ensure(w.service(""))))
		assert.Empty(w, w.backends())
		assert.Empty(w, w.balancer().Spec.SourceRanges)
		assert.NotEqual(w, provider.SessionAffinityClientIP, w.balancer().Spec.SessionAffinity)
		found, exists, err := w.GetLoadBalancer(w.Context(), "cluster", service)
		require.NoError(w, err)
		assert.True(w, exists)
		assert.Equal(w, status, found)

		require.NoError(w, w.settle(func() error { return w.EnsureLoadBalancerDeleted(w.Context(), "cluster", service) }))
		assert.Equal(w, machines, w.cloud.Inventory())
	})
}

func TestCleanupReachesAnAddressWhoseLoadBalancerHasGone(t *testing.T) {
	for _, ending := range []string{`metadata: {deletionTimestamp: "2000-01-01T00:00:00Z"}`, `spec: {type: ClusterIP}`} {
		run(t, ending, mock.Config{}, private(), func(w *world) {
			require.NoError(w, second(w.ensure(w.service(""))))
			require.NoError(w, w.cloud.Remove(provider.KindLoadBalancer, w.balancer().Spec.Name))
			require.NotEmpty(w, w.cloud.Inventory())

			service := w.service(ending)
			restore := w.cloud.Inject(mock.Fault{})
			_, _, err := w.GetLoadBalancer(w.Context(), "cluster", service)
			assert.ErrorIs(w, err, provider.ErrUnavailable)
			restore()
			_, exists, err := w.GetLoadBalancer(w.Context(), "cluster", service)
			require.NoError(w, err)
			require.True(w, exists, "the controller would skip the deletion")
			require.NoError(w, w.settle(func() error { return w.EnsureLoadBalancerDeleted(w.Context(), "cluster", service) }))
			assert.Empty(w, w.cloud.Inventory())
		})
	}
}

func TestOnlyTheServiceCanAskForANewAddress(t *testing.T) {
	cloud := mock.Config{Networks: map[string][]string{"private": nil, "other": nil}}
	run(t, "", cloud, private(), func(w *world) {
		require.NoError(w, second(w.ensure(w.service(""))))
		first := w.balancer().Status.Address
		_, err := w.ensure(w.service(`metadata: {annotations: {muster/network: other}}`))
		assert.ErrorIs(w, err, provider.ErrNeedsReplace)
		assert.Equal(w, first, w.balancer().Status.Address)

		require.NoError(w, second(w.ensure(w.service(`metadata: {annotations: {muster/internal: "true"}}`))))
		assert.True(w, w.balancer().Spec.Internal)
		reserved := w.cloud.ReserveAddress()
		status, err := w.ensure(w.service(`spec: {loadBalancerIP: ` + reserved + `}`))
		require.NoError(w, err)
		assert.Equal(w, reserved, status.Ingress[0].IP)
	})
}

func TestBackends(t *testing.T) {
	for _, tt := range []struct {
		nodes, want []string
		err         string
	}{
		{nodes: []string{"a", "named"}, want: []string{"a", "named"}},
		{nodes: []string{"a", "uninitialized"}, want: []string{"a"}},
		{nodes: []string{"uninitialized"}, want: []string{"first"}},
		{nodes: []string{"a", "foreign"}, want: []string{"a"}},
		{nodes: []string{"a", "named", "gone", "virtual"}, want: []string{"a", "named"}},
		{nodes: []string{"foreign"}, want: []string{"first"}, err: "no node is on this cloud"},
		{nodes: []string{"gone"}, want: []string{"first"}, err: "does not exist"},
	} {
		for method, change := range map[string]func(*world, []*corev1.Node) error{
			"Ensure": func(w *world, nodes []*corev1.Node) error { return second(w.ensure(w.service(""), nodes...)) },
			"Update": func(w *world, nodes []*corev1.Node) error { return w.update(nodes...) },
		} {
			run(t, method+" with "+tt.nodes[len(tt.nodes)-1], mock.Config{}, private(), func(w *world) {
				require.NoError(w, second(w.ensure(w.service(""), w.addNode("first"))))
				var nodes []*corev1.Node
				for _, name := range tt.nodes {
					n := w.addNode(name)
					if name == "gone" || name == "virtual" {
						require.NoError(w, w.cloud.Remove(provider.KindInstance, name))
					}
					switch name {
					case "named", "virtual":
						n.Spec.ProviderID = ""
					case "uninitialized":
						n.Spec = corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.TaintExternalCloudProvider}}}
					case "foreign":
						n.Spec.ProviderID = "aws:///us-east-1a/i-1"
					}
					nodes = append(nodes, n)
				}
				if err := change(w, nodes); tt.err == "" {
					assert.NoError(w, err)
				} else {
					assert.ErrorContains(w, err, tt.err)
				}
				assert.Equal(w, tt.want, w.backends())
			})
		}
	}
}
