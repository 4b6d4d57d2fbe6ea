package gce_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/gke/internal/httplog"
	"github.com/muster/muster/provider"
)

// These tests feed replies that Compute Engine really sent to the provider's reads.

func recorded(t *testing.T, name string, fill ...string) string {
	return httplog.LoadBody(t, name, append(fill, "cloud-custodian", project)...)
}

// items returns the JSON of a recorded list's items.
func items(t *testing.T, list string) string {
	var page struct{ Items json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(list), &page))
	return string(page.Items)
}

// replaying answers the reads whose paths end in a key with its value, and leaves the rest to the emulator.
func (l *lab) replaying(replies map[string]string) *provider.Client {
	return l.client(roundTripper(func(r *http.Request) (*http.Response, error) {
		for suffix, reply := range replies {
			if strings.HasSuffix(r.URL.Path, suffix) {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}, nil
			}
		}
		return l.cloud.RoundTrip(r)
	}), provider.Options{})
}

func TestRecordedInstances(t *testing.T) {
	running, stopping := recorded(t, "gce-instances-aggregated.json"), items(t, recorded(t, "gce-instances-list-after-stop.json"))
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		client := l.replaying(map[string]string{"/aggregated/instances": running, "/instances/instance-1": strings.Trim(stopping, "[]")})
		in := must(client.Instances.GetByName(l.ctx, "instance-1"))(t)
		assert.Equal(t, provider.InstanceSpec{Name: "instance-1", Zone: zoneC, Template: provider.Template{
			MachineType: "n1-standard-1", Network: "default", Subnet: "default", PublicIP: true,
		}, Extensions: in.Spec.Extensions}, in.Spec)
		var extension gce.InstanceExtension
		require.NoError(t, in.Spec.Extensions.Decode(&extension))
		assert.Equal(t, []string{"http-server", "https-server"}, extension.Tags)
		assert.Len(t, extension.Scopes, 6)
		assert.Empty(t, extension.Metadata)
		assert.Equal(t, provider.InstanceStatus{
			ID: "6624228363236670454", ProviderID: "gce://" + project + "/" + zoneC + "/instance-1", State: provider.StateRunning,
			Zone: zoneC, Region: region, MachineType: "n1-standard-1", CreatedAt: time.Date(2018, 8, 3, 12, 5, 46, 403e6, time.UTC),
			Addresses: []provider.Address{
				{Type: provider.AddressInternal, IP: netip.MustParseAddr("10.128.0.2"), Network: "default"},
				{Type: provider.AddressExternal, IP: netip.MustParseAddr("35.202.43.203"), Network: "default"},
			},
		}, in.Status)
		assert.Empty(t, must(client.Instances.List(l.ctx))(t), "a reply that ignores the filter makes nothing ours")
		assert.Equal(t, provider.StateStopping, must(client.Instances.Get(l.ctx, in.Status.ProviderID))(t).Status.State)
	})
}

func TestRecordedManager(t *testing.T) {
	managers := items(t, recorded(t, "gce-mig-list.json", "instance-template-1", "theirs"))
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.foreignTemplate("default")
		client := l.replaying(map[string]string{
			"/aggregated/instanceGroupManagers": `{"items":{"zones/` + zoneA + `":{"instanceGroupManagers":` + managers + `}}}`,
			"/listManagedInstances":             "{}",
		})
		assert.ErrorIs(t, errorOf(client.NodeGroups.Get(l.ctx, "instance-group-2")), provider.ErrNotOwned)
		g := must(client.NodeGroups.Get(l.ctx, "instance-group-2", provider.IncludeUnowned()))(t)
		assert.Equal(t, []string{zoneA}, g.Spec.Zones)
		assert.Equal(t, "e2-medium", g.Spec.Template.MachineType)
		assert.Equal(t, 1, g.Status.TargetSize)
		assert.Equal(t, provider.StatePending, g.Status.State)
	})
}

func TestRecordedLoadBalancers(t *testing.T) {
	const name = "custodian-load-balancer-tcp"
	rule := recorded(t, "gce-internal-forwarding-rule.json")
	// The recorded service of a passthrough load balancer is lacking, so a proxy's stands in for it.
	var proxy string
	for _, e := range httplog.Load(t, "gce-regional-tcp-lb.log", "${projectId}", project, "computebackendservice-${uniqueId}", name) {
		if e.Method == http.MethodGet && e.Status == http.StatusOK && path.Base(e.URL) == name {
			proxy = e.Reply
		}
	}
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		list := func(service string) []provider.LoadBalancer {
			client := l.replaying(map[string]string{"/backendServices": `{"items":[` + service + `]}`, "/forwardingRules": `{"items":[` + rule + `]}`})
			return must(client.LoadBalancers.List(l.ctx, provider.IncludeUnowned()))(t)
		}
		assert.Empty(t, list(proxy))
		found := list(strings.Replace(proxy, "INTERNAL_MANAGED", "INTERNAL", 1))
		require.Len(t, found, 1)
		assert.Equal(t, provider.LoadBalancerSpec{
			Name: name, Network: "default", Subnet: "default", Internal: true, IPFamily: provider.IPv4, SessionAffinity: provider.SessionAffinityNone,
			Listeners: []provider.Listener{{Protocol: provider.TCP, Port: 80, BackendPort: 80}}, Backends: &provider.Backends{},
		}, found[0].Spec)
		assert.Equal(t, "10.128.0.34", found[0].Status.Address.String())
	})
}

