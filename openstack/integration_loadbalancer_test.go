//go:build integration

package openstack

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIntegrationAnAddressThatServesAnotherPortIsLeftThere(t *testing.T) {
	t.Parallel()
	client, o := labClient(t)
	id := o.lend(o.neutron, "ports", "port", object{"network_id": o.networkID("private")})
	green, err := get[port](o.ctx, o.neutron, "ports", id, "port")
	require.NoError(t, err)
	moved := checkAMovedAddress(t, client, o, publicBalancer(LoadBalancerExtension{}), green, true)
	require.NoError(t, o.neutron.remove(o.ctx, route("floatingips", moved.ID)))
}

func TestIntegrationSettingsAreSetAndRemovedInPlace(t *testing.T) {
	if testing.Short() {
		t.Skip("not under -short")
	}
	t.Parallel()
	client, o := labClient(t)
	_, err := client.NodeGroups.Ensure(t.Context(), groupSpec("web", 1))
	require.NoError(t, err)
	checkSettings(t, client, o, openBalancer())
	rules, servers := o.opened(client.Owner(), "web")
	assert.Equal(t, []string{"TCP port 8080 from 10.0.0.0/20"}, rules)
	assert.Len(t, servers, 1)
}

func TestIntegrationTheHiddenSubnetOfAnExternalNetwork(t *testing.T) {
	if testing.Short() {
		t.Skip("not under -short")
	}
	t.Parallel()
	client, o := labClient(t)
	ctx := t.Context()
	public, err := o.resolver.network(ctx, "network", "public")
	require.NoError(t, err)

	lb, err := client.LoadBalancers.Ensure(ctx, publicBalancer(LoadBalancerExtension{FloatingSubnet: public.Subnets[0], KeepFloatingIP: true}))
	require.NoError(t, err)
	require.NoError(t, client.LoadBalancers.Delete(ctx, "web"))
	kept := o.floatingIPAt(lb.Status.Address)
	assert.Empty(t, kept.Description)
	require.NoError(t, o.neutron.remove(ctx, route("floatingips", kept.ID)))

	_, err = client.NodeGroups.Ensure(ctx, groupSpec("web", 1))
	require.NoError(t, err)
	spec := openBalancer()
	spec.Network = "public"
	spec.Internal = false
	lb, err = client.LoadBalancers.Ensure(ctx, spec)
	require.NoError(t, err)
	requireServing(t, spec, lb, 1)
	assert.True(t, netip.MustParsePrefix("198.18.0.0/20").Contains(lb.Status.Address), lb.Status.Address)
}
