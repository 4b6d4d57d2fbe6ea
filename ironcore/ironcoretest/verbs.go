package ironcoretest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
)

const (
	maxBody      = 3 << 20
	metadataKind = "PartialObjectMetadata"
	// pageLifetime is how long etcd keeps the snapshot behind a continue token.
	pageLifetime = 5 * time.Minute
)

// call is a parsed request.
type call struct {
	standin.Key
	status       bool // the status subresource
	metadataOnly bool
	query        url.Values
	body         []byte
	reply        http.Header
}

func (q *call) resource() schema.GroupResource { return q.Kind.Resource().GroupResource() }

// encode returns an object in the form that the client accepts.
func (q *call) encode(e *entry) []byte {
	if !q.metadataOnly {
		return e.json()
	}
	encoded, _ := json.Marshal(metav1.PartialObjectMetadata{ // This type always encodes.
		TypeMeta:   metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: metadataKind},
		ObjectMeta: *e.obj.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta),
	})
	return encoded
}

// page is the rest of a list, as it was when the first page was read.
type page struct {
	entries []*entry
	version int
	expires time.Time
}

func (c *Cloud) handle(r *http.Request, body []byte, reply http.Header) (int, []byte) {
	q, ok := c.route(r.URL.Path)
	if !ok {
		// An unknown path, unlike a missing object, is not answered with a Status.
		reply.Set("Content-Type", "text/plain; charset=utf-8")
		return http.StatusNotFound, []byte("404 page not found\n")
	}
	q.query = r.URL.Query()
	q.body = body
	q.reply = reply
	q.metadataOnly = strings.Contains(r.Header.Get("Accept"), ";as="+metadataKind)
	encoded, err := c.dispatch(r, &q)
	if err != nil {
		var known *apierrors.StatusError
		if !errors.As(err, &known) {
			known = apierrors.NewBadRequest(err.Error())
		}
		status := known.Status()
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		encoded, _ = json.Marshal(status)
		return int(status.Code), encoded
	}
	if r.Method == http.MethodPost {
		return http.StatusCreated, encoded
	}
	return http.StatusOK, encoded
}

func (c *Cloud) route(path string) (q call, ok bool) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	var version string
	switch {
	case len(parts) > 2 && parts[0] == "api":
		version = parts[1]
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		version = parts[1] + "/" + parts[2]
		parts = parts[3:]
	default:
		return q, false
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		q.Namespace = parts[1]
		parts = parts[2:]
	}
	if q.Kind, ok = c.kinds[version+"/"+parts[0]]; !ok || q.Kind.Namespaced() != (q.Namespace != "") {
		return q, false
	}
	if len(parts) > 1 {
		q.Name = parts[1]
	}
	q.status = len(parts) == 3 && parts[2] == "status" && statusOf(q.Kind.New()).IsValid()
	return q, len(parts) < 3 || q.status
}

// checkSupported refuses a body or an option that the server does not take.
func checkSupported(r *http.Request, q *call) error {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	accepted := "application/json"
	if r.Method == http.MethodPatch {
		accepted = string(types.MergePatchType)
	}
	switch {
	case len(q.body) > maxBody:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
	case len(q.body) > 0 && mediaType != accepted:
		return apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, r.Method, q.resource(), q.Name, "", 0, false)
	case q.query.Has("watch"), q.query.Has("dryRun"):
		return errors.New("ironcoretest has no watch and no dry run")
	}
	return nil
}

// dispatch runs the verb that a request asks for, and returns the body of the reply.
func (c *Cloud) dispatch(r *http.Request, q *call) ([]byte, error) {
	if err := checkSupported(r, q); err != nil {
		return nil, err
	}
	switch {
	case q.Name == "" && r.Method == http.MethodGet:
		return c.list(q)
	case q.Name == "" && r.Method == http.MethodPost:
		return c.create(q)
	case q.Name == "":
		return nil, apierrors.NewMethodNotSupported(q.resource(), r.Method)
	}

	current := c.store.entry(q.Key)
	if current == nil {
		return nil, apierrors.NewNotFound(q.resource(), q.Name)
	}
	switch r.Method {
	case http.MethodGet:
		return q.encode(current), nil
	case http.MethodPut:
		return c.update(q, current, false)
	case http.MethodPatch:
		var err error
		if q.body, err = jsonpatch.MergePatch(current.json(), q.body); err != nil {
			return nil, err
		}
		return c.update(q, current, true)
	case http.MethodDelete:
		return c.delete(q, current)
	}
	return nil, apierrors.NewMethodNotSupported(q.resource(), r.Method)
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

// decode reads the request's object. An unknown field is dropped with a warning, unless the
// client asks for strictness.
func decode(q *call) (api.Object, error) {
	obj := q.Kind.New()
	unknown, err := strictjson.UnmarshalStrict(q.body, obj)
	switch {
	case err != nil:
		return nil, err
	case len(unknown) > 0 && q.query.Get("fieldValidation") == metav1.FieldValidationStrict:
		return nil, fmt.Errorf("strict decoding error: %w", errors.Join(unknown...))
	case obj.GetNamespace() != "" && obj.GetNamespace() != q.Namespace:
		return nil, errors.New("the namespace of the provided object does not match the namespace sent on the request")
	case q.Name != "" && obj.GetName() != q.Name:
		return nil, fmt.Errorf("the name of the object (%s) does not match the name on the URL (%s)", obj.GetName(), q.Name)
	}
	for _, err := range unknown {
		q.reply.Add("Warning", "299 - "+strconv.Quote(err.Error()))
	}
	api.SetKind(obj)
	obj.SetNamespace(q.Namespace)
	obj.SetGeneration(0) // IronCore never sets it.
	return obj, nil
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
