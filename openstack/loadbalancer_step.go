package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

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
	step, err := v.change(ctx, goal, nil)
	step.Changes = changes
	return step, err
}

// ensure names the next step toward a whole spec: create, replace or change in place.
func (v *balancerView) ensure(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	b := v.balancer
	want, err := checkLoadBalancerSpec(goal.Spec)
	if err == nil {
		err = checkPaths(goal.Spec, v.observed)
	}
	if err != nil {
		return provider.Step{}, err
	}
	if v.adoptsByID() {
		return v.takeOver(ctx, goal, want)
	}
	if b == nil || b.Status == pendingDelete {
		creation, err := v.creation(ctx, goal, want)
		if b != nil {
			return provider.Step{Waiting: "the old load balancer to go"}, err
		}
		return provider.Step{Writes: driverkit.Together(creation), Waiting: "the load balancer to be created"}, err
	}
	want.externalVIP = b.Tags.flag(tagExternalVIP)
	fixed, err := v.resolver.fixedChanges(ctx, b, want)
	if err != nil {
		return provider.Step{}, err
	}
	if len(fixed) > 0 || b.Status == errored {
		return v.replace(ctx, goal, want, fixed)
	}
	return v.update(ctx, goal, want)
}

// checkUpdate refuses a spec that the existing load balancer cannot meet.
func (v *balancerView) checkUpdate(ctx context.Context, want *wantedBalancer) error {
	b := v.balancer
	if err := cmp.Or(checkSourceRanges(want.LoadBalancerSpec, b.VIP.Is6()), want.checkDriver(b.Provider)); err != nil {
		return err
	}
	memberSubnet := want.ext.MemberSubnet
	if memberSubnet == "" || memberSubnet == b.Tags.value(tagMemberSubnet) {
		return nil
	}
	_, err := v.resolver.subnet(ctx, fieldMemberSubnet, memberSubnet)
	return err
}

// update names the next step for a load balancer that can meet the spec without being replaced.
func (v *balancerView) update(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	if err := v.checkUpdate(ctx, want); err != nil {
		return provider.Step{}, err
	}
	loses, err := v.losesAddress(ctx, want)
	if err == nil && loses {
		err = v.checkAddress(ctx, want)
	}
	if err != nil {
		return provider.Step{}, err
	}

	if want.Internal && want.externalVIP && !b.VIP.IsPrivate() {
		return provider.Step{}, provider.Invalid(string(provider.FieldInternal), "its address %v is on an external network: choose another network", b.VIP)
	}
	changes := provider.Diff(v.observed.Spec, expectedSpec(v.observed.Spec, *goal.Spec))
	dropsAddress := loses && v.graph.floating != nil && b.Status == active
	var step provider.Step
	switch {
	case len(v.twins) > 0:
		step = v.remove(v.twins)
	case dropsAddress:
		step.Writes = driverkit.Together(v.dropAddress(*v.graph.floating, want.ext.KeepFloatingIP))
	default:
		step, err = v.change(ctx, goal, want)
	}
	step.Changes = changes
	step.Replaces = step.Replaces || loses
	return step, err
}

// newBalancer checks all that the spec refers to, and returns the fields that are fixed at creation. It sets want.externalVIP.
func (v *balancerView) newBalancer(ctx context.Context, want *wantedBalancer) (body object, err error) {
	ext := want.ext
	if want.externalVIP, err = v.resolver.isExternalVIP(ctx, want); err != nil {
		return nil, err
	}
	if err := v.resolver.checkInternal(ctx, want); err != nil {
		return nil, err
	}
	if body, err = v.resolver.vip(ctx, want); err != nil {
		return nil, err
	}
	if err := v.checkAddress(ctx, want); err != nil {
		return nil, err
	}
	if ext.MemberSubnet != "" {
		if _, err := v.resolver.subnet(ctx, fieldMemberSubnet, ext.MemberSubnet); err != nil {
			return nil, err
		}
	}
	driver, err := v.resolver.chooseDriver(ctx, want)
	if err != nil {
		return nil, err
	}
	flavorID, err := v.resolver.balancerFlavor(ctx, ext.Flavor)
	if err != nil {
		return nil, err
	}
	body.setText("provider", driver)
	body.setText("flavor_id", flavorID)
	body.setText("availability_zone", ext.AvailabilityZone)
	return body, v.resolver.checkBalancerZone(ctx, ext.AvailabilityZone)
}

// checkInternal refuses an internal load balancer on an external network, unless its subnet is known to be private.
func (r *resolver) checkInternal(ctx context.Context, want *wantedBalancer) error {
	if !want.Internal {
		return nil
	}
	a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet})
	if err == nil && a.network.External && !a.subnet.CIDR.Addr().IsPrivate() {
		return provider.Invalid(string(provider.FieldInternal), "the network %q is external: choose another, or name a private subnet of it", a.network.Name)
	}
	return err
}

