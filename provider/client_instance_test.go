package provider_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func solo(machineType string) provider.InstanceSpec {
	return provider.InstanceSpec{Name: "solo", Zone: "az1", Template: provider.Template{MachineType: machineType}}
}

func TestEnsureOfAFailedInstance(t *testing.T) {
	for _, tt := range []struct {
		name    string
		ran     bool
		later   time.Duration
		spec    provider.InstanceSpec
		options []provider.CallOption
		want    error
		writes  []mock.Op
	}{
		{"fails fast within the back-off", false, 0, solo("small"), nil, provider.ErrOutOfCapacity, nil},
		{"tries again after it", false, time.Minute, solo("small"), nil, nil, []mock.Op{mock.DeleteInstance, mock.CreateInstance}},
		{"or at once with another spec", false, 0, solo("medium"), nil, nil, []mock.Op{mock.DeleteInstance, mock.CreateInstance}},
		{"and reports its own failure", false, time.Minute, solo(mock.Unschedulable), nil, provider.ErrOutOfCapacity, []mock.Op{mock.DeleteInstance, mock.CreateInstance}},
		{"keeps one that has run", true, time.Hour, solo("small"), []provider.CallOption{provider.AllowReplace()}, provider.ErrFailed, nil},
		{"even for another spec", true, 0, solo("medium"), nil, provider.ErrNeedsReplace, nil},
		{"and for a successor that cannot be made", true, 0, solo("huge"), []provider.CallOption{provider.AllowReplace()}, provider.ErrInvalid, nil},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			cloud := mock.New(mock.Config{})
			if !tt.ran {
				cloud.SetCapacity("az1", 0)
			}
			_, err := connect(t, cloud).Instances.Ensure(t.Context(), solo("small"))
			require.Equal(t, tt.ran, err == nil, err)
			if tt.ran {
				require.NoError(t, cloud.SetInstanceState("solo", provider.StateFailed))
			}
			cloud.SetCapacity("az1", -1)
			cloud.ResetRequests()
			time.Sleep(tt.later)
			_, err = connect(t, cloud).Instances.Ensure(t.Context(), tt.spec, tt.options...)
			assert.ErrorIs(t, err, tt.want)
			assert.Equal(t, tt.writes, ops(cloud.Writes()))
		})
	}
}

func TestMembersAreNotLoneInstances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, group := served(t)
		member := group.Status.Members[0]
		assert.ErrorIs(t, client.Instances.Delete(t.Context(), member.Name), provider.ErrInUse)
		assert.ErrorIs(t, client.Instances.Delete(t.Context(), member.ProviderID), provider.ErrInUse)
		_, err := client.Instances.Ensure(t.Context(), provider.InstanceSpec{Name: member.Name, Template: small()})
		assert.ErrorIs(t, err, provider.ErrConflict)
		assert.Empty(t, cloud.Writes())
		assert.Equal(t, provider.StateStopped, must(client.Instances.Stop(t.Context(), member.ProviderID))(t).Status.State)
	})
}

func TestNamesakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		client := connect(t, cloud)
		theirs := must(cloud.AddInstance(solo("small")))(t)
		assert.Equal(t, theirs, must(client.Instances.GetByName(t.Context(), "solo"))(t).Status.ProviderID)

		must(cloud.AddInstance(solo("small")))(t)
		_, err := client.Instances.GetByName(t.Context(), "solo")
		assert.ErrorIs(t, err, provider.ErrConflict)
		_, err = client.Instances.Ensure(t.Context(), solo("small"), provider.Adopt())
		assert.ErrorIs(t, err, provider.ErrConflict, "which to adopt is not ours to guess")

		ours := must(client.Instances.Ensure(t.Context(), solo("small")))(t)
		assert.Equal(t, ours, must(client.Instances.GetByName(t.Context(), "solo"))(t))
		require.NoError(t, client.Instances.Delete(t.Context(), "solo"))
		assert.ErrorIs(t, client.Instances.Delete(t.Context(), theirs), provider.ErrNotOwned)
		assert.Len(t, cloud.Inventory(), 2)
	})
}

func TestSweepTakesATwinAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var create func(context.Context) error
		cloud := mock.New(mock.Config{Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
			if r.Method == string(mock.CreateInstance) {
				create = do
			}
			return do(ctx)
		}})
		client := connect(t, cloud)
		first := must(client.Instances.Ensure(t.Context(), solo("small")))(t)
		require.NoError(t, create(t.Context()))

		orphans := must(client.Orphans(t.Context()))(t)
		require.Len(t, orphans, 1)
		assert.Equal(t, "a twin of "+first.Status.ID, orphans[0].Reason)
		assert.Empty(t, must(client.Sweep(t.Context(), time.Hour))(t))
		time.Sleep(time.Hour)
		assert.Equal(t, orphans, must(client.Sweep(t.Context(), time.Hour))(t))
		assert.Equal(t, []provider.Instance{*first}, must(client.Instances.List(t.Context()))(t))
	})
}
