package autoscaler_test

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// offered returns the groups like "web/az1 1-5".
func (c *caller) offered() (groups []string) {
	for _, g := range c.groups() {
		groups = append(groups, fmt.Sprintf("%s %d-%d", g.Id, g.Min, g.Max))
	}
	return groups
}

func TestNewRefuses(t *testing.T) {
	bare := mock.New(mock.Config{Capabilities: func(c *provider.Capabilities) { c.NodeGroups = nil }})
	_, err := autoscaler.New(nil, autoscaler.Config{})
	assert.ErrorIs(t, err, provider.ErrInvalid)
	_, err = autoscaler.New(clientOf(t, bare), autoscaler.Config{})
	assert.ErrorIs(t, err, provider.ErrUnsupported)
	_, err = autoscaler.New(clientOf(t, mock.New(mock.Config{})), autoscaler.Config{Reserved: corev1.ResourceList{"cpu": resource.MustParse("-1")}})
	assert.EqualError(t, err, "invalid reserved: cpu must not be negative")
}

func TestBoundsAreSharedAmongZones(t *testing.T) {
	for _, tc := range []struct {
		name     string
		bounds   provider.Bounds
		az1, az2 int
		want     []string
	}{
		{"empty", provider.Bounds{Max: 5}, 0, 0, []string{"web/az1 0-2", "web/az2 0-3"}},
		{"even", provider.Bounds{Min: 3, Max: 10}, 3, 3, []string{"web/az1 2-5", "web/az2 1-5"}},
		{"the minimum lies where the members are", provider.Bounds{Min: 4, Max: 10}, 1, 6, []string{"web/az1 1-4", "web/az2 3-6"}},
		{"full", provider.Bounds{Max: 4}, 4, 0, []string{"web/az1 0-4", "web/az2 0-0"}},
		{"below the minimum", provider.Bounds{Min: 4, Max: 6}, 0, 1, []string{"web/az1 2-3", "web/az2 2-3"}},
		{"above the maximum", provider.Bounds{Min: 2, Max: 4}, 1, 6, []string{"web/az1 1-1", "web/az2 1-6"}},
	} {
		bubble(t, tc.name, func(t *testing.T) {
			cloud, s := mock.New(mock.Config{}), spec("web", 0, "az1", "az2")
			ensure(t, cloud, s)
			for zone, size := range map[string]int{"az1": tc.az1, "az2": tc.az2} {
				_, err := clientOf(t, cloud).NodeGroups.Resize(t.Context(), "web", provider.Resize{Zone: zone, Size: size})
				require.NoError(t, err)
			}
			s.Size, s.Bounds = nil, &tc.bounds
			ensure(t, cloud, s)
			assert.Equal(t, tc.want, connect(t, clientOf(t, cloud), autoscaler.Config{}).offered())
		})
	}
}

func TestOnlyTheOwnersGroupsWithBoundsAreOffered(t *testing.T) {
	bubble(t, "with their nodes", func(t *testing.T) {
		fixed := spec("fixed", 1)
		fixed.Bounds = nil
		cloud, c := onMock(t, mock.Config{}, spec("web", 1), fixed)
		neighbour, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-b"})
		require.NoError(t, err)
		theirs, err := neighbour.NodeGroups.Ensure(t.Context(), spec("theirs", 1))
		require.NoError(t, err)
		ours := observe(t, cloud, "web").Members[0]
		namesake, err := cloud.AddInstance(provider.InstanceSpec{Name: ours.Name})
		require.NoError(t, err)
		c.refresh()

		assert.Equal(t, []string{"web 0-20"}, c.offered())
		assert.Equal(t, "web", c.groupOf(&wire.Node{ProviderId: ours.ProviderID}))
		for _, node := range []*wire.Node{
			nil, {}, {Name: "control-plane"}, {ProviderId: "not an ID"}, {ProviderId: namesake, Name: ours.Name},
			{ProviderId: theirs.Status.Members[0].ProviderID}, {ProviderId: observe(t, cloud, "fixed").Members[0].ProviderID},
		} {
			assert.Empty(t, c.groupOf(node), "%v", node)
		}
	})
	bubble(t, "not one that is being deleted, or a zone that is being given up", func(t *testing.T) {
		cloud, c := onMock(t, mock.Config{}, spec("web", 2, "az1", "az2"), spec("old", 1))
		leaving, other := c.running("web/az2")[0], clientOf(t, cloud)
		require.NoError(t, other.NodeGroups.Delete(t.Context(), "old", provider.UntilAccepted()))
		_, err := other.NodeGroups.Ensure(t.Context(), spec("web", 2, "az1"), provider.UntilAccepted())
		require.NoError(t, err)
		c.refresh()
		assert.Equal(t, []string{"web/az1 0-20"}, c.offered())
		assert.Empty(t, c.groupOf(&wire.Node{ProviderId: leaving}))
	})
}

// withSlowLists returns a mock whose replies to lists of the whole fleet take as long as delay says.
func withSlowLists(delay *atomic.Int64) mock.Config {
	return mock.Config{Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
		if err := do(ctx); err != nil || r.Method != string(mock.ListInstances) || r.Target != "" {
			return err
		}
		return retry.Sleep(ctx, time.Duration(delay.Load()))
	}}
}

