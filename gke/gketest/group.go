package gketest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

// maxEndpointsPerCall limits attachNetworkEndpoints and detachNetworkEndpoints.
const maxEndpointsPerCall = 500

// group is a set of machines that a backend service can use: an instance group
// or a network endpoint group.
type group struct {
	*resource
	vms map[string]*vm
	// subnet is nil for an instance group that has never had a member.
	subnet  *subnet
	managed bool
}

func (c *Cloud) newGroup(res *resource, s *subnet) *group {
	g := &group{resource: res, vms: map[string]*vm{}, subnet: s}
	c.groups[res.ref] = g
	res.refresh = func() {
		c.field(res.body, "size").SetInt(int64(len(g.vms)))
		if g.subnet != nil {
			c.field(res.body, "network").SetString(g.subnet.body.Network)
			c.field(res.body, "subnetwork").SetString(g.subnet.body.SelfLink)
		}
	}
	res.removed = func() {
		delete(c.groups, res.ref)
		for _, v := range g.vms {
			g.remove(v)
		}
	}
	return g
}

func (g *group) add(v *vm) {
	if v.groups == nil {
		v.groups = map[*group]bool{}
	}
	g.vms[v.name] = v
	v.groups[g] = true
	g.invalidate()
}

func (g *group) remove(v *vm) {
	delete(g.vms, v.name)
	delete(v.groups, g)
	g.invalidate()
}

func (g *group) inOrder() []*vm {
	return slices.SortedFunc(maps.Values(g.vms), func(a, b *vm) int { return strings.Compare(a.name, b.name) })
}

// addressOf returns the machine's address in the group's subnetwork, if it has one.
func (g *group) addressOf(v *vm) string {
	for _, nic := range v.instance.NetworkInterfaces {
		if nic.Subnetwork == g.subnet.body.SelfLink {
			return nic.NetworkIP
		}
	}
	return ""
}

func (c *Cloud) isLoadBalanced(g *group) bool {
	for user := range c.users[g.ref] {
		if user.collection == "backendServices" {
			return true
		}
	}
	return false
}

// checkOneGroup enforces that a machine is in at most one load-balanced instance
// group. also holds groups that are about to become load-balanced.
func (c *Cloud) checkOneGroup(v *vm, g *group, also []*group) *apiError {
	for other := range v.groups {
		if other == g || other.collection != "instanceGroups" {
			continue
		}
		if c.isLoadBalanced(other) || slices.Contains(also, other) {
			return refusal(http.StatusBadRequest, "instanceInMultipleLoadBalancedIgs", "INSTANCE_IN_MULTIPLE_LOAD_BALANCED_IGS",
				"Validation failed for instance '%s': instance may belong to at most one load-balanced instance group.", v.ref)
		}
	}
	return nil
}

func (c *Cloud) insertInstanceGroup(in *call) (any, *apiError) {
	body, err := decode[compute.InstanceGroup](in)
	if err != nil {
		return nil, err
	}
	if body.Network != "" {
		network, err := c.network("resource.network", body.Network)
		if err != nil {
			return nil, err
		}
		body.Network = network.link()
	}
	return c.create(in, body, nil, func(res *resource) { c.newGroup(res, nil) })
}

func (c *Cloud) insertEndpointGroup(in *call) (any, *apiError) {
	body, err := decode[compute.NetworkEndpointGroup](in)
	switch {
	case err != nil:
		return nil, err
	case body.NetworkEndpointType != "GCE_VM_IP":
		return nil, invalid("resource.networkEndpointType", body.NetworkEndpointType, "The emulator has only GCE_VM_IP groups.")
	case body.DefaultPort != 0:
		return nil, invalid("resource.defaultPort", body.DefaultPort, "A GCE_VM_IP group has no port.")
	case body.Subnetwork == "":
		return nil, required("resource.subnetwork")
	}
	s, err := c.subnetFor("resource", body.Network, body.Subnetwork, in.target.regionScope())
	if err != nil {
		return nil, err
	}
	return c.create(in, body, nil, func(res *resource) { c.newGroup(res, s) })
}

// groupRequest decodes the body of a write to a group that can take one.
func groupRequest[T any](c *Cloud, in *call) (*T, *group, *apiError) {
	req, err := decode[T](in)
	if err == nil {
		_, err = c.findReady(in.target)
	}
	g := c.groups[in.target]
	if err == nil && g.managed {
		err = invalid("instanceGroup", g.name, "The group is controlled by an instance group manager.")
	}
	return req, g, err
}

// changeMembership checks the named machines of the group's zone, and applies a change to
// those that are still there when the operation ends.
func (c *Cloud) changeMembership(in *call, g *group, names []string, check func(int, *vm) *apiError, apply func(*vm)) (any, *apiError) {
	if len(names) == 0 {
		return nil, required("resource.instances")
	}
	vms := make([]*vm, len(names))
	for i, name := range names {
		r := g.sibling("instances", name)
		vms[i] = c.vms[r]
		if vms[i] == nil {
			return nil, notFound(r)
		}
		if err := check(i, vms[i]); err != nil {
			return nil, err
		}
	}
	return c.startComputeOperation(in, computeTask{target: g.ref, finish: func() *apiError {
		if c.groups[g.ref] != g {
			return notFound(g.ref)
		}
		for _, v := range vms {
			if c.vms[v.ref] == v {
				apply(v)
			}
		}
		return nil
	}})
}

