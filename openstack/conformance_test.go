package openstack

import (
	"flag"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

var thorough = flag.Bool("thorough", false, "also run the fault sweep on machines with ports, floating IPs and volumes")

// suiteCloud is the part of a case's cloud that is the same on the emulator and on the lab.
func suiteCloud(tb testing.TB, config Config, outside func() *outsider) providertest.Cloud {
	medium, unschedulable := small(), small()
	medium.MachineType, unschedulable.MachineType = "medium", "unschedulable"
	return providertest.Cloud{
		Connect: func(link *providertest.Link) (provider.Provider, error) {
			linked := config
			linked.Transport = link.Transport(config.Transport)
			return New(tb.Context(), linked)
		},
		Template: small(), NextTemplate: medium, Unschedulable: &unschedulable,
		Zones:        []string{"az1", "az2"},
		LoadBalancer: provider.LoadBalancerSpec{Network: "private"},
		CreateInstance: func(name string) string {
			return "openstack:///" + outside().createServer(name)
		},
		DeleteInstance: func(in provider.Instance) {
			o := outside()
			o.destroy(o.nova, "servers", in.Status.ID, "")
		},
		DamageLoadBalancer: func(lb provider.LoadBalancer) {
			o := outside()
			o.do(o.octavia, http.MethodDelete, route("lbaas/listeners", lb.Status.Listeners[0].ID), nil)
			o.settle(lb.Status.ID)
		},
		DeleteLoadBalancer: func(lb provider.LoadBalancer) {
			o := outside()
			o.destroy(o.octavia, "lbaas/loadbalancers", lb.Status.ID, "?cascade=true")
		},
	}
}

func emulated() providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		return emulatedCloud(tb, setup, openstacktest.Config{})
	}}
}

func emulatedCloud(tb testing.TB, setup providertest.Setup, settings openstacktest.Config) providertest.Cloud {
	settings.Delays = openstacktest.Delays{ServerBuild: setup.BootTime, LBCreate: 1500 * time.Millisecond, LBChange: 500 * time.Millisecond}
	settings.Quotas = map[openstacktest.Kind]int{
		openstacktest.KindServer: -1, openstacktest.KindCore: -1, openstacktest.KindRAM: -1, openstacktest.KindPort: -1,
	}
	if setup.Instant {
		settings.Delays = openstacktest.Delays{ServerBuild: 1, ServerPower: 1, ServerDelete: 1, LBCreate: 1, LBChange: 1}
	}
	emulator := openstacktest.New(settings)
	config := configFor(emulator, openstacktest.Demo)
	outside := sync.OnceValue(func() *outsider { return newOutsider(tb, config) })
	cloud := suiteCloud(tb, config, outside)
	if setup.Instant {
		// Ten thousand machines need more addresses than the network "private" has.
		cloud.Template.Network, cloud.NextTemplate.Network = "secondary", "secondary"
	}
	cloud.Secrets = []string{config.Auth.Password}
	cloud.Inventory = func(string) (parts []providertest.Part) {
		for _, r := range emulator.Inventory() {
			parts = append(parts, providertest.Part{Kind: string(r.Kind), ID: r.ID})
		}
		return parts
	}
	cloud.ExhaustQuota = func() func() {
		emulator.SetQuota(openstacktest.Demo, openstacktest.KindServer, 0)
		return func() { emulator.SetQuota(openstacktest.Demo, openstacktest.KindServer, -1) }
	}
	cloud.ReserveAddress = func() string { return outside().reserveAddress().Address.String() }
	cloud.RepointImage = func() { emulator.RepointImage("tiny") }
	cloud.HideZone = emulator.HideCell
	return cloud
}

// withParts gives each machine a port and a floating IP of its own, on a cloud with short pages.
func withParts() providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		cloud := emulatedCloud(tb, setup, openstacktest.Config{PageSize: 3})
		for _, t := range []*provider.Template{&cloud.Template, &cloud.NextTemplate, cloud.Unschedulable} {
			t.Network, t.Subnet, t.PublicIP = "dualstack", "dualstack-subnet", true
		}
		cloud.LoadBalancer.Network, cloud.CreateInstance = "dualstack", nil
		return cloud
	}}
}

// withVolumes gives each machine a boot volume and a data volume.
func withVolumes() providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		if strings.HasSuffix(tb.Name(), "the_record_is_lost") {
			tb.Skip("the volumes of members that had no server yet become orphans: see TestVolumesOfALostRecordAreOrphans")
		}
		cloud := emulatedCloud(tb, setup, openstacktest.Config{})
		for _, t := range []*provider.Template{&cloud.Template, &cloud.NextTemplate, cloud.Unschedulable} {
			t.DiskGB, t.Disks = 10, []provider.Disk{{SizeGB: 1, Type: "ssd"}}
		}
		cloud.CreateInstance = nil
		return cloud
	}}
}

func TestConformanceWithVolumes(t *testing.T) { providertest.Run(t, withVolumes()) }

func TestFaultsWithVolumes(t *testing.T) {
	if !*thorough {
		t.Skip("is slow: pass -thorough")
	}
	providertest.RunFaults(t, withVolumes())
}

func TestConformanceWithPortsAndFloatingIPs(t *testing.T) { providertest.Run(t, withParts()) }

func TestFaultsWithPortsAndFloatingIPs(t *testing.T) {
	if !*thorough {
		t.Skip("takes 15 s: pass -thorough")
	}
	providertest.RunFaults(t, withParts())
}

func TestConformance(t *testing.T) { providertest.Run(t, emulated()) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, emulated()) }
func TestModel(t *testing.T)       { providertest.RunModel(t, emulated()) }
func TestCost(t *testing.T)        { providertest.RunCost(t, emulated()) }

func BenchmarkFleet(b *testing.B) { providertest.Benchmark(b, emulated()) }
