//go:build integration

package openstack

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/openstack/internal/credentials"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
	"github.com/muster/muster/provider/providertest"
)

// labPatience allows for the other packages' tests, which queue for the lab's one Neutron worker too.
const labPatience = 15 * time.Minute

// labConfig keeps no connection open, so that none outlives the tests.
func labConfig() Config {
	return Config{Cloud: "lab", Transport: &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: 2 * time.Minute}}
}

// partsOf lists what bears an owner's mark. Nova's own ports and Octavia's parts cannot outlive what they belong to.
func (o *outsider) partsOf(owner string) (parts []providertest.Part) {
	type item struct {
		identified
		Tags        tags
		Description string
	}
	mark := tagOwner + owner
	for _, c := range []struct {
		service         service
		collection, key string
		filter          url.Values
	}{
		{o.nova, "servers/detail", "servers", url.Values{"tags": {mark}}},
		{o.octavia, "lbaas/loadbalancers", "loadbalancers", url.Values{"tags": {mark}}},
		{o.octavia, "lbaas/listeners", "listeners", url.Values{"tags": {mark}}},
		{o.octavia, "lbaas/pools", "pools", url.Values{"tags": {mark}}},
		{o.neutron, "floatingips", "floatingips", url.Values{"fields": {"id", "description"}}},
		{o.neutron, "ports", "ports", url.Values{"fields": {"id", "description"}}},
		{o.neutron, "security-groups", "security_groups", url.Values{"fields": {"id", "description"}}},
		{o.glance, "images", "images", url.Values{"os_hidden": {"true"}, "tag": {mark}}},
	} {
		items, err := list(o.ctx, c.service, c.collection, c.key, c.filter, func(i *item) bool {
			return i.Tags.hasAll(tags{mark}) || strings.HasPrefix(i.Description, mark+" ")
		})
		require.NoError(o.tb, err)
		for _, i := range items {
			parts = append(parts, providertest.Part{Kind: c.key, ID: i.ID})
		}
	}
	for _, g := range o.serverGroupsOf(owner) {
		parts = append(parts, providertest.Part{Kind: "server_groups", ID: g.ID})
	}
	if o.cinder.available() {
		for _, v := range o.volumes(owner) {
			parts = append(parts, providertest.Part{Kind: "volumes", ID: v.ID})
		}
	}
	return parts
}

// lend creates something that is removed when the test ends.
func (o *outsider) lend(s service, collection, key string, body object) string {
	id := o.create(s, collection, key, body)
	o.tb.Cleanup(func() { require.NoError(o.tb, s.remove(o.ctx, route(collection, id))) })
	return id
}

// shortCases build one of each kind, and otherwise little.
var shortCases = regexp.MustCompile(`a_second_Ensure_writes_nothing|Unknown_is_not_absent|Done_means_done|Nothing_silent`)

func TestIntegrationConformance(t *testing.T) {
	creds, err := credentials.Load("lab")
	require.NoError(t, err, "this test needs hack/openstack-lab")
	providertest.Run(t, providertest.Harness{RealTime: true, Timeout: labPatience, NewCloud: func(tb testing.TB, _ providertest.Setup) providertest.Cloud {
		if testing.Short() && !shortCases.MatchString(tb.Name()) {
			tb.Skip("not under -short")
		}
		outside := sync.OnceValue(func() *outsider { return newOutsider(tb, labConfig()) })
		cloud := suiteCloud(tb, labConfig(), outside)
		cloud.Secrets = []string{creds.Auth.Password}
		cloud.Inventory = func(owner string) []providertest.Part { return outside().partsOf(owner) }
		cloud.ReserveAddress = func() string {
			o := outside()
			f := o.reserveAddress()
			tb.Cleanup(func() { require.NoError(tb, o.neutron.remove(o.ctx, route("floatingips", f.ID))) })
			return f.Address.String()
		}
		return cloud
	}})
}

// labClient has an owner of its own, and checks at the end that nothing of that owner's is left.
func labClient(t *testing.T) (*provider.Client, *outsider) {
	return labClientWith(t, labConfig())
}

func labClientWith(t *testing.T, config Config) (*provider.Client, *outsider) {
	o := newOutsider(t, labConfig())
	p, err := New(t.Context(), config)
	require.NoError(t, err)
	client, err := provider.NewClient(p, provider.Options{Owner: "openstack-" + strings.ToLower(rand.Text()[:8]), ProgressDeadline: labPatience})
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := apply.TearDown(o.ctx, client, apply.Options{})
		require.NoError(t, err)
		require.Empty(t, o.partsOf(client.Owner()))
	})
	return client, o
}

func TestIntegrationTheImageStoreKeepsRecordsOfAnySize(t *testing.T) {
	t.Parallel()
	client, o := labClient(t)
	checkStore(t, o, client.Owner())
}

