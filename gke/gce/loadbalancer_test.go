package gce_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func upTo(n int) (ports []int) {
	for i := range n {
		ports = append(ports, i+1)
	}
	return ports
}

// settled ensures a spec, and requires that neither it nor the observed one then changes anything.
func (l *lab) settled(spec provider.LoadBalancerSpec, opts ...provider.CallOption) *provider.LoadBalancer {
	l.t.Helper()
	lb := l.balancer(spec, opts...)
	for _, again := range []provider.LoadBalancerSpec{spec, lb.Spec} {
		plan := must(l.LoadBalancers.Plan(l.ctx, again))(l.t)
		require.Equal(l.t, provider.ActionNone, plan.Action, "%+v", plan.Change)
	}
	return lb
}

func (l *lab) rulePorts() (rules []string) {
	for _, r := range l.outside.rules() {
		rules = append(rules, r.IPProtocol+" "+strings.Join(r.Ports, ","))
	}
	return rules
}

func TestKindsOfLoadBalancer(t *testing.T) {
	for name, tt := range map[string]struct {
		subnet   string
		internal bool
		family   provider.IPFamily
		probes   string
	}{
		"external":      {"private-subnet", false, provider.IPv4, "209.85.152.0/22"},
		"internal":      {"private-subnet", true, provider.IPv4, "35.191.0.0/16"},
		"external IPv6": {"dual-external", false, provider.IPv6, "2600:1901:8001::/48"},
		"internal IPv6": {"dual-internal", true, provider.IPv6, "2600:2d00:1:b029::/64"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				web := group(2, zoneA, zoneB)
				web.Template.Network, web.Template.Subnet = "", tt.subnet
				web.Extensions = provider.Extend(gce.InstanceExtension{DualStack: tt.family == provider.IPv6})
				g := l.group(web)
				before := l.names()

				spec := balancer(upTo(7)...)
				spec.Listeners = append(spec.Listeners, provider.Listener{Protocol: provider.UDP, Port: 53},
					provider.Listener{Port: 443, HealthCheck: &provider.HealthCheck{Protocol: provider.HTTPS, Port: 8443, Interval: provider.Duration(2 * time.Second)}})
				spec.Network, spec.Subnet, spec.Internal, spec.IPFamily = "", tt.subnet, tt.internal, tt.family
				spec.SessionAffinity, spec.Backends = provider.SessionAffinityClientIP, &provider.Backends{NodeGroups: []string{"web"}}
				lb := l.settled(spec)

				assert.ElementsMatch(t, []string{"TCP 1,2,3,4,5", "TCP 6,7", "UDP 53", "TCP 443"}, l.rulePorts())
				assert.Len(t, l.names("backendServices"), 2, "one for each health check")
				assert.Equal(t, tt.family == provider.IPv6, lb.Status.Address.Is6())
				assert.Equal(t, tt.internal, lb.Status.Address.IsPrivate())
				assert.ElementsMatch(t, memberNames(g), backendNames(lb))
				assert.Equal(t, "CLIENT_IP", l.outside.service(lb.Status.Listeners[8].PoolID).SessionAffinity)

				member := must(l.outside.Instances.Get(project, g.Status.Members[0].Zone, g.Status.Members[0].Name).Do())(t)
				firewalls := l.outside.firewalls()
				require.Len(t, firewalls, 2)
				for _, f := range firewalls {
					assert.Equal(t, member.Tags.Items, f.TargetTags)
					assert.Contains(t, f.DestinationRanges[0], lb.Status.Address.String()+"/")
				}
				assert.Equal(t, []string{"53"}, firewalls[0].Allowed[1].Ports)
				assert.Equal(t, []string{"1", "8443"}, firewalls[1].Allowed[0].Ports)
				assert.Contains(t, firewalls[1].SourceRanges, tt.probes)

				assert.Equal(t, []provider.LoadBalancer{*lb}, must(l.LoadBalancers.List(l.ctx))(t))
				require.NoError(t, l.LoadBalancers.Delete(l.ctx, "front"))
				assert.Equal(t, before, l.names())
			})
		})
	}
}

