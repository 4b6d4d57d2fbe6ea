package openstacktest

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// A collection is a kind of Neutron resource and what can be done to it. A nil function means that the emulator does
// not offer the method.
type collection struct {
	kind     Kind
	title    string // as in the type of its 404
	create   func(p *project, in object) (*record, *reply)
	update   func(r *record, in object) *reply
	delete   func(r *record) *reply
	writable []string // at creation
	mutable  []string // afterwards
	filters  []string // beyond those that every collection has
}

func (n *collection) plural() string { return string(n.kind) + "s" }

func (c *Cloud) neutronCollections() []*collection {
	return []*collection{
		{kind: KindNetwork, title: "Network", filters: []string{"name", "status", "shared", "router:external", "is_default", "admin_state_up", "mtu"}},
		{kind: KindSubnet, title: "Subnet", filters: []string{"name", "network_id", "cidr", "ip_version", "gateway_ip", "enable_dhcp"}},
		{kind: KindRouter, title: "Router", filters: []string{"name", "status", "admin_state_up"}},
		{
			kind: KindPort, title: "Port", create: c.createPort, update: c.updatePort, delete: c.deletePort,
			writable: []string{
				"network_id", "name", "fixed_ips", "security_groups", "admin_state_up", "device_id", "device_owner",
				"allowed_address_pairs", "port_security_enabled", "binding:vnic_type", "tags",
			},
			mutable: []string{"name", "security_groups", "admin_state_up", "device_id", "device_owner", "allowed_address_pairs", "port_security_enabled"},
			filters: []string{"name", "status", "network_id", "device_id", "device_owner", "mac_address", "fixed_ips", "security_groups", "admin_state_up"},
		},
		{
			kind: KindFloatingIP, title: "FloatingIP", create: c.createFloatingIP, update: c.updateFloatingIP,
			delete:   func(r *record) *reply { c.removeFloatingIP(r); return nil },
			writable: []string{"floating_network_id", "subnet_id", "floating_ip_address", "port_id", "fixed_ip_address"},
			mutable:  []string{"port_id", "fixed_ip_address"},
			filters:  []string{"status", "floating_network_id", "floating_ip_address", "port_id", "fixed_ip_address", "router_id"},
		},
		{
			kind: KindSecurityGroup, title: "SecurityGroup", create: c.createSecurityGroup, delete: c.deleteSecurityGroup,
			update:   func(r *record, in object) *reply { r.doc.take(in, "name"); return nil },
			writable: []string{"name", "stateful"}, mutable: []string{"name"}, filters: []string{"name", "shared", "stateful"},
		},
		{
			kind: KindSecurityGroupRule, title: "SecurityGroupRule", create: c.createRule,
			delete:   func(r *record) *reply { c.remove(r); c.bumpRevision(r.parent); return nil },
			writable: append(ruleKeys(), "security_group_id"), filters: append(ruleKeys(), "security_group_id"),
		},
	}
}

func (c *Cloud) neutronRoutes() []route {
	routes := []route{{"GET", "/extensions", serveExtensions}, {"GET", "/extensions/*", serveExtensions}}
	for _, n := range c.neutronCollections() {
		path := "/" + strings.ReplaceAll(n.plural(), "_", "-")
		onRecord := func(handle func(*call, *collection, *record) *reply) func(*call) *reply {
			return func(q *call) *reply {
				r := c.findFor(q.project, n.kind, q.args[0])
				switch {
				case r == nil:
					return neutronNotFound(n.title, q.args[0])
				case r.project != q.project && q.Method != http.MethodGet:
					return notAuthorized("update_" + string(n.kind))
				}
				return handle(q, n, r)
			}
		}
		routes = append(routes,
			route{"GET", path, func(q *call) *reply { return c.listNeutron(q, n) }},
			route{"GET", path + "/*", onRecord(showNeutron)},
			route{"GET", path + "/*/tags", onRecord(c.serveNeutronTags)})
		for _, method := range []string{"PUT", "DELETE"} {
			routes = append(routes, route{method, path + "/*/tags", onRecord(c.serveNeutronTags)}, route{method, path + "/*/tags/*", onRecord(c.serveNeutronTags)})
		}
		if n.create != nil {
			routes = append(routes,
				route{"POST", path, func(q *call) *reply { return c.createNeutron(q, n) }},
				route{"DELETE", path + "/*", onRecord(deleteNeutron)})
		}
		if n.update != nil {
			routes = append(routes, route{"PUT", path + "/*", onRecord(c.updateNeutron)})
		}
	}
	return routes
}

func serveExtensions(q *call) *reply {
	var views []object
	for _, alias := range []string{
		"external-net", "filter-validation", "pagination", "port-security", "revision-if-match", "router", "security-group",
		"sorting", "standard-attr-description", "standard-attr-revisions", "standard-attr-tag", "standard-attr-timestamp",
	} {
		view := object{"alias": alias, "name": alias}
		if len(q.args) > 0 && q.args[0] == alias {
			return ok(object{"extension": view})
		}
		views = append(views, view)
	}
	if len(q.args) > 0 {
		return neutronError(http.StatusNotFound, "HTTPNotFound", "Extension with alias %s does not exist", q.args[0])
	}
	return ok(object{"extensions": views})
}

