package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

const (
	// maxPods is the kubelet's default.
	maxPods = 110

	// GKE labels its Nodes with these.
	labelNodePool = "cloud.google.com/gke-nodepool"
	labelSpot     = "cloud.google.com/gke-spot"
)

func (s *Server) template(ctx context.Context, r *wire.GroupRequest) (*wire.TemplateReply, error) {
	_, e, err := s.lookup(ctx, r.Id)
	if err != nil {
		return nil, err
	}
	node, err := s.nextNode(ctx, e)
	if err != nil {
		return nil, statusOf(err)
	}
	data, err := node.Marshal()
	return &wire.TemplateReply{LegacyNode: data, Node: data}, statusOf(err)
}

// nextNode returns the Node that an entry's next member will register. With a
// fallback, it has only what the member will have whichever choice it takes.
func (s *Server) nextNode(ctx context.Context, e *entry) (*corev1.Node, error) {
	spec := e.offer.Spec
	where, err := s.catalog.location(ctx, e)
	if err != nil {
		return nil, err
	}
	var (
		node    *corev1.Node
		missing error
	)
	for choice, template := range spec.Choices() {
		machine, err := s.catalog.machineType(ctx, template.MachineType, e.zone)
		if errors.Is(err, provider.ErrNotFound) {
			// No member can take a choice that the zone lacks.
			missing = err
			continue
		}
		if err != nil {
			return nil, err
		}
		candidate := s.nodeOf(e, template, machine, where)
		if seen, ok := s.sampleFor(choiceKey{spec.Name, choice}, template); ok {
			seen.amend(candidate)
		}
		maps.Copy(candidate.Labels, template.NodeLabels)
		if node == nil {
			node = candidate
		} else {
			narrow(node, candidate)
		}
	}
	if node == nil {
		return nil, missing
	}
	if s.config.EditTemplate != nil {
		s.config.EditTemplate(*spec.DeepCopy(), node)
	}
	return node, nil
}

// nodeOf works out the Node of one choice from the cloud's catalog.
func (s *Server) nodeOf(e *entry, t provider.Template, machine *provider.MachineType, where provider.Zone) *corev1.Node {
	name := provider.Name("template", e.id)
	labels := nodelabels.Machine{Type: machine.Name, Zone: where.Name, Region: where.Region, Architecture: machine.Architecture}.Labels()
	labels[corev1.LabelHostname] = name
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU:    count(machine.CPUs),
				corev1.ResourceMemory: *resource.NewQuantity(int64(machine.MemoryMiB)<<20, resource.BinarySI),
				corev1.ResourcePods:   count(maxPods),
			},
		},
	}
	if disk := cmp.Or(t.DiskGB, machine.DiskGB); disk > 0 {
		node.Status.Capacity[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(disk)<<30, resource.BinarySI)
	}
	if s.cloud == "gke" {
		labels[labelNodePool] = e.offer.Spec.Name
		if t.Spot {
			labels[labelSpot] = "true"
		}
	}
	s.addAccelerators(node, t, machine)
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	for _, taint := range t.Taints {
		setTaint(node, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	node.Status.Allocatable = allocatable(node.Status.Capacity, s.config.Reserved)
	return node
}

// narrow changes node so that a Pod which fits on it also fits on other.
func narrow(node, other *corev1.Node) {
	maps.DeleteFunc(node.Labels, func(key, value string) bool {
		otherValue, ok := other.Labels[key]
		return !ok || otherValue != value
	})
	for _, taint := range other.Spec.Taints {
		setTaint(node, taint)
	}
	node.Status.Capacity = least(node.Status.Capacity, other.Status.Capacity)
	node.Status.Allocatable = least(node.Status.Allocatable, other.Status.Allocatable)
}

// least returns the resources that both lists have, in the smaller amounts.
func least(a, b corev1.ResourceList) corev1.ResourceList {
	both := corev1.ResourceList{}
	for name, inA := range a {
		if inB, ok := b[name]; ok {
			both[name] = slices.MinFunc([]resource.Quantity{inA, inB}, func(x, y resource.Quantity) int { return x.Cmp(y) })
		}
	}
	return both
}

func setTaint(node *corev1.Node, taint corev1.Taint) {
	others := slices.DeleteFunc(node.Spec.Taints, func(other corev1.Taint) bool { return taint.MatchTaint(&other) })
	node.Spec.Taints = append(others, taint)
}

func allocatable(capacity, reserved corev1.ResourceList) corev1.ResourceList {
	left := capacity.DeepCopy()
	for name, quantity := range left {
		quantity.Sub(reserved[name])
		if quantity.Sign() < 0 {
			quantity.Set(0)
		}
		left[name] = quantity
	}
	return left
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }
