package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// changed reports that the draft differs from the stored record.
func (b *stepBuilder) changed() bool {
	return b.view.record == nil || !b.draft.matches(b.view.record)
}

// finish returns the step, with a write of the record if the draft differs from it.
func (b *stepBuilder) finish() provider.Step {
	if len(b.creations) > 0 {
		b.finally = append(b.finally, b.endCreations)
	}
	if !b.changed() {
		return b.assemble()
	}
	return b.assemble(b.save(!b.step.Accepted))
}

// assemble returns the step, with the record's write, if any, before the instances'.
func (b *stepBuilder) assemble(save ...provider.Write) provider.Step {
	v := b.view
	var twins []provider.Write
	for _, twin := range v.twinRecords {
		twins = append(twins, v.deleteRecord(twin))
	}
	stages := append([][]provider.Write{twins, save}, b.stages...)
	b.step.Writes = slices.DeleteFunc(stages, func(stage []provider.Write) bool { return len(stage) == 0 })
	if len(b.finally) > 0 {
		b.step.Finally = b.runFinally
	}
	b.summary.idle = len(b.step.Writes) == 0 && b.waiting == 0 && b.step.Err == nil
	v.lastStep = b.summary
	return b.step
}

func (b *stepBuilder) runFinally(ctx context.Context) error {
	var errs []error
	for _, f := range b.finally {
		errs = append(errs, f(ctx))
	}
	return errors.Join(errs...)
}

// save returns the write of the record. commits is true if that stores the call's goal.
func (b *stepBuilder) save(commits bool) provider.Write {
	v := b.view
	existed := v.record != nil
	write := provider.Write{Summary: "create the record", Commits: commits, Minor: true, Events: b.draft.events}
	if existed {
		write.Summary = "update the record" + b.draft.difference(v.record)
		before := *v.record
		before.Location = b.draft.Location
		before.Claim = b.draft.Claim
		write.Bookkeeping = b.draft.matches(&before)
	}
	write.Do = func(ctx context.Context) (provider.Operation, error) {
		err := b.put(ctx)
		v.onlyStoredGoal.Store(commits && existed && err == nil)
		return nil, err
	}
	return write
}

// put writes the draft to the store.
func (b *stepBuilder) put(ctx context.Context) error {
	v := b.view
	r := b.draft.seal()
	r.forgetOld(v.lag)
	r.Serial = 1
	if v.record != nil {
		r.Serial += v.record.Serial
	}

	next := v.stored
	next.Owner = v.owner
	next.Name = v.name
	next, err := r.encode(next)
	if err != nil {
		return err
	}
	start := time.Now()
	next, err = v.store.Put(ctx, next)
	if err != nil {
		return err
	}
	v.written.Set(v.groupKey, recordVersion{next.ID, r.Serial})
	// A new record may have an elder twin, so it is read back before it is used.
	if v.record == nil {
		return nil
	}
	confirm := v.confirmClaims && r.Claim.By == v.id
	if confirm {
		// An overlapping write should take about as long as this one did.
		if err := v.confirmClaim(ctx, r.Claim, time.Since(start)); err != nil {
			return err
		}
	}
	v.recordState = recordState{stored: next, record: r, readAt: time.Now(), ownWrite: true, claimConfirmed: confirm}
	return nil
}

func (v *view) deleteRecord(stored Record) provider.Write {
	return provider.Write{Summary: "delete record " + stored.ID, Minor: true, Do: func(ctx context.Context) (provider.Operation, error) {
		if stored.ID == v.stored.ID {
			v.record = nil
			v.written.Delete(v.groupKey)
		}
		return nil, v.store.Delete(ctx, stored)
	}}
}

// difference completes the summary of a record's write.
func (d *draft) difference(before *record) string {
	after := d.record
	if after.Deleting && !before.Deleting {
		return ": delete the group"
	}
	var parts []string
	if !maps.Equal(before.Sizes, after.Sizes) {
		parts = append(parts, fmt.Sprint("size ", after.Sizes.Total()))
	}
	changed := changedMembers(before.Members, d.members)
	for _, verb := range []string{"add", "remove", "note", "forget"} {
		switch names := changed[verb]; {
		case len(names) == 1:
			parts = append(parts, verb+" "+names[0])
		case len(names) > 1:
			parts = append(parts, fmt.Sprintf("%s %s and %d more", verb, names[0], len(names)-1))
		}
	}
	if n := after.resting(); n > 0 {
		parts = append(parts, roster.Count(n, "choice")+" resting")
	}
	if after.Attempts > 0 {
		parts = append(parts, "after "+roster.Count(after.Attempts, "failed attempt"))
	}
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, ", ")
}

// withoutCommonEnds spares the comparing of most of a large group, since members keep their order.
func withoutCommonEnds(before []entry, after []*member) ([]entry, []*member) {
	for len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1].entry {
		before = before[:len(before)-1]
		after = after[:len(after)-1]
	}
	for len(before) > 0 && len(after) > 0 && before[0] == after[0].entry {
		before = before[1:]
		after = after[1:]
	}
	return before, after
}

// changedMembers returns the names of the members that differ, by the verb for what happens to them.
func changedMembers(before []entry, after []*member) map[string][]string {
	before, after = withoutCommonEnds(before, after)
	old := make(map[string]*entry, len(before))
	for i := range before {
		old[before[i].Name] = &before[i]
	}
	names := map[string][]string{}
	for _, e := range after {
		was := old[e.Name]
		delete(old, e.Name)
		verb := "note"
		switch {
		case was != nil && e.entry == *was && (e.failure != nil) == (was.Failure > 0):
			continue
		case e.Leaving && (was == nil || !was.Leaving):
			verb = "remove"
		case was == nil:
			verb = "add"
		}
		names[verb] = append(names[verb], e.Name)
	}
	names["forget"] = slices.Sorted(maps.Keys(old))
	return names
}
