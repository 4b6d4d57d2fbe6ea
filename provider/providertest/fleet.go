package providertest

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// mostHeld is the memory that a client may hold with 10,000 instances listed.
const mostHeld = 100 << 20

// Benchmark builds fleets of 1,000 and 10,000 instances, in 10 and in 100
// groups, and measures four pieces of work on each. Beside processor time and
// allocations, which include the emulator's, it reports the requests made, the
// bytes read, and the heap that a client and its results hold. It fails if
// requests or bytes grow faster than the fleet, if a change to a small group
// reads the fleet, or if the heap passes 100 MiB.
func Benchmark(b *testing.B, h Harness) {
	h.needVirtualTime(b)
	for _, groups := range []int{10, 100} {
		b.Run(fmt.Sprint("groups=", groups), func(b *testing.B) {
			w := h.newWorld(b, Setup{Instant: true})
			w.needGroups()
			f := newFleet(w)
			var costs []map[string]cost
			for _, instances := range []int{1000, 10000} {
				f.grow(groups, instances)
				costs = append(costs, f.measure())
				held := f.held()
				assert.LessOrEqual(b, held, int64(mostHeld), "bytes held at %d instances", instances)
				for _, work := range f.workloads() {
					b.Run(fmt.Sprintf("instances=%d/%s", instances, work.name), func(b *testing.B) {
						b.ReportAllocs()
						before, _ := cpuTime()
						sent := w.link.during(func() {
							for b.Loop() {
								require.NoError(b, work.do())
							}
						})
						if after, ok := cpuTime(); ok {
							b.ReportMetric(float64(after-before)/float64(b.N), "cpu-ns/op")
						}
						b.ReportMetric(float64(len(sent.requests))/float64(b.N), "requests/op")
						b.ReportMetric(float64(sent.bytes)/float64(b.N), "read-B/op")
						b.ReportMetric(float64(held)/(1<<20), "held-MiB")
					})
				}
			}
			f.requireProportional(costs[0], costs[1], 10)
		})
	}
}

// fleet is one small group beside many large ones.
type fleet struct {
	*world
	small provider.NodeGroupSpec
	large []provider.NodeGroupSpec
	// alone is the cost of changing the small group before there were others.
	alone cost
}

type cost struct {
	requests int
	bytes    int64
}

type workload struct {
	name string
	do   func() error
}

const smallChange = "small change"

func newFleet(w *world) *fleet {
	f := &fleet{world: w, small: w.groupSpec(1)}
	w.ensureGroup(f.small)
	f.alone = f.measure()[smallChange]
	return f
}

func (f *fleet) grow(groups, instances int) {
	p := f.start()
	f.large = nil
	for i := range groups {
		spec := f.groupSpec(instances / groups)
		spec.Name = f.name(fmt.Sprint("large-", i))
		must(p.NodeGroups.Ensure(f.ctx, spec))(f.world)
		f.large = append(f.large, spec)
	}

	// Each fleet gets a new small group, since EC2 lists the machines that one has lost for an hour.
	require.NoError(f.t, f.NodeGroups.Delete(f.ctx, f.small.Name))
	f.small.Name = f.name(fmt.Sprint("web-", instances))
	f.ensureGroup(f.small)
}

func (f *fleet) workloads() []workload {
	resize := func(size int) error {
		return errorOf(f.NodeGroups.Resize(f.ctx, f.small.Name, provider.Resize{Size: size}))
	}
	return []workload{
		{"list instances", func() error { return errorOf(f.Instances.List(f.ctx)) }},
		{"list groups", func() error { return errorOf(f.NodeGroups.List(f.ctx)) }},
		{"ensure every group", func() error {
			for _, spec := range f.large {
				if err := errorOf(f.NodeGroups.Ensure(f.ctx, spec)); err != nil {
					return err
				}
			}
			return nil
		}},
		{smallChange, func() error {
			if err := resize(2); err != nil {
				return err
			}
			return resize(1)
		}},
	}
}

// measure does each piece of work on a warm client.
func (f *fleet) measure() map[string]cost {
	costs := map[string]cost{}
	for _, w := range f.workloads() {
		require.NoError(f.t, w.do())
		sent := f.link.during(func() { require.NoError(f.t, w.do()) })
		costs[w.name] = cost{len(sent.requests), sent.bytes}
	}
	return costs
}

// requireProportional compares the costs on two fleets, one so many times the other.
func (f *fleet) requireProportional(small, large map[string]cost, times int) {
	for _, w := range f.workloads() {
		from := small[w.name]
		to := large[w.name]
		most := float64(times)
		if w.name == smallChange {
			// Twice, since the group's own history and one more poll may come on top.
			from = f.alone
			most = 2
		}
		f.t.Logf("%s: from %d requests and %d bytes to %d and %d", w.name, from.requests, from.bytes, to.requests, to.bytes)
		assert.LessOrEqual(f.t, float64(to.requests), most*float64(from.requests), "requests of %s", w.name)
		// Names and addresses get a little longer.
		assert.LessOrEqual(f.t, float64(to.bytes), 1.1*most*float64(from.bytes), "bytes of %s", w.name)
	}
}

// held returns the heap that a client holds once it has read the whole fleet, with the results.
func (f *fleet) held() int64 {
	heap := func() int64 {
		// The second collection empties the pools.
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	p := f.start()
	for _, spec := range f.large {
		must(p.NodeGroups.Ensure(f.ctx, spec))(f.world)
	}
	instances := must(p.Instances.List(f.ctx))(f.world)
	groups := must(p.NodeGroups.List(f.ctx))(f.world)
	after := heap()
	runtime.KeepAlive(p)
	runtime.KeepAlive(instances)
	runtime.KeepAlive(groups)
	return after - before
}
