package openstack

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

// firstListener reads a load balancer's first listener and its pool.
func (o *outsider) firstListener(lb *provider.LoadBalancer) (listener, *pool) {
	b, err := get[balancer](o.ctx, o.octavia, "lbaas/loadbalancers", lb.Status.ID, "loadbalancer")
	require.NoError(o.tb, err)
	g, err := o.readGraph(o.ctx, &b, false)
	require.NoError(o.tb, err)
	return g.listeners[0], g.pool(g.listeners[0].PoolID)
}

func tunedExtension() LoadBalancerExtension {
	return LoadBalancerExtension{
		Algorithm: LeastConnections, HealthyThreshold: 1, ConnectionLimit: 500,
		ClientDataTimeout: fromMilliseconds(1500), MemberDataTimeout: fromMilliseconds(2500),
		MemberConnectTimeout: fromMilliseconds(700), TCPInspectTimeout: fromMilliseconds(10),
	}
}

// checkSettings sets the optional attributes of an Amphora load balancer and removes them again. It runs on the lab too.
func checkSettings(t testing.TB, client *provider.Client, o *outsider, spec provider.LoadBalancerSpec) {
	type state struct {
		limits
		algorithm  Algorithm
		protocol   string
		rise, fall int
	}
	tuned := state{limits{500, 1500, 2500, 700, 10}, LeastConnections, "TCP", 1, 3}
	for _, c := range []struct {
		name  string
		ext   LoadBalancerExtension
		idle  time.Duration
		proxy provider.ProxyProtocol
		want  state
	}{
		{name: "set", ext: tunedExtension(), want: tuned},
		{name: "removed", want: state{limits{-1, 50000, 50000, 5000, 0}, RoundRobin, "TCP", 3, 3}},
		{name: "idle and PROXY", idle: time.Minute, proxy: provider.ProxyProtocolV2, want: state{limits{-1, 60000, 60000, 5000, 0}, RoundRobin, "PROXYV2", 3, 3}},
		{name: "idle stays", proxy: provider.ProxyProtocolV1, want: state{limits{-1, 60000, 60000, 5000, 0}, RoundRobin, "PROXY", 3, 3}},
		{name: "set again", ext: tunedExtension(), want: tuned},
	} {
		c.ext.Provider = "amphora"
		spec.Extensions = provider.Extend(c.ext)
		spec.Listeners[0].IdleTimeout = provider.Duration(c.idle)
		spec.Listeners[0].ProxyProtocol = c.proxy
		lb, err := client.LoadBalancers.Ensure(o.ctx, spec)
		require.NoError(t, err, c.name)
		requireServing(t, spec, lb, 1)
		l, p := o.firstListener(lb)
		assert.Equal(t, c.want, state{l.limits, p.Algorithm, p.Protocol, p.monitor.Rise, p.monitor.Fall}, c.name)
		assert.Equal(t, spec.Extensions, lb.Spec.Extensions, c.name)
		for _, again := range []provider.LoadBalancerSpec{spec, lb.Spec} {
			plan, err := client.LoadBalancers.Plan(o.ctx, again)
			require.NoError(t, err, c.name)
			assert.Equal(t, provider.ActionNone, plan.Action, "%s: %+v", c.name, plan.Change)
		}
	}
}

func TestSettingsAreSetAndRemovedInPlace(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		checkSettings(w, w.Client, w.outsider(), checkedBalancer(80))
		assert.Equal(w, 1, w.count(emu.KindPool))
	})
}

func TestAListenerServesWhileItsProxyProtocolChanges(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 2))
		spec := checkedBalancer(80)
		w.balancer(spec)
		spec.Backends = nil
		spec.Listeners[0].ProxyProtocol = provider.ProxyProtocolV2
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/lbaas/pools", After: true, Drop: true})
		made := w.during(func() { requireServing(w, spec, w.balancer(spec), 2) })
		assert.Equal(w, []string{"POST pools", "POST healthmonitors", "PUT members", "PUT listeners", "DELETE pools"}, made.writes().outline())
	})
}

func TestSettingsMadeByHandStay(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := balancerSpec("web", 80)
		l := w.balancer(spec).Status.Listeners[0]
		o := w.outsider()
		o.do(o.octavia, http.MethodPut, route("lbaas/listeners", l.ID), object{"listener": object{"timeout_client_data": 7000}})
		time.Sleep(time.Minute)
		o.do(o.octavia, http.MethodPut, route("lbaas/pools", l.PoolID), object{"pool": object{"lb_algorithm": SourceIP}})
		time.Sleep(time.Minute)
		assert.Empty(w, w.during(func() { assert.Nil(w, w.balancer(spec).Spec.Extensions) }).writes())
	})
}

