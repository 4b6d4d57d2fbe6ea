package ironcoretest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
)

// entry is one version of an object. It never changes.
type entry struct {
	obj     api.Object
	encoded []byte
}

// json encodes on first use: most versions that the controllers write are never read.
func (e *entry) json() []byte {
	if e.encoded == nil {
		e.encoded, _ = json.Marshal(e.obj) // These types always encode.
	}
	return e.encoded
}

type collection struct {
	kind      api.Kind
	namespace string
}

// store is the storage behind the API: identity, versions and finalizers, but no validation.
type store struct {
	objects     map[collection]map[string]*entry
	version     int
	quota       map[api.Kind]int
	controllers *standin.Controllers
}

func newStore(cfg standin.Config) *store {
	s := &store{objects: map[collection]map[string]*entry{}, quota: map[api.Kind]int{}}
	s.controllers = standin.New(s, cfg)
	return s
}

func (s *store) entry(key standin.Key) *entry {
	return s.objects[collection{key.Kind, key.Namespace}][key.Name]
}

func (s *store) entries(in collection, match func(api.Object) bool) []*entry {
	var found []*entry
	for _, e := range s.objects[in] {
		if match(e.obj) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return strings.Compare(a.obj.GetName(), b.obj.GetName()) })
	return found
}

func (s *store) Get(key standin.Key) api.Object {
	if e := s.entry(key); e != nil {
		return e.obj
	}
	return nil
}

func (s *store) List(kind api.Kind, namespace string) []api.Object {
	var objects []api.Object
	for _, e := range s.entries(collection{kind, namespace}, func(api.Object) bool { return true }) {
		objects = append(objects, e.obj)
	}
	return objects
}

func (s *store) Create(obj api.Object) error {
	key := standin.KeyOf(obj)
	if s.entry(key) != nil {
		return apierrors.NewAlreadyExists(key.Kind.Resource().GroupResource(), key.Name)
	}
	obj.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", s.version+1)))
	obj.SetCreationTimestamp(s.now())
	obj.SetDeletionTimestamp(nil)
	s.put(obj)
	return nil
}

func (s *store) Update(obj api.Object) error {
	s.put(obj)
	return nil
}

func (s *store) UpdateStatus(obj api.Object) error { return s.Update(obj) }

func (s *store) Delete(obj api.Object, propagation metav1.DeletionPropagation) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	obj = standin.ShallowCopy(obj)
	obj.SetDeletionTimestamp(new(s.now()))
	if propagation == metav1.DeletePropagationForeground {
		obj.SetFinalizers(append(slices.Clip(obj.GetFinalizers()), metav1.FinalizerDeleteDependents))
	}
	s.put(obj)
	return nil
}

// put stores obj as a new version, or removes it if it is deleted and has no finalizer left.
func (s *store) put(obj api.Object) {
	key := standin.KeyOf(obj)
	in := collection{key.Kind, key.Namespace}
	before := s.Get(key)
	s.version++
	api.SetKind(obj)
	obj.SetResourceVersion(strconv.Itoa(s.version))
	if obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
		delete(s.objects[in], key.Name)
		s.controllers.Observe(before, nil)
		return
	}
	if s.objects[in] == nil {
		s.objects[in] = map[string]*entry{}
	}
	s.objects[in][key.Name] = &entry{obj: obj}
	s.controllers.Observe(before, obj)
}

// now is to the second, as timestamps are on the wire.
func (s *store) now() metav1.Time { return metav1.NewTime(s.controllers.Now().Truncate(time.Second)) }
