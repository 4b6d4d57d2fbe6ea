package openstack

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func (w *world) addSharedExternalNetwork() {
	w.cloud.AddExternalNetwork(emu.ExternalNetwork{Name: "shared", Prefix: netip.MustParsePrefix("203.0.113.0/24"), Shared: true, Default: true})
}

// addOpenNetwork adds one without port security.
func (w *world) addOpenNetwork() {
	w.cloud.DisablePortSecurity(w.cloud.AddNetwork("open", netip.MustParsePrefix("10.8.0.0/24")))
}

func allowing(ips ...string) []Port {
	var pairs []AddressPair
	for _, ip := range ips {
		pairs = append(pairs, AddressPair{IP: ip})
	}
	return []Port{{AllowedAddressPairs: pairs}}
}

func (o *outsider) portOn(serverID, network string) port {
	ports := o.ports(serverID)
	id := o.networkID(network)
	i := slices.IndexFunc(ports, func(p port) bool { return p.NetworkID == id })
	require.GreaterOrEqual(o.tb, i, 0, "no port on %s", network)
	return ports[i]
}

func (o *outsider) floatingIP(id string) floatingIP {
	f, err := get[floatingIP](o.ctx, o.neutron, "floatingips", id, "floatingip")
	require.NoError(o.tb, err)
	return f
}

func addressesOf(in *provider.Instance) (lines []string) {
	for _, a := range in.Status.Addresses {
		lines = append(lines, fmt.Sprint(a.Network, " ", a.Type))
	}
	return lines
}

func TestEachInterfaceHasItsOwnSettings(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.addOpenNetwork()
		o := w.outsider()
		ssh := o.createSecurityGroup("ssh")
		spec := bastion()
		spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "secondary"}, {Network: "dualstack"}, {Network: "open"}}
		spec.Extensions = provider.Extend(InstanceExtension{
			SecurityGroups: []string{"ssh"},
			Ports:          append(allowing("10.244.0.0/16"), Port{VNICType: VNICDirect, PortSecurity: new(false)}),
		})
		in := w.instance(spec)
		assert.Equal(w, spec.Extensions, in.Spec.Extensions)
		for network, want := range map[string]string{
			"private":   fmt.Sprintf("normal true [%s] 10.244.0.0/16", ssh),
			"secondary": "direct false [] ",
			"dualstack": fmt.Sprintf("normal true [%s] ", ssh),
			"open":      "normal false [] ",
		} {
			p := o.portOn(in.Status.ID, network)
			assert.Equal(w, want, fmt.Sprintf("%s %t %s %s", p.VNICType, p.secured(), p.SecurityGroups, describePairs(p.AddressPairs)), network)
		}
		assert.Empty(w, w.during(func() { w.instance(spec) }).writes())
		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		assert.Zero(w, w.count(emu.KindPort))
	})
}

func TestAddressPairsThatOthersAddedStay(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Extensions = provider.Extend(InstanceExtension{Ports: allowing("10.0.0.9")})
		id := w.instance(spec).Status.ID
		o := w.outsider()
		p := o.ports(id)[0]
		o.do(o.neutron, http.MethodPut, route("ports", p.ID), object{"port": object{
			"allowed_address_pairs": append(p.AddressPairs, addressPair{IP: "10.244.1.0/24"}),
		}})
		assert.Empty(w, w.during(func() { w.instance(spec) }).writes())

		for _, c := range []struct {
			ports []Port
			want  string
		}{{allowing("10.0.0.10"), "10.244.1.0/24,10.0.0.10"}, {nil, "10.244.1.0/24,10.0.0.10"}, {allowing(), "10.244.1.0/24"}} {
			spec.Extensions = provider.Extend(InstanceExtension{Ports: c.ports})
			w.instance(spec)
			assert.Equal(w, c.want, describePairs(o.ports(id)[0].AddressPairs))
		}
	})
}

func TestTheTypesAndOrderOfAddresses(t *testing.T) {
	for _, c := range []struct {
		name               string
		internal, external []string
		want               []string
	}{
		{name: "by default", want: []string{"secondary Internal", "secondary External", "private Internal", "shared External"}},
		{name: "one internal network", internal: []string{"private"}, want: []string{"private Internal", "secondary External", "shared External"}},
		{
			name: "an external network that is internal", internal: []string{"shared", "secondary"},
			want: []string{"shared Internal", "secondary Internal", "secondary External"},
		},
		{
			name: "an internal network that is external", external: []string{"secondary"},
			want: []string{"secondary External", "secondary External", "private Internal", "shared External"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.addSharedExternalNetwork()
				w.reconfigure(func(config *Config) {
					config.Servers = &ServerConfig{InternalNetworks: c.internal, ExternalNetworks: c.external}
				})
				spec := publicBastion()
				spec.Template.Network = "secondary"
				spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "shared"}, {Network: "private"}}
				assert.Equal(w, c.want, addressesOf(w.instance(spec)))
				assert.Empty(w, w.during(func() { w.instance(spec) }).writes())
				require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
}

func TestCloudsYAMLSaysWhichNetworksRouteExternally(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.addSharedExternalNetwork()
		l := w.cloud.Login(emu.Demo)
		path := filepath.Join(w.TempDir(), "clouds.yaml")
		require.NoError(w, os.WriteFile(path, fmt.Appendf(nil, `{clouds: {odd: {
  networks: [{name: shared, routes_externally: false}, {name: secondary, routes_externally: true}],
  auth: {auth_url: %q, user_id: %q, password: %q, project_id: %q}}}}`, l.AuthURL, l.UserID, l.Password, l.ProjectID), 0o600))
		w.Setenv("OS_CLIENT_CONFIG_FILE", path)
		w.connect(Config{Cloud: "odd", Transport: w.cloud})

		spec := bastion()
		spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "shared"}, {Network: "secondary"}}
		assert.Equal(w, []string{"private Internal", "secondary External", "shared Internal"}, addressesOf(w.instance(spec)))
	})
}

