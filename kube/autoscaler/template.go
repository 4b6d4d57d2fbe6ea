package autoscaler

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	machine, err := s.catalog.machineType(ctx, e)
	if err != nil {
		return nil, statusOf(err)
	}
	where, err := s.catalog.location(ctx, e)
	if err != nil {
		return nil, statusOf(err)
	}
	data, err := s.nextNode(e, machine, where).Marshal()
	return &wire.TemplateReply{LegacyNode: data, Node: data}, statusOf(err)
}

// nextNode returns the Node that an entry's next member will register.
func (s *Server) nextNode(e *entry, machine *provider.MachineType, where provider.Zone) *corev1.Node {
	spec := e.offer.Spec
	name := provider.Name("template", e.id)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname:           name,
			corev1.LabelOSStable:           "linux",
			corev1.LabelArchStable:         cmp.Or(machine.Architecture, "amd64"),
			corev1.LabelInstanceTypeStable: machine.Name,
			corev1.LabelTopologyZone:       where.Name,
			corev1.LabelTopologyRegion:     where.Region,
		}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU:    count(machine.CPUs),
				corev1.ResourceMemory: *resource.NewQuantity(int64(machine.MemoryMiB)<<20, resource.BinarySI),
				corev1.ResourcePods:   count(maxPods),
			},
		},
	}
	if disk := cmp.Or(spec.Template.DiskGB, machine.DiskGB); disk > 0 {
		node.Status.Capacity[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(disk)<<30, resource.BinarySI)
	}
	if s.cloud == "gke" {
		node.Labels[labelNodePool] = spec.Name
		if spec.Template.Spot {
			node.Labels[labelSpot] = "true"
		}
	}
	s.addAccelerators(node, spec.Template, machine)
	maps.DeleteFunc(node.Labels, func(_, value string) bool { return value == "" })

	maps.Copy(node.Labels, spec.Template.NodeLabels)
	for _, t := range spec.Template.Taints {
		taint := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(other corev1.Taint) bool { return taint.MatchTaint(&other) }), taint)
	}
	node.Status.Allocatable = allocatable(node.Status.Capacity, s.config.Reserved)
	if s.config.EditTemplate != nil {
		s.config.EditTemplate(*spec.DeepCopy(), node)
	}
	return node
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
