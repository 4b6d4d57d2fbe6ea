package providertest

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/retry"
)

// wrongRead is a trouble in which requests succeed, and their answers mislead.
type wrongRead struct {
	name string
	// lacks returns what the provider or the harness would need for it, or "".
	lacks func(*world) string
	// begin starts to mislead a process that is making a run's calls, and returns the function that stops.
	begin func(s *site, p *process, run trial) (stop func())
	// losesRecord is true if the group must be ensured before the run's calls can succeed.
	losesRecord bool
}

func wrongReads() []wrongRead {
	return []wrongRead{
		{name: "lists lag", lacks: lacksRecords, begin: lagLists},
		{name: "a machine shows and hides again", lacks: lacksRecords, begin: flicker},
		{name: "reads are stale", lacks: lacksNothing, begin: staleReads},
		{name: "a zone is left out", lacks: lacksZoneOutage, begin: hideZone},
		{name: "the record is lost", lacks: lacksRecords, begin: loseRecord, losesRecord: true},
		{name: "the record is damaged", lacks: lacksRecords, begin: recordReads(`{"format":1,"siz`)},
		{name: "the record is newer", lacks: lacksRecords, begin: recordReads(`{"format":1000}`)},
		{name: "another project's credentials", lacks: lacksProject, begin: passFromElsewhere},
		{name: "a second process", lacks: lacksNothing, begin: secondProcess},
	}
}

func lacksNothing(*world) string { return "" }

func lacksRecords(w *world) string {
	if w.startWith(&liar{}).liar.store == nil {
		return "node groups from package groups"
	}
	return ""
}

func lacksZoneOutage(w *world) string {
	if w.HideZone == nil && lacksRecords(w) != "" {
		return "Cloud.HideZone"
	}
	return ""
}

func lacksProject(w *world) string {
	if w.traits().Project == "" {
		return "InstanceTraits.Project"
	}
	return lacksRecords(w)
}

func lagLists(_ *site, p *process, _ trial) func() {
	return p.liar.hideNew(func(age time.Duration) visibility {
		switch {
		case age < longestLie/2:
			return denied
		case age < 3*longestLie:
			return unlisted
		}
		return shown
	})
}

func flicker(_ *site, p *process, _ trial) func() {
	const hiddenFrom, hiddenUntil = time.Second, 40 * time.Second
	return p.liar.hideNew(func(age time.Duration) visibility {
		if hiddenFrom < age && age < hiddenUntil {
			return denied
		}
		return shown
	})
}

func staleReads(_ *site, p *process, _ trial) func() { return p.liar.replays.start() }

func hideZone(s *site, p *process, _ trial) func() {
	if s.HideZone == nil || len(s.Zones) == 0 {
		return p.liar.hide(func(*provider.Instance) visibility { return unreachable })
	}
	s.zoneHidden.Store(true)
	restore := s.HideZone(s.Zones[0])
	return func() {
		restore()
		s.zoneHidden.Store(false)
	}
}

func loseRecord(s *site, _ *process, _ trial) func() {
	// Through a process of its own, whose requests are no points of the run.
	store := s.startWith(&liar{}).liar.store
	records, err := store.List(s.ctx, groups.Query{Owner: s.Owner(), Name: s.groupSpec.Name})
	assert.NoError(s.t, err)
	for _, r := range records {
		assert.NoError(s.t, store.Delete(s.ctx, r))
	}
	return func() {}
}

func recordReads(data string) func(*site, *process, trial) func() {
	return func(_ *site, p *process, _ trial) func() {
		return p.liar.editRecords(func(r *groups.Record) { r.Data = []byte(data) })
	}
}

func passFromElsewhere(s *site, _ *process, _ trial) func() {
	stranger := s.startWith(&liar{elsewhere: true})
	sent := stranger.link.during(func() {
		assert.Error(s.t, errorOf(stranger.NodeGroups.Reconcile(s.ctx, s.groupSpec.Name, provider.NoWait())))
	})
	assert.Empty(s.t, sent.writes(), "a call with another project's credentials must write nothing")
	return func() {}
}

func secondProcess(s *site, _ *process, run trial) func() {
	rival := s.watch(s.start(run.hooks, polling), run.limits)
	rival.link.follow(always(delayed))
	var running sync.WaitGroup
	running.Go(func() { _ = run.calls(rival) })
	return running.Wait
}

// polling looks often enough to see what lasts for a few seconds.
func polling(o *provider.Options) {
	o.Retry.Poll = retry.Schedule{Min: 2 * time.Second, Max: 20 * time.Second}
}

func (r wrongRead) String() string { return r.name }

// inflict makes the calls while reads are wrong, when they may fail but must
// keep to the limits, and again once reads are right. Point 1 is before the
// first request, and each later point is just before a write.
func (r wrongRead) inflict(s *site, at *point, run trial) {
	lacks := r.lacks(s.world)
	s.need(lacks == "", lacks)
	if r.losesRecord {
		run.limits.machines += run.limits.moreWithoutRecord
	}
	// No machine of an earlier run is new in this one.
	s.pause(10 * time.Minute)

	p := s.startWith(&liar{}, run.hooks, polling)
	// Each request takes a moment, so that those of two processes interleave.
	p.link.follow(always(delayed))
	stop := func() {}
	reach := func() {
		at.seen++
		if at.seen == at.k {
			at.hit = &request{}
			stop = r.begin(s, p, run)
		}
	}
	p.link.beforeWrites(func() {
		s.checkLimits(run.limits)
		reach()
	})
	reach()
	r.callWhileMisled(s, p, run)
	p.link.beforeWrites(func() { s.checkLimits(run.limits) })
	stop()
	s.checkLimits(run.limits)

	s.pause(10 * time.Minute)
	r.recover(s, s.watch(s.start(run.hooks), run.limits), run)
}

// callWhileMisled also ensures the load balancer, as a controller would whatever became of the group.
func (wrongRead) callWhileMisled(s *site, p *process, run trial) {
	_ = run.calls(p)
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Minute)
	defer cancel()
	if run.limits.serving > 0 && s.front.Listeners != nil {
		_, _ = p.LoadBalancers.Ensure(ctx, s.front)
	}
}

// recover makes the calls that must bring the cloud to the run's goal.
func (r wrongRead) recover(s *site, p *process, run trial) {
	err := run.calls(p)
	lost := r.losesRecord && !run.destroys
	if lost && isCode(errorOf(p.NodeGroups.Get(s.ctx, s.groupSpec.Name)), provider.ErrNotFound) {
		// With no size, so that it takes back every machine and chooses none to go.
		sizeless := *s.groupSpec.DeepCopy()
		sizeless.Size = nil
		require.NoError(s.t, errorOf(p.NodeGroups.Ensure(s.ctx, sizeless)), "making a new record")
		err = run.calls(p)
	}
	// The new record knows nothing of a named member that has already gone.
	if !lost || !isCode(err, provider.ErrInvalid) {
		require.NoError(s.t, err, "once reads are right")
		require.NoError(s.t, run.laterPass(p), "a later pass")
	}
	if lost {
		// A lost record costs the size.
		require.NoError(s.t, s.apply(p))
	}
}