func TestListenerChangesDisturbLittle(t *testing.T) {
	checked := func(port int, path string) provider.Listener {
		return provider.Listener{Port: port, HealthCheck: &provider.HealthCheck{Path: path}}
	}
	for name, tt := range map[string]struct {
		from, to []provider.Listener
		writes   []string
	}{
		"a new port": {
			balancer(80).Listeners, balancer(80, 443).Listeners,
			[]string{"firewalls.update", "forwardingRules.insert"},
		},
		"a first health check": {
			balancer(80).Listeners, []provider.Listener{checked(80, "/a")},
			[]string{"regionHealthChecks.update"},
		},
		"another path": {
			[]provider.Listener{checked(80, "/a"), checked(81, "/a")}, []provider.Listener{checked(80, "/a"), checked(81, "/b")},
			[]string{"regionHealthChecks.update"},
		},
		"the main service's listener goes": {
			[]provider.Listener{checked(80, "/a"), checked(81, "/a")}, []provider.Listener{checked(81, "/a")},
			[]string{"firewalls.update", "firewalls.update", "forwardingRules.delete"},
		},
		"another service's listener goes": {
			[]provider.Listener{checked(80, "/a"), checked(81, "/a")}, []provider.Listener{checked(80, "/a")},
			[]string{"firewalls.update", "firewalls.update", "forwardingRules.delete", "regionBackendServices.delete", "regionHealthChecks.delete"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				spec := balancer()
				spec.Listeners = tt.from
				l.balancer(spec)
				spec.Listeners = tt.to
				assert.Equal(t, tt.writes, l.writes(func() { l.settled(spec) }))
			})
		})
	}
}

func TestRulesAreRepackedAtTheLimitOfAnInternalAddress(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for n := 1; n <= 11; n++ {
			spec := balancer(upTo(n)...)
			spec.Internal = true
			assert.Len(t, l.balancer(spec).Spec.Listeners, n)
		}
		assert.ElementsMatch(t, []string{"TCP 1,2,3,4,5", "TCP 6,7,8,9,10", "TCP 11"}, l.rulePorts())
	})
}

func TestLoadBalancersThatAreRefused(t *testing.T) {
	type edit = func(*lab, *provider.LoadBalancerSpec)
	for name, tt := range map[string]struct {
		edit  edit
		code  provider.Code
		field string
	}{
		"port mapping":          {func(_ *lab, s *provider.LoadBalancerSpec) { s.Listeners[0].BackendPort = 8080 }, provider.ErrUnsupported, "listeners[0].backendPort"},
		"unreserved address":    {func(_ *lab, s *provider.LoadBalancerSpec) { s.Address = "198.51.100.1" }, provider.ErrInvalid, "address"},
		"address out of subnet": {func(_ *lab, s *provider.LoadBalancerSpec) { s.Internal, s.Address = true, "10.0.0.1" }, provider.ErrInvalid, "address"},
		"IPv6 on IPv4 subnet":   {func(_ *lab, s *provider.LoadBalancerSpec) { s.IPFamily = provider.IPv6 }, provider.ErrInvalid, "ipFamily"},
		"range of other family": {func(_ *lab, s *provider.LoadBalancerSpec) { s.SourceRanges = []string{"::/0"} }, provider.ErrInvalid, "sourceRanges[0]"},
		"long description":      {func(_ *lab, s *provider.LoadBalancerSpec) { s.Description = strings.Repeat("x", 2048) }, provider.ErrInvalid, "description"},
		"threshold too high": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Listeners[0].HealthCheck = &provider.HealthCheck{Threshold: 11}
		}, provider.ErrInvalid, "listeners[0].healthCheck"},
		"global access from outside": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Extensions = provider.Extend(gce.LoadBalancerExtension{GlobalAccess: true})
		}, provider.ErrInvalid, "extensions.gce.globalAccess"},
		"too many rules": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Internal, s.Listeners = true, balancer(upTo(11)...).Listeners
			for i := range s.Listeners {
				s.Listeners[i].HealthCheck = &provider.HealthCheck{}
			}
		}, provider.ErrUnsupported, "listeners"},
		"external address for an internal one": {func(l *lab, s *provider.LoadBalancerSpec) {
			s.Internal, s.Address = true, l.outside.reserve(&compute.Address{Name: "theirs"})
		}, provider.ErrInvalid, "address"},
		"address that one rule fills": {func(l *lab, s *provider.LoadBalancerSpec) {
			s.Internal, s.Listeners = true, balancer(upTo(6)...).Listeners
			s.Address = l.outside.reserve(&compute.Address{Name: "theirs", AddressType: "INTERNAL", Subnetwork: l.outside.nic("private-subnet").Subnetwork})
		}, provider.ErrInvalid, "address"},
		"instance on another network": {func(l *lab, s *provider.LoadBalancerSpec) {
			s.Backends = &provider.Backends{Instances: []string{l.outside.machine("vm", zoneA, l.outside.nic("extra-subnet"))}}
		}, provider.ErrInvalid, "backends.instances"},
		"PROXY protocol": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Listeners[0].ProxyProtocol = provider.ProxyProtocolV2
		}, provider.ErrUnsupported, "listeners[0].proxyProtocol"},
		"idle timeout": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Listeners[0].IdleTimeout = provider.Duration(time.Hour)
		}, provider.ErrUnsupported, "listeners[0].idleTimeout"},
		"subsetting from outside": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Extensions = provider.Extend(gce.LoadBalancerExtension{Subsetting: new(true)})
		}, provider.ErrInvalid, "extensions.gce.subsetting"},
		"subsetting with affinity": {func(_ *lab, s *provider.LoadBalancerSpec) {
			s.Internal = true
			s.SessionAffinity = provider.SessionAffinityClientIP
			s.Extensions = provider.Extend(gce.LoadBalancerExtension{Subsetting: new(true)})
		}, provider.ErrInvalid, "extensions.gce.subsetting"},
		"51 instance groups": {func(l *lab, s *provider.LoadBalancerSpec) {
			s.Backends = &provider.Backends{}
			for i := range 17 {
				g := group(0, zoneA, zoneB, zoneC)
				g.Name = fmt.Sprint("web-", i)
				s.Backends.NodeGroups = append(s.Backends.NodeGroups, l.group(g).Spec.Name)
			}
		}, provider.ErrUnsupported, "backends"},
		"IPv4 group behind IPv6": {func(l *lab, s *provider.LoadBalancerSpec) {
			g := group(0)
			g.Template.Network = ""
			g.Template.Subnet = "dual-external"
			l.group(g)
			*s = ipv6Balancer(provider.Backends{NodeGroups: []string{"web"}})
		}, provider.ErrInvalid, "backends.nodeGroups"},
		"IPv4 instance behind IPv6": {func(l *lab, s *provider.LoadBalancerSpec) {
			*s = ipv6Balancer(provider.Backends{Instances: []string{l.outside.machine("vm", zoneA, l.outside.nic("dual-external"))}})
		}, provider.ErrInvalid, "backends.instances"},
		"group on another network": {func(l *lab, s *provider.LoadBalancerSpec) {
			l.group(group(0))
			s.Network, s.Backends = "extra", &provider.Backends{NodeGroups: []string{"web"}}
		}, provider.ErrInvalid, "backends.nodeGroups"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				spec := balancer(80)
				tt.edit(l, &spec)
				l.refuses(tt.code, tt.field, func() error { return errorOf(l.LoadBalancers.Ensure(l.ctx, spec)) })
			})
		})
	}
}

