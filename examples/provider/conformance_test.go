package toy

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

func TestConformance(t *testing.T) { providertest.Run(t, harness) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, harness) }
func TestModel(t *testing.T)       { providertest.RunModel(t, harness) }
func TestCost(t *testing.T)        { providertest.RunCost(t, harness) }

func TestStore(t *testing.T) {
	providertest.RunStore(t, func(*testing.T) groups.Store { return store{New(Config{Cloud: &Cloud{}})} })
}

var harness = providertest.Harness{WrongReads: true, NewCloud: func(t testing.TB, setup providertest.Setup) providertest.Cloud {
	cloud := &Cloud{}
	if !setup.Instant {
		cloud.BootTime = cmp.Or(setup.BootTime, 3*time.Second)
	}
	locked := func(f func()) {
		cloud.mu.Lock()
		defer cloud.mu.Unlock()
		f()
	}
	return providertest.Cloud{
		Connect: func(*providertest.Link) (provider.Provider, error) {
			return New(Config{Cloud: cloud, Intercept: providertest.Intercept}), nil
		},
		Template:      provider.Template{MachineType: "small"},
		NextTemplate:  provider.Template{MachineType: "large"},
		Unschedulable: &provider.Template{MachineType: "huge"},
		Zones:         zones,
		Inventory: func(string) (parts []providertest.Part) {
			locked(func() {
				for _, s := range cloud.servers {
					parts = append(parts, providertest.Part{Kind: "server", ID: s.id})
				}
				for _, b := range cloud.blobs {
					parts = append(parts, providertest.Part{Kind: "blob", ID: b.id})
				}
			})
			return parts
		},
		CreateInstance: func(name string) (providerID string) {
			locked(func() {
				id, err := cloud.createServer(server{name: name, zone: zones[0], size: "small", tags: map[string]string{}})
				require.NoError(t, err)
				cloud.servers[len(cloud.servers)-1].created = time.Now().Add(-cloud.BootTime)
				providerID = scheme + id
			})
			return providerID
		},
		DeleteInstance: func(i provider.Instance) { locked(func() { cloud.deleteServer(i.Status.ID) }) },
		ExhaustQuota: func() (restore func()) {
			locked(func() { cloud.noQuota = true })
			return func() { locked(func() { cloud.noQuota = false }) }
		},
	}
}}
