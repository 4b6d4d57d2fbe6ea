package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// repairAfter is how long something must have been in ERROR before a call that did not put it there tries again.
const repairAfter = 10 * time.Second

// Next implements [provider.View].
func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	if goal.Delete {
		return v.delete(ctx)
	}
	if goal.Backends != nil {
		for _, ref := range goal.Backends.Instances {
			if err := checkStorable(string(provider.FieldBackendInstances), tagInstance, ref); err != nil {
				return provider.Step{}, err
			}
		}
	}
	if goal.Spec != nil {
		return v.ensure(ctx, goal)
	}
	if v.balancer == nil {
		return provider.Step{}, provider.ErrNotFound
	}
	want := v.observed.Spec
	want.Backends = cmp.Or(goal.Backends, want.Backends)
	changes := provider.Diff(v.observed.Spec, want)
	step, err := v.change(ctx, goal, LoadBalancerExtension{})
	step.Changes = changes
	return step, err
}

// ensure names the next step toward a whole spec: create, replace or change in place.
func (v *balancerView) ensure(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	b := v.balancer
	spec := goal.Spec
	ext, err := checkLoadBalancerSpec(spec)
	if err != nil {
		return provider.Step{}, err
	}
	if b == nil || b.Status == pendingDelete {
		creation, err := v.creation(ctx, goal, ext)
		if b != nil {
			return provider.Step{Waiting: "the old load balancer to go"}, err
		}
		return provider.Step{Writes: driverkit.Together(creation), Waiting: "the load balancer to be created"}, err
	}
	fixed, err := v.resolver.fixedChanges(ctx, b, spec, ext)
	if err != nil {
		return provider.Step{}, err
	}
	if len(fixed) > 0 || b.Status == errored {
		return v.replace(ctx, goal, ext, fixed)
	}
	return v.update(ctx, goal, ext)
}

// checkUpdate refuses a spec that the existing load balancer cannot meet.
func (v *balancerView) checkUpdate(ctx context.Context, spec *provider.LoadBalancerSpec, ext LoadBalancerExtension) error {
	b := v.balancer
	if err := checkSourceRanges(spec, b.VIP.Is6()); err != nil {
		return err
	}
	if b.Provider == ovn {
		if err := checkOVN(spec); err != nil {
			return err
		}
	}
	if ext.MemberSubnet == "" || ext.MemberSubnet == b.Tags.value(tagMemberSubnet) {
		return nil
	}
	_, err := v.resolver.subnet(ctx, fieldMemberSubnet, ext.MemberSubnet)
	return err
}

// update names the next step for a load balancer that can meet the spec without being replaced.
func (v *balancerView) update(ctx context.Context, goal provider.LoadBalancerGoal, ext LoadBalancerExtension) (provider.Step, error) {
	b := v.balancer
	spec := goal.Spec
	if err := v.checkUpdate(ctx, spec, ext); err != nil {
		return provider.Step{}, err
	}
	loses, err := v.losesAddress(ctx, spec, ext)
	if err == nil && loses {
		err = v.checkAddress(ctx, spec, ext)
	}
	if err != nil {
		return provider.Step{}, err
	}

	changes := provider.Diff(v.observed.Spec, expectedSpec(v.observed.Spec, *spec))
	var step provider.Step
	switch {
	case len(v.twins) > 0:
		step = v.remove(v.twins)
	case loses && v.graph.floating != nil && b.Status == active:
		step.Writes = driverkit.Together(v.dropAddress(*v.graph.floating))
	default:
		step, err = v.change(ctx, goal, ext)
	}
	step.Changes = changes
	step.Replaces = loses
	return step, err
}

