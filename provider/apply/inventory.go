package apply

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/provider"
)

// Current returns the owner's node groups, lone instances and load balancers
// that the named set made, for [Set.Prune].
func Current(ctx context.Context, client *provider.Client, set string) ([]Resource, error) {
	if set == "" {
		return nil, errUnnamed()
	}
	return inventory(ctx, client, func(marks provider.Marks) bool { return marks.Set == set })
}

// TearDown deletes everything that bears the client's owner, whichever set or
// program made it: load balancers, then the groups and instances behind them,
// then orphans. It never rolls back, and of the options reads only NoWait and
// Parallel. After a failure, calling it again carries on. The report is never nil.
func TearDown(ctx context.Context, client *provider.Client, options Options) (*Report, error) {
	all, err := inventory(ctx, client, func(provider.Marks) bool { return true })
	if err != nil {
		return &Report{}, err
	}
	set := NewSet(Options{NoRollback: true, NoWait: options.NoWait, Parallel: options.Parallel})
	set.Delete(all...)
	report, err := set.Run(ctx)
	if err != nil {
		return report, err
	}
	var sweep []provider.CallOption
	if options.NoWait {
		sweep = append(sweep, provider.NoWait())
	}
	swept, err := client.Sweep(ctx, 0, sweep...)
	for _, orphan := range swept {
		report.Results = append(report.Results, Result{
			Change: provider.Change{Ref: orphan.Ref, Action: provider.ActionDelete}, Outcome: Done,
		})
	}
	return report, err
}

// inventory returns the owner's resources whose marks match.
func inventory(ctx context.Context, client *provider.Client, match func(provider.Marks) bool) ([]Resource, error) {
	var (
		groups    []provider.NodeGroup
		instances []provider.Instance
		balancers []provider.LoadBalancer
	)
	lists, ctx := errgroup.WithContext(ctx)
	lists.Go(func() (err error) { groups, err = client.NodeGroups.List(ctx); return supported(err) })
	lists.Go(func() (err error) { instances, err = client.Instances.List(ctx); return supported(err) })
	lists.Go(func() (err error) { balancers, err = client.LoadBalancers.List(ctx); return supported(err) })
	if err := lists.Wait(); err != nil {
		return nil, err
	}

	var resources []Resource
	seen := map[provider.Ref]bool{}
	add := func(marks provider.Marks, r Resource) {
		if ref := r.Ref(); !seen[ref] {
			seen[ref] = true
			if match(marks) {
				resources = append(resources, r)
			}
		}
	}
	for _, g := range groups {
		add(g.Marks, NodeGroup(client, provider.NodeGroupSpec{Name: g.Spec.Name}))
	}
	for _, i := range instances {
		// A member stands for its group, which can have lost its record.
		if group := i.Status.Membership.NodeGroup; group != "" {
			add(i.Marks, NodeGroup(client, provider.NodeGroupSpec{Name: group}))
		} else {
			add(i.Marks, Instance(client, provider.InstanceSpec{Name: i.Spec.Name}))
		}
	}
	for _, lb := range balancers {
		add(lb.Marks, LoadBalancer(client, provider.LoadBalancerSpec{Name: lb.Spec.Name}))
	}
	return resources, nil
}

// supported drops the error of a cloud that has no such kind.
func supported(err error) error {
	if errors.Is(err, provider.ErrUnsupported) {
		return nil
	}
	return err
}
