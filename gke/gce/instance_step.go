package gce

import (
	"context"
	"maps"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func (d instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	current := goal.Current
	switch {
	case current == nil && goal.Spec != nil:
		return d.create(ctx, goal)
	case current == nil:
		// The disk and the address go with the machine.
		return provider.Step{}, nil
	case goal.Delete && current.Status.State == provider.StateDeleting:
		return provider.Step{Accepted: true, Waiting: "the instance to be deleted"}, nil
	case goal.Delete:
		// By ID, as in power: a request that arrives late must miss a successor of the same name.
		zone := current.Status.Zone
		summary := "delete " + describe(d.zonal(zone, ofInstances, current.Spec.Name))
		return provider.Step{Writes: driverkit.Together(gcp.Write(d.api, summary, d.api.Instances.Delete(d.project, zone, current.Status.ID)))}, nil
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case goal.Power != "":
		return d.power(ctx, current, goal.Power)
	case goal.Labels != nil:
		return d.label(ctx, current, goal.Labels)
	}
	return driverkit.WaitStep(current, "", "the instance"), nil
}

func (d instances) power(ctx context.Context, current *provider.Instance, want provider.State) (provider.Step, error) {
	state := current.Status.State
	zone := current.Status.Zone
	id := current.Status.ID
	if state == want || (state != provider.StateRunning && state != provider.StateStopped) {
		return driverkit.WaitStep(current, want, "the instance"), nil
	}
	machine, err := d.machine(ctx, current.Status.ProviderID)
	if err != nil {
		return provider.Step{}, err
	}
	var write provider.Write
	switch what := describe(d.zonal(zone, ofInstances, current.Spec.Name)); {
	case want == provider.StateRunning && machine.Status == "SUSPENDED":
		write = gcp.Write(d.api, "resume "+what, d.api.Instances.Resume(d.project, zone, id))
	case want == provider.StateRunning:
		write = gcp.Write(d.api, "start "+what, d.api.Instances.Start(d.project, zone, id))
	case managerOf(machine) != "":
		return provider.Step{}, provider.Errorf(provider.ErrUnsupported, "managed instance group %q would rebuild a stopped member", managerOf(machine))
	default:
		call := d.api.Instances.Stop(d.project, zone, id)
		if slices.ContainsFunc(machine.Disks, func(disk *compute.AttachedDisk) bool { return disk.Type == "SCRATCH" }) {
			// Compute must be told what becomes of a Local SSD, and a stop should lose no data.
			call.DiscardLocalSsd(false)
		}
		write = gcp.Write(d.api, "stop "+what, call)
	}
	return provider.Step{Writes: driverkit.Together(write)}, nil
}

func (d instances) label(ctx context.Context, current *provider.Instance, more map[string]string) (provider.Step, error) {
	if len(driverkit.Missing(current.Status.Labels, more)) == 0 {
		return provider.Step{}, nil
	}
	machine, err := d.machine(ctx, current.Status.ProviderID)
	if err != nil {
		return provider.Step{}, err
	}
	writes, err := d.setLabels("labels", machine, withAddedLabels(machine.Labels, more))
	return provider.Step{Writes: driverkit.FirstStage(writes)}, err
}

func (d instances) setLabels(field string, machine *compute.Instance, labels map[string]string) ([]provider.Write, error) {
	if maps.Equal(labels, machine.Labels) {
		return nil, nil
	}
	if len(labels) > gcp.MaxLabels {
		return nil, provider.Invalid(field, "the instance would have %d labels with its marks, and may have %d", len(labels), gcp.MaxLabels)
	}
	r := d.zonal(gcp.LastSegment(machine.Zone), ofInstances, machine.Name)
	request := &compute.InstancesSetLabelsRequest{Labels: labels, LabelFingerprint: machine.LabelFingerprint}
	return []provider.Write{gcp.Write(d.api, "label "+describe(r), d.api.Instances.SetLabels(d.project, r.Zone, r.Name, request))}, nil
}