func neutronNotFound(title, id string) *reply {
	return neutronError(http.StatusNotFound, title+"NotFound", "%s %s could not be found.", title, id)
}

func notAuthorized(rule string) *reply {
	return neutronError(http.StatusForbidden, "PolicyNotAuthorized", "rule:%s is disallowed by policy", rule)
}

func checkNeutronQuota(p *project, kind Kind) *reply {
	if !p.fits(kind, 1) {
		return neutronError(http.StatusConflict, "OverQuota", "Quota exceeded for resources: ['%s'].", kind)
	}
	return nil
}

// addNeutron stores a document with the attributes that every Neutron resource has.
func (c *Cloud) addNeutron(kind Kind, p *project, parent *record, doc object) *record {
	doc["project_id"] = p.id
	doc["tenant_id"] = p.id
	doc["created_at"] = stamp(c.now)
	doc["updated_at"] = stamp(c.now)
	doc["revision_number"] = 1
	doc["description"] = doc.str("description")
	doc["tags"] = []string{}
	return c.add(kind, p, parent, doc)
}

func (c *Cloud) bumpRevision(r *record) {
	r.doc["revision_number"] = r.doc.num("revision_number") + 1
	r.doc["updated_at"] = stamp(c.now)
}

func neutronView(r *record) object {
	if r.kind != KindSecurityGroup {
		return r.doc
	}
	view := maps.Clone(r.doc)
	rules := []object{}
	for _, rule := range r.children {
		rules = append(rules, rule.doc)
	}
	view["security_group_rules"] = rules
	return view
}

func showNeutron(q *call, n *collection, r *record) *reply {
	return ok(object{string(n.kind): onlyFields(neutronView(r), q.Query)})
}

// listNeutron lists in the order of IDs.
func (c *Cloud) listNeutron(q *call, n *collection) *reply {
	keys, refusal := n.filterKeys(q.Query)
	if refusal != nil {
		return refusal
	}
	limit, valid := c.pageLimit(q, 0, 0)
	if !valid {
		return neutronError(http.StatusBadRequest, "BadRequest", "Bad limit request: Limit must be an integer 0 or greater.")
	}
	var marker *record
	if id := q.Query.Get("marker"); id != "" && limit > 0 {
		marker = c.findFor(q.project, n.kind, id)
		if marker == nil {
			return neutronNotFound(n.title, id)
		}
	}

	var found []*record
	tags := newTagFilter(q.Query)
	for _, r := range c.candidates(n.kind, q.Query["device_id"]) {
		fails := func(key string) bool { return !matchesNeutron(r, key, q.Query[key]) }
		if r.visibleTo(q.project) && !slices.ContainsFunc(keys, fails) && tags.matches(r.doc.strings("tags")) {
			found = append(found, r)
		}
	}

	page, full := cutPage(found, requestedOrder(q.Query, "asc", byID), marker, limit)
	views := make([]object, len(page))
	for i, r := range page {
		views[i] = onlyFields(neutronView(r), q.Query)
	}
	body := object{n.plural(): views}
	if full {
		body[n.plural()+"_links"] = []link{{"next", q.link(withMarker(q.Query, page[len(page)-1].id))}}
	}
	return ok(body)
}

// filterKeys returns the attributes that a query filters on, and refuses one that the collection lacks.
func (n *collection) filterKeys(query url.Values) ([]string, *reply) {
	common := []string{"id", "description", "project_id", "tenant_id", "revision_number"}
	var keys []string
	for key := range query {
		switch {
		case isPagingKey(key) || isTagKey(key):
		case slices.Contains(n.filters, key) || slices.Contains(common, key):
			keys = append(keys, key)
		default:
			return nil, neutronInvalid("['%s'] is invalid attribute for filtering", key)
		}
	}
	return keys, nil
}

// candidates returns the records that a list must consider. With a filter on devices it uses the index of ports.
func (c *Cloud) candidates(kind Kind, devices []string) []*record {
	if len(devices) == 0 || slices.Contains(devices, "") {
		return c.all(kind)
	}
	var ports []*record
	for _, device := range sortedSet(devices) {
		ports = append(ports, c.portsByDevice[device]...)
	}
	return ports
}

func matchesNeutron(r *record, key string, wanted []string) bool {
	switch key {
	case "security_groups":
		return slices.ContainsFunc(r.doc.strings(key), func(id string) bool { return slices.Contains(wanted, id) })
	case "fixed_ips":
		// Values of one attribute are alternatives; different attributes must all match.
		fits := func(prefix, value string) bool {
			asked := slices.ContainsFunc(wanted, func(w string) bool { return strings.HasPrefix(w, prefix) })
			return !asked || slices.Contains(wanted, prefix+value)
		}
		return slices.ContainsFunc(fixedIPs(r), func(ip fixedIP) bool { return fits("ip_address=", ip.Address) && fits("subnet_id=", ip.SubnetID) })
	}
	return matchesValue(r.doc[key], wanted)
}