// diagnosed returns one of gcpdiag's replies, moved to the emulator's project and region.
func diagnosed(t *testing.T, name string) string {
	return httplog.LoadText(t, "gcpdiag/"+name, "gcpdiag-gke1-aaaa", project, "gcpdiag-lb2-aaaa", project, "europe-west4", region)
}

func TestRecordedAggregatedManagers(t *testing.T) {
	managers := diagnosed(t, "gke1-compute-migs-aggregated.json")
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		client := l.replaying(map[string]string{"/aggregated/instanceGroupManagers": managers, "/listManagedInstances": "{}"})
		assert.Empty(t, must(client.NodeGroups.List(l.ctx))(t), "empty scopes are no outage, and nothing is ours")
		sizes := map[string]int{}
		for _, g := range must(client.NodeGroups.List(l.ctx, provider.IncludeUnowned()))(t) {
			assert.Equal(t, []string{zoneA}, g.Spec.Zones)
			sizes[g.Spec.Name] = g.Status.TargetSize
		}
		assert.Equal(t, map[string]int{"gke-gke1-default-pool-671518f6-grp": 1, "mig": 2, "gke-gke4-default-pool-4c934268-grp": 2}, sizes)
	})
}

func TestRecordedPassthroughService(t *testing.T) {
	var all compute.BackendServiceAggregatedList
	require.NoError(t, json.Unmarshal([]byte(diagnosed(t, "lb2-compute-aggregated-backendServices.json")), &all))
	service := all.Items["regions/"+region].BackendServices[0]
	endpointGroups := items(t, diagnosed(t, "lb2-compute-negs-europe-west4-b.json"))
	replies := map[string]string{
		"/backendServices":                  `{"items":[` + string(must(service.MarshalJSON())(t)) + `]}`,
		"/healthChecks":                     diagnosed(t, "lb2-regionHealthChecks-europe-west4.json"),
		"/aggregated/networkEndpointGroups": `{"items":{"zones/` + zoneB + `":{"networkEndpointGroups":` + endpointGroups + `}}}`,
		// These two were not recorded.
		"/forwardingRules":           `{"items":[{"name":"r","IPProtocol":"TCP","portRange":"80-80","backendService":"` + service.SelfLink + `"}]}`,
		"/neg1/listNetworkEndpoints": `{"items":[{"networkEndpoint":{"instance":"vm","ipAddress":"10.128.0.2"}}]}`,
	}
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		client := l.replaying(replies)
		lb := must(client.LoadBalancers.Get(l.ctx, "backend-service-2", provider.IncludeUnowned()))(t)
		assert.Equal(t, provider.LoadBalancerSpec{
			Name: "backend-service-2", IPFamily: provider.IPv4, SessionAffinity: provider.SessionAffinityNone,
			Listeners: []provider.Listener{{Protocol: provider.TCP, Port: 80, BackendPort: 80}},
		}, lb.Spec)
		assert.Equal(t, "4868168055250150809", lb.Status.ID)
		assert.Equal(t, []string{"vm"}, backendNames(lb))
		assert.Empty(t, must(client.Orphans(l.ctx))(t), "their health check and endpoint group are not ours")
	})
}

func TestRecordedOperationsOfOthersHoldUpNothing(t *testing.T) {
	for _, name := range []string{"gce5-global-operations.json", "gce6-global-operations.json"} {
		var all compute.OperationAggregatedList
		require.NoError(t, json.Unmarshal([]byte(diagnosed(t, name)), &all))
		var list compute.OperationList
		for _, scope := range all.Items {
			list.Items = append(list.Items, scope.Operations...)
		}
		require.NotEmpty(t, list.Items)
		for _, op := range list.Items {
			if op.Error != nil {
				assert.ErrorIs(t, gcp.Outcome(op), provider.ErrNotFound, op.Name)
			} else {
				assert.NoError(t, gcp.Outcome(op), op.Name)
			}
		}
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			// The operations include failed ones on an instance of this name.
			l.Client = l.replaying(map[string]string{"/operations": string(must(list.MarshalJSON())(t))})
			assert.Equal(t, provider.StateRunning, l.instance("start-and-stop-vm", zoneA).Status.State)
			assert.Equal(t, provider.StateRunning, must(l.LoadBalancers.Ensure(l.ctx, balancer(80)))(t).Status.State)
		})
	}
}
