package gke

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/provider"
)

// drift is the set of fields in which a pool differs from a spec.
type drift []provider.FieldChange

// take reports whether any of the fields, or a part of one, differs, and removes them from the set.
func (d *drift) take(fields ...string) bool {
	before := len(*d)
	*d = slices.DeleteFunc(*d, func(c provider.FieldChange) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(c.Field+".", field+".") })
	})
	return len(*d) < before
}

// change returns the first write toward a spec. It is idle if the pool holds the spec.
func (v *view) change(ctx context.Context, given settings, marks provider.Marks) (provider.Step, error) {
	want := given.over(v.have, v.pool.Version)
	changes := provider.Diff(v.have.spec(), want.spec())
	if size := v.observed.Status.TargetSize; want.Size != nil && *want.Size != size && !want.autoscaled() {
		changes = append(changes, provider.FieldChange{Field: "size", From: strconv.Itoa(size), To: strconv.Itoa(*want.Size)})
	}
	if v.record.marks.Owner != "" {
		marks = v.record.marks
	}
	left := drift(slices.Clone(changes))
	gentle := v.gentleUpdates(&left, want)
	rolling := v.rollingUpdates(&left, want, marks)
	left.take("size", "bounds", "rollout.progressDeadline", "template.nodeLabels")
	moves := sliceHosts(want.Template) == 0 && left.take("zones")

	// Only a lack of capacity or quota can be cured in place.
	broken := v.pool.Status == statusError && !exhausted(v.observed.Status.Error)
	if len(left) > 0 || broken {
		return v.replace(ctx, given, marks, changes, len(left) == 0)
	}
	if moves || want.Template.MachineType != v.have.Template.MachineType {
		if err := v.d.checkMachineType(ctx, want.Template.MachineType, want.Zones); err != nil {
			return provider.Step{}, err
		}
	}
	record := want.record(marks)
	sizing, err := v.layOut(want, &record)
	if err != nil {
		return provider.Step{}, err
	}
	if labels := record.addTo(want.Template.NodeLabels); !maps.Equal(labels, without(v.pool.Config.Labels, sandboxKey)) {
		gentle = slices.Insert(gentle, 0, only(v.relabel(labels)))
	}

	// Nodes that are to go need no rolling, and those to come should be made only once.
	steps := slices.Concat(gentle, rolling, []provider.Step{sizing})
	if !moves && want.Size != nil && *want.Size < v.observed.Status.TargetSize {
		steps = slices.Concat(gentle, []provider.Step{sizing}, rolling)
	}
	steps = slices.DeleteFunc(steps, func(s provider.Step) bool { return idle(s) && s.Err == nil })
	switch {
	case len(steps) == 0 && v.pool.Status == statusError && !v.outdated() && !v.recovering():
		return v.replace(ctx, given, marks, changes, true)
	case len(steps) == 0:
		return provider.Step{}, nil
	case len(steps) > 1 || moves || record.size != nil:
		for _, stage := range steps[0].Writes {
			for i := range stage {
				stage[i].Commits = false
			}
		}
	}
	steps[0].Changes = changes
	return steps[0], nil
}

// gentleUpdates leave the nodes running. GKE takes one concern in each request.
func (v *view) gentleUpdates(d *drift, want settings) (steps []provider.Step) {
	api := v.d.api
	path := v.d.path(v.name)
	if d.take("rollout.maxSurge", "rollout.maxUnavailable") {
		steps = append(steps, only(v.update("update the upgrade settings of", &container.UpdateNodePoolRequest{UpgradeSettings: upgradeSettings(want.Rollout)})))
	}
	if d.take("template.taints") {
		steps = append(steps, only(v.update("update the taints of", &container.UpdateNodePoolRequest{Taints: &container.NodeTaints{Taints: nodeTaints(want.Template.Taints)}})))
	}
	if d.take(extensionPath + "tags") {
		steps = append(steps, only(v.update("update the network tags of", &container.UpdateNodePoolRequest{Tags: &container.NetworkTags{Tags: want.gke.Tags}})))
	}
	if d.take(extensionPath+"autoRepair", extensionPath+"autoUpgrade") {
		call := api.SetManagement(path, &container.SetNodePoolManagementRequest{Management: want.gke.management()})
		steps = append(steps, only(write(v.d, v.name, fmt.Sprintf("set the management of node pool %q", v.name), call)))
	}
	if d.take(extensionPath + "autoscaling") {
		call := api.SetAutoscaling(path, &container.SetNodePoolAutoscalingRequest{Autoscaling: want.gke.autoscaling()})
		steps = append(steps, only(write(v.d, v.name, fmt.Sprintf("set the autoscaling of node pool %q", v.name), call)))
	}
	return steps
}

// rollingUpdates each make GKE replace every node.
func (v *view) rollingUpdates(d *drift, want settings, marks provider.Marks) (steps []provider.Step) {
	t := want.Template
	add := func(what string, request container.UpdateNodePoolRequest, fields ...string) {
		if d.take(fields...) {
			steps = append(steps, only(v.update("roll out the "+what+" of", &request)))
		}
	}
	// The machines of a slice cannot change, since its topology depends on them.
	if sliceHosts(v.have.Template) == 0 || t.MachineType == v.have.Template.MachineType {
		add("machine type and disk", container.UpdateNodePoolRequest{MachineType: t.MachineType, DiskType: t.DiskType, DiskSizeGb: int64(t.DiskGB)},
			"template.machineType", "template.diskType", "template.diskGB")
	}
	add("accelerators", container.UpdateNodePoolRequest{Accelerators: want.accelerators(v.pool.Config.Accelerators)},
		"template.accelerators", extensionPath+"gpuDriver")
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
func (v *view) update(verb string, request *container.UpdateNodePoolRequest) provider.Write {
	request.Etag = v.pool.Etag
	return write(v.d, v.name, fmt.Sprintf("%s node pool %q", verb, v.name), v.d.api.Update(v.d.path(v.name), request))
}

func (v *view) relabel(labels map[string]string) provider.Write {
	return v.update("update the node labels of", &container.UpdateNodePoolRequest{Labels: &container.NodeLabels{Labels: labels}})
}

// replace deletes the pool, for a later pass to create it anew. If the reason is
// that the pool has failed, the step also carries that failure.
func (v *view) replace(ctx context.Context, given settings, marks provider.Marks, changes []provider.FieldChange, failed bool) (provider.Step, error) {
	step := provider.Step{Changes: changes}
	if failed {
		step.Err = v.observed.Status.Error
	}
	pool, err := v.d.draft(ctx, given, marks)
	// That pass may be another process's, which knows only the spec.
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
	step.Replaces, step.Writes = true, only(v.deletion(false)).Writes
	return step, err
}
