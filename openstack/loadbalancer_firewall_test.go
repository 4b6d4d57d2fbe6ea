package openstack

import (
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

// openBalancer leads from port 80 to port 8080 of the group "web".
func openBalancer() provider.LoadBalancerSpec {
	spec := checkedBalancer(80)
	spec.OpenFirewall = true
	spec.Listeners[0].BackendPort = 8080
	return spec
}

// opened returns the rules of a load balancer's security group, and the IDs of the servers that have it.
func (o *outsider) opened(owner, name string) (rules, servers []string) {
	o.tb.Helper()
	groups, err := o.firewallsHeldBy(o.ctx, holder{owner, heldByLoadBalancer, name})
	require.NoError(o.tb, err)
	require.Len(o.tb, groups, 1)
	for _, r := range groups[0].Rules {
		rules = append(rules, r.opening().String())
	}
	ports, err := o.portsBehind(o.ctx, groups[0])
	require.NoError(o.tb, err)
	for _, p := range ports {
		servers = append(servers, p.DeviceID)
	}
	return rules, servers
}

func (w *world) serverIDs() (ids []string) {
	for _, s := range w.cloud.Inventory(emu.KindServer) {
		ids = append(ids, s.ID)
	}
	return ids
}

func TestTheFirewallAdmitsWhatTheDriverNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		driver emu.LBProvider
		edit   balancerEdit
		want   []string
	}{
		"Amphora": {emu.Amphora, func(*provider.LoadBalancerSpec) {}, []string{"TCP port 8080 from 10.0.0.0/20"}},
		"OVN":     {emu.OVN, func(*provider.LoadBalancerSpec) {}, []string{"TCP port 8080 from 0.0.0.0/0"}},
		"source ranges are the amphora's concern": {emu.Amphora, func(s *provider.LoadBalancerSpec) {
			s.SourceRanges = []string{"192.0.2.0/24"}
		}, []string{"TCP port 8080 from 10.0.0.0/20"}},
		"a probe of its own": {emu.Amphora, func(s *provider.LoadBalancerSpec) {
			s.Listeners = []provider.Listener{{Protocol: provider.UDP, Port: 53, HealthCheck: &provider.HealthCheck{Path: "/", Port: 81}}}
		}, []string{"UDP port 53 from 10.0.0.0/20", "TCP port 81 from 10.0.0.0/20"}},
		"a member subnet": {emu.Amphora, func(s *provider.LoadBalancerSpec) {
			s.Extensions = provider.Extend(LoadBalancerExtension{MemberSubnet: "dualstack-subnet"})
		}, []string{"TCP port 8080 from 10.2.0.0/20"}},
		"IPv6 on OVN": {emu.OVN, func(s *provider.LoadBalancerSpec) {
			s.Network = "dualstack"
			s.IPFamily = provider.IPv6
		}, []string{"TCP port 8080 from ::/0"}},
		"a VIP on an external network": {emu.Amphora, func(s *provider.LoadBalancerSpec) {
			s.Network = "public"
			s.Internal = false
		}, []string{"TCP port 8080 from 10.0.0.0/20"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{LBProvider: c.driver}, func(w *world) {
				group := groupSpec("web", 2)
				group.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "dualstack"}}
				w.group(group)
				before := w.cloud.Inventory()
				spec := openBalancer()
				c.edit(&spec)
				assert.True(w, w.balancer(spec).Spec.OpenFirewall)

				rules, servers := w.outsider().opened(owner, "web")
				assert.ElementsMatch(w, c.want, rules)
				assert.ElementsMatch(w, w.serverIDs(), servers, "one port of each")
				assert.Empty(w, w.during(func() { w.balancer(spec); w.group(group) }).writes())
				require.NoError(w, w.LoadBalancers.Delete(w.ctx, "web"))
				assert.Equal(w, before, w.cloud.Inventory())
			})
		})
	}
}

