package openstack

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// orphanVolumes finds the owner's volumes that are attached to nothing, except those that were to be kept.
func (p *Provider) orphanVolumes(ctx context.Context, owner string) (found []provider.Leftover, err error) {
	volumes, err := p.session.listVolumes(ctx, map[string]string{volumeOwner: owner})
	if errors.Is(err, provider.ErrPermissionDenied) {
		return nil, nil
	}
	for _, v := range volumes {
		orphan := provider.Leftover{Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: "volume", Name: v.Name}, ID: v.ID, CreatedAt: v.CreatedAt.Time,
			Reason: fmt.Sprintf("made for server %q, and attached to nothing", v.Metadata[volumeInstance]),
		}}
		switch {
		case v.pinned() && v.idle():
			orphan.Reason += "; Cinder refused to delete it, perhaps because it has snapshots"
			orphan.Delete = p.session.deleteVolume(v)
		case v.idle() || v.Status == "error_deleting":
			orphan.Delete = p.session.deleteVolume(v)
		case v.Status != "deleting":
			continue
		}
		found = append(found, orphan)
	}
	return found, err
}

// orphanServerGroups finds the owner's empty server groups that are twins, or whose node group has no record.
func (p *Provider) orphanServerGroups(ctx context.Context, owner string) (found []provider.Leftover, err error) {
	all, err := p.session.listServerGroups(ctx, func(g *serverGroup) bool {
		h, marked := parseHolder(g.Name)
		return marked && h.owner == owner && h.kind == heldByGroup
	})
	if errors.Is(err, provider.ErrPermissionDenied) {
		return nil, nil
	}
	if err != nil || !slices.ContainsFunc(all, serverGroup.empty) {
		return nil, err
	}
	records, err := p.store.List(ctx, groups.Query{Owner: owner})
	if err != nil {
		return nil, err
	}
	for i, g := range all {
		h, _ := parseHolder(g.Name)
		first := slices.IndexFunc(all, func(other serverGroup) bool { return other.Name == g.Name && slices.Equal(other.Policies, g.Policies) })
		var reason string
		switch {
		case !g.empty():
			continue
		case first < i:
			reason = "a twin of " + all[first].ID
		case !slices.ContainsFunc(records, func(r groups.Record) bool { return r.Name == h.name }):
			reason = fmt.Sprintf("made for node group %q, which has no record", h.name)
		default:
			continue
		}
		found = append(found, provider.Leftover{Delete: p.session.deleteServerGroup(g), Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: "server group", Name: h.name}, ID: g.ID, Reason: reason,
		}})
	}
	return found, nil
}
