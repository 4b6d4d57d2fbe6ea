package gce

import (
	"cmp"
	"slices"
	"time"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// serviceSettings are what all of a load balancer's backend services have in common.
type serviceSettings struct {
	record balancerRecord
	groups []gcp.Resource
	// The rest is zero for a change of backends alone.
	front      frontend
	affinity   provider.SessionAffinity
	subsetting bool
}

func drainingOf(s *compute.BackendService) provider.Duration {
	if s.ConnectionDraining == nil {
		return 0
	}
	return provider.Duration(time.Duration(s.ConnectionDraining.DrainingTimeoutSec) * time.Second)
}

// drainingFor returns the connection draining to send to a service, which may be
// nil. It is nil unless the record has a drain, or the service got one from an earlier record.
func drainingFor(have *compute.BackendService, drain provider.Duration) *compute.ConnectionDraining {
	hadDrain := false
	if have != nil {
		note, _ := decode[partDescription](gcp.Resource{}, have.Description) // An adopted service has other text there.
		hadDrain = note.Drain > 0
	}
	if drain == 0 && !hadDrain {
		return nil
	}
	return &compute.ConnectionDraining{DrainingTimeoutSec: int64(time.Duration(drain) / time.Second), ForceSendFields: []string{"DrainingTimeoutSec"}}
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
	sameDraining := patch.ConnectionDraining == nil || drainingOf(patch) == drainingOf(have)
	sameTraffic := sameAffinity && sameProtocol && sameDraining && patch.Subsetting == nil
	return have.Description == patch.Description && sameTraffic
}

// setTraffic gives a service's body what the spec says of its listeners' traffic. have may be nil.
func (v *balancerView) setTraffic(body, have *compute.BackendService, s serviceSettings, l *serviceGroup) {
	body.HealthChecks = []string{v.regional(ofChecks, v.checkName(l.service)).URL()}
	body.SessionAffinity = map[provider.SessionAffinity]string{provider.SessionAffinityNone: "NONE", provider.SessionAffinityClientIP: affinityClientIP}[s.affinity]
	if s.affinity == "" && v.main != nil {
		body.SessionAffinity = v.main.SessionAffinity
	}
	// One service carries TCP and UDP alike. An adopted one keeps its protocol while that will do.
	if have == nil || slices.ContainsFunc(l.ports, func(p port) bool { return have.Protocol != string(p.protocol) }) {
		body.Protocol = "UNSPECIFIED"
	}
	switch {
	case s.subsetting == hasSubsetting(have):
	case s.subsetting:
		body.Subsetting = &compute.Subsetting{Policy: subsettingOn}
	default:
		body.Subsetting = &compute.Subsetting{Policy: subsettingOff}
	}
}

// serviceWrite creates or corrects one backend service. l is nil for a change of backends alone.
func (v *balancerView) serviceWrite(name string, s serviceSettings, l *serviceGroup) []provider.Write {
	r := v.regional(ofServices, name)
	have := v.service(name)
	body := &compute.BackendService{
		Description:        encode(partDescription{mark: s.record.mark, Drain: s.record.Drain}),
		ConnectionDraining: drainingFor(have, s.record.Drain), ForceSendFields: []string{"Backends"},
	}
	if name == v.name {
		body.Description = s.record.stored()
	}
	for _, group := range s.groups {
		backend := &compute.Backend{Group: group.URL(), BalancingMode: "CONNECTION"}
		if have != nil {
			backend = cmp.Or(find(have.Backends, func(b *compute.Backend) bool { return gcp.Linked(b.Group) == group }), backend)
		}
		body.Backends = append(body.Backends, backend)
	}
	if l != nil {
		v.setTraffic(body, have, s, l)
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
