package openstack

import (
	"context"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// replace deletes a load balancer that is in ERROR, or differs in what cannot change, to make way for another.
func (v *balancerView) replace(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer, fixed []provider.FieldChange) (provider.Step, error) {
	b := v.balancer
	step := provider.Step{Changes: fixed, Replaces: true}
	if len(fixed) == 0 {
		if !v.mayRepair(&b.part) {
			return provider.Step{Err: v.observed.Status.Error}, nil
		}
		// One without listeners or pools has served no traffic, so replacing it needs no permission.
		step.Replaces = !b.bare()
		if step.Replaces {
			step.Err = v.observed.Status.Error
		}
	}
	if v.observed.Owner == "" {
		return step, provider.Errorf(provider.ErrNotOwned, "it has no owner, and can be adopted only as it is")
	}
	if _, err := v.newBalancer(ctx, want); err != nil {
		return step, err
	}
	if err := v.checkVIPIsFree(ctx, want); err != nil {
		return step, err
	}
	if v.closesFirewall(want) {
		stages, err := v.closeFirewall(ctx)
		if err != nil || len(stages) > 0 {
			step.Writes = stages
			return step, err
		}
	}
	gone := v.remove([]balancer{*b})
	step.Waiting = gone.Waiting
	if len(gone.Writes) == 0 {
		return step, nil
	}

	var address []provider.Write
	switch f := v.graph.floating; {
	case f == nil:
	case want.needsFloatingIP(nil):
		address = v.noteKeeping(*f, want.ext.KeepFloatingIP)
	default:
		address = append(address, v.dropAddress(*f, want.ext.KeepFloatingIP))
	}
	deletion := gone.Writes[0][0]
	remember := goal.Backends == nil
	step.Writes = driverkit.InOrder(address, []provider.Write{{Summary: deletion.Summary, Do: func(ctx context.Context) (provider.Operation, error) {
		if remember {
			v.rememberPredecessor()
		}
		return deletion.Do(ctx)
	}}})
	if remember && !b.bare() {
		step.Warnings = []string{"the spec leaves out its backends, so they are lost if the process ends before the new load balancer has them"}
	}
	return step, nil
}

// predecessor is what a load balancer had when it, or a pool of it, was deleted to be replaced, by a spec that leaves the backends alone.
type predecessor struct {
	backends  *provider.Backends
	members   []member
	deletedAt time.Time
}

// inheritFor is how long after that its members are still taken to be the wanted ones.
const inheritFor = time.Hour

// predecessor returns the zero value if there is none.
func (v *balancerView) predecessor() predecessor {
	v.mu.Lock()
	defer v.mu.Unlock()
	if p := v.predecessors[v.holder]; time.Since(p.deletedAt) < inheritFor {
		return p
	}
	return predecessor{}
}

func (v *balancerView) rememberPredecessor() {
	p := predecessor{backends: v.observed.Spec.Backends, members: v.graph.members(), deletedAt: time.Now()}
	if earlier := v.predecessor(); len(p.members) == 0 {
		// This may itself be a successor, which failed before it got the members.
		p.members = earlier.members
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.predecessors == nil {
		v.predecessors = map[holder]predecessor{}
	}
	v.predecessors[v.holder] = p
}

func (v *balancerView) forgetPredecessor() {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.predecessors, v.holder)
}
