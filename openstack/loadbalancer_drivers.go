package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/provider"
)

// ovn is the name of Octavia's OVN driver.
const ovn = "ovn"

// amphoraNames are those under which clouds enable the Amphora driver, in order of preference.
var amphoraNames = []string{"amphora", "amphorav2", "octavia", "amphorav1"}

func isAmphora(driver string) bool { return slices.Contains(amphoraNames, driver) }

func sameDriver(a, b string) bool { return a == b || (isAmphora(a) && isAmphora(b)) }

func defaultAlgorithm(driver string) Algorithm {
	if driver == ovn {
		return SourceIPPort
	}
	return RoundRobin
}

// checkDriver refuses what an Octavia driver is known to lack. Other drivers answer for themselves.
func (want *wantedBalancer) checkDriver(driver string) error {
	switch {
	case driver == ovn:
		return want.checkOVN()
	case isAmphora(driver) && want.ext.Algorithm == SourceIPPort:
		return provider.Unsupported(fieldAlgorithm, "Octavia's Amphora driver has no %s", SourceIPPort)
	}
	return nil
}

// checkOVN refuses what the OVN driver lacks. It accepts limits and timeouts, but they have no effect.
func (want *wantedBalancer) checkOVN() error {
	admitsAll := func(cidr string) bool { return cidr == "0.0.0.0/0" || cidr == "::/0" }
	if len(want.SourceRanges) > 0 && !slices.ContainsFunc(want.SourceRanges, admitsAll) {
		return provider.Unsupported(string(provider.FieldSourceRanges), "Octavia's OVN driver has none: use the backends' security groups")
	}
	for _, l := range want.Listeners {
		if err := checkOVNListener(l); err != nil {
			return err
		}
	}
	ext := want.ext
	switch {
	case ext.Algorithm != "" && ext.Algorithm != SourceIPPort:
		return provider.Unsupported(fieldAlgorithm, "Octavia's OVN driver has only %s", SourceIPPort)
	case ext.AvailabilityZone != "":
		return notOnOVN(fieldAvailabilityZone)
	case ext.ConnectionLimit > 0:
		return notOnOVN(fieldConnectionLimit)
	}
	for _, t := range ext.timeouts() {
		if t.value != 0 {
			return notOnOVN(t.field)
		}
	}
	return nil
}

func checkOVNListener(l provider.Listener) error {
	const field = string(provider.FieldHealthCheck)
	switch h := l.HealthCheck; {
	case l.ProxyProtocol != "":
		return provider.Unsupported(string(provider.FieldProxyProtocol), "Octavia's OVN driver has none, and keeps the client's address")
	case l.IdleTimeout != 0:
		return notOnOVN(string(provider.FieldIdleTimeout))
	case h == nil:
	case h.Protocol == provider.HTTP || h.Protocol == provider.HTTPS:
		return provider.Unsupported(field+".protocol", "Octavia's OVN driver has no %s health checks", h.Protocol)
	case h.Port != l.BackendPort:
		return provider.Unsupported(field+".port", "Octavia's OVN driver checks only the backend port")
	}
	return nil
}

func notOnOVN(field string) error {
	return provider.Unsupported(field, "Octavia's OVN driver has no such setting")
}

// ovn-octavia-provider 3.0.0 crashes if a listener is created while a health check of its protocol
// exists, which leaves the load balancer in PENDING_UPDATE until an operator resets it. And it keeps
// the check of a pool that is deleted. Nothing tells a driver's release, so these two avoid both on any.

// monitorsLast moves the edits of monitors after the others.
func monitorsLast(edits []edit) {
	slices.SortStableFunc(edits, func(a, b edit) int { return trueFirst(a.kind != kindMonitor, b.kind != kindMonitor) })
}

// clearWayOnOVN returns the edit, or first the deletion of a monitor that is in its way. A later pass makes that again.
func clearWayOnOVN(g *graph, e edit) edit {
	for _, p := range g.pools {
		addsListener := e.kind == kindListener && e.method == http.MethodPost && e.body["protocol"] == provider.Protocol(p.Protocol)
		deletesPool := e.kind == kindPool && e.method == http.MethodDelete && e.id == p.ID
		if p.MonitorID != "" && (addsListener || deletesPool) {
			return removal(kindMonitor, p.MonitorID, fmt.Sprintf("the health monitor of pool %q, in order to %s", p.Name, e.summary))
		}
	}
	return e
}

// chooseDriver returns the Octavia driver to ask for, or "" for the cloud's default. Nothing tells which
// that is, so if only one of OVN and Amphora can serve the spec, it asks for that one.
func (r *resolver) chooseDriver(ctx context.Context, want *wantedBalancer) (string, error) {
	named := want.ext.Provider
	ovnLacks := want.checkOVN()
	amphoraLacks := want.checkDriver(amphoraNames[0])
	eitherServes := ovnLacks == nil && amphoraLacks == nil
	if named == "" && eitherServes {
		return "", nil
	}
	drivers, err := r.octaviaNames(ctx, "lbaas/providers", "providers")
	hidden := errors.Is(err, provider.ErrPermissionDenied)
	switch {
	case hidden:
		return named, want.checkDriver(named)
	case err != nil:
		return "", err
	case named == "":
		return want.pickDriver(drivers)
	case !slices.Contains(drivers, named):
		return "", provider.Invalid(fieldProvider, "the cloud has no driver %q, only %v", named, drivers)
	}
	return named, want.checkDriver(named)
}

// pickDriver returns "" if every one of the cloud's drivers may serve the spec. Otherwise it
// prefers Amphora and OVN, and leaves the choice among other drivers to the cloud.
func (want *wantedBalancer) pickDriver(drivers []string) (string, error) {
	var (
		able    []string
		refusal error
	)
	for _, driver := range drivers {
		if err := want.checkDriver(driver); err != nil {
			refusal = err
		} else {
			able = append(able, driver)
		}
	}
	if refusal == nil || len(able) == 0 {
		return "", refusal
	}
	for _, driver := range append(slices.Clone(amphoraNames), ovn) {
		if slices.Contains(able, driver) {
			return driver, nil
		}
	}
	return "", nil
}

// octaviaNames returns the names in one of Octavia's catalogs, apart from those that are disabled.
func (r *resolver) octaviaNames(ctx context.Context, collection, key string) ([]string, error) {
	type entry struct {
		entity
		Enabled *bool `json:"enabled"`
	}
	return r.names.Get(ctx, collection, func(ctx context.Context) (names []string, err error) {
		found, err := list(ctx, r.octavia, collection, key, nil, func(e *entry) bool { return e.Enabled == nil || *e.Enabled })
		for _, e := range found {
			names = append(names, e.Name)
		}
		return names, err
	})
}

func (r *resolver) checkBalancerZone(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	zones, err := r.octaviaNames(ctx, "lbaas/availabilityzones", "availability_zones")
	switch {
	case errors.Is(err, provider.ErrPermissionDenied):
		return nil // Creating the load balancer will tell.
	case err != nil || slices.Contains(zones, name):
		return err
	}
	return provider.Invalid(fieldAvailabilityZone, "Octavia has no enabled zone %q, only %v", name, zones)
}
