package groups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/parallel"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

const (
	// parallelReads is how many members are asked about at once.
	parallelReads = 16
	// maxZoneFailures is how many reads by ID may fail in one zone before its other members are not asked for.
	maxZoneFailures = 3
)

// purpose is what a view was read for.
type purpose int

const (
	toChange purpose = iota
	// toAdopt also takes a record that does not say where it belongs.
	toAdopt
	// toDelete also takes a record that is damaged.
	toDelete
	// toList spares the requests that only a change needs.
	toList
)

// view is one look at a group: its record, matched with its instances.
type view struct {
	*driver
	groupKey
	purpose purpose

	recordState
	twinRecords []Record
	// machines are those that were listed.
	machines []*provider.Instance
	listing  listing
	checked  checked

	// members are the record's, then strays.
	members  []member
	observed *provider.NodeGroup
	// unread is why some member's machine could not be read.
	unread *provider.Error
	// confirmedAbsence is true if a recorded machine was missing from the list, and a Get confirmed that it has gone.
	confirmedAbsence bool

	// leftNoParts is that of the step before this view.
	leftNoParts bool
	// lastStep says what the view's latest step found, for Refresh.
	lastStep stepSummary
	// onlyStoredGoal is true if the view's last write stored a goal, and no instance has been written since.
	onlyStoredGoal atomic.Bool
}

// recordState is a group's record. It follows the view's own writes.
type recordState struct {
	// stored has no ID if there is no record. record is nil then, and also if it is damaged.
	stored Record
	record *record
	readAt time.Time
	// ownWrite is true if the view wrote it.
	ownWrite bool
	// claimConfirmed is true if the view also read its claim back: see [Config.ConfirmClaims].
	claimConfirmed bool
}

// Observed implements [provider.View].
func (v *view) Observed() *provider.NodeGroup { return v.observed }

// Unread implements [provider.PartialView].
func (v *view) Unread() error {
	if v.unread == nil {
		return nil
	}
	return v.unread
}

// observe matches the record's entries with the group's machines. It fails only if the context ends.
func (v *view) observe(ctx context.Context, machines []*provider.Instance) error {
	slices.SortFunc(machines, eldestFirst)
	r := cmp.Or(v.record, &record{})
	v.members = make([]member, len(r.Members), max(len(r.Members), len(machines)))
	for i, e := range r.Members {
		v.members[i].entry = e
		if e.Failure > 0 {
			v.members[i].failure = &r.Failures[e.Failure-1]
		}
	}
	v.applyOutcomes(ctx)

	v.machines = v.withoutGhosts(ctx, machines)
	unmatched := v.matchByID()
	v.confirmAbsences(ctx)
	v.matchByName(r, unmatched)
	if v.record != nil {
		v.observed = v.describeGroup()
	}
	return ctx.Err()
}

// eldestFirst orders machines by age, with those that are being deleted last.
func eldestFirst(a, b *provider.Instance) int {
	going := a.Status.State == provider.StateDeleting
	if going != (b.Status.State == provider.StateDeleting) {
		if going {
			return 1
		}
		return -1
	}
	if order := a.Status.CreatedAt.Compare(b.Status.CreatedAt); order != 0 {
		return order
	}
	return cmp.Compare(a.Status.ID, b.Status.ID)
}

// withoutGhosts drops the lost machines that only a stale list shows. One that is
// taken back in can cost its successor, so the cloud must also know it by ID.
func (v *view) withoutGhosts(ctx context.Context, machines []*provider.Instance) []*provider.Instance {
	if v.record == nil || len(v.record.Lost) == 0 {
		return machines
	}
	lost := make(map[string]bool, len(v.record.Lost))
	for _, t := range v.record.Lost {
		lost[t.ProviderID] = true
	}
	return slices.DeleteFunc(machines, func(in *provider.Instance) bool {
		if !lost[in.Status.ProviderID] {
			return false
		}
		_, err := v.instances.Get(ctx, provider.GetRequest{ProviderID: in.Status.ProviderID})
		return errors.Is(err, provider.ErrNotFound)
	})
}

