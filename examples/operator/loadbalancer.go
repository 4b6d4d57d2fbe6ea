package main

import (
	"context"

	"k8s.io/client-go/tools/events"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/provider"
)

type loadBalancers struct {
	cloud  *provider.Client
	events events.EventRecorder
}

func (l loadBalancers) ensure(ctx context.Context, balancer *v1alpha1.LoadBalancer) error {
	spec := balancer.Spec
	spec.Name = balancer.Name
	observed, err := l.cloud.LoadBalancers.Ensure(ctx, spec, provider.NoWait(), recordOn(l.events, balancer))
	if observed == nil {
		return err
	}
	status := &balancer.Status
	status.Hostname = observed.Status.Hostname
	if observed.Status.Address.IsValid() {
		status.Address = observed.Status.Address.String()
	}
	status.Addresses = nil
	for _, address := range observed.Status.Addresses {
		status.Addresses = append(status.Addresses, address.String())
	}
	status.Listeners = nil
	for _, listener := range observed.Status.Listeners {
		status.Listeners = append(status.Listeners, listenerStatus(listener))
	}
	return err
}

func listenerStatus(listener provider.ListenerStatus) v1alpha1.ListenerStatus {
	status := v1alpha1.ListenerStatus{Protocol: listener.Protocol, Port: listener.Port, Backends: len(listener.Backends)}
	for _, backend := range listener.Backends {
		switch backend.Health {
		case provider.Healthy:
			status.Healthy++
		case provider.Unhealthy:
			status.Unhealthy++
		}
	}
	return status
}

func (l loadBalancers) delete(ctx context.Context, name string) error {
	return l.cloud.LoadBalancers.Delete(ctx, name, provider.NoWait())
}
