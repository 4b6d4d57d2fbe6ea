//go:build integration

package openstack

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func labName() string { return "openstack-" + strings.ToLower(rand.Text()[:8]) }

func TestIntegrationBootAndDataVolumes(t *testing.T) {
	t.Parallel()
	client, o := labClient(t)
	ctx := t.Context()
	spec := withDisks()
	spec.Template.MachineType = "diskless"
	in, err := client.Instances.Ensure(ctx, spec)
	require.NoError(t, err)
	require.Equal(t, spec, in.Spec)
	require.Equal(t, []string{"bastion-boot 2 __DEFAULT__ in-use", "bastion-disk0 3 ssd in-use", "bastion-disk1 4 __DEFAULT__ in-use"},
		o.volumesOf(client.Owner()))
	plan, err := client.Instances.Plan(ctx, spec)
	require.NoError(t, err)
	require.Equal(t, provider.ActionNone, plan.Action, "%+v", plan.Change)

	require.NoError(t, client.Instances.Delete(ctx, spec.Name))
	require.Equal(t, []string{"bastion-disk1 4 __DEFAULT__ available"}, o.volumesOf(client.Owner()))
	orphans, err := client.Orphans(ctx)
	require.NoError(t, err)
	require.Empty(t, orphans)
	o.destroy(o.cinder, "volumes", o.volumes(client.Owner())[0].ID, "")
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("not under -short")
	}
}

func TestIntegrationFailedBuildsLeaveNoVolumes(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(*provider.Template)
		want  string
	}{
		"no host has room":    {func(t *provider.Template) { t.MachineType = "unschedulable" }, "No valid host"},
		"no backend has room": {func(t *provider.Template) { t.DiskType = "unschedulable" }, "weighted backend"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, o := labClient(t)
			spec := groupWithDisks(1)
			c.spoil(&spec.Template)
			_, err := client.NodeGroups.Ensure(t.Context(), spec)
			require.ErrorIs(t, err, provider.ErrOutOfCapacity)
			require.ErrorContains(t, err, c.want)
			require.NoError(t, client.NodeGroups.Delete(t.Context(), spec.Name))
			require.Empty(t, o.partsOf(client.Owner()))
		})
	}
}

// A subnet with no free address makes a build fail on its host, after Nova has taken the volumes.
func TestIntegrationABuildThatAbortsLeavesNoVolumes(t *testing.T) {
	t.Parallel()
	o := newOutsider(t, labConfig())
	network := o.lend(o.neutron, "networks", "network", object{"name": labName()})
	o.lend(o.neutron, "subnets", "subnet", object{
		"network_id": network, "ip_version": 4, "cidr": "10.6.0.0/24", "enable_dhcp": false,
		"allocation_pools": []object{{"start": "10.6.0.2", "end": "10.6.0.2"}},
	})
	o.lend(o.neutron, "ports", "port", object{"network_id": network})
	client, _ := labClient(t)
	spec := withDisks()
	spec.Template.Network = network
	_, err := client.Instances.Ensure(t.Context(), spec)
	require.ErrorIs(t, err, provider.ErrFailed)
	require.ErrorContains(t, err, "Failed to allocate the network")
	require.NoError(t, client.Instances.Delete(t.Context(), spec.Name))
	require.Empty(t, o.partsOf(client.Owner()))
}

