package standin

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster/muster/ironcore/internal/api"
)

const machineFinalizer = "machinepoollet.ironcore.dev/machine"

type placement struct{ pool, class string }

func (c *Controllers) trackPlacement(before, after api.Object) {
	if m, ok := before.(*api.Machine); ok {
		c.placed[placement{m.Spec.MachinePoolRef.Name, m.Spec.MachineClassRef.Name}]--
		if after == nil {
			c.wakeReaders(Key{Kind: api.KindMachinePool}) // There is room again.
		}
	}
	if m, ok := after.(*api.Machine); ok {
		c.placed[placement{m.Spec.MachinePoolRef.Name, m.Spec.MachineClassRef.Name}]++
	}
}

// machine takes a Machine one write further. Each write wakes it again.
func (c *Controllers) machine(m api.Machine) error {
	if m.DeletionTimestamp != nil {
		return c.destroy(&m)
	}
	if err := c.makeEphemerals(&m); err != nil {
		return err
	}
	switch {
	case m.Spec.MachinePoolRef.Name == "":
		return c.schedule(&m)
	case get[*api.MachinePool](c, m.Spec.MachinePoolRef.Name) == nil, m.Status.State == api.MachineTerminated:
		return nil
	case !slices.Contains(m.Finalizers, machineFinalizer):
		return c.addFinalizer(&m, machineFinalizer)
	}

	goal := api.MachineRunning
	duration := c.cfg.Boot
	if m.Spec.Power == api.PowerOff {
		goal = api.MachineShutdown
		duration = c.cfg.Shutdown
	}
	if m.Status.State == goal {
		delete(c.steps, m.UID)
		_, err := c.attachInterfaces(&m)
		return err
	}
	attached, err := c.attachInterfaces(&m)
	canBoot := attached && c.hasIgnition(&m) && c.hasVolumes(&m)
	if !canBoot || !c.hasLasted(&m, string(goal), duration) {
		return err
	}
	m.Status.State = goal
	return c.store.UpdateStatus(&m)
}

func (c *Controllers) destroy(m *api.Machine) error {
	switch {
	case !slices.Contains(m.Finalizers, machineFinalizer):
	case m.Status.State != api.MachineTerminating:
		m.Status.State = api.MachineTerminating
		return c.store.UpdateStatus(m)
	case c.hasLasted(m, "destroy", c.cfg.Shutdown):
		return c.removeFinalizer(m, machineFinalizer)
	}
	return nil
}

func (c *Controllers) makeEphemerals(m *api.Machine) error {
	for _, entry := range m.Spec.NetworkInterfaces {
		if name := entry.ObjectName(m.Name); entry.Ephemeral != nil && fits(name) && get[*api.NetworkInterface](c, name) == nil {
			template := entry.Ephemeral.Template
			template.Spec.MachineRef = api.UIDRef{Name: m.Name, UID: m.UID}
			nic := &api.NetworkInterface{ObjectMeta: ephemeral(m, name, template.Metadata.Labels), Spec: template.Spec}
			if err := c.store.Create(nic); err != nil {
				return err
			}
		}
	}
	for _, entry := range m.Spec.Volumes {
		if name := entry.ObjectName(m.Name); entry.Ephemeral != nil && get[*api.Volume](c, name) == nil {
			template := entry.Ephemeral.Template
			volume := &api.Volume{ObjectMeta: ephemeral(m, name, template.Metadata.Labels), Spec: template.Spec}
			if err := c.store.Create(volume); err != nil {
				return err
			}
		}
	}
	return nil
}

// schedule binds m to the pool with the most room. With none, m stays Pending and gets an Event.
func (c *Controllers) schedule(m *api.Machine) error {
	class := m.Spec.MachineClassRef.Name
	selector := labels.SelectorFromValidatedSet(m.Spec.MachinePoolSelector)
	best := ""
	most := 0
	for _, obj := range c.store.List(api.KindMachinePool, "") {
		pool := obj.(*api.MachinePool)
		allocatable := pool.Status.Allocatable[api.ClassResource(class)]
		room := int(allocatable.Value()) - c.placed[placement{pool.Name, class}]
		if room > most && selector.Matches(labels.Set(pool.Labels)) && tolerates(m.Spec.Tolerations, pool.Spec.Taints) {
			best = pool.Name
			most = room
		}
	}
	if best != "" {
		m.Spec.MachinePoolRef.Name = best
		return c.store.Update(m)
	}

	c.watch(Key{Kind: api.KindMachinePool})
	return c.reportOutOfCapacity(m)
}

