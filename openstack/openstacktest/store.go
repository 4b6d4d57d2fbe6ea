package openstacktest

import (
	"maps"
	"slices"
)

// Kind is a type of resource. The values are the services' own words.
type Kind string

// The kinds of resource. KindCore and KindRAM (in MiB) exist only as quotas.
const (
	KindServer            Kind = "server"
	KindServerGroup       Kind = "server_group"
	KindKeyPair           Kind = "keypair"
	KindVolume            Kind = "volume"
	KindCore              Kind = "cores"
	KindRAM               Kind = "ram"
	KindNetwork           Kind = "network"
	KindSubnet            Kind = "subnet"
	KindRouter            Kind = "router"
	KindPort              Kind = "port"
	KindFloatingIP        Kind = "floatingip"
	KindSecurityGroup     Kind = "security_group"
	KindSecurityGroupRule Kind = "security_group_rule"
	KindLoadBalancer      Kind = "loadbalancer"
	KindListener          Kind = "listener"
	KindPool              Kind = "pool"
	KindMember            Kind = "member"
	KindHealthMonitor     Kind = "healthmonitor"
	KindImage             Kind = "image"
)

// Resource is an entry of the inventory.
type Resource struct {
	Kind    Kind
	Name    string // the address of a floating IP
	ID      string
	Status  string // Octavia's provisioning status
	Project Project
}

// Inventory lists what exists now, apart from fixtures, by kind and then oldest first. Given kinds, it lists only those.
// It is empty when a client has cleaned up after itself.
func (c *Cloud) Inventory(kinds ...Kind) []Resource {
	c.lock()
	defer c.unlock()
	if len(kinds) == 0 {
		kinds = append([]Kind{KindServer}, slices.Sorted(maps.Keys(c.tables))...)
	}
	var found []Resource
	for _, kind := range kinds {
		if kind == KindServer {
			for _, s := range c.servers {
				if s.state != stateDeleted {
					found = append(found, Resource{kind, s.name, s.id, s.status(), s.project.name})
				}
			}
			continue
		}
		for _, r := range c.all(kind) {
			if !r.fixture {
				name := r.doc.str("name") + r.doc.str("floating_ip_address")
				found = append(found, Resource{kind, name, r.id, r.status(), r.project.name})
			}
		}
	}
	return found
}

// An object is a JSON object. Its getters return the zero value for a key that is absent or of another type.
type object map[string]any

func (o object) has(key string) bool { return o[key] != nil }

func (o object) str(key string) string {
	s, _ := o[key].(string)
	return s
}

func (o object) flag(key string) bool {
	b, _ := o[key].(bool)
	return b
}

func (o object) num(key string) int {
	switch n := o[key].(type) {
	case int:
		return n
	case float64:
		return int(n)
	}
	return 0
}

func (o object) child(key string) object { return asObject(o[key]) }

func asObject(value any) object {
	switch v := value.(type) {
	case object:
		return v
	case map[string]any:
		return v
	}
	return nil
}

func (o object) children(key string) []object {
	items, _ := o[key].([]any)
	children := make([]object, len(items))
	for i, item := range items {
		children[i] = asObject(item)
	}
	return children
}

func (o object) strings(key string) []string {
	if list, ok := o[key].([]string); ok {
		return list
	}
	items, _ := o[key].([]any)
	list := make([]string, len(items))
	for i, item := range items {
		list[i], _ = item.(string)
	}
	return list
}

// take copies those of the keys that from has.
func (o object) take(from object, keys ...string) object {
	for _, key := range keys {
		if value, ok := from[key]; ok {
			o[key] = value
		}
	}
	return o
}

// unknownKey returns the first key, in alphabetical order, that is not among those allowed.
func (o object) unknownKey(allowed ...string) (string, bool) {
	first := ""
	found := false
	for key := range o {
		if !slices.Contains(allowed, key) && (!found || key < first) {
			first = key
			found = true
		}
	}
	return first, found
}

// orNull turns the empty string into JSON's null.
func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// A record is any resource but a server, kept as the document that its service shows.
type record struct {
	kind     Kind
	id       string
	sequence int
	project  *project
	doc      object
	fixture  bool
	public   bool // every project can read it

	parent   *record
	children []*record

	// Octavia only.
	hold     *hold
	heldAs   string // the status shown during the hold
	willFail bool   // the change under way ends in ERROR
	// staleChecks holds the protocols of a load balancer's pools that were deleted with their monitors.
	staleChecks []string
}

func (r *record) visibleTo(p *project) bool { return r.project == p || r.public }

func (r *record) status() string {
	if r.hold.active() {
		return r.heldAs
	}
	return r.doc.str("provisioning_status") + r.doc.str("status")
}

func (r *record) childrenOf(kind Kind) []*record {
	var found []*record
	for _, child := range r.children {
		if child.kind == kind {
			found = append(found, child)
		}
	}
	return found
}

type table struct {
	byID  map[string]*record
	order []*record // oldest first
}

// add stores a document, giving it an ID unless it has one. The parent may be nil.
func (c *Cloud) add(kind Kind, p *project, parent *record, doc object) *record {
	if !doc.has("id") {
		doc["id"] = c.newID()
	}
	c.sequence++
	r := &record{kind: kind, id: doc.str("id"), sequence: c.sequence, project: p, doc: doc, parent: parent}
	t := c.tables[kind]
	if t == nil {
		t = &table{byID: map[string]*record{}}
		c.tables[kind] = t
	}
	t.byID[r.id] = r
	t.order = append(t.order, r)
	if parent != nil {
		parent.children = append(parent.children, r)
	}
	p.used[kind]++
	return r
}

// remove forgets a record and its children.
func (c *Cloud) remove(r *record) {
	if c.find(r.kind, r.id) != r {
		return
	}
	for len(r.children) > 0 {
		c.remove(r.children[len(r.children)-1])
	}
	t := c.tables[r.kind]
	delete(t.byID, r.id)
	t.order = without(t.order, r)
	if r.parent != nil {
		r.parent.children = without(r.parent.children, r)
	}
	r.project.used[r.kind]--
}

// without removes r from a list that is ordered oldest first.
func without(list []*record, r *record) []*record {
	i, found := slices.BinarySearchFunc(list, r, func(a, b *record) int { return a.sequence - b.sequence })
	if !found {
		return list
	}
	return slices.Delete(list, i, i+1)
}

func (c *Cloud) find(kind Kind, id string) *record {
	if t := c.tables[kind]; t != nil {
		return t.byID[id]
	}
	return nil
}

// findFor is find, limited to what the project can read.
func (c *Cloud) findFor(p *project, kind Kind, id string) *record {
	if r := c.find(kind, id); r != nil && r.visibleTo(p) {
		return r
	}
	return nil
}

// all returns the table's own slice, oldest first: clone it before removing or sorting.
func (c *Cloud) all(kind Kind) []*record {
	if t := c.tables[kind]; t != nil {
		return t.order
	}
	return nil
}

// where returns the records that the project can read and whose key has the value.
func (c *Cloud) where(p *project, kind Kind, key, value string) []*record {
	var found []*record
	for _, r := range c.all(kind) {
		if r.visibleTo(p) && r.doc.str(key) == value {
			found = append(found, r)
		}
	}
	return found
}