// creation checks all that the spec refers to, and returns the write that makes the bare load balancer.
// Making the parts in the same request leaves them in PENDING_CREATE for ever on some releases and drivers.
func (v *balancerView) creation(ctx context.Context, goal provider.LoadBalancerGoal, ext LoadBalancerExtension) (provider.Write, error) {
	spec := goal.Spec
	body, err := v.resolver.vip(ctx, spec)
	if err == nil {
		err = v.checkAddress(ctx, spec, ext)
	}
	if err == nil && ext.MemberSubnet != "" {
		_, err = v.resolver.subnet(ctx, fieldMemberSubnet, ext.MemberSubnet)
	}
	if err != nil {
		return provider.Write{}, err
	}
	driver, err := v.resolver.chooseDriver(ctx, spec, ext.Provider)
	if err != nil {
		return provider.Write{}, err
	}
	flavorID, err := v.resolver.balancerFlavor(ctx, ext.Flavor)
	if err != nil {
		return provider.Write{}, err
	}
	if goal.Backends == nil && v.replaced != nil {
		goal.Backends = v.replaced.Spec.Backends
	}
	body["name"] = spec.Name
	body["tags"] = wantedTags(nil, goal, ext)
	body.setText("description", spec.Description)
	body.setText("provider", driver)
	body.setText("flavor_id", flavorID)
	return driverkit.Write(fmt.Sprintf("create load balancer %q", spec.Name), func(ctx context.Context) error {
		made, err := call[identified](ctx, v.octavia, http.MethodPost, "lbaas/loadbalancers", object{string(kindBalancer): body}, string(kindBalancer))
		v.touched[made.ID] = true
		switch {
		case errors.Is(err, provider.ErrInvalid):
			v.resolver.forget()
		case errors.Is(err, provider.ErrInUse):
			// The address may have been taken by an earlier attempt that landed late.
			if now, findErr := v.find(ctx, provider.ReadRequest{Owner: goal.Owner, Name: spec.Name}, nil); findErr != nil || now.balancer != nil {
				return findErr
			}
		}
		return err
	}), nil
}

// replace deletes a load balancer that is in ERROR, or differs in what cannot change, to make way for another.
func (v *balancerView) replace(ctx context.Context, goal provider.LoadBalancerGoal, ext LoadBalancerExtension, fixed []provider.FieldChange) (provider.Step, error) {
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
	if _, err := v.creation(ctx, goal, ext); err != nil {
		return step, err
	}
	if err := v.checkVIPIsFree(ctx, goal.Spec); err != nil {
		return step, err
	}
	var releases []provider.Write
	if f := v.graph.floating; f != nil && !needsFloatingIP(goal.Spec, nil) {
		releases = append(releases, v.dropAddress(*f))
	}
	gone := v.remove([]balancer{*b})
	if len(gone.Writes) > 0 {
		deletion := gone.Writes[0][0]
		step.Writes = driverkit.InOrder(releases, []provider.Write{{Summary: deletion.Summary, Do: func(ctx context.Context) (provider.Operation, error) {
			v.replaced = v.observed
			v.inherited = nil
			for _, p := range v.graph.pools {
				v.inherited = append(v.inherited, p.members...)
			}
			return deletion.Do(ctx)
		}}})
	}
	step.Waiting = gone.Waiting
	return step, nil
}

// mayRepair reports whether to try again with a part in ERROR: this call has not tried yet, and the failure is not recent.
func (v *balancerView) mayRepair(p *part) bool {
	return !v.touched[p.ID] && time.Since(cmp.Or(p.UpdatedAt, p.CreatedAt).Time) >= repairAfter
}

// delete releases the floating IP before the load balancer, and looks again after it, since Octavia only detaches it.
func (v *balancerView) delete(ctx context.Context) (provider.Step, error) {
	if v.balancer == nil {
		writes, err := v.releaseHeld(ctx)
		return provider.Step{Accepted: true, Writes: driverkit.InOrder(writes)}, err
	}
	step := v.remove(append([]balancer{*v.balancer}, v.twins...))
	if f := v.graph.floating; f != nil && f.heldBy(v.holder) && len(step.Writes) > 0 {
		step.Writes = driverkit.InOrder([]provider.Write{v.release(*f)}, step.Writes[0])
	}
	step.Accepted = v.balancer.Status == pendingDelete
	return step, nil
}

