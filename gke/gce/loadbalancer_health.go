package gce

import (
	"cmp"
	"context"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// probed is a machine as one backend service checks it.
type probed struct{ service, providerID string }

// readHealth asks each service that has a health check from the spec about each of its groups.
// The check that stands in for a missing one may probe a UDP port by TCP, so its results mean little.
func (v *balancerView) readHealth(ctx context.Context) error {
	v.health = map[probed]provider.Health{}
	for _, service := range v.services {
		if v.healthCheckOf(service) == nil {
			continue
		}
		for _, group := range groupsOf(service) {
			if len(v.machines[group]) == 0 {
				continue
			}
			if err := v.readGroupHealth(ctx, service.Name, group); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *balancerView) readGroupHealth(ctx context.Context, service string, group gcp.Resource) error {
	call := v.api.RegionBackendServices.GetHealth(v.project, v.region, service, &compute.ResourceGroupReference{Group: group.URL()})
	reply, err := gcp.Read(ctx, call.Fields("healthStatus(instance,healthState,ipv6HealthState)"))
	if e := provider.AsError(err); e != nil {
		switch e.Code {
		case provider.ErrNotFound, provider.ErrInvalid, provider.ErrBusy, provider.ErrPermissionDenied:
			// The service is changing, or the caller's role does not cover health, which then stays unknown.
			return nil
		}
		// Unknown health holds up no roll, so a passing failure must not look like it.
		return err
	}
	for _, status := range reply.HealthStatus {
		state := status.HealthState
		if v.record.IPv6 {
			state = cmp.Or(status.Ipv6HealthState, state)
		}
		// A machine is listed once for each forwarding rule.
		key := probed{service, group.Sibling(ofInstances, gcp.LastSegment(status.Instance)).ProviderID()}
		switch state {
		case "UNHEALTHY":
			v.health[key] = provider.Unhealthy
		case "HEALTHY":
			v.health[key] = cmp.Or(v.health[key], provider.Healthy)
		}
	}
	return nil
}
