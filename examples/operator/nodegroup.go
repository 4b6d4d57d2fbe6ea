package main

import (
	"context"

	"k8s.io/client-go/tools/events"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/provider"
)

type nodeGroups struct {
	cloud  *provider.Client
	events events.EventRecorder
}

func (n nodeGroups) ensure(ctx context.Context, group *v1alpha1.NodeGroup) error {
	spec := group.Spec
	spec.Name = group.Name
	observed, err := n.cloud.NodeGroups.Ensure(ctx, spec, provider.NoWait(), recordOn(n.events, group))
	if observed == nil {
		return err
	}
	status := v1alpha1.NodeGroupStatus{
		Size: observed.Status.TargetSize, RepairPaused: observed.Status.RepairPaused, Conditions: group.Status.Conditions,
	}
	for _, member := range observed.Status.Members {
		if member.State == provider.StateRunning && !member.Leaving {
			status.Running++
		}
		if member.Outdated {
			status.Outdated++
		}
		if member.Choice > 0 && !member.Leaving {
			status.Fallback++
		}
		if !member.UnhealthySince.IsZero() {
			status.Unhealthy++
		}
	}
	group.Status = status
	return err
}

func (n nodeGroups) delete(ctx context.Context, name string) error {
	return n.cloud.NodeGroups.Delete(ctx, name, provider.NoWait())
}