func TestChangesOfFrontend(t *testing.T) {
	type edit = func(*lab, *provider.LoadBalancerSpec, *provider.LoadBalancer)
	for name, tt := range map[string]struct {
		internal, replaces bool
		edit               edit
	}{
		"naming its own address": {edit: func(_ *lab, s *provider.LoadBalancerSpec, lb *provider.LoadBalancer) {
			s.Address = lb.Status.Address.String()
		}},
		"leaving the network out": {edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) { s.Network = "" }},
		"another network":         {edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) { s.Network = "extra" }},
		"global access": {internal: true, edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) {
			s.Extensions = provider.Extend(gce.LoadBalancerExtension{GlobalAccess: true})
		}},
		"going internal": {replaces: true, edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) { s.Internal = true }},
		"another internal network": {internal: true, replaces: true, edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) {
			s.Network = "extra"
		}},
		"a chosen internal address": {internal: true, replaces: true, edit: func(_ *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) {
			s.Address = "10.16.9.9"
		}},
		"a borrowed address": {replaces: true, edit: func(l *lab, s *provider.LoadBalancerSpec, _ *provider.LoadBalancer) {
			s.Address = l.outside.reserve(&compute.Address{Name: "theirs"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				spec := balancer(80)
				spec.Internal = tt.internal
				old := l.balancer(spec)
				tt.edit(l, &spec, old)
				if tt.replaces {
					l.refuses(provider.ErrNeedsReplace, "", func() error { return errorOf(l.LoadBalancers.Ensure(l.ctx, spec)) })
				}
				lb := l.settled(spec, provider.AllowReplace())
				assert.Equal(t, tt.replaces, old.Status.Address != lb.Status.Address)
				assert.Equal(t, spec.Extensions, lb.Spec.Extensions)
				if spec.Address != "" {
					assert.Equal(t, spec.Address, lb.Status.Address.String())
				}
				for _, f := range l.outside.firewalls() {
					assert.Equal(t, []string{lb.Status.Address.String() + "/32"}, f.DestinationRanges)
					assert.True(t, strings.HasSuffix(f.Network, lb.Spec.Network))
				}
				require.NoError(t, l.LoadBalancers.Delete(l.ctx, "front"))
				assert.Subset(t, []string{"theirs"}, l.names())
			})
		})
	}
}

