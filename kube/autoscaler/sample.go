package autoscaler

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/provider"
)

// keepSamples is how long a group that has shrunk to nothing is known by the Nodes that it had.
const keepSamples = 7 * 24 * time.Hour

// choiceKey names a group's template, or one of its alternatives.
type choiceKey struct {
	group  string
	choice int
}

// sample is what the Nodes that run one template have in common. A cloud cannot
// tell what the kernel and the kubelet keep, or what is added in the cluster.
type sample struct {
	template              provider.Template
	capacity, allocatable corev1.ResourceList
	labels                map[string]string
	// zonal are the keys of the labels whose value is the Node's zone, such as a CSI driver's.
	zonal []string
}

// takeSamples looks at the Nodes of the groups that have just been listed.
func (s *Server) takeSamples(ctx context.Context, offers map[string]*offer) {
	if s.config.Nodes == nil {
		return
	}
	nodes, err := s.config.Nodes.List(labels.Everything())
	if err != nil {
		s.config.Logger.WarnContext(ctx, "cannot list the Nodes", "error", err)
		return
	}
	byID := make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		if node.Spec.ProviderID != "" && hasStarted(node) {
			byID[s.canonicalID(node.Spec.ProviderID)] = node
		}
	}
	for name, o := range offers {
		for choice, template := range o.Spec.Choices() {
			if nodes := nodesOf(o, choice, byID); len(nodes) > 0 {
				s.samples.Set(choiceKey{name, choice}, sampleOf(template, nodes))
			}
		}
	}
}

// sampleFor returns what is known of the Nodes of one of a group's choices, unless that has changed since.
func (s *Server) sampleFor(key choiceKey, template provider.Template) (*sample, bool) {
	found, ok := s.samples.Get(key)
	return found, ok && reflect.DeepEqual(found.template, template)
}

func hasStarted(node *corev1.Node) bool {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	uninitialized := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })
	return ready && !uninitialized && !node.Status.Allocatable.Memory().IsZero()
}

// nodesOf returns the Nodes of the members that run a choice as it is now.
func nodesOf(o *offer, choice int, byID map[string]*corev1.Node) (nodes []*corev1.Node) {
	for _, m := range o.Status.Members {
		node := cmp.Or(byID[m.ProviderID], byID[withoutZone(&m)])
		current := m.State == provider.StateRunning && !m.Outdated && m.Choice == choice
		if current && node != nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// sampleOf takes the resources of the oldest Node, whose device plugins have
// had the most time, and the labels that all the Nodes share.
func sampleOf(template provider.Template, nodes []*corev1.Node) *sample {
	oldest := slices.MinFunc(nodes, func(a, b *corev1.Node) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	found := &sample{
		template: template, labels: map[string]string{},
		capacity: oldest.Status.Capacity.DeepCopy(), allocatable: oldest.Status.Allocatable.DeepCopy(),
	}
	all := func(has func(*corev1.Node) bool) bool {
		return !slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return !has(n) })
	}
	for key, value := range oldest.Labels {
		isZone := func(n *corev1.Node) bool { return n.Labels[key] == n.Labels[corev1.LabelTopologyZone] }
		isSame := func(n *corev1.Node) bool {
			other, ok := n.Labels[key]
			return ok && other == value
		}
		switch {
		case value == oldest.Name || key == corev1.LabelHostname:
		case strings.Contains(key, "zone") && all(isZone):
			found.zonal = append(found.zonal, key)
		case all(isSame):
			found.labels[key] = value
		}
	}
	return found
}

// amend makes a Node that was worked out from the cloud's catalog more like the real ones.
func (p *sample) amend(node *corev1.Node) {
	maps.Copy(node.Labels, p.labels)
	if zone := node.Labels[corev1.LabelTopologyZone]; zone != "" {
		for _, key := range p.zonal {
			node.Labels[key] = zone
		}
	}
	node.Status.Capacity = withDevices(p.capacity, node.Status.Capacity)
	node.Status.Allocatable = withDevices(p.allocatable, node.Status.Allocatable)
}

// withDevices returns a real Node's resources, with the expected accelerators if their driver has yet to start.
func withDevices(seen, expected corev1.ResourceList) corev1.ResourceList {
	list := seen.DeepCopy()
	for _, name := range []corev1.ResourceName{resourceGPU, resourceTPU} {
		if quantity, ok := expected[name]; ok && list.Name(name, quantity.Format).IsZero() {
			list[name] = quantity
		}
	}
	return list
}