func TestAnothersServerHasItsAddressesInTheOrderOfItsInterfaces(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		id := o.createServerOn("theirs", object{"uuid": o.networkID("secondary")}, object{"uuid": o.networkID("private")})
		in, err := w.Instances.Get(w.ctx, "openstack:///"+id)
		require.NoError(w, err)
		assert.Equal(w, []string{"secondary Internal", "private Internal"}, addressesOf(in))
	})
}

func TestAServerOnAnExternalNetworkIsABackend(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.addSharedExternalNetwork()
		spec := bastion()
		spec.Template.Network = "shared"
		address := w.instance(spec).Status.Addresses[0].IP.String()
		front := balancerSpec("front", 80)
		front.Backends = &provider.Backends{Instances: []string{"bastion"}}
		sent := w.during(func() { w.balancer(front) }).to(http.MethodPut, "/members")
		require.Len(w, sent, 1)
		assert.Contains(w, sent[0].Body, address)
	})
}

func TestAFloatingIPComesFromWhereTheRouterLeads(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.addSharedExternalNetwork() // It is the cloud's default.
		w.instance(publicBastion())
		front := balancerSpec("front", 80)
		front.Internal = false
		w.balancer(front)
		addresses := w.cloud.Inventory(emu.KindFloatingIP)
		require.Len(w, addresses, 2)
		for _, f := range addresses {
			assert.Contains(w, f.Name, "198.18.")
		}
	})
}

func TestAFloatingIPThatNovaNeverHearsOfIsReported(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.HideFloatingIPsFromNova()
		in := w.instance(publicBastion())
		assert.Equal(w, []string{"private Internal", "private External"}, addressesOf(in))
		again, err := w.Instances.Get(w.ctx, in.Status.ProviderID)
		require.NoError(w, err)
		assert.Equal(w, in, again)

		spec := groupSpec("web", 2)
		spec.Template.PublicIP = true
		for _, m := range w.group(spec).Status.Members {
			assert.Len(w, m.Addresses, 2)
		}
		w.group(groupSpec("web", 1))
		assert.Equal(w, 1, w.count(emu.KindFloatingIP))
	})
}

func TestAFloatingIPThatWasMovedStaysWhereItIs(t *testing.T) {
	for name, c := range map[string]struct {
		ensure func(*world)
		remove func(*world) error
	}{
		"instance": {
			func(w *world) { w.instance(publicBastion()) },
			func(w *world) error { return w.Instances.Delete(w.ctx, "bastion") },
		},
		"member": {
			func(w *world) {
				w.group(provider.NodeGroupSpec{Name: "web", Size: new(1), Template: publicBastion().Template})
			},
			func(w *world) error { return w.NodeGroups.Delete(w.ctx, "web") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				c.ensure(w)
				o := w.outsider()
				moved := w.cloud.Inventory(emu.KindFloatingIP)[0].ID
				theirs := o.ports(o.createServer("theirs"))[0].ID
				o.do(o.neutron, http.MethodPut, route("floatingips", moved), object{"floatingip": object{"port_id": theirs}})

				c.ensure(w)
				assert.Equal(w, 2, w.count(emu.KindFloatingIP))
				require.NoError(w, c.remove(w))
				assert.Equal(w, 1, w.count(emu.KindFloatingIP))
				assert.Equal(w, theirs, o.floatingIP(moved).PortID)
				assert.Empty(w, o.floatingIP(moved).Description)
			})
		})
	}
}

func TestAPortThatServesAnotherServerStays(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Delete(w.instance(withOwnParts()).Status.ID)
		o := w.outsider()
		theirs := o.createServerOn("theirs", object{"port": w.cloud.Inventory(emu.KindPort)[0].ID})
		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		require.Len(w, o.ports(theirs), 1)
		assert.Empty(w, o.ports(theirs)[0].Description)
		assert.Equal(w, 1, w.count(emu.KindFloatingIP), "it leads to that port")
	})
}
