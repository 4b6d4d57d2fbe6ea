package gketest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

func (c *Cloud) createInstances(in *call) (any, *apiError) {
	req, g, err := managerRequest[compute.InstanceGroupManagersCreateInstancesRequest](c, in)
	if err != nil {
		return nil, err
	}
	if n := len(req.Instances); n == 0 || n > maxPerCall {
		return nil, invalid("resource.instances", n, "Must hold between 1 and 1000 instances.")
	}
	return c.changeManager(in, g, func() (func(), *apiError) {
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
				config.Status = "EFFECTIVE"
				config.Fingerprint = c.fingerprint()
				c.addMember(g, config.Name).config = config
			}
			g.target += len(req.Instances)
			c.renewFingerprint(g)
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
	if g.wholeOnly {
		return nil, invalid("resource.instances", len(req.Instances), "The group can only be resized as a whole.")
	}
	return c.changeManager(in, g, func() (func(), *apiError) {
		var chosen []*member
		for i, text := range req.Instances {
			field := fmt.Sprintf("resource.instances[%d]", i)
			m, err := g.memberAt(field, text)
			switch {
			case err != nil:
				return nil, err
			case strings.Contains(text, "/") != strings.Contains(req.Instances[0], "/"):
				return nil, invalid(field, text, "URLs and names cannot be mixed.")
			case m != nil && !m.leaving():
				chosen = append(chosen, m)
			case !req.SkipInstancesOnValidationError:
				return nil, invalid(field, text, "The instance is not a member of "+g.name+", or is already being deleted.")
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

// memberAt returns the member that a URL refers to, or nil. A queued member has no URL, and goes by its name.
func (g *manager) memberAt(field, text string) (*member, *apiError) {
	if m := g.members[text]; m != nil && m.queued {
		return m, nil
	}
	r, err := parseLink(field, text, "instances")
	switch m := g.members[r.name]; {
	case err != nil:
		return nil, err
	case r.scope != g.scope:
		return nil, invalid(field, text, "The instance must be in the group's zone.")
	case m != nil && !m.queued:
		return m, nil
	}
	return nil, nil
}

func (c *Cloud) shrinkByOne(g *manager) {
	g.target = max(g.target-1, 0)
	c.renewFingerprint(g)
}

func (c *Cloud) deleteInstances(in *call) (any, *apiError) {
	return c.onMembers(in, func(m *member) {
		c.shrinkByOne(m.manager)
		c.beginDeleteMember(m)
	})
}

func (c *Cloud) abandonInstances(in *call) (any, *apiError) {
	return c.onMembers(in, func(m *member) {
		if m.vm != nil {
			m.manager.group.remove(m.vm)
			m.vm.member = nil
		}
		c.shrinkByOne(m.manager)
		c.removeMember(m)
	})
}

func (c *Cloud) recreateInstances(in *call) (any, *apiError) { return c.onMembers(in, c.recreate) }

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
