package mock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func (d instanceDriver) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	switch {
	case in == nil && goal.Delete:
		return provider.Step{Accepted: true}, nil
	case in == nil:
		return d.create(ctx, goal)
	case goal.Delete && in.Status.State == provider.StateDeleting:
		return provider.Step{Accepted: true, Waiting: "the instance to go"}, nil
	case goal.Delete:
		return d.writeStep(goal, DeleteInstance, "delete", "the instance to go", d.cloud.deleteMachine), nil
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case len(goal.Labels) > 0:
		return d.label(goal), nil
	case goal.Power != "":
		return d.power(goal), nil
	}
	return driverkit.WaitStep(in, "", "the instance"), nil
}

func (d instanceDriver) label(goal provider.InstanceGoal) provider.Step {
	if len(driverkit.Missing(goal.Current.Status.Labels, goal.Labels)) == 0 {
		return provider.Step{Accepted: true}
	}
	return d.writeStep(goal, UpdateInstance, "label", "", func(m *machine) error {
		if m.extraLabels == nil {
			m.extraLabels = map[string]string{}
		}
		maps.Copy(m.extraLabels, goal.Labels)
		return nil
	})
}

func (d instanceDriver) power(goal provider.InstanceGoal) provider.Step {
	apply := func(m *machine) error { return d.cloud.power(m, goal.Power) }
	switch state := goal.Current.Status.State; {
	case goal.Power == provider.StateRunning && state == provider.StateStopped:
		return d.writeStep(goal, UpdateInstance, "start", "the instance to run", apply)
	case goal.Power == provider.StateStopped && state == provider.StateRunning:
		return d.writeStep(goal, UpdateInstance, "stop", "the instance to stop", apply)
	}
	return driverkit.WaitStep(goal.Current, goal.Power, "the instance")
}

func (d instanceDriver) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	catalog, err := d.cloud.readCatalog(ctx)
	if err == nil {
		err = catalog.checkSpec(goal.Spec)
	}
	if err != nil {
		return provider.Step{}, err
	}
	create := func(ctx context.Context) (provider.Operation, error) {
		m, err := sendFor(ctx, d.cloud, Request{CreateInstance, goal.Name}, goal.Membership.NodeGroup, func() (*machine, error) {
			return d.cloud.launch(goal)
		})
		if err != nil {
			return nil, err
		}
		goal.ReportCreated(idPrefix + m.id)
		if !d.cloud.config.CreateByOperation {
			return nil, nil
		}
		return d.creation(m, goal.Name), nil
	}
	write := provider.Write{Summary: fmt.Sprintf("create instance %q", goal.Name), Do: create, Commits: true}
	return provider.Step{Writes: driverkit.Together(write), Waiting: "the instance to run"}, nil
}

// creation is the operation that creates a machine.
func (d instanceDriver) creation(m *machine, name string) provider.Operation {
	return func(ctx context.Context) (provider.OperationStatus, error) {
		return send(ctx, d.cloud, GetOperation, name, func() (provider.OperationStatus, error) {
			gone := d.cloud.byID[m.id] == nil
			status := provider.OperationStatus{Done: gone || m.state != provider.StatePending}
			if gone && !m.ran && m.failure != nil {
				status.Err = m.failure
			}
			return status, nil
		})
	}
}

// writeStep returns a step of one write, which calls apply on the current instance's machine.
func (d instanceDriver) writeStep(goal provider.InstanceGoal, op Op, verb, waiting string, apply func(*machine) error) provider.Step {
	in := goal.Current
	write := d.cloud.write(fmt.Sprintf("%s instance %q", verb, in.Spec.Name), Request{op, in.Spec.Name}, in.Status.Membership.NodeGroup, func() error {
		m, err := d.cloud.machine(in.Status.ID)
		if err != nil {
			return err
		}
		d.cloud.noteChange(m)
		return apply(m)
	})
	return provider.Step{Writes: driverkit.Together(driverkit.Committing(write)), Waiting: waiting}
}

// update brings an existing instance to the goal's spec, and adopts it if it has no owner.
func (d instanceDriver) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	have := *goal.Current.Spec.DeepCopy()
	want := *goal.Spec.DeepCopy()
	if err := want.Extensions.Decode(&noExtension{}); err != nil {
		return provider.Step{}, err
	}
	if want.Template.UserData != "" {
		var err error
		have.Template.UserData, err = d.userData(ctx, in)
		if err != nil {
			return provider.Step{}, err
		}
	}
	want.Zone = cmp.Or(want.Zone, have.Zone)
	want.Template = driverkit.Overlay(have.Template, want.Template)

	changes := provider.Diff(have, want)
	if slices.ContainsFunc(changes, needsReplacement) {
		return provider.Step{Changes: changes, Replaces: true}, nil
	}
	if len(changes) == 0 && in.Owner != "" {
		return driverkit.WaitStep(in, "", "the instance"), nil
	}

	step := d.writeStep(goal, UpdateInstance, "update", "", func(m *machine) error {
		if m.Owner != "" && m.Owner != goal.Owner {
			return provider.Errorf(provider.ErrConflict, "another owner has adopted the instance")
		}
		if m.Owner == "" {
			// What it had before was not ours to remove.
			m.Marks = goal.Marks
			m.extraLabels = maps.Clone(in.Status.Labels)
		}
		m.spec.Template.Labels = maps.Clone(want.Template.Labels)
		m.spec.Template.PublicIP = want.Template.PublicIP
		maps.DeleteFunc(m.extraLabels, func(key, _ string) bool {
			_, ours := want.Template.Labels[key]
			return ours
		})
		if m.ran {
			d.cloud.connect(m)
		}
		return nil
	})
	step.Changes = changes
	return step, nil
}

// needsReplacement reports whether a change cannot be made in place. Only labels and the public IP can.
func needsReplacement(c provider.FieldChange) bool {
	return c.Field != string(provider.FieldPublicIP) && !strings.HasPrefix(c.Field, string(provider.FieldLabels)+".")
}
