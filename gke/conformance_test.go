package gke_test

import (
	"fmt"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

func TestConformance(t *testing.T) { providertest.Run(t, harness(t, true)) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, harness(t, false)) }
func TestModel(t *testing.T)       { providertest.RunModel(t, harness(t, false)) }
func TestCost(t *testing.T)        { providertest.RunCost(t, harness(t, false)) }
func BenchmarkFleet(b *testing.B)  { providertest.Benchmark(b, harness(b, false)) }

// harness runs the suite on the emulator. validate checks each request against Google's API definitions.
func harness(tb testing.TB, validate bool) providertest.Harness {
	config := gketest.Config{ClusterOperations: 100}
	if validate {
		var err error
		config.Discovery, err = discovery()
		require.NoError(tb, err)
	}
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		config := config
		config.Delays.Boot = setup.BootTime
		if setup.Instant {
			config.Delays = gketest.Delays{Operation: 1, Boot: 1, Shutdown: 1, PoolOperation: 1}
		}
		cloud := gketest.New(config)
		cloud.SetCapacity("", "n2-standard-8", 0)
		outside, err := compute.NewService(tb.Context(), cloud.OutsideOptions()...)
		require.NoError(tb, err)
		settled := func(_ *compute.Operation, err error) {
			require.NoError(tb, err)
			time.Sleep(time.Minute)
		}
		deleteRule := func(lb provider.LoadBalancer) {
			settled(outside.ForwardingRules.Delete(gketest.Project, gketest.Region, lb.Status.Listeners[0].ID).Do())
		}
		return providertest.Cloud{
			Connect: func(link *providertest.Link) (provider.Provider, error) {
				return gke.New(tb.Context(), configFor(link.Transport(cloud)))
			},
			Template:      provider.Template{MachineType: "e2-small"},
			NextTemplate:  provider.Template{MachineType: "e2-medium"},
			Unschedulable: &provider.Template{MachineType: "n2-standard-8"},
			Zones:         []string{zoneA, zoneB},
			Inventory: func(string) (parts []providertest.Part) {
				// Taken so that the log does not grow through a whole sweep.
				for _, r := range cloud.ResetRequests() {
					require.Empty(tb, r.Violation)
				}
				for _, r := range cloud.Inventory() {
					parts = append(parts, providertest.Part{Kind: r.Collection, ID: fmt.Sprint(r.Name, "#", r.ID)})
				}
				return parts
			},
			CreateInstance: func(name string) string {
				settled(outside.Instances.Insert(gketest.Project, zoneA, &compute.Instance{
					Name: name, MachineType: "zones/" + zoneA + "/machineTypes/e2-small", NetworkInterfaces: []*compute.NetworkInterface{{}},
					Disks: []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{
						SourceImage: "projects/cos-cloud/global/images/family/cos-stable",
					}}},
				}).Do())
				return "gce://" + path.Join(gketest.Project, zoneA, name)
			},
			DeleteInstance:     func(i provider.Instance) { require.NoError(tb, cloud.LoseInstance(i.Status.Zone, i.Spec.Name)) },
			DamageLoadBalancer: deleteRule,
			DeleteLoadBalancer: func(lb provider.LoadBalancer) {
				deleteRule(lb)
				settled(outside.RegionBackendServices.Delete(gketest.Project, gketest.Region, lb.Spec.Name).Do())
			},
			ReserveAddress: func() string {
				settled(outside.Addresses.Insert(gketest.Project, gketest.Region, &compute.Address{Name: "borrowed"}).Do())
				address, err := outside.Addresses.Get(gketest.Project, gketest.Region, "borrowed").Do()
				require.NoError(tb, err)
				return address.Address
			},
			HideZone: func(zone string) func() {
				cloud.SetUnreachable(zone, true)
				return func() { cloud.SetUnreachable(zone, false) }
			},
			ExhaustQuota: func() func() {
				cloud.SetQuota(gketest.QuotaInstances, 0)
				return func() { cloud.SetQuota(gketest.QuotaInstances, -1) }
			},
		}
	}}
}
