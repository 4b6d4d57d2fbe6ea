package gketest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Quota names a limit on the number of resources in the project.
type Quota string

// The quotas that the emulator enforces.
const (
	QuotaInstances       Quota = "INSTANCES"
	QuotaTemplates       Quota = "INSTANCE_TEMPLATES"
	QuotaManagers        Quota = "INSTANCE_GROUP_MANAGERS"
	QuotaAddresses       Quota = "STATIC_ADDRESSES"
	QuotaBackendServices Quota = "BACKEND_SERVICES"
	QuotaForwardingRules Quota = "FORWARDING_RULES"
	QuotaFirewalls       Quota = "FIREWALLS"
)

var quotaOf = map[string]Quota{
	"instances": QuotaInstances, "instanceTemplates": QuotaTemplates, "instanceGroupManagers": QuotaManagers,
	"addresses": QuotaAddresses, "backendServices": QuotaBackendServices, "forwardingRules": QuotaForwardingRules,
	"firewalls": QuotaFirewalls,
}

// SetQuota limits a kind of resource. A negative limit lifts it. Going over
// fails the operation, or a managed group's attempt, with QUOTA_EXCEEDED.
func (c *Cloud) SetQuota(q Quota, limit int) {
	defer c.lock()()
	c.quotas[q] = limit
	if limit < 0 {
		delete(c.quotas, q)
	}
}

func (c *Cloud) checkQuota(collection string) *apiError {
	limit, ok := c.quotas[quotaOf[collection]]
	if !ok {
		return nil
	}
	used := 0
	for r, t := range c.tables {
		if r.collection == collection {
			used += len(t.byName)
		}
	}
	if used >= limit {
		return quotaExceeded(quotaOf[collection], limit)
	}
	return nil
}

// capacityKey says which machines a capacity limit counts. An empty field
// matches all.
type capacityKey struct{ zone, machineType string }

// enclosing returns every key that counts a machine of this zone and type.
func (s capacityKey) enclosing() [4]capacityKey {
	return [4]capacityKey{s, {zone: s.zone}, {machineType: s.machineType}, {}}
}

// SetCapacity says how many machines of a type fit in a zone, counting those
// that are there. An empty zone or type stands for all together, and a negative
// count lifts the limit. One more fails with ZONE_RESOURCE_POOL_EXHAUSTED.
func (c *Cloud) SetCapacity(zone, machineType string, count int) {
	defer c.lock()()
	s := capacityKey{zone, machineType}
	c.capacity[s] = count
	if count < 0 {
		delete(c.capacity, s)
	}
}

func (c *Cloud) checkCapacity(s capacityKey) *apiError {
	for _, supply := range s.enclosing() {
		if limit, ok := c.capacity[supply]; ok && c.placed[supply] >= limit {
			return stockout(ref{Project, "", "zones", s.zone})
		}
	}
	return nil
}

func (c *Cloud) place(s capacityKey, delta int) {
	for _, supply := range s.enclosing() {
		c.placed[supply] += delta
	}
}

// SetUnreachable cuts a zone off, or brings it back. Its own methods answer
// 503, and aggregated lists leave it out with a warning.
func (c *Cloud) SetUnreachable(zone string, unreachable bool) {
	defer c.lock()()
	c.unreachable[zone] = unreachable
}

// PublishImage adds an image, which becomes the newest of its family.
func (c *Cloud) PublishImage(project, family, name string) {
	defer c.lock()()
	c.publishImage(project, family, name)
}

// LoseInstance makes a machine vanish at once. A managed group recreates it.
func (c *Cloud) LoseInstance(zone, name string) error {
	defer c.lock()()
	r := ref{Project, "zones/" + zone, "instances", name}
	if c.vms[r] == nil {
		return fmt.Errorf("gketest: there is no instance %s", r)
	}
	c.removeVM(c.vms[r])
	return nil
}

// QueueMembers adds members to a managed group that wait for capacity, as a
// resize request does. They have a name but no URL, and never get a machine.
func (c *Cloud) QueueMembers(zone, manager string, count int) error {
	defer c.lock()()
	g, err := c.findManager(ref{Project, "zones/" + zone, "instanceGroupManagers", manager})
	if err != nil {
		return fmt.Errorf("gketest: %w", err)
	}
	for range count {
		c.addMember(g, "").queued = true
	}
	g.target += count
	c.renewFingerprint(g)
	return nil
}

// SetHealth says which of the running instances pass health checks. With nil, as
// at the start, all do. The function must not call the Cloud.
func (c *Cloud) SetHealth(passes func(instance Resource) bool) {
	defer c.lock()()
	c.passesChecks = passes
}

// Resource is an entry in the inventory.
type Resource struct {
	// Collection is the plural in the resource's URL, such as "instances",
	// "forwardingRules" or "nodePools".
	Collection string
	// Location is a zone, a region or "global". For a node pool it is the cluster.
	Location string
	Name     string
	// ID tells apart resources that had the same name at different times.
	ID uint64
	// Status, Description and Labels are empty where a resource has none.
	Status      string
	Description string
	Labels      map[string]string
}

// String returns "collection/location/name".
func (r Resource) String() string { return r.Collection + "/" + r.Location + "/" + r.Name }

var catalogCollections = []string{
	"regions", "zones", "machineTypes", "acceleratorTypes", "diskTypes", "images", "networks", "subnetworks", "operations",
}

// Inventory returns all that has been created and not deleted, operations
// aside, in the order of [Resource.String].
func (c *Cloud) Inventory() []Resource {
	defer c.lock()()
	out := c.poolInventory()
	for collection, t := range c.tables {
		if slices.Contains(catalogCollections, collection.collection) {
			continue
		}
		for _, res := range t.byName {
			out = append(out, c.entry(res))
		}
	}
	slices.SortFunc(out, func(a, b Resource) int { return strings.Compare(a.String(), b.String()) })
	return out
}

func (c *Cloud) entry(res *resource) Resource {
	body := res.current()
	r := Resource{
		Collection: res.collection, Location: res.scope[strings.Index(res.scope, "/")+1:], Name: res.name,
		ID: res.id, Description: c.field(body, "description").String(),
	}
	if f := c.field(body, "status"); f.IsValid() {
		r.Status, _ = f.Interface().(string)
	}
	if f := c.field(body, "labels"); f.IsValid() {
		r.Labels = maps.Clone(f.Interface().(map[string]string))
	}
	return r
}
