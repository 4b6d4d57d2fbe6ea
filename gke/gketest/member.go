package gketest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	compute "google.golang.org/api/compute/v1"
)

// maxErrors is how many failed attempts a group remembers.
const maxErrors = 1000

// member is a place in a managed group, with or without a machine.
type member struct {
	manager  *manager
	name     string
	action   string
	template ref
	config   *compute.PerInstanceConfig
	vm       *vm
	failure  *apiError
	attempts int
	// queued is set for a member that waits for capacity, which never comes.
	queued bool
	// listed holds the member as listManagedInstances shows it.
	listed resource
}

func (m *member) ref() ref { return m.manager.sibling("instances", m.name) }

func (m *member) leaving() bool { return m.action == "DELETING" }

func (m *member) changed() {
	m.listed.invalidate()
	m.manager.invalidate()
}

func (m *member) setAction(action string) {
	m.manager.actions[m.action]--
	m.manager.actions[action]++
	m.action = action
	m.changed()
}

func (m *member) describe() {
	out := &compute.ManagedInstance{
		Name: m.name, Instance: m.ref().link(), CurrentAction: m.action,
		Version: &compute.ManagedInstanceVersion{InstanceTemplate: m.template.link()},
	}
	if m.queued {
		out.Instance = ""
	}
	if m.template == m.manager.template {
		out.Version.Name = m.manager.spec.Versions[0].Name
	}
	if m.vm != nil {
		out.Id = m.vm.id
		out.InstanceStatus = m.vm.instance.Status
	}
	if m.config != nil {
		out.PreservedStateFromConfig = m.config.PreservedState
	}
	if m.failure != nil {
		out.LastAttempt = &compute.ManagedInstanceLastAttempt{Errors: &compute.ManagedInstanceLastAttemptErrors{
			Errors: []*compute.ManagedInstanceLastAttemptErrorsErrors{{
				Code: m.failure.code, Message: "Instance '" + m.name + "' creation failed: " + m.failure.message,
			}},
		}}
	}
	m.listed.body = out
}

// addMember makes a member that has no machine yet. An empty name is made up.
func (c *Cloud) addMember(g *manager, name string) *member {
	for name == "" {
		const fourDigits = 36 * 36 * 36 * 36
		name = g.spec.BaseInstanceName + "-" + strconv.FormatUint(fourDigits+c.nextID()%fourDigits, 36)[1:]
		if g.members[name] != nil || c.vms[g.sibling("instances", name)] != nil {
			name = ""
		}
	}
	m := &member{manager: g, name: name, template: g.template}
	m.listed = resource{ref: m.ref(), body: &compute.ManagedInstance{}, refresh: m.describe}
	g.members[name] = m
	g.sorted = nil
	m.setAction("CREATING")
	c.after(c.config.Delays.Operation, func() { c.tryCreateVM(m) })
	return m
}

// tryCreateVM tries to create a member's machine. Like Compute, it retries for
// ever, with a growing delay.
func (c *Cloud) tryCreateVM(m *member) {
	g := m.manager
	wanted := g.members[m.name] == m && !m.leaving()
	if !wanted || m.vm != nil || m.queued {
		return
	}
	defer m.changed()
	m.template = g.template
	m.vm, m.failure = c.buildVM(m.ref(), m.machineSpec())
	if m.failure != nil {
		g.errors = append(g.errors[max(len(g.errors)+1-maxErrors, 0):], &compute.InstanceManagedByIgmError{
			Timestamp: c.timestamp(),
			Error:     &compute.InstanceManagedByIgmErrorManagedInstanceError{Code: m.failure.code, Message: m.failure.message},
			InstanceActionDetails: &compute.InstanceManagedByIgmErrorInstanceActionDetails{
				Action: m.action, Instance: m.ref().link(), Version: &compute.ManagedInstanceVersion{InstanceTemplate: m.template.link()},
			},
		})
		m.attempts++
		c.after(c.config.Delays.Boot*(1<<min(m.attempts-1, 2)), func() { c.tryCreateVM(m) })
		return
	}
	m.vm.member = m
	m.attempts = 0
	g.group.add(m.vm)
	c.bootVM(m.vm, func() {
		m.setAction("NONE")
		c.reconcileManager(g)
	})
}

