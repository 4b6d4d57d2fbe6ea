package openstacktest

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// LBProvider is an Octavia provider driver.
type LBProvider string

// The providers. Both are always enabled; [Config.LBProvider] picks the default.
const (
	// Amphora lacks the algorithm SOURCE_IP_PORT.
	Amphora LBProvider = "amphora"
	// OVN has only the algorithm SOURCE_IP_PORT, and lacks allowed_cidrs and HTTP listeners, pools and monitors.
	// As in ovn-octavia-provider 3.0.0, a change to a monitor leaves its listener in PENDING_UPDATE,
	// and a listener that is created beside a monitor of its protocol locks the load balancer for ever.
	OVN LBProvider = "ovn"
)

// largeFlavorID is that of the one load balancer flavor.
const largeFlavorID = "3e5a1c70-92d4-4b6f-8c0d-7f41b2a96e58"

// balancerZone is Octavia's one availability zone.
const balancerZone = "lb-az1"

const (
	statusActive  = "ACTIVE"
	statusError   = "ERROR"
	pendingCreate = "PENDING_CREATE"
	pendingUpdate = "PENDING_UPDATE"
	pendingDelete = "PENDING_DELETE"
)

// A partType describes a load balancer or one kind of its parts. Listeners and pools are children of the load balancer;
// members and the monitor are children of their pool.
type partType struct {
	title    string   // as errors name it
	fixed    []string // attributes that can be set only at creation
	defaults object   // the attributes that can be changed, and their first values
}

func partTypeOf(kind Kind) partType {
	var t partType
	switch kind {
	case KindLoadBalancer:
		t = partType{"Load Balancer", []string{
			"vip_address", "vip_subnet_id", "vip_network_id", "vip_port_id", "provider", "flavor_id", "availability_zone", "additional_vips", "listeners", "pools",
		}, object{"description": "", "vip_qos_policy_id": nil}}
	case KindListener:
		t = partType{"Listener", []string{"loadbalancer_id", "protocol", "protocol_port", "default_pool"}, object{
			"description": "", "default_pool_id": nil, "connection_limit": -1, "allowed_cidrs": nil, "insert_headers": object{},
			"timeout_client_data": 50000, "timeout_member_data": 50000, "timeout_member_connect": 5000, "timeout_tcp_inspect": 0,
		}}
	case KindPool:
		t = partType{"Pool", []string{"loadbalancer_id", "listener_id", "protocol", "members", "healthmonitor"}, object{
			"description": "", "lb_algorithm": nil, "session_persistence": nil, "tls_enabled": false,
		}}
	case KindMember:
		t = partType{"Member", []string{"address", "protocol_port", "subnet_id"}, object{
			"weight": 1, "backup": false, "monitor_address": nil, "monitor_port": nil,
		}}
	default:
		t = partType{"Health Monitor", []string{"pool_id", "type"}, object{
			"delay": nil, "timeout": nil, "max_retries": nil, "max_retries_down": 3,
			"http_method": nil, "url_path": nil, "expected_codes": nil, "http_version": nil, "domain_name": nil,
		}}
	}
	t.defaults["name"] = ""
	t.defaults["admin_state_up"] = true
	t.defaults["tags"] = []string{}
	return t
}

func (c *Cloud) octaviaRoutes() []route {
	routes := []route{
		{"POST", "/lbaas/loadbalancers", c.createLoadBalancer},
		{"GET", "/lbaas/loadbalancers/*/status", c.onPart(KindLoadBalancer, c.showStatusTree)},
		{"GET", "/lbaas/loadbalancers/*/statuses", c.onPart(KindLoadBalancer, c.showStatusTree)},
		{"PUT", "/lbaas/loadbalancers/*/failover", func(*call) *reply { return octaviaForbidden() }},
		{"PUT", "/lbaas/pools/*/members", c.onPart(KindPool, c.replaceMembers)},
		{"GET", "/lbaas/flavors", func(*call) *reply {
			return ok(object{"flavors": []object{{"id": largeFlavorID, "name": "large", "enabled": true}}, "flavors_links": []link{}})
		}},
		{"GET", "/lbaas/availabilityzones", func(*call) *reply {
			return ok(object{"availability_zones": []object{{"name": balancerZone, "enabled": true}}, "availability_zones_links": []link{}})
		}},
		{"GET", "/lbaas/providers", func(*call) *reply {
			return ok(object{"providers": []named{{string(Amphora)}, {string(OVN)}}})
		}},
	}
	for _, kind := range []Kind{KindLoadBalancer, KindListener, KindPool, KindMember, KindHealthMonitor} {
		path := "/lbaas/" + string(kind) + "s"
		list := func(q *call) *reply { return c.listParts(q, kind, c.all(kind)) }
		if kind == KindMember {
			path = "/lbaas/pools/*/members"
			list = c.onPart(KindPool, func(q *call, pool *record) *reply { return c.listParts(q, kind, pool.childrenOf(kind)) })
		}
		routes = append(routes,
			route{"GET", path, list},
			route{"GET", path + "/*", c.onPart(kind, func(q *call, r *record) *reply {
				return ok(object{string(kind): onlyFields(c.partView(r), q.Query)})
			})},
			route{"PUT", path + "/*", c.onPart(kind, c.updatePart)},
			route{"DELETE", path + "/*", c.onPart(kind, c.deletePart)})
		if kind != KindLoadBalancer {
			routes = append(routes, route{"POST", path, func(q *call) *reply { return c.createPart(q, kind) }})
		}
	}
	return routes
}

