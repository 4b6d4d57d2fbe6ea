package mock

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster/muster/provider"
)

const provisioned = "the load balancer to be provisioned"

type balancerDriver struct{ cloud *Cloud }

func (d balancerDriver) balancers(ctx context.Context, r provider.ListRequest) ([]*balancer, error) {
	return send(ctx, d.cloud, ListLoadBalancers, cmp.Or(r.Name, r.NodeGroup), func() ([]*balancer, error) {
		var found []*balancer
		for _, b := range d.cloud.balancers {
			if (r.IncludeUnowned || b.Owner == r.Owner) && (r.Name == "" || b.spec.Name == r.Name) &&
				(r.NodeGroup == "" || (b.spec.Backends != nil && slices.Contains(b.spec.Backends.NodeGroups, r.NodeGroup))) {
				found = append(found, new(*b))
			}
		}
		return found, nil
	})
}

func (d balancerDriver) addresses(ctx context.Context, name string, match func(*address) bool) ([]address, error) {
	return send(ctx, d.cloud, ListAddresses, name, func() ([]address, error) {
		var found []address
		for _, a := range d.cloud.addresses {
			if match(a) {
				found = append(found, *a)
				found[len(found)-1].user = d.cloud.userOf(a.id)
			}
		}
		return found, nil
	})
}

// eldest splits load balancers into the first of each owner and name, and their twins.
func eldest(all []*balancer) (first, twins []*balancer) {
	seen := map[[2]string]bool{}
	for _, b := range all {
		key := [2]string{b.Owner, b.spec.Name}
		if seen[key] {
			twins = append(twins, b)
		} else {
			first = append(first, b)
			seen[key] = true
		}
	}
	return first, twins
}

func (d balancerDriver) List(ctx context.Context, r provider.ListRequest) ([]provider.LoadBalancer, error) {
	all, err := d.balancers(ctx, r)
	first, _ := eldest(all)
	found := make([]provider.LoadBalancer, len(first))
	for i, b := range first {
		found[i] = *b.observed(r.NodeGroup != "")
	}
	return found, err
}

func (d balancerDriver) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	anyone := r.IncludeUnowned || d.cloud.capabilities.LoadBalancers.UniqueNames
	all, err := d.balancers(ctx, provider.ListRequest{Owner: r.Owner, Name: r.Name, IncludeUnowned: anyone})
	if err != nil {
		return nil, err
	}
	v := &balancerView{balancerDriver: d}
	ours := slices.DeleteFunc(slices.Clone(all), func(b *balancer) bool { return b.Owner != r.Owner })
	switch {
	case len(ours) > 0:
		v.current = ours[0]
		v.twins = ours[1:]
	case len(all) > 0:
		v.current = slices.MinFunc(all, func(a, b *balancer) int { return cmp.Compare(a.Owner, b.Owner) })
	}
	if v.current != nil {
		v.observed = v.current.observed(r.BackendsOnly)
	}
	if !r.BackendsOnly {
		v.spare, err = d.addresses(ctx, r.Name, func(a *address) bool { return a.Owner == r.Owner && a.name == r.Name })
		v.spare = slices.DeleteFunc(v.spare, func(a address) bool { return a.user != "" })
	}
	return v, err
}

type balancerView struct {
	balancerDriver
	current  *balancer
	observed *provider.LoadBalancer
	twins    []*balancer
	// spare are its addresses that no load balancer has.
	spare []address
}

func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }

func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	switch {
	case goal.Delete || (v.current != nil && v.current.state == provider.StateDeleting):
		step := v.removal(v.twins, v.spare)
		if v.current != nil {
			step = v.removal(append(slices.Clone(v.twins), v.current), v.spare)
		}
		return step, nil
	case v.current == nil:
		return v.create(ctx, goal)
	}
	step, err := v.update(ctx, goal)
	if err != nil || step.Replaces || len(step.Writes) > 0 || step.Waiting != "" {
		return step, err
	}
	tidy := v.removal(v.twins, v.spare)
	tidy.Accepted = step.Accepted
	return tidy, nil
}

