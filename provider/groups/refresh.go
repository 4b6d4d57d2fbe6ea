package groups

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

const (
	// keepRecord is how long Refresh keeps a record while machines are starting or going.
	keepRecord = 30 * time.Second
	// keepOwnWrite is how long it otherwise keeps a record that the view has written.
	keepOwnWrite = 100 * time.Millisecond
	// keepMachines is how long it keeps the machines of a group that is at rest.
	keepMachines = 30 * time.Second

	// A roll of a group of manyMachines or more lists only what has changed, and all of it every relistAfter.
	manyMachines = 50
	relistAfter  = 2 * time.Minute
)

// listing says when a group's machines were last listed in full, and where the changes since then end.
type listing struct {
	at     time.Time
	cursor string
}

// stepSummary is what Refresh needs to know about the step before it.
type stepSummary struct {
	// idle is true if there was nothing to write or wait for.
	idle bool
	// awaitsParts is true if a running machine was waited for, as for its address. That may not count as a change.
	awaitsParts bool
	// leftNoParts is true if all that was left of a group that is being deleted was its record.
	leftNoParts bool
	checked     checked
}

// checked says which machines have been found to have all their parts and labels, so that the driver need not be asked again.
type checked struct {
	// hash is that of the template that they were checked against, or empty if none was checked.
	hash string
	// except holds the names of those that must be checked again.
	except map[string]bool
}

func (u checked) has(in *provider.Instance, hash string) bool {
	return u.hash == hash && !u.except[in.Spec.Name]
}

// Refresh implements [provider.Refresher]. An old record is safe to wait on:
// writes to it are conditional, marks of removal are never taken back, and no
// machine is created on its word.
func (v *view) Refresh(ctx context.Context) (provider.NodeGroupView, error) {
	next := &view{driver: v.driver, groupKey: v.groupKey, purpose: v.purpose, leftNoParts: v.lastStep.leftNoParts}
	machines, err := v.refreshInto(ctx, next)
	if err != nil {
		return nil, err
	}
	return next, next.observe(ctx, machines)
}

// refreshInto gives the next view its record, and returns its machines.
func (v *view) refreshInto(ctx context.Context, next *view) ([]*provider.Instance, error) {
	if v.onlyStoredGoal.Load() && len(v.twinRecords) == 0 && time.Since(v.readAt) < keepOwnWrite {
		next.inheritRecord(v)
		return next.inheritMachines(v), nil
	}
	if v.atRest() {
		if err := next.readRecords(ctx, v); err != nil {
			return nil, err
		}
		if next.stored.ID == v.stored.ID && next.stored.Revision == v.stored.Revision {
			next.lastStep.idle = true
			return next.inheritMachines(v), nil
		}
		return next.listMachines(ctx)
	}

	machines, err := next.relistMachines(ctx, v)
	if err != nil {
		return nil, err
	}
	if v.canKeepRecord(machines) {
		next.inheritRecord(v)
		return machines, nil
	}
	return machines, next.readRecords(ctx, v)
}

func (v *view) inheritRecord(last *view) {
	v.recordState = last.recordState
	v.ownWrite = false
}

func (v *view) inheritMachines(last *view) []*provider.Instance {
	v.listing = last.listing
	return slices.Clone(last.machines)
}

func (v *view) readRecords(ctx context.Context, last *view) error {
	records, err := v.listRecords(ctx, Query{Owner: v.owner, Name: v.name})
	if err != nil {
		return err
	}
	return v.setRecords(records, last)
}

// atRest reports that the group was complete a short while ago. A call that looks again has
// then only been waiting for load balancers.
func (v *view) atRest() bool {
	complete := v.observed != nil && v.observed.Status.State == provider.StateRunning
	return complete && v.lastStep.idle && time.Since(v.listing.at) < keepMachines
}

func (v *view) canKeepRecord(machines []*provider.Instance) bool {
	if v.record == nil || len(v.twinRecords) > 0 {
		return false
	}
	mayCreate := slices.ContainsFunc(v.record.Members, func(e entry) bool { return !e.Leaving && e.ProviderID == "" })
	if mayCreate && !v.record.Deleting && !allListed(v.record.Members, machines) {
		return false
	}
	moving := slices.ContainsFunc(machines, func(in *provider.Instance) bool {
		return in.Status.State == provider.StatePending || in.Status.State == provider.StateDeleting
	})
	if moving {
		return time.Since(v.readAt) < keepRecord
	}
	return v.ownWrite && time.Since(v.readAt) < keepOwnWrite
}

// allListed reports that each member that stays has a machine of its name.
func allListed(entries []entry, machines []*provider.Instance) bool {
	names := make(map[string]bool, len(machines))
	for _, in := range machines {
		names[in.Spec.Name] = true
	}
	return !slices.ContainsFunc(entries, func(e entry) bool { return !e.Leaving && !names[e.Name] })
}

// relistMachines lists the machines again or, in a roll of a large group, only those that have changed.
func (v *view) relistMachines(ctx context.Context, last *view) ([]*provider.Instance, error) {
	lister, ok := v.instances.(provider.ChangeLister)
	if !ok || !last.inLargeRoll() {
		return v.listMachines(ctx)
	}
	v.listing = last.listing
	if last.lastStep.awaitsParts || v.listing.cursor == "" || time.Since(v.listing.at) >= relistAfter {
		v.listing = listing{at: time.Now()}
	}
	whole := v.listing.cursor == ""
	changes, err := lister.ListChanges(ctx, provider.ChangesRequest{Owner: v.owner, NodeGroup: v.name, Cursor: v.listing.cursor})
	if err != nil {
		return nil, err
	}
	v.listing.cursor = changes.Cursor
	changed := v.ofGroup(changes.Changed)
	if whole {
		return changed, nil
	}

	v.checked = checked{hash: last.lastStep.checked.hash, except: map[string]bool{}}
	maps.Copy(v.checked.except, last.lastStep.checked.except)
	outdated := map[string]bool{}
	for _, id := range changes.Gone {
		outdated[id] = true
	}
	for _, in := range changed {
		outdated[in.Status.ProviderID] = true
		v.checked.except[in.Spec.Name] = true
	}
	unchanged := slices.DeleteFunc(slices.Clone(last.machines), func(in *provider.Instance) bool { return outdated[in.Status.ProviderID] })
	return append(unchanged, changed...), nil
}

func (v *view) inLargeRoll() bool {
	if v.observed == nil || len(v.machines) < manyMachines {
		return false
	}
	return slices.ContainsFunc(v.observed.Status.Members, func(m provider.Member) bool { return m.Replacing })
}
