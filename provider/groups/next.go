package groups

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// maxSpecBytes keeps a record within what every store can hold.
const maxSpecBytes = 4 << 20

// Next implements [provider.View].
func (v *view) Next(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	b := v.newStepBuilder(goal)
	d := b.draft
	if d.Deleting {
		return b.deletion(ctx, goal.Delete), nil
	}
	if err := d.learnLocation(v.location(), v.purpose == toAdopt); err != nil {
		return provider.Step{}, err
	}
	if goal.Delete {
		return b.deletion(ctx, true), nil
	}
	d.learn()
	named, err := d.resolve(slices.Concat(goal.Remove, goal.Replace))
	if err != nil {
		return provider.Step{}, err
	}
	if len(goal.Remove) > 0 {
		return b.removal(ctx, named), nil
	}

	newlyMarked := d.markForReplacement(named)
	b.step.Accepted = !newlyMarked
	d.reviewRests()
	d.giveUpDeleted()
	switch {
	case goal.Resize != nil:
		err = b.applyResize(*goal.Resize)
	case goal.Spec != nil:
		err = b.applySpec(ctx, goal)
	}
	if err != nil {
		return provider.Step{}, err
	}
	b.decide(goal)

	if v.record == nil {
		// Machines wait for the next pass, which shows whether this record is the eldest.
		// That is not enough to confirm a claim, since a twin made a moment later may seem the elder.
		hasUnborn := slices.ContainsFunc(d.members, func(m *member) bool { return m.phase() == phaseUnborn })
		b.claim(hasUnborn && !v.confirmClaims)
		return b.finish(), nil
	}
	b.addMemberSteps(ctx, d.members)
	b.summary.checked.hash = d.hashes[0]
	b.summarize()
	return b.finish(), nil
}

// decide says which members come and go, and what the new ones will run.
func (b *stepBuilder) decide(goal provider.NodeGroupGoal) {
	d := b.draft
	b.bootstrap, b.noBootstrap = provider.FindBootstrap(goal.Bootstraps, d.Spec.Bootstrap)

	// Who goes for ill health, or for a better choice.
	due := d.reviewHealth(goal.Health)
	d.reviewReturn()
	switch {
	case b.noBootstrap != nil:
		goal.Ready = nil // A client that can make no successor takes no machine away for one.
	case !b.acceptOnly:
		d.repair(due)
		d.beginReturn()
	}

	// Who goes in a roll, and who fills the vacant places.
	d.move(goal.Ready)
	d.reviewReturn() // move may have removed one of a return's two members.

	// What the members that have no machine will try.
	d.reviewFailures()
	if d.Spec.Fallback != nil && !b.view.claimedByOther() {
		d.choose()
	}

	if goal.DryRun {
		before := cmp.Or(b.view.observed, &provider.NodeGroup{}).Status.Members
		b.step.Members = roster.Changes(before, d.group(), d.rollout())
	}
}

// applyResize and applySpec judge by the stored record alone whether the goal
// is accepted, so that a stray does not pass for another writer.
func (b *stepBuilder) applyResize(r provider.Resize) error {
	stored := b.view.record.Sizes
	size := stored.Total()
	if r.Zone != "" {
		size = stored[r.Zone]
	}
	b.step.Accepted = size == r.Size
	return b.draft.resize(r)
}

func (b *stepBuilder) applySpec(ctx context.Context, goal provider.NodeGroupGoal) error {
	d := b.draft
	spec := *goal.Spec
	stored := b.view.record
	var before provider.NodeGroupSpec
	if stored != nil {
		before = stored.Spec
	}
	if len(spec.Zones) == 0 {
		spec.Zones = before.Zones
	}
	switch {
	case stored != nil && spec.Size != nil:
		before.Size = new(stored.Sizes.Total())
	case stored == nil && spec.Size == nil && spec.Bounds != nil:
		spec.Size = new(max(spec.Bounds.Min, d.Sizes.Total()))
	}
	b.step.Changes = provider.Diff(before, spec)
	b.step.Accepted = stored != nil && len(b.step.Changes) == 0

	if !b.step.Accepted {
		if err := b.changeSpec(ctx, before, spec, goal.Bootstraps); err != nil {
			return err
		}
	}
	if spec.Size == nil {
		return nil
	}
	return d.resize(provider.Resize{Size: *spec.Size})
}

// changeSpec puts a spec in the draft, unless the store or the cloud would refuse it, even at size 0.
func (b *stepBuilder) changeSpec(ctx context.Context, before, spec provider.NodeGroupSpec, bootstraps map[string]provider.Bootstrap) error {
	if _, err := provider.FindBootstrap(bootstraps, spec.Bootstrap); err != nil && spec.Bootstrap != before.Bootstrap {
		return err
	}
	hashes := b.draft.hashes
	b.draft.respec(spec)
	if data, _ := json.Marshal(b.draft.Spec); len(data) > maxSpecBytes {
		return provider.Invalid("template", "the spec has %d bytes, and the limit is %d", len(data), maxSpecBytes)
	}
	sameMachines := slices.Equal(b.draft.hashes, hashes) && slices.Equal(spec.Zones, before.Zones)
	if sameMachines && b.view.record != nil {
		return nil
	}
	for zone := range b.draft.Sizes {
		for choice := range b.draft.choices {
			_, err := b.view.instances.Next(ctx, b.creationGoal(entry{Name: memberName(b.view.name), Zone: zone}, choice))
			if e := provider.AsError(err); e != nil {
				e.Field = groupField(e.Field, choice)
				return e
			}
		}
	}
	return nil
}

