package openstacktest

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
)

type fixedIP struct {
	SubnetID string `json:"subnet_id"`
	Address  string `json:"ip_address"`
}

func fixedIPs(port *record) []fixedIP {
	ips, _ := port.doc["fixed_ips"].([]fixedIP)
	return ips
}

// An addressPool hands out a subnet's addresses in turn, so that one just freed is not the next to be used.
type addressPool struct {
	prefix netip.Prefix
	last   netip.Addr
	used   map[netip.Addr]bool
}

func newAddressPool(prefix netip.Prefix) *addressPool {
	p := &addressPool{prefix: prefix.Masked()}
	p.last = p.gateway()
	p.used = map[netip.Addr]bool{p.gateway(): true}
	return p
}

func (p *addressPool) gateway() netip.Addr { return p.prefix.Addr().Next() }

func (p *addressPool) takeNext() (netip.Addr, bool) {
	for range len(p.used) + 1 {
		p.last = p.last.Next()
		if !p.prefix.Contains(p.last.Next()) {
			p.last = p.gateway()
		}
		if !p.used[p.last] {
			p.used[p.last] = true
			return p.last, true
		}
	}
	return netip.Addr{}, false
}

// allocate takes an address on the network. wanted may name the subnet, the address, both or neither.
func (c *Cloud) allocate(network *record, wanted fixedIP) (fixedIP, *reply) {
	address, err := netip.ParseAddr(wanted.Address)
	if wanted.Address != "" && err != nil {
		return fixedIP{}, neutronInvalid("Invalid input for fixed_ips. Reason: '%s' is not a valid IP address.", wanted.Address)
	}
	for _, subnet := range network.children {
		pool := c.addressPools[subnet.id]
		switch {
		case wanted.SubnetID != "" && wanted.SubnetID != subnet.id:
			continue
		case address.IsValid() && !pool.prefix.Contains(address):
			continue
		case !address.IsValid():
			if next, found := pool.takeNext(); found {
				return fixedIP{subnet.id, next.String()}, nil
			}
			return fixedIP{}, neutronError(http.StatusConflict, "IpAddressGenerationFailure", "No more IP addresses available on network %s.", network.id)
		case pool.used[address]:
			return fixedIP{}, neutronError(http.StatusConflict, "IpAddressAlreadyAllocated", "IP address %s already allocated in subnet %s", address, subnet.id)
		}
		pool.used[address] = true
		return fixedIP{subnet.id, address.String()}, nil
	}
	if address.IsValid() {
		return fixedIP{}, neutronError(http.StatusBadRequest, "InvalidIpForNetwork",
			"IP address %s is not a valid IP for any of the subnets on the specified network.", address)
	}
	return fixedIP{}, neutronError(http.StatusBadRequest, "InvalidInput",
		"Invalid input for operation: Failed to create port on network %s, because fixed_ips included invalid subnet %s.", network.id, wanted.SubnetID)
}

func (c *Cloud) free(ips ...fixedIP) {
	for _, ip := range ips {
		delete(c.addressPools[ip.SubnetID].used, netip.MustParseAddr(ip.Address))
	}
}

// allocatePort makes a port. If wantedIPs is empty, it gets an address of each family that the network has.
func (c *Cloud) allocatePort(p *project, network *record, wantedIPs []fixedIP, doc object) (*record, *reply) {
	if refusal := checkNeutronQuota(p, KindPort); refusal != nil {
		return nil, refusal
	}
	if len(wantedIPs) == 0 {
		for _, family := range []int{4, 6} {
			if i := slices.IndexFunc(network.children, func(s *record) bool { return s.doc.num("ip_version") == family }); i >= 0 {
				wantedIPs = append(wantedIPs, fixedIP{SubnetID: network.children[i].id})
			}
		}
	}
	ips := []fixedIP{}
	for _, wanted := range wantedIPs {
		ip, refusal := c.allocate(network, wanted)
		if refusal != nil {
			c.free(ips...)
			return nil, refusal
		}
		ips = append(ips, ip)
	}
	return c.addPort(p, nil, network, ips, doc), nil
}

