package apply

import (
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/provider"
)

// undo brings the resource back to what the step found.
func (c *change[S, R]) undo(ctx context.Context) (lost []string, err error) {
	now, err := c.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case c.untouched(now):
		return nil, nil
	case !c.unchangedByOthers(now):
		return nil, provider.Errorf(provider.ErrConflict, "another writer has changed it, so it was left as it is")
	case !c.before.exists():
		// Also when it does not exist: a create that failed may have left parts.
		err := c.api.Delete(ctx, c.ref.Name, provider.IfVersion(now.version))
		if errors.Is(err, provider.ErrNotOwned) && !now.exists() {
			return nil, nil
		}
		return nil, err
	}

	options := []provider.CallOption{provider.IfVersion(now.version), provider.InSet(c.before.Set)}
	if c.action == provider.ActionReplace {
		options = append(options, provider.AllowReplace())
	}
	applied := c.spec
	if c.request.Delete && c.ref.Kind != provider.KindInstance {
		applied = c.before.spec
	}
	spec, partial := c.restore(applied, c.before, now)
	r, err := c.api.Ensure(ctx, spec, options...)
	if err != nil {
		return nil, err
	}
	return c.lost(c.stateOf(r)), partial
}

// untouched reports that the step failed without changing anything.
func (c *change[S, R]) untouched(now state[S]) bool {
	if !c.failed {
		return false
	}
	if !c.wrote.Load() && !c.afterIsStale && c.after.sameAs(c.before) {
		return true
	}
	// A delete that failed may have removed parts, and a create may have left some.
	isUpdate := c.before.exists() && !c.request.Delete
	return isUpdate && now.phase != provider.StateDeleting && now.sameAs(c.before)
}

// unchangedByOthers reports that nobody has changed the resource since the step did.
func (c *change[S, R]) unchangedByOthers(now state[S]) bool {
	switch {
	case c.superseded:
		return false
	case !now.exists():
		// Recreating what another writer has deleted would undo their change.
		return !c.before.exists() || c.after.goneOrGoing() || c.afterIsStale
	case c.afterIsStale:
		return now.version == c.after.version || !slices.ContainsFunc(provider.Diff(c.after.spec, now.spec), c.foreign(now))
	case !c.before.exists():
		return now.sameAs(c.after)
	}
	return now.version == c.after.version
}

// foreign returns a test for a field that has changed to something that the step did not ask for.
func (c *change[S, R]) foreign(now state[S]) func(provider.FieldChange) bool {
	notAsAsked := provider.Diff(now.spec, c.spec)
	return func(changed provider.FieldChange) bool {
		// A field that had no value may have got the cloud's default, and listeners change one at a time.
		return changed.From != "" && changed.Field != "listeners" &&
			slices.ContainsFunc(notAsAsked, func(f provider.FieldChange) bool { return f.Field == changed.Field })
	}
}

// lost lists what the restored resource lacks.
func (c *change[S, R]) lost(restored state[S]) []string {
	var lost []string
	kept := make(map[string]bool, len(restored.parts))
	for _, p := range restored.parts {
		kept[p.id] = true
	}
	for _, p := range c.before.parts {
		if !kept[p.id] {
			lost = append(lost, p.description)
		}
	}
	// An unset field is not drift, so a spec cannot unset it again.
	for _, f := range provider.Diff(c.before.spec, restored.spec) {
		lost = append(lost, "the earlier value of "+f.Field)
	}
	if c.before.Owner == "" {
		lost = append(lost, "its lack of an owner")
	}
	return lost
}
