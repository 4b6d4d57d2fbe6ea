package ccm_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func takingOver() ccm.Config {
	config := private()
	config.LoadBalancers.TakeOver = &ccm.TakeOverConfig{ClusterName: "kubernetes"}
	return config
}

// parts returns the IDs of all that carries traffic.
func (s *stack) parts() (ids []string) {
	for _, part := range s.emulator.Inventory(openstacktest.KindLoadBalancer, openstacktest.KindListener, openstacktest.KindPool,
		openstacktest.KindMember, openstacktest.KindHealthMonitor, openstacktest.KindFloatingIP) {
		ids = append(ids, part.ID)
	}
	slices.Sort(ids)
	return ids
}

func TestTakeOver(t *testing.T) {
	for _, tt := range []struct {
		name, service string
		predecessor   predecessor
		keepsAddress  bool
		warnings      int
	}{
		{name: "the defaults"},
		{name: "with monitors", predecessor: predecessor{monitor: true}},
		{name: "local traffic and no monitors", service: `spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`},
		{
			name: "local traffic on OVN", predecessor: predecessor{ovn: true, monitor: true},
			service: `spec: {externalTrafficPolicy: Local, healthCheckNodePort: 31000}`,
		},
		{name: "internal", predecessor: predecessor{internal: true}, service: annotated(`service.beta.kubernetes.io/openstack-internal-load-balancer: "true"`)},
		{name: "the PROXY protocol", predecessor: predecessor{proxy: true}, service: annotated(prefix + `proxy-protocol: "true"`)},
		{name: "members on their second network", predecessor: predecessor{memberNetwork: "secondary"}},
		{name: "a borrowed address", predecessor: predecessor{borrowed: true}, keepsAddress: true},
		{name: "an address to keep", service: annotated(prefix + `keep-floatingip: "true"`), keepsAddress: true},
		{name: "annotations to ignore", service: annotated(prefix + `class: gold, ` + prefix + `flavor-id: large`), warnings: 2},
	} {
		onOpenStack(t, tt.name, openstacktest.Config{}, takingOver(), func(s *stack) {
			spec := machine("a")
			if network := tt.predecessor.memberNetwork; network != "" {
				spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: network}}
			}
			server, err := s.client.Instances.Ensure(s.Context(), spec)
			require.NoError(s, err)
			service := s.service(tt.service)
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Port: 443, NodePort: 30443})
			inherited := tt.predecessor.build(s.api, service, server)
			parts := s.parts()

			status, err := s.ensure(service, nodeOf(server))
			require.NoError(s, err)
			assert.Equal(s, inherited.address, status.Ingress[0].IP)
			assert.Equal(s, parts, s.parts())
			if !tt.predecessor.ovn {
				assert.Equal(s, []any{"0.0.0.0/0"}, s.api.read("listener", s.balancer().Status.Listeners[0].ID)["allowed_cidrs"])
			}
			events := s.events()
			require.Len(s, events, tt.warnings+1)
			assert.Contains(s, events[tt.warnings], "Normal TookOverLoadBalancer: ")

			// It is an ordinary load balancer now, and the setting may go.
			s.start(s.provider, private())
			s.emulator.ResetRequests()
			require.NoError(s, second(s.ensure(service, nodeOf(server))))
			assert.Empty(s, s.writes())

			require.NoError(s, s.settle(func() error { return s.EnsureLoadBalancerDeleted(s.Context(), "cluster", service) }))
			if tt.keepsAddress {
				assert.Equal(s, []string{inherited.floatingIPID}, s.parts())
			} else {
				assert.Empty(s, s.parts())
			}
		})
	}
}

