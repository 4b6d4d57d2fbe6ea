package provider

import (
	"maps"
	"slices"
)

// These methods are what controller-gen looks for in the types that a custom resource embeds.

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func deepCopy[T any, P interface {
	*T
	DeepCopyInto(*T)
}](in P) *T {
	if in == nil {
		return nil
	}
	out := new(T)
	in.DeepCopyInto(out)
	return out
}

func deepCopyAll[T any, P interface {
	*T
	DeepCopyInto(*T)
}](in []T) []T {
	out := slices.Clone(in)
	for i := range in {
		P(&in[i]).DeepCopyInto(&out[i])
	}
	return out
}

// DeepCopy returns a copy that shares nothing with e.
func (e Extensions) DeepCopy() Extensions {
	out := maps.Clone(e)
	for name, data := range out {
		out[name] = slices.Clone(data)
	}
	return out
}

// DeepCopy returns a copy that shares nothing with in.
func (in *NodeGroupSpec) DeepCopy() *NodeGroupSpec { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *NodeGroupSpec) DeepCopyInto(out *NodeGroupSpec) {
	*out = *in
	out.Size = clonePointer(in.Size)
	out.Bounds = clonePointer(in.Bounds)
	out.Zones = slices.Clone(in.Zones)
	in.Rollout.DeepCopyInto(&out.Rollout)
	out.Fallback = in.Fallback.DeepCopy()
	out.Repair = clonePointer(in.Repair)
	in.Template.DeepCopyInto(&out.Template)
	out.Extensions = in.Extensions.DeepCopy()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Rollout) DeepCopy() *Rollout { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Rollout) DeepCopyInto(out *Rollout) {
	*out = *in
	out.MaxSurge = clonePointer(in.MaxSurge)
}

// DeepCopy returns a copy that shares nothing with in.
func (in *InstanceSpec) DeepCopy() *InstanceSpec { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *InstanceSpec) DeepCopyInto(out *InstanceSpec) {
	*out = *in
	in.Template.DeepCopyInto(&out.Template)
	out.Extensions = in.Extensions.DeepCopy()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Template) DeepCopy() *Template { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Template) DeepCopyInto(out *Template) {
	*out = *in
	out.Labels = maps.Clone(in.Labels)
	out.NodeLabels = maps.Clone(in.NodeLabels)
	out.Accelerators = slices.Clone(in.Accelerators)
	out.Taints = slices.Clone(in.Taints)
	out.Reservation = clonePointer(in.Reservation)
	out.Placement = clonePointer(in.Placement)
	out.AdditionalNetworks = slices.Clone(in.AdditionalNetworks)
	out.Disks = slices.Clone(in.Disks)
}

// DeepCopy returns a copy that shares nothing with in.
func (in *LoadBalancerSpec) DeepCopy() *LoadBalancerSpec { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *LoadBalancerSpec) DeepCopyInto(out *LoadBalancerSpec) {
	*out = *in
	out.SourceRanges = slices.Clone(in.SourceRanges)
	out.Listeners = deepCopyAll(in.Listeners)
	out.Backends = in.Backends.DeepCopy()
	out.Extensions = in.Extensions.DeepCopy()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Listener) DeepCopy() *Listener { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Listener) DeepCopyInto(out *Listener) {
	*out = *in
	out.HealthCheck = clonePointer(in.HealthCheck)
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Backends) DeepCopy() *Backends { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Backends) DeepCopyInto(out *Backends) {
	*out = *in
	out.NodeGroups = slices.Clone(in.NodeGroups)
	out.Instances = slices.Clone(in.Instances)
}

// DeepCopy returns a copy that shares nothing with in.
func (in *NodeGroup) DeepCopy() *NodeGroup { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *NodeGroup) DeepCopyInto(out *NodeGroup) {
	*out = *in
	in.Spec.DeepCopyInto(&out.Spec)
	out.Status.Zones = slices.Clone(in.Status.Zones)
	out.Status.Members = deepCopyAll(in.Status.Members)
	out.Status.Error = in.Status.Error.clone()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Member) DeepCopy() *Member { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Member) DeepCopyInto(out *Member) {
	*out = *in
	out.Addresses = slices.Clone(in.Addresses)
	out.Error = in.Error.clone()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Instance) DeepCopy() *Instance { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Instance) DeepCopyInto(out *Instance) {
	*out = *in
	in.Spec.DeepCopyInto(&out.Spec)
	out.Status.Addresses = slices.Clone(in.Status.Addresses)
	out.Status.Labels = maps.Clone(in.Status.Labels)
	out.Status.Error = in.Status.Error.clone()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *LoadBalancer) DeepCopy() *LoadBalancer { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *LoadBalancer) DeepCopyInto(out *LoadBalancer) {
	*out = *in
	in.Spec.DeepCopyInto(&out.Spec)
	out.Status.Addresses = slices.Clone(in.Status.Addresses)
	out.Status.Listeners = slices.Clone(in.Status.Listeners)
	for i, l := range in.Status.Listeners {
		out.Status.Listeners[i].Backends = slices.Clone(l.Backends)
	}
	out.Status.Error = in.Status.Error.clone()
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Fallback) DeepCopy() *Fallback { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Fallback) DeepCopyInto(out *Fallback) {
	*out = *in
	out.Alternatives = deepCopyAll(in.Alternatives)
}

// DeepCopy returns a copy that shares nothing with in.
func (in *Alternative) DeepCopy() *Alternative { return deepCopy(in) }

// DeepCopyInto makes out such a copy.
func (in *Alternative) DeepCopyInto(out *Alternative) {
	*out = *in
	out.Spot = clonePointer(in.Spot)
	out.Accelerators = slices.Clone(in.Accelerators)
	out.Reservation = clonePointer(in.Reservation)
}
