package standin

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/ironcore/internal/api"
)

// trackOwners keeps the index of dependants, and wakes an owner that may be waiting for one to go.
func (c *Controllers) trackOwners(key Key, before, after api.Object) {
	if before != nil {
		for _, ref := range before.GetOwnerReferences() {
			delete(c.dependants[ref.UID], key)
			if len(c.dependants[ref.UID]) == 0 {
				delete(c.dependants, ref.UID)
			}
			if after == nil {
				c.wake(Key{api.Kind(ref.Kind), key.Namespace, ref.Name})
			}
		}
	}
	if after != nil {
		for _, ref := range after.GetOwnerReferences() {
			if c.dependants[ref.UID] == nil {
				c.dependants[ref.UID] = map[Key]bool{}
			}
			c.dependants[ref.UID][key] = true
		}
	}
}

// collect does the garbage collector's work on obj, and reports whether there was any.
func (c *Controllers) collect(obj api.Object) (bool, error) {
	if obj.GetDeletionTimestamp() != nil {
		if !awaitsDependants(obj) || c.blocked(obj) {
			return false, nil
		}
		return true, c.removeFinalizer(ShallowCopy(obj), metav1.FinalizerDeleteDependents)
	}
	propagation := metav1.DeletePropagationBackground
	for _, ref := range obj.GetOwnerReferences() {
		key := Key{api.Kind(ref.Kind), obj.GetNamespace(), ref.Name}
		c.watch(key)
		switch owner := c.store.Get(key); {
		case owner == nil || owner.GetUID() != ref.UID:
		case !awaitsDependants(owner):
			return false, nil
		case len(c.dependants[obj.GetUID()]) > 0:
			propagation = metav1.DeletePropagationForeground
		}
	}
	if len(obj.GetOwnerReferences()) == 0 {
		return false, nil
	}
	return true, c.store.Delete(obj, propagation)
}

func awaitsDependants(obj api.Object) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents)
}

func (c *Controllers) blocked(owner api.Object) bool {
	for key := range c.dependants[owner.GetUID()] {
		for _, ref := range c.store.Get(key).GetOwnerReferences() {
			if ref.UID == owner.GetUID() && ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion {
				return true
			}
		}
	}
	return false
}

// ShallowCopy returns a copy of obj whose fields can be replaced. It shares maps and slices.
func ShallowCopy(obj api.Object) api.Object {
	clone := api.KindOf(obj).New()
	reflect.ValueOf(clone).Elem().Set(reflect.ValueOf(obj).Elem())
	return clone
}
