package autoscaler_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

func openGKE(t *testing.T) provider.Provider {
	cloud, err := gke.New(t.Context(), gke.Config{
		Project: gketest.Project, Location: gketest.Region, Cluster: gketest.Cluster, Options: gketest.New(gketest.Config{}).ClientOptions(),
	})
	require.NoError(t, err)
	return cloud
}

func openGCE(t *testing.T) provider.Provider {
	cloud, err := gce.New(t.Context(), gce.Config{
		Project: gketest.Project, Region: gketest.Region, Options: gketest.New(gketest.Config{}).ClientOptions(),
	})
	require.NoError(t, err)
	return cloud
}

// On these clouds the groups are the cloud's own, and a change is an operation.
func TestScalingOnGoogle(t *testing.T) {
	for name, tc := range map[string]struct {
		open     func(*testing.T) provider.Provider
		template provider.Template
	}{
		"gke": {openGKE, provider.Template{MachineType: "e2-small"}},
		"gce": {openGCE, provider.Template{MachineType: "e2-small", Image: "debian-12", Network: "private"}},
	} {
		bubble(t, name, func(t *testing.T) {
			const id = "web/us-central1-b"
			cloud, s := tc.open(t), spec("web", 0, "us-central1-a", "us-central1-b")
			s.Template = tc.template
			ensure(t, cloud, s)
			c := connect(t, clientOf(t, cloud), autoscaler.Config{})
			require.NoError(t, c.increase(id, 5))
			assert.Equal(t, 5, c.size(id))
			c.refresh()
			assert.Equal(t, 5, c.size(id))
			c.loop(12)
			nodes := c.running(id)
			require.Len(t, nodes, 5)
			assert.Equal(t, id, c.groupOf(&wire.Node{ProviderId: nodes[0]}))
			requireStatus(t, c.decrease(id, -1), codes.FailedPrecondition, "would delete one")

			for range 2 {
				require.NoError(t, errors.Join(c.deleteEach(id, nodes[:3]...)...))
				assert.Equal(t, 2, c.size(id))
				c.refresh()
				assert.Equal(t, 2, c.size(id))
				c.loop(12)
			}
			assert.ElementsMatch(t, nodes[3:], providerIDs(observe(t, cloud, "web")))
			assert.Zero(t, c.size("web/us-central1-a"))
		})
	}
}

func TestATPUSliceScalesAllOrNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const id = "slice/us-central1-a"
		cloud, s := openGKE(t), spec("slice", 0, "us-central1-a")
		s.Template = provider.Template{MachineType: "ct5lp-hightpu-4t", Spot: true, Placement: &provider.Placement{TPUTopology: "4x4"}}
		ensure(t, cloud, s)
		c := connect(t, clientOf(t, cloud), autoscaler.Config{TPUSlices: true})

		assert.Equal(t, []string{id + " 0-4"}, c.offered(), "not the 20 that the bounds allow")
		assert.True(t, ask(c, "NodeGroupGetOptions", &wire.OptionsRequest{Id: id}, &wire.OptionsReply{}).Options.ZeroOrMax)
		node := c.template(id)
		assert.Subset(t, node.Labels, map[string]string{
			"cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice", "cloud.google.com/gke-tpu-topology": "4x4",
			"cloud.google.com/gke-nodepool": "slice", "cloud.google.com/gke-spot": "true", "topology.kubernetes.io/region": "us-central1",
		})
		assert.Contains(t, node.Spec.Taints, corev1.Taint{Key: "google.com/tpu", Value: "present", Effect: "NoSchedule"})
		assert.Equal(t, "4", amountsOf(node.Status.Allocatable)["google.com/tpu"])
		assert.NotContains(t, node.Status.Capacity, corev1.ResourceName("nvidia.com/gpu"))

		requireStatus(t, c.increase(id, 2), codes.InvalidArgument, "has 4 nodes or none, not 2")
		require.NoError(t, c.increase(id, 4))
		c.loop(12)
		nodes := c.running(id)
		require.Len(t, nodes, 4)
		requireStatus(t, c.delete(id, nodes[:3]...), codes.InvalidArgument, "4 nodes can only go together")
		require.NoError(t, c.delete(id, nodes...))
		c.loop(12)
		assert.Zero(t, c.size(id))
		assert.Empty(t, c.instances(id))
	})
}