// creation returns the write that makes the bare load balancer. Making the parts in
// the same request leaves them in PENDING_CREATE for ever on some releases and drivers.
func (v *balancerView) creation(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Write, error) {
	spec := goal.Spec
	body, err := v.newBalancer(ctx, want)
	if err != nil {
		return provider.Write{}, err
	}
	goal.Backends = cmp.Or(goal.Backends, v.predecessor().backends)
	body["name"] = spec.Name
	body["tags"] = wantedTags(nil, goal, want)
	body.setText("description", spec.Description)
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

// delete removes the security group and the floating IP, and then the load balancer.
func (v *balancerView) delete(ctx context.Context) (provider.Step, error) {
	b := v.balancer
	if b == nil {
		return v.deleteLeftovers(ctx)
	}
	v.hadNoFirewall = !b.Tags.flag(tagOpenFirewall)
	step := v.remove(append([]balancer{*b}, v.twins...))
	step.Accepted = b.Status == pendingDelete
	if len(step.Writes) == 0 {
		return step, nil
	}
	if !v.hadNoFirewall {
		if stages, err := v.closeFirewall(ctx); err != nil || len(stages) > 0 {
			return provider.Step{Writes: stages, Accepted: step.Accepted}, err
		}
	}
	var (
		drops []provider.Write
		err   error
	)
	switch f := v.graph.floating; {
	case b.Tags.flag(tagKeepFloatingIP):
		// Even one that is detached, which may not have the tag itself yet.
		drops, err = v.dropHeld(ctx, true)
	case f != nil && f.heldBy(v.holder):
		drops = append(drops, v.release(*f))
	}
	step.Writes = driverkit.InOrder(drops, step.Writes[0])
	return step, err
}

// deleteLeftovers removes what Octavia leaves behind when a load balancer goes, whoever deleted that.
func (v *balancerView) deleteLeftovers(ctx context.Context) (provider.Step, error) {
	v.forgetPredecessor()
	step := provider.Step{Accepted: true}
	drops, err := v.dropHeld(ctx, false)
	if err == nil && !v.hadNoFirewall {
		step.Writes, err = v.closeFirewall(ctx)
	}
	step.Writes = append(driverkit.InOrder(drops), step.Writes...)
	return step, err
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

// change names the next edit of a load balancer that stays. want is nil if only the backends change.
func (v *balancerView) change(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	switch b.Status {
	case active:
	case errored:
		// Octavia answers 409 for ERROR as well as for PENDING, so no edit is tried.
		return provider.Step{Err: inError("load balancer", &b.part)}, nil
	default:
		return provider.Step{Waiting: fmt.Sprintf("load balancer %s to leave %s", b.ID, b.Status)}, nil
	}
	if v.closesFirewall(want) {
		if stages, err := v.closeFirewall(ctx); err != nil || len(stages) > 0 {
			return provider.Step{Writes: stages}, err
		}
	}
	// The tags go first. They make it ours, and a group's changes reach only the load balancers that name it.
	if e, needed := planBalancer(b, wantedTags(b.Tags, goal, want), goal.Spec); needed {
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
		if step, err := v.changeParts(ctx, goal, want); err != nil || len(step.Writes) > 0 {
			return step, err
		}
		err = v.confirm(ctx, v.graph)
	}
	if err != nil {
		return provider.Step{}, err
	}
	return v.changeParts(ctx, goal, want)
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
	v.lastBackends = &resolvedBackends{named: *goal.Backends, backends: backends}
	return backends, nil
}

// changeParts names the next edit of the listeners, pools, monitors and members. If the graph is a
// prediction it names no deletion, so an empty step does not mean that the goal is met.
func (v *balancerView) changeParts(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Step, error) {
	if step, needed := v.mend(goal); needed {
		return step, nil
	}
	if want != nil {
		if edits := planListeners(v.balancer, v.graph, want); len(edits) > 0 {
			return v.editStep(edits[0], len(edits) > 1 || expectsMoreEdits(edits[0], goal)), nil
		}
	}
	return v.changeMembers(ctx, goal, want)
}

// changeMembers names the next edit once every wanted listener, pool and monitor is in place.
func (v *balancerView) changeMembers(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	g := v.graph
	w := &partsGoal{spec: goal.Spec, inherited: v.predecessor().members, resend: v.poolsToResend(), managed: goal.Backends != nil}
	if w.managed {
		var err error
		if w.backends, err = v.backendsOf(ctx, goal); err != nil {
			return provider.Step{}, err
		}
		if e, needed := planBalancer(b, b.Tags.with(tagInstance, w.waitingRefs(g)...), nil); needed {
			return v.editStep(e, true), nil
		}
	}

	security, stages, err := v.admit(ctx, w)
	if err != nil || len(stages) > 0 {
		return provider.Step{Writes: stages}, err
	}
	if edits := planMembers(g, w); len(edits) > 0 {
		return v.editStep(edits[0], len(edits) > 1), nil
	}
	if v.source != fromCloud {
		return provider.Step{}, nil
	}
	return v.finishParts(ctx, want, security)
}

// finishParts names what comes once the cloud shows every part in place. want and security may be nil.
func (v *balancerView) finishParts(ctx context.Context, want *wantedBalancer, security *firewallState) (provider.Step, error) {
	if len(v.graph.pools) > 0 {
		v.forgetPredecessor()
	}
	for _, p := range v.graph.pools {
		// A pool counts as healed only now that it has taken its members.
		v.mended.Delete(p.ID)
	}
	if want != nil {
		// Only now, so that nothing is exposed before its source ranges are in place.
		step, err := v.planAddress(ctx, want)
		if err != nil || len(step.Writes) > 0 || step.Waiting != "" {
			return step, err
		}
	}
	return v.narrowFirewall(ctx, security)
}

// editStep returns the step that makes an edit. more says that others will follow.
func (v *balancerView) editStep(e edit, more bool) provider.Step {
	if v.balancer.Provider == ovn {
		e = clearWayOnOVN(v.graph, e)
	}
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
		if e.sending != nil {
			e.sending()
		}
		after, err := v.apply(ctx, e)
		if err != nil {
			return err
		}
		if e.sent != nil {
			e.sent()
		}
		if v.source != notRead && !e.unpredictable {
			v.predicted = after
			v.moreEdits = more
		}
		return nil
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
	if err == nil || errors.Is(err, provider.ErrUnsupported) {
		v.resend.Delete(p.ID)
	}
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
