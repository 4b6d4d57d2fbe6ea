package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

type loadBalancers struct{ *Provider }

// balancerView is a load balancer as one read found it.
type balancerView struct {
	*Provider
	name, stem string
	request    provider.ReadRequest
	// main is nil if the load balancer does not exist, though other parts may.
	main   *compute.BackendService
	record balancerRecord
	parts
	// machines are those in each of its endpoint groups, and in each instance group that it has as a backend.
	machines map[gcp.Resource][]provider.BackendStatus
	// health is what the checks have found. Only a whole read has it.
	health map[probed]provider.Health
	// diverted are the forwarding rules with its mark that someone has pointed at another service.
	diverted []*compute.ForwardingRule
	// underWay are the operations on its regional parts, whoever began them.
	underWay []*compute.Operation
	observed *provider.LoadBalancer

	// listed is all that the lists held, and partial says that some are from an earlier read.
	listed  parts
	partial bool
	// stale holds the kinds that the writes offered so far would change.
	stale kinds
	// groupTemplates holds the properties of each backend group's template, by the group's name, until the next whole read.
	groupTemplates map[string]*compute.InstanceProperties
}

func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }

func (d loadBalancers) Read(ctx context.Context, req provider.ReadRequest) (provider.LoadBalancerView, error) {
	return d.readBalancer(ctx, req, &balancerView{}, allKinds)
}

// Refresh reads only what the last step changed, unless that step may have been the last.
func (v *balancerView) Refresh(ctx context.Context) (provider.LoadBalancerView, error) {
	return v.readBalancer(ctx, v.request, v, cmp.Or(v.stale, allKinds))
}

func (p *Provider) readBalancer(ctx context.Context, req provider.ReadRequest, last *balancerView, read kinds) (_ provider.LoadBalancerView, err error) {
	partial := read != allKinds
	if req.BackendsOnly {
		read &= backendKinds
	}
	// A part shows from the moment that its creation begins until its deletion
	// ends, so only the operations tell that it is in place. They are read first.
	var ops []*compute.Operation
	if read == allKinds {
		if ops, err = p.unfinished(ctx, ""); err != nil {
			return nil, err
		}
	}
	owner, all, err := p.readPartsOf(ctx, req, last.listed, read)
	if err != nil {
		return nil, err
	}
	v, err := p.newBalancerView(owner, req.Name, all, ops)
	if err != nil {
		return nil, err
	}
	v.request = req
	v.listed = all
	v.partial = partial
	v.machines = last.machines
	v.groupTemplates = last.groupTemplates
	if !partial {
		v.groupTemplates = map[string]*compute.InstanceProperties{}
	}
	if read&(kindEndpointGroups|kindMachines) != 0 {
		if err := v.readMachines(ctx, req.BackendsOnly); err != nil {
			return nil, err
		}
	}
	if read == allKinds {
		if err := v.readHealth(ctx); err != nil {
			return nil, err
		}
	}
	v.observe()
	return v, nil
}

// readPartsOf lists again some kinds of one load balancer's parts, and says who owns it.
func (p *Provider) readPartsOf(ctx context.Context, req provider.ReadRequest, all parts, read kinds) (owner string, _ parts, err error) {
	if read&kindServices != 0 {
		if all.services, err = p.listServices(ctx, p.selector(req.Owner, req.Name)); err != nil {
			return "", all, err
		}
	}
	owner = cmp.Or(ownerOf(all.services, req.Name), req.Owner)
	if owner != req.Owner {
		if all.services, err = p.listServices(ctx, p.selector(owner, req.Name)); err != nil {
			return "", all, err
		}
	}
	all, err = p.readParts(ctx, p.selector(owner, req.Name), all, read)
	return owner, all, err
}

// ownerOf returns the owner of the load balancer of that name among the services.
func ownerOf(services []*compute.BackendService, name string) string {
	for _, s := range services {
		if m := markOf(s.Description); s.Name == name && m.LoadBalancer == name {
			return m.Owner
		}
	}
	return ""
}

func (d loadBalancers) List(ctx context.Context, req provider.ListRequest) ([]provider.LoadBalancer, error) {
	services, err := d.listServices(ctx, "")
	if err != nil {
		return nil, err
	}
	mains := keep(services, func(s *compute.BackendService) bool { return isListed(s, req) })
	if req.NodeGroup != "" || len(mains) == 0 {
		return d.naming(req.NodeGroup, mains)
	}
	var found []provider.LoadBalancer
	all, err := d.readParts(ctx, "", parts{services: services}, allKinds)
	if err != nil {
		return nil, err
	}
	for _, s := range mains {
		v, err := d.newBalancerView(cmp.Or(markOf(s.Description).Owner, req.Owner), s.Name, all, nil)
		if err != nil {
			return nil, err
		}
		if err := v.readMachines(ctx, false); err != nil {
			return nil, err
		}
		if err := v.readHealth(ctx); err != nil {
			return nil, err
		}
		v.observe()
		found = append(found, *v.observed)
	}
	return found, nil
}

