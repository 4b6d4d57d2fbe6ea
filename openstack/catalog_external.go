package openstack

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/provider"
)

// networksOfKind returns the external networks that the project can see, or the internal ones.
func (r *resolver) networksOfKind(ctx context.Context, external bool) ([]network, error) {
	return r.networkLists.Get(ctx, external, func(ctx context.Context) ([]network, error) {
		filter := url.Values{"router:external": {strconv.FormatBool(external)}}
		return list(ctx, r.neutron, "networks", "networks", filter, func(n *network) bool { return n.External == external })
	})
}

// soleNetwork returns the only internal network, or the only or default external one.
func (r *resolver) soleNetwork(ctx context.Context, field string, external bool) (network, error) {
	all, err := r.networksOfKind(ctx, external)
	if err != nil {
		return network{}, err
	}
	var names []string
	for _, n := range all {
		if len(all) == 1 || (external && n.IsDefault) {
			return n, nil
		}
		names = append(names, n.Name)
	}
	r.networkLists.Forget()
	switch {
	case len(all) == 0 && external:
		return network{}, provider.Invalid(field, "the project can see no external network")
	case len(all) == 0:
		return network{}, provider.Invalid(field, "the project can see no internal network")
	}
	slices.Sort(names)
	return network{}, provider.Invalid(field, "is required, since there are several: %s", tidyMessage(strings.Join(names, ", ")))
}

// floatingNetwork returns the external network that ref names. With no ref it returns the one that a router
// joins to the network with the ID from, or failing that the only or default one. from may be empty.
func (r *resolver) floatingNetwork(ctx context.Context, ref, from string) (network, error) {
	if ref != "" {
		n, err := r.network(ctx, fieldFloatingNetwork, ref)
		if err == nil && !n.External {
			err = provider.Invalid(fieldFloatingNetwork, "the network %q is not external", ref)
		}
		return n, err
	}
	all, err := r.networksOfKind(ctx, true)
	if err != nil {
		return network{}, err
	}
	if len(all) > 1 && from != "" {
		gateways, err := r.gatewaysOf(ctx, from)
		if err != nil {
			return network{}, err
		}
		reached := slices.DeleteFunc(slices.Clone(all), func(n network) bool { return !slices.Contains(gateways, n.ID) })
		if len(reached) == 1 {
			return reached[0], nil
		}
	}
	return r.soleNetwork(ctx, fieldFloatingNetwork, true)
}

// gatewaysOf returns the IDs of the external networks that a network's routers lead to, as far as the project can see them.
func (r *resolver) gatewaysOf(ctx context.Context, networkID string) ([]string, error) {
	type router struct {
		identified
		Gateway struct {
			NetworkID string `json:"network_id"`
		} `json:"external_gateway_info"`
	}
	owners := []string{"network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"}
	return r.names.Get(ctx, "gateways of "+networkID, func(ctx context.Context) (gateways []string, err error) {
		ports, err := r.listPorts(ctx, url.Values{"network_id": {networkID}, "device_owner": owners}, func(p *port) bool {
			return p.NetworkID == networkID && slices.Contains(owners, p.DeviceOwner)
		})
		if err != nil || len(ports) == 0 {
			return nil, err
		}
		var ids []string
		for _, p := range ports {
			ids = append(ids, p.DeviceID)
		}
		routers, err := list(ctx, r.neutron, "routers", "routers", url.Values{"id": ids}, func(found *router) bool { return slices.Contains(ids, found.ID) })
		for _, found := range routers {
			gateways = append(gateways, found.Gateway.NetworkID)
		}
		return gateways, err
	})
}

// checkFloatingIP makes sure that the field, which asks for a new floating IP, can have one. See floatingNetwork.
func (r *resolver) checkFloatingIP(ctx context.Context, field provider.Field, ref, from string) error {
	_, err := r.entities.Get(ctx, "routing", func(ctx context.Context) (entity, error) { return entity{}, r.checkRouting(ctx) })
	if e := provider.AsError(err); e != nil {
		if e.Code == provider.ErrUnsupported {
			e.Field = string(field)
		}
		return e
	}
	_, err = r.floatingNetwork(ctx, ref, from)
	return err
}
