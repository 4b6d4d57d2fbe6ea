package gketest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

const (
	maxGroupSize = 1000
	// maxPaginatedSize is the limit of a group that lists its members in pages.
	maxPaginatedSize = 10000
	maxPerCall       = 1000
)

// manager is a zonal managed instance group.
type manager struct {
	*resource
	spec        *compute.InstanceGroupManager
	group       *group
	template    ref
	machineSpec *machineSpec
	target      int
	members     map[string]*member
	sorted      []*member // nil when stale
	actions     map[string]int
	errors      []*compute.InstanceManagedByIgmError
	// rollout is set while the group replaces outdated members by itself.
	rollout *rolloutLimits
	// surgeInTargetSize puts a rolling update's extra members in targetSize, as GKE's upgrades do.
	surgeInTargetSize bool
	// wholeOnly is set for a TPU slice of several hosts, whose members cannot be named.
	wholeOnly bool
	// equivalent holds earlier templates whose machines GKE has brought up to date in place.
	equivalent map[ref]bool
	deleting   bool
}

func (g *manager) inOrder() []*member {
	if g.sorted == nil {
		g.sorted = slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return strings.Compare(a.name, b.name) })
	}
	return g.sorted
}

func (g *manager) remaining() []*member {
	return slices.DeleteFunc(slices.Clone(g.inOrder()), (*member).leaving)
}

func (g *manager) stable() bool { return g.actions["NONE"] == len(g.members) }

func (g *manager) upToDate() bool {
	return !slices.ContainsFunc(g.inOrder(), func(m *member) bool { return m.template != g.template && !g.equivalent[m.template] })
}

func (g *manager) describe() {
	s := g.spec
	s.TargetSize = int64(g.target)
	s.ForceSendFields = []string{"TargetSize"}
	if g.surgeInTargetSize {
		s.TargetSize = int64(max(g.target, len(g.members)-g.actions["DELETING"]))
	}
	s.InstanceTemplate = g.template.link()
	s.InstanceGroup = g.group.link()
	s.Versions[0].InstanceTemplate = s.InstanceTemplate
	s.Versions[0].TargetSize = &compute.FixedOrPercent{Calculated: s.TargetSize}
	s.CurrentActions = &compute.InstanceGroupManagerActionsSummary{
		None: int64(g.actions["NONE"]), Creating: int64(g.actions["CREATING"]),
		Recreating: int64(g.actions["RECREATING"]), Deleting: int64(g.actions["DELETING"]),
		ForceSendFields: []string{"None", "Creating", "Recreating", "Deleting"},
	}
	s.Status = &compute.InstanceGroupManagerStatus{
		IsStable: g.stable(), ForceSendFields: []string{"IsStable"},
		VersionTarget: &compute.InstanceGroupManagerStatusVersionTarget{IsReached: g.upToDate()},
		Stateful: &compute.InstanceGroupManagerStatusStateful{
			HasStatefulConfig:  slices.ContainsFunc(g.inOrder(), func(m *member) bool { return m.config != nil }),
			PerInstanceConfigs: &compute.InstanceGroupManagerStatusStatefulPerInstanceConfigs{AllEffective: true},
		},
	}
}

// renewFingerprint is called after a change to a field that the group's
// fingerprint covers.
func (c *Cloud) renewFingerprint(g *manager) {
	g.spec.Fingerprint = c.fingerprint()
	g.invalidate()
}

