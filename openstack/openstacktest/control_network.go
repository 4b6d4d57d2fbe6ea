package openstacktest

import "net/netip"

// AddExternalNetwork adds an external network that no router leads to, and returns its ID. Only if it is shared
// may a project put its own servers on it. It counts as a fixture.
func (c *Cloud) AddExternalNetwork(network ExternalNetwork) string {
	c.lock()
	defer c.unlock()
	r := c.addNetwork(c.project(operator), network.Name, network.Prefix)
	r.public = true
	r.doc["router:external"] = true
	r.doc["shared"] = network.Shared
	r.doc["is_default"] = network.Default
	return r.id
}

// ExternalNetwork describes a network for [Cloud.AddExternalNetwork].
type ExternalNetwork struct {
	Name            string
	Prefix          netip.Prefix
	Shared, Default bool
}

// DisablePortSecurity turns port security off for the ports that a network gets from now on.
func (c *Cloud) DisablePortSecurity(networkID string) {
	c.lock()
	defer c.unlock()
	c.mustRecord(networkID).doc["port_security_enabled"] = false
}

// HideFloatingIPsFromNova has servers show no floating IPs from now on, as when Neutron's notices do not reach Nova's cache.
func (c *Cloud) HideFloatingIPsFromNova() {
	c.lock()
	defer c.unlock()
	c.novaMissesFloatingIPs = true
}