func (d balancerDriver) removal(balancers []*balancer, addresses []address) provider.Step {
	var (
		step   provider.Step
		writes []provider.Write
	)
	for _, b := range balancers {
		step.Waiting = "the load balancer to go"
		if b.state == provider.StateRunning {
			writes = append(writes, d.deleteBalancer(b))
		}
	}
	for _, a := range addresses {
		writes = append(writes, d.deleteAddress(a))
	}
	step.Writes = stages(writes...)
	return step
}

func (d balancerDriver) deleteBalancer(b *balancer) provider.Write {
	return d.cloud.write("delete load balancer "+b.id, Request{DeleteLoadBalancer, b.spec.Name}, "", func() error { return d.cloud.deleteBalancer(b) })
}

func (d balancerDriver) deleteAddress(a address) provider.Write {
	return d.cloud.write(fmt.Sprint("release ", a.ip), Request{DeleteAddress, a.name}, "", func() error { return d.cloud.deleteAddress(a.id) })
}

// check refuses a spec that cannot be built, and returns the address that it borrows, if any.
func (v *balancerView) check(ctx context.Context, spec *provider.LoadBalancerSpec) (*address, error) {
	catalog, err := v.cloud.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	if err := catalog.checkNetwork("", spec.Network, spec.Subnet); err != nil || spec.Address == "" {
		return nil, cmp.Or(err, spec.Extensions.Decode(&noExtension{}))
	}
	found, err := v.addresses(ctx, spec.Name, func(a *address) bool { return a.ip.String() == spec.Address && a.Owner == "" })
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, provider.Invalid(string(provider.FieldAddress), "%s has not been reserved", spec.Address)
	case found[0].user != "" && (v.current == nil || found[0].user != v.current.id):
		return nil, provider.Errorf(provider.ErrInUse, "%s has the address %s", found[0].user, spec.Address)
	}
	return &found[0], spec.Extensions.Decode(&noExtension{})
}

func (v *balancerView) create(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	spec := goal.Spec
	a, err := v.check(ctx, spec)
	if err != nil {
		return provider.Step{}, err
	}
	if i := slices.IndexFunc(v.spare, func(a address) bool {
		return a.internal == spec.Internal && a.ip.Is6() == (spec.IPFamily == provider.IPv6)
	}); a == nil && i >= 0 {
		a = &v.spare[i]
	}
	if a == nil {
		return provider.Step{Writes: stages(v.cloud.write("reserve an address", Request{CreateAddress, spec.Name}, "", func() error {
			if err := v.cloud.checkQuota(KindAddress, len(v.cloud.addresses)); err != nil {
				return err
			}
			v.cloud.createAddress(goal.Marks, spec.Name, spec.Internal, spec.IPFamily)
			return nil
		}))}, nil
	}
	want := balancer{Marks: goal.Marks, spec: *spec.DeepCopy(), address: *a}
	complete, err := want.setBackends(ctx, goal)
	write := v.cloud.write(fmt.Sprintf("create load balancer %q", spec.Name), Request{CreateLoadBalancer, spec.Name}, "", func() error {
		_, err := v.cloud.createBalancer(want)
		return err
	})
	write.Commits = complete
	return provider.Step{Writes: stages(write), Waiting: provisioned}, err
}

