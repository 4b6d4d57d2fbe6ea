package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// serverGroup is one of Nova's. It takes no tags, so one that is made for a node group has its holder's description as its name.
type serverGroup struct {
	entity
	Policies []ServerGroupPolicy `json:"policies"`
	Members  []string            `json:"members"`
}

func (g serverGroup) empty() bool { return len(g.Members) == 0 }

// serverGroups are those of one node group, the fullest first.
type serverGroups struct {
	all []serverGroup

	// All new members see the same ones, so only the first of their writes creates one.
	creating sync.Once
	err      error
}

func (s *session) listServerGroups(ctx context.Context, keep func(*serverGroup) bool) ([]serverGroup, error) {
	all, err := list(ctx, s.nova, "os-server-groups", "server_groups", nil, keep)
	slices.SortFunc(all, func(a, b serverGroup) int { return cmp.Or(len(b.Members)-len(a.Members), strings.Compare(a.ID, b.ID)) })
	return all, err
}

func (d *instanceDriver) heldServerGroups(ctx context.Context, h holder) (*serverGroups, error) {
	return d.serverGroups.Get(ctx, h, func(ctx context.Context) (*serverGroups, error) {
		all, err := d.listServerGroups(ctx, func(g *serverGroup) bool { return g.Name == h.description() })
		return &serverGroups{all: all}, err
	})
}

// checkServerGroup refuses a policy that the instance cannot have.
func checkServerGroup(goal provider.InstanceGoal, policy ServerGroupPolicy) error {
	switch {
	case policy == "":
		return nil
	case !slices.Contains([]ServerGroupPolicy{Affinity, AntiAffinity, SoftAffinity, SoftAntiAffinity}, policy):
		return provider.Invalid(fieldServerGroup, "%q is not affinity, anti-affinity, soft-affinity or soft-anti-affinity", policy)
	case policyOf(goal.Spec.Template) != "":
		return provider.Invalid(fieldServerGroup, "a server can be in only one server group, and template.placement.policy names another")
	case goal.Membership.NodeGroup == "":
		return provider.Invalid(fieldServerGroup, "is for node groups: put lone instances in an existing server group, with template.placement.policy")
	}
	return nil
}

// prepareServerGroup returns the ID of the server group that a new server joins, if any, or else the write that creates it.
func (d *instanceDriver) prepareServerGroup(ctx context.Context, h holder, b *resolvedSpec) (string, []provider.Write, error) {
	if b.ServerGroup == "" {
		return b.namedServerGroup.ID, nil, nil
	}
	held, err := d.heldServerGroups(ctx, h)
	if err != nil {
		return "", nil, err
	}
	for _, g := range held.all {
		if slices.Contains(g.Policies, b.ServerGroup) {
			return g.ID, nil, nil
		}
	}
	body := object{"server_group": object{"name": h.description(), "policies": []ServerGroupPolicy{b.ServerGroup}}}
	return "", []provider.Write{driverkit.Write(fmt.Sprintf("provide server %q with a server group", b.Name), func(ctx context.Context) error {
		held.creating.Do(func() { held.err = d.nova.write(ctx, http.MethodPost, "os-server-groups", body) })
		return held.err
	})}, nil
}

// deleteServerGroups names the writes that delete a node group's server groups, except one that others' servers have joined.
func (d *instanceDriver) deleteServerGroups(ctx context.Context, h holder) (writes []provider.Write, err error) {
	held, err := d.heldServerGroups(ctx, h)
	if e := provider.AsError(err); e != nil {
		if e.Code == provider.ErrPermissionDenied {
			return nil, nil // Such a user has made none.
		}
		return nil, e
	}
	for _, g := range held.all {
		if g.empty() {
			writes = append(writes, d.deleteServerGroup(g))
		}
	}
	return writes, nil
}

func (s *session) deleteServerGroup(g serverGroup) provider.Write {
	return driverkit.Write("delete server group "+g.ID, func(ctx context.Context) error {
		return s.nova.remove(ctx, route("os-server-groups", g.ID))
	})
}