// completeManager validates a group's settings, fills in their defaults and
// resolves its template. If versions is set, it overrides instanceTemplate.
func (c *Cloud) completeManager(s *compute.InstanceGroupManager, zoneScope string) (ref, *machineSpec, *apiError) {
	switch len(s.Versions) {
	case 0:
		s.Versions = []*compute.InstanceGroupManagerVersion{{InstanceTemplate: s.InstanceTemplate}}
	case 1:
	default:
		return ref{}, nil, invalid("resource.versions", len(s.Versions), "The emulator runs one version at a time.")
	}
	s.BaseInstanceName = cmp.Or(s.BaseInstanceName, s.Name)
	if len(s.BaseInstanceName) > 58 {
		return ref{}, nil, invalid("resource.baseInstanceName", s.BaseInstanceName, "Must be at most 58 characters long.")
	}
	s.ListManagedInstancesResults = cmp.Or(s.ListManagedInstancesResults, "PAGELESS")
	s.InstanceLifecyclePolicy = cmp.Or(s.InstanceLifecyclePolicy,
		&compute.InstanceGroupManagerInstanceLifecyclePolicy{DefaultActionOnFailure: "REPAIR", ForceUpdateOnRepair: "NO"})
	s.UpdatePolicy = cmp.Or(s.UpdatePolicy, &compute.InstanceGroupManagerUpdatePolicy{})
	p := s.UpdatePolicy
	p.Type = cmp.Or(p.Type, "OPPORTUNISTIC")
	p.MinimalAction = cmp.Or(p.MinimalAction, "REPLACE")
	p.ReplacementMethod = cmp.Or(p.ReplacementMethod, "SUBSTITUTE")
	p.MaxSurge = cmp.Or(p.MaxSurge, &compute.FixedOrPercent{Fixed: 1})
	p.MaxUnavailable = cmp.Or(p.MaxUnavailable, &compute.FixedOrPercent{Fixed: 1})
	for _, limit := range []*compute.FixedOrPercent{p.MaxSurge, p.MaxUnavailable} {
		limit.Calculated = limit.Fixed + (limit.Percent*max(s.TargetSize, 1)+99)/100
	}
	if p.MaxSurge.Calculated+p.MaxUnavailable.Calculated == 0 {
		return ref{}, nil, invalid("resource.updatePolicy.maxUnavailable", 0, "maxSurge and maxUnavailable cannot both be 0.")
	}
	if err := cmp.Or(checkSize(s, int(s.TargetSize)), c.checkDescription(s)); err != nil {
		return ref{}, nil, err
	}
	return c.resolveTemplate(s.Versions[0].InstanceTemplate, zoneScope)
}

func (c *Cloud) resolveTemplate(link, zoneScope string) (ref, *machineSpec, *apiError) {
	t, err := c.resolveLink("resource.instanceTemplate", link, "instanceTemplates")
	if err != nil {
		return ref{}, nil, err
	}
	b, err := c.newMachineSpec("resource.instanceTemplate", fromTemplate(t.body.(*compute.InstanceTemplate).Properties, zoneScope), zoneScope)
	return t.ref, b, err
}

func checkSize(s *compute.InstanceGroupManager, size int) *apiError {
	limit := maxGroupSize
	if s.ListManagedInstancesResults == "PAGINATED" {
		limit = maxPaginatedSize
	}
	if size < 0 || size > limit {
		return invalid("resource.targetSize", size, fmt.Sprintf("Must be between 0 and %d.", limit))
	}
	return nil
}

// newManager turns a stored resource into a manager with no members, and makes its
// instance group.
func (c *Cloud) newManager(res *resource, template ref, b *machineSpec) *manager {
	g := &manager{resource: res, spec: res.body.(*compute.InstanceGroupManager), members: map[string]*member{}, actions: map[string]int{}}
	g.group = c.newGroup(c.store(res.sibling("instanceGroups", res.name), &compute.InstanceGroup{
		Description: "This instance group is controlled by Instance Group Manager '" + res.name + "'.",
	}), b.subnets[0])
	g.group.managed = true
	g.target = int(g.spec.TargetSize)
	c.managers[res.ref] = g
	res.refresh = g.describe
	res.removed = func() {
		delete(c.managers, res.ref)
		c.erase(g.group.resource)
	}
	c.useTemplate(g, template, b)
	return g
}

func (c *Cloud) useTemplate(g *manager, template ref, b *machineSpec) {
	g.template = template
	g.machineSpec = b
	g.rollout = nil
	if p := g.spec.UpdatePolicy; p.Type == "PROACTIVE" {
		g.rollout = &rolloutLimits{int(p.MaxSurge.Calculated), int(p.MaxUnavailable.Calculated)}
	}
	c.setUses(g.resource, template, g.group.ref)
	for _, m := range g.members {
		m.changed()
	}
	c.renewFingerprint(g)
}

func (c *Cloud) insertManager(in *call) (any, *apiError) {
	s, err := decode[compute.InstanceGroupManager](in)
	if err != nil {
		return nil, err
	}
	if sent, _ := decode[struct{ TargetSize *int }](in); sent.TargetSize == nil {
		return nil, required("resource.targetSize")
	}
	template, b, err := c.completeManager(s, in.target.scope)
	if err != nil {
		return nil, err
	}
	if twin := in.target.sibling("instanceGroups", s.Name); c.lookup(twin) != nil && c.lookup(in.target.named(s.Name)) == nil {
		return nil, alreadyExists(twin)
	}
	return c.create(in, s, nil, func(res *resource) {
		g := c.newManager(res, template, b)
		c.resize(g, g.target)
	})
}

