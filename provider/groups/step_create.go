package groups

import (
	"context"
	"slices"

	"github.com/muster/muster/provider"
)

// creation is one member's create within a step.
type creation struct {
	member *member
	// providerID is what the driver reported.
	providerID string
	// tried is true once one of its writes has been sent.
	tried bool
}

func (c *creation) answered(providerID string) { c.providerID = providerID }

func (b *stepBuilder) creationGoal(e entry, choice int) provider.InstanceGoal {
	d := b.draft
	goal := b.goalFor(e.Name, nil)
	goal.Token = b.view.token(e)
	goal.Membership.TemplateHash = d.hashes[choice]
	goal.Spec = &provider.InstanceSpec{Name: e.Name, Zone: e.Zone, Template: d.choices[choice], Extensions: d.Spec.Extensions}
	// These describe the Node, and mean nothing to a machine.
	goal.Spec.Template.NodeLabels = nil
	goal.Spec.Template.Taints = nil
	return goal
}

// claim has the draft claim the right to create machines, or give this process's claim up.
func (b *stepBuilder) claim(wanted bool) {
	v := b.view
	switch {
	case wanted && !b.acceptOnly && !b.claimIsFresh():
		b.draft.Claim = claim{By: v.id, At: now()}
	case !wanted && v.claimedByUs():
		b.draft.Claim = claim{}
	}
}

func (b *stepBuilder) claimIsFresh() bool {
	return b.view.claimedByUs() && b.view.record.Claim.At.age() < renewClaimAfter
}

// trackCreation has the writes of a member's step keep to the claim, and note how they end.
func (b *stepBuilder) trackCreation(c *creation, step provider.Step) {
	if len(slices.Concat(step.Writes...)) == 0 {
		return // Waiting for a part that comes before the machine needs no claim.
	}
	b.creations = append(b.creations, c)
	chosen := &member{entry: c.member.entry} // The draft's member changes while the writes run.
	tolerates := func(e *provider.Error) bool { return isPermanent(e) && b.draft.movesOn(chosen, e) }
	for _, stage := range step.Writes {
		for i, write := range stage {
			stage[i].Tolerates = tolerates
			stage[i].Do = func(ctx context.Context) (provider.Operation, error) { return b.create(ctx, c, write) }
		}
	}
}

// create makes one write of a creation. The one that has Commits set is the create itself.
func (b *stepBuilder) create(ctx context.Context, c *creation, write provider.Write) (provider.Operation, error) {
	before, err := b.beginCreate(ctx, c)
	if err != nil {
		return nil, err
	}
	operation, err := write.Do(ctx)
	e := provider.AsError(err)
	if e != nil && e.Code == provider.ErrQuotaExceeded && b.makingRoom() {
		return nil, provider.Errorf(provider.ErrBusy, "the quota is used up until a member has gone: %s", e.Message)
	}

	key := memberKey{b.view.groupKey, c.member.Name}
	switch {
	case write.Commits:
		if o, ok := before.sent(c.providerID, operation, e, ctx.Err() != nil); ok {
			b.view.departed.Delete(o.providerID)
			b.view.outcomes.Set(key, o)
		}
		return nil, err // The view polls the operation.
	case e != nil && ctx.Err() == nil && isPermanent(e):
		before.At = now()
		b.view.outcomes.Set(key, outcome{attempt: before}.failed(e))
	}
	return operation, err
}

// beginCreate renews the claim if it is getting old, confirms it if need be, and returns the member's attempt.
func (b *stepBuilder) beginCreate(ctx context.Context, c *creation) (attempt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.claimIsFresh() {
		b.noteOutcomes()
		b.claim(true)
		if err := b.put(ctx); err != nil {
			return attempt{}, err
		}
	}
	if v := b.view; !v.holdsClaim() {
		// The claim's write lost its reply, or its call ended. How long it took is not known.
		found := v.record.Claim
		if err := v.confirmClaim(ctx, found, maxOverlap-found.At.age()); err != nil {
			return attempt{}, err
		}
		v.claimConfirmed = true
	}
	c.tried = true
	return c.member.Attempt, nil
}

// makingRoom reports that a machine which serves nothing is on its way out, and will free its share of a quota.
func (b *stepBuilder) makingRoom() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.draft.members, func(m *member) bool {
		return m.phase() == phaseLeaving && (!m.machineIs(provider.StateRunning) || m.underRepair())
	})
}

// noteOutcomes puts the outcomes of the step's creates so far into the draft.
func (b *stepBuilder) noteOutcomes() {
	for _, c := range b.creations {
		m := c.member
		if o, ok := b.view.outcomes.Get(memberKey{b.view.groupKey, m.Name}); ok && c.tried {
			m.apply(o)
		}
		if m.refusal != nil {
			b.draft.fail(m, m.refusal)
		}
	}
}

// endCreations stores how the creates ended, and gives up the claim.
func (b *stepBuilder) endCreations(ctx context.Context) error {
	if !b.view.holdsClaim() {
		return nil // The write that was to claim it failed or was not confirmed, so nothing was sent.
	}
	b.noteOutcomes()
	b.spreadRefusals()
	b.claim(false)
	return b.put(ctx)
}

// spreadRefusals has a refusal stand for the members that were not tried, and would meet the same.
func (b *stepBuilder) spreadRefusals() {
	var everywhere *failure
	byZone := map[string]*failure{}
	for _, c := range b.creations {
		switch f := c.member.failure; {
		case f == nil || f.Code == provider.ErrFailed:
		case f.Code == provider.ErrQuotaExceeded:
			everywhere = f
		default:
			byZone[c.member.Zone] = f
		}
	}
	for _, c := range b.creations {
		if c.tried {
			continue
		}
		c.member.failure = everywhere
		if f := byZone[c.member.Zone]; f != nil {
			c.member.failure = f
		}
	}
}