// matchByID gives members their recorded machines, even renamed ones, and returns the other machines.
func (v *view) matchByID() (unmatched []*provider.Instance) {
	byID := make(map[string]*member, len(v.members))
	for i := range v.members {
		byID[v.members[i].ProviderID] = &v.members[i]
	}
	for _, in := range v.machines {
		id := in.Status.ProviderID
		m := byID[id]
		switch {
		case in.Status.State == provider.StateDeleting:
			v.departed.Set(id, struct{}{})
		case m == nil || v.expectsDeparture(m):
			// The deletion did not take, or the cloud has given a new machine its predecessor's provider ID.
			v.departed.Delete(id)
		}
		if m != nil && m.machine == nil {
			m.machine = in
		} else {
			unmatched = append(unmatched, in)
		}
	}
	return unmatched
}

// expectsDeparture reports that the record has a mark of removal for the member's machine.
func (v *view) expectsDeparture(m *member) bool { return m.Leaving || m.Discard || v.record.Deleting }

// confirmAbsences asks by ID for the recorded machines that the list lacks, since a list can be silently partial.
func (v *view) confirmAbsences(ctx context.Context) {
	var missing []*member
	for i := range v.members {
		m := &v.members[i]
		if m.machine != nil || m.ProviderID == "" || v.departed.Has(m.ProviderID) {
			continue
		}
		switch {
		case v.purpose == toList && v.expectsDeparture(m):
		case v.mayAppear(m):
			m.hidden = true
		default:
			missing = append(missing, m)
		}
	}

	var mu sync.Mutex
	failures := map[string]int{}
	parallel.Each(len(missing), parallelReads, func(i int) {
		m := missing[i]
		mu.Lock()
		m.hidden = failures[m.Zone] >= maxZoneFailures
		mu.Unlock()
		if m.hidden {
			return
		}
		in, err := v.instances.Get(ctx, provider.GetRequest{ProviderID: m.ProviderID})
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil && in.Owner == v.owner:
			m.machine = in
		case err == nil || errors.Is(err, provider.ErrNotFound):
			// Without our mark it is no longer ours to change, or to count.
			v.confirmedAbsence = true
		default:
			m.hidden = true
			failures[m.Zone]++
			v.unread = cmp.Or(v.unread, provider.AsError(err))
		}
	})
}

// matchByName makes each of the other machines a member's first one, a twin, or a stray.
func (v *view) matchByName(r *record, unmatched []*provider.Instance) {
	position := map[string]int{}
	if len(unmatched) > 0 {
		for i := range v.members {
			position[v.members[i].Name] = i
		}
	}
	for _, in := range unmatched {
		i, known := position[in.Spec.Name]
		if !known {
			i = len(v.members)
			position[in.Spec.Name] = i
			v.members = append(v.members, r.stray(in))
		}
		if m := &v.members[i]; m.machine == nil && !m.hidden {
			m.machine = in
		} else {
			m.twins = append(m.twins, in)
		}
	}
	for i := range v.members {
		if m := &v.members[i]; m.machine == nil && m.ProviderID == "" {
			m.hidden = v.mayAppear(m)
		}
	}
}

// stray returns the member for a machine that the record does not list.
func (r *record) stray(in *provider.Instance) member {
	m := member{entry: entry{Name: in.Spec.Name, Zone: in.Status.Zone}, stray: true}
	if r.cloudChoosesZones() {
		m.Zone = ""
	}
	m.Leaving = slices.ContainsFunc(r.Gone, func(t tombstone) bool { return t.Name == m.Name })
	return m
}

func (v *view) describeGroup() *provider.NodeGroup {
	r := v.record
	hashes := r.templateHashes()
	status := provider.NodeGroupStatus{ID: v.stored.ID, TargetSize: r.Sizes.Total(), Members: make([]provider.Member, 0, len(v.members))}
	zones := maps.Clone(r.Sizes)
	for i := range v.members {
		m := &v.members[i]
		if m.gone() {
			continue
		}
		d := r.describe(m, hashes)
		if m.machine != nil {
			d.Zone = cmp.Or(m.machine.Status.Zone, d.Zone)
		}
		status.Members = append(status.Members, d)
		if _, known := zones[m.Zone]; !known {
			zones[m.Zone] = 0
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		_, stays := r.Sizes[zone]
		status.Zones = append(status.Zones, provider.ZoneStatus{Name: zone, TargetSize: zones[zone], Leaving: !stays})
	}
	status.RepairPaused = repairPaused(status.Members)
	status.Error = roster.Failure(status.Members)
	status.State = roster.StateOf(status, r.Deleting)
	return &provider.NodeGroup{Marks: provider.Marks{Owner: v.owner, Set: r.Set}, Spec: r.Spec, Status: status}
}