// remove deletes those of the load balancers that Octavia lets go, and waits for all.
func (v *balancerView) remove(balancers []balancer) provider.Step {
	var writes []provider.Write
	for _, b := range balancers {
		// Octavia deletes one that is in ERROR, but none that is PENDING.
		if !b.Status.pending() {
			writes = append(writes, v.deletion(b))
		}
	}
	waiting := fmt.Sprintf("load balancer %s to go", balancers[0].ID)
	if status := balancers[0].Status; status.pending() && status != pendingDelete {
		waiting = fmt.Sprintf("load balancer %s to leave %s, so that it can be deleted", balancers[0].ID, status)
	}
	return provider.Step{Writes: driverkit.InOrder(writes), Waiting: waiting}
}

func (d *loadBalancerDriver) deletion(b balancer) provider.Write {
	return driverkit.Write("delete load balancer "+b.ID, func(ctx context.Context) error {
		return d.octavia.remove(ctx, route("lbaas/loadbalancers", b.ID)+"?cascade=true")
	})
}

// change names the next edit of a load balancer that stays.
func (v *balancerView) change(ctx context.Context, goal provider.LoadBalancerGoal, ext LoadBalancerExtension) (provider.Step, error) {
	b := v.balancer
	switch b.Status {
	case active:
	case errored:
		// Octavia answers 409 for ERROR as well as for PENDING, so no edit is tried.
		return provider.Step{Err: inError("load balancer", &b.part)}, nil
	default:
		return provider.Step{Waiting: fmt.Sprintf("load balancer %s to leave %s", b.ID, b.Status)}, nil
	}
	// The tags go first. They make it ours, and a group's changes reach only the load balancers that name it.
	if e, needed := planBalancer(b, wantedTags(b.Tags, goal, ext), goal.Spec); needed {
		return v.editStep(e, true), nil
	}
	var err error
	switch v.source {
	case notRead:
		var same bool
		if same, err = v.compareTree(ctx, goal); same {
			return provider.Step{}, nil
		}
	case fromReplies, fromBeforeLock:
		if step, err := v.changeParts(ctx, goal); err != nil || len(step.Writes) > 0 {
			return step, err
		}
		err = v.confirm(ctx, v.graph)
	}
	if err != nil {
		return provider.Step{}, err
	}
	return v.changeParts(ctx, goal)
}

// backendsOf resolves the goal's backends. While the graph is a prediction it reuses the last answer, so
// that the groups are not read again for each pool. The pass that ends the call always reads them.
func (v *balancerView) backendsOf(ctx context.Context, goal provider.LoadBalancerGoal) ([]backend, error) {
	mayReuse := v.source == fromReplies && !v.request.BackendsOnly
	if mayReuse && v.lastBackends.isFor(goal.Backends) {
		return v.lastBackends.backends, nil
	}
	targets, err := goal.Targets(ctx)
	if err != nil {
		return nil, err
	}
	backends, err := v.resolver.backendsOf(ctx, v.balancer, targets.Instances)
	if err != nil {
		return nil, err
	}
	for _, group := range targets.UnreadNodeGroups {
		backends = append(backends, backend{unreadGroup: group})
	}
	v.lastBackends = &resolvedBackends{*goal.Backends, backends}
	return backends, nil
}

// changeParts names the next edit of the listeners, pools, monitors and members. If the graph is a
// prediction it names no deletion, so an empty step does not mean that the goal is met.
func (v *balancerView) changeParts(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	b := v.balancer
	g := v.graph
	if p := g.find(provisioning.pending); p != nil {
		return provider.Step{Waiting: fmt.Sprintf("%s %s to leave %s", p.kind, p.ID, p.Status)}, nil
	}
	edits, failure := v.planRepair(goal)
	if failure != nil {
		return provider.Step{Err: failure}, nil
	}
	if goal.Spec != nil && edits == nil {
		edits = planListeners(b, g, goal.Spec)
	}
	if len(edits) > 0 {
		return v.editStep(edits[0], len(edits) > 1 || expectsMoreEdits(edits[0], goal)), nil
	}

	return v.changeMembers(ctx, goal)
}

