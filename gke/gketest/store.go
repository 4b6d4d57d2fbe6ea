package gketest

import (
	"encoding/base64"
	"encoding/binary"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const computeBase = "https://www.googleapis.com/compute/v1/"

// ref names a Compute resource or, with no name, a collection.
type ref struct {
	project string
	// scope is "zones/Z", "regions/R", "global", or empty for zones and regions.
	scope      string
	collection string
	name       string
}

func (r ref) String() string {
	parts := []string{"projects", r.project, r.scope, r.collection, r.name}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "/")
}

func (r ref) link() string { return computeBase + r.String() }

func (r ref) named(name string) ref { r.name = name; return r }

func (r ref) sibling(collection, name string) ref { return ref{r.project, r.scope, collection, name} }

// place is the zone or region that r is in.
func (r ref) place() ref {
	kind, name, _ := strings.Cut(r.scope, "/")
	return ref{r.project, "", kind, name}
}

// regionScope is the scope of the region that holds r.
func (r ref) regionScope() string {
	if zone, ok := strings.CutPrefix(r.scope, "zones/"); ok {
		return "regions/" + zone[:max(strings.LastIndex(zone, "-"), 0)]
	}
	return r.scope
}

func (r ref) singular() string {
	if r.collection == "addresses" {
		return "address"
	}
	return strings.TrimSuffix(r.collection, "s")
}

// parseLink reads a full or partial URL of a resource in the given collection.
// A bare name is not one.
func parseLink(field, link, collection string) (ref, *apiError) {
	path := link
	for _, base := range []string{computeBase, "https://compute.googleapis.com/compute/v1/", "https://www.googleapis.com/compute/beta/"} {
		path = strings.TrimPrefix(path, base)
	}
	r := ref{project: Project}
	parts := strings.Split(strings.TrimPrefix(path, "/"), "/")
	if len(parts) > 2 && parts[0] == "projects" {
		r.project = projectID(parts[1])
		parts = parts[2:]
	}
	switch {
	case len(parts) == 3 && parts[0] == "global":
		r.scope = parts[0]
		r.collection = parts[1]
		r.name = parts[2]
	case len(parts) == 4 && (parts[0] == "zones" || parts[0] == "regions"):
		r.scope = parts[0] + "/" + parts[1]
		r.collection = parts[2]
		r.name = parts[3]
	}
	if r.collection != collection || r.name == "" {
		return ref{}, invalid(field, link, "The URL is malformed.")
	}
	return r, nil
}

// resource is a stored Compute resource.
type resource struct {
	ref
	id uint64
	// order grows with the time of creation.
	order uint64
	// body points to the SDK's struct. Call invalidate after changing it.
	body any
	// refresh, if set, fills in the computed fields of body.
	refresh func()
	// removed, if set, runs once the resource is gone.
	removed func()
	// unready is set while an operation creates, rewrites or deletes the resource.
	unready bool
	uses    []ref
	fresh   bool
	json    []byte
}

// invalidate drops the computed fields and the cached JSON.
func (r *resource) invalidate() {
	r.fresh = false
	r.json = nil
}

// current returns the body, with its computed fields up to date.
func (r *resource) current() any {
	if !r.fresh && r.refresh != nil {
		r.refresh()
	}
	r.fresh = true
	return r.body
}

func (r *resource) encoded() []byte {
	if r.json == nil {
		r.json = encode(r.current())
	}
	return r.json
}

type table struct {
	byName map[string]*resource
	sorted []*resource // nil when stale
}

func (c *Cloud) lookup(r ref) *resource {
	if t := c.tables[r.named("")]; t != nil {
		return t.byName[r.name]
	}
	return nil
}

// byName turns the ID of an instance, which the API takes in place of its name, into the name.
func (c *Cloud) byName(r ref) ref {
	if id, err := strconv.ParseUint(r.name, 10, 64); err == nil && r.collection == "instances" {
		for _, res := range c.all(r) {
			if res.id == id {
				return res.ref
			}
		}
	}
	return r
}

func (c *Cloud) find(r ref) (*resource, *apiError) {
	if res := c.lookup(r); res != nil {
		return res, nil
	}
	return nil, notFound(r)
}

// findReady is find for a resource that is about to be changed or referred to.
func (c *Cloud) findReady(r ref) (*resource, *apiError) {
	res, err := c.find(r)
	if err == nil && res.unready {
		return nil, notReady(r)
	}
	return res, err
}