func octaviaForbidden() *reply {
	return octaviaError(http.StatusForbidden, "Policy does not allow this request to be performed.")
}

func octaviaNotFound(title, id string) *reply {
	return octaviaError(http.StatusNotFound, "%s %s not found.", title, id)
}

// findPart answers 403 for what another project owns, where Nova and Neutron answer 404.
func (c *Cloud) findPart(p *project, kind Kind, id string) (*record, *reply) {
	switch r := c.find(kind, id); {
	case r == nil:
		return nil, octaviaNotFound(partTypeOf(kind).title, id)
	case r.project != p:
		return nil, octaviaForbidden()
	default:
		return r, nil
	}
}

func (c *Cloud) onPart(kind Kind, handle func(*call, *record) *reply) func(*call) *reply {
	return func(q *call) *reply {
		id := q.args[len(q.args)-1]
		r, refusal := c.findPart(q.project, kind, id)
		if kind == KindMember {
			if pool, noPool := c.findPart(q.project, KindPool, q.args[0]); noPool != nil {
				return noPool
			} else if r != nil && r.parent != pool {
				return octaviaNotFound("Member", id)
			}
		}
		if refusal != nil {
			return refusal
		}
		return handle(q, r)
	}
}

func loadBalancerOf(r *record) *record {
	for r.parent != nil {
		r = r.parent
	}
	return r
}

func listenersOf(pool *record) []*record {
	return slices.DeleteFunc(pool.parent.childrenOf(KindListener), func(l *record) bool { return l.doc.str("default_pool_id") != pool.id })
}

func isPending(r *record) bool { return strings.HasPrefix(r.status(), "PENDING_") }

func references(records ...*record) []reference {
	refs := make([]reference, len(records))
	for i, r := range records {
		refs[i] = reference{r.id}
	}
	return refs
}

func (c *Cloud) partView(r *record) object {
	view := maps.Clone(r.doc)
	view["provisioning_status"] = r.status()
	switch r.kind {
	case KindLoadBalancer:
		view["listeners"] = references(r.childrenOf(KindListener)...)
		view["pools"] = references(r.childrenOf(KindPool)...)
	case KindListener:
		view["loadbalancers"] = references(r.parent)
		view["l7policies"] = references()
	case KindPool:
		view["loadbalancers"] = references(r.parent)
		view["listeners"] = references(listenersOf(r)...)
		view["members"] = references(r.childrenOf(KindMember)...)
		view["healthmonitor_id"] = nil
		for _, monitor := range r.childrenOf(KindHealthMonitor) {
			view["healthmonitor_id"] = monitor.id
		}
	case KindMember:
		view["operating_status"] = c.operatingStatus(r)
	case KindHealthMonitor:
		view["pools"] = references(r.parent)
	}
	return view
}

// showStatusTree reaches pools through their listeners, so one that has none is left out.
func (c *Cloud) showStatusTree(_ *call, lb *record) *reply {
	node := func(r *record, keys ...string) object {
		return object{"provisioning_status": r.status()}.take(r.doc, append(keys, "id", "name", "operating_status")...)
	}
	listeners := []object{}
	for _, listener := range lb.childrenOf(KindListener) {
		pools := []object{}
		for _, pool := range lb.childrenOf(KindPool) {
			if pool.id != listener.doc.str("default_pool_id") {
				continue
			}
			view := node(pool)
			members := []object{}
			for _, child := range pool.children {
				if child.kind == KindMember {
					member := node(child, "address", "protocol_port")
					member["operating_status"] = c.operatingStatus(child)
					members = append(members, member)
				} else {
					view["health_monitor"] = node(child, "type")
				}
			}
			view["members"] = members
			pools = append(pools, view)
		}
		listeners = append(listeners, node(listener).take(object{"pools": pools}, "pools"))
	}
	return ok(object{"statuses": object{"loadbalancer": node(lb).take(object{"listeners": listeners}, "listeners")}})
}

