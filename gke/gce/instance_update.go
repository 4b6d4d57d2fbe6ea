package gce

import (
	"cmp"
	"context"
	"maps"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// update changes labels, tags and metadata in place. Any other difference needs a new machine.
func (d instances) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	spec := goal.Spec
	current := goal.Current
	b, err := newMachineSpec(spec.Template, spec.Extensions, goal.Marks)
	if err != nil {
		return provider.Step{}, err
	}
	machines, err := d.named(ctx, current.Spec.Name)
	if err != nil {
		return provider.Step{}, err
	}
	i := slices.IndexFunc(machines, func(m *compute.Instance) bool { return decimal(m.Id) == current.Status.ID })
	if i < 0 {
		return provider.Step{Waiting: "the instance to be listed"}, nil
	}
	machine := machines[i]
	if manager := managerOf(machine); manager != "" && current.Owner == "" {
		return provider.Step{}, provider.Errorf(provider.ErrInUse, "it belongs to managed instance group %q", manager)
	}

	have := d.observe(machine).Spec
	have.Template.UserData = provider.UserData(gcp.MetadataOf(machine.Metadata)[userDataKey])
	if err := d.readDisk(ctx, machine, &have.Template, spec.Template); err != nil {
		return provider.Step{}, err
	}
	if n := len(spec.Template.Disks); n > 0 && !slices.Equal(have.Template.Disks, withTypeNames(spec.Template.Disks)) {
		// The description has them as a spec wrote them, perhaps with no type, and an adopted machine's has none.
		have.Template.Disks, err = d.readDataDisks(ctx, machine, cmp.Or(len(have.Template.Disks), n))
		if err != nil {
			return provider.Step{}, err
		}
	}

	want := provider.InstanceSpec{Name: have.Name, Zone: cmp.Or(spec.Zone, have.Zone), Template: d.overlay(have.Template, spec.Template)}
	haveExtension := extensionOf(machine)
	wantExtension := overlayExtension(haveExtension, b.InstanceExtension)
	have.Extensions = provider.Extend(haveExtension)
	want.Extensions = provider.Extend(wantExtension)

	step := driverkit.WaitStep(current, "", "the instance")
	step.Changes = provider.Diff(have, want)
	if slices.ContainsFunc(step.Changes, needsNewMachine) {
		return provider.Step{Changes: step.Changes, Replaces: true}, nil
	}
	step.Warnings = keptSettings(have.Template, spec.Template)
	b.Tags = wantExtension.Tags
	writes, err := d.changeInPlace(machine, b)
	if err != nil || len(writes) == 0 {
		return step, err
	}
	// A machine takes no write while it is being built.
	step.Accepted = false
	if step.Waiting == "" {
		step.Writes = driverkit.FirstStage(writes[:1])
	}
	return step, nil
}

func (d instances) changeInPlace(machine *compute.Instance, b machineSpec) ([]provider.Write, error) {
	writes, err := d.setLabels(string(provider.FieldLabels), machine, withSpecLabels(machine.Labels, b.Labels, b.marks))
	if err != nil {
		return nil, err
	}
	r := d.zonal(gcp.LastSegment(machine.Zone), ofInstances, machine.Name)
	if tags := d.tags(b); !slices.Equal(tags, tagsOf(machine.Tags)) {
		request := &compute.Tags{Items: tags, Fingerprint: cmp.Or(machine.Tags, &compute.Tags{}).Fingerprint}
		writes = append(writes, gcp.Write(d.api, "tag "+describe(r), d.api.Instances.SetTags(d.project, r.Zone, r.Name, request)))
	}
	// Keys that the spec leaves out stay: Google's own tools keep SSH keys here.
	items := gcp.MetadataOf(machine.Metadata)
	maps.Copy(items, b.Metadata)
	if !maps.Equal(items, gcp.MetadataOf(machine.Metadata)) {
		request, err := toMetadata(items)
		if err != nil {
			return nil, err
		}
		request.Fingerprint = cmp.Or(machine.Metadata, &compute.Metadata{}).Fingerprint
		writes = append(writes, gcp.Write(d.api, "set the metadata of "+describe(r), d.api.Instances.SetMetadata(d.project, r.Zone, r.Name, request)))
	}
	return writes, nil
}

// readDisk corrects have's image and disk type from the boot disk, if the spec names
// the image differently or the instance's description does not record the type.
func (d instances) readDisk(ctx context.Context, machine *compute.Instance, have *provider.Template, spec provider.Template) error {
	otherImage := spec.Image != "" && spec.Image != have.Image
	unknownType := spec.DiskType != "" && have.DiskType == ""
	boot := bootDisk(machine.Disks)
	if boot == nil || (!otherImage && !unknownType) {
		return nil
	}
	disk, err := gcp.Read(ctx, d.api.Disks.Get(d.project, gcp.LastSegment(machine.Zone), gcp.LastSegment(boot.Source)))
	if err != nil {
		return err
	}
	have.DiskType = typeName(disk.Type)
	if !otherImage {
		return nil
	}
	wanted, err := d.findImage(ctx, spec.Image)
	if err != nil {
		return err
	}
	source := gcp.Linked(disk.SourceImage)
	target := gcp.Linked(wanted.SelfLink)
	same := source == target
	if !same && source.Project == target.Project && gcp.LastSegment(spec.Image) == wanted.Family {
		built, err := gcp.Find(ctx, d.api.Images.Get(source.Project, source.Name))
		if err != nil {
			return err
		}
		same = built != nil && built.Family == wanted.Family
	}
	have.Image = cmp.Or(have.Image, source.Name)
	if same {
		have.Image = spec.Image
	}
	return nil
}
