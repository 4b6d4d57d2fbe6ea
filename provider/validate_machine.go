package provider

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Kubernetes' rules for the keys and values of labels and taints.
var (
	nodeLabelKey = TextRule{
		MaxLength: 317, Pattern: regexp.MustCompile(`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$`),
		Form: "at most 63 letters, digits and inner hyphens, dots or underscores, after an optional domain and /",
	}
	nodeLabelValue = TextRule{
		MaxLength: 63, Pattern: regexp.MustCompile(`^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$`),
		Form: "letters, digits and inner hyphens, dots or underscores",
	}
	tpuTopology = TextRule{Pattern: regexp.MustCompile(`^[1-9]\d{0,3}(x[1-9]\d{0,3}){1,2}$`), Form: "like 2x4 or 2x2x4"}
)

// canonicalNodeGroup checks a spec, and returns a copy in the form that drivers are promised.
func (c *Client) canonicalNodeGroup(spec NodeGroupSpec) (NodeGroupSpec, error) {
	s := spec.DeepCopy()
	v := c.validator(KindNodeGroup)
	v.name(s.Name)
	v.size(s.Size, s.Bounds)

	v.uses(FieldZones, len(s.Zones) > 0)
	for i, zone := range s.Zones {
		field := fmt.Sprintf("zones[%d]", i)
		v.required(field, zone, TextRule{})
		v.check(slices.Index(s.Zones, zone) == i, field, "%q is listed twice", zone)
	}
	s.Zones = union(s.Zones, nil)

	v.rollout(s.Rollout)
	v.template(&s.Template)
	v.optional(FieldBootstrap, s.Bootstrap)
	v.fallback(s)
	v.repair(s.Repair)
	v.extensions(&s.Extensions)
	return *s, v.result()
}

func (v *validator) size(size *int, b *Bounds) {
	if b != nil {
		v.uses(FieldBounds, true)
		v.check(b.Min >= 0, "bounds.min", "must not be negative")
		v.check(b.Max >= b.Min, "bounds.max", "%d is below bounds.min, %d", b.Max, b.Min)
		v.withinGroupLimit("bounds.max", b.Max)
	}
	if size == nil {
		return
	}
	v.check(*size >= 0, "size", "must not be negative")
	v.withinGroupLimit("size", *size)
	if b != nil {
		v.check(b.Min <= *size && *size <= b.Max, "size", "%d is outside the bounds, %d to %d", *size, b.Min, b.Max)
	}
}

func (v *validator) withinGroupLimit(field string, n int) {
	limit := v.client.capabilities.MaxGroupSize
	v.check(limit == 0 || n <= limit, field, "%d is above the limit of %d", n, limit)
}

func (v *validator) rollout(r Rollout) {
	v.uses(FieldMaxSurge, r.MaxSurge != nil)
	v.uses(FieldMaxUnavailable, r.MaxUnavailable != 0)
	v.uses(FieldManualRollout, r.Manual)
	v.uses(FieldProgressDeadline, r.ProgressDeadline != 0)
	v.check(r.MaxUnavailable >= 0, string(FieldMaxUnavailable), "must not be negative")
	v.check(r.ProgressDeadline >= 0, string(FieldProgressDeadline), "must not be negative")
	if r.MaxSurge != nil {
		v.check(*r.MaxSurge >= 0, string(FieldMaxSurge), "must not be negative")
		v.check(*r.MaxSurge > 0 || r.MaxUnavailable > 0, string(FieldMaxSurge), "cannot be 0 while maxUnavailable is")
		v.withinGroupLimit(string(FieldMaxSurge), *r.MaxSurge)
	}
}

// canonicalChange checks a goal that has no spec, and returns it in the form that drivers are promised.
func (c *Client) canonicalChange(name string, goal NodeGroupGoal) (NodeGroupGoal, error) {
	v := c.validator(KindNodeGroup)
	v.name(name)
	if goal.Resize != nil {
		v.check(goal.Resize.Size >= 0, "size", "must not be negative")
	}
	for _, members := range []*[]string{&goal.Remove, &goal.Replace} {
		if *members != nil {
			v.check(len(*members) > 0, "members", "must name at least one")
			*members = v.instanceRefs("members", *members)
		}
	}
	return goal, v.result()
}

