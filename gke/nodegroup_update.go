package gke

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// applySpec returns the first write toward a spec. The step is empty if the pool matches the spec.
func (v *poolView) applySpec(ctx context.Context, given settings, marks provider.Marks) (provider.Step, error) {
	want := v.wanted(given)
	changes := v.changesTo(want)
	if v.record.marks.Owner != "" {
		marks = v.record.marks
	}

	// Each kind of update takes the fields that it can change. Any that are left need a new pool.
	left := drift(slices.Clone(changes))
	inPlace := v.inPlaceUpdates(&left, want)
	rolling := v.rollingUpdates(&left, want, marks)
	left.take("size", "bounds", "rollout.progressDeadline", "template.nodeLabels")
	moves := sliceHosts(want.Template) == 0 && left.take("zones")

	if len(left) > 0 || v.beyondRepair() {
		return v.replace(ctx, given, marks, changes, len(left) == 0)
	}
	if err := v.checkUpdate(ctx, want, moves); err != nil {
		return provider.Step{}, err
	}

	record := want.record(marks)
	sizing, err := v.zonesAndSizeStep(want, &record)
	if err != nil {
		return provider.Step{}, err
	}
	if labels := record.addTo(want.Template.NodeLabels); !maps.Equal(labels, without(v.pool.Config.Labels, sandboxKey)) {
		inPlace = slices.Insert(inPlace, 0, stepOf(v.relabel(labels)))
	}

	steps := orderSteps(inPlace, rolling, sizing, !moves && v.largerThan(want))
	if len(steps) == 0 {
		if v.stuckInError() {
			return v.replace(ctx, given, marks, changes, true)
		}
		return provider.Step{}, nil
	}

	moreToCome := len(steps) > 1 || moves || record.size != nil
	return firstStep(steps, changes, moreToCome), nil
}

// checkUpdate refuses a change of an existing pool that would fail, or do more than the spec says.
func (v *poolView) checkUpdate(ctx context.Context, want settings, moves bool) error {
	if strategy := v.upgradeStrategy(); strategy != surgeStrategy && want.Rollout.MaxSurge != nil {
		return provider.Unsupported(string(provider.FieldMaxSurge),
			"the pool upgrades by the strategy %s, which maxSurge and maxUnavailable would end: leave them out, or change the strategy in GKE", strategy)
	}
	if moves || want.Template.MachineType != v.have.Template.MachineType {
		return v.driver.checkMachineType(ctx, want.Template.MachineType, want.Zones)
	}
	return nil
}

func (v *poolView) upgradeStrategy() string {
	u := v.pool.UpgradeSettings
	if u == nil || u.Strategy == "" || strings.HasSuffix(u.Strategy, "UNSPECIFIED") {
		return surgeStrategy
	}
	return u.Strategy
}

func (v *poolView) largerThan(want settings) bool {
	return want.Size != nil && *want.Size < v.observed.Status.TargetSize
}

// beyondRepair reports whether the pool is in ERROR for a cause that no update
// cures. Only a lack of capacity or quota can be cured in place.
func (v *poolView) beyondRepair() bool {
	return v.pool.Status == statusError && !isShortage(v.observed.Status.Error)
}

// stuckInError reports whether the pool is in ERROR with no upgrade to resume and no nodes on their way.
func (v *poolView) stuckInError() bool {
	return v.pool.Status == statusError && !v.hasOutdatedMembers() && !v.recovering()
}

// orderSteps lists the steps that have something to do. A pool shrinks before a
// rolling update and grows after it, so that no node is made only to be deleted.
func orderSteps(inPlace, rolling []provider.Step, sizing provider.Step, shrinks bool) []provider.Step {
	steps := slices.Concat(inPlace, rolling, []provider.Step{sizing})
	if shrinks {
		steps = slices.Concat(inPlace, []provider.Step{sizing}, rolling)
	}
	return slices.DeleteFunc(steps, nothingToDo)
}

// firstStep returns the step to take now. Its writes do not commit the change if more must follow.
func firstStep(steps []provider.Step, changes []provider.FieldChange, moreToCome bool) provider.Step {
	step := steps[0]
	step.Changes = changes
	if moreToCome {
		for _, stage := range step.Writes {
			for i := range stage {
				stage[i].Commits = false
			}
		}
	}
	return step
}

