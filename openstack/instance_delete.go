package openstack

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const (
	// repeatDeleteAfter is how long a deletion may take before it is asked for again. A compute host
	// that dies swallows the request. Nova notices within a minute, and then serves a new one without the host.
	repeatDeleteAfter = 90 * time.Second
	// keepDeletions is how long a deletion is remembered after it was last seen.
	keepDeletions = time.Hour
)

// deletion is what is known of a server that Nova is deleting.
type deletion struct {
	began, lastAsked time.Time
}

// overdue reports that it is time to ask again. Each wait is as long as all before it.
func (d deletion) overdue() bool {
	return time.Since(d.lastAsked) >= max(repeatDeleteAfter, d.lastAsked.Sub(d.began))
}

// noteDeletion keeps track of a server whose host has been asked to delete it.
func (d *instanceDriver) noteDeletion(s *server) {
	if s.Status == "DELETED" {
		d.deletions.Delete(s.ID)
		return
	}
	d.deletions.Update(s.ID, func(known *deletion) {
		if !known.began.IsZero() {
			return
		}
		// Nova's own time lets a new process ask again at once, unless Nova's clock is ahead.
		known.began = time.Now()
		if !s.Updated.IsZero() && s.Updated.Before(known.began) {
			known.began = s.Updated.Time
		}
		known.lastAsked = known.began
	})
}

// delete releases the floating IP first, while the server still shows which one is its own. The ports
// follow the server, since nothing would put them back if it stayed.
func (d *instanceDriver) delete(ctx context.Context, in *provider.Instance) (provider.Step, error) {
	step := provider.Step{Waiting: fmt.Sprintf("server %q to go", in.Spec.Name), Accepted: in.Status.State == provider.StateDeleting}
	ports, err := d.deleteOwnPorts(ctx, in)
	if err != nil {
		return step, err
	}
	if step.Accepted {
		step.Writes = driverkit.InOrder(d.repeatDelete(in), ports)
		return step, nil
	}

	addresses, err := d.releaseFloatingIPs(ctx, in)
	if err != nil {
		return step, err
	}
	volumes, err := d.reclaimKeptVolumes(ctx, in)
	if err != nil {
		return step, err
	}
	removal := driverkit.Committing(driverkit.Write(fmt.Sprintf("delete server %q", in.Spec.Name), func(ctx context.Context) error {
		return d.nova.remove(ctx, route("servers", in.Status.ID))
	}))
	for i := range ports {
		ports[i].Commits = true
	}
	step.Writes = driverkit.InOrder(slices.Concat(addresses, volumes), []provider.Write{removal}, ports)
	return step, nil
}

func (d *instanceDriver) repeatDelete(in *provider.Instance) []provider.Write {
	id := in.Status.ID
	if known, ok := d.deletions.Get(id); !ok || !known.overdue() {
		return nil
	}
	return []provider.Write{driverkit.Write(fmt.Sprintf("delete server %q again", in.Spec.Name), func(ctx context.Context) error {
		err := d.nova.remove(ctx, route("servers", id))
		if err == nil {
			d.deletions.Update(id, func(known *deletion) { known.lastAsked = time.Now() })
		}
		return err
	})}
}
