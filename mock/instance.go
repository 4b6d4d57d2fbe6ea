package mock

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

type instanceDriver struct{ cloud *Cloud }

// Traits implements [provider.TraitReporter].
func (d instanceDriver) Traits() provider.InstanceTraits {
	traits := provider.InstanceTraits{Project: name, Region: region}
	if lag := d.cloud.config.ReadLag; lag > 0 {
		traits.ReadLag = lag + time.Second
		traits.IdempotentCreates = true
	}
	return traits
}

func (d instanceDriver) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	return send(ctx, d.cloud, GetInstance, r.ProviderID, func() (*provider.Instance, error) {
		m, err := d.cloud.machine(strings.TrimPrefix(r.ProviderID, idPrefix))
		if err != nil {
			return nil, err
		}
		if !d.cloud.shows(m) {
			return nil, provider.Errorf(provider.ErrNotFound, "there is no instance %s", m.id)
		}
		return new(d.cloud.observe(m)), nil
	})
}

func (d instanceDriver) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	return send(ctx, d.cloud, ListInstances, cmp.Or(r.Name, r.NodeGroup), func() ([]provider.Instance, error) {
		return d.cloud.observeAll(d.cloud.machines, r), nil
	})
}

// ListChanges implements [provider.ChangeLister]. The cursor counts the cloud's changes.
func (d instanceDriver) ListChanges(ctx context.Context, r provider.ChangesRequest) (provider.InstanceChanges, error) {
	c := d.cloud
	return send(ctx, c, ListInstances, r.NodeGroup, func() (provider.InstanceChanges, error) {
		var changes provider.InstanceChanges
		changed := c.machines
		if seen, err := strconv.Atoi(r.Cursor); err == nil {
			if seen < c.journalStart {
				return changes, provider.Errorf(provider.ErrUnavailable, "the cursor has expired")
			}
			changed, changes.Gone = c.changedSince(seen)
		}
		changes.Changed = c.observeAll(changed, provider.ListRequest{Owner: r.Owner, NodeGroup: r.NodeGroup})
		if c.config.ReadLag == 0 {
			// With a lag, a machine begins to show without a change, so every list must be whole.
			changes.Cursor = strconv.Itoa(c.journalStart + len(c.journal))
		}
		return changes, nil
	})
}

// changedSince returns the machines in the journal after its first seen entries, and the provider IDs of those that have gone.
func (c *Cloud) changedSince(seen int) (changed []*machine, gone []string) {
	noted := map[*machine]bool{}
	for _, m := range c.journal[seen-c.journalStart:] {
		switch {
		case noted[m]:
		case c.byID[m.id] == nil:
			gone = append(gone, idPrefix+m.id)
		default:
			changed = append(changed, m)
		}
		noted[m] = true
	}
	return changed, gone
}

// userData reads an instance's user data, which lists leave out.
func (d instanceDriver) userData(ctx context.Context, in *provider.Instance) (provider.UserData, error) {
	return send(ctx, d.cloud, GetInstance, in.Status.ProviderID, func() (provider.UserData, error) {
		m, err := d.cloud.machine(in.Status.ID)
		if err != nil {
			return "", err
		}
		return m.spec.Template.UserData, nil
	})
}
