package provider_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func instances(refs ...string) provider.Backends { return provider.Backends{Instances: refs} }

// seeded returns a load balancer with no backends, and the provider IDs of nodes n0, n1 and so on.
func seeded(t *testing.T, nodes int) (*mock.Cloud, *provider.Client, []string) {
	cloud := mock.New(mock.Config{})
	client, ids := connect(t, cloud), make([]string, nodes)
	for i := range ids {
		ids[i] = must(cloud.AddInstance(provider.InstanceSpec{Name: fmt.Sprint("n", i)}))(t)
	}
	must(client.LoadBalancers.Ensure(t.Context(), front()))(t)
	return cloud, client, ids
}

func TestBackendsAreMachinesHoweverSpelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, id := seeded(t, 3)
		lbs := client.LoadBalancers
		for _, tt := range []struct {
			name   string
			change func(context.Context, string, provider.Backends, ...provider.CallOption) (*provider.LoadBalancer, error)
			refs   []string
			writes int
			want   []string
		}{
			{"set", lbs.SetBackends, []string{"n0", id[1]}, 1, []string{"n0", "n1"}},
			{"add what is there", lbs.AddBackends, []string{id[0], "n1"}, 0, []string{"n0", "n1"}},
			{"add", lbs.AddBackends, []string{"n2"}, 1, []string{"n0", "n1", "n2"}},
			{"remove by the other spelling", lbs.RemoveBackends, []string{id[0], "n1"}, 1, []string{"n2"}},
			{"remove what is not there", lbs.RemoveBackends, []string{"n0", "unknown"}, 0, []string{"n2"}},
			{"set none", lbs.SetBackends, nil, 1, nil},
		} {
			cloud.ResetRequests()
			must(tt.change(t.Context(), "front", instances(tt.refs...)))(t)
			assert.Len(t, cloud.Writes(), tt.writes, tt.name)
			assert.Equal(t, tt.want, backendNames(t, client), tt.name)
		}
	})
}

func TestABackendIsDroppedOnlyOnTheCloudsWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, id := seeded(t, 6)
		cloud.ResetRequests()
		must(client.LoadBalancers.SetBackends(t.Context(), "front", instances(id[:5]...)))(t)
		assert.NotContains(t, ops(cloud.Requests()), mock.GetInstance, "many instances cost one list")

		require.NoError(t, cloud.Remove(provider.KindInstance, "n0"))
		mend := cloud.Inject(mock.Fault{Op: mock.GetInstance})
		_, err := client.LoadBalancers.AddBackends(t.Context(), "front", instances(id[5]))
		require.ErrorIs(t, err, provider.ErrUnavailable)
		assert.Contains(t, backendNames(t, client), "n0")
		mend()
		must(client.LoadBalancers.AddBackends(t.Context(), "front", instances(id[5])))(t)
		assert.Equal(t, []string{"n1", "n2", "n3", "n4", "n5"}, backendNames(t, client))
	})
}

func TestConcurrentAdditionsAllLand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client, ids := seeded(t, 8)
		var all sync.WaitGroup
		for _, id := range ids {
			all.Go(func() {
				_, err := client.LoadBalancers.AddBackends(t.Context(), "front", instances(id))
				assert.NoError(t, err)
			})
		}
		all.Wait()
		assert.Len(t, backendNames(t, client), 8)
	})
}

func TestABackendThatIsStillBootingIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, _ := seeded(t, 1)
		time.AfterFunc(time.Minute, cloud.Hold("late"))
		must(client.Instances.Ensure(t.Context(), provider.InstanceSpec{Name: "late", Template: small()}, provider.UntilAccepted()))(t)
		must(client.LoadBalancers.SetBackends(t.Context(), "front", instances("n0", "late")))(t)
		assert.Equal(t, []string{"n0", "late"}, backendNames(t, client))
	})
}

// A driver that ignored the ID would create a second load balancer.
func TestAdoptIDIsRefusedWhereTheDriverLacksIt(t *testing.T) {
	cloud := mock.New(mock.Config{})
	_, err := connect(t, cloud).LoadBalancers.Ensure(t.Context(), front(), provider.AdoptID("1"))
	assert.ErrorIs(t, err, provider.ErrUnsupported)
	assert.Empty(t, cloud.Requests())
}
