package ironcore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

func (d *instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	switch {
	case goal.Delete:
		return d.deleteStep(ctx, goal)
	case goal.Current == nil && goal.Spec == nil:
		return provider.Step{}, provider.Errorf(provider.ErrNotFound, "there is no Machine %q", goal.Name)
	case goal.Current == nil:
		return d.createStep(ctx, goal)
	case goal.Spec == nil && goal.Power == "" && goal.Labels == nil:
		return driverkit.WaitStep(goal.Current, "", describeMachine(goal.Current.Spec.Name)), nil
	}

	// Look in the scope that Current was read in, so that this costs no request.
	name := goal.Current.Spec.Name
	readIn := scope{name: name}
	if group := goal.Membership.NodeGroup; group != "" && goal.Spec != nil {
		readIn = scope{owner: goal.Owner, group: group}
	}
	switch m, err := d.machines.named(ctx, name, readIn); {
	case err != nil:
		return provider.Step{}, err
	case m == nil || string(m.UID) != goal.Current.Status.ID:
		return provider.Step{Waiting: fmt.Sprintf("Machine %q, which has just gone, to be read again", name)}, nil
	case goal.Spec != nil:
		return d.updateStep(ctx, m, goal)
	case goal.Power != "":
		return d.power(m, goal.Power), nil
	default:
		return d.addLabels(m, goal.Labels), nil
	}
}

func describeMachine(name string) string { return fmt.Sprintf("Machine %q", name) }

func toStart(machine string) string { return describeMachine(machine) + " to start" }

func toStop(machine string) string { return describeMachine(machine) + " to stop" }

// createStep creates the ignition Secret and the volumes to keep, if there are any, and then the Machine.
func (d *instances) createStep(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	m, err := d.catalog.newMachine(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	first, err := d.keptVolumes(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	if goal.Spec.Template.UserData != "" {
		first = append(first, d.createIgnition(goal))
	}
	creation := driverkit.Creates(goal, providerID(d.Namespace(), m.Name), d.create(m))
	return provider.Step{Writes: driverkit.InOrder(first, []provider.Write{creation}), Waiting: toStart(m.Name)}, nil
}

// updateStep brings an existing machine to its spec. Only its labels can change in place.
func (d *instances) updateStep(ctx context.Context, m *machine, goal provider.InstanceGoal) (provider.Step, error) {
	have := m.spec()
	want, err := overlayInstance(have, *goal.Spec)
	if err != nil {
		return provider.Step{}, err
	}
	sameIgnition, repairs, err := d.compareIgnition(ctx, m, goal)
	if err != nil {
		return provider.Step{}, err
	}
	if !sameIgnition {
		want.Template.UserData = goal.Spec.Template.UserData
	}
	step := provider.Step{Replaces: !reflect.DeepEqual(have, want)}
	want.Template.Labels = goal.Spec.Template.Labels
	if step.Replaces || !maps.Equal(have.Template.Labels, want.Template.Labels) {
		step.Changes = provider.Diff(have, want)
	}
	if step.Replaces {
		return step, nil
	}

	// The Machine is patched last, since its annotation is the only list of the labels to remove.
	interfaces, own := d.relabel(m, goal)
	step.Writes = driverkit.InOrder(append(repairs, interfaces...), own)
	step.Accepted = len(own) == 0
	step.Waiting = driverkit.WaitStep(goal.Current, "", describeMachine(m.Name)).Waiting
	return step, nil
}

// relabel gives a machine and its own interfaces the marks and the spec's labels.
// IronCore copies labels to an interface only when it creates it.
func (d *instances) relabel(m *machine, goal provider.InstanceGoal) (interfaces, own []provider.Write) {
	marks := driverkit.MarksOf(m.Labels)
	if marks.Owner == "" {
		marks = goal.Marks
	}
	want := driverkit.MarkLabels(marks, driverkit.MembershipOf(m.Labels))
	maps.Copy(want, goal.Spec.Template.Labels)
	former := specKeys(m.Annotations)

	for i, nic := range m.interfaces {
		ephemeral := m.Spec.NetworkInterfaces[i].Ephemeral
		if nic == nil || ephemeral == nil || deleting(nic) {
			continue
		}
		drop := slices.Clone(former)
		if _, ours := ephemeral.Template.Metadata.Labels[driverkit.LabelOwner]; ours {
			// An interface that is made late gets the labels of the machine's first spec.
			for key := range ephemeral.Template.Metadata.Labels {
				if _, kept := m.Labels[key]; !kept {
					drop = append(drop, key)
				}
			}
		}
		var p patch
		p.Metadata.Labels = editsFor(nic.Labels, want, drop...)
		if p.Metadata.Labels != nil {
			interfaces = append(interfaces, d.update("label", nic, p))
		}
	}

	var p patch
	p.Metadata.Labels = editsFor(m.Labels, want, former...)
	p.Metadata.Annotations = editsFor(m.Annotations, labelsAnnotation(goal.Spec.Template.Labels), annotationLabels)
	if !p.empty() {
		own = append(own, driverkit.Committing(d.update("label", m.Machine, p)))
	}
	return interfaces, own
}

// addLabels adds labels to a machine and to all its interfaces, borrowed ones too.
func (d *instances) addLabels(m *machine, labels map[string]string) provider.Step {
	var (
		step   provider.Step
		writes []provider.Write
	)
	add := func(obj api.Object) {
		var p patch
		p.Metadata.Labels = editsFor(obj.GetLabels(), labels)
		if p.Metadata.Labels != nil {
			writes = append(writes, d.update("label", obj, p))
		}
	}
	add(m.Machine)
	for i, nic := range m.interfaces {
		if entry := m.Spec.NetworkInterfaces[i]; nic != nil {
			add(nic)
		} else if entry.Ephemeral != nil {
			step.Waiting = fmt.Sprintf("NetworkInterface %q to be created", entry.ObjectName(m.Name))
		}
	}
	step.Writes = driverkit.Together(writes...)
	return step
}

// power starts or stops a machine. Unlike in [driverkit.WaitStep], the goal is accepted once the Machine's
// spec has the wanted power, since its state stays as it was until IronCore has acted.
func (d *instances) power(m *machine, to provider.State) provider.Step {
	power := api.PowerOn
	waiting := toStart(m.Name)
	if to == provider.StateStopped {
		power = api.PowerOff
		waiting = toStop(m.Name)
	}
	if cmp.Or(m.Spec.Power, api.PowerOn) != power {
		var p patch
		p.Spec.Power = power
		return provider.Step{Writes: driverkit.Together(driverkit.Committing(d.update("power "+string(power), m.Machine, p))), Waiting: waiting}
	}
	if state, _ := m.state(); state == to {
		waiting = ""
	}
	return provider.Step{Accepted: true, Waiting: waiting}
}
