package openstacktest

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

func (c *Cloud) createLoadBalancer(q *call) *reply {
	p := q.project
	in := q.json().child("loadbalancer")
	if refusal := checkAttributes(KindLoadBalancer, in, true); refusal != nil {
		return refusal
	}
	provider := LBProvider(cmp.Or(in.str("provider"), string(c.config.LBProvider)))
	switch {
	case provider != Amphora && provider != OVN:
		return octaviaError(http.StatusBadRequest, "Provider '%s' is not enabled.", provider)
	case in.has("flavor_id") && in.str("flavor_id") != largeFlavorID:
		return octaviaInvalid("Invalid flavor_id.")
	case in.has("availability_zone") && in.str("availability_zone") != balancerZone:
		return octaviaInvalid("Invalid availability zone.")
	}
	if refusal := checkOctaviaQuota(p, KindLoadBalancer, 1); refusal != nil {
		return refusal
	}
	id := c.newID()
	port, refusal := c.vipPort(p, provider, id, in)
	if refusal != nil {
		return refusal
	}
	vip := fixedIPs(port)[0]
	additional := []fixedIP{}
	if in.has("additional_vips") {
		additional = fixedIPs(port)[1:]
	}
	lb := c.addPart(KindLoadBalancer, p, nil, withAttributes(KindLoadBalancer, object{
		"id": id, "provider": string(provider), "flavor_id": in["flavor_id"], "availability_zone": in["availability_zone"], "additional_vips": additional,
		"vip_port_id": port.id, "vip_network_id": port.doc["network_id"], "vip_subnet_id": vip.SubnetID, "vip_address": vip.Address,
	}, in))
	if refusal := c.addNested(lb, in); refusal != nil {
		c.remove(lb) // The VIP port is left behind.
		return refusal
	}
	// The worker forgets the parts that came in this request, so they stay in PENDING_CREATE.
	c.provision(c.config.Delays.LBCreate, nil, lb)
	return respond(http.StatusCreated, object{"loadbalancer": c.partView(lb)})
}

// vipPort returns the port for a new load balancer's address: the one that the request names, or a new one.
func (c *Cloud) vipPort(p *project, provider LBProvider, lbID string, in object) (*record, *reply) {
	if id := in.str("vip_port_id"); id != "" {
		if port := c.findFor(p, KindPort, id); port != nil && len(fixedIPs(port)) > 0 {
			return port, nil
		}
		return nil, octaviaError(http.StatusBadRequest, "Port %s not found.", id)
	}
	subnet, refusal := c.vipSubnet(p, in)
	if refusal != nil {
		return nil, refusal
	}

	wantedIPs := []fixedIP{{subnet.id, in.str("vip_address")}}
	for _, extra := range in.children("additional_vips") {
		wantedIPs = append(wantedIPs, fixedIP{extra.str("subnet_id"), extra.str("ip_address")})
	}
	name := "octavia-lb-" + lbID
	if provider == OVN {
		name = "ovn-lb-vip-" + lbID
	}
	port, refusal := c.allocatePort(p, subnet.parent, wantedIPs, object{
		"name": name, "device_id": "lb-" + lbID, "device_owner": "Octavia", "admin_state_up": false, "security_groups": []string{},
	})
	if refusal != nil {
		// Whatever Neutron refuses reaches the client as a 500.
		message := asObject(refusal.body).child("NeutronError").str("message")
		return nil, octaviaError(http.StatusInternalServerError, "Provider '%s' reports error: %s", provider, message)
	}
	return port, nil
}

