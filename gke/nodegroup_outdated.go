package gke

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"time"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// rememberTemplatesFor is how long the summary of an instance template is kept. Templates never change.
const rememberTemplatesFor = time.Hour

// markOutdated marks the members that an upgrade has yet to replace. Having an
// older template is not enough: GKE also makes a new one for labels, taints and
// tags, which it applies to the running nodes.
func (d *pools) markOutdated(ctx context.Context, g *instanceGroup) error {
	current := gcp.Linked(g.manager.InstanceTemplate)
	differs := map[gcp.Resource]bool{current: false}
	for i, m := range g.members {
		if m.ProviderID == "" || m.Template.Name == "" || m.Template.Name == current.Name {
			continue
		}
		if _, compared := differs[m.Template]; !compared {
			different, err := d.buildsOtherMachines(ctx, m.Template, current)
			if err != nil {
				return err
			}
			differs[m.Template] = different
		}
		g.members[i].Outdated = differs[m.Template]
	}
	return nil
}

// buildsOtherMachines reports whether two templates differ in what only a new machine can have.
func (d *pools) buildsOtherMachines(ctx context.Context, old, current gcp.Resource) (bool, error) {
	before, err := d.machineSummary(ctx, old)
	if errors.Is(err, provider.ErrPermissionDenied) {
		return true, nil // The names are all that there is to go by.
	}
	if err != nil || before == "" {
		// GKE keeps the old template of an unfinished upgrade, to be able to roll it back.
		return false, err
	}
	after, err := d.machineSummary(ctx, current)
	return before != after, err
}

// machineSummary is [summarize] for the named template, or empty if that has been deleted.
func (d *pools) machineSummary(ctx context.Context, template gcp.Resource) (string, error) {
	if summary, ok := d.summaries.Get(template); ok {
		return summary, nil
	}
	named := template
	named.Project = d.compute.Project // The link may have its number.
	found, err := d.compute.Template(ctx, named)
	if err != nil {
		return "", err
	}
	summary := ""
	if found != nil && found.Properties != nil {
		summary = summarize(found.Properties)
	}
	d.summaries.Set(template, summary)
	return summary, nil
}

// gpuDriverLabel finds the GPU driver among the node labels, which is the only place where a template has it.
var gpuDriverLabel = regexp.MustCompile(`cloud\.google\.com/gke-gpu-driver-version=\w*`)

// summarize returns the properties that GKE changes by replacing nodes, as text
// to compare. The boot disk's image stands for the version and the image type.
func summarize(p *compute.InstanceProperties) string {
	summary, _ := json.Marshal(&compute.InstanceProperties{ // It was just decoded from JSON.
		MachineType: p.MachineType, Disks: p.Disks, Labels: p.Labels, GuestAccelerators: p.GuestAccelerators, Scheduling: p.Scheduling,
	})
	return string(summary) + gpuDriverLabel.FindString(gcp.MetadataOf(p.Metadata)["kube-labels"])
}
