package gce_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

func TestConformance(t *testing.T) { providertest.Run(t, emulated(t, true)) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, emulated(t, false)) }
func TestModel(t *testing.T)       { providertest.RunModel(t, emulated(t, false)) }
func TestCost(t *testing.T)        { providertest.RunCost(t, emulated(t, false)) }
func BenchmarkFleet(b *testing.B)  { providertest.Benchmark(b, emulated(b, false)) }

// emulated returns the harness for the emulator. If strict, it validates every
// request, and gives lists pages of two.
func emulated(tb testing.TB, strict bool) providertest.Harness {
	if strict {
		must(discovery())(tb)
	}
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		config := gketest.Config{Delays: gketest.Delays{Operation: 500 * time.Millisecond, Boot: setup.BootTime, Shutdown: time.Second}}
		if setup.BootTime == 0 {
			config.Delays.Boot = 2 * time.Second
		}
		if setup.Instant {
			config.Delays = gketest.Delays{Operation: 1, Boot: 1, Shutdown: 1}
		}
		var emulator *gketest.Cloud
		if strict {
			config.PageSize = 2
			emulator = newEmulator(tb, config)
		} else {
			emulator = gketest.New(config)
		}
		emulator.SetCapacity("", "n2-standard-8", 0)

		cloud := byHand(newConsole(tb, project, region, emulator.OutsideOptions()...), "private-subnet", zoneA, zoneB)
		cloud.Connect = func(link *providertest.Link) (provider.Provider, error) { return connect(link.Transport(emulator)) }
		cloud.Unschedulable = new(cloud.Template)
		cloud.Unschedulable.MachineType = "n2-standard-8"
		cloud.Inventory = func(string) (parts []providertest.Part) {
			// The log would otherwise hold every request of a sweep or a benchmark.
			take(tb, emulator)
			for _, r := range emulator.Inventory() {
				parts = append(parts, providertest.Part{Kind: r.Collection, ID: fmt.Sprint(r.Name, " ", r.ID)})
			}
			return parts
		}
		cloud.ExhaustQuota = func() func() {
			emulator.SetQuota(gketest.QuotaInstances, 0)
			return func() { emulator.SetQuota(gketest.QuotaInstances, -1) }
		}
		cloud.HideZone = func(zone string) func() {
			emulator.SetUnreachable(zone, true)
			return func() { emulator.SetUnreachable(zone, false) }
		}
		cloud.ReserveAddress = func() string {
			return newConsole(tb, project, region, emulator.OutsideOptions()...).reserve(&compute.Address{Name: "borrowed"})
		}
		cloud.RepointImage = func() { emulator.PublishImage("debian-cloud", "debian-12", "debian-12-bookworm-v20260201") }
		return cloud
	}}
}

// byHand is the part of a harness that needs only the API, and so serves a real project too.
func byHand(c *console, subnet string, zones ...string) providertest.Cloud {
	deleteRule := func(lb provider.LoadBalancer) {
		c.done(c.ForwardingRules.Delete(c.project, c.region, lb.Status.Listeners[0].ID).Do())
	}
	return providertest.Cloud{
		Template:       provider.Template{MachineType: "e2-small", Image: "debian-12", Subnet: subnet},
		NextTemplate:   provider.Template{MachineType: "e2-medium", Image: "debian-12", Subnet: subnet},
		Zones:          zones,
		LoadBalancer:   provider.LoadBalancerSpec{Subnet: subnet},
		Inventory:      func(owner string) []providertest.Part { return c.inventory(owner, zones) },
		CreateInstance: func(name string) string { return c.machine(name, zones[0], c.nic(subnet)) },
		DeleteInstance: func(in provider.Instance) {
			c.done(c.Instances.Delete(c.project, in.Status.Zone, in.Spec.Name).Do())
		},
		DamageLoadBalancer: deleteRule,
		DeleteLoadBalancer: func(lb provider.LoadBalancer) {
			deleteRule(lb)
			c.done(c.RegionBackendServices.Delete(c.project, c.region, lb.Spec.Name).Do())
		},
	}
}

// inventory lists what bears an owner's mark, by asking the API.
func (c *console) inventory(owner string, zones []string) (parts []providertest.Part) {
	list := func(kind string, call func(filter string) (any, error)) {
		filter := `description eq '.*"owner":"` + owner + `".*'`
		if kind == "instances" || kind == "disks" {
			filter = "labels.muster-owner = " + owner
		}
		// Every kind of list has this much in common, and a case has less than a page of each.
		var page struct{ Items []struct{ ID string } }
		require.NoError(c.tb, json.Unmarshal(must(json.Marshal(must(call(filter))(c.tb)))(c.tb), &page))
		for _, item := range page.Items {
			parts = append(parts, providertest.Part{Kind: kind, ID: item.ID})
		}
	}
	p, r := c.project, c.region
	for _, z := range zones {
		list("instances", func(f string) (any, error) { return c.Instances.List(p, z).Filter(f).Do() })
		list("disks", func(f string) (any, error) { return c.Disks.List(p, z).Filter(f).Do() })
		list("instanceGroupManagers", func(f string) (any, error) { return c.InstanceGroupManagers.List(p, z).Filter(f).Do() })
		list("networkEndpointGroups", func(f string) (any, error) { return c.NetworkEndpointGroups.List(p, z).Filter(f).Do() })
	}
	list("instanceTemplates", func(f string) (any, error) { return c.RegionInstanceTemplates.List(p, r).Filter(f).Do() })
	list("addresses", func(f string) (any, error) { return c.Addresses.List(p, r).Filter(f).Do() })
	list("healthChecks", func(f string) (any, error) { return c.RegionHealthChecks.List(p, r).Filter(f).Do() })
	list("backendServices", func(f string) (any, error) { return c.RegionBackendServices.List(p, r).Filter(f).Do() })
	list("forwardingRules", func(f string) (any, error) { return c.ForwardingRules.List(p, r).Filter(f).Do() })
	list("firewalls", func(f string) (any, error) { return c.Firewalls.List(p).Filter(f).Do() })
	return parts
}

func TestEveryPartBearsTheOwnersMark(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.group(group(2, zoneA, zoneB))
		l.instance("vm", zoneA)
		spec := balancer(80)
		spec.Backends = &provider.Backends{NodeGroups: []string{"web"}, Instances: []string{"vm"}}
		l.balancer(spec)
		var all []providertest.Part
		for _, r := range l.cloud.Inventory() {
			// Compute makes and deletes these along with their managers.
			if r.Collection != "instanceGroups" {
				all = append(all, providertest.Part{Kind: r.Collection, ID: fmt.Sprint(r.ID)})
			}
		}
		assert.ElementsMatch(t, all, l.outside.inventory(owner, []string{zoneA, zoneB}))
	})
}
