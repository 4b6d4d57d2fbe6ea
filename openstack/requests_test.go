package openstack

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

func checkedBalancer(ports ...int) provider.LoadBalancerSpec {
	spec := balancerSpec("web", ports...)
	for i := range spec.Listeners {
		spec.Listeners[i].HealthCheck = &provider.HealthCheck{}
	}
	spec.Backends = &provider.Backends{NodeGroups: []string{"web"}}
	return spec
}

// Each step is a new process, as with the fleet command. The delays are the lab's, where 20 servers
// take about 30 s to build and 10 s to go, and 10 take half as long.
func TestRequestsOfAFleetFromNewProcesses(t *testing.T) {
	run := func(queue func(*apply.Set, ...apply.Resource)) func(*world) {
		return func(w *world) {
			group, set := groupSpec("web", 20), apply.NewSet(apply.Options{})
			group.Template.Subnet = "private-subnet"
			queue(set, apply.NodeGroup(w.Client, group), apply.LoadBalancer(w.Client, checkedBalancer(80, 443)))
			_, err := set.Run(w.ctx)
			require.NoError(w, err)
		}
	}
	create := run((*apply.Set).Apply)
	for i, step := range []struct {
		name             string
		do               func(*world)
		build, takes     time.Duration
		requests, leaves int
	}{
		{name: "create", do: create, build: 30 * time.Second, takes: 38 * time.Second, requests: 105, leaves: 20},
		{name: "no change", do: create, requests: 14, leaves: 20},
		// The servers may be noticed a fifth late, and each of the two pools takes two polls.
		{name: "scale to 30", build: 15 * time.Second, takes: 18*time.Second + 4*900*time.Millisecond, requests: 47, leaves: 30, do: func(w *world) {
			_, err := w.NodeGroups.Resize(w.ctx, "web", provider.Resize{Size: 30})
			require.NoError(w, err)
		}},
		{name: "destroy", do: run((*apply.Set).Delete), takes: 15 * time.Second, requests: 79},
	} {
		t.Run(step.name, func(t *testing.T) {
			inWorld(t, openstacktest.Config{Delays: openstacktest.Delays{ServerBuild: step.build, ServerDelete: 10 * time.Second}}, func(w *world) {
				if i > 0 {
					create(w)
				}
				start := time.Now()
				made := w.during(func() { w.restart(); step.do(w) })
				w.Logf("%d requests in %v", len(made), time.Since(start))
				assert.LessOrEqual(w, len(made), step.requests, "%q", made.outline())
				assert.LessOrEqual(w, time.Since(start), step.takes)
				assert.Equal(w, step.leaves, w.count(openstacktest.KindServer))
				assert.Equal(w, 2*step.leaves, w.count(openstacktest.KindMember))
			})
		})
	}
}

func TestRequestsOfAGroupThatNeedsNothing(t *testing.T) {
	for _, c := range []struct {
		name     string
		size     int
		edit     func(*provider.Template)
		pageSize int
		want     []string
	}{
		{name: "one member", size: 1, want: []string{"GET images", "GET detail"}},
		{name: "a hundred", size: 100, want: []string{"GET images", "GET detail"}},
		{name: "three pages", size: 25, pageSize: 10, want: []string{"GET images", "GET detail", "GET detail", "GET detail"}},
		{name: "public IPs", size: 10, edit: func(t *provider.Template) { t.PublicIP = true }, want: []string{"GET images", "GET detail"}},
		{
			name: "ports of its own", size: 10, edit: func(t *provider.Template) { t.Network, t.Subnet = "dualstack", "dualstack-subnet" },
			want: []string{"GET images", "GET detail", "GET ports"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, openstacktest.Config{PageSize: c.pageSize}, func(w *world) {
				spec := groupSpec("web", c.size)
				if c.edit != nil {
					c.edit(&spec.Template)
				}
				w.group(spec)
				time.Sleep(time.Minute)
				assert.Equal(w, c.want, w.during(func() { w.group(spec) }).outline())
			})
		})
	}
}

func TestRequestsOfALoadBalancerThatNeedsNothing(t *testing.T) {
	for _, ports := range [][]int{{80}, {80, 81, 82, 83, 84}} {
		t.Run(fmt.Sprint(len(ports), " pools"), func(t *testing.T) {
			inWorld(t, openstacktest.Config{}, func(w *world) {
				w.group(groupSpec("web", 3))
				spec := checkedBalancer(ports...)
				spec.Internal = false
				w.balancer(spec)
				time.Sleep(time.Minute)

				// The last two read its backends.
				want := []string{"GET loadbalancers", "GET listeners", "GET pools", "GET healthmonitors", "GET floatingips", "GET images", "GET detail"}
				for range ports {
					want = append(want, "GET members")
				}
				assert.ElementsMatch(w, want, w.during(func() { w.balancer(spec) }).outline())

				// A process that has not seen the load balancer checks all its pools at once.
				w.restart()
				assert.Equal(w, []string{"GET images", "GET detail", "GET loadbalancers", "GET loadbalancers", "GET status"},
					w.during(func() { w.group(groupSpec("web", 3)) }).outline())
			})
		})
	}
}
