package groups

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster/muster/provider"
)

// FindOrphans implements [provider.OrphanFinder]. It finds twin records, twin
// machines, machines that were created after their member was removed, and
// machines whose group has no record.
func (d *driver) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	records, err := d.listRecords(ctx, Query{Owner: r.Owner})
	if err != nil {
		return nil, err
	}
	instances, err := d.instances.List(ctx, provider.ListRequest{Owner: r.Owner})
	if err != nil {
		return nil, err
	}
	views, failure := d.overviews(ctx, records, instances)

	var (
		found    []provider.Leftover
		machines = unrecorded(r.Owner, records, instances)
	)
	for _, v := range views {
		found = append(found, v.orphanRecords()...)
		machines = append(machines, v.orphanMachines()...)
	}
	for _, o := range machines {
		leftover, err := d.leftover(ctx, o)
		failure = cmp.Or(failure, err)
		found = append(found, leftover)
	}
	return found, failure
}

// orphanMachine is a machine with a group's mark that is none of its members.
type orphanMachine struct {
	*provider.Instance
	reason     string
	unrecorded bool
}

func unrecorded(owner string, records []Record, instances []provider.Instance) (found []orphanMachine) {
	recorded := map[groupKey]bool{}
	for _, r := range records {
		recorded[groupKey{r.Owner, r.Name}] = true
	}
	for i := range instances {
		key := groupOf(&instances[i])
		if key.owner != owner || key.name == "" || recorded[key] {
			continue
		}
		reason := fmt.Sprintf("node group %q has no record: ensure the group to take it back, or delete the group", key.name)
		found = append(found, orphanMachine{&instances[i], reason, true})
	}
	return found
}

func (v *view) orphanRecords() (found []provider.Leftover) {
	for _, twin := range v.twinRecords {
		found = append(found, provider.Leftover{Delete: v.deleteRecord(twin), Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: "record", Name: v.name}, ID: twin.ID, CreatedAt: twin.CreatedAt,
			Reason: "a twin of " + v.stored.ID,
		}})
	}
	return found
}

func (v *view) orphanMachines() (found []orphanMachine) {
	for _, m := range v.members {
		if m.hidden {
			continue // Its namesake may be all that it has.
		}
		machines := m.twins
		reason := "a twin of member " + m.Name
		if m.stray && m.Leaving {
			machines = append(machines, m.machine)
			reason = "its member was removed"
		}
		for _, in := range machines {
			found = append(found, orphanMachine{Instance: in, reason: reason})
		}
	}
	return found
}

func (d *driver) leftover(ctx context.Context, o orphanMachine) (provider.Leftover, error) {
	l := provider.Leftover{Orphan: provider.Orphan{
		Ref: provider.Ref{Kind: provider.KindInstance, Name: o.Spec.Name}, ID: o.Status.ID, CreatedAt: o.Status.CreatedAt,
		Reason: o.reason, NodeGroup: o.Status.Membership.NodeGroup, Unrecorded: o.unrecorded,
	}}
	step, err := d.instances.Next(ctx, provider.InstanceGoal{
		Marks: o.Marks, Name: o.Spec.Name, Membership: o.Status.Membership, Current: o.Instance, Delete: true,
	})
	writes := slices.Concat(step.Writes...)
	if err != nil || len(writes) == 0 {
		return l, err
	}
	l.Delete = writes[0]
	if o.Status.State != provider.StateDeleting {
		m := provider.Member{ID: o.Status.ProviderID, Zone: o.Status.Zone, Leaving: true}
		describeMachine(&m, o.Instance)
		l.Delete.Removes = []provider.Member{m}
	}
	return l, nil
}