func TestIntegrationEachPartChangesInPlace(t *testing.T) {
	t.Parallel()
	admin := newOutsider(t, Config{Cloud: "lab-admin", Transport: labConfig().Transport})
	flavor := "openstack-" + strings.ToLower(rand.Text()[:8])
	profile := admin.lend(admin.octavia, "lbaas/flavorprofiles", "flavorprofile", object{
		"name": flavor, "provider_name": "amphora", "flavor_data": `{"loadbalancer_topology": "SINGLE"}`,
	})
	admin.lend(admin.octavia, "lbaas/flavors", "flavor", object{"name": flavor, "flavor_profile_id": profile})

	client, _ := labClient(t)
	ctx := t.Context()
	_, err := client.NodeGroups.Ensure(ctx, groupSpec("web", 1))
	require.NoError(t, err)
	spec := checkedBalancer(80)
	spec.Extensions = provider.Extend(LoadBalancerExtension{Flavor: flavor})
	_, err = client.LoadBalancers.Ensure(ctx, spec)
	require.NoError(t, err)
	for _, c := range inPlaceChanges() {
		c.edit(&spec)
		lb, err := client.LoadBalancers.Ensure(ctx, spec)
		require.NoError(t, err, c.name)
		requireServing(t, spec, lb, 1)
		plan, err := client.LoadBalancers.Plan(ctx, spec)
		require.NoError(t, err, c.name)
		require.Equal(t, provider.ActionNone, plan.Action, "%s: %+v", c.name, plan.Change)
		require.Equal(t, lb, plan.Current, "%s: a new read differs from the result", c.name)
	}
}

func TestIntegrationAServerWithItsOwnPortAndAPublicIP(t *testing.T) {
	t.Parallel()
	o, name := newOutsider(t, labConfig()), "openstack-"+strings.ToLower(rand.Text()[:8])
	prepare := func(s service, collection, key string, body object) string {
		body["name"] = cmp.Or(body["name"], any(name))
		return o.lend(s, collection, key, body)
	}
	network := prepare(o.neutron, "networks", "network", object{})
	prepare(o.neutron, "subnets", "subnet", object{"network_id": network, "ip_version": 4, "cidr": "10.7.0.0/24", "name": "first"})
	prepare(o.neutron, "subnets", "subnet", object{"network_id": network, "ip_version": 6, "cidr": "fd00:7::/64", "name": "second"})
	guard := prepare(o.neutron, "security-groups", "security_group", object{})
	prepare(o.nova, "os-server-groups", "server_group", object{"policies": []string{"soft-anti-affinity"}})
	client, _ := labClient(t)
	ctx := t.Context()

	spec := publicBastion()
	spec.Name, spec.Template.UserData, spec.Template.Labels = name+".a_b", "#cloud-config\n", map[string]string{"a b": "é"}
	spec.Template.Placement = &provider.Placement{Policy: name}
	spec.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: name, Subnet: "second"}}
	spec.Extensions = provider.Extend(InstanceExtension{SecurityGroups: []string{"default"}, ConfigDrive: true})
	in, err := client.Instances.Ensure(ctx, spec)
	require.NoError(t, err)
	require.Len(t, in.Status.Addresses, 3)
	for i, within := range []string{"10.0.0.0/20", "198.18.0.0/20", "fd00:7::/64"} {
		require.True(t, netip.MustParsePrefix(within).Contains(in.Status.Addresses[i].IP), "%v", in.Status.Addresses)
	}

	spec.Template.Labels, spec.Extensions = nil, provider.Extend(InstanceExtension{SecurityGroups: []string{guard}})
	in, err = client.Instances.Ensure(ctx, spec)
	require.NoError(t, err)
	require.Empty(t, in.Status.Labels)
	_, err = client.Instances.Label(ctx, spec.Name, map[string]string{"cluster": "a/b, c"})
	require.NoError(t, err)
	for _, p := range o.ports(in.Status.ID) {
		require.Equal(t, []string{guard}, p.SecurityGroups)
		require.Equal(t, tags{"cluster=a/b, c"}, p.Tags)
	}
	plan, err := client.Instances.Plan(ctx, spec)
	require.NoError(t, err)
	require.Equal(t, provider.ActionNone, plan.Action, "%+v", plan.Change)
	orphans, err := client.Orphans(ctx)
	require.NoError(t, err)
	require.Empty(t, orphans)

	medium, err := client.MachineType(ctx, provider.MachineTypeRequest{Name: "medium"})
	require.NoError(t, err)
	require.Equal(t, &provider.MachineType{Name: "medium", CPUs: 2, MemoryMiB: 2048, DiskGB: 10}, medium)
	spec.Name, spec.Template.Image = "refused", "in:tiny"
	_, err = client.Instances.Plan(ctx, spec)
	requireField(t, err, provider.ErrInvalid, "template.image")
}
