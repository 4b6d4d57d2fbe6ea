package provider_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// lateLists is a cloud whose lists leave out the instances that are younger than lag. Its
// driver reports no traits, so it is taken to lag by a minute and to take no tokens.
type lateLists struct {
	*mock.Cloud
	lag time.Duration
}

func (c lateLists) Instances() provider.InstanceDriver { return lateDriver{c.Cloud.Instances(), c.lag} }

type lateDriver struct {
	provider.InstanceDriver
	lag time.Duration
}

func (d lateDriver) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	all, err := d.InstanceDriver.List(ctx, r)
	return slices.DeleteFunc(all, func(in provider.Instance) bool { return time.Since(in.Status.CreatedAt) < d.lag }), err
}

func countOf(cloud *mock.Cloud, op mock.Op) int {
	return len(slices.DeleteFunc(cloud.Requests(), func(r mock.Request) bool { return r.Op != op }))
}

func TestALoneInstanceIsCreatedOnce(t *testing.T) {
	for _, tt := range []struct {
		name      string
		lag       time.Duration
		replyLost bool
	}{
		{"lists lag", 30 * time.Second, false},
		{"lists never show it", 1000 * time.Hour, false},
		{"the reply is lost", 50 * time.Second, true},
	} {
		start := func(t *testing.T) (*mock.Cloud, *provider.Client) {
			cloud := mock.New(mock.Config{})
			if tt.replyLost {
				cloud.Inject(mock.Fault{Op: mock.CreateInstance, After: true})
			}
			client := connect(t, lateLists{cloud, tt.lag})
			_, err := client.Instances.Ensure(t.Context(), solo("small"), provider.NoWait())
			require.Error(t, err)
			return cloud, client
		}
		bubble(t, tt.name, func(t *testing.T) {
			cloud, client := start(t)
			require.NoError(t, reconcile(t, func(opts ...provider.CallOption) error {
				_, err := client.Instances.Ensure(t.Context(), solo("small"), opts...)
				return err
			}))
			time.Sleep(time.Hour)
			must(client.Instances.Ensure(t.Context(), solo("small")))(t)
			assert.Equal(t, 1, countOf(cloud, mock.CreateInstance))
		})
		bubble(t, tt.name+", and Delete waits for it", func(t *testing.T) {
			cloud, client := start(t)
			require.NoError(t, client.Instances.Delete(t.Context(), "solo"))
			time.Sleep(time.Second)
			assert.Empty(t, cloud.Inventory())
		})
	}
}

func TestTheBackOffOfACreateInDoubtOutlivesTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		cloud.Inject(mock.Fault{Op: mock.CreateInstance})
		client := connect(t, lateLists{Cloud: cloud})
		for start := time.Now(); time.Since(start) < 10*time.Minute; time.Sleep(5 * time.Second) {
			_, err := client.Instances.Ensure(t.Context(), solo("small"), provider.NoWait())
			require.Error(t, err)
		}
		assert.Equal(t, 4, countOf(cloud, mock.CreateInstance), "at once, and after 1, 2 and 4 more minutes")
	})
}

func TestTheTokenOfALoneInstance(t *testing.T) {
	lagging := mock.Config{ReadLag: 30 * time.Second}
	bubble(t, "is the same in a new process", func(t *testing.T) {
		cloud := mock.New(lagging)
		cloud.Inject(mock.Fault{Op: mock.CreateInstance, After: true, Times: 2})
		for range 2 {
			_, err := connect(t, cloud).Instances.Ensure(t.Context(), solo("small"), provider.NoWait())
			require.ErrorIs(t, err, provider.ErrUnavailable)
		}
		must(connect(t, cloud).Instances.Ensure(t.Context(), solo("small")))(t)
		assert.Equal(t, 3, countOf(cloud, mock.CreateInstance))
		assert.Zero(t, countOf(cloud, mock.DeleteInstance))
		assert.Len(t, cloud.Inventory(), 1)
	})
	bubble(t, "does not keep the name from being used again", func(t *testing.T) {
		cloud := mock.New(lagging)
		first := connect(t, cloud)
		for _, client := range []*provider.Client{first, first, connect(t, cloud)} {
			must(client.Instances.Ensure(t.Context(), solo("small")))(t)
			require.Len(t, cloud.Inventory(), 1)
			require.NoError(t, client.Instances.Delete(t.Context(), "solo"))
		}
	})
}

func TestALoneInstanceIsTriedAgainAfterAStockout(t *testing.T) {
	for name, config := range map[string]mock.Config{
		"a machine that fails":   {},
		"a refusal in the reply": {RefuseInReply: true, ReadLag: 5 * time.Second},
		"a failed operation":     {CreateByOperation: true, ReadLag: 5 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			cloud := mock.New(config)
			client := connect(t, cloud)
			spec := solo("small")
			spec.Zone = "az1"
			cloud.SetCapacity("az1", 0)
			_, err := client.Instances.Ensure(t.Context(), spec)
			require.ErrorIs(t, err, provider.ErrOutOfCapacity)
			cloud.SetCapacity("az1", -1)
			time.Sleep(time.Minute)
			assert.Equal(t, provider.StateRunning, must(client.Instances.Ensure(t.Context(), spec))(t).Status.State)
			assert.Len(t, cloud.Inventory(), 1)
		})
	}
}

func TestAnObservedSpecBootsNothingWithoutUserData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		client := connect(t, cloud)
		spec := solo("small")
		spec.Zone = "az1"
		spec.Template.UserData = "#cloud-config"
		cloud.SetCapacity("az1", 0)
		failed, err := client.Instances.Ensure(t.Context(), spec)
		require.ErrorIs(t, err, provider.ErrOutOfCapacity)
		cloud.SetCapacity("az1", -1)
		time.Sleep(time.Minute)

		cloud.ResetRequests()
		_, err = client.Instances.Ensure(t.Context(), failed.Spec)
		assert.ErrorIs(t, err, provider.ErrNeedsReplace)
		assert.ErrorContains(t, err, "userData")
		assert.Empty(t, cloud.Writes())
		assert.True(t, must(client.Instances.Ensure(t.Context(), spec))(t).Status.HasUserData)
	})
}

func TestAnInstanceHasOneLockByNameAndByID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writing atomic.Int32
		cloud := mock.New(mock.Config{
			Latency: time.Second,
			Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
				if r.Write {
					assert.EqualValues(t, 1, writing.Add(1), "two writes are in flight")
					defer writing.Add(-1)
				}
				return do(ctx)
			},
		})
		client := connect(t, cloud)
		in := must(client.Instances.Ensure(t.Context(), solo("small")))(t)
		var all sync.WaitGroup
		for _, ref := range []string{in.Spec.Name, in.Status.ProviderID} {
			all.Go(func() {
				_, err := client.Instances.Stop(t.Context(), ref)
				assert.NoError(t, err)
			})
		}
		all.Wait()
		assert.Equal(t, 1, countOf(cloud, mock.UpdateInstance))
	})
}