// listParts lists the oldest first. Its links keep the paging and sorting, and drop every filter.
func (c *Cloud) listParts(q *call, kind Kind, candidates []*record) *reply {
	t := partTypeOf(kind)
	kept := url.Values{} // the parameters that the link to the next page repeats
	var keys []string
	for key, values := range q.Query {
		switch {
		case key == "fields" || isTagKey(key):
		case isPagingKey(key):
			kept[key] = values
		case t.canFilterBy(key):
			keys = append(keys, key)
		default:
			return octaviaError(http.StatusBadRequest, "One or more of the filter arguments are invalid.")
		}
	}
	limit, valid := c.pageLimit(q, 1000, 1000)
	if !valid {
		return octaviaError(http.StatusBadRequest, "Supplied pagination limit '%s' is not valid.", q.Query.Get("limit"))
	}
	marker := c.find(kind, q.Query.Get("marker"))
	if q.Query.Has("marker") && marker == nil {
		return octaviaError(http.StatusBadRequest, "Supplied pagination marker '%s' is not valid.", q.Query.Get("marker"))
	}

	var found []*record
	tags := newTagFilter(q.Query)
	for _, r := range candidates {
		fails := func(key string) bool { return !matchesValue(filterValue(r, key), q.Query[key]) }
		if r.project == q.project && !slices.ContainsFunc(keys, fails) && tags.matches(r.doc.strings("tags")) {
			found = append(found, r)
		}
	}

	page, full := cutPage(found, requestedOrder(q.Query, "asc", oldestFirst), marker, limit)
	views := make([]object, len(page))
	links := []link{}
	for i, r := range page {
		views[i] = onlyFields(c.partView(r), q.Query)
	}
	if full {
		links = append(links, link{"next", q.link(withMarker(kept, page[len(page)-1].id))})
	}
	return ok(object{string(kind) + "s": views, string(kind) + "s_links": links})
}

// canFilterBy reports whether a list of this type accepts the key as a filter.
func (t partType) canFilterBy(key string) bool {
	switch key {
	case "id", "project_id", "provisioning_status", "operating_status":
		return true
	case "load_balancer_id":
		return slices.Contains(t.fixed, "loadbalancer_id")
	}
	_, mutable := t.defaults[key]
	return mutable || slices.Contains(t.fixed, key)
}

func filterValue(r *record, key string) any {
	switch key {
	case "loadbalancer_id", "load_balancer_id", "pool_id":
		return r.parent.id
	case "provisioning_status":
		return r.status()
	}
	return r.doc[key]
}

// checkAttributes refuses what the API's types do not have.
func checkAttributes(kind Kind, in object, creating bool) *reply {
	if in == nil {
		return octaviaError(http.StatusBadRequest, "Missing argument: %q", kind)
	}
	t := partTypeOf(kind)
	allowed := slices.Collect(maps.Keys(t.defaults))
	if creating {
		allowed = append(append(allowed, t.fixed...), "project_id", "tenant_id")
	}
	if key, found := in.unknownKey(allowed...); found {
		return octaviaError(http.StatusBadRequest, "Unknown attribute for argument %s: %s", kind, key)
	}
	for _, text := range append([]string{in.str("name"), in.str("description")}, in.strings("tags")...) {
		if utf8.RuneCountInString(text) > 255 {
			return octaviaError(http.StatusBadRequest, "Invalid input for field/attribute %s. Value: '%s'. Value should have a maximum character requirement of 255", kind, text)
		}
	}
	return nil
}

// withAttributes returns a copy of doc with the attributes that can be changed taken from in, where null means the default.
func withAttributes(kind Kind, doc, in object) object {
	doc = maps.Clone(doc)
	for key, initial := range partTypeOf(kind).defaults {
		value, given := in[key]
		_, set := doc[key]
		if value != nil {
			doc[key] = value
		} else if given || !set {
			doc[key] = initial
		}
	}
	doc["tags"] = sortedSet(doc.strings("tags"))
	if kind == KindListener && len(doc.strings("allowed_cidrs")) == 0 {
		doc["allowed_cidrs"] = nil
	}
	return doc
}

func checkOctaviaQuota(p *project, kind Kind, n int) *reply {
	if !p.fits(kind, n) {
		return octaviaError(http.StatusForbidden, "Quota has been met for resources: %s", partTypeOf(kind).title)
	}
	return nil
}
