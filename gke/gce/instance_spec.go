package gce

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// After a failed creation, calls with the same spec fail at once for a time
// that doubles with each failure.
const (
	firstHold   = 10 * time.Second
	longestHold = 5 * time.Minute
)

func (d instances) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	spec := goal.Spec
	b, err := newBlueprint(spec.Template, spec.Extensions, goal.Marks)
	if err != nil {
		return provider.Step{}, err
	}
	zone := spec.Zone
	if zone == "" {
		zone, err = d.defaultZone(ctx, spec.Template.MachineType)
	} else {
		_, err = d.checkZones(ctx, "zone", zone)
	}
	if err != nil {
		return provider.Step{}, err
	}

	// A creation that fails leaves no instance, so a new process learns of it
	// only from the operation. The request ID begins with a digest of the spec.
	r := d.zonal(zone, ofInstances, spec.Name)
	attempt := digest(8, goal.Owner, roster.TemplateHash(spec.Template, spec.Extensions))
	ops, err := d.api.Operations(ctx, r, gcp.Matching("targetLink", ".*/instances/"+r.Name))
	if err != nil {
		return provider.Step{}, err
	}
	ops = slices.DeleteFunc(ops, func(op *compute.Operation) bool {
		return op.OperationType != "insert" || gcp.Linked(op.TargetLink).Name != r.Name || !strings.HasPrefix(op.ClientOperationId, attempt)
	})
	if i := slices.IndexFunc(ops, func(op *compute.Operation) bool { return op.Status != "DONE" }); i >= 0 {
		return provider.Step{Await: []provider.Operation{d.api.Await(ops[i])}}, nil
	}
	if failure := recentFailure(ops, time.Now()); failure != nil {
		return provider.Step{Err: failure}, nil
	}

	props, err := d.properties(ctx, b, []string{zone})
	if err != nil {
		return provider.Step{}, err
	}
	call := d.api.Instances.Insert(d.project, zone, d.toInstance(r.Name, zone, props))
	return provider.Step{Writes: [][]provider.Write{{{
		Summary: "create " + describe(r),
		Do: func(ctx context.Context) (provider.Operation, error) {
			return d.api.Started(call.RequestId(attempt + uuid.NewString()[len(attempt):]).Context(ctx).Do())
		},
	}}}}, nil
}

// recentFailure returns the error of the last of some finished operations, if
// it was for lack of quota or capacity and it is too soon to try again.
func recentFailure(ops []*compute.Operation, now time.Time) error {
	slices.SortFunc(ops, func(a, b *compute.Operation) int { return gcp.Time(b.EndTime).Compare(gcp.Time(a.EndTime)) })
	var hold time.Duration
	for _, op := range ops {
		if e := provider.AsError(gcp.Outcome(op)); e == nil || (e.Code != provider.ErrQuotaExceeded && e.Code != provider.ErrOutOfCapacity) {
			break
		}
		hold = min(max(2*hold, firstHold), longestHold)
	}
	if hold == 0 || now.Sub(gcp.Time(ops[0].EndTime)) >= hold {
		return nil
	}
	return gcp.Outcome(ops[0])
}

// update changes labels, tags and metadata in place. Any other difference needs a new machine.
func (d instances) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	spec := goal.Spec
	current := goal.Current
	b, err := newBlueprint(spec.Template, spec.Extensions, goal.Marks)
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
	have.Template.UserData = provider.UserData(fromMetadata(machine.Metadata)[userDataKey])
	if err := d.readDisk(ctx, machine, &have.Template, spec.Template); err != nil {
		return provider.Step{}, err
	}
	want := provider.InstanceSpec{Name: have.Name, Zone: cmp.Or(spec.Zone, have.Zone), Template: d.overlay(have.Template, spec.Template)}
	haveExtension := extensionOf(machine)
	wantExtension := overlayExtension(haveExtension, b.InstanceExtension)
	have.Extensions, want.Extensions = provider.Extend(haveExtension), provider.Extend(wantExtension)

	step := settle(current)
	step.Changes = provider.Diff(have, want)
	if slices.ContainsFunc(step.Changes, needsNewMachine) {
		return provider.Step{Changes: step.Changes, Replaces: true}, nil
	}
	b.Tags = wantExtension.Tags
	writes, err := d.changeInPlace(machine, b)
	if err != nil || len(writes) == 0 {
		return step, err
	}
	// A machine takes no write while it is being built.
	step.Accepted = false
	if step.Waiting == "" {
		step.Writes = firstStage(writes[:1])
	}
	return step, nil
}

func needsNewMachine(c provider.FieldChange) bool {
	return !slices.ContainsFunc([]string{string(provider.FieldLabels), extensionField + ".tags", extensionField + ".metadata"},
		func(field string) bool { return strings.HasPrefix(c.Field, field) })
}

func (d instances) changeInPlace(machine *compute.Instance, b blueprint) ([]provider.Write, error) {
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
	items := fromMetadata(machine.Metadata)
	maps.Copy(items, b.Metadata)
	if !maps.Equal(items, fromMetadata(machine.Metadata)) {
		request, err := toMetadata(items)
		if err != nil {
			return nil, err
		}
		request.Fingerprint = cmp.Or(machine.Metadata, &compute.Metadata{}).Fingerprint
		writes = append(writes, gcp.Write(d.api, "set the metadata of "+describe(r), d.api.Instances.SetMetadata(d.project, r.Zone, r.Name, request)))
	}
	return writes, nil
}