func TestTheFirewallOpensBeforeAMemberJoinsAndStaysUntilItIsDeleted(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		spec := openBalancer()
		spec.Drain = provider.Duration(time.Minute)
		w.balancer(spec)
		o := w.outsider()
		beyondNovaAndGlance := func(size int) []string {
			w.restart()
			made := w.during(func() { w.group(groupSpec("web", size)) }).writes()
			return slices.DeleteFunc(made, func(r emu.Request) bool { return r.Service == emu.Nova || r.Service == emu.Glance }).outline()
		}

		assert.Equal(w, []string{"PUT ports", "PUT ports", "PUT members"}, beyondNovaAndGlance(3))
		_, servers := o.opened(owner, "web")
		assert.ElementsMatch(w, w.serverIDs(), servers)
		assert.Equal(w, []string{"PUT members"}, beyondNovaAndGlance(1))
	})
}

func TestTheFirewallNarrowsOnlyAfterTheDrain(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		theirs := o.createServer("theirs")
		own := o.ports(theirs)[0].SecurityGroups
		spec := openBalancer()
		spec.Drain = provider.Duration(time.Minute)
		spec.Backends = &provider.Backends{Instances: []string{"openstack:///" + theirs}}
		w.balancer(spec)
		assert.Subset(w, o.ports(theirs)[0].SecurityGroups, own)

		spec.Listeners[0].BackendPort = 9090
		start := time.Now()
		assert.Equal(w, []string{"POST security-group-rules", "PUT members", "PUT pools", "DELETE security-group-rules"},
			w.during(func() { w.balancer(spec) }).writes().outline())
		assert.Greater(w, time.Since(start), time.Minute)

		start = time.Now()
		_, err := w.LoadBalancers.SetBackends(w.ctx, "web", provider.Backends{})
		require.NoError(w, err)
		assert.Greater(w, time.Since(start), time.Minute)
		assert.Equal(w, own, o.ports(theirs)[0].SecurityGroups)
	})
}

func TestTheFirewallTurnsOnAndOffForBackendsManagedElsewhere(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		// Another network has the same addresses, and its server is no backend.
		w.cloud.AddNetwork("overlapping", netip.MustParsePrefix("10.0.0.0/20"))
		w.group(groupSpec("web", 2))
		backends := w.serverIDs()
		stranger := bastion()
		stranger.Template.Network = "overlapping"
		w.instance(stranger)

		spec := openBalancer()
		spec.OpenFirewall = false
		w.balancer(spec)
		closed := w.cloud.Inventory()
		spec.Backends = nil
		spec.OpenFirewall = true
		w.balancer(spec)
		_, servers := w.outsider().opened(owner, "web")
		assert.ElementsMatch(w, backends, servers)

		spec.OpenFirewall = false
		assert.False(w, w.balancer(spec).Spec.OpenFirewall)
		assert.Equal(w, closed, w.cloud.Inventory())
	})
}

func TestTheFirewallStaysOffAServerWithTheAddressOfAMemberThatHasGone(t *testing.T) {
	inWorld(t, emu.Config{LBProvider: emu.OVN}, func(w *world) {
		w.cloud.AddNetwork("overlapping", netip.MustParsePrefix("10.0.0.0/20"))
		member := w.group(groupSpec("web", 1)).Status.Members[0]
		gone := w.serverIDs()[0]
		stranger := bastion()
		stranger.Template.Network = "overlapping"
		require.Equal(w, member.Addresses[0].IP, w.instance(stranger).Status.Addresses[0].IP)
		spec := openBalancer()
		w.balancer(spec)

		w.cloud.Delete(gone)
		spec.Backends = nil
		w.balancer(spec)
		_, servers := w.outsider().opened(owner, "web")
		assert.Empty(w, servers)
	})
}

func TestTheFirewallSurvivesAnEnsureOfTheInstance(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		o.create(o.neutron, "security-groups", "security_group", object{"name": "other"})
		instance := bastion()
		w.instance(instance)
		spec := openBalancer()
		spec.Backends = &provider.Backends{Instances: []string{instance.Name}}
		w.balancer(spec)
		for _, groups := range [][]string{nil, {"default"}, {"other"}} {
			instance.Extensions = provider.Extend(InstanceExtension{SecurityGroups: groups})
			w.instance(instance)
			_, servers := o.opened(owner, "web")
			assert.Equal(w, w.serverIDs(), servers, groups)
		}
	})
}

