package gce

import (
	"cmp"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// serviceSettings are what all of a load balancer's backend services have in common.
type serviceSettings struct {
	record balancerRecord
	groups []gcp.Resource
	// front and affinity are zero for a change of backends alone.
	front    frontend
	affinity provider.SessionAffinity
}

// hasSettings reports whether a service already has what a patch sets, apart from its backends.
func hasSettings(have, patch *compute.BackendService) bool {
	if len(patch.HealthChecks) > 0 {
		if len(have.HealthChecks) != 1 || gcp.Linked(have.HealthChecks[0]) != gcp.Linked(patch.HealthChecks[0]) {
			return false
		}
	}
	sameAffinity := patch.SessionAffinity == "" || patch.SessionAffinity == have.SessionAffinity
	sameProtocol := patch.Protocol == "" || patch.Protocol == have.Protocol
	return have.Description == patch.Description && sameAffinity && sameProtocol
}

// serviceWrite creates or corrects one backend service. l is nil for a change of backends alone.
func (v *balancerView) serviceWrite(name string, s serviceSettings, l *serviceGroup) []provider.Write {
	r := v.regional(ofServices, name)
	have := v.service(name)
	body := &compute.BackendService{Description: encode(partDescription{mark: s.record.mark}), ForceSendFields: []string{"Backends"}}
	if name == v.name {
		body.Description = encode(s.record)
	}
	for _, group := range s.groups {
		backend := &compute.Backend{Group: group.URL(), BalancingMode: "CONNECTION"}
		if have != nil {
			backend = cmp.Or(find(have.Backends, func(b *compute.Backend) bool { return gcp.Linked(b.Group) == group }), backend)
		}
		body.Backends = append(body.Backends, backend)
	}
	if l != nil {
		body.HealthChecks = []string{v.regional(ofChecks, v.checkName(name)).URL()}
		body.SessionAffinity = map[provider.SessionAffinity]string{provider.SessionAffinityNone: "NONE", provider.SessionAffinityClientIP: affinityClientIP}[s.affinity]
		if s.affinity == "" && v.main != nil {
			body.SessionAffinity = v.main.SessionAffinity
		}
		// One service carries TCP and UDP alike. An adopted one keeps its protocol while that will do.
		if have == nil || slices.ContainsFunc(l.ports, func(p port) bool { return have.Protocol != string(p.protocol) }) {
			body.Protocol = "UNSPECIFIED"
		}
	}
	if have == nil {
		body.Name = name
		body.LoadBalancingScheme = s.front.scheme
		if s.front.scheme == schemeInternal {
			body.Network = s.front.network.URL()
		}
		return []provider.Write{gcp.Write(v.api, "create "+describe(r), v.api.RegionBackendServices.Insert(v.project, v.region, body))}
	}
	if slices.Equal(groupsOf(have), s.groups) && hasSettings(have, body) {
		return nil
	}
	body.Fingerprint = have.Fingerprint
	return []provider.Write{gcp.Write(v.api, "update "+describe(r), v.api.RegionBackendServices.Patch(v.project, v.region, name, body))}
}
