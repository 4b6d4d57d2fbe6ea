package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// NodeGroup returns a node group as a resource. The options, such as
// [provider.IfVersion] and [provider.AllowReplace], go to each of its calls but
// those of a rollback. To delete it, the spec needs only a name.
func NodeGroup(client *provider.Client, spec provider.NodeGroupSpec, options ...provider.CallOption) Resource {
	return &managed[provider.NodeGroupSpec, provider.NodeGroup]{
		ref:     provider.Ref{Kind: provider.KindNodeGroup, Name: spec.Name},
		spec:    *spec.DeepCopy(),
		options: options,
		api:     client.NodeGroups,
		get:     client.NodeGroups.Get,
		owner:   client.Owner(),
		observe: observeGroup,
		restore: restoreGroup,
		survivors: func(ctx context.Context) ([]provider.Instance, error) {
			instances, err := client.Instances.List(ctx)
			return slices.DeleteFunc(instances, func(i provider.Instance) bool { return i.Status.Membership.NodeGroup != spec.Name }), supported(err)
		},
	}
}

func observeGroup(g *provider.NodeGroup) state[provider.NodeGroupSpec] {
	s := state[provider.NodeGroupSpec]{Marks: g.Marks, spec: g.Spec, version: g.Version, phase: g.Status.State, size: g.Status.TargetSize}
	for _, m := range g.Status.Members {
		// A member in StateUnknown counts: it still has its machine.
		if m.ProviderID != "" && !m.Leaving && m.State != provider.StateFailed {
			s.parts = append(s.parts, part{m.ID, fmt.Sprintf("the disk and addresses of member %q", m.Name)})
		}
	}
	return s
}

// restoreGroup takes back the size only if it is still the one that the step
// set, since an autoscaler changes the size without changing the version.
func restoreGroup(applied provider.NodeGroupSpec, before, now state[provider.NodeGroupSpec]) (provider.NodeGroupSpec, error) {
	spec := before.spec
	set := within(applied.Bounds, before.size)
	if applied.Size != nil {
		set = *applied.Size
	}
	switch {
	case now.goneOrGoing(), set != before.size && now.size == set:
		spec.Size = new(within(spec.Bounds, before.size))
	case set != before.size && now.size != before.size:
		return spec, provider.Errorf(provider.ErrConflict, "another writer has resized it to %d, so its size was left", now.size)
	}
	return spec, nil
}

func within(bounds *provider.Bounds, size int) int {
	if bounds == nil {
		return size
	}
	return min(max(size, bounds.Min), bounds.Max)
}

// Instance returns a lone instance as a resource, as [NodeGroup] does a group.
// A cloud does not give user data back, so a rollback that has to recreate the
// instance gives it that of spec.
func Instance(client *provider.Client, spec provider.InstanceSpec, options ...provider.CallOption) Resource {
	return &managed[provider.InstanceSpec, provider.Instance]{
		ref:     provider.Ref{Kind: provider.KindInstance, Name: spec.Name},
		spec:    *spec.DeepCopy(),
		options: options,
		api:     client.Instances,
		get:     client.Instances.GetByName,
		owner:   client.Owner(),
		observe: observeInstance,
		restore: restoreInstance,
	}
}

func observeInstance(i *provider.Instance) state[provider.InstanceSpec] {
	return state[provider.InstanceSpec]{
		Marks: i.Marks, spec: i.Spec, version: i.Version, phase: i.Status.State,
		parts: []part{{i.Status.ID, "its disk, addresses and user data"}},
	}
}

func restoreInstance(applied provider.InstanceSpec, before, now state[provider.InstanceSpec]) (provider.InstanceSpec, error) {
	spec := before.spec
	if now.goneOrGoing() || now.parts[0] != before.parts[0] {
		spec.Template.UserData = applied.Template.UserData
	}
	return spec, nil
}

