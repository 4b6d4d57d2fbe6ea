package provider_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

func TestARetryDoesNotOutliveItsVersion(t *testing.T) {
	for _, tt := range []struct {
		name  string
		fault mock.Fault
	}{
		{"after a lost request", mock.Fault{Op: mock.PutRecord, Times: 1}},
		{"after a lost reply", mock.Fault{Op: mock.PutRecord, Times: 1, After: true}},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			cloud, client, group := served(t)
			mine, theirs := web(2), web(2)
			mine.Bounds, theirs.Bounds = &provider.Bounds{Max: 5}, &provider.Bounds{Max: 9}
			cloud.Inject(tt.fault)
			_, err := client.NodeGroups.Ensure(t.Context(), mine, provider.IfVersion(group.Version), provider.NoWait())
			require.ErrorIs(t, err, provider.ErrUnavailable)

			must(connect(t, cloud).NodeGroups.Ensure(t.Context(), theirs))(t)
			group, err = client.NodeGroups.Ensure(t.Context(), mine, provider.IfVersion(group.Version))
			assert.ErrorIs(t, err, provider.ErrConflict)
			assert.Equal(t, theirs.Bounds, group.Spec.Bounds)
		})
	}
}

func TestAWaitingCallKeepsTheBackendsOfAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, _ := served(t)
		release := cloud.Hold("front")
		var all sync.WaitGroup
		all.Go(func() {
			_, err := client.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 3})
			assert.ErrorIs(t, err, provider.ErrConflict, "it was superseded")
		})
		time.Sleep(10 * time.Second)

		// The other process gets its write in before the waiting call looks again.
		other := connect(t, cloud)
		must(other.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 4}, provider.UntilAccepted()))(t)
		_, err := other.NodeGroups.Reconcile(t.Context(), "web", provider.NoWait())
		require.ErrorIs(t, err, provider.ErrInProgress)
		time.Sleep(5 * time.Second)
		release()
		cloud.ResetRequests()
		_, err = other.LoadBalancers.Ensure(t.Context(), front("web"), provider.NoWait())
		require.ErrorIs(t, err, provider.ErrInProgress)

		all.Wait()
		assert.Equal(t, []mock.Op{mock.UpdateLoadBalancer}, ops(cloud.Writes()))
		assert.Len(t, backendNames(t, client), 4)
	})
}

func TestMembersThatKeepVanishingEndTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{BootTime: time.Minute})
		client := connect(t, cloud)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		go func() {
			for retry.Sleep(ctx, 30*time.Second) == nil {
				for _, r := range cloud.Inventory() {
					if r.Kind == provider.KindInstance {
						assert.NoError(t, cloud.Remove(r.Kind, r.Name))
					}
				}
			}
		}()
		_, err := client.NodeGroups.Ensure(ctx, web(1))
		assert.ErrorIs(t, err, provider.ErrFailed)
		assert.ErrorContains(t, err, "no progress")
	})
}