func checkNeutronText(in object) *reply {
	for _, key := range []string{"name", "description"} {
		if utf8.RuneCountInString(in.str(key)) > 255 {
			return neutronInvalid("Invalid input for %s. Reason: '%s' exceeds maximum length of 255.", key, in.str(key))
		}
	}
	return nil
}

// createNeutron takes one resource or a list, which it makes whole or not at all.
func (c *Cloud) createNeutron(q *call, n *collection) *reply {
	body := q.json()
	inputs := body.children(n.plural())
	bulk := body.has(n.plural())
	if !bulk {
		inputs = []object{body.child(string(n.kind))}
	}
	var made []*record
	views := []object{}
	for _, in := range inputs {
		r, refusal := createOneNeutron(q.project, n, in)
		if refusal != nil {
			for _, r := range made {
				n.delete(r)
			}
			return refusal
		}
		made = append(made, r)
		views = append(views, neutronView(r))
	}
	if bulk {
		return respond(http.StatusCreated, object{n.plural(): views})
	}
	return respond(http.StatusCreated, object{string(n.kind): views[0]})
}

func createOneNeutron(p *project, n *collection, in object) (*record, *reply) {
	if in == nil {
		return nil, neutronInvalid("Unable to find '%s' in request body", n.kind)
	}
	switch key, found := in.unknownKey(slices.Concat(n.writable, []string{"description", "project_id", "tenant_id"})...); {
	case key == "tags" || key == "id":
		return nil, neutronInvalid("Attribute '%s' not allowed in POST", key)
	case found:
		return nil, neutronInvalid("Unrecognized attribute(s) '%s'", key)
	}
	if refusal := checkNeutronText(in); refusal != nil {
		return nil, refusal
	}
	return n.create(p, in)
}

func checkRevision(q *call, r *record) *reply {
	current := fmt.Sprint(r.doc.num("revision_number"))
	if wanted, given := strings.CutPrefix(q.Header.Get("If-Match"), "revision_number="); given && wanted != current {
		return neutronError(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed", "Constrained to %s, but current revision is %s", wanted, current)
	}
	return nil
}

func (c *Cloud) updateNeutron(q *call, n *collection, r *record) *reply {
	in := q.json().child(string(n.kind))
	if in == nil {
		return neutronInvalid("Unable to find '%s' in request body", n.kind)
	}
	if key, found := in.unknownKey(slices.Concat(n.mutable, []string{"description"})...); found {
		return neutronInvalid("Cannot update read-only attribute %s", key)
	}
	if refusal := checkNeutronText(in); refusal != nil {
		return refusal
	}
	if refusal := checkRevision(q, r); refusal != nil {
		return refusal
	}
	if refusal := n.update(r, in); refusal != nil {
		return refusal
	}
	r.doc.take(in, "description")
	c.bumpRevision(r)
	return showNeutron(q, n, r)
}

func deleteNeutron(q *call, n *collection, r *record) *reply {
	if refusal := checkRevision(q, r); refusal != nil {
		return refusal
	}
	if refusal := n.delete(r); refusal != nil {
		return refusal
	}
	return noContent()
}

// maxNeutronTags is the limit of releases after Zed, which has none.
const maxNeutronTags = 50

func (c *Cloud) serveNeutronTags(q *call, _ *collection, r *record) *reply {
	tags := slices.Clone(r.doc.strings("tags"))
	one := len(q.args) > 1
	answer := noContent()
	switch {
	case q.Method == http.MethodGet:
		return ok(object{"tags": tags})
	case q.Method == http.MethodPut && one:
		tags = append(tags, q.args[1])
		answer = respond(http.StatusCreated, nil)
	case q.Method == http.MethodPut:
		tags = q.json().strings("tags")
		if len(tags) > maxNeutronTags {
			return neutronError(http.StatusBadRequest, "InvalidInput", "Invalid input for operation: the number of tags exceeds %d.", maxNeutronTags)
		}
		answer = ok(object{"tags": tags})
	case !one:
		tags = nil
	case slices.Contains(tags, q.args[1]):
		tags = slices.DeleteFunc(tags, func(tag string) bool { return tag == q.args[1] })
	default:
		return neutronNotFound("Tag", q.args[1])
	}
	if slices.ContainsFunc(tags, func(tag string) bool { return utf8.RuneCountInString(tag) > 255 }) {
		return neutronError(http.StatusBadRequest, "InvalidInput", "Invalid input for operation: a tag exceeds maximum length of 255.")
	}
	r.doc["tags"] = sortedSet(tags)
	c.bumpRevision(r)
	return answer
}
