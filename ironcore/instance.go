package ironcore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// instances is the driver of Machines.
type instances struct {
	server
	catalog   *catalog
	machines  *machines
	ignitions retry.Shared[scope, map[string][]*corev1.Secret]
}

// Traits implements [provider.TraitReporter]. The API server's reads do not lag, and its names are unique.
func (d *instances) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.Namespace(), IdempotentCreates: true}
}

func (d *instances) CanonicalID(id string) (string, error) {
	if _, err := parseProviderID(id, d.Namespace()); err != nil {
		return "", err
	}
	return id, nil
}

func (d *instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	name, err := parseProviderID(r.ProviderID, d.Namespace())
	if err != nil {
		return nil, err
	}
	found, err := d.machines.in(ctx, scope{name: name})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no Machine %q", name)
	}
	return new(found[0].instance()), nil
}

func (d *instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	s := scope{owner: r.Owner, group: r.NodeGroup}
	if r.Name != "" {
		s = scope{name: r.Name}
	} else if r.IncludeUnowned {
		s.owner = ""
	}
	found, err := d.machines.in(ctx, s)
	if err != nil {
		return nil, err
	}
	matches := make([]provider.Instance, 0, len(found))
	for _, m := range found {
		if (r.IncludeUnowned || m.Labels[labelOwner] == r.Owner) && (r.NodeGroup == "" || m.Labels[labelGroup] == r.NodeGroup) {
			matches = append(matches, m.instance())
		}
	}
	return matches, nil
}

func (d *instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	switch {
	case goal.Delete:
		return d.destroy(ctx, goal)
	case goal.Current == nil && goal.Spec == nil:
		return provider.Step{}, provider.Errorf(provider.ErrNotFound, "there is no Machine %q", goal.Name)
	case goal.Current == nil:
		return d.build(ctx, goal)
	case goal.Spec == nil && goal.Power == "" && goal.Labels == nil:
		return provider.Step{Accepted: true, Waiting: motion(goal.Current)}, nil
	}

	// The read that gave Current serves again.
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
		return d.change(ctx, m, goal)
	case goal.Power != "":
		return d.power(m, goal.Power), nil
	default:
		return d.label(m, goal.Labels), nil
	}
}

// motion says what an instance is about to do by itself, if anything.
func motion(instance *provider.Instance) string {
	switch instance.Status.State {
	case provider.StatePending:
		return toStart(instance.Spec.Name)
	case provider.StateStopping:
		return toStop(instance.Spec.Name)
	}
	return ""
}

func toStart(machine string) string { return fmt.Sprintf("Machine %q to start", machine) }
func toStop(machine string) string  { return fmt.Sprintf("Machine %q to stop", machine) }

