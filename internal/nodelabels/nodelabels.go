// Package nodelabels says which labels a machine's Node gets. The
// cloud-controller-manager sets them on real Nodes, and the autoscaler's server
// on the Node that stands for a machine yet to be made. They must agree, or
// cluster-autoscaler misjudges which Pods a new machine could run.
package nodelabels

import (
	"cmp"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Machine is what the cloud says of a machine. An empty field gives no label.
type Machine struct {
	Type, Zone, Region string
	// Architecture is in Go's spelling. The default is amd64.
	Architecture string
}

// Cleaned returns m with the names as they are in labels.
func (m Machine) Cleaned() Machine {
	return Machine{Type: Value(m.Type), Zone: Value(m.Zone), Region: Value(m.Region), Architecture: cmp.Or(m.Architecture, "amd64")}
}

// Labels returns the well-known labels that Kubernetes makes of m, with their deprecated twins.
func (m Machine) Labels() map[string]string {
	m = m.Cleaned()
	labels := map[string]string{
		corev1.LabelOSStable:                "linux",
		"beta.kubernetes.io/os":             "linux",
		corev1.LabelArchStable:              m.Architecture,
		"beta.kubernetes.io/arch":           m.Architecture,
		corev1.LabelInstanceTypeStable:      m.Type,
		corev1.LabelInstanceType:            m.Type,
		corev1.LabelTopologyZone:            m.Zone,
		corev1.LabelFailureDomainBetaZone:   m.Zone,
		corev1.LabelTopologyRegion:          m.Region,
		corev1.LabelFailureDomainBetaRegion: m.Region,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

// Value makes a cloud's name fit in a label. A flavor called "2 vCPU, 4 GB"
// would otherwise leave its Nodes uninitialized for good.
func Value(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', r == '_', r == '.':
			return r
		}
		return '-'
	}, text)
	text = strings.TrimLeft(text, "-_.")
	return strings.TrimRight(text[:min(len(text), content.LabelValueMaxLength)], "-_.")
}