// withDamagedRecord is a cloud whose lists of groups come with the error of one that could not be read.
type withDamagedRecord struct{ *mock.Cloud }

func (c withDamagedRecord) NodeGroups() provider.NodeGroupDriver {
	return partialLists{c.Cloud.NodeGroups()}
}

type partialLists struct{ provider.NodeGroupDriver }

func (p partialLists) List(ctx context.Context, r provider.ListRequest) ([]provider.NodeGroup, error) {
	found, err := p.NodeGroupDriver.List(ctx, r)
	return found, cmp.Or[error](err, provider.Errorf(provider.ErrFailed, "a record is damaged"))
}

func TestRefresh(t *testing.T) {
	bubble(t, "alone shows others' changes, and reads cost no request", func(t *testing.T) {
		cloud, c := onMock(t, mock.Config{}, spec("web", 1))
		readEverything(c)
		ensure(t, cloud, spec("web", 3), spec("new", 1))
		cloud.ResetRequests()
		assert.Equal(t, []string{"web 0-20"}, c.offered())
		assert.Len(t, c.instances("web"), 1)
		c.template("web")
		assert.Empty(t, cloud.Requests())
		assert.Equal(t, 4, readEverything(c))
	})
	bubble(t, "does not undo a change that overtook it", func(t *testing.T) {
		var delay atomic.Int64
		_, c := onMock(t, withSlowLists(&delay), spec("web", 1))
		delay.Store(int64(time.Second))
		var refreshing sync.WaitGroup
		refreshing.Go(c.refresh)
		time.Sleep(time.Millisecond)
		require.NoError(t, c.increase("web", 2))
		refreshing.Wait()
		assert.Equal(t, 3, c.size("web"))
	})
	bubble(t, "answers in time when a listing takes longer than the autoscaler allows", func(t *testing.T) {
		var delay atomic.Int64
		cloud, c := onMock(t, withSlowLists(&delay), spec("web", 1))
		ensure(t, cloud, spec("web", 2))
		delay.Store(int64(8 * time.Second))
		c.refresh()
		assert.Equal(t, 1, c.size("web"))
		c.loop(1)
		assert.Equal(t, 2, c.size("web"))
		assertWithinBudget(t, c)
	})
	bubble(t, "fails at once on a lasting error, and the snapshot stays", func(t *testing.T) {
		cloud, c := onMock(t, mock.Config{}, spec("web", 1))
		mend := cloud.Inject(mock.Fault{Err: provider.ErrUnauthenticated})
		requireStatus(t, c.call("Refresh", &emptypb.Empty{}), codes.PermissionDenied, "unauthenticated")
		assert.ErrorIs(t, c.server.Ready(), provider.ErrUnauthenticated)
		assert.Len(t, c.running("web"), 1)
		mend()
		c.refresh()
		assert.NoError(t, c.server.Ready())
	})
	bubble(t, "rides out one failed request", func(t *testing.T) {
		cloud, c := onMock(t, mock.Config{}, spec("web", 1))
		c.loop(1)
		ensure(t, cloud, spec("web", 2))
		cloud.Inject(mock.Fault{Op: mock.ListInstances, Times: 1})
		c.refresh()
		assert.Equal(t, 2, c.size("web"))
	})
	bubble(t, "keeps to the pause that a throttling cloud asks for", func(t *testing.T) {
		cloud, c := onMock(t, mock.Config{}, spec("web", 1))
		c.loop(1)
		cloud.Inject(mock.Fault{Times: 1, Err: &provider.Error{Code: provider.ErrThrottled, RetryAfter: 40 * time.Second}})
		cloud.ResetRequests()
		for range 3 {
			requireStatus(t, c.call("Refresh", &emptypb.Empty{}), codes.Unavailable, "throttled")
			time.Sleep(loopInterval)
		}
		assert.Len(t, cloud.Requests(), 1)
		time.Sleep(loopInterval)
		c.loop(1)
	})
	bubble(t, "a damaged record hides only its own group", func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		ensure(t, cloud, spec("web", 1))
		c := connect(t, clientOf(t, withDamagedRecord{cloud}), autoscaler.Config{})
		c.refresh()
		assert.Equal(t, []string{"web 0-20"}, c.offered())
	})
	bubble(t, "until the first has succeeded, nothing is said to be absent", func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		ensure(t, cloud, spec("web", 1))
		cloud.Inject(mock.Fault{Op: mock.ListInstances})
		c := connect(t, clientOf(t, cloud), autoscaler.Config{})
		requireStatus(t, c.call("Refresh", &emptypb.Empty{}), codes.Unavailable, "")
		for _, method := range []string{"NodeGroups", "NodeGroupForNode", "NodeGroupNodes", "GetAvailableGPUTypes"} {
			requireStatus(t, c.call(method, &emptypb.Empty{}), codes.Unavailable, "not been listed yet")
		}
		assertWithinBudget(t, c)
	})
}
