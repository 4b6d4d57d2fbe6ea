package mock_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// docs/testing.md and docs/writing-a-controller.md quote the rest of this file.

// ensureWorkers is the code under test: two spot machines, or else two on demand, in whichever zone has room.
func ensureWorkers(ctx context.Context, client *provider.Client) error {
	_, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name: "workers", Size: new(2), Zones: []string{"az1", "az2"},
		Template: provider.Template{MachineType: "small", Spot: true},
		Fallback: &provider.Fallback{Alternatives: []provider.Alternative{{Spot: new(false)}}, OtherZones: true},
	})
	return err
}

func TestEnsureWorkers(t *testing.T) {
	for _, tt := range []struct {
		name     string
		arrange  func(*mock.Cloud)
		want     error
		machines int
	}{
		{"a full zone", func(c *mock.Cloud) { c.SetCapacity("az1", 0) }, nil, 2},
		{"no spot", func(c *mock.Cloud) { c.SellOut(mock.SellOut{SpotOnly: true}) }, nil, 2},
		{"lost replies", func(c *mock.Cloud) { c.Inject(mock.Fault{Op: mock.CreateInstance, After: true}) }, nil, 2},
		{"no quota", func(c *mock.Cloud) { c.SetQuota(provider.KindInstance, 1) }, provider.ErrQuotaExceeded, 1},
		{"a boot that hangs", func(c *mock.Cloud) { c.Hold("workers") }, provider.ErrFailed, 2},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := mock.New(mock.Config{})
				tt.arrange(cloud)
				client, err := provider.NewClient(cloud, provider.Options{Owner: "test"})
				require.NoError(t, err)

				assert.ErrorIs(t, ensureWorkers(t.Context(), client), tt.want)
				instances, err := client.Instances.List(t.Context())
				require.NoError(t, err)
				assert.Len(t, instances, tt.machines)
			})
		})
	}
}

func reconcileWeb(ctx context.Context, client *provider.Client) error {
	_, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name: "web", Size: new(2), Template: provider.Template{MachineType: "small"},
	}, provider.NoWait())
	if err != nil {
		return err
	}
	_, err = client.LoadBalancers.Ensure(ctx, provider.LoadBalancerSpec{
		Name: "web", Listeners: []provider.Listener{{Port: 80}},
		Backends: &provider.Backends{NodeGroups: []string{"web"}},
	}, provider.NoWait())
	return err
}

func TestReconcileWeb(t *testing.T) {
	for _, tt := range []struct {
		name    string
		arrange func(*mock.Cloud)
		want    error
	}{
		{"a group that is slow to be stored", func(c *mock.Cloud) { c.Inject(mock.Fault{Op: mock.PutRecord, Times: 2}) }, nil},
		{"no quota", func(c *mock.Cloud) { c.SetQuota(provider.KindLoadBalancer, 0) }, provider.ErrQuotaExceeded},
		{"a cloud that stays down", func(c *mock.Cloud) { c.Inject(mock.Fault{}) }, provider.ErrUnavailable},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := mock.New(mock.Config{})
				tt.arrange(cloud)
				client, err := provider.NewClient(cloud, provider.Options{Owner: "test"})
				require.NoError(t, err)

				assert.ErrorIs(t, mock.Settle(func() error { return reconcileWeb(t.Context(), client) }), tt.want)
			})
		})
	}
}
