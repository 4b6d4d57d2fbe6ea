package groups

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// staleRecordsFor is how long a read that contradicts this process's last write is taken to be stale.
// After that it is believed: the write was lost.
const staleRecordsFor = 10 * time.Second

// recordVersion is a record's ID in the store, and its serial.
type recordVersion struct {
	id     string
	serial int
}

// List implements [provider.Driver].
func (d *driver) List(ctx context.Context, r provider.ListRequest) ([]provider.NodeGroup, error) {
	query := Query{Owner: r.Owner}
	if r.IncludeUnowned {
		query.Owner = ""
	}
	records, err := d.listRecords(ctx, query)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	instances, err := d.instances.List(ctx, provider.ListRequest{Owner: r.Owner, IncludeUnowned: r.IncludeUnowned})
	if err != nil {
		return nil, err
	}
	views, err := d.overviews(ctx, records, instances)
	groups := make([]provider.NodeGroup, len(views))
	for i, v := range views {
		groups[i] = *v.observed
	}
	return groups, err
}

// listRecords returns the records that the store could not unpack too, each with its Err.
func (d *driver) listRecords(ctx context.Context, q Query) ([]Record, error) {
	records, err := d.store.List(ctx, q)
	if err != nil && !slices.ContainsFunc(records, func(r Record) bool { return r.Err != nil }) {
		return nil, err
	}
	return records, nil
}

// overviews returns a view of each group whose record can be read, and the
// first failure to read a record or a member. The views are not for changing a group.
func (d *driver) overviews(ctx context.Context, records []Record, instances []provider.Instance) (views []*view, failure error) {
	var keys []groupKey
	stored := map[groupKey][]Record{}
	for _, record := range records {
		key := groupKey{record.Owner, record.Name}
		if stored[key] == nil {
			keys = append(keys, key)
		}
		stored[key] = append(stored[key], record)
	}
	machines := map[groupKey][]*provider.Instance{}
	for i := range instances {
		key := groupOf(&instances[i])
		machines[key] = append(machines[key], &instances[i])
	}

	for _, key := range keys {
		v := &view{driver: d, groupKey: key, purpose: toList}
		if err := v.setRecords(stored[key], nil); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if err := v.observe(ctx, machines[key]); err != nil {
			return nil, err
		}
		views = append(views, v)
		failure = cmp.Or(failure, v.Unread())
	}
	return views, failure
}

func groupOf(in *provider.Instance) groupKey {
	return groupKey{in.Owner, in.Status.Membership.NodeGroup}
}

// Read implements [provider.Driver].
func (d *driver) Read(ctx context.Context, r provider.ReadRequest) (provider.NodeGroupView, error) {
	v := &view{driver: d, groupKey: groupKey{r.Owner, r.Name}, purpose: toChange}
	switch {
	case r.ToDelete:
		v.purpose = toDelete
	case r.IncludeUnowned:
		v.purpose = toAdopt
	}

	records, err := d.listRecords(ctx, Query{Owner: r.Owner, Name: r.Name})
	if err == nil && len(records) == 0 && r.IncludeUnowned {
		records, err = d.listRecords(ctx, Query{Name: r.Name})
		if len(records) > 0 {
			v.owner = records[0].Owner
		}
	}
	if err != nil {
		return nil, err
	}
	if err := v.setRecords(records, nil); err != nil {
		return nil, err
	}
	machines, err := v.listMachines(ctx)
	if err != nil {
		return nil, err
	}
	return v, v.observe(ctx, machines)
}

// setRecords takes the group's record and its twins from a store's list. last,
// unless it is nil, is an earlier view whose record need not be decoded again.
func (v *view) setRecords(records []Record, last *view) error {
	records = slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return groupKey{r.Owner, r.Name} != v.groupKey })
	v.readAt = time.Now()
	for i, stored := range records {
		// Twins too, since a newer release's record must stay untouched.
		r, err := v.open(stored, last)
		if err != nil {
			return err
		}
		if i == 0 {
			v.stored = stored
			v.record = r
			v.twinRecords = records[1:]
		}
	}
	return v.checkFresh()
}

// open decodes a record that may be used here. For a deletion, a damaged one is nil.
func (v *view) open(stored Record, last *view) (*record, error) {
	if last != nil && last.record != nil && stored.Err == nil && sameContent(stored, last.stored) {
		return last.record, nil
	}
	r, err := decode(stored)
	if v.purpose == toDelete && errors.Is(err, provider.ErrFailed) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if here := v.location(); r.Location.conflictsWith(here) {
		return nil, provider.Errorf(provider.ErrConflict,
			"the record of node group %q was made in %v, and the credentials are for %v; groups in both need different owners", v.name, r.Location, here)
	}
	return r, nil
}

func sameContent(a, b Record) bool {
	return bytes.Equal(a.Data, b.Data) && bytes.Equal(a.UserData, b.UserData)
}

func (d *driver) location() location {
	return location{Project: d.traits.Project, Region: d.traits.Region}
}

// checkFresh refuses a read that is older than this process's last write.
func (v *view) checkFresh() error {
	written, ok := v.written.Get(v.groupKey)
	if !ok {
		return nil
	}
	// On a cloud that never lags, a record that is missing has been deleted.
	stale := v.stored.ID == "" && v.lag > 0
	if v.record != nil && v.stored.ID == written.id {
		// An older release writes no serial.
		stale = v.record.Serial != 0 && v.record.Serial < written.serial
	}
	if stale {
		return provider.Errorf(provider.ErrUnavailable, "the store does not show the last write to the record of node group %q yet", v.name)
	}
	return nil
}

func (v *view) listMachines(ctx context.Context) ([]*provider.Instance, error) {
	v.listing = listing{at: time.Now()}
	instances, err := v.instances.List(ctx, provider.ListRequest{Owner: v.owner, NodeGroup: v.name})
	return v.ofGroup(instances), err
}

// ofGroup returns those of the instances that bear the group's mark.
func (v *view) ofGroup(instances []provider.Instance) []*provider.Instance {
	machines := make([]*provider.Instance, 0, len(instances))
	for i := range instances {
		if groupOf(&instances[i]) == v.groupKey {
			machines = append(machines, &instances[i])
		}
	}
	return machines
}