// LoadBalancer returns a load balancer as a resource, as [NodeGroup] does a
// group. It depends on the groups and instances that it names. A new one is
// built while they boot, and gets its backends when they run.
func LoadBalancer(client *provider.Client, spec provider.LoadBalancerSpec, options ...provider.CallOption) Resource {
	spec = *spec.DeepCopy()
	m := &managed[provider.LoadBalancerSpec, provider.LoadBalancer]{
		ref:       provider.Ref{Kind: provider.KindLoadBalancer, Name: spec.Name},
		spec:      spec,
		options:   options,
		dependsOn: backendRefs(spec.Backends),
		api:       client.LoadBalancers,
		get:       client.LoadBalancers.Get,
		owner:     client.Owner(),
		observe:   observeLoadBalancer,
		restore:   restoreLoadBalancer,
	}
	if spec.Backends != nil {
		m.resolve = func(ctx context.Context) ([]provider.Ref, error) {
			return refsByProviderID(ctx, client, spec.Backends.Instances)
		}
	}
	// While the set replaces an instance, a group that changes makes the load balancer forget it.
	// The spec to restore must still name such an instance.
	m.rebase = func(planned, now provider.LoadBalancerSpec) provider.LoadBalancerSpec {
		if planned.Backends == nil || now.Backends == nil || spec.Backends == nil {
			return now
		}
		now = *now.DeepCopy()
		for _, name := range spec.Backends.Instances {
			if slices.Contains(planned.Backends.Instances, name) && !slices.Contains(now.Backends.Instances, name) {
				now.Backends.Instances = append(now.Backends.Instances, name)
			}
		}
		slices.Sort(now.Backends.Instances)
		return now
	}
	// With no network of its own, a provider may take that of the backends.
	if spec.Backends != nil && (spec.Network != "" || spec.Subnet != "") {
		m.first = new(spec)
		m.first.Backends = nil
		m.rest = func(ctx context.Context, options ...provider.CallOption) (*provider.LoadBalancer, error) {
			lb, err := client.LoadBalancers.SetBackends(ctx, spec.Name, *spec.Backends, options...)
			if errors.Is(err, provider.ErrNotFound) {
				return client.LoadBalancers.Ensure(ctx, spec, options...)
			}
			return lb, err
		}
	}
	return m
}

func backendRefs(backends *provider.Backends) []provider.Ref {
	if backends == nil {
		return nil
	}
	var refs []provider.Ref
	for _, name := range backends.NodeGroups {
		refs = append(refs, provider.Ref{Kind: provider.KindNodeGroup, Name: name})
	}
	for _, name := range backends.Instances {
		refs = append(refs, provider.Ref{Kind: provider.KindInstance, Name: name})
	}
	return refs
}

// refsByProviderID names, as a set knows them, the owner's instances among those given by provider ID.
func refsByProviderID(ctx context.Context, client *provider.Client, instances []string) ([]provider.Ref, error) {
	var refs []provider.Ref
	for _, id := range instances {
		if !strings.Contains(id, "://") {
			continue
		}
		switch i, err := client.Instances.Get(ctx, id); {
		case errors.Is(err, provider.ErrNotFound):
		case err != nil:
			return nil, err
		case i.Owner == client.Owner():
			refs = append(refs, provider.Ref{Kind: provider.KindInstance, Name: i.Spec.Name})
		}
	}
	return refs, nil
}

func observeLoadBalancer(lb *provider.LoadBalancer) state[provider.LoadBalancerSpec] {
	s := state[provider.LoadBalancerSpec]{
		Marks: lb.Marks, spec: lb.Spec, version: lb.Version, phase: lb.Status.State, dependsOn: backendRefs(lb.Spec.Backends),
	}
	// The spec may name an instance by its provider ID, which is not how a set knows it.
	if b := lb.Spec.Backends; b != nil && len(b.Instances) > 0 && len(lb.Status.Listeners) > 0 {
		for _, backend := range lb.Status.Listeners[0].Backends {
			s.dependsOn = append(s.dependsOn, provider.Ref{Kind: provider.KindInstance, Name: backend.Name})
		}
	}
	if address := lb.Status.Address; address.IsValid() {
		s.parts = []part{{address.String(), "the address " + address.String()}}
	}
	return s
}

func restoreLoadBalancer(applied provider.LoadBalancerSpec, before, _ state[provider.LoadBalancerSpec]) (provider.LoadBalancerSpec, error) {
	spec := before.spec
	// Left out, the backends that the step added would stay.
	if spec.Backends == nil && applied.Backends != nil {
		spec.Backends = &provider.Backends{}
	}
	return spec, nil
}
