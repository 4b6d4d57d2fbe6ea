package groups

import (
	"cmp"
	"slices"

	"github.com/muster/muster/provider"
)

// member is an entry of the record, and what the cloud has under its name.
type member struct {
	entry
	machine *provider.Instance
	twins   []*provider.Instance
	// failure is the recorded one, and refusal one that this process has met and is yet to record.
	failure *failure
	refusal *provider.Error

	// hidden is true if the member may have a machine that reads do not show.
	hidden bool
	// building is true while the operation that creates its machine is under way.
	building bool
	// stray is true if the record does not list it.
	stray bool
}

// phase is where a member is in its life. It derives from the stored flags and from what the cloud shows.
type phase int

const (
	// phaseUnborn needs a machine.
	phaseUnborn phase = iota
	// phaseHidden may have one: a create is in doubt, reads lag, or its zone does not answer.
	phaseHidden
	// phaseFailed did not get a working machine, and waits out the back-off.
	phaseFailed
	// phaseDiscarding is losing a machine that never ran, to try again.
	phaseDiscarding
	// phaseBorn has a machine, in whatever state.
	phaseBorn
	// phaseLeaving is marked for removal, and phaseRemoved follows once its machine has gone.
	phaseLeaving
	phaseRemoved
	// phaseLost had a machine that the cloud says has gone, though nobody here removed it.
	phaseLost
)

func (m *member) phase() phase {
	switch {
	case m.hidden:
		return phaseHidden
	case m.Leaving && m.machine != nil:
		return phaseLeaving
	case m.Leaving:
		return phaseRemoved
	case m.Discard:
		return phaseDiscarding
	case m.machine == nil && m.ProviderID != "":
		return phaseLost
	case m.failure != nil || m.refusal != nil:
		return phaseFailed
	case m.machine == nil:
		return phaseUnborn
	}
	return phaseBorn
}

// gone reports that the member has no machine and will get none.
func (m *member) gone() bool {
	p := m.phase()
	return p == phaseRemoved || p == phaseLost
}

// stays reports that the member holds one of the group's places.
func (m *member) stays() bool { return !m.Leaving && !m.gone() }

func (m *member) machineIs(state provider.State) bool {
	return m.machine != nil && m.machine.Status.State == state
}

func (m *member) deletedBySomeoneElse() bool {
	return m.phase() == phaseBorn && m.machineIs(provider.StateDeleting)
}

// neverRan reports that the member's machine failed while it was being built.
func (m *member) neverRan() bool {
	return m.machineIs(provider.StateFailed) && m.machine.Status.NeverRan
}

// describe returns a member as the record makes it appear, with its entry's zone. hashes are the record's.
func (r *record) describe(m *member, hashes []string) provider.Member {
	d := provider.Member{ID: m.Name, Name: m.Name, Zone: m.Zone, State: provider.StateUnborn, Leaving: m.Leaving || r.Deleting}
	switch {
	case m.machine != nil && (!m.Discard || d.Leaving):
		describeMachine(&d, m.machine)
		choice := slices.Index(hashes, m.machine.Status.Membership.TemplateHash)
		d.Outdated = choice < 0
		d.Choice = max(choice, 0)
	case m.hidden && m.ProviderID != "" && !m.Discard:
		d.State = provider.StateUnknown
		d.ProviderID = m.ProviderID
	case m.refusal != nil:
		d.State = provider.StateFailed
		d.Error = m.refusal
	case m.failure != nil:
		d.State = provider.StateFailed
		d.Error = &provider.Error{Code: m.failure.Code, Field: m.failure.Field, Message: m.failure.Message}
	}
	if m.UnhealthySince != 0 {
		d.UnhealthySince = m.UnhealthySince.time().UTC()
	}
	d.Replacing = r.replaces(m, d.Outdated)
	return d
}

// replaces reports that the member is to give way to a successor.
func (r *record) replaces(m *member, outdated bool) bool {
	_, zoneStays := r.Sizes[m.Zone]
	rolls := outdated && !r.Spec.Rollout.Manual
	marked := m.Replace || m.Returning || m.underRepair()
	return marked || rolls || !zoneStays
}

// describeMachine fills in what a member takes from its machine.
func describeMachine(d *provider.Member, in *provider.Instance) {
	d.Name = in.Spec.Name
	d.ProviderID = in.Status.ProviderID
	d.State = in.Status.State
	d.Addresses = in.Status.Addresses
	d.MachineType = in.Spec.Template.MachineType
	d.Spot = in.Spec.Template.Spot
	d.CreatedAt = in.Status.CreatedAt
	d.StartedAt = in.Status.StartedAt
	if d.State == provider.StateFailed {
		d.Error = cmp.Or(in.Status.Error, provider.Errorf(provider.ErrFailed, "the cloud reports no cause"))
		d.FailedAfterRunning = !in.Status.NeverRan
	}
}
