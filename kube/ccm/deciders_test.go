package ccm

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

func TestMatch(t *testing.T) {
	born := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(ip string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(ip)} }
	for _, tt := range []struct {
		name string
		node nodeIdentity
		// machines get the provider IDs "1" and up, and the addresses 10.0.0.1 and up.
		machines []string
		want     string
		unsure   bool
	}{
		{name: "cleaned", node: nodeIdentity{name: "gpu-a100-v2"}, machines: []string{"gpu", "GPU_a100.v2"}, want: "2"},
		{name: "signs dropped", node: nodeIdentity{name: "web-1-new"}, machines: []string{"Web #1 (new)"}, want: "1"},
		{name: "cut short", node: nodeIdentity{name: strings.Repeat("a", 63)}, machines: []string{strings.Repeat("a", 70)}, want: "1"},
		{name: "qualified", node: nodeIdentity{name: "web-1.novalocal"}, machines: []string{"web-10", "web-1", "web"}, want: "2"},
		{name: "cleaned and qualified", node: nodeIdentity{name: "a-b.c.project.internal"}, machines: []string{"a_b"}, want: "1"},
		{name: "dots kept and qualified", node: nodeIdentity{name: "a.b.novalocal"}, machines: []string{"a.b"}, want: "1"},
		{name: "the first label", node: nodeIdentity{name: "web"}, machines: []string{"web.example.com"}, want: "1"},
		{name: "by address", node: nodeIdentity{name: "ip-10-0-0-2.ec2.internal"}, machines: []string{"a", "b"}, want: "2"},
		{name: "by ID", node: nodeIdentity{name: "i-2.eu-west-1.compute.internal"}, machines: []string{"a", "b"}, want: "2"},
		{name: "another domain", node: nodeIdentity{name: "web.a.example"}, machines: []string{"web.b.example"}},
		{name: "a longer name", node: nodeIdentity{name: "web-1"}, machines: []string{"web-10", "web"}},
		{name: "no letters", node: nodeIdentity{name: "web"}, machines: []string{"###", ""}},
		{name: "two that clean alike", node: nodeIdentity{name: "a-b"}, machines: []string{"a.b", "a_b"}, unsure: true},
		{name: "told apart by address", node: nodeIdentity{name: "a-b", addresses: at("10.0.0.2")}, machines: []string{"a.b", "a_b"}, want: "2"},
		{name: "the wrong address", node: nodeIdentity{name: "a", addresses: at("10.9.9.9")}, machines: []string{"a"}, unsure: true},
		{name: "the UUID before any name", node: nodeIdentity{name: "a", idByUUID: "2"}, machines: []string{"a", "b"}, want: "2"},
		{name: "bare metal", node: nodeIdentity{name: "a", idByUUID: "9"}, machines: []string{"a"}, want: "1"},
		{name: "another UUID and a like name", node: nodeIdentity{name: "a.example", idByUUID: "9"}, machines: []string{"a"}, unsure: true},
		{name: "but the same address", node: nodeIdentity{name: "a.example", idByUUID: "9", addresses: at("10.0.0.1")}, machines: []string{"a"}, want: "1"},
		{name: "a later namesake", node: nodeIdentity{name: "a", idByUUID: "9", registeredAt: born.Add(-time.Hour)}, machines: []string{"a"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var all []provider.Instance
			for i, name := range tt.machines {
				number := string(rune('1' + i))
				all = append(all, provider.Instance{Spec: provider.InstanceSpec{Name: name}, Status: provider.InstanceStatus{
					ID: "i-" + number, ProviderID: number, CreatedAt: born,
					Addresses: []provider.Address{{Type: provider.AddressInternal, IP: netip.MustParseAddr("10.0.0." + number)}},
				}})
			}
			found, err := tt.node.match(all)
			if tt.unsure {
				assert.ErrorIs(t, err, provider.ErrConflict)
				return
			}
			require.NoError(t, err)
			var got string
			if found != nil {
				got = found.Status.ProviderID
			}
			assert.Equal(t, tt.want, got)
		})
	}
}

func TestAddressPolicy(t *testing.T) {
	addresses := []provider.Address{
		{Type: provider.AddressInternal, IP: netip.MustParseAddr("10.0.0.1"), Network: "private"},
		{Type: provider.AddressExternal, IP: netip.MustParseAddr("198.18.0.1"), Network: "private"},
		{Type: provider.AddressInternal, IP: netip.MustParseAddr("10.1.0.1"), Network: "storage"},
	}
	for _, tt := range []struct {
		config NodeAddressConfig
		want   string
	}{
		{NodeAddressConfig{}, "10.0.0.1 (198.18.0.1) 10.1.0.1"},
		{NodeAddressConfig{InternalNetworks: []string{"storage"}}, "(198.18.0.1) 10.1.0.1"},
		{NodeAddressConfig{ExternalNetworks: []string{"storage"}}, "10.0.0.1 (198.18.0.1) (10.1.0.1)"},
		{NodeAddressConfig{SortOrder: []string{"10.1.0.0/16", "198.18.0.0/20"}}, "10.1.0.1 (198.18.0.1) 10.0.0.1"},
	} {
		policy, err := newAddressPolicy(tt.config)
		require.NoError(t, err)
		var got []string
		for _, a := range policy.apply(addresses) {
			if a.Type == corev1.NodeExternalIP {
				a.Address = "(" + a.Address + ")"
			}
			got = append(got, a.Address)
		}
		assert.Equal(t, tt.want, strings.Join(got, " "))
	}
}

func TestStatusOf(t *testing.T) {
	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	inMode := func(mode corev1.LoadBalancerIPMode) []corev1.LoadBalancerIngress {
		return []corev1.LoadBalancerIngress{{IP: "192.0.2.1", IPMode: &mode}, {IP: "192.0.2.2", IPMode: &mode}}
	}
	for _, tt := range []struct {
		clouds, annotated string
		proxy             provider.ProxyProtocol
		want              []corev1.LoadBalancerIngress
	}{
		{want: inMode(corev1.LoadBalancerIPModeVIP)},
		{proxy: provider.ProxyProtocolV2, want: inMode(corev1.LoadBalancerIPModeProxy)},
		{clouds: "lb.example", want: []corev1.LoadBalancerIngress{{Hostname: "lb.example"}}},
		{clouds: "LB-1.example", want: []corev1.LoadBalancerIngress{{Hostname: "lb-1.example"}}},
		{clouds: "lb.example", annotated: "www.example", want: []corev1.LoadBalancerIngress{{Hostname: "www.example"}}},
	} {
		balancer := &provider.LoadBalancer{
			Spec:   provider.LoadBalancerSpec{Listeners: []provider.Listener{{ProxyProtocol: tt.proxy}}},
			Status: provider.LoadBalancerStatus{Addresses: addresses, Hostname: tt.clouds},
		}
		assert.Equal(t, tt.want, statusOf(balancer, tt.annotated).Ingress)
	}
}