// vipSubnet returns the subnet that a create request names, or else picks one from the network that it names.
func (c *Cloud) vipSubnet(p *project, in object) (*record, *reply) {
	network := c.findFor(p, KindNetwork, in.str("vip_network_id"))
	switch {
	case !in.has("vip_network_id") && !in.has("vip_subnet_id"):
		return nil, octaviaInvalid("VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
	case in.has("vip_network_id") && network == nil:
		return nil, octaviaError(http.StatusBadRequest, "Network %s not found.", in.str("vip_network_id"))
	}

	if in.has("vip_subnet_id") {
		subnet := c.findFor(p, KindSubnet, in.str("vip_subnet_id"))
		if subnet == nil || (network != nil && subnet.parent != network) {
			return nil, octaviaError(http.StatusBadRequest, "Subnet %s not found.", in.str("vip_subnet_id"))
		}
		return subnet, nil
	}

	address, _ := netip.ParseAddr(in.str("vip_address"))
	for _, subnet := range network.children {
		if !address.IsValid() || c.addressPools[subnet.id].prefix.Contains(address) {
			return subnet, nil
		}
	}
	return nil, octaviaInvalid("Supplied network does not contain a subnet for VIP address specified.")
}

// addNested makes the parts that a create request holds inside r.
func (c *Cloud) addNested(r *record, in object) *reply {
	type nested struct {
		kind Kind
		in   object
	}
	var parts []nested
	for _, kind := range []Kind{KindPool, KindListener, KindMember} {
		for _, child := range in.children(string(kind) + "s") {
			parts = append(parts, nested{kind, child})
		}
	}
	if in.has("healthmonitor") {
		parts = append(parts, nested{KindHealthMonitor, in.child("healthmonitor")})
	}
	parent := r
	if in.has("default_pool") {
		parts = []nested{{KindPool, in.child("default_pool")}}
		parent = r.parent
	}
	for _, part := range parts {
		if part.kind == KindPool && part.in.str("name") == "" {
			return octaviaInvalid("Pools must be named when creating a fully populated loadbalancer.")
		}
		if refusal := checkAttributes(part.kind, part.in, true); refusal != nil {
			return refusal
		}
		child, refusal := c.buildPart(part.kind, parent, part.in)
		if refusal != nil {
			return refusal
		}
		if r.kind == KindListener {
			r.doc["default_pool_id"] = child.id
		}
	}
	return nil
}

// newPartDoc returns the document of a part that does not exist yet.
func newPartDoc(kind Kind, in object) object {
	doc := withAttributes(kind, object{}, in).take(in, "protocol", "protocol_port", "type")
	switch {
	case kind == KindMember:
		doc["address"] = in["address"]
		doc["subnet_id"] = in["subnet_id"]
	case kind == KindHealthMonitor && strings.HasPrefix(in.str("type"), "HTTP"):
		doc["http_method"] = cmp.Or(in.str("http_method"), "GET")
		doc["url_path"] = cmp.Or(in.str("url_path"), "/")
		doc["expected_codes"] = cmp.Or(in.str("expected_codes"), "200")
	}
	return doc
}

// buildPart makes a part and those nested in it, without regard to locks.
func (c *Cloud) buildPart(kind Kind, parent *record, in object) (*record, *reply) {
	doc := newPartDoc(kind, in)
	if refusal := cmp.Or(c.checkPart(kind, parent, doc), checkOctaviaQuota(parent.project, kind, 1), checkUnique(kind, parent, doc)); refusal != nil {
		return nil, refusal
	}
	r := c.addPart(kind, parent.project, parent, doc)
	if refusal := c.addNested(r, in); refusal != nil {
		c.remove(r)
		return nil, refusal
	}
	return r, nil
}

func (c *Cloud) createPart(q *call, kind Kind) *reply {
	in := q.json().child(string(kind))
	if refusal := checkAttributes(kind, in, true); refusal != nil {
		return refusal
	}
	if key, found := (object{}).take(in, "default_pool", "members", "healthmonitor").unknownKey(); found {
		return octaviaError(http.StatusBadRequest, "The emulator takes %s only in the request that creates the load balancer.", key)
	}
	parent, listener, refusal := c.parentOf(q, kind, in)
	if refusal != nil {
		return refusal
	}
	switch {
	case kind == KindMember:
		refusal = checkMembersUnlocked(parent)
	case listener == nil:
		refusal = checkLoadBalancerUnlocked(parent)
	case listener.doc.has("default_pool_id"):
		refusal = octaviaError(http.StatusConflict, "This listener already has a default pool")
	default:
		refusal = cmp.Or(checkProtocolsFit(listener.doc.str("protocol"), in.str("protocol")), checkLoadBalancerUnlocked(parent))
	}
	if refusal != nil {
		return refusal
	}
	r, refusal := c.buildPart(kind, parent, in)
	if refusal != nil {
		return refusal
	}
	if listener != nil {
		listener.doc["default_pool_id"] = r.id
	}
	if crashesOVN(r) {
		parent.doc["provisioning_status"] = pendingUpdate // For ever.
	} else {
		c.provision(c.config.Delays.LBChange, parent, r)
	}
	return respond(http.StatusCreated, object{string(kind): c.partView(r)})
}

// crashesOVN reports that a new part is a listener, and that OVN holds a health check for its protocol.
// ovn-octavia-provider 3.0.0 then raises an exception and never reports back.
func crashesOVN(r *record) bool {
	if r.kind != KindListener || providerOf(r) != OVN {
		return false
	}
	protocol := r.doc.str("protocol")
	return slices.Contains(r.parent.staleChecks, protocol) || slices.ContainsFunc(r.parent.childrenOf(KindPool), func(pool *record) bool {
		return pool.doc.str("protocol") == protocol && len(pool.childrenOf(KindHealthMonitor)) > 0
	})
}

// parentOf finds where a new part belongs and, for a pool, the listener that it is to serve, if any.
func (c *Cloud) parentOf(q *call, kind Kind, in object) (parent, listener *record, refusal *reply) {
	switch {
	case kind == KindMember:
		parent, refusal = c.findPart(q.project, KindPool, q.args[0])
	case kind == KindHealthMonitor:
		parent, refusal = c.findPart(q.project, KindPool, in.str("pool_id"))
	case in.has("listener_id"):
		listener, refusal = c.findPart(q.project, KindListener, in.str("listener_id"))
		if refusal == nil {
			parent = listener.parent
		}
	case in.has("loadbalancer_id"):
		parent, refusal = c.findPart(q.project, KindLoadBalancer, in.str("loadbalancer_id"))
	default:
		refusal = octaviaInvalid("Must provide at least one of: loadbalancer_id, listener_id")
	}
	return parent, listener, refusal
}

type memberKey struct {
	address string
	port    int
}

func keyOf(member object) memberKey {
	return memberKey{member.str("address"), member.num("protocol_port")}
}

// replaceMembers is the batch update. It locks the load balancer even when it changes nothing.
func (c *Cloud) replaceMembers(q *call, pool *record) *reply {
	body := q.json()
	if !body.has("members") {
		return octaviaError(http.StatusBadRequest, `Missing argument: "members"`)
	}
	existing := map[memberKey]*record{}
	for _, member := range pool.childrenOf(KindMember) {
		existing[keyOf(member.doc)] = member
	}
	inputs := body.children("members")
	listed := map[memberKey]bool{}
	kept := 0
	for _, in := range inputs {
		if refusal := cmp.Or(checkAttributes(KindMember, in, true), c.checkPart(KindMember, pool, newPartDoc(KindMember, in))); refusal != nil {
			return refusal
		}
		key := keyOf(in)
		switch {
		case listed[key] && existing[key] != nil:
			return octaviaInvalid("Member %s:%d is listed more than once in the request.", key.address, key.port)
		case listed[key]:
			return duplicateMember(key)
		case existing[key] != nil:
			kept++
		}
		listed[key] = true
	}
	additive := strings.EqualFold(q.Query.Get("additive_only"), "true")
	growth := len(inputs) - len(existing)
	if additive {
		growth = len(inputs) - kept
	}
	if refusal := cmp.Or(checkMembersUnlocked(pool), checkOctaviaQuota(pool.project, KindMember, growth)); refusal != nil {
		return refusal
	}

	c.applyMembers(pool, inputs, existing, listed, additive)
	return respond(http.StatusAccepted, nil)
}

// applyMembers carries out a batch update that has passed its checks. existing holds the pool's members, and listed
// the keys of the inputs.
func (c *Cloud) applyMembers(pool *record, inputs []object, existing map[memberKey]*record, listed map[memberKey]bool, additive bool) {
	var touched []*record
	for _, member := range pool.childrenOf(KindMember) {
		if !additive && !listed[keyOf(member.doc)] {
			member.doc["provisioning_status"] = pendingDelete
			touched = append(touched, member)
		}
	}
	for _, in := range inputs {
		member := existing[keyOf(in)]
		if member == nil {
			member = c.addPart(KindMember, pool.project, pool, newPartDoc(KindMember, in))
		} else {
			// An omitted attribute that has a default goes back to it; the name and the tags stay.
			member.doc = withAttributes(KindMember, member.doc, object{"weight": nil, "backup": nil, "admin_state_up": nil}.take(in,
				"weight", "backup", "admin_state_up", "name", "tags", "monitor_address", "monitor_port"))
			member.doc["provisioning_status"] = pendingUpdate
		}
		touched = append(touched, member)
	}
	c.provision(c.config.Delays.LBChange, pool, touched...)
}