func TestWhatIsNotTakenOver(t *testing.T) {
	const other = "kube_service_kubernetes_default_other"
	for _, tt := range []struct {
		name        string
		predecessor predecessor
		config      func(*ccm.LoadBalancerConfig)
		arrange     func(*stack, *corev1.Service, inheritance)
		want        string
	}{
		{name: "unless configured", config: func(c *ccm.LoadBalancerConfig) { c.TakeOver = nil }, want: "configure loadBalancers.takeOver"},
		{name: "another cluster's", config: func(c *ccm.LoadBalancerConfig) { c.TakeOver.ClusterName = "prod" }, want: `and not "kube_service_prod_default_web"`},
		{
			name: "one that this Service shares out", want: "is left alone: it is shared by " + other + " and kube_service_kubernetes_default_web",
			arrange: func(s *stack, _ *corev1.Service, lb inheritance) { s.api.tag(lb.id, lb.name, other) },
		},
		{
			name: "one that this Service has joined", want: "so it is shared with another Service",
			arrange: func(_ *stack, service *corev1.Service, _ inheritance) { service.Name = "other" },
		},
		{
			name: "another owner's", want: `it belongs to "other"`,
			arrange: func(s *stack, _ *corev1.Service, lb inheritance) { s.api.tag(lb.id, lb.name, "muster.owner=other") },
		},
		{
			name: "one that the Service does not name", want: "load-balancer-id]: is missing: set it to ",
			arrange: func(_ *stack, service *corev1.Service, _ inheritance) { service.Annotations = nil },
		},
		{
			name: "one that does not exist", want: "the project has no load balancer none",
			arrange: func(_ *stack, service *corev1.Service, _ inheritance) {
				service.Annotations[prefix+"load-balancer-id"] = "none"
			},
		},
		{name: "an internal one that would become public", predecessor: predecessor{internal: true}, want: `its internal is "true" and not "false"`},
		{
			name: "a public one that would lose its address", want: `its internal is "false" and not "true"`,
			arrange: func(_ *stack, service *corev1.Service, _ inheritance) {
				service.Annotations[ccm.AnnotationInternal] = "true"
			},
		},
		{
			name: "one of another driver", want: `its extensions.openstack.provider is "amphora" and not "ovn"`,
			config: func(c *ccm.LoadBalancerConfig) {
				c.Extensions = provider.Extend(openstack.LoadBalancerExtension{Provider: "ovn"})
			},
		},
	} {
		config := takingOver()
		if tt.config != nil {
			tt.config(&config.LoadBalancers)
		}
		onOpenStack(t, tt.name, openstacktest.Config{}, config, func(s *stack) {
			server := s.boot("a", "")
			service := s.service("")
			inherited := tt.predecessor.build(s.api, service, server)
			if tt.arrange != nil {
				tt.arrange(s, service, inherited)
			}
			s.emulator.ResetRequests()
			assert.ErrorContains(s, second(s.ensure(service, nodeOf(server))), tt.want)
			time.Sleep(10 * time.Minute)

			service.DeletionTimestamp = new(metav1.Now())
			_, _, err := s.GetLoadBalancer(s.Context(), "cluster", service)
			require.NoError(s, err)
			require.NoError(s, s.settle(func() error { return s.EnsureLoadBalancerDeleted(s.Context(), "cluster", service) }))
			assert.Empty(s, s.writes())
			if service.Annotations[prefix+"load-balancer-id"] == inherited.id {
				assert.Equal(s, []string{"Warning LoadBalancerLeftBehind: Load balancer " + inherited.id + " was never taken over, so it is not deleted"}, s.events())
			}
		})
	}
}

func TestANewServiceLeavesAnotherClustersNamesakeAlone(t *testing.T) {
	onOpenStack(t, "", openstacktest.Config{}, takingOver(), func(s *stack) {
		theirs := predecessor{}.build(s.api, s.service(""))
		status, err := s.ensure(s.service(""))
		require.NoError(s, err)
		assert.NotEqual(s, theirs.address, status.Ingress[0].IP)
		assert.Equal(s, theirs.name, s.api.read("loadbalancer", theirs.id)["name"])
	})
}

// cutLink fails every request after so many writes, as the death of the process does.
type cutLink struct {
	http.RoundTripper
	writesLeft int
}

func (l *cutLink) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.writesLeft == 0 {
		return nil, http.ErrAbortHandler
	}
	if r.Method == http.MethodPut {
		l.writesLeft--
	}
	return l.RoundTripper.RoundTrip(r)
}

func TestATakeOverSurvivesACrashAfterAnyWrite(t *testing.T) {
	for writes := 1; writes <= 5; writes++ {
		onOpenStack(t, fmt.Sprint(writes), openstacktest.Config{}, takingOver(), func(s *stack) {
			server := s.boot("a", "")
			service := s.service("")
			inherited := predecessor{monitor: true}.build(s.api, service, server)
			parts := s.parts()

			s.start(s.connect(&cutLink{s.emulator, writes}), takingOver())
			require.Error(s, second(s.ensure(service, nodeOf(server))))
			s.start(s.provider, takingOver())
			status, err := s.ensure(service, nodeOf(server))
			require.NoError(s, err)
			assert.Equal(s, inherited.address, status.Ingress[0].IP)
			assert.Equal(s, parts, s.parts())
			require.NoError(s, s.settle(func() error { return s.EnsureLoadBalancerDeleted(s.Context(), "cluster", service) }))
			assert.Empty(s, s.parts())
		})
	}
}