func (c *Cloud) addPort(p *project, router, network *record, ips []fixedIP, fields object) *record {
	n := c.sequence
	doc := object{
		"name": "", "network_id": network.id, "fixed_ips": ips, "status": "DOWN", "admin_state_up": true,
		"mac_address": fmt.Sprintf("fa:16:3e:%02x:%02x:%02x", n>>16&0xff, n>>8&0xff, n&0xff),
		"device_id":   "", "device_owner": "", "allowed_address_pairs": []object{}, "binding:vnic_type": "normal",
		"port_security_enabled": network.doc.flag("port_security_enabled"),
	}
	maps.Copy(doc, fields)
	if !doc.has("security_groups") {
		doc["security_groups"] = []string{}
		if defaults := c.where(p, KindSecurityGroup, "name", "default"); len(defaults) > 0 && doc.flag("port_security_enabled") {
			doc["security_groups"] = []string{defaults[0].id}
		}
	}
	port := c.addNeutron(KindPort, p, router, doc)
	c.setPort(port, nil)
	return port
}

// setPort changes a port's attributes and keeps it indexed by its device.
func (c *Cloud) setPort(port *record, fields object) {
	if old := port.doc.str("device_id"); old != "" {
		c.portsByDevice[old] = slices.DeleteFunc(c.portsByDevice[old], func(r *record) bool { return r == port })
		if len(c.portsByDevice[old]) == 0 {
			delete(c.portsByDevice, old)
		}
	}
	maps.Copy(port.doc, fields)
	completeAddressPairs(port)
	if device := port.doc.str("device_id"); device != "" {
		c.portsByDevice[device] = append(c.portsByDevice[device], port)
	}
}

func (c *Cloud) checkSecurityGroups(p *project, in object) *reply {
	for _, id := range in.strings("security_groups") {
		if c.findFor(p, KindSecurityGroup, id) == nil {
			return neutronNotFound("SecurityGroup", id)
		}
	}
	return nil
}

func portFields(in object) object {
	fields := object{}.take(in, "name", "description", "admin_state_up", "device_id", "device_owner",
		"allowed_address_pairs", "port_security_enabled", "binding:vnic_type")
	if _, given := in["security_groups"]; given {
		fields["security_groups"] = sortedSet(in.strings("security_groups"))
	}
	return fields // Tags are accepted, and dropped.
}

func (c *Cloud) createPort(p *project, in object) (*record, *reply) {
	network := c.findFor(p, KindNetwork, in.str("network_id"))
	if network == nil {
		return nil, neutronNotFound("Network", in.str("network_id"))
	}
	if network.project != p && !network.doc.flag("shared") {
		return nil, notAuthorized("create_port")
	}
	if refusal := checkPortSecurity(object{}.take(network.doc, "port_security_enabled"), in); refusal != nil {
		return nil, refusal
	}
	if refusal := c.checkSecurityGroups(p, in); refusal != nil {
		return nil, refusal
	}
	var wantedIPs []fixedIP
	for _, wanted := range in.children("fixed_ips") {
		wantedIPs = append(wantedIPs, fixedIP{wanted.str("subnet_id"), wanted.str("ip_address")})
	}
	return c.allocatePort(p, network, wantedIPs, portFields(in))
}

func (c *Cloud) updatePort(port *record, in object) *reply {
	if refusal := c.checkSecurityGroups(port.project, in); refusal != nil {
		return refusal
	}
	if refusal := checkPortSecurity(port.doc, in); refusal != nil {
		return refusal
	}
	c.setPort(port, portFields(in))
	return nil
}

func (c *Cloud) deletePort(port *record) *reply {
	if port.parent != nil {
		return neutronError(http.StatusConflict, "ServicePortInUse",
			"Port %s cannot be deleted directly via the port API: has device owner network:router_interface.", port.id)
	}
	c.removePort(port)
	return nil
}

// removePort leaves the port's floating IP allocated.
func (c *Cloud) removePort(port *record) {
	if c.find(KindPort, port.id) == nil {
		return
	}
	if floating := c.floatingByPort[port.id]; floating != nil {
		c.dissociate(floating)
		c.bumpRevision(floating)
	}
	if s := c.serversByID[port.doc.str("device_id")]; s != nil {
		s.attachments = slices.DeleteFunc(s.attachments, func(a attachment) bool { return a.port == port })
	}
	c.setPort(port, object{"device_id": ""})
	c.free(fixedIPs(port)...)
	c.remove(port)
}

