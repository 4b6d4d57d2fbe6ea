package provider_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestResizeKeepsToTheBounds(t *testing.T) {
	for _, tt := range []struct {
		name   string
		bounds provider.Bounds
		resize provider.Resize
		field  string
	}{
		{"within", provider.Bounds{Min: 1, Max: 5}, provider.Resize{Size: 5}, ""},
		{"above", provider.Bounds{Min: 1, Max: 5}, provider.Resize{Size: 6}, "size"},
		{"below", provider.Bounds{Min: 1, Max: 5}, provider.Resize{}, "size"},
		{"one zone counts toward the total", provider.Bounds{Max: 5}, provider.Resize{Size: 4, Zone: "az1"}, "size"},
		{"an unknown zone", provider.Bounds{Max: 5}, provider.Resize{Size: 1, Zone: "az3"}, "zone"},
		{"nearer from above", provider.Bounds{Max: 1}, provider.Resize{Size: 3}, ""},
		{"nearer from below", provider.Bounds{Min: 9, Max: 9}, provider.Resize{Size: 5}, ""},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			client, spec := connect(t, mock.New(mock.Config{})), web(4)
			spec.Zones = []string{"az1", "az2"}
			must(client.NodeGroups.Ensure(t.Context(), spec))(t)
			spec.Size, spec.Bounds = nil, &tt.bounds
			must(client.NodeGroups.Ensure(t.Context(), spec))(t)
			group, err := client.NodeGroups.Resize(t.Context(), "web", tt.resize)
			if tt.field != "" {
				assertRefused(t, err, provider.ErrInvalid, tt.field)
				assert.Len(t, group.Status.Members, 4)
				return
			}
			require.NoError(t, err)
			assert.Len(t, group.Status.Members, tt.resize.Size)
		})
	}
}

// served returns a client with a group of two behind a load balancer.
func served(t *testing.T, options ...func(*provider.Options)) (*mock.Cloud, *provider.Client, *provider.NodeGroup) {
	cloud := mock.New(mock.Config{})
	client := connect(t, cloud, options...)
	group := must(client.NodeGroups.Ensure(t.Context(), web(2)))(t)
	must(client.LoadBalancers.Ensure(t.Context(), front("web")))(t)
	cloud.ResetRequests()
	return cloud, client, group
}

func TestAMemberIsDrainedThenDroppedThenDeleted(t *testing.T) {
	errNoDrain := errors.New("the node will not drain")
	for _, tt := range []struct {
		name   string
		answer func(waited time.Duration) error
		want   error
	}{
		{"after a while", func(waited time.Duration) error {
			if waited < 3*time.Minute {
				return provider.ErrInProgress
			}
			return nil
		}, nil},
		{"or not at all if the hook fails", func(time.Duration) error { return errNoDrain }, errNoDrain},
		{"or never answers", func(time.Duration) error { return provider.ErrInProgress }, provider.ErrFailed},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			start := time.Now()
			cloud, client, group := served(t, func(o *provider.Options) {
				o.BeforeRemove = func(context.Context, string, provider.Member) error { return tt.answer(time.Since(start)) }
			})
			_, err := client.NodeGroups.RemoveMembers(t.Context(), "web", []string{group.Status.Members[0].ProviderID})
			require.ErrorIs(t, err, tt.want)
			if tt.want != nil {
				assert.Equal(t, []mock.Op{mock.PutRecord}, ops(cloud.Writes()))
				// Nor does the load balancer's own Ensure drop a member that is still draining.
				must(client.LoadBalancers.Ensure(t.Context(), front("web")))(t)
				assert.Len(t, backendNames(t, client), 2)
				return
			}
			assert.Equal(t, []mock.Op{mock.PutRecord, mock.UpdateLoadBalancer, mock.DeleteInstance, mock.PutRecord}, ops(cloud.Writes()))
			assert.Equal(t, []string{group.Status.Members[1].Name}, backendNames(t, client))
		})
	}
}

func TestANewProcessFinishesTheFollowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, _ := served(t)
		mend := cloud.Inject(mock.Fault{Op: mock.UpdateLoadBalancer, Err: provider.ErrPermissionDenied})
		_, err := client.NodeGroups.Ensure(t.Context(), web(3))
		require.ErrorIs(t, err, provider.ErrPermissionDenied)
		assert.ErrorContains(t, err, `load balancer "front"`)
		mend()

		client = connect(t, cloud)
		cloud.ResetRequests()
		assert.Equal(t, provider.ActionUpdate, must(client.NodeGroups.Plan(t.Context(), web(3)))(t).Action)
		assert.Empty(t, cloud.Writes())
		must(client.NodeGroups.Ensure(t.Context(), web(3)))(t)
		assert.Len(t, backendNames(t, client), 3)
		assert.Equal(t, provider.ActionNone, must(client.NodeGroups.Plan(t.Context(), web(3)))(t).Action)

		cloud.ResetRequests()
		must(client.NodeGroups.Ensure(t.Context(), web(3)))(t)
		assert.Equal(t, []mock.Op{mock.ListRecords, mock.ListInstances}, ops(cloud.Requests()), "a warm client knows that they are in step")
	})
}

func TestOneSlowMemberDoesNotKeepTheOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, client, _ := served(t)
		group := must(client.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 4}, provider.UntilAccepted()))(t)
		cloud.Hold(group.Status.Members[3].Name)
		_, err := client.NodeGroups.Reconcile(t.Context(), "web")
		assert.EqualError(t, err, `node group "web": failed: no progress for 30m0s: waiting for 1 member to start`)
		assert.Len(t, backendNames(t, client), 3)
	})
}

func TestAFailingReadyHookDoesNotBarTheWayBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errBroken := errors.New("the kubelet crashed")
		_, client, before := served(t, func(o *provider.Options) {
			o.Ready = func(_ context.Context, _ string, m provider.Member) error {
				if m.Outdated {
					return nil
				}
				return errBroken
			}
		})
		spec := web(2)
		spec.Template.MachineType = "medium"
		_, err := client.NodeGroups.Ensure(t.Context(), spec)
		require.ErrorIs(t, err, errBroken)
		_, _ = client.NodeGroups.Ensure(t.Context(), web(2))
		after := must(client.NodeGroups.Get(t.Context(), "web"))(t)
		assert.Equal(t, before.Version, after.Version)
		assert.Subset(t, after.Status.Members, before.Status.Members)
	})
}

func TestAGroupCanGoBeforeItsLoadBalancer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client, _ := served(t)
		require.NoError(t, client.NodeGroups.Delete(t.Context(), "web"))
		assert.Empty(t, backendNames(t, client))
		must(client.LoadBalancers.Ensure(t.Context(), front("web")))(t)
		must(client.NodeGroups.Ensure(t.Context(), web(1)))(t)
		assert.Len(t, backendNames(t, client), 1)
	})
}