func (v *balancerView) update(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	have := v.current
	want := *v.current
	if have.Owner == "" {
		want.Marks = goal.Marks
	}
	if goal.Spec != nil {
		h := &have.spec
		w := goal.Spec.DeepCopy()
		if err := w.Extensions.Decode(&noExtension{}); err != nil {
			return provider.Step{}, err
		}
		if w.Address == "" || w.Address == have.address.ip.String() {
			w.Address = h.Address
		}
		w.Description = cmp.Or(w.Description, h.Description)
		w.Network = cmp.Or(w.Network, h.Network)
		w.Subnet = cmp.Or(w.Subnet, h.Subnet)
		w.SessionAffinity = cmp.Or(w.SessionAffinity, h.SessionAffinity)
		w.Backends = h.Backends
		if w.IPFamily == "" || (w.IPFamily == provider.IPv6) == (h.IPFamily == provider.IPv6) {
			w.IPFamily = h.IPFamily
		}
		if w.Address != h.Address || w.Internal != h.Internal || w.Network != h.Network || w.Subnet != h.Subnet || w.IPFamily != h.IPFamily {
			_, err := v.check(ctx, goal.Spec)
			step := v.removal([]*balancer{have}, nil)
			step.Changes = provider.Diff(*h, *w)
			step.Replaces = true
			return step, err
		}
		want.spec = *w
	}
	complete, err := want.setBackends(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	step := provider.Step{Changes: provider.Diff(have.spec, want.spec)}
	same := len(step.Changes) == 0 && want.Marks == have.Marks
	step.Accepted = same && complete
	switch {
	case have.state != provider.StateRunning:
		step.Waiting = provisioned
	case !same || !slices.Equal(have.backends, want.backends):
		write := v.cloud.write(fmt.Sprintf("update load balancer %q", have.spec.Name), Request{UpdateLoadBalancer, have.spec.Name}, "", func() error {
			return v.cloud.updateBalancer(want)
		})
		write.Commits = complete
		step.Writes = stages(write)
		step.Waiting = provisioned
	}
	return step, nil
}

// setBackends gives b the goal's backends, if it has any. It reports whether every named instance is among them.
func (b *balancer) setBackends(ctx context.Context, goal provider.LoadBalancerGoal) (complete bool, _ error) {
	if goal.Backends == nil {
		return true, nil
	}
	targets, err := goal.Targets(ctx)
	if err != nil {
		return false, err
	}
	had := b.backends
	named := &provider.Backends{NodeGroups: slices.Clone(goal.Backends.NodeGroups)}
	b.backends = make([]backend, 0, len(targets.Instances))
	complete = true
	for _, t := range targets.Instances {
		var m backend
		mayAdd := !t.KeepOnly && len(t.Addresses) > 0
		if !mayAdd {
			m = backendFor(had, t)
		}
		if !mayAdd && m.providerID == "" {
			complete = complete && t.Ref == ""
			continue
		}
		if len(t.Addresses) > 0 {
			m = backend{name: t.Name, providerID: t.ProviderID, ip: t.Addresses[0].IP}
		}
		m.ref = t.Ref
		m.group = t.NodeGroup
		b.backends = append(b.backends, m)
		if t.Ref != "" {
			named.Instances = append(named.Instances, t.Ref)
		}
	}
	for _, m := range had {
		isTarget := func(t provider.Target) bool { return t.ProviderID == m.providerID }
		if slices.Contains(targets.UnreadNodeGroups, m.group) && !slices.ContainsFunc(targets.Instances, isTarget) {
			m.ref = ""
			b.backends = append(b.backends, m)
		}
	}
	slices.SortStableFunc(b.backends, func(x, y backend) int { return cmp.Compare(x.providerID, y.providerID) })
	slices.Sort(named.Instances)
	b.spec.Backends = named
	return complete, nil
}

// backendFor returns the one that a load balancer already has for a target, or the zero value.
func backendFor(sorted []backend, t provider.Target) backend {
	i, found := slices.BinarySearchFunc(sorted, t.ProviderID, func(m backend, id string) int { return cmp.Compare(m.providerID, id) })
	if t.ProviderID == "" {
		i = slices.IndexFunc(sorted, func(m backend) bool { return m.ref == t.Ref })
		found = i >= 0
	}
	if !found {
		return backend{}
	}
	return sorted[i]
}

// FindOrphans implements [provider.OrphanFinder].
func (d balancerDriver) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	all, err := d.balancers(ctx, provider.ListRequest{Owner: r.Owner})
	if err != nil {
		return nil, err
	}
	addresses, err := d.addresses(ctx, "", func(a *address) bool { return a.Owner == r.Owner })
	var found []provider.Leftover
	_, twins := eldest(all)
	for _, b := range twins {
		l := provider.Leftover{Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: provider.KindLoadBalancer, Name: b.spec.Name}, ID: b.id, CreatedAt: b.createdAt, Reason: "a twin",
		}}
		if b.state == provider.StateRunning {
			l.Delete = d.deleteBalancer(b)
		}
		found = append(found, l)
	}
	for _, a := range addresses {
		if a.user == "" {
			found = append(found, provider.Leftover{Delete: d.deleteAddress(a), Orphan: provider.Orphan{
				Ref: provider.Ref{Kind: KindAddress, Name: a.name}, ID: a.id, CreatedAt: a.createdAt, Reason: "no load balancer has it",
			}})
		}
	}
	return found, err
}