func TestTheFirewallOfAnExternalVIPFollowsAGroupFromZero(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 0))
		spec := openBalancer()
		spec.Network = "public"
		spec.Internal = false
		w.balancer(spec)
		w.group(groupSpec("web", 1))
		rules, servers := w.outsider().opened(owner, "web")
		assert.Equal(w, []string{"TCP port 8080 from 10.0.0.0/20"}, rules)
		assert.Equal(w, w.serverIDs(), servers)
	})
}

func TestTheFirewallIsRepaired(t *testing.T) {
	for name, harm := range map[string]func(*world, *outsider){
		"rule deleted": func(w *world, _ *outsider) { w.cloud.Delete(w.cloud.Inventory(emu.KindSecurityGroupRule)[0].ID) },
		"rule added": func(w *world, o *outsider) {
			o.create(o.neutron, "security-group-rules", "security_group_rule", object{
				"security_group_id": w.cloud.Inventory(emu.KindSecurityGroup)[0].ID, "direction": "ingress",
			})
		},
		"taken off a port": func(w *world, o *outsider) {
			o.do(o.neutron, http.MethodPut, route("ports", o.ports(w.serverIDs()[0])[0].ID), object{"port": object{"security_groups": []string{}}})
		},
		"a twin": func(_ *world, o *outsider) {
			_, err := o.createFirewall(holder{owner, heldByLoadBalancer, "web"}).Do(o.ctx)
			require.NoError(o.tb, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.group(groupSpec("web", 2))
				w.balancer(openBalancer())
				o := w.outsider()
				harm(w, o)
				w.balancer(openBalancer())
				rules, servers := o.opened(owner, "web")
				assert.Equal(w, []string{"TCP port 8080 from 10.0.0.0/20"}, rules)
				assert.ElementsMatch(w, w.serverIDs(), servers)
			})
		})
	}
}

func TestTheFirewallKeepsAGroupThatIsAddedMeanwhile(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		o := w.outsider()
		theirs := o.create(o.neutron, "security-groups", "security_group", object{"name": "theirs"})
		before := o.ports(w.serverIDs()[0])[0]
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodDelete, Path: "/security-group-rules/*", Do: func(emu.Request) {
			o.do(o.neutron, http.MethodPut, route("ports", before.ID), object{"port": object{"security_groups": append(before.SecurityGroups, theirs)}})
		}})
		w.balancer(openBalancer())
		after := o.ports(before.DeviceID)[0].SecurityGroups
		assert.Contains(w, after, theirs)
		assert.Len(w, after, 3)
	})
}

func TestTheFirewallOfALoadBalancerDeletedByHandGoes(t *testing.T) {
	for name, clean := range map[string]func(*world) error{
		"Delete": func(w *world) error { return w.LoadBalancers.Delete(w.ctx, "web") },
		"Sweep":  func(w *world) error { _, err := w.Sweep(w.ctx, 0); return err },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.group(groupSpec("web", 1))
				before := w.cloud.Inventory()
				lb := w.balancer(openBalancer())
				orphans, err := w.Orphans(w.ctx)
				require.NoError(w, err)
				require.Empty(w, orphans)

				w.cloud.Delete(lb.Status.ID)
				w.restart()
				require.NoError(w, clean(w))
				assert.Equal(w, before, w.cloud.Inventory())
			})
		})
	}
}

// withFirewall opens the firewall of every load balancer, on a cloud whose driver is OVN.
func withFirewall() providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		cloud := emulatedCloud(tb, setup, emu.Config{LBProvider: emu.OVN})
		cloud.LoadBalancer.OpenFirewall = true
		return cloud
	}}
}

func TestConformanceWithOpenFirewallOnOVN(t *testing.T) { providertest.Run(t, withFirewall()) }
func TestFaultsWithOpenFirewallOnOVN(t *testing.T)      { providertest.RunFaults(t, withFirewall()) }
