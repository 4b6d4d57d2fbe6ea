package ironcoretest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	strictjson "sigs.k8s.io/json"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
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