// checkResize checks a new size against the group as it is, and against the provider's limit unless that is zero.
func checkResize(group *NodeGroup, r Resize, limit int) error {
	now := group.Status.TargetSize
	total := r.Size
	if r.Zone != "" {
		i := slices.IndexFunc(group.Status.Zones, func(z ZoneStatus) bool { return z.Name == r.Zone && !z.Leaving })
		if i < 0 {
			return Invalid("zone", "%q is not one of the group's zones", r.Zone)
		}
		total = now - group.Status.Zones[i].TargetSize + r.Size
	}
	size := strconv.Itoa(total)
	if total != r.Size {
		size = fmt.Sprintf("%d, which makes %d in all,", r.Size, total)
	}
	switch b := group.Spec.Bounds; {
	case limit > 0 && max(total, r.Size) > limit:
		return Invalid("size", "%s is above the limit of %d", size, limit)
	case b != nil && total > max(b.Max, now):
		return Invalid("size", "%s is above bounds.max, %d", size, b.Max)
	case b != nil && total < min(b.Min, now):
		return Invalid("size", "%s is below bounds.min, %d", size, b.Min)
	}
	return nil
}

// canonicalInstance checks a spec, and returns a copy in the form that drivers are promised.
func (c *Client) canonicalInstance(spec InstanceSpec) (InstanceSpec, error) {
	s := spec.DeepCopy()
	v := c.validator(KindInstance)
	v.name(s.Name)
	v.check(!isProviderID(s.Name), "name", "%q would be taken for a provider ID", s.Name)
	v.optional(FieldZone, s.Zone)
	v.optional(FieldBootstrap, s.Bootstrap)
	v.template(&s.Template)
	v.extensions(&s.Extensions)
	return *s, v.result()
}

func (v *validator) template(t *Template) {
	v.required("template.machineType", t.MachineType, TextRule{})
	v.optional(FieldImage, t.Image)
	v.optional(FieldNetwork, t.Network)
	v.optional(FieldSubnet, t.Subnet)
	v.optional(FieldDiskType, t.DiskType)
	v.uses(FieldPublicIP, t.PublicIP)
	v.uses(FieldSpot, t.Spot)
	v.uses(FieldDiskGB, t.DiskGB != 0)
	v.check(t.DiskGB >= 0, string(FieldDiskGB), "must not be negative")

	v.uses(FieldLabels, len(t.Labels) > 0)
	v.labels(string(FieldLabels), t.Labels)

	limit := v.client.capabilities.MaxUserData
	v.uses(FieldUserData, t.UserData != "")
	v.check(utf8.ValidString(string(t.UserData)), string(FieldUserData), "is not UTF-8; put binary data in a MIME part in base64")
	v.check(limit == 0 || len(t.UserData) <= limit, string(FieldUserData), "has %d bytes, and the limit is %d", len(t.UserData), limit)

	v.accelerators("template", t.Accelerators)
	v.disks(t.Disks)
	t.Disks = listOrNil(t.Disks)
	v.uses(FieldAdditionalNetworks, len(t.AdditionalNetworks) > 0)
	for i, n := range t.AdditionalNetworks {
		field := fmt.Sprintf("%s[%d]", FieldAdditionalNetworks, i)
		v.required(field+".network", n.Network, TextRule{})
		v.text(field+".subnet", n.Subnet, TextRule{})
	}
	v.reservation("template", t.Reservation)
	if p := t.Placement; p != nil && *p == (Placement{}) {
		t.Placement = nil
	} else if p != nil {
		v.uses(FieldPlacement, true)
		v.text("template.placement.policy", p.Policy, TextRule{})
		if p.TPUTopology != "" {
			v.text("template.placement.tpuTopology", p.TPUTopology, tpuTopology)
		}
	}
	v.node(t)

	t.Labels = mapOrNil(t.Labels)
	t.NodeLabels = mapOrNil(t.NodeLabels)
	t.Accelerators = listOrNil(t.Accelerators)
	t.AdditionalNetworks = listOrNil(t.AdditionalNetworks)
	t.Taints = listOrNil(t.Taints)
}

// usesAt is like uses, for a field of a template that can also stand in an alternative. parent is the path of either.
func (v *validator) usesAt(parent string, f Field, set bool) (field string) {
	field = parent + strings.TrimPrefix(string(f), "template")
	if set && !v.support.Has(f) {
		v.unsupported(field, "has no such setting")
	}
	return field
}

func (v *validator) accelerators(parent string, accelerators []Accelerator) {
	list := v.usesAt(parent, FieldAccelerators, len(accelerators) > 0)
	for i, a := range accelerators {
		field := fmt.Sprintf("%s[%d]", list, i)
		v.required(field+".type", a.Type, TextRule{})
		v.check(a.Count > 0, field+".count", "must be at least 1")
	}
}

