package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

func (v *groupView) observe(ctx context.Context) (err error) {
	if v.holder == nil {
		return nil
	}
	v.inUse = v.templates[v.holder.template().Name]
	if v.inUse == nil {
		if v.inUse, err = v.api.Template(ctx, v.holder.template()); err != nil {
			return err
		}
	}
	record := v.current()
	members := v.classifyMembers(record, v.template)
	g := &provider.NodeGroup{
		Marks: record.Marks,
		Spec:  provider.NodeGroupSpec{Name: v.request.Name, Bounds: record.Bounds, Zones: record.zones(), Rollout: record.Rollout},
		Status: provider.NodeGroupStatus{
			TargetSize: record.Sizes.Total(), Members: members, Error: roster.Failure(members),
		},
	}
	written := v.written(cmp.Or(v.templates[v.template.Name], v.inUse))
	g.Spec.Template = written.Template
	g.Spec.Extensions = written.Extensions
	for _, zone := range sortedSet(append(record.zones(), slices.Collect(maps.Keys(v.managers))...)) {
		z := provider.ZoneStatus{Name: zone, TargetSize: record.Sizes[zone], Leaving: !record.hasZone(zone)}
		if m := v.managers[zone]; m != nil {
			z.ID = m.URL()
		}
		g.Status.Zones = append(g.Status.Zones, z)
	}
	if record.Deleting {
		g.Status.Error = nil
	}
	g.Status.State = roster.StateOf(g.Status, record.Deleting)
	v.observed = g
	return nil
}

// written returns a template as its spec had it or, if it came from no spec, as it is.
func (p *Provider) written(t *compute.InstanceTemplate) (w writtenTemplate) {
	if t == nil || t.Properties == nil {
		return w
	}
	metadata := gcp.MetadataOf(t.Properties.Metadata)
	if json.Unmarshal([]byte(metadata[specKey]), &w) != nil {
		return writtenTemplate{Template: p.templateOfProperties(t.Properties)}
	}
	w.Template.UserData = provider.UserData(metadata[userDataKey])
	return w
}
