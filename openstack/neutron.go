package openstack

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

type port struct {
	entity
	Description    string        `json:"description"`
	NetworkID      string        `json:"network_id"`
	DeviceID       string        `json:"device_id"`
	DeviceOwner    string        `json:"device_owner"`
	MAC            string        `json:"mac_address"`
	VNICType       VNICType      `json:"binding:vnic_type"`
	AddressPairs   []addressPair `json:"allowed_address_pairs"`
	FixedIPs       []fixedIP     `json:"fixed_ips"`
	SecurityGroups []string      `json:"security_groups"`
	// Secured is nil on a cloud where port security cannot be turned off.
	Secured   *bool     `json:"port_security_enabled"`
	Tags      tags      `json:"tags"`
	Revision  int       `json:"revision_number"`
	CreatedAt timestamp `json:"created_at"`
}

// addressPair is an [AddressPair] in Neutron's spelling.
type addressPair struct {
	IP  string `json:"ip_address"`
	MAC string `json:"mac_address,omitempty"`
}

type fixedIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

func (p port) on(subnetID string) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.SubnetID == subnetID })
}

func (s *session) listPorts(ctx context.Context, filter url.Values, keep func(*port) bool) ([]port, error) {
	return list(ctx, s.neutron, "ports", "ports", filter, keep)
}

func (s *session) portsOf(ctx context.Context, serverID string) ([]port, error) {
	return s.listPorts(ctx, url.Values{"device_id": {serverID}}, func(p *port) bool { return p.DeviceID == serverID })
}

type floatingIP struct {
	identified
	Description string     `json:"description"`
	Address     netip.Addr `json:"floating_ip_address"`
	NetworkID   string     `json:"floating_network_id"`
	// PortID and FixedIP are unset while it is attached to nothing.
	PortID    string     `json:"port_id"`
	FixedIP   netip.Addr `json:"fixed_ip_address"`
	Tags      tags       `json:"tags"`
	CreatedAt timestamp  `json:"created_at"`
}

// kept reports that the floating IP is to outlive its load balancer.
func (f floatingIP) kept() bool { return f.Tags.flag(tagKeepFloatingIP) }

func (f floatingIP) onAny(ports []port) bool {
	return slices.ContainsFunc(ports, func(p port) bool { return p.ID == f.PortID })
}

func (f floatingIP) heldBy(h holder) bool { return f.Description == h.description() }

func (s *session) listFloatingIPs(ctx context.Context, filter url.Values, keep func(*floatingIP) bool) ([]floatingIP, error) {
	found, err := list(ctx, s.neutron, "floatingips", "floatingips", s.inProject(filter), keep)
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) && errors.Is(s.checkRouting(ctx), provider.ErrUnsupported) {
		return nil, nil
	}
	return found, err
}

// checkRouting is [provider.ErrUnsupported] if Neutron says that it lacks the extension which
// holds floating IPs, as on a cloud with provider networks alone.
func (s *session) checkRouting(ctx context.Context) error {
	_, err := get[struct{}](ctx, s.neutron, "extensions", "router", "extension")
	if errors.Is(err, provider.ErrNotFound) {
		return provider.Errorf(provider.ErrUnsupported, "the cloud has no floating IPs")
	}
	return err
}

func (s *session) floatingIPsHeldBy(ctx context.Context, h holder) ([]floatingIP, error) {
	return s.listFloatingIPs(ctx, url.Values{"description": {h.description()}}, func(f *floatingIP) bool { return f.heldBy(h) })
}

// allocate makes a floating IP, marks it and attaches it in one request. Neutron does all or
// none of that, and refuses a second address for the port, so a repeat leaks nothing.
func (s *session) allocate(ctx context.Context, h holder, networkID, portID string, fixed netip.Addr) error {
	return s.neutron.write(ctx, http.MethodPost, "floatingips", object{"floatingip": object{
		"description": h.description(), "floating_network_id": networkID, "port_id": portID, "fixed_ip_address": fixed,
	}})
}

func (s *session) associate(ctx context.Context, f floatingIP, portID string, fixed netip.Addr) error {
	return s.updateFloatingIP(ctx, f, object{"port_id": portID, "fixed_ip_address": fixed})
}

func (s *session) updateFloatingIP(ctx context.Context, f floatingIP, fields object) error {
	return s.neutron.write(ctx, http.MethodPut, route("floatingips", f.ID), object{"floatingip": fields})
}

func (s *session) release(f floatingIP) provider.Write {
	return driverkit.Write("release floating IP "+f.Address.String(), func(ctx context.Context) error {
		return s.neutron.remove(ctx, route("floatingips", f.ID))
	})
}
