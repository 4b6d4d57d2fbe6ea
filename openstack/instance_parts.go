package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func holderOf(owner, name string, m provider.Membership) holder {
	if m.NodeGroup != "" {
		return holder{owner, heldByGroup, m.NodeGroup}
	}
	return holder{owner, heldByInstance, name}
}

func (s *server) holder() holder {
	return holderOf(s.Tags.value(tagOwner), s.Name, provider.Membership{NodeGroup: s.Tags.value(tagGroup)})
}

// reconcileParts waits until a server is no longer between states. It then deletes the server's
// duplicate ports and volumes, and attaches the floating IP that its spec asks for.
func (d *instanceDriver) reconcileParts(ctx context.Context, in *provider.Instance) (provider.Step, error) {
	step := provider.Step{Accepted: true, Waiting: inMotion(in)}
	if step.Waiting != "" || in.Status.State == provider.StateFailed {
		return step, nil
	}
	h := holderOf(in.Owner, in.Spec.Name, in.Status.Membership)
	ports, err := d.deleteDuplicatePorts(ctx, h, in)
	if err != nil {
		return step, err
	}
	volumes, err := d.discardDuplicateVolumes(ctx, h, in)
	if err != nil {
		return step, err
	}
	step.Writes = driverkit.Together(slices.Concat(ports, volumes)...)
	if len(step.Writes) > 0 || !in.Spec.Template.PublicIP {
		return step, nil
	}
	return d.ensureFloatingIP(ctx, h, in)
}

// hasServer reports whether an instance that is in no group has a server, other than the one with that ID.
func (d *instanceDriver) hasServer(ctx context.Context, h holder, otherThan string) (bool, error) {
	servers, err := d.serversNamed(ctx, h.name)
	return slices.ContainsFunc(servers, func(s server) bool { return s.holder() == h && s.ID != otherThan && !s.gone() }), err
}

// leftParts are what an instance, or a whole group, left behind.
type leftParts struct {
	holder holder
	// member is the name of the instance if that is one of a group, whose other members remain.
	member   string
	floating *floatingIPs
	ports    []port
	volumes  []volume
}

func (d *instanceDriver) findLeftParts(ctx context.Context, h holder, instance string) (left leftParts, err error) {
	left.holder = h
	if h.kind == heldByGroup {
		left.member = instance
	}
	if left.floating, err = d.heldFloatingIPs(ctx, h); err != nil {
		return left, err
	}
	ports, err := d.heldPorts(ctx, h)
	if err != nil {
		return left, err
	}
	for _, p := range ports {
		if instance == "" || p.madeFor(instance) {
			left.ports = append(left.ports, p)
		}
	}
	left.volumes, err = d.leftVolumes(ctx, h, instance)
	return left, err
}

// releaseParts names the writes that remove what an instance, or a whole group, left behind.
func (d *instanceDriver) releaseParts(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	h := holderOf(goal.Owner, goal.Name, goal.Membership)
	if h.name == "" {
		return provider.Step{}, nil
	}
	left, err := d.findLeftParts(ctx, h, goal.Name)
	if err != nil {
		return provider.Step{}, err
	}
	if h.kind == heldByInstance && len(left.ports)+len(left.floating.all)+len(left.volumes) > 0 {
		// A twin was deleted by its provider ID, and these serve the other.
		if twinned, err := d.hasServer(ctx, h, ""); twinned || err != nil {
			return provider.Step{Accepted: true}, err
		}
	}

	ports, err := d.releaseLeftPorts(ctx, left)
	if err != nil {
		return provider.Step{}, err
	}
	addresses, err := d.releaseLeftAddresses(ctx, left)
	if err != nil {
		return provider.Step{}, err
	}
	var serverGroups []provider.Write
	if goal.Name == "" {
		if serverGroups, err = d.deleteServerGroups(ctx, h); err != nil {
			return provider.Step{}, err
		}
	}
	moved, err := d.handOverMovedVolumes(ctx, left.volumes)
	if err != nil {
		return provider.Step{}, err
	}
	writes := slices.Concat(ports, addresses, serverGroups, moved, d.discardVolumes(left.volumes))
	step := provider.Step{Accepted: true, Writes: driverkit.Together(writes...)}
	if slices.ContainsFunc(left.volumes, volume.soonGone) {
		step.Waiting = fmt.Sprintf("the volumes of %s %q to go", h.kind, h.name)
	} else if left.member == "" && len(moved) == 0 {
		d.forgetParts(h)
	}
	return step, nil
}

func (d *instanceDriver) forgetParts(h holder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.ownPorts, h)
	delete(d.usesVolumes, h)
}

// portUser says what a port serves.
type portUser int

const (
	nobody portUser = iota
	// itsHolder is a server of the instance or the group that is being asked about.
	itsHolder
	somethingElse
)

func (d *instanceDriver) userOf(ctx context.Context, h holder, p port) (portUser, error) {
	switch {
	case p.DeviceID == "" && p.Description == h.description():
		return nobody, nil
	case p.DeviceID == "" || !strings.HasPrefix(p.DeviceOwner, "compute:"):
		return somethingElse, nil
	}
	s, err := d.server(ctx, p.DeviceID)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return nobody, nil
	case err != nil:
		return nobody, err
	case s.Status == "DELETED": // It has lost its tags.
		return nobody, nil
	case s.holder() == h:
		return itsHolder, nil
	}
	return somethingElse, nil
}

// releaseLeftPorts names the writes that delete the ports, or take our mark off those that now serve something else.
func (d *instanceDriver) releaseLeftPorts(ctx context.Context, left leftParts) (writes []provider.Write, err error) {
	for _, p := range left.ports {
		user, err := d.userOf(ctx, left.holder, p)
		switch {
		case err != nil:
			return nil, err
		case user == nobody:
			writes = append(writes, d.deletePort(p))
		case user == somethingElse:
			writes = append(writes, driverkit.Write(fmt.Sprintf("hand over port %q", p.Name), func(ctx context.Context) error {
				return d.neutron.write(ctx, http.MethodPut, route("ports", p.ID), object{"port": object{"description": ""}})
			}))
		}
	}
	return writes, nil
}

// releaseLeftAddresses names the writes that release the floating IPs, or take our mark off those that now serve something else.
func (d *instanceDriver) releaseLeftAddresses(ctx context.Context, left leftParts) (writes []provider.Write, err error) {
	if left.member != "" {
		return d.releaseSpares(left.floating, left.member), nil
	}
	for _, f := range left.floating.all {
		user, err := d.userOfAddress(ctx, left.holder, f)
		switch {
		case err != nil:
			return nil, err
		case user == nobody:
			writes = append(writes, d.release(f))
		case user == somethingElse:
			writes = append(writes, driverkit.Write("hand over floating IP "+f.Address.String(), func(ctx context.Context) error {
				return d.updateFloatingIP(ctx, f, object{"description": "", "port_id": f.PortID, "fixed_ip_address": f.FixedIP})
			}))
		}
	}
	return writes, nil
}

func (d *instanceDriver) userOfAddress(ctx context.Context, h holder, f floatingIP) (portUser, error) {
	if f.PortID == "" {
		return nobody, nil
	}
	ports, err := d.listPorts(ctx, url.Values{"id": {f.PortID}}, func(p *port) bool { return p.ID == f.PortID })
	if err != nil {
		return nobody, err
	}
	if len(ports) == 0 {
		// The port has just gone, or an administrator has moved the address to another project's. It is left for Orphans to judge.
		return itsHolder, nil
	}
	return d.userOf(ctx, h, ports[0])
}