func TestTheZoneIsFixed(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := balancerSpec("web", 80)
		w.balancer(spec)
		spec.Extensions = provider.Extend(LoadBalancerExtension{AvailabilityZone: "lb-az1"})
		_, err := w.LoadBalancers.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provider.ErrNeedsReplace)
		assert.Equal(w, spec.Extensions, w.balancer(spec, provider.AllowReplace()).Spec.Extensions)
		assert.Empty(w, w.during(func() { w.balancer(balancerSpec("web", 80)) }).writes())
	})
}

func TestBadSettingsAreRefusedBeforeAnyWrite(t *testing.T) {
	const (
		invalid     = provider.ErrInvalid
		unsupported = provider.ErrUnsupported
		minute      = provider.Duration(time.Minute)
	)
	type ext = LoadBalancerExtension
	for name, c := range map[string]struct {
		ext      ext
		listener provider.Listener
		code     provider.Code
		field    string
	}{
		"unknown algorithm":       {ext: ext{Algorithm: "RANDOM"}, code: invalid, field: fieldAlgorithm},
		"OVN's algorithm":         {ext: ext{Provider: "amphora", Algorithm: SourceIPPort}, code: unsupported, field: fieldAlgorithm},
		"Amphora's algorithm":     {ext: ext{Provider: ovn, Algorithm: RoundRobin}, code: unsupported, field: fieldAlgorithm},
		"negative limit":          {ext: ext{ConnectionLimit: -2}, code: invalid, field: fieldConnectionLimit},
		"limit on OVN":            {ext: ext{Provider: ovn, ConnectionLimit: 9}, code: unsupported, field: fieldConnectionLimit},
		"part of a millisecond":   {ext: ext{MemberConnectTimeout: 1}, code: invalid, field: fieldMemberConnectTimeout},
		"negative timeout":        {ext: ext{TCPInspectTimeout: -minute}, code: invalid, field: fieldTCPInspectTimeout},
		"timeout on OVN":          {ext: ext{Provider: ovn, MemberDataTimeout: minute}, code: unsupported, field: fieldMemberDataTimeout},
		"high threshold":          {ext: ext{HealthyThreshold: 11}, code: invalid, field: fieldHealthyThreshold},
		"unknown zone":            {ext: ext{AvailabilityZone: "az1"}, code: invalid, field: fieldAvailabilityZone},
		"zone on OVN":             {ext: ext{Provider: ovn, AvailabilityZone: "lb-az1"}, code: unsupported, field: fieldAvailabilityZone},
		"unknown floating subnet": {ext: ext{FloatingSubnet: "00000000-0000-4000-8000-000000000000"}, code: invalid, field: fieldFloatingSubnet},
		"private floating subnet": {ext: ext{FloatingNetwork: "public", FloatingSubnet: "private-subnet"}, code: invalid, field: fieldFloatingSubnet},
		"idle timeout twice":      {ext{ClientDataTimeout: minute}, provider.Listener{IdleTimeout: minute}, invalid, "listeners.idleTimeout"},
		"idle timeout for UDP":    {ext{}, provider.Listener{Protocol: provider.UDP, IdleTimeout: minute}, unsupported, "listeners.idleTimeout"},
		"idle timeout on OVN":     {ext{Provider: ovn}, provider.Listener{IdleTimeout: minute}, unsupported, "listeners.idleTimeout"},
		"PROXY on OVN":            {ext{Provider: ovn}, provider.Listener{ProxyProtocol: provider.ProxyProtocolV1}, unsupported, "listeners.proxyProtocol"},
		"unescaped path":          {ext{}, provider.Listener{HealthCheck: &provider.HealthCheck{Path: `/a\b`}}, invalid, "listeners.healthCheck.path"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				spec := publicBalancer(c.ext)
				spec.Listeners[0] = c.listener
				spec.Listeners[0].Port = 80
				assert.Empty(w, w.during(func() {
					_, err := w.LoadBalancers.Ensure(w.ctx, spec)
					requireField(w, err, c.code, c.field)
				}).writes())
			})
		})
	}
}

