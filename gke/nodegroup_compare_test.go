package gke

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestOverlayTemplateAllowsForWhatGKEFillsIn(t *testing.T) {
	type template = provider.Template
	slice := template{Placement: &provider.Placement{TPUTopology: "2x4", Policy: "generated"}}
	gpuTaint := template{Taints: []provider.Taint{{Key: "nvidia.com/gpu", Effect: provider.TaintNoSchedule}}}
	for name, tc := range map[string]struct{ have, spec, want template }{
		"an unset field keeps its value": {have: template{DiskGB: 100}, want: template{DiskGB: 100}},
		"a subnet given by its path":     {have: template{Subnet: "a"}, spec: template{Subnet: "regions/r/subnetworks/a"}, want: template{Subnet: "a"}},
		"another subnet":                 {have: template{Subnet: "a"}, spec: template{Subnet: "b"}, want: template{Subnet: "b"}},
		"any reservation is the default": {spec: template{Reservation: &provider.Reservation{Affinity: provider.ReservationAny}}},
		"a slice is compact":             {have: slice, spec: template{Placement: &provider.Placement{Compact: true}}, want: slice},
		"GKE's taints stay":              {have: gpuTaint, want: gpuTaint},
		"only GKE's labels stay": {
			have: template{NodeLabels: map[string]string{"cloud.google.com/gke-spot": "true", "team": "a"}},
			want: template{NodeLabels: map[string]string{"cloud.google.com/gke-spot": "true"}},
		},
	} {
		assert.Equal(t, tc.want, overlayTemplate(tc.have, tc.spec), name)
	}
}