// naming returns the marks and names of the load balancers that have a node group as a backend.
func (d loadBalancers) naming(group string, mains []*compute.BackendService) (found []provider.LoadBalancer, _ error) {
	for _, s := range mains {
		if markOf(s.Description).Owner == "" {
			continue
		}
		// Only what every format has is read, so that a newer or damaged record holds up no group but its own.
		var record struct {
			mark
			NodeGroups []string `json:"nodeGroups"`
		}
		if err := json.Unmarshal([]byte(s.Description), &record); err != nil {
			return nil, errDamaged(d.regional(ofServices, s.Name), err)
		}
		if slices.Contains(record.NodeGroups, group) {
			found = append(found, provider.LoadBalancer{Marks: record.Marks, Spec: provider.LoadBalancerSpec{Name: s.Name}})
		}
	}
	return found, nil
}

// isListed reports whether s is the main service of a load balancer that the request asks for.
func isListed(s *compute.BackendService, req provider.ListRequest) bool {
	m := markOf(s.Description)
	if m.Owner == "" {
		passthrough := s.LoadBalancingScheme == schemeInternal || s.LoadBalancingScheme == schemeExternal
		return req.IncludeUnowned && passthrough
	}
	visible := m.Owner == req.Owner || (req.IncludeUnowned && m.Format <= newestFormat)
	return visible && m.LoadBalancer == s.Name
}

// newBalancerView picks one load balancer's parts out of all that were read.
func (p *Provider) newBalancerView(owner, name string, all parts, ops []*compute.Operation) (*balancerView, error) {
	v := &balancerView{Provider: p, name: name, stem: p.stem(provider.KindLoadBalancer, owner, name)}
	if i := slices.IndexFunc(all.services, func(s *compute.BackendService) bool { return s.Name == name }); i >= 0 {
		v.main = all.services[i]
	}
	if ownerOf(all.services, name) != "" {
		var err error
		if v.record, err = readBalancerRecord(p.regional(ofServices, name), v.main.Description); err != nil {
			return nil, err
		}
	}
	// An outage matters only in the zones where the load balancer has backends.
	if slices.ContainsFunc(groupsOf(v.main), func(g gcp.Resource) bool { return slices.Contains(all.unreachable, g.Zone) }) {
		return nil, all.unreachable.err()
	}
	v.parts = all.of(owner, name, v.stem)
	v.diverted = keep(v.rules, v.leadsElsewhere)
	v.rules = slices.DeleteFunc(v.rules, v.leadsElsewhere)
	if v.main != nil && v.record.Owner == "" {
		v.services = append(v.services, v.main)
	}
	if v.main != nil {
		v.addAdoptedRules(all.rules)
	}
	v.underWay = keep(ops, v.isUnderWay)
	return v, nil
}

// leadsElsewhere reports whether a forwarding rule now serves something else, and so must not be changed or deleted.
func (v *balancerView) leadsElsewhere(rule *compute.ForwardingRule) bool {
	service := gcp.Linked(rule.BackendService).Name
	return service != v.name && !strings.HasPrefix(service, v.stem)
}

// addAdoptedRules adds the unmarked forwarding rules that lead to the main service.
// A load balancer with no owner has no record, so its network is taken from them.
func (v *balancerView) addAdoptedRules(rules []*compute.ForwardingRule) {
	for _, rule := range rules {
		adoptable := v.record.Owner == "" || slices.Contains(v.record.Adopted, rule.Name)
		if adoptable && markOf(rule.Description).Owner == "" && gcp.Linked(rule.BackendService).Name == v.name {
			v.rules = append(v.rules, rule)
		}
	}
	if v.record.Owner == "" && len(v.rules) > 0 {
		rule := v.rules[0]
		v.record.Network = v.shorten(rule.Network)
		v.record.Subnet = v.shorten(rule.Subnetwork)
		v.record.IPv6 = gcp.IP(rule.IPAddress).Is6()
	}
}

// isUnderWay reports whether op is an unfinished operation on one of the load balancer's parts.
func (v *balancerView) isUnderWay(op *compute.Operation) bool {
	r := gcp.Linked(op.TargetLink)
	onMain := r.Name == v.name && r.Collection == ofServices
	return op.Status != "DONE" && (onMain || strings.HasPrefix(r.Name, v.stem))
}

func (v *balancerView) service(name string) *compute.BackendService {
	return find(v.services, func(s *compute.BackendService) bool { return s.Name == name })
}
