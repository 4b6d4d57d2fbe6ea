package openstack

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const owner = "cluster-a"

func configFor(cloud *openstacktest.Cloud, project openstacktest.Project) Config {
	l := cloud.Login(project)
	return Config{Transport: cloud, Auth: &gophercloud.AuthOptions{
		IdentityEndpoint: l.AuthURL, UserID: l.UserID, Password: l.Password, TenantID: l.ProjectID,
	}}
}

func small() provider.Template {
	return provider.Template{MachineType: "small", Image: "tiny", Network: "private"}
}

func groupSpec(name string, size int) provider.NodeGroupSpec {
	return provider.NodeGroupSpec{Name: name, Size: new(size), Template: small()}
}

// balancerSpec is internal, with a TCP listener on each port.
func balancerSpec(name string, ports ...int) provider.LoadBalancerSpec {
	spec := provider.LoadBalancerSpec{Name: name, Network: "private", Internal: true}
	for _, port := range ports {
		spec.Listeners = append(spec.Listeners, provider.Listener{Port: port})
	}
	return spec
}

// outsider changes a cloud behind the client's back, through the cloud's own API.
type outsider struct {
	tb testing.TB
	*session
	resolver *resolver
	ctx      context.Context
}

func newOutsider(tb testing.TB, config Config) *outsider {
	// Not the test's context, which has ended by the time of its clean-up.
	ctx := context.WithoutCancel(tb.Context())
	p, err := New(ctx, config)
	require.NoError(tb, err)
	return &outsider{tb, p.session, p.resolver, ctx}
}

func (o *outsider) do(s service, method, target string, body any) {
	o.tb.Helper()
	require.NoError(o.tb, s.write(o.ctx, method, target, body))
}

func (o *outsider) create(s service, target, key string, body object) string {
	o.tb.Helper()
	made, err := call[identified](o.ctx, s, http.MethodPost, target, object{key: body}, key)
	require.NoError(o.tb, err)
	return made.ID
}

func (o *outsider) networkID(name string) string {
	n, err := o.resolver.network(o.ctx, "network", name)
	require.NoError(o.tb, err)
	return n.ID
}

func (o *outsider) await(what string, done func() bool) {
	o.tb.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
		require.True(o.tb, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

// createServer makes a server with no marks, and returns its ID once it runs.
func (o *outsider) createServer(name string) string {
	return o.createServerOn(name, object{"uuid": o.networkID("private")})
}

func (o *outsider) createServerOn(name string, networks ...object) string {
	image, err := o.resolver.image(o.ctx, "tiny")
	require.NoError(o.tb, err)
	id := o.create(o.nova, "servers", "server", object{
		"name": name, "flavorRef": "small", "imageRef": image.ID, "availability_zone": "az1",
		"networks": networks,
	})
	o.await("the server to run", func() bool {
		s, err := get[server](o.ctx, o.nova, "servers", id, "server")
		return err == nil && s.Status == "ACTIVE"
	})
	return id
}

// destroy deletes a server or a load balancer, and waits until it has gone.
func (o *outsider) destroy(s service, collection, id, query string) {
	require.NoError(o.tb, s.remove(o.ctx, route(collection, id)+query))
	o.await(id+" to go", func() bool { return s.write(o.ctx, http.MethodGet, route(collection, id), nil) != nil })
}

// settle waits until a load balancer takes changes again.
func (o *outsider) settle(id string) {
	o.await("the load balancer to be ACTIVE", func() bool {
		b, err := get[balancer](o.ctx, o.octavia, "lbaas/loadbalancers", id, "loadbalancer")
		return err == nil && b.Status == active
	})
}

func (o *outsider) reserveAddress() floatingIP {
	body := object{"floatingip": object{"floating_network_id": o.networkID("public")}}
	f, err := call[floatingIP](o.ctx, o.neutron, http.MethodPost, "floatingips", body, "floatingip")
	require.NoError(o.tb, err)
	return f
}

// world is an emulated cloud in virtual time, and a client of it.
type world struct {
	*testing.T
	*provider.Client
	ctx   context.Context
	cloud *openstacktest.Cloud
}

func inWorld(t *testing.T, config openstacktest.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, ctx: t.Context(), cloud: openstacktest.New(config)}
		w.restart()
		test(w)
	})
}

// restart replaces the client, as a new process would.
func (w *world) restart() { w.connect(configFor(w.cloud, openstacktest.Demo)) }

// reconfigure replaces the client with one whose config is edited.
func (w *world) reconfigure(edit func(*Config)) {
	config := configFor(w.cloud, openstacktest.Demo)
	edit(&config)
	w.connect(config)
}

func (w *world) connect(config Config) {
	w.Helper()
	p, err := New(w.ctx, config)
	require.NoError(w, err)
	w.Client, err = provider.NewClient(p, provider.Options{Owner: owner, Bootstrap: map[string]provider.Bootstrap{"join": join}})
	require.NoError(w, err)
}

func join(_ context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
	return provider.UserData("token of " + r.Name), nil
}

func (w *world) outsider() *outsider { return newOutsider(w, configFor(w.cloud, openstacktest.Demo)) }

func (w *world) group(spec provider.NodeGroupSpec) *provider.NodeGroup {
	w.Helper()
	g, err := w.NodeGroups.Ensure(w.ctx, spec)
	require.NoError(w, err)
	return g
}

func (w *world) instance(spec provider.InstanceSpec, opts ...provider.CallOption) *provider.Instance {
	w.Helper()
	in, err := w.Instances.Ensure(w.ctx, spec, opts...)
	require.NoError(w, err)
	return in
}

func (w *world) balancer(spec provider.LoadBalancerSpec, opts ...provider.CallOption) *provider.LoadBalancer {
	w.Helper()
	lb, err := w.LoadBalancers.Ensure(w.ctx, spec, opts...)
	require.NoError(w, err)
	return lb
}

func (w *world) count(kind openstacktest.Kind) int { return len(w.cloud.Inventory(kind)) }

// during returns the requests that f causes.
func (w *world) during(f func()) requests {
	w.cloud.ResetRequests()
	f()
	return w.cloud.Requests()
}

type requests []openstacktest.Request

func (r requests) writes() requests {
	return slices.DeleteFunc(slices.Clone(r), func(r openstacktest.Request) bool { return !r.IsWrite() })
}

// to selects by method, and by the end of the path.
func (r requests) to(method, suffix string) requests {
	return slices.DeleteFunc(slices.Clone(r), func(r openstacktest.Request) bool {
		return r.Method != method || !strings.HasSuffix(r.Path, suffix)
	})
}

// outline gives each request's method and collection, such as "PUT members".
func (r requests) outline() (lines []string) {
	for _, request := range r {
		segments := slices.DeleteFunc(strings.Split(request.Path, "/"), uuidPattern.MatchString)
		lines = append(lines, request.Method+" "+segments[len(segments)-1])
	}
	return lines
}

// requireField fails unless err has the code and names the field.
func requireField(t testing.TB, err error, code provider.Code, field string) {
	t.Helper()
	require.ErrorIs(t, err, code)
	require.Equal(t, field, provider.AsError(err).Field, "%v", err)
}
