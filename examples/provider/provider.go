// Package toy is a whole provider for a made-up cloud, to read beside
// docs/writing-a-provider.md. It has instances, and node groups through package
// groups. It is meant to be copied, not imported.
package toy

import (
	"context"
	"errors"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const providerName = "toy"

// Config says how to reach the cloud.
type Config struct {
	Cloud *Cloud
	// Intercept, if set, stands between the provider and the cloud, as an
	// [net/http.RoundTripper] would. It calls do to let a request through.
	Intercept func(ctx context.Context, r provider.Request, do func(context.Context) error) error
}

// Provider implements [provider.Provider].
type Provider struct{ config Config }

// New returns a provider. It makes no request.
func New(config Config) *Provider { return &Provider{config} }

// Capabilities implements [provider.Provider]. The client refuses every field that is not listed.
func (p *Provider) Capabilities() provider.Capabilities {
	instances := &provider.Support{Fields: []provider.Field{provider.FieldZone, provider.FieldLabels, provider.FieldUserData}}
	return provider.Capabilities{Name: providerName, Instances: instances, NodeGroups: groups.Support(instances), MaxGroupSize: groups.MaxSize}
}

// Instances implements [provider.Provider].
func (p *Provider) Instances() provider.InstanceDriver { return instances{p} }

// NodeGroups implements [provider.Provider].
func (p *Provider) NodeGroups() provider.NodeGroupDriver {
	return groups.New(groups.Config{Instances: instances{p}, Store: store{p}})
}

// LoadBalancers implements [provider.Provider]. The cloud has none.
func (p *Provider) LoadBalancers() provider.LoadBalancerDriver { return nil }

// Zones implements [provider.Provider].
func (p *Provider) Zones(context.Context, provider.ZonesRequest) ([]provider.Zone, error) {
	var all []provider.Zone
	for _, name := range zones {
		all = append(all, provider.Zone{Name: name})
	}
	return all, nil
}

// MachineType implements [provider.Provider].
func (p *Provider) MachineType(_ context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	n, ok := cpus[r.Name]
	if !ok {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no size %q", r.Name)
	}
	return &provider.MachineType{Name: r.Name, CPUs: n, MemoryMiB: 2048 * n}, nil
}

// send makes one request. Every call to the cloud goes through it.
func (p *Provider) send(ctx context.Context, method, target string, call func(*Cloud) error) error {
	r := provider.Request{Method: method, Target: target, Write: method != "GET"}
	do := func(context.Context) error {
		cloud := p.config.Cloud
		cloud.mu.Lock()
		defer cloud.mu.Unlock()
		return classify(call(cloud))
	}
	return provider.Send(ctx, r, func(ctx context.Context) error {
		if p.config.Intercept != nil {
			return p.config.Intercept(ctx, r, do)
		}
		return do(ctx)
	})
}

// classify names an error by what the caller should do next.
func classify(err error) error {
	code := provider.ErrFailed
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errNoSuch):
		code = provider.ErrNotFound
	case errors.Is(err, errStale):
		code = provider.ErrConflict
	case errors.Is(err, errQuota):
		code = provider.ErrQuotaExceeded
	}
	return &provider.Error{Code: code, Message: err.Error(), Err: err}
}
