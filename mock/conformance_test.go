package mock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

func TestConformance(t *testing.T) { providertest.Run(t, harness(mock.Config{})) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, harness(mock.Config{})) }
func TestModel(t *testing.T)       { providertest.RunModel(t, harness(mock.Config{})) }
func TestCost(t *testing.T)        { providertest.RunCost(t, harness(mock.Config{})) }
func BenchmarkFleet(b *testing.B)  { providertest.Benchmark(b, harness(mock.Config{})) }

func TestConformanceOfANarrowCloud(t *testing.T) {
	providertest.Run(t, harness(mock.Config{Capabilities: func(c *provider.Capabilities) {
		c.LoadBalancers = nil
		c.NodeGroups.Fields = []provider.Field{provider.FieldImage, provider.FieldNetwork}
		c.Instances.Fields = []provider.Field{provider.FieldImage, provider.FieldNetwork, provider.FieldZone}
	}}))
}

var modes = map[string]mock.Config{
	"reads lag":             {ReadLag: 30 * time.Second},
	"refusal in the reply":  {RefuseInReply: true},
	"creation by operation": {CreateByOperation: true},
	"all three":             {ReadLag: 30 * time.Second, RefuseInReply: true, CreateByOperation: true},
}

func TestConformanceInEachMode(t *testing.T) {
	for name, config := range modes {
		t.Run(name, func(t *testing.T) {
			providertest.Run(t, harness(config))
			providertest.RunModel(t, harness(config))
		})
	}
}

func TestFaultsInAllModesAtOnce(t *testing.T) { providertest.RunFaults(t, harness(modes["all three"])) }

func harness(config mock.Config) providertest.Harness {
	template := func(machineType string) provider.Template {
		return provider.Template{MachineType: machineType, Image: "tiny", Network: "private"}
	}
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		config := config
		config.BootTime, config.Instant, config.Intercept = setup.BootTime, setup.Instant, providertest.Intercept
		cloud := mock.New(config)
		return providertest.Cloud{
			Connect:       func(*providertest.Link) (provider.Provider, error) { return cloud, nil },
			Template:      template("small"),
			NextTemplate:  template("medium"),
			Unschedulable: new(template(mock.Unschedulable)),
			Zones:         []string{"az1", "az2"},
			LoadBalancer:  provider.LoadBalancerSpec{Network: "private"},
			Inventory: func(string) (parts []providertest.Part) {
				for _, r := range cloud.Inventory() {
					parts = append(parts, providertest.Part{Kind: string(r.Kind), ID: r.ID})
				}
				return parts
			},
			CreateInstance: func(name string) string {
				id, err := cloud.AddInstance(provider.InstanceSpec{Name: name, Zone: "az1", Template: template("small")})
				require.NoError(tb, err)
				return id
			},
			DeleteInstance: func(in provider.Instance) {
				require.NoError(tb, cloud.Remove(provider.KindInstance, in.Status.ProviderID))
			},
			DamageLoadBalancer: func(lb provider.LoadBalancer) {
				require.NoError(tb, cloud.EditLoadBalancer(lb.Spec.Name, func(s *provider.LoadBalancerSpec) { s.Listeners = s.Listeners[1:] }))
			},
			DeleteLoadBalancer: func(lb provider.LoadBalancer) {
				require.NoError(tb, cloud.Remove(provider.KindLoadBalancer, lb.Spec.Name))
			},
			ExhaustQuota: func() func() {
				cloud.SetQuota(provider.KindInstance, 0)
				return func() { cloud.SetQuota(provider.KindInstance, -1) }
			},
			ReserveAddress: cloud.ReserveAddress,
		}
	}}
}