// fullVolumeClass is the class for which no pool has room.
const fullVolumeClass = "unschedulable"

// volume binds a Volume to a pool, or gives it an Event as a Machine gets one.
func (c *Controllers) volume(v api.Volume) error {
	switch class := v.Spec.VolumeClassRef.Name; {
	case v.DeletionTimestamp != nil, v.Spec.VolumePoolRef.Name != "", class == "":
		return nil
	case class == fullVolumeClass:
		return c.reportOutOfCapacity(&v)
	}
	v.Spec.VolumePoolRef.Name = "volumes"
	return c.store.Update(&v)
}

// hasVolumes reports whether each of m's Volumes has a pool. A machine waits for them before it first starts.
func (c *Controllers) hasVolumes(m *api.Machine) bool {
	return m.Status.State != api.MachinePending || !slices.ContainsFunc(m.Spec.Volumes, func(entry api.MachineVolume) bool {
		if entry.LocalDisk != nil {
			return false
		}
		volume := get[*api.Volume](c, entry.ObjectName(m.Name))
		return volume == nil || volume.Spec.VolumePoolRef.Name == ""
	})
}

func (c *Controllers) reportOutOfCapacity(obj api.Object) error {
	name := obj.GetName() + "." + string(obj.GetUID())
	if get[*corev1.Event](c, name) != nil {
		return nil
	}
	kind := api.KindOf(obj)
	return c.store.Create(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: name},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kind.GroupVersion().String(), Kind: string(kind),
			Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
		},
		Type: corev1.EventTypeNormal, Reason: api.ReasonOutOfCapacity,
		Message: "No pool has room for " + obj.GetName(),
	})
}

func tolerates(tolerations []api.Toleration, taints []api.Taint) bool {
	for _, taint := range taints {
		if !slices.ContainsFunc(tolerations, func(t api.Toleration) bool {
			keyMatches := t.Key == "" || t.Key == taint.Key
			effectMatches := t.Effect == "" || t.Effect == taint.Effect
			valueMatches := t.Operator == "Exists" || t.Value == taint.Value
			return keyMatches && effectMatches && valueMatches
		}) {
			return false
		}
	}
	return true
}

// attachInterfaces gives m's interfaces their provider IDs, and reports whether all have one.
// It needs their addresses allocated, but does not wait for the network to serve them.
func (c *Controllers) attachInterfaces(m *api.Machine) (bool, error) {
	for _, entry := range m.Spec.NetworkInterfaces {
		found := get[*api.NetworkInterface](c, entry.ObjectName(m.Name))
		switch {
		case found == nil, found.DeletionTimestamp != nil:
			return false, nil
		case entry.Ephemeral != nil && !metav1.IsControlledBy(found, m):
			return false, nil // An existing interface of that name is not adopted.
		case found.Spec.ProviderID != "":
			continue
		case get[*api.Network](c, found.Spec.NetworkRef.Name) == nil, c.allocated(found, found.Spec.IPs) == nil:
			return false, nil
		}
		nic := *found
		nic.Spec.MachineRef = api.UIDRef{Name: m.Name, UID: m.UID}
		nic.Spec.ProviderID = "standin://" + m.Spec.MachinePoolRef.Name + "/" + string(nic.UID)
		if err := c.store.Update(&nic); err != nil {
			return false, err
		}
	}
	return true, nil
}

// hasIgnition reports whether the Secret that m boots from is there. A machine waits for it.
func (c *Controllers) hasIgnition(m *api.Machine) bool {
	ref := m.Spec.IgnitionRef
	if ref.Name == "" || m.Status.State != api.MachinePending {
		return true
	}
	secret := get[*corev1.Secret](c, ref.Name)
	return secret != nil && secret.Data[cmp.Or(ref.Key, api.IgnitionKey)] != nil
}
