package gce_test

import (
	"context"
	"encoding/json"
	"flag"
	"os"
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

var update = flag.Bool("update", false, "rewrite testdata/stored.json; only for a new format")

// TestStoredFormats pins the names, descriptions, labels and tags that the
// provider leaves in the cloud. A later version must still find and read them.
func TestStoredFormats(t *testing.T) {
	const fixture = "testdata/stored.json"
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		web := group(1, zoneA, zoneB)
		web.Bounds, web.Rollout = &provider.Bounds{Max: 5}, provider.Rollout{MaxSurge: new(2)}
		web.Template.UserData, web.Extensions = "#cloud-config\n", provider.Extend(gce.InstanceExtension{Tags: []string{"http"}})
		member := l.group(web, provider.InSet("site")).Status.Members[0].Name
		l.instance("bastion", zoneA)
		must(l.Instances.Label(l.ctx, "bastion", map[string]string{"added": "yes"}))(t)
		front := balancer(80)
		front.Description, front.Backends = "the site", &provider.Backends{NodeGroups: []string{"web"}, Instances: []string{"bastion"}}
		front.Listeners = append(front.Listeners, provider.Listener{Port: 443, HealthCheck: &provider.HealthCheck{Path: "/ready"}})
		l.balancer(front)

		type entry struct {
			Description json.RawMessage   `json:"description,omitempty"`
			Labels      map[string]string `json:"labels,omitempty"`
			Tags        []string          `json:"tags,omitempty"`
			Written     json.RawMessage   `json:"written,omitempty"`
		}
		stored := map[string]entry{}
		for _, r := range l.cloud.Inventory() {
			e := entry{Labels: r.Labels}
			if json.Valid([]byte(r.Description)) {
				e.Description = json.RawMessage(r.Description)
			}
			if r.Collection == "instances" {
				vm := must(l.outside.Instances.Get(project, r.Location, r.Name).Do())(t)
				e.Tags = vm.Tags.Items
				for _, item := range vm.Metadata.Items {
					if item.Key == "muster-template" {
						e.Written = json.RawMessage(*item.Value)
					}
				}
			}
			// Compute chooses the end of a member's name.
			stored[strings.Replace(r.String(), member, member[:len(member)-4]+"xxxx", 1)] = e
		}
		got := must(json.MarshalIndent(stored, "", "  "))(t)
		if *update {
			require.NoError(t, os.WriteFile(fixture, append(got, '\n'), 0o600))
		}
		assert.JSONEq(t, string(must(os.ReadFile(fixture))(t)), string(got))
	})
}

// TestSecondFormat pins what only the second format holds.
func TestSecondFormat(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		web := group(0, zoneA)
		web.Template.Disks = []provider.Disk{{SizeGB: 20, Type: "pd-ssd", Keep: true}}
		l.group(web)
		must(l.Instances.Ensure(l.ctx, provider.InstanceSpec{Name: "db-1", Zone: zoneB, Template: web.Template}))(t)
		front := balancer(80)
		front.Listeners = append(front.Listeners, provider.Listener{Port: 443, HealthCheck: &provider.HealthCheck{}})
		front.OpenFirewall = true
		front.WarmUp = provider.Duration(10 * time.Minute)
		front.Drain = provider.Duration(20 * time.Second)
		front.Backends = &provider.Backends{Instances: []string{"db-1"}}
		ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
		defer cancel()
		require.ErrorIs(t, errorOf(l.LoadBalancers.Ensure(ctx, front)), context.DeadlineExceeded)

		stored := map[string]json.RawMessage{}
		for _, r := range l.cloud.Inventory() {
			if slices.Contains([]string{"backendServices", "healthChecks", "instanceGroupManagers", "instances"}, r.Collection) {
				stored[r.String()] = json.RawMessage(r.Description)
			}
		}
		got := must(json.MarshalIndent(stored, "", "  "))(t)
		if *update {
			require.NoError(t, os.WriteFile("testdata/stored-2.json", append(got, '\n'), 0o600))
		}
		assert.JSONEq(t, string(must(os.ReadFile("testdata/stored-2.json"))(t)), string(got))
		assert.Equal(t, front.Backends, must(l.LoadBalancers.Get(l.ctx, "front"))(t).Spec.Backends)

		// Without the new fields, the first release can read both again.
		l.group(group(0, zoneA))
		l.balancer(balancer(80))
		must(l.LoadBalancers.SetBackends(l.ctx, "front", *front.Backends))(t)
		assert.Contains(t, l.outside.manager(zoneA, "web").Description, `"muster":1`)
		assert.Contains(t, l.outside.service("front").Description, `"muster":1`)
	})
}