func (d *instances) build(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	m, err := d.catalog.newMachine(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	var first []provider.Write
	if goal.Spec.Template.UserData != "" {
		first = append(first, d.createIgnition(goal))
	}
	creation := driverkit.Creates(goal, providerID(d.Namespace(), m.Name), d.create(m))
	return provider.Step{Writes: stages(first, []provider.Write{creation}), Waiting: toStart(m.Name)}, nil
}

// change brings an existing machine to its spec. Only its labels can change in place.
func (d *instances) change(ctx context.Context, m *machine, goal provider.InstanceGoal) (provider.Step, error) {
	have := m.spec()
	want, err := overlay(have, *goal.Spec)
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
	interfaces, own := d.relabel(m, goal)
	// The machine comes last, since it alone remembers which labels are to go.
	step.Writes = stages(append(repairs, interfaces...), own)
	step.Accepted, step.Waiting = len(own) == 0, motion(goal.Current)
	return step, nil
}

// overlay returns have with those fields of spec that are set and cannot change, user data apart.
func overlay(have, spec provider.InstanceSpec) (provider.InstanceSpec, error) {
	extension, err := decodeExtension(spec.Extensions)
	if packed := extension.pack(); packed != nil {
		have.Extensions = packed
	}
	have.Zone = cmp.Or(spec.Zone, have.Zone)
	t := &have.Template
	to := spec.Template
	t.MachineType = cmp.Or(to.MachineType, t.MachineType)
	t.Image = cmp.Or(to.Image, t.Image)
	t.Network = cmp.Or(to.Network, t.Network)
	t.Subnet = cmp.Or(to.Subnet, t.Subnet)
	t.DiskGB = cmp.Or(to.DiskGB, t.DiskGB)
	t.DiskType = cmp.Or(to.DiskType, t.DiskType)
	t.PublicIP = t.PublicIP || to.PublicIP
	if len(to.AdditionalNetworks) > 0 && !slices.EqualFunc(t.AdditionalNetworks, to.AdditionalNetworks,
		func(have, want provider.NetworkAttachment) bool {
			return have.Network == want.Network && (want.Subnet == "" || have.Subnet == want.Subnet)
		}) {
		t.AdditionalNetworks = to.AdditionalNetworks
	}
	return have, err
}

// relabel gives a machine and its own interfaces the marks and the spec's labels.
// IronCore copies labels to an interface only when it creates it.
func (d *instances) relabel(m *machine, goal provider.InstanceGoal) (interfaces, own []provider.Write) {
	marks := marksOf(m.Labels)
	if marks.Owner == "" {
		marks = goal.Marks
	}
	want := markLabels(marks, membershipOf(m.Labels))
	maps.Copy(want, goal.Spec.Template.Labels)
	former := specKeys(m.Annotations)

	for i, nic := range m.interfaces {
		ephemeral := m.Spec.NetworkInterfaces[i].Ephemeral
		if nic == nil || ephemeral == nil || deleting(nic) {
			continue
		}
		drop := slices.Clone(former)
		if _, ours := ephemeral.Template.Metadata.Labels[labelOwner]; ours {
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
		own = append(own, committing(d.update("label", m.Machine, p)))
	}
	return interfaces, own
}

// label adds labels to a machine and to all its interfaces, borrowed ones too.
func (d *instances) label(m *machine, labels map[string]string) provider.Step {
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
	step.Writes = stages(writes)
	return step
}

func (d *instances) power(m *machine, to provider.State) provider.Step {
	power := api.PowerOn
	waiting := toStart(m.Name)
	if to == provider.StateStopped {
		power, waiting = api.PowerOff, toStop(m.Name)
	}
	if cmp.Or(m.Spec.Power, api.PowerOn) != power {
		var p patch
		p.Spec.Power = power
		return provider.Step{Writes: stages([]provider.Write{committing(d.update("power "+string(power), m.Machine, p))}), Waiting: waiting}
	}
	if state, _ := m.state(); state == to {
		waiting = ""
	}
	return provider.Step{Accepted: true, Waiting: waiting}
}

// destroy deletes the Machine, which takes its interfaces, addresses and disks
// with it, and once it has gone its ignition.
func (d *instances) destroy(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	if current := goal.Current; current != nil {
		m := &api.Machine{ObjectMeta: metav1.ObjectMeta{Name: current.Spec.Name, UID: types.UID(current.Status.ID)}}
		step := provider.Step{Accepted: current.Status.State == provider.StateDeleting, Waiting: fmt.Sprintf("Machine %q to be deleted", m.Name)}
		if !step.Accepted {
			step.Writes = stages([]provider.Write{committing(d.remove(m))})
		}
		return step, nil
	}
	secrets, err := d.ignitionsFor(ctx, goal)
	left := secrets[goal.Name]
	if goal.Name == "" {
		for _, name := range slices.Sorted(maps.Keys(secrets)) {
			left = append(left, secrets[name]...)
		}
	}
	var writes []provider.Write
	for _, secret := range left {
		writes = append(writes, d.remove(secret))
	}
	return provider.Step{Accepted: true, Writes: stages(writes)}, err
}