// inPlaceUpdates returns the updates that leave the nodes running. GKE takes one kind of change in each request.
func (v *poolView) inPlaceUpdates(d *drift, want settings) (steps []provider.Step) {
	api := v.driver.api
	path := v.driver.path(v.name)
	if d.take("rollout.maxSurge", "rollout.maxUnavailable") {
		steps = append(steps, stepOf(v.update("update the upgrade settings of", &container.UpdateNodePoolRequest{UpgradeSettings: upgradeSettings(want.Rollout)})))
	}
	if d.take("template.taints") {
		steps = append(steps, stepOf(v.update("update the taints of", &container.UpdateNodePoolRequest{Taints: &container.NodeTaints{Taints: nodeTaints(want.Template.Taints)}})))
	}
	if d.take(extensionPath + "tags") {
		steps = append(steps, stepOf(v.update("update the network tags of", &container.UpdateNodePoolRequest{Tags: &container.NetworkTags{Tags: want.gke.Tags}})))
	}
	if d.take(extensionPath+"autoRepair", extensionPath+"autoUpgrade") {
		call := api.SetManagement(path, &container.SetNodePoolManagementRequest{Management: want.gke.management()})
		steps = append(steps, stepOf(poolWrite(v.driver, v.name, fmt.Sprintf("set the management of node pool %q", v.name), call)))
	}
	if d.take(extensionPath + "autoscaling") {
		call := api.SetAutoscaling(path, &container.SetNodePoolAutoscalingRequest{Autoscaling: want.gke.autoscaling()})
		steps = append(steps, stepOf(poolWrite(v.driver, v.name, fmt.Sprintf("set the autoscaling of node pool %q", v.name), call)))
	}
	return steps
}

// rollingUpdates returns the updates that each make GKE replace every node.
func (v *poolView) rollingUpdates(d *drift, want settings, marks provider.Marks) (steps []provider.Step) {
	t := want.Template
	add := func(what string, request container.UpdateNodePoolRequest, fields ...string) {
		if d.take(fields...) {
			steps = append(steps, stepOf(v.update("roll out the "+what+" of", &request)))
		}
	}
	// The machines of a slice cannot change, since its topology depends on them.
	if sliceHosts(v.have.Template) == 0 || t.MachineType == v.have.Template.MachineType {
		add("machine type and disk", container.UpdateNodePoolRequest{MachineType: t.MachineType, DiskType: t.DiskType, DiskSizeGb: int64(t.DiskGB)},
			"template.machineType", "template.diskType", "template.diskGB")
	}
	// GKE changes neither the type of a pool's GPUs nor their number.
	add("GPU driver", container.UpdateNodePoolRequest{Accelerators: want.accelerators(v.pool.Config.Accelerators)}, extensionPath+"gpuDriver")
	add("version", container.UpdateNodePoolRequest{NodeVersion: want.gke.Version, ImageType: t.Image}, extensionPath+"version", "template.image")
	labels := resourceLabels(t.Labels, marks, v.name)
	// GKE puts its own back, but not those of Google's other tools.
	for key, value := range without(v.pool.Config.ResourceLabels, gkeLabelPrefix) {
		if strings.HasPrefix(key, googleLabelPrefix) {
			labels[key] = value
		}
	}
	add("labels", container.UpdateNodePoolRequest{ResourceLabels: &container.ResourceLabels{Labels: labels}}, "template.labels")
	add("run duration", container.UpdateNodePoolRequest{MaxRunDuration: seconds(want.gke.MaxRunDuration)}, extensionPath+"maxRunDuration")
	return steps
}

// update sends the etag, so that a request that lands late cannot undo or repeat a change.
func (v *poolView) update(verb string, request *container.UpdateNodePoolRequest) provider.Write {
	request.Etag = v.pool.Etag
	return poolWrite(v.driver, v.name, fmt.Sprintf("%s node pool %q", verb, v.name), v.driver.api.Update(v.driver.path(v.name), request))
}

func (v *poolView) relabel(labels map[string]string) provider.Write {
	return v.update("update the node labels of", &container.UpdateNodePoolRequest{Labels: &container.NodeLabels{Labels: labels}})
}

// replace deletes the pool, for a later pass to create it anew. If the reason is
// that the pool has failed, the step also carries that failure.
func (v *poolView) replace(ctx context.Context, given settings, marks provider.Marks, changes []provider.FieldChange, failed bool) (provider.Step, error) {
	step := provider.Step{Changes: changes}
	if failed {
		step.Err = v.observed.Status.Error
	}
	pool, err := v.driver.buildPool(ctx, given, marks)
	// Another process may create the new pool from the spec alone, so the spec must give the zones and size to keep.
	size := v.observed.Status.TargetSize
	switch {
	case err != nil:
	case len(given.Zones) == 0 && !slices.Equal(pool.Locations, v.have.Zones):
		err = provider.Invalid("zones", "must be given to replace the pool, which is now in %s", strings.Join(v.have.Zones, ", "))
	case given.Size == nil && !given.autoscaled() && int(pool.InitialNodeCount)*len(pool.Locations) != size:
		err = provider.Invalid("size", "must be given to replace the pool, which now has %d nodes", size)
	}
	if _, temporary := provider.RetryAfter(err); err != nil && failed && !temporary {
		e := provider.AsError(step.Err)
		e.Message += " (it cannot be replaced: " + err.Error() + ")"
		step.Err = e
		return step, nil
	}
	step.Replaces = true
	step.Writes = driverkit.Together(v.deletion(false))
	return step, err
}