func (c *Cloud) findManager(r ref) (*manager, *apiError) {
	if g := c.managers[r]; g != nil {
		return g, nil
	}
	return nil, notFound(r)
}

// managerRequest decodes the body of a write to a group that can take one.
func managerRequest[T any](c *Cloud, in *call) (*T, *manager, *apiError) {
	req, err := decode[T](in)
	if err == nil {
		_, err = c.findReady(in.target)
	}
	return req, c.managers[in.target], err
}

// changeManager runs a write to a managed group. plan validates the request and
// returns its effect. plan runs when the write is accepted and again when it
// ends, because a group accepts several writes at once and applies them in
// order.
func (c *Cloud) changeManager(in *call, g *manager, plan func() (apply func(), _ *apiError)) (any, *apiError) {
	if _, err := plan(); err != nil {
		return nil, err
	}
	return c.startComputeOperation(in, computeTask{target: g.ref, finish: func() *apiError {
		if g.deleting {
			return notReady(g.ref)
		}
		apply, err := plan()
		if err == nil {
			apply()
			c.reconcileManager(g)
		}
		return err
	}})
}

func (g *manager) checkSameNetwork(b *machineSpec) *apiError {
	if b.subnets[0] != g.machineSpec.subnets[0] {
		return invalid("resource.instanceTemplate", b.subnets[0].link(), "The new template must use the same network and subnetwork as the group.")
	}
	return nil
}

func (c *Cloud) patchManager(in *call) (any, *apiError) {
	sent, g, err := managerRequest[compute.InstanceGroupManager](c, in)
	if err != nil {
		return nil, err
	}
	return c.changeManager(in, g, func() (func(), *apiError) {
		s, err := patched[compute.InstanceGroupManager](in, g.resource)
		if err != nil {
			return nil, err
		}
		if err := checkFingerprint(s.Fingerprint, g.spec.Fingerprint); err != nil {
			return nil, err
		}
		if sent.InstanceTemplate != "" && len(sent.Versions) == 0 {
			s.Versions = nil
		}
		template, b, err := c.completeManager(s, g.scope)
		if err != nil {
			return nil, err
		}
		return func() {
			resized := s.TargetSize != g.spec.TargetSize
			c.rewrite(g.resource, s)
			g.spec = s
			c.useTemplate(g, template, b)
			if resized {
				c.resize(g, int(s.TargetSize))
			}
		}, g.checkSameNetwork(b)
	})
}

func (c *Cloud) setInstanceTemplate(in *call) (any, *apiError) {
	req, g, err := managerRequest[compute.InstanceGroupManagersSetInstanceTemplateRequest](c, in)
	if err != nil {
		return nil, err
	}
	return c.changeManager(in, g, func() (func(), *apiError) {
		template, b, err := c.resolveTemplate(req.InstanceTemplate, g.scope)
		if err != nil {
			return nil, err
		}
		return func() {
			g.spec.Versions[0].Name = ""
			c.useTemplate(g, template, b)
		}, g.checkSameNetwork(b)
	})
}

func (c *Cloud) resizeManager(in *call) (any, *apiError) {
	_, g, err := managerRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	size, parseErr := strconv.Atoi(in.Query.Get("size"))
	if parseErr != nil {
		return nil, required("size")
	}
	return c.changeManager(in, g, func() (func(), *apiError) { return func() { c.resize(g, size) }, checkSize(g.spec, size) })
}

func (c *Cloud) checkManagerUnused(g *manager) *apiError {
	for _, user := range c.usersOf(g.group.ref) {
		if user != g.ref {
			return inUse(g.ref, user)
		}
	}
	return nil
}

// beginDeleteManager deletes a group's members, and the group after the last of them.
func (c *Cloud) beginDeleteManager(g *manager) {
	g.deleting = true
	g.unready = true
	g.group.unready = true
	c.resize(g, 0)
}

func (c *Cloud) deleteManager(in *call) (any, *apiError) {
	_, g, err := managerRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	if err := c.checkManagerUnused(g); err != nil {
		return nil, err
	}
	if len(g.members) == 0 {
		return c.startComputeOperation(in, computeTask{
			target: g.ref,
			begin: func() *apiError {
				g.deleting = true
				g.unready = true
				g.group.unready = true
				return nil
			},
			finish: func() *apiError { c.beginDeleteManager(g); return nil },
		})
	}
	d := c.config.Delays
	return c.startComputeOperation(in, computeTask{target: g.ref, takes: 2*d.Operation + d.Shutdown, begin: func() *apiError {
		c.beginDeleteManager(g)
		return nil
	}})
}
