package main

import (
	"context"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/provider"
)

type nodeGroups struct{ cloud *provider.Client }

func (n nodeGroups) ensure(ctx context.Context, group *v1alpha1.NodeGroup) error {
	spec := group.Spec
	spec.Name = group.Name
	observed, err := n.cloud.NodeGroups.Ensure(ctx, spec, provider.NoWait())
	if observed == nil {
		return err
	}
	status := &group.Status
	status.Size = observed.Status.TargetSize
	status.Running = 0
	status.Outdated = 0
	for _, member := range observed.Status.Members {
		if member.State == provider.StateRunning && !member.Leaving {
			status.Running++
		}
		if member.Outdated {
			status.Outdated++
		}
	}
	return err
}

func (n nodeGroups) delete(ctx context.Context, name string) error {
	return n.cloud.NodeGroups.Delete(ctx, name, provider.NoWait())
}