// groupField returns the field of a group's spec that an instance's field came from.
func groupField(field string, choice int) string {
	if field == string(provider.FieldZone) {
		return string(provider.FieldZones)
	}
	if name, ok := strings.CutPrefix(field, "template."); ok && choice > 0 {
		return fmt.Sprintf("fallback.alternatives[%d].%s", choice-1, name)
	}
	return field
}

// removal is the step that concerns the named members and no other.
func (b *stepBuilder) removal(ctx context.Context, named []*member) provider.Step {
	newlyMarked := b.draft.remove(named)
	b.step.Accepted = !newlyMarked
	b.addMemberSteps(ctx, named)
	b.step.Total = len(named)
	b.step.Done = len(named) - min(b.going, len(named))
	b.awaitDepartures()
	return b.finish()
}

// awaitDepartures says what a step that only removes members waits for, or why it cannot go on.
func (b *stepBuilder) awaitDepartures() {
	if b.waiting > 0 {
		b.step.Waiting = roster.Count(b.going, "member") + " to go"
	} else if b.failed != nil {
		b.step.Err = b.failed
	}
}

// summarize says how far the group is, and what it waits for or why it has failed.
func (b *stepBuilder) summarize() {
	members := b.draft.group().Members
	progress := roster.ProgressOf(members)
	progress.Leaving = b.going
	b.step.Done = progress.Done
	b.step.Total = b.draft.Sizes.Total()

	awaited := progress.Awaited()
	if b.waiting > 0 && awaited == "" {
		awaited = b.firstWait
	}
	if n := b.draft.resting(); n > 0 && awaited != "" {
		awaited += ", with " + roster.Count(n, "choice") + " resting"
	}
	nothingToWrite := len(b.stages) == 0 && !b.changed()
	if b.waiting > 0 || nothingToWrite {
		b.step.Waiting = awaited
	}

	failure := roster.Failure(members)
	if failure == nil {
		failure = b.failed
	}
	if failure == nil {
		return
	}
	// Quota and stockout are reported at once. Another failure lets the other members finish first.
	if b.waiting == 0 || (failure.Code.Exhausted() && b.going == 0) {
		b.step.Err = failure
	}
}

// deletion marks the record, removes the members and what they left, and
// removes the record last. asked is false for a call that only finds the group being deleted.
func (b *stepBuilder) deletion(ctx context.Context, asked bool) provider.Step {
	v := b.view
	marked := v.record != nil && v.record.Deleting
	b.step.Accepted = asked && marked
	b.draft.Deleting = true
	b.draft.learn()
	if v.record != nil {
		b.draft.Sizes = v.record.Sizes
	}
	b.claim(false)

	gone := b.dismissAll(ctx)
	if b.going > 0 {
		b.awaitDepartures()
		// A stray may belong to a new group of this name. Then this record has gone, and writing it fails.
		hasStrays := slices.ContainsFunc(b.draft.members, func(m *member) bool { return m.stray })
		worthSaving := !marked || v.confirmedAbsence || hasStrays || v.claimedByUs()
		if v.record == nil || (!worthSaving && !v.record.fromFastClock()) {
			return b.assemble()
		}
		b.draft.bury(gone)
		return b.assemble(b.save(asked && !marked))
	}
	if v.record != nil && !marked {
		// Even with no machine in sight: a writer that is about to create one must lose.
		return b.assemble(b.save(asked))
	}
	return b.lastOfDeletion(ctx)
}

// lastOfDeletion removes the parts that the members left, and then the record.
func (b *stepBuilder) lastOfDeletion(ctx context.Context) provider.Step {
	v := b.view
	if v.leftNoParts && v.stored.ID == "" && len(v.machines) == 0 {
		return b.assemble()
	}
	parts, err := v.instances.Next(ctx, provider.InstanceGoal{
		Marks: b.marks(), Membership: provider.Membership{NodeGroup: v.name}, Delete: true,
	})
	if err != nil {
		b.noteFailure(err)
	}
	busy := b.merge(parts, "")
	b.step.Waiting = parts.Waiting
	if b.failed != nil {
		b.step.Err = b.failed
	} else if !busy && v.stored.ID != "" {
		last := v.deleteRecord(v.stored)
		last.Detaches = true
		b.summary.leftNoParts = true
		b.stages = [][]provider.Write{{last}}
	}
	return b.assemble()
}