// machineSpec adds to the group's template what the group and the member override.
func (m *member) machineSpec() *machineSpec {
	g := m.manager
	b := *g.machineSpec
	inst := *g.machineSpec.instance
	b.instance = &inst
	number := func(r ref) string { r.project = ProjectNumber; return r.String() }
	extra := map[string]string{"instance-template": number(g.template), "created-by": number(g.ref)}
	if all := g.spec.AllInstancesConfig; all != nil && all.Properties != nil {
		maps.Copy(extra, all.Properties.Metadata)
		inst.Labels = map[string]string{}
		maps.Copy(inst.Labels, g.machineSpec.instance.Labels)
		maps.Copy(inst.Labels, all.Properties.Labels)
	}
	if m.config != nil && m.config.PreservedState != nil {
		maps.Copy(extra, m.config.PreservedState.Metadata)
	}
	items := slices.DeleteFunc(slices.Clone(inst.Metadata.Items), func(item *compute.MetadataItems) bool {
		_, overridden := extra[item.Key]
		return overridden
	})
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		items = append(items, &compute.MetadataItems{Key: key, Value: new(extra[key])})
	}
	inst.Metadata = &compute.Metadata{Items: items}
	return &b
}

// beginDeleteMember starts to delete a member and, once its connections have
// drained, its machine. The caller adjusts the target size.
func (c *Cloud) beginDeleteMember(m *member) {
	if m.leaving() {
		return
	}
	m.setAction("DELETING")
	draining := c.drainingTime(m.manager.group)
	if draining > 0 && m.vm != nil {
		m.manager.group.remove(m.vm)
	} else {
		draining = 0
	}
	c.after(c.config.Delays.Operation+draining, func() {
		if m.vm != nil {
			c.beginDeleteVM(m.vm)
		} else {
			c.removeMember(m)
		}
	})
}

// recreate gives a member a new machine under the same name.
func (c *Cloud) recreate(m *member) {
	if m.vm != nil && !m.leaving() {
		m.setAction("RECREATING")
		c.beginDeleteVM(m.vm)
	}
}

// onMachineGone runs when a member's machine has gone, whoever deleted it. The
// member is recreated unless it was being deleted.
func (c *Cloud) onMachineGone(m *member) {
	m.vm = nil
	if m.leaving() {
		c.removeMember(m)
		return
	}
	m.setAction("RECREATING")
	c.after(c.config.Delays.Operation, func() { c.tryCreateVM(m) })
}

// removeMember takes a member out of its group at once. It deletes no machine.
func (c *Cloud) removeMember(m *member) {
	g := m.manager
	if g.members[m.name] != m {
		return
	}
	m.setAction("")
	delete(g.members, m.name)
	g.sorted = nil
	c.reconcileManager(g)
}

// resize adds or removes members. Compute picks those that are not running
// first, then outdated ones; beyond that it promises nothing.
func (c *Cloud) resize(g *manager, size int) {
	g.target = size
	c.renewFingerprint(g)
	remaining := g.remaining()
	for range size - len(remaining) {
		c.addMember(g, "")
	}
	rank := func(m *member) int {
		switch {
		case m.vm == nil:
			return 0
		case m.action != "NONE":
			return 1
		case m.template != g.template:
			return 2
		}
		return 3
	}
	slices.SortStableFunc(remaining, func(a, b *member) int { return cmp.Compare(rank(a), rank(b)) })
	for _, m := range remaining[:max(len(remaining)-size, 0)] {
		c.beginDeleteMember(m)
	}
	c.reconcileManager(g)
}

// rolloutLimits are maxSurge and maxUnavailable of a rolling update.
type rolloutLimits struct{ surge, unavailable int }

// reconcileManager does what a managed group does unasked. It removes a deleted
// group once that is empty, and replaces as many outdated members as a rolling
// update's limits allow.
func (c *Cloud) reconcileManager(g *manager) {
	if g.deleting && len(g.members) == 0 {
		c.erase(g.resource)
	}
	if g.rollout == nil || g.deleting {
		return
	}

	remaining := g.remaining()
	total := len(remaining)
	current := 0
	ready := g.actions["NONE"]
	for _, m := range remaining {
		switch {
		case m.template == g.template:
			current++
		case m.action != "NONE":
			c.beginDeleteMember(m)
			total--
		case ready > g.target-g.rollout.unavailable:
			c.beginDeleteMember(m)
			total--
			ready--
		}
	}

	missing := g.target - current
	room := g.target + g.rollout.surge - total
	for range min(missing, room) {
		c.addMember(g, "")
	}
}
