// This file adopts a load balancer by its ID and renames it, which is how a
// cloud-controller-manager takes over from cloud-provider-openstack. It changes
// nothing that traffic depends on, and refuses whatever would.

package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// How cloud-provider-openstack marks what it makes.
const (
	// kubeServiceTag begins a tag for each Service, on the load balancer and on that Service's listeners.
	kubeServiceTag = "kube_service_"
	// kubeFloatingIP begins the description of a floating IP that it allocated, and would release.
	kubeFloatingIP = "Floating IP for Kubernetes external service"
)

// findByID makes the project's load balancer with that ID the view's, if there is one.
func (v *balancerView) findByID(ctx context.Context, id string) error {
	found, err := v.listBalancers(ctx, url.Values{"id": {id}}, func(b *balancer) bool { return b.ID == id })
	if len(found) > 0 {
		v.balancer = &found[0]
	}
	return err
}

func (v *balancerView) adoptsByID() bool {
	return v.request.AdoptID != "" && v.balancer != nil && v.observed.Owner == ""
}

// takeOver names the step that gives the load balancer the spec's name and the owner's marks.
// Later passes find it by that name, and bring it to the spec like any other.
func (v *balancerView) takeOver(ctx context.Context, goal provider.LoadBalancerGoal, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	if services := kubeServices(b, v.graph); len(services) > 1 {
		return provider.Step{}, provider.Errorf(provider.ErrInUse, "load balancer %s is left alone: it is shared by %s%s",
			b.ID, kubeServiceTag, strings.Join(services, " and "+kubeServiceTag))
	}
	switch b.Status {
	case active:
	case errored:
		return provider.Step{}, inError("load balancer", &b.part)
	default:
		return provider.Step{Waiting: fmt.Sprintf("load balancer %s to leave %s", b.ID, b.Status)}, nil
	}

	obstacles, err := v.obstaclesToTakeOver(ctx, want)
	if err != nil {
		return provider.Step{}, err
	}
	if len(obstacles) > 0 {
		c := obstacles[0]
		refusal := provider.Errorf(provider.ErrNotOwned, "load balancer %s is left alone: its %s is %q and not %q", b.ID, c.Field, c.From, c.To)
		return provider.Step{Changes: obstacles, Replaces: true, Err: refusal}, nil
	}
	if err := v.checkUpdate(ctx, want); err != nil {
		return provider.Step{}, err
	}

	// The floating IP goes first: once the load balancer is ours, nothing would tell this one from a borrowed one.
	marked := b.Tags.with(tagMemberSubnet, foreignMemberSubnet(b, v.graph))
	body := object{"name": want.Name, "tags": wantedTags(marked, goal, want)}
	rename := driverkit.Write(fmt.Sprintf("take over load balancer %q as %q", b.Name, want.Name), func(ctx context.Context) error {
		return v.octavia.write(ctx, http.MethodPut, route("lbaas/loadbalancers", b.ID), object{string(kindBalancer): body})
	})
	return provider.Step{
		Changes: provider.Diff(v.observed.Spec, expectedSpec(v.observed.Spec, *goal.Spec)),
		Writes:  driverkit.InOrder(v.takeOverAddress(want), []provider.Write{rename}),
		Waiting: "Octavia to rename load balancer " + b.ID,
	}, nil
}

// kubeServices returns what follows kubeServiceTag for each Service that uses the load balancer.
func kubeServices(b *balancer, g *graph) []string {
	services := b.Tags.values(kubeServiceTag)
	for _, l := range g.listeners {
		services = append(services, l.Tags.values(kubeServiceTag)...)
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// obstaclesToTakeOver returns the differences from the spec that would cost the address. It sets want.externalVIP.
func (v *balancerView) obstaclesToTakeOver(ctx context.Context, want *wantedBalancer) ([]provider.FieldChange, error) {
	f := v.graph.floating
	var err error
	if f == nil {
		if want.externalVIP, err = v.resolver.isExternalVIP(ctx, want); err != nil {
			return nil, err
		}
	}
	fixed, err := v.resolver.fixedChanges(ctx, v.balancer, want)
	if err != nil || len(fixed) > 0 {
		return fixed, err
	}
	loses, err := v.losesAddress(ctx, want)
	if err != nil || !loses {
		return nil, err
	}

	var c comparison
	switch {
	case want.Internal != v.observed.Spec.Internal:
		c.differs(string(provider.FieldInternal), fmt.Sprint(v.observed.Spec.Internal), fmt.Sprint(want.Internal))
	case want.Address != "":
		c.differs(string(provider.FieldAddress), f.Address.String(), want.Address)
	case want.ext.FloatingSubnet != "":
		c.differs(fieldFloatingSubnet, "that of "+f.Address.String(), want.ext.FloatingSubnet)
	default:
		c.differs(fieldFloatingNetwork, f.NetworkID, want.ext.FloatingNetwork)
	}
	return c.changes, nil
}

// foreignMemberSubnet returns the subnet that all members are in, if it is not the VIP's, so that they keep their addresses.
func foreignMemberSubnet(b *balancer, g *graph) string {
	var subnets []string
	for _, p := range g.pools {
		for _, m := range p.members {
			subnets = append(subnets, cmp.Or(m.SubnetID, b.SubnetID))
		}
	}
	subnets = slices.Compact(subnets)
	if len(subnets) != 1 || subnets[0] == b.SubnetID {
		return ""
	}
	return subnets[0]
}

// takeOverAddress marks a floating IP that cloud-provider-openstack would have
// released with the load balancer. Any other, and one that the spec names, is borrowed.
func (v *balancerView) takeOverAddress(want *wantedBalancer) []provider.Write {
	f := v.graph.floating
	if f == nil || want.Address != "" || !strings.HasPrefix(f.Description, kubeFloatingIP) {
		return nil
	}
	return []provider.Write{driverkit.Write("take over floating IP "+f.Address.String(), func(ctx context.Context) error {
		return v.updateFloatingIP(ctx, *f, object{"description": v.holder.description(), "port_id": f.PortID})
	})}
}

// sourceRanges returns the listener's allowed CIDRs, or none for the 0.0.0.0/0 by which cloud-provider-openstack
// says none. To change the spelling, Octavia would remove one firewall rule before it adds the other.
func (l *listener) sourceRanges() []string {
	admitsEveryone := slices.Contains(l.AllowedCIDRs, "0.0.0.0/0") || slices.Contains(l.AllowedCIDRs, "::/0")
	if admitsEveryone && l.Tags.flag(kubeServiceTag) {
		return nil
	}
	return l.AllowedCIDRs
}