func TestBackendsChangeKindWithoutAGap(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		members := memberNames(l.group(group(2, zoneA, zoneB)))
		l.instance("ours", zoneA)
		tagged := l.outside.machine("tagged", zoneC, l.outside.nic("private-subnet"), "http", "cluster-node")
		l.outside.machine("bare", zoneC, l.outside.nic("private-subnet"))

		// The group is behind a second load balancer throughout.
		spec := balancer(80)
		spec.Name, spec.Network, spec.Backends = "second", "", &provider.Backends{NodeGroups: []string{"web"}}
		assert.Equal(t, "private", l.balancer(spec).Spec.Network, "the backends' network is the default")
		spec.Name = "front"
		l.balancer(spec)

		watched := l.client(l.cloud, provider.Options{OnEvent: func(provider.Event) {
			assert.NotEmpty(t, backendNames(must(l.LoadBalancers.Get(l.ctx, "front"))(t)))
		}})
		for _, tt := range []struct {
			backends provider.Backends
			machines []string
			kind     string
			tags     int
		}{
			{provider.Backends{NodeGroups: []string{"web"}, Instances: []string{tagged, "ours"}}, append([]string{"ours", "tagged"}, members...), "networkEndpointGroups", 3},
			{provider.Backends{NodeGroups: []string{"web"}, Instances: members[:1]}, members, "networkEndpointGroups", 1},
			{provider.Backends{Instances: []string{"bare"}}, []string{"bare"}, "networkEndpointGroups", 0},
			{provider.Backends{NodeGroups: []string{"web"}}, members, "instanceGroups", 1},
		} {
			lb := must(watched.LoadBalancers.SetBackends(l.ctx, "front", tt.backends))(t)
			assert.Equal(t, &tt.backends, lb.Spec.Backends)
			assert.ElementsMatch(t, tt.machines, backendNames(lb))
			assert.Contains(t, l.outside.service("front").Backends[0].Group, "/"+tt.kind+"/")
			assert.Len(t, l.outside.firewalls()[0].TargetTags, tt.tags)
			assert.Empty(t, l.writes(func() { l.balancer(lb.Spec) }))
		}
		assert.Empty(t, l.names("networkEndpointGroups"))
	})
}

func TestNetworkDefaultsToThatOfABackend(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := balancer(80)
		spec.Network, spec.Internal = "", true
		spec.Backends = &provider.Backends{Instances: []string{l.outside.machine("vm", zoneB, l.outside.nic("extra-subnet"))}}
		assert.Equal(t, "extra-subnet", l.settled(spec).Spec.Subnet)
	})
}

func TestEndpointsFollowARoll(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		web := group(2, zoneA)
		l.group(web)
		spec := balancer(80)
		spec.Backends, spec.Extensions = &provider.Backends{NodeGroups: []string{"web"}}, provider.Extend(gce.LoadBalancerExtension{EndpointGroups: true})
		l.settled(spec)

		web.Template.MachineType = "e2-medium"
		roller := l.client(l.cloud, provider.Options{BeforeRemove: func(ctx context.Context, _ string, _ provider.Member) error {
			lb, err := l.LoadBalancers.Get(ctx, "front")
			assert.GreaterOrEqual(t, len(backendNames(lb)), 2)
			return err
		}})
		var g *provider.NodeGroup
		writes := slices.DeleteFunc(l.writes(func() { g = must(roller.NodeGroups.Ensure(l.ctx, web))(t) }), func(method string) bool {
			return !strings.HasSuffix(method, "Endpoints") && !strings.HasSuffix(method, "deleteInstances")
		})
		once := []string{"networkEndpointGroups.attachNetworkEndpoints", "networkEndpointGroups.detachNetworkEndpoints", "instanceGroupManagers.deleteInstances"}
		assert.Equal(t, slices.Repeat(once, 2), writes)
		assert.ElementsMatch(t, memberNames(g), backendNames(l.settled(spec)))
	})
}

