package gketest

import (
	"cmp"
	"encoding/json"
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
	spec      *compute.InstanceGroupManager
	group     *group
	template  ref
	blueprint *blueprint
	target    int
	members   map[string]*member
	sorted    []*member // nil when stale
	actions   map[string]int
	errors    []*compute.InstanceManagedByIgmError
	// roll is set while the group replaces outdated members by itself.
	roll *pace
	// surgeShows puts a roll's extra members in targetSize, as GKE's upgrades do.
	surgeShows bool
	deleting   bool
}

func (g *manager) inOrder() []*member {
	if g.sorted == nil {
		g.sorted = slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return strings.Compare(a.name, b.name) })
	}
	return g.sorted
}

func (g *manager) staying() []*member {
	return slices.DeleteFunc(slices.Clone(g.inOrder()), (*member).leaving)
}

func (g *manager) stable() bool { return g.actions["NONE"] == len(g.members) }

func (g *manager) upToDate() bool {
	return !slices.ContainsFunc(g.inOrder(), func(m *member) bool { return m.template != g.template })
}

func (g *manager) describe() {
	s := g.spec
	s.TargetSize = int64(g.target)
	s.ForceSendFields = []string{"TargetSize"}
	if g.surgeShows {
		s.TargetSize = int64(max(g.target, len(g.members)-g.actions["DELETING"]))
	}
	s.InstanceTemplate, s.InstanceGroup = g.template.link(), g.group.link()
	s.Versions[0].InstanceTemplate, s.Versions[0].TargetSize = s.InstanceTemplate, &compute.FixedOrPercent{Calculated: s.TargetSize}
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

// edited marks a change to what the group's fingerprint covers.
func (c *Cloud) edited(g *manager) {
	g.spec.Fingerprint = c.fingerprint()
	g.touch()
}

// draftManager checks a group's settings, fills in their defaults and resolves
// its template, which versions overrides.
func (c *Cloud) draftManager(s *compute.InstanceGroupManager, zoneScope string) (ref, *blueprint, *apiError) {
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
	return c.draftTemplate(s.Versions[0].InstanceTemplate, zoneScope)
}

func (c *Cloud) draftTemplate(link, zoneScope string) (ref, *blueprint, *apiError) {
	t, err := c.follow("resource.instanceTemplate", link, "instanceTemplates")
	if err != nil {
		return ref{}, nil, err
	}
	b, err := c.draft("resource.instanceTemplate", fromTemplate(t.body.(*compute.InstanceTemplate).Properties, zoneScope), zoneScope)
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

// manage turns a stored resource into a manager with no members, and makes its
// instance group.
func (c *Cloud) manage(res *resource, template ref, b *blueprint) *manager {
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

func (c *Cloud) useTemplate(g *manager, template ref, b *blueprint) {
	g.template = template
	g.blueprint = b
	g.roll = nil
	if p := g.spec.UpdatePolicy; p.Type == "PROACTIVE" {
		g.roll = &pace{int(p.MaxSurge.Calculated), int(p.MaxUnavailable.Calculated)}
	}
	c.setUses(g.resource, template, g.group.ref)
	for _, m := range g.members {
		m.changed()
	}
	c.edited(g)
}

func (c *Cloud) insertManager(in *call) (any, *apiError) {
	s, err := decode[compute.InstanceGroupManager](in)
	if err != nil {
		return nil, err
	}
	if sent, _ := decode[struct{ TargetSize *int }](in); sent.TargetSize == nil {
		return nil, required("resource.targetSize")
	}
	template, b, err := c.draftManager(s, in.target.scope)
	if err != nil {
		return nil, err
	}
	if twin := in.target.sibling("instanceGroups", s.Name); c.lookup(twin) != nil && c.lookup(in.target.named(s.Name)) == nil {
		return nil, alreadyExists(twin)
	}
	return c.create(in, s, nil, func(res *resource) {
		g := c.manage(res, template, b)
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

// change runs a write to a group. plan checks the request and returns its
// effect. It runs on acceptance and again at the end, for a group takes several
// writes at once and applies them in order.
func (c *Cloud) change(in *call, g *manager, plan func() (apply func(), _ *apiError)) (any, *apiError) {
	if _, err := plan(); err != nil {
		return nil, err
	}
	return c.operate(in, work{target: g.ref, finish: func() *apiError {
		if g.deleting {
			return notReady(g.ref)
		}
		apply, err := plan()
		if err == nil {
			apply()
			c.settle(g)
		}
		return err
	}})
}

func (g *manager) checkSameNetwork(b *blueprint) *apiError {
	if b.subnets[0] != g.blueprint.subnets[0] {
		return invalid("resource.instanceTemplate", b.subnets[0].link(), "The new template must use the same network and subnetwork as the group.")
	}
	return nil
}

func (c *Cloud) patchManager(in *call) (any, *apiError) {
	sent, g, err := managerRequest[compute.InstanceGroupManager](c, in)
	if err != nil {
		return nil, err
	}
	return c.change(in, g, func() (func(), *apiError) {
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
		template, b, err := c.draftManager(s, g.scope)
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
	return c.change(in, g, func() (func(), *apiError) {
		template, b, err := c.draftTemplate(req.InstanceTemplate, g.scope)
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
	return c.change(in, g, func() (func(), *apiError) { return func() { c.resize(g, size) }, checkSize(g.spec, size) })
}

func (c *Cloud) createInstances(in *call) (any, *apiError) {
	req, g, err := managerRequest[compute.InstanceGroupManagersCreateInstancesRequest](c, in)
	if err != nil {
		return nil, err
	}
	if n := len(req.Instances); n == 0 || n > maxPerCall {
		return nil, invalid("resource.instances", n, "Must hold between 1 and 1000 instances.")
	}
	return c.change(in, g, func() (func(), *apiError) {
		seen := map[string]bool{}
		for _, config := range req.Instances {
			if err := checkName("resource.instances.name", config.Name); err != nil {
				return nil, err
			}
			if r := g.sibling("instances", config.Name); seen[r.name] || g.members[r.name] != nil || c.vms[r] != nil {
				return nil, alreadyExists(r)
			}
			seen[config.Name] = true
		}
		return func() {
			for _, config := range req.Instances {
				config.Status, config.Fingerprint = "EFFECTIVE", c.fingerprint()
				c.addMember(g, config.Name).config = config
			}
			g.target += len(req.Instances)
			c.edited(g)
		}, checkSize(g.spec, g.target+len(req.Instances))
	})
}

// onMembers runs a write that names members.
func (c *Cloud) onMembers(in *call, act func(*member)) (any, *apiError) {
	req, g, err := managerRequest[compute.InstanceGroupManagersDeleteInstancesRequest](c, in)
	if err != nil {
		return nil, err
	}
	if n := len(req.Instances); n == 0 || n > maxPerCall {
		return nil, invalid("resource.instances", n, "Must hold between 1 and 1000 instances.")
	}
	return c.change(in, g, func() (func(), *apiError) {
		var chosen []*member
		for i, link := range req.Instances {
			field := fmt.Sprintf("resource.instances[%d]", i)
			r, err := parseLink(field, link, "instances")
			m := g.members[r.name]
			switch {
			case err != nil:
				return nil, err
			case r.scope != g.scope:
				return nil, invalid(field, link, "The instance must be in the group's zone.")
			case m != nil && !m.leaving():
				chosen = append(chosen, m)
			case !req.SkipInstancesOnValidationError:
				return nil, invalid(field, link, "The instance is not a member of "+g.name+", or is already being deleted.")
			}
		}
		return func() {
			for _, m := range chosen {
				if !m.leaving() && g.members[m.name] == m {
					act(m)
				}
			}
		}, nil
	})
}

func (c *Cloud) shrinkByOne(g *manager) {
	g.target = max(g.target-1, 0)
	c.edited(g)
}

func (c *Cloud) deleteInstances(in *call) (any, *apiError) {
	return c.onMembers(in, func(m *member) {
		c.shrinkByOne(m.manager)
		c.retire(m)
	})
}

func (c *Cloud) abandonInstances(in *call) (any, *apiError) {
	return c.onMembers(in, func(m *member) {
		if m.vm != nil {
			m.manager.group.remove(m.vm)
			m.vm.member = nil
		}
		c.shrinkByOne(m.manager)
		c.drop(m)
	})
}

func (c *Cloud) recreateInstances(in *call) (any, *apiError) { return c.onMembers(in, c.recreate) }

func (c *Cloud) checkManagerUnused(g *manager) *apiError {
	for _, user := range c.usersOf(g.group.ref) {
		if user != g.ref {
			return inUse(g.ref, user)
		}
	}
	return nil
}

// dissolve deletes a group's members, and the group after the last of them.
func (c *Cloud) dissolve(g *manager) {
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
		return c.operate(in, work{
			target: g.ref,
			begin: func() *apiError {
				g.deleting = true
				g.unready = true
				g.group.unready = true
				return nil
			},
			finish: func() *apiError { c.dissolve(g); return nil },
		})
	}
	d := c.config.Delays
	return c.operate(in, work{target: g.ref, takes: 2*d.Operation + d.Shutdown, begin: func() *apiError {
		c.dissolve(g)
		return nil
	}})
}

func (c *Cloud) listManagedInstances(in *call) (any, *apiError) {
	g, err := c.findManager(in.target)
	if err != nil {
		return nil, err
	}
	items := make([]*resource, len(g.members))
	next := ""
	for i, m := range g.inOrder() {
		items[i] = &m.listed
	}
	// A pageless group ignores filter, maxResults and pageToken.
	if g.spec.ListManagedInstancesResults == "PAGINATED" {
		if items, next, err = c.selectPage(in, items, func(r *resource) string { return r.name }); err != nil {
			return nil, err
		}
	}
	b := []byte{'{'}
	if len(items) > 0 {
		b = appendItems(append(b, `"managedInstances":`...), items)
	}
	if next != "" {
		b = append(b, `,"nextPageToken":"`+next+`"`...)
	}
	return json.RawMessage(append(b, '}')), nil
}

func (c *Cloud) listErrors(in *call) (any, *apiError) {
	g, err := c.findManager(in.target)
	if err != nil {
		return nil, err
	}
	key := func(e *compute.InstanceManagedByIgmError) string {
		return e.Timestamp + e.InstanceActionDetails.Instance
	}
	sorted := slices.SortedFunc(slices.Values(g.errors), func(a, b *compute.InstanceManagedByIgmError) int { return strings.Compare(key(a), key(b)) })
	items, next, err := page(c, in, sorted, key, nil)
	return &compute.InstanceGroupManagersListErrorsResponse{Items: items, NextPageToken: next}, err
}

func (c *Cloud) listPerInstanceConfigs(in *call) (any, *apiError) {
	g, err := c.findManager(in.target)
	if err != nil {
		return nil, err
	}
	members, next, err := page(c, in, g.inOrder(), func(m *member) string { return m.name }, func(m *member) bool { return m.config != nil })
	out := &compute.InstanceGroupManagersListPerInstanceConfigsResp{NextPageToken: next}
	for _, m := range members {
		out.Items = append(out.Items, m.config)
	}
	return out, err
}