func TestAPathThatIsInUsePasses(t *testing.T) {
	spec := balancerSpec("web", 80)
	spec.Listeners[0].HealthCheck = &provider.HealthCheck{Path: "/ready?only[]=db"}
	assert.ErrorIs(t, checkPaths(&spec, nil), provider.ErrInvalid)
	assert.NoError(t, checkPaths(&spec, &provider.LoadBalancer{Spec: spec}))
}

func TestPickDriver(t *testing.T) {
	guarded := &wantedBalancer{LoadBalancerSpec: &provider.LoadBalancerSpec{SourceRanges: []string{"10.0.0.0/8"}}}
	hashed := &wantedBalancer{LoadBalancerSpec: &provider.LoadBalancerSpec{}, ext: LoadBalancerExtension{Algorithm: SourceIPPort}}
	for _, c := range []struct {
		want            *wantedBalancer
		drivers, picked string
		refused         bool
	}{
		{want: guarded, drivers: "ovn octavia amphora", picked: "amphora"},
		{want: guarded, drivers: "ovn amphorav2", picked: "amphorav2"},
		{want: guarded, drivers: "octavia ovn", picked: "octavia"},
		{want: guarded, drivers: "amphora f5"},
		{want: guarded, drivers: "ovn f5"},
		{want: guarded, drivers: "ovn", refused: true},
		{want: hashed, drivers: "amphora ovn", picked: "ovn"},
		{want: hashed, drivers: "amphorav2", refused: true},
	} {
		picked, err := c.want.pickDriver(strings.Fields(c.drivers))
		assert.Equal(t, c.picked, picked, c.drivers)
		assert.Equal(t, c.refused, err != nil, c.drivers)
	}
}

func TestAnotherNameForAmphoraReplacesNothing(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.balancer(publicBalancer(LoadBalancerExtension{}))
		plan, err := w.LoadBalancers.Plan(w.ctx, publicBalancer(LoadBalancerExtension{Provider: "amphorav2"}))
		require.NoError(w, err)
		assert.Equal(w, provider.ActionNone, plan.Action)
	})
}

func TestOVNIsToldEachMembersOwnSubnet(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.group(groupSpec("web", 1))
		spec := checkedBalancer(80)
		spec.Network = "secondary"
		o := w.outsider()
		_, p := o.firstListener(w.balancer(spec))
		own, err := o.resolver.subnet(w.ctx, "subnet", "private-subnet")
		require.NoError(w, err)
		assert.Equal(w, own.ID, p.members[0].SubnetID)
	})
}

func TestOctaviaIsAskedForOneTagAtATime(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		lists := w.during(func() { w.group(groupSpec("web", 1)) }).to(http.MethodGet, "/loadbalancers")
		require.NotEmpty(w, lists)
		for _, r := range lists {
			assert.Equal(w, []string{"muster.group=web"}, r.Query["tags"])
		}
	})
}

// The fixture is what the second release stores: add to it, and never change it.
func TestTrafficMarksAreWrittenAsInTheFixture(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		o := w.outsider()
		public, err := o.resolver.network(w.ctx, "network", "public")
		require.NoError(w, err)
		spec := openBalancer()
		spec.Network = "public"
		spec.Internal = false
		spec.WarmUp = provider.Duration(15 * time.Second)
		spec.Drain = provider.Duration(90 * time.Second)
		spec.Listeners[0].ProxyProtocol = provider.ProxyProtocolV2
		spec.Listeners[0].IdleTimeout = provider.Duration(time.Hour)
		spec.Extensions = provider.Extend(LoadBalancerExtension{
			FloatingSubnet: public.Subnets[0], KeepFloatingIP: true, Algorithm: SourceIP, HealthyThreshold: 1, ConnectionLimit: 9,
		})
		lb := w.balancer(spec)

		b, err := get[balancer](w.ctx, o.octavia, "lbaas/loadbalancers", lb.Status.ID, "loadbalancer")
		require.NoError(w, err)
		l, p := o.firstListener(lb)
		groups, err := o.listFirewalls(w.ctx, url.Values{"name": {"muster-cluster-a-web"}}, nil)
		require.NoError(w, err)
		require.Len(w, groups, 1)
		data, err := json.Marshal(map[string][]string{
			"loadbalancer": b.Tags, "listener": l.Tags, "pool": p.Tags, "healthmonitor": p.monitor.Tags, "security_group": {groups[0].Description},
		})
		require.NoError(w, err)
		got := strings.NewReplacer(b.ID, "WEB", public.Subnets[0], "SUBNET").Replace(string(data))
		assert.JSONEq(w, string(fixture(w, "marks-traffic.json")), got)
	})
}
