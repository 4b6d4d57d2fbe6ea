package providertest

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// trouble is one way to disturb a run of a scenario, at one of its points.
type trouble interface {
	String() string
	// inflict makes the run's calls, and leaves the cloud ready for its check. It sets at.hit if the run got that far.
	inflict(s *site, at *point, run trial)
}

// mishap is a trouble that breaks one request.
type mishap struct {
	name  string
	fault fault
	// only narrows the requests that count as points.
	only func(rule) rule
	// stop ends the client there, and has a new one make the same calls.
	stop bool
}

func mishaps() []mishap {
	return []mishap{
		{name: "fail", fault: unavailable, only: onAll},
		{name: "lose the reply", fault: replyLost, only: onAll},
		{name: "land late", fault: landsBeforeNextWrite, only: onAll},
		// For a read this is the same as the one above.
		{name: "land after the call", fault: landsAfterCall, only: onWrites},
		{name: "stop the client", stop: true, only: onAll},
	}
}

// RunFaults runs eight scenarios: create, destroy, grow, remove, roll, change a
// load balancer, fall back, and repair. For each request k of each scenario it
// fails that request before it takes effect, loses its reply, lets it land late,
// and stops the client there and carries on with a new one.
//
// It tries a fixed sample of these points, and all of them if the environment
// has MUSTER_FAULTS=all. That is no flag, since go test ./... would pass a flag
// to packages that do not know it.
//
// Every run must end as the run without faults does, with no duplicate, no
// leak, no healthy member lost and a neighbour's resources untouched. Only a
// write that lands late earns a second pass.
//
// With [Harness.WrongReads] it also has each kind of wrong read begin before
// the run, and at each of its writes. A call may then fail, and is made again
// once reads are right. RunFaults logs the number of points that it tried,
// which -v shows.
func RunFaults(t *testing.T, h Harness) {
	h.needVirtualTime(t)
	sweepAll(t, h, "fault points", mishaps())
	if h.WrongReads {
		sweepAll(t, h, "wrong-read points", wrongReads())
	}
}

// sample is the points first, first+stride, and so on.
type sample struct{ first, stride int }

var everyPoint = sample{first: 1, stride: 1}

// A sample has one in so many pairs of a cycle and a trouble, and one in so many of their points.
const (
	pairStride  = 3
	pointStride = 13
)

// sampleFor returns the points of the nth pair of a cycle and a trouble, and false if the sample leaves the pair out.
func sampleFor(n int) (sample, bool) {
	if os.Getenv("MUSTER_FAULTS") == "all" {
		return everyPoint, true
	}
	return sample{first: 1 + n%5, stride: pointStride}, n%pairStride == 0
}

func sweepAll[T trouble](t *testing.T, h Harness, what string, troubles []T) {
	total := 0
	byScenario := map[string]int{}
	for i, c := range cycles() {
		for j, tr := range troubles {
			points, sampled := sampleFor(i + j)
			if !sampled {
				continue
			}
			t.Run(c.name+"/"+tr.String(), func(t *testing.T) {
				h.run(t, Setup{}, func(w *world) {
					for scenario, tried := range sweep(w, c, tr, points) {
						byScenario[scenario] += tried
						total += tried
					}
				})
			})
		}
	}
	t.Logf("%d %s tried: %v", total, what, byScenario)
}

// sweep goes round a cycle once without faults, then once for each point, and
// returns the number of points in each scenario. Going round saves building a
// new cloud for every point.
func sweep(w *world, c cycle, tr trouble, sampled sample) map[string]int {
	w.needGroups()
	untouched := w.bystanders()
	scenarios := c.build(w)

	clean := make([]map[string]int, len(scenarios))
	for i, s := range scenarios {
		run := s.next()
		require.NoError(w.t, run.calls(w.start(run.hooks)), "%s without faults", s.name)
		run.check()
		w.pause(10 * time.Minute)
		clean[i] = census(w.parts())
	}

	points := map[string]int{}
	for k, more := sampled.first, true; more; k += sampled.stride {
		more = false
		for i, s := range scenarios {
			at := &point{k: k}
			tryPoint(s, tr, at, clean[i], untouched.parts)
			if at.hit != nil {
				points[s.name]++
				more = true
			}
		}
	}
	untouched.check()
	return points
}

// tryPoint runs a scenario with the trouble at one point. clean counts the parts that the cloud must then hold.
func tryPoint(s scenario, tr trouble, at *point, clean map[string]int, neighbours []Part) {
	w := s.site.world
	defer func() {
		if w.t.Failed() {
			w.t.Logf("scenario %q: %s at point %d, %v", s.name, tr, at.k, at.hit)
		}
	}()
	run := s.next()
	tr.inflict(s.site, at, run)
	run.check()
	w.requireCensus(clean)
	require.Subset(w.t, w.parts(), neighbours, "the neighbour's parts")
	if w.t.Failed() {
		w.t.FailNow()
	}
}

func (m mishap) String() string { return m.name }

func (m mishap) inflict(s *site, at *point, run trial) {
	// The broken request may be a create, which is then in doubt.
	run.limits.machines++
	start := func() *process { return s.watch(s.start(run.hooks), run.limits) }

	p := start()
	if m.stop {
		s.crash(p, m.only, at, run.calls)
		if at.hit != nil {
			require.NoError(s.t, run.calls(start()), "the new client")
		}
		return
	}
	p.link.follow(m.only(at.once(m.fault)))
	require.NoError(s.t, run.calls(p))
	if m.landsLate(at) {
		p.link.heal()
		s.pause(10 * time.Minute)
		require.NoError(s.t, run.laterPass(start()), "a later pass")
	}
}

// landsLate reports that the mishap held back a write.
func (m mishap) landsLate(at *point) bool {
	return at.hit != nil && at.hit.Write && (m.fault == landsAfterCall || m.fault == landsBeforeNextWrite)
}

// bystanding is what a neighbour has in the cloud, under the case's own names where it can.
type bystanding struct {
	parts []Part
	check func()
}

func (w *world) bystanders() bystanding {
	other := w.neighbour()
	group := w.groupSpec(1)
	front := w.balancerSpec(80)
	if w.caps.NodeGroups.UniqueNames {
		group.Name += "-2"
	}
	subjects := []subject{w.aboutGroup(group)}
	if w.caps.LoadBalancers != nil {
		if w.caps.LoadBalancers.UniqueNames {
			front.Name += "-2"
		}
		if w.followsGroups() {
			front.Backends = &provider.Backends{NodeGroups: []string{group.Name}}
		}
		subjects = append(subjects, w.aboutBalancer(front))
	}
	var before []sighting
	for _, s := range subjects {
		before = append(before, must(s.ensure(other))(w))
	}
	return bystanding{w.parts(), func() {
		w.readOnly(other, "the neighbour's Ensure", func() {
			for i, s := range subjects {
				require.Equal(w.t, before[i], must(s.ensure(other))(w))
			}
		})
	}}
}