// readDisk settles from the boot disk itself whether an image or a disk type
// that is spelled differently, or was never noted, is the same.
func (d instances) readDisk(ctx context.Context, machine *compute.Instance, have *provider.Template, spec provider.Template) error {
	otherImage := spec.Image != "" && spec.Image != have.Image
	boot := bootDisk(machine.Disks)
	if boot == nil || (!otherImage && (spec.DiskType == "" || have.DiskType != "")) {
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

// overlay returns have with the fields that spec sets, in have's spelling.
func (p *Provider) overlay(have, spec provider.Template) provider.Template {
	attach := func(have, spec provider.NetworkAttachment) provider.NetworkAttachment {
		want := provider.NetworkAttachment{Network: cmp.Or(p.shorten(spec.Network), have.Network), Subnet: p.shorten(spec.Subnet)}
		// A bare name means a subnet in the network's project.
		if spec.Subnet == "" || spec.Subnet == gcp.LastSegment(have.Subnet) {
			want.Subnet = have.Subnet
		}
		return want
	}
	primary := attach(provider.NetworkAttachment{Network: have.Network, Subnet: have.Subnet}, provider.NetworkAttachment{Network: spec.Network, Subnet: spec.Subnet})
	want := have
	want.MachineType = typeName(spec.MachineType)
	want.Image = cmp.Or(spec.Image, have.Image)
	want.Network = primary.Network
	want.Subnet = primary.Subnet
	want.Labels = spec.Labels
	want.UserData = cmp.Or(spec.UserData, have.UserData)
	want.DiskGB, want.DiskType = cmp.Or(spec.DiskGB, have.DiskGB), cmp.Or(typeName(spec.DiskType), have.DiskType)
	want.PublicIP = spec.PublicIP || have.PublicIP
	want.Spot = spec.Spot || have.Spot
	want.Reservation = cmp.Or(fromAffinity(toAffinity(spec.Reservation)), have.Reservation)
	if spec.Placement != nil && spec.Placement.Policy != "" {
		want.Placement = &provider.Placement{Policy: p.shorten(spec.Placement.Policy)}
	}
	if len(spec.Accelerators) > 0 {
		want.Accelerators = nil
		for _, a := range spec.Accelerators {
			want.Accelerators = append(want.Accelerators, provider.Accelerator{Type: typeName(a.Type), Count: a.Count})
		}
	}
	if len(spec.AdditionalNetworks) > 0 {
		want.AdditionalNetworks = slices.Clone(spec.AdditionalNetworks)
		for i := range min(len(want.AdditionalNetworks), len(have.AdditionalNetworks)) {
			want.AdditionalNetworks[i] = attach(have.AdditionalNetworks[i], spec.AdditionalNetworks[i])
		}
	}
	return want
}

func extensionOf(machine *compute.Instance) InstanceExtension {
	e := InstanceExtension{
		Tags:           sortedSet(slices.DeleteFunc(tagsOf(machine.Tags), func(tag string) bool { return strings.HasPrefix(tag, tagPrefix) })),
		Metadata:       fromMetadata(machine.Metadata),
		DualStack:      len(machine.NetworkInterfaces) > 0 && machine.NetworkInterfaces[0].StackType == "IPV4_IPV6",
		CanIPForward:   machine.CanIpForward,
		SecureBoot:     machine.ShieldedInstanceConfig != nil && machine.ShieldedInstanceConfig.EnableSecureBoot,
		MinCPUPlatform: machine.MinCpuPlatform,
	}
	if len(machine.ServiceAccounts) > 0 {
		e.ServiceAccount, e.Scopes = machine.ServiceAccounts[0].Email, sortedSet(machine.ServiceAccounts[0].Scopes)
	}
	return e
}

func overlayExtension(have, spec InstanceExtension) InstanceExtension {
	want := InstanceExtension{
		Tags: have.Tags, Scopes: have.Scopes, Metadata: maps.Clone(have.Metadata),
		ServiceAccount: cmp.Or(spec.ServiceAccount, have.ServiceAccount),
		DualStack:      spec.DualStack || have.DualStack,
		CanIPForward:   spec.CanIPForward || have.CanIPForward,
		SecureBoot:     spec.SecureBoot || have.SecureBoot,
		MinCPUPlatform: cmp.Or(spec.MinCPUPlatform, have.MinCPUPlatform),
	}
	maps.Copy(want.Metadata, spec.Metadata)
	if spec.Tags != nil {
		want.Tags = sortedSet(spec.Tags)
	}
	if len(spec.Scopes) > 0 {
		want.Scopes = sortedSet(spec.Scopes)
	}
	// Compute echoes "default" as the account's address.
	if spec.ServiceAccount == "default" && strings.HasSuffix(have.ServiceAccount, "-compute@developer.gserviceaccount.com") {
		want.ServiceAccount = have.ServiceAccount
	}
	return want
}
