package mock

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const waitingForProvisioning = "the load balancer to be provisioned"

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
	unfinished := step.Replaces || len(step.Writes) > 0 || step.Waiting != ""
	if err != nil || unfinished {
		return step, err
	}
	tidy := v.removal(v.twins, v.spare)
	tidy.Accepted = step.Accepted
	return tidy, nil
}

// removal returns the step that deletes load balancers and addresses. It waits for a load balancer that is locked.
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
	step.Writes = driverkit.Together(writes...)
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
	spare := slices.IndexFunc(v.spare, func(a address) bool {
		return a.internal == spec.Internal && a.ip.Is6() == (spec.IPFamily == provider.IPv6)
	})
	if a == nil && spare >= 0 {
		a = &v.spare[spare]
	}
	if a == nil {
		return provider.Step{Writes: driverkit.Together(v.cloud.write("reserve an address", Request{CreateAddress, spec.Name}, "", func() error {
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
	return provider.Step{Writes: driverkit.Together(write), Waiting: waitingForProvisioning}, err
}

func (v *balancerView) update(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	have := v.current
	want := *v.current
	if have.Owner == "" {
		want.Marks = goal.Marks
	}
	if goal.Spec != nil {
		if err := goal.Spec.Extensions.Decode(&noExtension{}); err != nil {
			return provider.Step{}, err
		}
		want.spec = have.overlay(goal.Spec)
		if !sameFrontend(&have.spec, &want.spec) {
			_, err := v.check(ctx, goal.Spec)
			step := v.removal([]*balancer{have}, nil)
			step.Changes = provider.Diff(have.spec, want.spec)
			step.Replaces = true
			return step, err
		}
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
		step.Waiting = waitingForProvisioning
	case !same || !slices.Equal(have.backends, want.backends):
		write := v.cloud.write(fmt.Sprintf("update load balancer %q", have.spec.Name), Request{UpdateLoadBalancer, have.spec.Name}, "", func() error {
			return v.cloud.updateBalancer(want)
		})
		write.Commits = complete
		step.Writes = driverkit.Together(write)
		step.Waiting = waitingForProvisioning
	}
	return step, nil
}