// resolveLink resolves a reference in a request body.
func (c *Cloud) resolveLink(field, link, collection string) (*resource, *apiError) {
	r, err := parseLink(field, link, collection)
	if err != nil {
		return nil, err
	}
	return c.findReady(r)
}

// all returns a collection in name order. The caller must not change the slice.
func (c *Cloud) all(collection ref) []*resource {
	t := c.tables[collection.named("")]
	if t == nil {
		return nil
	}
	if t.sorted == nil {
		t.sorted = slices.SortedFunc(maps.Values(t.byName), func(a, b *resource) int { return strings.Compare(a.name, b.name) })
	}
	return t.sorted
}

// store adds a resource and fills in the fields that all of them have.
func (c *Cloud) store(r ref, body any) *resource {
	res := &resource{ref: r, id: c.nextID()}
	res.order = c.serial
	c.stamp(res, body, c.timestamp())
	t := c.tables[r.named("")]
	if t == nil {
		t = &table{byName: map[string]*resource{}}
		c.tables[r.named("")] = t
	}
	t.byName[r.name] = res
	t.sorted = nil
	return res
}

// rewrite gives a resource a new body, keeping its identity.
func (c *Cloud) rewrite(res *resource, body any) {
	c.stamp(res, body, c.field(res.body, "creationTimestamp").String())
}

func (c *Cloud) stamp(res *resource, body any, created string) {
	set := func(name, value string) {
		if f := c.field(body, name); f.IsValid() && f.Kind() == reflect.String {
			f.SetString(value)
		}
	}
	c.field(body, "id").SetUint(res.id)
	set("kind", "compute#"+res.singular())
	set("name", res.name)
	set("selfLink", res.link())
	set("creationTimestamp", created)
	set("fingerprint", c.fingerprint())
	if place := res.place(); place.name != "" {
		set(place.singular(), place.link())
	}
	res.body = body
	res.invalidate()
}

func (c *Cloud) erase(res *resource) {
	t := c.tables[res.named("")]
	if t.byName[res.name] != res {
		return
	}
	delete(t.byName, res.name)
	t.sorted = nil
	c.setUses(res)
	if res.removed != nil {
		res.removed()
	}
}

// setUses records what res refers to, and so keeps from being deleted.
func (c *Cloud) setUses(res *resource, uses ...ref) {
	for _, used := range res.uses {
		delete(c.users[used], res.ref)
		if len(c.users[used]) == 0 {
			delete(c.users, used)
		}
	}
	for _, used := range uses {
		if c.users[used] == nil {
			c.users[used] = map[ref]bool{}
		}
		c.users[used][res.ref] = true
	}
	for _, used := range slices.Concat(res.uses, uses) {
		if other := c.lookup(used); other != nil {
			other.invalidate()
		}
	}
	res.uses = uses
}

func (c *Cloud) usersOf(r ref) []ref {
	return slices.SortedFunc(maps.Keys(c.users[r]), func(a, b ref) int { return strings.Compare(a.String(), b.String()) })
}

func (c *Cloud) userLinks(r ref) (links []string) {
	for _, user := range c.usersOf(r) {
		links = append(links, user.link())
	}
	return links
}

// field returns the field with the given JSON name of the struct that body
// points to, or the zero Value.
func (c *Cloud) field(body any, name string) reflect.Value {
	v := reflect.ValueOf(body).Elem()
	if i, ok := c.fieldsOf(v.Type())[name]; ok {
		return v.Field(i)
	}
	return reflect.Value{}
}

func (c *Cloud) fieldsOf(t reflect.Type) map[string]int {
	index := c.fieldIndex[t]
	if index == nil {
		index = make(map[string]int, t.NumField())
		for i := range t.NumField() {
			name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ",")
			index[name] = i
		}
		c.fieldIndex[t] = index
	}
	return index
}

// nextID returns a number that looks random, never repeats, and is the same in
// every run. Multiplying by an odd number permutes the integers.
func (c *Cloud) nextID() uint64 {
	c.serial++
	return c.serial * 0x9e3779b97f4a7c15 & (1<<63 - 1)
}

func (c *Cloud) fingerprint() string {
	return base64.URLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, c.nextID()))
}

var namePattern = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?$`)

func checkName(field, name string) *apiError {
	if !namePattern.MatchString(name) {
		return invalid(field, name, "Must be a match of regex '(?:[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)'")
	}
	return nil
}
