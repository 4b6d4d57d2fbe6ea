package ironcoretest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
)

const (
	maxBody      = 3 << 20
	metadataKind = "PartialObjectMetadata"
	// pageLifetime is how long etcd keeps the snapshot behind a continue token.
	pageLifetime = 5 * time.Minute
)

// page is the rest of a list, as it was when the first page was read.
type page struct {
	entries []*entry
	version int
	expires time.Time
}

func (c *Cloud) list(q *call) ([]byte, error) {
	now := c.store.controllers.Now()
	for token, p := range c.pages {
		if now.After(p.expires) {
			delete(c.pages, token)
		}
	}
	p, ok := c.pages[q.query.Get("continue")]
	if !ok {
		if q.query.Get("continue") != "" {
			return nil, apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result.")
		}
		match, err := matcher(q)
		if err != nil {
			return nil, err
		}
		p = page{c.store.entries(collection{q.Kind, q.Namespace}, match), c.store.version, now.Add(pageLifetime)}
	}

	items := p.entries
	next := ""
	if limit, _ := strconv.Atoi(q.query.Get("limit")); limit > 0 && limit < len(items) {
		next = "page-" + strconv.Itoa(len(c.requests))
		p.entries = items[limit:]
		items = items[:limit]
		c.pages[next] = p
	}
	kind := string(q.Kind)
	version := q.Kind.GroupVersion()
	if q.metadataOnly {
		kind = metadataKind
		version = metav1.SchemeGroupVersion
	}
	size := 200
	encoded := make([][]byte, len(items))
	for i, e := range items {
		encoded[i] = q.encode(e)
		size += len(encoded[i]) + 1
	}
	out := fmt.Appendf(make([]byte, 0, size), `{"kind":"%sList","apiVersion":"%s","metadata":{"resourceVersion":"%d","continue":"%s"},"items":[`,
		kind, version, p.version, next)
	for i, item := range encoded {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item...)
	}
	return append(out, "]}"...), nil
}

func matcher(q *call) (func(api.Object) bool, error) {
	byLabel, err := labels.Parse(q.query.Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(q.query.Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	for _, requirement := range byField.Requirements() {
		if !selectableFields(q.Kind.New()).Has(requirement.Field) {
			return nil, fmt.Errorf("field label not supported: %s", requirement.Field)
		}
	}
	return func(obj api.Object) bool {
		return byLabel.Matches(labels.Set(obj.GetLabels())) && (byField.Empty() || byField.Matches(selectableFields(obj)))
	}, nil
}

func selectableFields(obj api.Object) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	switch obj := obj.(type) {
	case *api.Machine:
		set["spec.machinePoolRef.name"] = obj.Spec.MachinePoolRef.Name
		set["spec.machineClassRef.name"] = obj.Spec.MachineClassRef.Name
	case *corev1.Secret:
		set["type"] = string(obj.Type)
	case *corev1.Event:
		about := obj.InvolvedObject
		set["reason"] = obj.Reason
		set["involvedObject.kind"] = about.Kind
		set["involvedObject.name"] = about.Name
		set["involvedObject.uid"] = string(about.UID)
	}
	return set
}

func (c *Cloud) create(q *call) ([]byte, error) {
	obj, err := decode(q)
	if err != nil {
		return nil, err
	}
	if status := statusOf(obj); status.IsValid() {
		status.SetZero()
	}
	setDefaults(obj)
	if errs := validate(obj, nil); len(errs) > 0 {
		return nil, invalid(obj, errs)
	}
	if err := c.store.admit(obj); err != nil {
		return nil, err
	}
	if err := c.store.Create(obj); err != nil {
		return nil, err
	}
	return q.encode(c.store.entry(standin.KeyOf(obj))), nil
}

// checkUpdatePreconditions compares the UID and the version in a request with those of the stored object.
func checkUpdatePreconditions(q *call, obj, old api.Object, patched bool) error {
	switch version := obj.GetResourceVersion(); {
	case !patched && obj.GetUID() != "" && obj.GetUID() != old.GetUID():
		return failedPrecondition(q, "UID", string(obj.GetUID()), string(old.GetUID()))
	case version == "" && !patched && q.Kind != api.KindSecret:
		return invalid(obj, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update"),
		})
	case version != "" && version != old.GetResourceVersion():
		return apierrors.NewConflict(q.resource(), q.Name,
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	return nil
}

// update stores the request's object. For a patch, the body is the result of the merge.
func (c *Cloud) update(q *call, current *entry, patched bool) ([]byte, error) {
	obj, err := decode(q)
	if err != nil {
		return nil, err
	}
	old := current.obj
	if err := checkUpdatePreconditions(q, obj, old, patched); err != nil {
		return nil, err
	}

	switch status := statusOf(obj); {
	case q.status:
		obj = standin.ShallowCopy(old)
		statusOf(obj).Set(status)
	case status.IsValid() && q.Kind != api.KindMachine: // A write to a Machine does overwrite its status.
		status.Set(statusOf(old))
	}
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	setDefaults(obj)
	if errs := validate(obj, old); len(errs) > 0 {
		return nil, invalid(obj, errs)
	}
	if bytes.Equal((&entry{obj: obj}).json(), current.json()) {
		return q.encode(current), nil
	}
	c.store.put(obj)
	return q.encode(&entry{obj: obj}), nil
}

func (c *Cloud) delete(q *call, current *entry) ([]byte, error) {
	var options metav1.DeleteOptions
	if len(q.body) > 0 {
		if err := json.Unmarshal(q.body, &options); err != nil {
			return nil, err
		}
	}
	obj := current.obj
	if p := options.Preconditions; p != nil {
		if p.UID != nil && *p.UID != obj.GetUID() {
			return nil, failedPrecondition(q, "UID", string(*p.UID), string(obj.GetUID()))
		}
		if p.ResourceVersion != nil && *p.ResourceVersion != obj.GetResourceVersion() {
			return nil, failedPrecondition(q, "ResourceVersion", *p.ResourceVersion, obj.GetResourceVersion())
		}
	}
	propagation := metav1.DeletePropagationBackground
	if options.PropagationPolicy != nil {
		propagation = *options.PropagationPolicy
	}
	if propagation == metav1.DeletePropagationOrphan {
		return nil, errors.New("ironcoretest cannot orphan dependants")
	}
	if err := c.store.Delete(obj, propagation); err != nil {
		return nil, err
	}
	if held := c.store.entry(q.Key); held != nil {
		return held.json(), nil
	}
	return []byte(`{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}`), nil
}

// statusOf returns obj's Status field, or the zero Value if it has none.
func statusOf(obj api.Object) reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Status") }

func failedPrecondition(q *call, what, expected, actual string) error {
	return apierrors.NewConflict(q.resource(), q.Name,
		fmt.Errorf("precondition failed: %s in precondition: %s, %[1]s in object meta: %[3]s", what, expected, actual))
}

func invalid(obj api.Object, errs field.ErrorList) error {
	return apierrors.NewInvalid(obj.GetObjectKind().GroupVersionKind().GroupKind(), obj.GetName(), errs)
}
