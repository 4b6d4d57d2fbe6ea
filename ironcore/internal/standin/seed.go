package standin

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/ironcore/internal/api"
)

// Site returns what an installation's operator provides: classes and pools.
func Site() []api.Object {
	class := func(name, cpu, memory string) api.Object {
		return &api.MachineClass{
			ObjectMeta:   metav1.ObjectMeta{Name: name},
			Capabilities: corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)},
		}
	}
	pool := func(zone string) api.Object {
		room := *resource.NewQuantity(100_000, resource.DecimalSI)
		return &api.MachinePool{
			ObjectMeta: metav1.ObjectMeta{
				Name: "pool-" + zone, Labels: map[string]string{api.LabelZone: zone, api.LabelRegion: "region1"},
			},
			Spec: api.MachinePoolSpec{ProviderID: "standin://" + zone},
			Status: api.MachinePoolStatus{
				Allocatable: corev1.ResourceList{api.ClassResource("small"): room, api.ClassResource("medium"): room},
			},
		}
	}
	return []api.Object{
		class("small", "1", "2Gi"), class("medium", "2", "4Gi"), class("unschedulable", "1024", "16Ti"),
		pool("az1"), pool("az2"),
		&api.VolumeClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}},
		&api.VolumeClass{ObjectMeta: metav1.ObjectMeta{Name: fullVolumeClass}},
	}
}

// Tenant returns what a namespace needs before it can hold machines: networks and prefixes.
func Tenant(namespace string) []api.Object {
	meta := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }
	prefix := func(name string, family corev1.IPFamily, cidr string) api.Object {
		return &api.Prefix{ObjectMeta: meta(name), Spec: api.PrefixSpec{IPFamily: family, Prefix: cidr}}
	}
	return []api.Object{
		&api.Network{ObjectMeta: meta("private")},
		prefix("private-subnet", corev1.IPv4Protocol, "10.0.0.0/16"),
		prefix("private-v6", corev1.IPv6Protocol, "fd00::/64"),
		&api.Network{ObjectMeta: meta("storage")},
		prefix("storage-subnet", corev1.IPv4Protocol, "10.1.0.0/16"),
	}
}
