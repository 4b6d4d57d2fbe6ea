package ccm_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	gopherstack "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// fields are those of one of OpenStack's objects.
type fields = map[string]any

// stackAPI reads and changes an OpenStack, emulated or real, without Muster.
type stackAPI struct {
	t                *testing.T
	ctx              context.Context
	octavia, neutron *gophercloud.ServiceClient
}

func newStackAPI(t *testing.T, auth gophercloud.AuthOptions, transport http.RoundTripper) *stackAPI {
	// Not the test's context, which has ended by the time of its clean-up.
	a := &stackAPI{t: t, ctx: context.WithoutCancel(t.Context())}
	session, err := config.NewProviderClient(a.ctx, auth, config.WithHTTPClient(http.Client{Transport: transport}))
	require.NoError(t, err)
	endpoint := gophercloud.EndpointOpts{Region: "RegionOne"}
	a.octavia, err = gopherstack.NewLoadBalancerV2(session, endpoint)
	require.NoError(t, err)
	a.neutron, err = gopherstack.NewNetworkV2(session, endpoint)
	require.NoError(t, err)
	return a
}

func (a *stackAPI) send(service *gophercloud.ServiceClient, method, path string, body, reply any) error {
	options := &gophercloud.RequestOpts{JSONBody: body, JSONResponse: reply, OkCodes: []int{200, 201, 202, 204}}
	_, err := service.Request(a.ctx, method, service.ServiceURL(path), options) //nolint:bodyclose // gophercloud closes it.
	return err
}

// read returns one of Octavia's objects, such as a "listener".
func (a *stackAPI) read(kind, id string) fields {
	a.t.Helper()
	var reply map[string]fields
	require.NoError(a.t, a.send(a.octavia, http.MethodGet, "lbaas/"+kind+"s/"+id, nil, &reply))
	return reply[kind]
}

func (a *stackAPI) create(service *gophercloud.ServiceClient, path, kind string, body fields) fields {
	a.t.Helper()
	var reply map[string]fields
	require.NoError(a.t, a.send(service, http.MethodPost, path, fields{kind: body}, &reply))
	return reply[kind]
}

type network struct {
	ID      string
	Subnets []string
}

func (a *stackAPI) network(name string) network {
	a.t.Helper()
	var reply struct{ Networks []network }
	require.NoError(a.t, a.send(a.neutron, http.MethodGet, "networks?name="+name, nil, &reply))
	require.Len(a.t, reply.Networks, 1)
	return reply.Networks[0]
}

// awaitActive waits until a load balancer takes changes again.
func (a *stackAPI) awaitActive(id string) {
	a.t.Helper()
	deadline := time.Now().Add(5 * time.Minute)
	for a.read("loadbalancer", id)["provisioning_status"] != "ACTIVE" {
		require.True(a.t, time.Now().Before(deadline), "load balancer %s is not ACTIVE", id)
		time.Sleep(500 * time.Millisecond)
	}
}

func (a *stackAPI) tag(id string, tags ...string) {
	require.NoError(a.t, a.send(a.octavia, http.MethodPut, "lbaas/loadbalancers/"+id, fields{"loadbalancer": fields{"tags": tags}}, nil))
	a.awaitActive(id)
}

// predecessor says how cloud-provider-openstack is configured. The zero value is its default, on Amphora.
type predecessor struct {
	ovn, internal, monitor, proxy bool
	// borrowed gives the load balancer a floating IP that someone else allocated.
	borrowed bool
	// memberNetwork is that of the members, if it is not "private".
	memberNetwork string
}

// inheritance is what cloud-provider-openstack leaves for a Service.
type inheritance struct {
	name, id, address string
	floatingIPID      string
}

// build makes the Service's load balancer with the names, tags and settings that cloud-provider-openstack
// gives it in a cluster called "kubernetes", and then annotates the Service and sets its status as that does.
func (p predecessor) build(a *stackAPI, service *corev1.Service, servers ...*provider.Instance) inheritance {
	made := inheritance{name: fmt.Sprintf("kube_service_kubernetes_%s_%s", service.Namespace, service.Name)}
	purpose := fmt.Sprintf("Kubernetes external service %s/%s from cluster kubernetes", service.Namespace, service.Name)
	driver := "amphora"
	if p.ovn {
		driver = "ovn"
	}
	balancer := a.create(a.octavia, "lbaas/loadbalancers", "loadbalancer", fields{
		"name": made.name, "description": purpose, "tags": []string{made.name}, "provider": driver, "vip_subnet_id": a.network("private").Subnets[0],
	})
	made.id = balancer["id"].(string)
	made.address = balancer["vip_address"].(string)
	a.awaitActive(made.id)
	var pools []string
	for i, port := range service.Spec.Ports {
		pools = append(pools, p.buildListener(a, made, i, port, servers))
	}
	// The monitors come last, since the OVN driver of Zed locks up if a listener is added beside one.
	for i, pool := range pools {
		if p.monitor {
			made.add(a, "healthmonitor", "monitor", i, fields{"pool_id": pool, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3})
		}
	}

	if !p.internal {
		body := fields{"floating_network_id": a.network("public").ID, "port_id": a.read("loadbalancer", made.id)["vip_port_id"]}
		if !p.borrowed {
			body["description"] = "Floating IP for " + purpose
		}
		floatingIP := a.create(a.neutron, "floatingips", "floatingip", body)
		made.floatingIPID = floatingIP["id"].(string)
		made.address = floatingIP["floating_ip_address"].(string)
	}
	if service.Annotations == nil {
		service.Annotations = map[string]string{}
	}
	service.Annotations[prefix+"load-balancer-id"] = made.id
	service.Annotations[prefix+"load-balancer-address"] = made.address
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: made.address}}
	return made
}

// add creates a part of the listener with that index, and returns its ID.
func (balancer inheritance) add(a *stackAPI, kind, prefix string, index int, body fields) string {
	body["name"] = fmt.Sprintf("%s_%d_%s", prefix, index, balancer.name)
	id := a.create(a.octavia, "lbaas/"+kind+"s", kind, body)["id"].(string)
	a.awaitActive(balancer.id)
	return id
}

// buildListener returns the ID of the listener's pool.
func (p predecessor) buildListener(a *stackAPI, balancer inheritance, index int, port corev1.ServicePort, servers []*provider.Instance) string {
	listener := fields{"loadbalancer_id": balancer.id, "protocol": "TCP", "protocol_port": port.Port, "connection_limit": -1, "tags": []string{balancer.name}}
	pool := fields{"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
	if !p.ovn {
		maps.Copy(listener, fields{
			"allowed_cidrs":       []string{"0.0.0.0/0"},
			"timeout_client_data": 50000, "timeout_member_data": 50000, "timeout_member_connect": 5000, "timeout_tcp_inspect": 0,
		})
		pool["lb_algorithm"] = "ROUND_ROBIN"
	}
	if p.proxy {
		pool["protocol"] = "PROXY"
	}
	pool["listener_id"] = balancer.add(a, "listener", "listener", index, listener)
	poolID := balancer.add(a, "pool", "pool", index, pool)

	network := cmp.Or(p.memberNetwork, "private")
	subnet := a.network(network).Subnets[0]
	for _, server := range servers {
		addresses := server.Status.Addresses
		i := slices.IndexFunc(addresses, func(a provider.Address) bool { return a.Network == network })
		a.create(a.octavia, "lbaas/pools/"+poolID+"/members", "member", fields{
			"name": server.Spec.Name, "address": addresses[i].IP, "protocol_port": port.NodePort, "subnet_id": subnet,
		})
		a.awaitActive(balancer.id)
	}
	return poolID
}
