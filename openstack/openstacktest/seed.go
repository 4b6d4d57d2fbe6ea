package openstacktest

import (
	"maps"
	"net/netip"
)

func (c *Cloud) seed() {
	c.zones = []*zone{{name: "az1", capacity: -1}, {name: "az2", capacity: -1}}
	c.flavors = []flavor{{"medium", 2, 2048, 10}, {"small", 1, 512, 1}, {"unschedulable", 2000, 512, 1}}
	c.volumeTypes = append([]string{defaultVolumeType, "ssd", unschedulableVolumeType}, c.config.VolumeTypes...)

	admin := c.addProject(operator, nil)
	demo := c.addProject(Demo, map[Kind]int{
		KindServer: 2000, KindCore: 20000, KindRAM: 4096000, KindServerGroup: 200, KindLoadBalancer: 200,
		KindPort: 4000, KindFloatingIP: 4000, KindSecurityGroup: 4000, KindSecurityGroupRule: 4000,
	})
	maps.Copy(demo.quota, c.config.Quotas)
	tiny := c.addProject(Tiny, map[Kind]int{
		KindServer: 2, KindCore: 2, KindRAM: 4096, KindServerGroup: 10,
		KindPort: 10, KindFloatingIP: 1, KindSecurityGroup: 2, KindSecurityGroupRule: 100,
		KindLoadBalancer: 1, KindListener: 1, KindPool: 1, KindHealthMonitor: 1, KindMember: 2,
	})

	c.addPublicImage("tiny")
	public := c.addNetwork(admin, "public", netip.MustParsePrefix("198.18.0.0/20"))
	public.public = true
	public.doc["router:external"] = true
	for _, p := range []*project{demo, tiny} {
		c.addKeyPair(p, "ops", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFhmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZm ops")
		group := c.addSecurityGroup(p, "default", "Default security group")
		for _, family := range []string{"IPv4", "IPv6"} {
			c.addRule(group, object{"direction": "ingress", "ethertype": family, "remote_group_id": group.id})
		}
		c.addNetwork(p, "private", netip.MustParsePrefix("10.0.0.0/20"))
		c.addNetwork(p, "secondary", netip.MustParsePrefix("10.1.0.0/16"))
		c.addNetwork(p, "dualstack", netip.MustParsePrefix("10.2.0.0/20"), netip.MustParsePrefix("fd00:2::/64"))
		c.addRouter(p, public)
	}
	for _, t := range c.tables {
		for _, r := range t.order {
			r.fixture = true
		}
	}
}

// operator owns the external network and the public images.
const operator Project = "admin"

func (c *Cloud) addProject(name Project, quota map[Kind]int) *project {
	p := &project{
		name: name, id: c.newHexID(), userID: c.newHexID(), password: "password-" + c.newHexID(),
		credentials: []applicationCredential{{id: c.newHexID(), name: "automation", secret: "secret-" + c.newHexID()}},
		quota:       quota, used: map[Kind]int{},
	}
	c.projects = append(c.projects, p)
	return p
}

func (c *Cloud) addPublicImage(name string) *record {
	image := c.addImage(c.project(operator), object{
		"name": name, "status": "active", "visibility": "public", "disk_format": "raw", "container_format": "bare", "size": 1024,
	})
	image.fixture = true
	return image
}

func (c *Cloud) addNetwork(p *project, name string, prefixes ...netip.Prefix) *record {
	network := c.addNeutron(KindNetwork, p, nil, object{
		"name": name, "status": "ACTIVE", "admin_state_up": true, "shared": false, "router:external": false,
		"is_default": false, "mtu": 1450, "port_security_enabled": true,
	})
	network.fixture = true
	ids := []string{}
	for _, prefix := range prefixes {
		pool := newAddressPool(prefix)
		doc := object{
			"name": name + "-subnet", "network_id": network.id, "cidr": pool.prefix.String(), "ip_version": 4,
			"gateway_ip": pool.gateway().String(), "enable_dhcp": true, "ipv6_address_mode": nil, "ipv6_ra_mode": nil,
			"dns_nameservers": []string{}, "host_routes": []string{},
		}
		if prefix.Addr().Is6() {
			doc["name"] = name + "-subnet-v6"
			doc["ip_version"] = 6
		}
		subnet := c.addNeutron(KindSubnet, p, network, doc)
		subnet.fixture = true
		c.addressPools[subnet.id] = pool
		ids = append(ids, subnet.id)
	}
	network.doc["subnets"] = ids
	return network
}

// addRouter joins all of a project's networks to the external one.
func (c *Cloud) addRouter(p *project, external *record) {
	router := c.addNeutron(KindRouter, p, nil, object{
		"name": "router", "status": "ACTIVE", "admin_state_up": true, "routes": []string{},
		"external_gateway_info": object{"network_id": external.id, "enable_snat": true},
	})
	router.fixture = true
	for _, network := range c.where(p, KindNetwork, "project_id", p.id) {
		c.addRouterInterface(router, network)
	}
}

func (c *Cloud) addRouterInterface(router, network *record) {
	var ips []fixedIP
	for _, subnet := range network.children {
		ips = append(ips, fixedIP{subnet.id, subnet.doc.str("gateway_ip")})
	}
	port := c.addPort(router.project, router, network, ips, object{
		"device_id": router.id, "device_owner": "network:router_interface", "status": "ACTIVE", "security_groups": []string{},
	})
	port.fixture = true
}
