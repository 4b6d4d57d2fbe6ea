package mock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

type instanceDriver struct{ cloud *Cloud }

// Traits implements [provider.TraitReporter].
func (d instanceDriver) Traits() provider.InstanceTraits {
	traits := provider.InstanceTraits{Project: name, Region: region}
	if lag := d.cloud.config.ReadLag; lag > 0 {
		traits.ReadLag = lag + time.Second
		traits.IdempotentCreates = true
	}
	return traits
}

func (instanceDriver) CanonicalID(providerID string) (string, error) {
	if id, ok := strings.CutPrefix(providerID, idPrefix); !ok || id == "" || strings.Trim(id, "-0123456789abcdefghijklmnopqrstuvwxyz") != "" {
		return "", provider.Invalid("providerID", "%q is not of the form %sID", providerID, idPrefix)
	}
	return providerID, nil
}

func (d instanceDriver) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	return send(ctx, d.cloud, GetInstance, r.ProviderID, func() (*provider.Instance, error) {
		m, err := d.cloud.machine(strings.TrimPrefix(r.ProviderID, idPrefix))
		if err != nil {
			return nil, err
		}
		if !d.cloud.shows(m) {
			return nil, provider.Errorf(provider.ErrNotFound, "there is no instance %s", m.id)
		}
		return new(d.cloud.observe(m)), nil
	})
}

func (d instanceDriver) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	return send(ctx, d.cloud, ListInstances, cmp.Or(r.Name, r.NodeGroup), func() ([]provider.Instance, error) {
		return d.cloud.observeAll(d.cloud.machines, r), nil
	})
}

// observeAll returns those of the machines that a list for r shows.
func (c *Cloud) observeAll(machines []*machine, r provider.ListRequest) []provider.Instance {
	var found []provider.Instance
	for _, m := range machines {
		owned := r.IncludeUnowned || m.Owner == r.Owner
		named := r.Name == "" || m.spec.Name == r.Name
		inGroup := r.NodeGroup == "" || m.membership.NodeGroup == r.NodeGroup
		if owned && named && inGroup && c.shows(m) {
			found = append(found, c.observe(m))
		}
	}
	return found
}

// ListChanges implements [provider.ChangeLister]. The cursor counts the cloud's changes.
func (d instanceDriver) ListChanges(ctx context.Context, r provider.ChangesRequest) (provider.InstanceChanges, error) {
	c := d.cloud
	return send(ctx, c, ListInstances, r.NodeGroup, func() (provider.InstanceChanges, error) {
		var changes provider.InstanceChanges
		changed := c.machines
		if seen, err := strconv.Atoi(r.Cursor); err == nil {
			if seen < c.journalStart {
				return changes, provider.Errorf(provider.ErrUnavailable, "the cursor has expired")
			}
			changed, changes.Gone = c.changedSince(seen)
		}
		changes.Changed = c.observeAll(changed, provider.ListRequest{Owner: r.Owner, NodeGroup: r.NodeGroup})
		if c.config.ReadLag == 0 {
			// With a lag, a machine begins to show without a change, so every list must be whole.
			changes.Cursor = strconv.Itoa(c.journalStart + len(c.journal))
		}
		return changes, nil
	})
}

func (c *Cloud) changedSince(seen int) (changed []*machine, gone []string) {
	noted := map[*machine]bool{}
	for _, m := range c.journal[seen-c.journalStart:] {
		switch {
		case noted[m]:
		case c.byID[m.id] == nil:
			gone = append(gone, idPrefix+m.id)
		default:
			changed = append(changed, m)
		}
		noted[m] = true
	}
	return changed, gone
}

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
		return d.change(goal, DeleteInstance, "delete", "the instance to go", d.cloud.deleteMachine), nil
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case len(goal.Labels) > 0:
		return d.label(goal), nil
	case goal.Power != "":
		return d.power(goal), nil
	}
	return settling(in, ""), nil
}

func (d instanceDriver) label(goal provider.InstanceGoal) provider.Step {
	in := goal.Current
	for key, value := range goal.Labels {
		if got, ok := in.Status.Labels[key]; !ok || got != value {
			return d.change(goal, UpdateInstance, "label", "", func(m *machine) error {
				if m.added == nil {
					m.added = map[string]string{}
				}
				maps.Copy(m.added, goal.Labels)
				return nil
			})
		}
	}
	return provider.Step{Accepted: true}
}

