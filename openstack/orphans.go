package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/muster/muster/provider"
)

// FindOrphans implements [provider.OrphanFinder]. It finds twin load balancers, security groups that no load
// balancer asks for, and the floating IPs, ports, volumes and server groups that bear the owner's mark and serve nothing.
func (p *Provider) FindOrphans(ctx context.Context, req provider.OrphansRequest) ([]provider.Leftover, error) {
	var (
		found     []provider.Leftover
		balancers []balancer
		err       error
	)
	add := func(kind provider.Kind, name, id, reason string, created timestamp, deletion provider.Write) {
		found = append(found, provider.Leftover{Delete: deletion, Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: kind, Name: name}, ID: id, Reason: reason, CreatedAt: created.Time,
		}})
	}
	if p.session.octavia.available() {
		if balancers, err = p.loadBalancers.balancersOf(ctx, provider.ListRequest{Owner: req.Owner}); err != nil {
			return nil, err
		}
		if found, err = p.session.orphanedFirewalls(ctx, req.Owner, balancers); err != nil {
			return nil, err
		}
	}

	// The first of each name is the one in use. If it is public, it will take its detached floating IP back.
	keptID := map[string]string{}
	needsAddress := map[holder]bool{}
	for _, b := range balancers {
		if keptID[b.Name] == "" {
			keptID[b.Name] = b.ID
			needsAddress[b.holder()] = b.mayHaveFloatingIP()
			continue
		}
		var deletion provider.Write
		if !b.Status.pending() {
			deletion = p.loadBalancers.deletion(b)
		}
		add(provider.KindLoadBalancer, b.Name, b.ID, "a twin of "+keptID[b.Name], b.CreatedAt, deletion)
	}

	// Neutron matches only whole descriptions, so these two lists are of the whole project.
	unattached := func(description, attachedTo string) bool {
		h, marked := parseHolder(description)
		ours := marked && h.owner == req.Owner
		return ours && attachedTo == "" && !needsAddress[h]
	}
	reason := func(description string) string {
		h, _ := parseHolder(description)
		return fmt.Sprintf("made for %s %q, and attached to nothing", h.kind, h.name)
	}
	addresses, err := p.session.listFloatingIPs(ctx, url.Values{}, func(f *floatingIP) bool {
		return unattached(f.Description, f.PortID) && !f.kept()
	})
	if err != nil {
		return nil, err
	}
	for _, f := range addresses {
		add("floating IP", f.Address.String(), f.ID, reason(f.Description), f.CreatedAt, p.session.release(f))
	}
	fields := url.Values{"fields": {"id", "name", "description", "device_id", "created_at"}}
	ports, err := p.session.listPorts(ctx, p.session.inProject(fields), func(port *port) bool { return unattached(port.Description, port.DeviceID) })
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		add("port", port.Name, port.ID, reason(port.Description), port.CreatedAt, p.session.deletePort(port))
	}
	volumes, volumesErr := p.orphanVolumes(ctx, req.Owner)
	serverGroups, serverGroupsErr := p.orphanServerGroups(ctx, req.Owner)
	return slices.Concat(found, volumes, serverGroups), cmp.Or(volumesErr, serverGroupsErr)
}