func TestManyInstancesAreAttachedInBatches(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		var ids []string
		for _, m := range l.group(group(510, zoneA)).Status.Members {
			ids = append(ids, m.ProviderID)
		}
		spec := balancer(80)
		spec.Backends = &provider.Backends{Instances: ids}
		assert.ElementsMatch(t, ids, l.balancer(spec).Spec.Backends.Instances)
	})
}

func TestLoadBalancerIsRepaired(t *testing.T) {
	for name, damage := range map[string]func(*console){
		"both firewall rules deleted": func(c *console) {
			for _, f := range c.firewalls() {
				c.done(c.Firewalls.Delete(project, f.Name).Do())
			}
		},
		"firewall rule disabled": func(c *console) {
			c.done(c.Firewalls.Patch(project, c.firewalls()[1].Name, &compute.Firewall{Disabled: true}).Do())
		},
		"source ranges widened": func(c *console) {
			c.done(c.Firewalls.Patch(project, c.firewalls()[0].Name, &compute.Firewall{SourceRanges: []string{"0.0.0.0/0"}}).Do())
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				l.instance("vm", zoneA)
				spec := balancer(80)
				spec.SourceRanges = []string{"10.0.0.0/8"}
				l.balancer(spec)
				must(l.LoadBalancers.AddBackends(l.ctx, "front", provider.Backends{Instances: []string{"vm"}}))(t)
				effects := func() (all []string) {
					for _, f := range l.outside.firewalls() {
						all = append(all, fmt.Sprint(f.Name, f.SourceRanges, f.TargetTags, f.Disabled))
					}
					return all
				}
				want := effects()
				damage(l.outside)
				assert.Equal(t, []string{"vm"}, backendNames(l.settled(spec)))
				assert.Equal(t, want, effects())
			})
		})
	}
}

// foreignBalancer makes a backend service called "front", and returns its URL.
func (l *lab) foreignBalancer(groups ...string) string {
	c := l.outside
	check := c.done(c.RegionHealthChecks.Insert(project, region, &compute.HealthCheck{Name: "theirs", Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{}}).Do())
	service := &compute.BackendService{Name: "front", Description: "by hand", HealthChecks: []string{check.TargetLink}}
	for _, g := range groups {
		service.Backends = append(service.Backends, &compute.Backend{Group: g})
	}
	return c.done(c.RegionBackendServices.Insert(project, region, service).Do()).TargetLink
}

func TestLoadBalancerIsAdopted(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.foreignManager(zoneA, l.foreignTemplate("private-subnet"))
		service := l.foreignBalancer(l.outside.manager(zoneA, "web").InstanceGroup)
		l.outside.done(l.outside.ForwardingRules.Insert(project, region, &compute.ForwardingRule{Name: "any-name", PortRange: "80", BackendService: service}).Do())
		theirs := must(l.LoadBalancers.List(l.ctx, provider.IncludeUnowned()))(t)[0]
		require.Len(t, backendNames(&theirs), 1)

		spec := balancer(80)
		spec.Listeners = append(spec.Listeners, provider.Listener{Protocol: provider.UDP, Port: 80})
		l.refuses(provider.ErrNotOwned, "", func() error { return errorOf(l.LoadBalancers.Ensure(l.ctx, spec)) })
		lb := l.settled(spec, provider.Adopt())
		assert.Equal(t, theirs.Status.Address, lb.Status.Address)
		assert.Equal(t, theirs.Status.Listeners[0], lb.Status.Listeners[0])
		assert.Equal(t, theirs.Status.Address, l.settled(balancer(81)).Status.Address, "its ephemeral address was reserved")

		require.NoError(t, l.LoadBalancers.Delete(l.ctx, "front"))
		assert.Equal(t, []string{"theirs"}, l.names("healthChecks", "addresses", "firewalls", "backendServices", "forwardingRules"))
	})
}

// adopted returns a load balancer whose one backend is a group that someone else attached.
func (l *lab) adopted() *provider.LoadBalancer {
	l.foreignManager(zoneA, l.foreignTemplate("private-subnet"))
	l.foreignBalancer(l.outside.manager(zoneA, "web").InstanceGroup)
	spec := balancer(80)
	spec.Network = ""
	return l.balancer(spec, provider.Adopt())
}

func TestFirewallStaysOnTheNetworkOfBackendsManagedElsewhere(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := l.adopted().Spec
		assert.Equal(t, "private", spec.Network)
		spec.Network = "extra"
		l.refuses(provider.ErrInvalid, "network", func() error { return errorOf(l.LoadBalancers.Ensure(l.ctx, spec)) })
	})
}
