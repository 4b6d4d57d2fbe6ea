package openstack

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// defaultSecurityGroup is the group that a port gets if its request names none.
const defaultSecurityGroup = "default"

// securityGroups names the writes that put the server's ports in those groups, and notes them in want.
// It takes the ports out of only the groups that an earlier spec gave them, since load balancers
// and other controllers add groups of their own.
func (c *comparison) securityGroups(ctx context.Context, refs []string, want *notes) ([]provider.Write, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	var shown tags
	for _, group := range c.server.SecurityGroups {
		shown = append(shown, group.Name)
	}
	sameSpec := sameSet(refs, c.notes.SecurityGroups)
	settled := sameSpec && len(c.notes.Adding.SecurityGroupIDs) == 0
	if settled && shown.hasAll(refs) {
		return nil, nil
	}
	want.Adding.SecurityGroupIDs = nil

	ids, err := c.driver.resolver.securityGroups(ctx, refs)
	if err != nil {
		return nil, err
	}
	former, err := c.formerSecurityGroups(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := c.driver.portsOf(ctx, c.server.ID)
	if err != nil {
		return nil, err
	}
	var writes []provider.Write
	for _, p := range ports {
		others := slices.DeleteFunc(slices.Clone(p.SecurityGroups), func(id string) bool {
			return slices.Contains(former, id) || slices.Contains(ids, id)
		})
		wanted := slices.Concat(ids, others)
		if p.secured() && !sameSet(p.SecurityGroups, wanted) {
			writes = append(writes, c.driver.changePort(p, "security groups", object{"security_groups": wanted}))
		}
	}
	if len(writes) > 0 {
		c.adding.SecurityGroupIDs = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(former, id) })
	}

	switch {
	case !sameSpec && len(ports) > 0 && !slices.ContainsFunc(ports, port.secured):
		return nil, provider.Invalid(fieldSecurityGroups, "would have no effect, since no port of the server has port security")
	case !sameSpec:
		want.SecurityGroups = refs
		c.differs(fieldSecurityGroups, strings.Join(c.notes.SecurityGroups, ","), strings.Join(refs, ","))
	case len(writes) > 0:
		slices.Sort(shown)
		c.differs(fieldSecurityGroups, strings.Join(slices.Compact(shown), ","), strings.Join(refs, ","))
	}
	return writes, nil
}

// formerSecurityGroups returns the IDs of the groups that the server's last spec gave it, as far as
// they still exist, and of those that an unfinished update may have given it.
func (c *comparison) formerSecurityGroups(ctx context.Context) ([]string, error) {
	refs := c.notes.SecurityGroups
	createdHere := c.notes.ImageID != ""
	if len(refs) == 0 && createdHere {
		refs = []string{defaultSecurityGroup}
	}
	former := slices.Clone(c.notes.Adding.SecurityGroupIDs)
	for _, ref := range refs {
		ids, err := c.driver.resolver.securityGroups(ctx, []string{ref})
		if err != nil && !errors.Is(err, provider.ErrInvalid) {
			return nil, err
		}
		former = append(former, ids...)
	}
	return former, nil
}

func (p port) secured() bool { return p.Secured == nil || *p.Secured }

// changePort names the write that sets fields of a port, unless someone has changed it since it was read.
func (d *instanceDriver) changePort(p port, what string, fields object) provider.Write {
	return driverkit.Write("set the "+what+" of port "+p.ID, func(ctx context.Context) error {
		return d.neutron.atRevision(p.Revision).write(ctx, http.MethodPut, route("ports", p.ID), object{"port": fields})
	})
}