// maxDisks is how many data volumes a template may have: with the boot disk, one for each letter of a device's name.
const maxDisks = 25

func (v *validator) disks(disks []Disk) {
	v.uses(FieldDisks, len(disks) > 0)
	v.check(len(disks) <= maxDisks, string(FieldDisks), "has %d entries, and the limit is %d", len(disks), maxDisks)
	for i, d := range disks {
		field := fmt.Sprintf("%s[%d]", FieldDisks, i)
		v.check(d.SizeGB > 0, field+".sizeGB", "must be at least 1")
		v.text(field+".type", d.Type, TextRule{})
	}
}

func (v *validator) reservation(parent string, r *Reservation) {
	if r == nil {
		return
	}
	field := v.usesAt(parent, FieldReservation, true)
	oneOf(v, field+".affinity", &r.Affinity, ReservationAny, ReservationNone, ReservationSpecific)
	if r.Name != "" {
		r.Affinity = cmp.Or(r.Affinity, ReservationSpecific)
	}
	r.Affinity = cmp.Or(r.Affinity, ReservationAny)
	v.text(field+".name", r.Name, TextRule{})
	v.check((r.Name != "") == (r.Affinity == ReservationSpecific), field+".name", "goes with the affinity Specific, and only with that")
}

const maxAlternatives = 8

func (v *validator) fallback(s *NodeGroupSpec) {
	f := s.Fallback
	if f == nil {
		return
	}
	f.Alternatives = listOrNil(f.Alternatives)
	if f.Alternatives == nil && !f.OtherZones && f.ReturnAfter == 0 {
		s.Fallback = nil
		return
	}
	v.uses(FieldFallback, true)
	v.check(f.ReturnAfter >= 0, "fallback.returnAfter", "must not be negative")
	v.check(len(f.Alternatives) <= maxAlternatives, "fallback.alternatives", "has %d entries, and the limit is %d", len(f.Alternatives), maxAlternatives)
	for i := range f.Alternatives {
		a := &f.Alternatives[i]
		parent := fmt.Sprintf("fallback.alternatives[%d]", i)
		v.text(parent+".machineType", a.MachineType, TextRule{})
		v.text(v.usesAt(parent, FieldImage, a.Image != ""), a.Image, TextRule{})
		v.text(v.usesAt(parent, FieldDiskType, a.DiskType != ""), a.DiskType, TextRule{})
		v.usesAt(parent, FieldSpot, a.Spot != nil && *a.Spot)
		v.accelerators(parent, a.Accelerators)
		a.Accelerators = listOrNil(a.Accelerators)
		v.reservation(parent, a.Reservation)
	}
}

func (v *validator) repair(r *Repair) {
	if r == nil {
		return
	}
	v.uses(FieldRepair, true)
	v.check(r.After > 0, "repair.after", "is required, and must be long enough for a new machine to become healthy")
	v.check(r.MaxAtOnce >= 0, "repair.maxAtOnce", "must not be negative")
}

func (v *validator) node(t *Template) {
	v.uses(FieldNodeLabels, len(t.NodeLabels) > 0)
	for _, key := range slices.Sorted(maps.Keys(t.NodeLabels)) {
		field := fmt.Sprintf("%s[%q]", FieldNodeLabels, key)
		v.text(field, key, nodeLabelKey)
		v.text(field, t.NodeLabels[key], nodeLabelValue)
	}
	v.uses(FieldTaints, len(t.Taints) > 0)
	for i := range t.Taints {
		taint := &t.Taints[i]
		field := fmt.Sprintf("%s[%d]", FieldTaints, i)
		v.required(field+".key", taint.Key, nodeLabelKey)
		v.text(field+".value", taint.Value, nodeLabelValue)
		v.check(taint.Effect != "", field+".effect", "is required")
		oneOf(v, field+".effect", &taint.Effect, TaintNoSchedule, TaintPreferNoSchedule, TaintNoExecute)
		v.check(!slices.ContainsFunc(t.Taints[:i], func(other Taint) bool { return compareTaints(other, *taint) == 0 }),
			field, "repeats the key and the effect of an earlier one")
	}
	slices.SortFunc(t.Taints, compareTaints)
}

func compareTaints(a, b Taint) int {
	return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Effect, b.Effect))
}

func mapOrNil(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}

func listOrNil[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}