func (d instanceDriver) power(goal provider.InstanceGoal) provider.Step {
	apply := func(m *machine) error { return d.cloud.power(m, goal.Power) }
	switch state := goal.Current.Status.State; {
	case goal.Power == provider.StateRunning && state == provider.StateStopped:
		return d.change(goal, UpdateInstance, "start", "the instance to run", apply)
	case goal.Power == provider.StateStopped && state == provider.StateRunning:
		return d.change(goal, UpdateInstance, "stop", "the instance to stop", apply)
	}
	return settling(goal.Current, goal.Power)
}

// settling waits while an instance is in motion. power is the state wanted, if any.
func settling(in *provider.Instance, power provider.State) provider.Step {
	switch in.Status.State {
	case provider.StatePending:
		return provider.Step{Accepted: power != provider.StateStopped, Waiting: "the instance to run"}
	case provider.StateStopping:
		return provider.Step{Accepted: power != provider.StateRunning, Waiting: "the instance to stop"}
	}
	return provider.Step{Accepted: true}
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
	return provider.Step{Writes: stages(write), Waiting: "the instance to run"}, nil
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

// change is the step of one write to the current instance.
func (d instanceDriver) change(goal provider.InstanceGoal, op Op, verb, waiting string, apply func(*machine) error) provider.Step {
	in := goal.Current
	write := d.cloud.write(fmt.Sprintf("%s instance %q", verb, in.Spec.Name), Request{op, in.Spec.Name}, in.Status.Membership.NodeGroup, func() error {
		m, err := d.cloud.machine(in.Status.ID)
		if err != nil {
			return err
		}
		d.cloud.changed(m)
		return apply(m)
	})
	write.Commits = true
	return provider.Step{Writes: stages(write), Waiting: waiting}
}

func (d instanceDriver) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	have := *goal.Current.Spec.DeepCopy()
	want := *goal.Spec.DeepCopy()
	if err := want.Extensions.Decode(&noExtension{}); err != nil {
		return provider.Step{}, err
	}
	if want.Template.UserData != "" {
		var err error
		have.Template.UserData, err = send(ctx, d.cloud, GetInstance, in.Status.ProviderID, func() (provider.UserData, error) {
			m, err := d.cloud.machine(in.Status.ID)
			if err != nil {
				return "", err
			}
			return m.spec.Template.UserData, nil
		})
		if err != nil {
			return provider.Step{}, err
		}
	}
	h := &have.Template
	w := &want.Template
	want.Zone = cmp.Or(want.Zone, have.Zone)
	w.Image = cmp.Or(w.Image, h.Image)
	w.Network = cmp.Or(w.Network, h.Network)
	w.Subnet = cmp.Or(w.Subnet, h.Subnet)
	w.DiskGB = cmp.Or(w.DiskGB, h.DiskGB)
	w.DiskType = cmp.Or(w.DiskType, h.DiskType)
	w.Reservation = cmp.Or(w.Reservation, h.Reservation)
	w.Placement = cmp.Or(w.Placement, h.Placement)
	w.Spot = w.Spot || h.Spot
	w.PublicIP = w.PublicIP || h.PublicIP
	w.Accelerators = orDefault(w.Accelerators, h.Accelerators...)
	w.AdditionalNetworks = orDefault(w.AdditionalNetworks, h.AdditionalNetworks...)

	changes := provider.Diff(have, want)
	if slices.ContainsFunc(changes, func(c provider.FieldChange) bool {
		return c.Field != string(provider.FieldPublicIP) && !strings.HasPrefix(c.Field, string(provider.FieldLabels)+".")
	}) {
		return provider.Step{Changes: changes, Replaces: true}, nil
	}
	if len(changes) == 0 && in.Owner != "" {
		return settling(in, ""), nil
	}
	step := d.change(goal, UpdateInstance, "update", "", func(m *machine) error {
		if m.Owner != "" && m.Owner != goal.Owner {
			return provider.Errorf(provider.ErrConflict, "another owner has adopted the instance")
		}
		if m.Owner == "" {
			// What it had before was not ours to remove.
			m.Marks = goal.Marks
			m.added = maps.Clone(in.Status.Labels)
		}
		m.spec.Template.Labels = maps.Clone(w.Labels)
		m.spec.Template.PublicIP = w.PublicIP
		maps.DeleteFunc(m.added, func(key, _ string) bool {
			_, ours := w.Labels[key]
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