// planRepair returns the edit that deletes a part in ERROR so that it can be made again, or the
// part's failure if this call may not do that. A member needs no edit here, since the batch sends it again.
func (v *balancerView) planRepair(goal provider.LoadBalancerGoal) ([]edit, *provider.Error) {
	p := v.graph.find(func(s provisioning) bool { return s == errored })
	membersOnly := goal.Spec == nil
	switch {
	case p == nil, membersOnly && p.kind == kindMonitor:
		return nil, nil
	case !v.mayRepair(p.part), membersOnly && p.kind != kindMember:
		return nil, inError(string(p.kind), p.part)
	case p.kind == kindMember:
		return nil, nil
	}
	return []edit{removal(p.kind, p.ID, fmt.Sprintf("%s %s, which is in ERROR", p.kind, p.ID))}, nil
}

// changeMembers names the next edit once every wanted listener, pool and monitor is in place.
func (v *balancerView) changeMembers(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	b := v.balancer
	g := v.graph
	w := &partsGoal{spec: goal.Spec, inherited: v.inherited, managed: goal.Backends != nil}
	if w.managed {
		var err error
		if w.backends, err = v.backendsOf(ctx, goal); err != nil {
			return provider.Step{}, err
		}
		if e, needed := planBalancer(b, b.Tags.with(tagInstance, w.waitingRefs(g)...), nil); needed {
			return v.editStep(e, true), nil
		}
	}

	edits := planMembers(g, w)
	if len(edits) > 0 {
		return v.editStep(edits[0], len(edits) > 1), nil
	}
	if goal.Spec == nil || v.source != fromCloud {
		return provider.Step{}, nil
	}
	// Last, so that nothing is exposed before its source ranges are in place.
	writes, err := v.planAddress(ctx, goal.Spec)
	return provider.Step{Writes: driverkit.InOrder(writes)}, err
}

// editStep returns the step that makes an edit. more says that others will follow.
func (v *balancerView) editStep(e edit, more bool) provider.Step {
	if e.method == http.MethodDelete && v.source != fromCloud {
		// The part that replaces this one may have ended in ERROR, which a prediction would not show.
		return provider.Step{}
	}
	v.mu.Lock()
	refusesBatches := v.refusesBatches[v.balancer.Provider]
	v.mu.Unlock()
	if e.kind == kindMember && refusesBatches {
		if v.source != fromCloud {
			return provider.Step{}
		}
		e = firstOfBatch(e, v.graph.pool(e.parent).members)
	}
	return provider.Step{Waiting: "Octavia to " + e.summary, Writes: driverkit.Together(driverkit.Write(e.summary, func(ctx context.Context) error {
		v.editsSeen = v.countEdits(v.balancer.ID, 1)
		after, err := v.apply(ctx, e)
		if err == nil && v.source != notRead {
			v.predicted = after
			v.moreEdits = more
		}
		return err
	}))}
}

func (v *balancerView) sendMembers(ctx context.Context, target string, e edit, g *graph) error {
	p := g.pool(e.parent)
	bodies := make([]object, len(e.members))
	for _, m := range p.members {
		if m.Status == errored {
			v.touched[m.ID] = true
		}
	}
	p.members = slices.Clone(e.members)
	for i, m := range e.members {
		bodies[i] = m.body()
		p.members[i].Status = active
	}
	err := v.octavia.write(ctx, http.MethodPut, target, object{"members": bodies})
	if !errors.Is(err, provider.ErrUnsupported) {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.refusesBatches == nil {
		v.refusesBatches = map[string]bool{}
	}
	v.refusesBatches[v.balancer.Provider] = true
	return provider.Errorf(provider.ErrConflict, "the %s driver takes no batch of members, so they will be sent one by one", v.balancer.Provider)
}
