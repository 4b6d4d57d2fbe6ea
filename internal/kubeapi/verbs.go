package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster/muster/provider"
)

const (
	defaultPageSize = 500

	kindMetadataList = "PartialObjectMetadataList"

	mediaJSON         = "application/json"
	mediaMetadata     = mediaJSON + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + mediaJSON
	mediaMetadataList = mediaJSON + ";as=" + kindMetadataList + ";g=meta.k8s.io;v=v1," + mediaJSON
)

// Resource is a collection of objects.
type Resource struct {
	schema.GroupVersionResource
	ClusterScoped bool
}

// Query selects objects.
type Query struct {
	Labels labels.Set
	Fields fields.Set
	// MetadataOnly lets the server leave out all else.
	MetadataOnly bool
	// PageSize is 500 by default.
	PageSize int
}

// Get reads one object. The name can be any text. The error is
// [provider.ErrNotFound] only if the server says so of that very object, or if
// no object can have the name.
func (c *Client) Get(ctx context.Context, r Resource, name string, into metav1.Object) error {
	if err := c.do(ctx, request{method: http.MethodGet, resource: r, name: &name, accept: mediaJSON}, into); err != nil {
		return err
	}
	if into.GetName() != name {
		return notKubernetes(r)
	}
	into.SetManagedFields(nil)
	return nil
}

// List returns all the matching objects as they were at one moment, or an error.
func List[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, c *Client, r Resource, q Query) ([]P, error) {
	req := request{method: http.MethodGet, resource: r, accept: mediaJSON, query: url.Values{
		"limit": {strconv.Itoa(cmp.Or(q.PageSize, defaultPageSize))},
	}}
	if q.MetadataOnly {
		req.accept = mediaMetadataList
	}
	// A label selector has no escaping, and no object has a label that is not valid.
	selector, err := labels.ValidatedSelectorFromSet(q.Labels)
	if err != nil {
		return nil, nil
	}
	if !selector.Empty() {
		req.query.Set("labelSelector", selector.String())
	}
	if len(q.Fields) > 0 {
		req.query.Set("fieldSelector", q.Fields.AsSelector().String())
	}

	var all []P
	for seen := map[string]bool{}; ; {
		var page struct {
			Kind     string          `json:"kind"`
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []P             `json:"items"`
		}
		if err := c.do(ctx, req, &page); err != nil {
			return nil, err
		}
		next := page.Metadata.Continue
		// A cache that goes by the URL alone can give the answer to an earlier request for metadata.
		// Its objects would read as having no spec and no status.
		stripped := page.Kind == kindMetadataList && !q.MetadataOnly
		if !strings.HasSuffix(page.Kind, "List") || stripped || seen[next] {
			return nil, notKubernetes(r)
		}
		for _, obj := range page.Items {
			if obj == nil {
				return nil, notKubernetes(r)
			}
			obj.SetManagedFields(nil) // Often most of the object.
			// Owners are told apart by labels, so a proxy that drops the selector must not matter.
			if selector.Matches(labels.Set(obj.GetLabels())) {
				all = append(all, obj)
			}
		}
		if next == "" {
			return all, nil
		}
		seen[next] = true
		req.query.Set("continue", next)
	}
}

// Create creates an object, and returns its metadata as stored.
func (c *Client) Create(ctx context.Context, r Resource, obj metav1.Object) (metav1.ObjectMeta, error) {
	return c.store(ctx, request{method: http.MethodPost, resource: r, body: obj})
}

// Patch applies a JSON merge patch, and returns the object's metadata as stored.
func (c *Client) Patch(ctx context.Context, r Resource, name string, patch any) (metav1.ObjectMeta, error) {
	return c.store(ctx, request{method: http.MethodPatch, resource: r, name: &name, body: patch})
}

func (c *Client) store(ctx context.Context, req request) (metav1.ObjectMeta, error) {
	// Without this a server drops a field that it does not know, with only a warning.
	req.accept = mediaMetadata
	req.query = url.Values{"fieldValidation": {metav1.FieldValidationStrict}}
	var stored metav1.PartialObjectMetadata
	err := c.do(ctx, req, &stored)
	if err == nil && stored.UID == "" {
		err = notKubernetes(req.resource)
	}
	return stored.ObjectMeta, err
}

// Delete deletes one incarnation of an object. One that has gone is no error.
func (c *Client) Delete(ctx context.Context, r Resource, name string, uid types.UID, propagation metav1.DeletionPropagation) error {
	options := metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: &propagation,
	}
	err := c.do(ctx, request{method: http.MethodDelete, resource: r, name: &name, body: options, accept: mediaJSON}, &struct{}{})
	if errors.Is(err, provider.ErrNotFound) || (errors.Is(err, provider.ErrConflict) && strings.Contains(err.Error(), "UID")) {
		return nil
	}
	return err
}

type request struct {
	method   string
	resource Resource
	// name is nil for the collection.
	name   *string
	query  url.Values
	body   any
	accept string
}

func (c *Client) url(req request) string {
	u := *c.server
	r := req.resource
	if r.Group == "" {
		u.Path += "/api/" + r.Version
	} else {
		u.Path += "/apis/" + r.Group + "/" + r.Version
	}
	if !r.ClusterScoped {
		u.Path += "/namespaces/" + c.namespace
	}
	u.Path += "/" + r.Resource
	if req.name != nil {
		u.Path += "/" + *req.name
	}
	u.RawQuery = req.query.Encode()
	return u.String()
}

func (c *Client) do(ctx context.Context, req request, into any) error {
	if req.name != nil && len(validation.IsDNS1123Subdomain(*req.name)) > 0 {
		return provider.Errorf(provider.ErrNotFound, "%q cannot be the name of an object", *req.name)
	}
	var body io.Reader
	if req.body != nil {
		data, err := json.Marshal(req.body)
		if err != nil {
			return provider.AsError(err)
		}
		body = bytes.NewReader(data)
	}
	r, err := http.NewRequestWithContext(ctx, req.method, c.url(req), body)
	if err != nil {
		return provider.AsError(err)
	}
	r.Header.Set("Accept", req.accept)
	if req.method == http.MethodPatch {
		r.Header.Set("Content-Type", string(types.MergePatchType))
	} else if body != nil {
		r.Header.Set("Content-Type", mediaJSON)
	}

	resp, err := c.http.Do(r)
	if err != nil {
		return unsent(ctx, err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return provider.AsError(err)
	case resp.StatusCode >= http.StatusMultipleChoices:
		return req.explain404(classifyReply(resp, data))
	case json.Unmarshal(data, into) != nil:
		return notKubernetes(req.resource)
	}
	return nil
}
