package groups

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/muster/muster/provider"
)

// dismissAll adds the deletion of every machine, and returns the members that have none and will get none.
func (b *stepBuilder) dismissAll(ctx context.Context) (gone map[*member]bool) {
	gone = map[*member]bool{}
	var requests []memberRequest
	for _, m := range b.draft.members {
		switch {
		case b.mustAwait(m):
			b.await(m)
		case m.machine == nil:
			gone[m] = true
		default:
			b.going++
			for _, in := range append([]*provider.Instance{m.machine}, m.twins...) {
				requests = append(requests, memberRequest{need: needDeletion, member: m, machine: in})
			}
		}
	}
	b.collectSteps(ctx, requests)
	return gone
}

// trackDeletion has the writes that delete a member's machine, or a twin of it,
// wait for the hooks and the load balancers, and notes when all have been made.
func (b *stepBuilder) trackDeletion(m *member, in *provider.Instance, step provider.Step) {
	removes := b.draft.removed(m, in)
	var unmade atomic.Int32
	for _, stage := range step.Writes {
		for i, write := range stage {
			unmade.Add(1)
			stage[i].Removes = removes
			stage[i].Do = func(ctx context.Context) (provider.Operation, error) {
				operation, err := write.Do(ctx)
				if err == nil && unmade.Add(-1) == 0 {
					b.view.departed.Set(in.Status.ProviderID, struct{}{})
				}
				return operation, err
			}
		}
		if len(stage) > 0 {
			// The later stages wait for this one, so the hooks need not be asked again.
			removes = nil
		}
	}
}

// removed describes a member's machine or twin for [provider.Write.Removes]. It is nil once the deletion has begun.
func (d *draft) removed(m *member, in *provider.Instance) []provider.Member {
	if in.Status.State == provider.StateDeleting {
		return nil
	}
	leaving := member{entry: m.entry, machine: in}
	leaving.Leaving = true
	described := d.describe(&leaving, d.hashes)
	described.Zone = cmp.Or(in.Status.Zone, m.Zone)
	if in != m.machine {
		described.ID = in.Status.ProviderID // A twin is not the member, which stays.
	}
	return []provider.Member{described}
}