func instanceNames(g *group, instances []*compute.InstanceReference) (names []string, _ *apiError) {
	for i, instance := range instances {
		field := fmt.Sprintf("resource.instances[%d].instance", i)
		r, err := parseLink(field, instance.Instance, "instances")
		if err != nil {
			return nil, err
		}
		if r.scope != g.scope {
			return nil, invalid(field, instance.Instance, "The instance must be in the group's zone.")
		}
		names = append(names, r.name)
	}
	return names, nil
}

func (c *Cloud) addInstances(in *call) (any, *apiError) {
	req, g, err := groupRequest[compute.InstanceGroupsAddInstancesRequest](c, in)
	if err != nil {
		return nil, err
	}
	names, err := instanceNames(g, req.Instances)
	if err != nil {
		return nil, err
	}
	s := g.subnet
	return c.changeMembership(in, g, names, func(_ int, v *vm) *apiError {
		r, _ := parseLink("", v.instance.NetworkInterfaces[0].Subnetwork, "subnetworks") // The emulator wrote it.
		s = cmp.Or(s, c.subnets[r])
		switch {
		case v.groups[g]:
			return refusal(http.StatusBadRequest, "memberAlreadyExists", "", "The instance '%s' is already a member of '%s'", v.ref, g.ref)
		case s.ref != r:
			return refusal(http.StatusBadRequest, "wrongSubnetwork", "", "The instance '%s' is expected to be in the subnetwork '%s'", v.ref, s.ref)
		case c.isLoadBalanced(g):
			return c.checkOneGroup(v, g, nil)
		}
		return nil
	}, func(v *vm) {
		g.subnet = s
		g.add(v)
	})
}

func (c *Cloud) removeInstances(in *call) (any, *apiError) {
	req, g, err := groupRequest[compute.InstanceGroupsRemoveInstancesRequest](c, in)
	if err != nil {
		return nil, err
	}
	names, err := instanceNames(g, req.Instances)
	if err != nil {
		return nil, err
	}
	return c.changeMembership(in, g, names, func(_ int, v *vm) *apiError {
		if !v.groups[g] {
			return refusal(http.StatusBadRequest, "memberNotFound", "", "The instance '%s' is not a member of '%s'", v.ref, g.ref)
		}
		return nil
	}, g.remove)
}

func (c *Cloud) attachEndpoints(in *call) (any, *apiError) { return c.changeEndpoints(in, true) }
func (c *Cloud) detachEndpoints(in *call) (any, *apiError) { return c.changeEndpoints(in, false) }

func (c *Cloud) changeEndpoints(in *call, attach bool) (any, *apiError) {
	req, g, err := groupRequest[compute.NetworkEndpointGroupsAttachEndpointsRequest](c, in)
	if err != nil {
		return nil, err
	}
	if n := len(req.NetworkEndpoints); n > maxEndpointsPerCall {
		return nil, invalid("resource.networkEndpoints", n, "At most 500 endpoints are allowed in one request.")
	}
	var names []string
	for _, e := range req.NetworkEndpoints {
		names = append(names, path.Base(e.Instance))
	}
	apply := g.remove
	if attach {
		apply = g.add
	}
	return c.changeMembership(in, g, names, func(i int, v *vm) *apiError {
		e := req.NetworkEndpoints[i]
		field := fmt.Sprintf("resource.networkEndpoints[%d]", i)
		address := g.addressOf(v)
		switch {
		case e.Port != 0:
			return invalid(field+".port", e.Port, "A GCE_VM_IP endpoint has no port.")
		case address == "":
			return invalid(field+".instance", e.Instance, "The instance has no interface in the group's subnetwork.")
		case e.IpAddress != "" && e.IpAddress != address:
			return invalid(field+".ipAddress", e.IpAddress, "The address must be the primary one of the instance's interface.")
		case !attach && !v.groups[g]:
			return invalid(field, e.Instance, "The endpoint is not in the group.")
		}
		return nil
	}, apply)
}

func (c *Cloud) groupPage(in *call, keep func(*vm) bool) ([]*vm, string, *apiError) {
	g := c.groups[in.target]
	if g == nil {
		return nil, "", notFound(in.target)
	}
	return page(c, in, g.inOrder(), func(v *vm) string { return v.name }, keep)
}

func (c *Cloud) listGroupInstances(in *call) (any, *apiError) {
	req, err := decode[compute.InstanceGroupsListInstancesRequest](in)
	if err != nil {
		return nil, err
	}
	vms, next, err := c.groupPage(in, func(v *vm) bool { return req.InstanceState != "RUNNING" || v.instance.Status == "RUNNING" })
	out := &compute.InstanceGroupsListInstances{Kind: "compute#instanceGroupsListInstances", NextPageToken: next}
	for _, v := range vms {
		out.Items = append(out.Items, &compute.InstanceWithNamedPorts{Instance: v.link(), Status: v.instance.Status})
	}
	return out, err
}

func (c *Cloud) listEndpoints(in *call) (any, *apiError) {
	vms, next, err := c.groupPage(in, nil)
	out := &compute.NetworkEndpointGroupsListNetworkEndpoints{Kind: "compute#networkEndpointGroupsListNetworkEndpoints", NextPageToken: next}
	for _, v := range vms {
		out.Items = append(out.Items, &compute.NetworkEndpointWithHealthStatus{
			NetworkEndpoint: &compute.NetworkEndpoint{Instance: v.name, IpAddress: c.groups[in.target].addressOf(v)},
		})
	}
	return out, err
}