func TestIntegrationPortSettings(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := newOutsider(t, labConfig())
	open := o.lend(o.neutron, "networks", "network", object{"name": labName(), "port_security_enabled": false})
	o.lend(o.neutron, "subnets", "subnet", object{"network_id": open, "ip_version": 4, "cidr": "10.8.0.0/24"})
	storage := o.lend(o.neutron, "networks", "network", object{"name": labName()})
	o.lend(o.neutron, "subnets", "subnet", object{"network_id": storage, "ip_version": 4, "cidr": "10.9.0.0/24"})
	guard := o.lend(o.neutron, "security-groups", "security_group", object{"name": labName()})
	client, _ := labClient(t)

	spec := bastion()
	spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: storage}, {Network: open}}
	for _, ips := range [][]string{{"10.0.15.9"}, {"10.244.0.0/16"}} {
		spec.Extensions = provider.Extend(InstanceExtension{
			SecurityGroups: []string{guard},
			Ports:          append(allowing(ips...), Port{VNICType: VNICNormal, PortSecurity: new(false)}),
		})
		in, err := client.Instances.Ensure(t.Context(), spec)
		require.NoError(t, err)
		primary := o.portOn(in.Status.ID, "private")
		require.Equal(t, strings.Join(ips, ","), describePairs(primary.AddressPairs))
		require.Equal(t, []string{guard}, primary.SecurityGroups)
		require.False(t, o.portOn(in.Status.ID, storage).secured())
		require.Empty(t, o.portOn(in.Status.ID, open).SecurityGroups)
		plan, err := client.Instances.Plan(t.Context(), spec)
		require.NoError(t, err)
		require.Equal(t, provider.ActionNone, plan.Action, "%+v", plan.Change)
	}
}

// The lab has two hosts, one in each zone.
func TestIntegrationAServerGroupKeepsMembersApart(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	client, o := labClient(t)
	ctx := t.Context()
	for size := 1; size <= 2; size++ {
		_, err := client.NodeGroups.Ensure(ctx, inServerGroup(size, AntiAffinity))
		require.NoError(t, err)
	}
	made := o.serverGroupsOf(client.Owner())
	require.Len(t, made, 1)
	var zones []string
	for _, id := range made[0].Members {
		s, err := get[server](ctx, o.nova, "servers", id, "server")
		require.NoError(t, err)
		zones = append(zones, s.Zone)
	}
	require.ElementsMatch(t, []string{"az1", "az2"}, zones)

	_, err := client.NodeGroups.Ensure(ctx, inServerGroup(3, AntiAffinity))
	require.ErrorIs(t, err, provider.ErrOutOfCapacity)
	require.NoError(t, client.NodeGroups.Delete(ctx, "web"))
	require.Empty(t, o.partsOf(client.Owner()))
}

func TestIntegrationAServersMovedFloatingIPStays(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	client, o := labClient(t)
	ctx := t.Context()
	spec := publicBastion()
	_, err := client.Instances.Ensure(ctx, spec)
	require.NoError(t, err)
	held, err := o.floatingIPsHeldBy(ctx, holder{client.Owner(), heldByInstance, spec.Name})
	require.NoError(t, err)
	require.Len(t, held, 1)
	moved := route("floatingips", held[0].ID)
	theirs := o.lend(o.neutron, "ports", "port", object{"network_id": o.networkID("private")})
	t.Cleanup(func() { require.NoError(t, o.neutron.remove(o.ctx, moved)) })
	o.do(o.neutron, http.MethodPut, moved, object{"floatingip": object{"port_id": theirs}})

	_, err = client.Instances.Ensure(ctx, spec)
	require.NoError(t, err)
	require.NoError(t, client.Instances.Delete(ctx, spec.Name))
	require.Equal(t, theirs, o.floatingIP(held[0].ID).PortID)
	require.Empty(t, o.partsOf(client.Owner()))
}

func TestIntegrationADataVolumeBesideAnImageAndBeforeCreate(t *testing.T) {
	t.Parallel()
	config := labConfig()
	config.Servers = &ServerConfig{BeforeCreate: everyServerOption}
	client, o := labClientWith(t, config)
	spec := bastion()
	spec.Template.Disks = []provider.Disk{{SizeGB: 1}}
	in, err := client.Instances.Ensure(t.Context(), spec)
	require.NoError(t, err)
	s, err := get[struct {
		Description string       `json:"description"`
		Hostname    string       `json:"OS-EXT-SRV-ATTR:hostname"`
		Volumes     []identified `json:"os-extended-volumes:volumes_attached"`
	}](o.ctx, o.nova.atMicroversion(hostnameMicroversion), "servers", in.Status.ID, "server")
	require.NoError(t, err)
	require.Equal(t, "a jump host", s.Description)
	require.Equal(t, "host-bastion", s.Hostname)
	require.Len(t, s.Volumes, 2)
}
