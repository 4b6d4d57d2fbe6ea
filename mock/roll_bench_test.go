package mock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// BenchmarkRoll replaces every member of a group behind a load balancer, one at a
// time. Nothing waits, so the time is the processor's, the mock's share included.
func BenchmarkRoll(b *testing.B) {
	for _, size := range []int{50, 500} {
		b.Run(fmt.Sprint("members=", size), func(b *testing.B) {
			client, err := provider.NewClient(mock.New(mock.Config{Instant: true}), provider.Options{
				Owner: "bench", Retry: retry.Policy{Poll: retry.Schedule{Min: time.Microsecond, Max: time.Microsecond}},
			})
			require.NoError(b, err)
			spec := provider.NodeGroupSpec{Name: "web", Size: &size, Template: provider.Template{MachineType: "small"}}
			_, err = client.NodeGroups.Ensure(b.Context(), spec)
			require.NoError(b, err)
			_, err = client.LoadBalancers.Ensure(b.Context(), provider.LoadBalancerSpec{
				Name: "front", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
			})
			require.NoError(b, err)

			b.ReportAllocs()
			next := "medium"
			for b.Loop() {
				spec.Template.MachineType, next = next, spec.Template.MachineType
				_, err := client.NodeGroups.Ensure(b.Context(), spec)
				require.NoError(b, err)
			}
		})
	}
}
