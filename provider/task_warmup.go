package provider

import (
	"context"
	"slices"
	"time"
)

// warmUp keeps new machines out of a load balancer that has a WarmUp, for one pass.
type warmUp struct {
	call   *call
	period time.Duration
	// asksHook is false in a plan.
	asksHook bool
	// joined holds the load balancer's backends.
	joined backendIndex
	held   warming
}

func (t *balancerTask) newWarmUp(current *LoadBalancer) warmUp {
	w := warmUp{call: t.job.call, asksHook: !t.job.dryRun}
	switch {
	case t.wanted.Spec != nil:
		w.period = time.Duration(t.wanted.Spec.WarmUp)
	case current != nil:
		w.period = time.Duration(current.Spec.WarmUp)
	}
	if w.period > 0 {
		w.joined = indexBackends(current)
	}
	return w
}

// holdBack makes KeepOnly each target that has not joined, and has not run for long enough or passed Ready.
func (w *warmUp) holdBack(ctx context.Context, t *Targets) error {
	if w.period == 0 {
		return nil
	}
	t.Instances = slices.Clone(t.Instances) // They may be shared.
	warm := map[string]*Target{}
	for i := range t.Instances {
		target := &t.Instances[i]
		if target.KeepOnly || len(w.joined.find(target.Name, target.Addresses)) > 0 {
			continue
		}
		if at := w.runningSince(target).Add(w.period); time.Now().Before(at) {
			w.hold(target, at)
		} else {
			warm[target.ProviderID] = target
		}
	}
	if !w.asksHook {
		return nil
	}
	for i := range t.NodeGroups {
		group := &t.NodeGroups[i]
		members := slices.DeleteFunc(runningMembers(group), func(m *Member) bool { return warm[m.ProviderID] == nil })
		// A hook that fails for one member holds back only that one, until the progress deadline.
		answers := w.call.ask(ctx, "Ready", w.call.client.options.Ready, group.Spec.Name, members)
		for i, m := range members {
			if !answers.passed[i] {
				w.hold(warm[m.ProviderID], time.Time{})
				w.held[len(w.held)-1].why = answers.failure
			}
		}
	}
	return ctx.Err()
}

func (w *warmUp) hold(target *Target, until time.Time) {
	target.KeepOnly = true
	w.held = append(w.held, warmingMachine{group: target.NodeGroup, name: target.Name, providerID: target.ProviderID, until: until})
}

// runningSince is the cloud's time, unless it has none or its clock is ahead.
func (w *warmUp) runningSince(target *Target) time.Time {
	var firstSeen time.Time
	w.call.client.backends.runningSince.Update(target.ProviderID, func(at *time.Time) {
		if at.IsZero() {
			*at = time.Now()
		}
		firstSeen = *at
	})
	if !target.StartedAt.IsZero() && target.StartedAt.Before(firstSeen) {
		return target.StartedAt
	}
	return firstSeen
}

// warming lists the machines that a WarmUp holds back.
type warming []warmingMachine

type warmingMachine struct {
	group, name, providerID string
	// until is zero once the machine only waits to pass Ready. why is that hook's failure, if any.
	until time.Time
	why   *Error
}

func (w warming) has(providerID string) bool {
	return slices.ContainsFunc(w, func(m warmingMachine) bool { return m.providerID == providerID })
}

// due reports that one of the machines may be able to join now.
func (w warming) due() bool {
	return slices.ContainsFunc(w, func(m warmingMachine) bool { return !time.Now().Before(m.until) })
}

// awaited is ErrInProgress for the machine that can join first, or nil if there is none.
func (w warming) awaited() error {
	if len(w) == 0 {
		return nil
	}
	first := slices.MinFunc(w, func(a, b warmingMachine) int { return a.until.Compare(b.until) })
	switch {
	case first.why != nil:
		return first.why
	case first.until.IsZero():
		return inProgress("Ready of member %q%s", first.name, andMore(len(w)-1))
	}
	return inProgressUntil(first.until, "%q%s to warm up", first.name, andMore(len(w)-1))
}
