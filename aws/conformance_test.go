package aws

import (
	"flag"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

var thorough = flag.Bool("thorough", false, "also run the fault sweep with openFirewall, on a cloud that lags and has short pages")

func emulated(settings awstest.Config, balancer provider.LoadBalancerSpec) providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		settings := settings
		settings.Delays.Boot = setup.BootTime
		settings.Delays.Provision = 30 * time.Second
		settings.Delays.Release = 30 * time.Second
		if setup.Instant {
			settings = awstest.Config{NoLaunchLimit: true, Delays: awstest.Delays{Boot: 1, Shutdown: 1, Provision: 1, Release: 1, FirstCheck: 1}}
		}
		cloud := emulatedCloud(tb, awstest.New(settings), setup.Instant)
		cloud.LoadBalancer = balancer
		if balancer.Subnet == "" {
			cloud.ReserveAddress = nil // An address needs a load balancer in one subnet.
		}
		return cloud
	}}
}

func emulatedCloud(tb testing.TB, emulator *awstest.Cloud, instant bool) providertest.Cloud {
	outsider := elb.NewFromConfig(*emulator.AWSConfig())
	return providertest.Cloud{
		Connect: func(link *providertest.Link) (provider.Provider, error) {
			config := configFor(emulator)
			config.Transport = link.Transport(emulator)
			if instant {
				config.LaunchRate = 1e9
			}
			return New(tb.Context(), config)
		},
		Template:      small(),
		NextTemplate:  provider.Template{MachineType: "t3.medium", Image: awstest.Image},
		Unschedulable: &provider.Template{MachineType: "p4d.24xlarge", Image: awstest.Image},
		Zones:         []string{awstest.ZoneA, awstest.ZoneB},
		Secrets:       []string{awstest.SecretAccessKey},
		Inventory: func(string) (parts []providertest.Part) {
			for _, r := range emulator.Inventory() {
				parts = append(parts, providertest.Part(r))
			}
			return parts
		},
		CreateInstance: func(name string) string { return providerID(awstest.ZoneA, emulator.AddInstance(name)) },
		DeleteInstance: func(in provider.Instance) { emulator.Terminate(in.Status.ID, "") },
		DamageLoadBalancer: func(lb provider.LoadBalancer) {
			must(outsider.DeleteListener(tb.Context(), &elb.DeleteListenerInput{ListenerArn: &lb.Status.Listeners[0].ID}))(tb)
		},
		DeleteLoadBalancer: func(lb provider.LoadBalancer) {
			must(outsider.DeleteLoadBalancer(tb.Context(), &elb.DeleteLoadBalancerInput{LoadBalancerArn: &lb.Status.ID}))(tb)
		},
		ExhaustQuota: func() func() {
			emulator.SetQuota(0)
			return func() { emulator.SetQuota(-1) }
		},
		ReserveAddress: emulator.AllocateAddress,
		RepointImage:   emulator.RepointImage,
		HideZone:       emulator.HideZone,
	}
}

func plain() providertest.Harness { return emulated(awstest.Config{}, provider.LoadBalancerSpec{}) }

// hard has reads that lag, short and empty pages, and load balancers with all their parts.
func hard() providertest.Harness {
	return emulated(awstest.Config{PageSize: 3, Delays: awstest.Delays{ReadLag: 3 * time.Second}},
		provider.LoadBalancerSpec{Subnet: "default-a", OpenFirewall: true})
}

func TestConformance(t *testing.T)             { providertest.Run(t, plain()) }
func TestConformanceOnAHardCloud(t *testing.T) { providertest.Run(t, hard()) }
func TestFaults(t *testing.T)                  { providertest.RunFaults(t, plain()) }
func TestModel(t *testing.T)                   { providertest.RunModel(t, plain()) }
func TestCost(t *testing.T)                    { providertest.RunCost(t, plain()) }

func TestFaultsOnAHardCloud(t *testing.T) {
	if !*thorough {
		t.Skip("takes minutes: pass -thorough")
	}
	providertest.RunFaults(t, hard())
}

func TestStore(t *testing.T) {
	providertest.RunStore(t, func(t *testing.T) groups.Store {
		return storeOn(t, configFor(awstest.New(awstest.Config{PageSize: 1})))
	})
}

func storeOn(t *testing.T, config Config) *recordStore {
	return &recordStore{s3: must(New(t.Context(), config))(t).catalog.s3, bucket: config.Bucket}
}

func BenchmarkFleet(b *testing.B) { providertest.Benchmark(b, plain()) }