func (c *Cloud) createFloatingIP(p *project, in object) (*record, *reply) {
	network := c.findFor(p, KindNetwork, in.str("floating_network_id"))
	switch {
	case network == nil:
		return nil, neutronNotFound("Network", in.str("floating_network_id"))
	case !network.doc.flag("router:external"):
		return nil, neutronError(http.StatusBadRequest, "BadRequest", "Bad floatingip request: Network %s is not a valid external network.", network.id)
	case in.has("floating_ip_address"):
		return nil, notAuthorized("create_floatingip:floating_ip_address")
	}
	if refusal := checkNeutronQuota(p, KindFloatingIP); refusal != nil {
		return nil, refusal
	}
	ip, refusal := c.allocate(network, fixedIP{SubnetID: in.str("subnet_id")})
	if refusal != nil {
		return nil, refusal
	}
	floating := c.addNeutron(KindFloatingIP, p, nil, object{
		"floating_network_id": network.id, "floating_ip_address": ip.Address, "description": in.str("description"),
	})
	c.dissociate(floating)
	if refusal := c.updateFloatingIP(floating, in); refusal != nil {
		c.removeFloatingIP(floating)
		return nil, refusal
	}
	return floating, nil
}

// updateFloatingIP moves the address to the port, even from another, or frees it of its port.
func (c *Cloud) updateFloatingIP(floating *record, in object) *reply {
	if !in.has("port_id") {
		if _, null := in["port_id"]; null || len(in) == 0 {
			c.dissociate(floating)
		}
		return nil
	}
	port := c.findFor(floating.project, KindPort, in.str("port_id"))
	if port == nil {
		return neutronNotFound("Port", in.str("port_id"))
	}
	i := slices.IndexFunc(fixedIPs(port), func(ip fixedIP) bool {
		return netip.MustParseAddr(ip.Address).Is4() && (!in.has("fixed_ip_address") || in.str("fixed_ip_address") == ip.Address)
	})
	if i < 0 {
		return neutronError(http.StatusBadRequest, "BadRequest", "Bad floatingip request: Cannot add floating IP to port %s that has no fixed IPv4 addresses.", port.id)
	}
	ip := fixedIPs(port)[i]
	external := floating.doc.str("floating_network_id")
	routers := slices.DeleteFunc(c.where(floating.project, KindRouter, "project_id", floating.project.id), func(router *record) bool {
		joinsPort := slices.ContainsFunc(router.children, func(r *record) bool { return r.doc["network_id"] == port.doc["network_id"] })
		return !joinsPort || router.doc.child("external_gateway_info").str("network_id") != external
	})
	if len(routers) == 0 {
		return neutronError(http.StatusNotFound, "ExternalGatewayForFloatingIPNotFound",
			"External network %s is not reachable from subnet %s.  Therefore, cannot associate Port %s with a Floating IP.", external, ip.SubnetID, port.id)
	}
	if other := c.floatingByPort[port.id]; other != nil && other != floating {
		return neutronError(http.StatusConflict, "FloatingIPPortAlreadyAssociated", "Cannot associate floating IP %s (%s) with port %s using fixed IP %s, "+
			"as that fixed IP already has a floating IP on external network %s.", floating.doc.str("floating_ip_address"), floating.id, port.id, ip.Address, external)
	}
	c.dissociate(floating)
	c.floatingByPort[port.id] = floating
	maps.Copy(floating.doc, object{"port_id": port.id, "fixed_ip_address": ip.Address, "router_id": routers[0].id, "status": "ACTIVE"})
	return nil
}

func (c *Cloud) dissociate(floating *record) {
	delete(c.floatingByPort, floating.doc.str("port_id"))
	maps.Copy(floating.doc, object{"port_id": nil, "fixed_ip_address": nil, "router_id": nil, "status": "DOWN"})
}

func (c *Cloud) removeFloatingIP(floating *record) {
	c.dissociate(floating)
	for _, subnet := range c.find(KindNetwork, floating.doc.str("floating_network_id")).children {
		c.free(fixedIP{subnet.id, floating.doc.str("floating_ip_address")})
	}
	c.remove(floating)
}
