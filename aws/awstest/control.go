package awstest

import (
	"maps"
	"net/url"
	"slices"
)

// Resource is one thing that the cloud holds.
type Resource struct {
	// Kind is a word such as "instance" or "security group".
	Kind, ID string
}

// Inventory lists all that has been made and has not gone, whatever reads show. A terminated instance has gone.
func (c *Cloud) Inventory() (all []Resource) {
	defer c.lock()()
	add := func(kind, id string) { all = append(all, Resource{kind, id}) }
	for _, in := range c.liveInstances() {
		add("instance", in.ID)
	}
	for _, v := range c.volumes {
		add("volume", v.ID)
	}
	for _, a := range c.addresses {
		add("address", a.ID)
	}
	for _, g := range c.groups {
		if !g.seeded {
			add("security group", g.ID)
		}
	}
	for _, b := range c.balancers {
		add("load balancer", b.ARN)
		for _, l := range b.listeners {
			add("listener", l.ARN)
		}
	}
	for _, g := range c.pools {
		add("target group", g.ARN)
	}
	for _, key := range slices.Sorted(maps.Keys(c.objects)) {
		add("object", key)
	}
	return all
}

// TakeRequests returns the actions that have been asked for since the last call, such as "RunInstances".
func (c *Cloud) TakeRequests() []string {
	defer c.lock()()
	requests := c.requests
	c.requests = nil
	return requests
}

type fault struct {
	action string
	times  int
	err    Error
}

// Fail refuses the next so many requests for an action.
func (c *Cloud) Fail(action string, times int, err Error) {
	defer c.lock()()
	c.faults = append(c.faults, fault{action, times, err})
}

// SellOut is a lack of capacity. A field that is unset matches every launch.
type SellOut struct {
	MachineType, Zone string
	SpotOnly          bool
	// Late has the launch accepted, and the instance terminated while it is pending.
	Late bool
}

func (s *SellOut) covers(in *instance) bool {
	sameType := s.MachineType == "" || s.MachineType == in.Type
	sameZone := s.Zone == "" || s.Zone == in.Zone
	return sameType && sameZone && (!s.SpotOnly || in.Lifecycle == "spot")
}

// undo returns a function that makes a change under the lock.
func (c *Cloud) undo(change func()) func() {
	return func() {
		defer c.lock()()
		change()
	}
}

// SellOut makes launches fail until restore is called.
func (c *Cloud) SellOut(s SellOut) (restore func()) {
	defer c.lock()()
	c.shortages = append(c.shortages, &s)
	return c.undo(func() { remove(&c.shortages, &s) })
}

// SetQuota limits the number of instances. A negative limit is none.
func (c *Cloud) SetQuota(instances int) {
	defer c.lock()()
	c.quota = instances
}

// HideZone leaves a zone's instances out of lists, and fails requests that name one, until restore is called.
func (c *Cloud) HideZone(zone string) (restore func()) {
	defer c.lock()()
	c.hiddenZones[zone] = true
	return c.undo(func() { delete(c.hiddenZones, zone) })
}

// mustFind is for the controls, which panic if a test names an instance that never was.
func (c *Cloud) mustFind(id string) *instance {
	in := c.findInstance(id)
	if in == nil {
		panic("awstest: there is no instance " + id)
	}
	return in
}

// HideInstance has every request deny an instance, as a replica that lags would, until restore is called.
func (c *Cloud) HideInstance(id string) (restore func()) {
	defer c.lock()()
	in := c.mustFind(id)
	in.hidden = true
	return c.undo(func() { in.hidden = false })
}

// SetHealth says whether an instance passes health checks. At first it does.
func (c *Cloud) SetHealth(id string, healthy bool) {
	defer c.lock()()
	c.mustFind(id).unhealthy = !healthy
}

// Terminate ends an instance, with a reason such as "Server.SpotInstanceTermination". The default is that of a user's request.
func (c *Cloud) Terminate(id, reason string) {
	defer c.lock()()
	why := userInitiated()
	if reason != "" {
		why = &stateReason{reason, reason}
	}
	c.terminate(c.mustFind(id), why)
}

// AddInstance makes a running t3.small from [Image] in ZoneA of the default VPC, with no tag but its name, and returns its ID.
func (c *Cloud) AddInstance(name string) string {
	defer c.lock()()
	request := url.Values{"InstanceType": {"t3.small"}, "NetworkInterface.1.AssociatePublicIpAddress": {"false"}}
	groups, _ := c.groupRefs(c.subnets[0].VPC, nil)
	in, err := c.launch(launchRequest{
		params: params{values: request}, nic: params{request, "NetworkInterface.1."}, subnet: c.subnets[0], image: c.ownImage(), groups: groups,
	})
	if err != nil {
		panic("awstest: " + err.Message)
	}
	in.Tags = named(name)
	in.State = stateRunning
	in.createdAt = in.createdAt.Add(-2 * c.config.Delays.ReadLag)
	return in.ID
}

func (c *Cloud) ownImage() *image {
	return find(c.images, func(i *image) bool { return i.Name == Image && i.Owner == Account })
}

// RepointImage gives the name [Image] to a new image.
func (c *Cloud) RepointImage() {
	defer c.lock()()
	old := c.ownImage()
	old.Name += "-" + old.ID
	c.addImage(Image, Account)
}

// AllocateAddress makes an Elastic IP, and returns it.
func (c *Cloud) AllocateAddress() string {
	defer c.lock()()
	a := &address{ID: c.newID("eipalloc"), IP: c.newIP(18)}
	c.addresses = append(c.addresses, a)
	return a.IP
}