func (l *lab) describeManager(description string) {
	l.outside.done(l.outside.InstanceGroupManagers.Patch(project, zoneA, "web",
		&compute.InstanceGroupManager{Fingerprint: l.outside.manager(zoneA, "web").Fingerprint, Description: description}).Do())
}

func TestStoredWorkInProgressIsFinished(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		names := memberNames(l.group(group(3, zoneA)))
		record := strings.NewReplacer("STEM", names[0][:9], "LEAVING", names[0][9:], "REPLACING", names[1][9:],
			"HASH", must(l.Instances.GetByName(l.ctx, names[0]))(t).Status.Membership.TemplateHash,
		).Replace(`{"muster":1,"owner":"cluster-a","nodeGroup":"web","revision":7,"home":"us-central1-a","template":"HASH",` +
			`"sizes":{"us-central1-a":2},"pinned":true,"leaving":{"STEM":"LEAVING"},"replacing":{"STEM":"gone REPLACING"}}`)
		l.describeManager(record)

		left := memberNames(must(l.NodeGroups.Reconcile(l.ctx, "web"))(t))
		require.Len(t, left, 2)
		assert.Equal(t, names[2], left[0])
		assert.NotContains(t, names, left[1])

		l.describeManager(strings.Replace(record, `"pinned"`, `"deleting"`, 1))
		assert.Equal(t, provider.StateDeleting, must(l.NodeGroups.Get(l.ctx, "web"))(t).Status.State)
	})
}

func TestRecordsThatCannotBeReadAreLeftAlone(t *testing.T) {
	for name, tt := range map[string]struct {
		from, to string
		code     provider.Code
	}{
		"a newer format":  {`"muster":1`, `"muster":3`, provider.ErrUnsupported},
		"a damaged field": {`}`, `,"revision":"one","network":1}`, provider.ErrFailed},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				l.group(group(1, zoneA))
				l.balancer(balancer(80))
				service := l.outside.service("front")
				l.describeManager(strings.Replace(l.outside.manager(zoneA, "web").Description, tt.from, tt.to, 1))
				l.outside.done(l.outside.RegionBackendServices.Patch(project, region, "front",
					&compute.BackendService{Fingerprint: service.Fingerprint, Description: strings.Replace(service.Description, tt.from, tt.to, 1)}).Do())

				l.refuses(tt.code, "", func() error { return errorOf(l.NodeGroups.Ensure(l.ctx, group(2))) })
				l.refuses(tt.code, "", func() error { return l.NodeGroups.Delete(l.ctx, "web") })
				l.refuses(tt.code, "", func() error { return l.LoadBalancers.Delete(l.ctx, "front") })
				assert.Empty(t, must(l.Orphans(l.ctx))(t))
			})
		})
	}
}

func TestALoadBalancerThatCannotBeReadHoldsUpOnlyItsOwnGroups(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(1, zoneA))
		l.balancer(checkedBalancer())
		l.patchService("front", &compute.BackendService{Description: strings.Replace(l.outside.service("front").Description, `"muster":1`, `"muster":3`, 1)})

		other := group(1, zoneA)
		other.Name = "other"
		l.group(other)
		require.NoError(t, l.NodeGroups.Delete(l.ctx, "other"))
		assert.ErrorIs(t, errorOf(l.NodeGroups.Ensure(l.ctx, group(0))), provider.ErrUnsupported)
		assert.Len(t, l.names("instances"), 1)
	})
}
