package providertest

import (
	"slices"
	"sync"
	"testing"
)

// realTimeCases is how many cases use a real cloud at once.
const realTimeCases = 8

// testCase checks one part of a promise.
type testCase struct {
	name  string
	setup Setup
	// real says that the case is worth a real cloud's machines and time.
	real bool
	// One of run and each is set. each runs once for every kind of resource.
	run  func(*world)
	each func(*world, subject)
}

// Run checks every promise. Subtests are named promise/case, as in
// "Ours_only/a_namesake_is_left_alone/node_group". Each ends by
// deleting what it made, and fails if the [Cloud]'s inventory shows a leak.
func Run(t *testing.T, h Harness) {
	var (
		running sync.WaitGroup
		slots   = make(chan struct{}, realTimeCases)
	)
	for _, c := range allCases() {
		run := func() { t.Run(c.name, func(t *testing.T) { h.run(t, c.setup, c.run) }) }
		switch {
		case !h.RealTime:
			run()
		case !c.real:
			t.Run(c.name, func(t *testing.T) { t.Skip("needs virtual time") })
		default:
			// Not t.Parallel, which allows only as many as there are processors.
			slots <- struct{}{}
			running.Go(func() {
				defer func() { <-slots }()
				run()
			})
		}
	}
	running.Wait()
}

func allCases() []testCase {
	return slices.Concat(
		promise("Repeatable", repeatableCases()),
		promise("No duplicates or leaks", leakCases()),
		promise("Ours only", ownershipCases()),
		promise("Unknown is not absent", absenceCases()),
		promise("Done means done", completionCases()),
		promise("The right members", memberCases()),
		promise("Nothing silent", refusalCases()),
		promise("Careful rolls", slices.Concat(rollCases(), trafficCases())),
		promise("Polite", politenessCases()),
		promise("Contained", containmentCases()),
	)
}

// promise gives cases their full names, and a run for each kind in place of each.
func promise(name string, cases []testCase) []testCase {
	var named []testCase
	for _, c := range cases {
		c.name = name + "/" + c.name
		if c.each == nil {
			named = append(named, c)
			continue
		}
		for _, k := range kinds {
			named = append(named, testCase{name: c.name + "/" + k.name, setup: c.setup, real: c.real, run: func(w *world) {
				w.need(k.support(w.caps) != nil, k.name+"s")
				s := k.subject(w, w.name("it"))
				s.kind = k
				c.each(w, s)
			}})
		}
	}
	return named
}
