package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/muster/muster/openstack/internal/credentials"
	"github.com/muster/muster/provider"
)

// service sends requests to one of the cloud's services, and classifies their errors.
//
// It decodes straight into the few fields that the drivers use. gophercloud's resource packages
// decode each reply three times over, and follow Octavia's next-page links, which drop the filters.
type service struct {
	kind credentials.Service
	// client is nil if the cloud lacks the service.
	client *gophercloud.ServiceClient
}

func (s service) available() bool { return s.client != nil }

func (s service) atMicroversion(version string) service {
	s.client = new(*s.client)
	s.client.Microversion = version
	return s
}

// atRevision has Neutron refuse a write, with [provider.ErrConflict], to something that has changed
// since it had that revision. Zero, as on a cloud without revisions, sets no condition.
func (s service) atRevision(revision int) service {
	if revision > 0 {
		s.client = new(*s.client)
		s.client.MoreHeaders = map[string]string{"If-Match": "revision_number=" + strconv.Itoa(revision)}
	}
	return s
}

// object is a JSON object in a request.
type object map[string]any

// setText sets a member unless its value is empty.
func (o object) setText(key, value string) {
	if value != "" {
		o[key] = value
	}
}

// route joins path segments, each of which stays one segment whatever it holds.
func route(collection string, segments ...string) string {
	for _, segment := range segments {
		if segment == "." || segment == ".." {
			collection += "/" + strings.Repeat("%2E", len(segment))
		} else {
			collection += "/" + url.PathEscape(segment)
		}
	}
	return collection
}

// exchange makes one request. read, if not nil, is given the body of a successful reply.
func (s service) exchange(ctx context.Context, method, target string, body any, read func(io.Reader) error) error {
	if s.client == nil {
		return provider.Errorf(provider.ErrUnsupported, "the cloud's catalog has no %s service", s.kind)
	}
	opts := &gophercloud.RequestOpts{
		JSONBody: body, KeepResponseBody: true,
		OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
	}
	if method == http.MethodPatch {
		opts.MoreHeaders = map[string]string{"Content-Type": "application/openstack-images-v2.1-json-patch"}
	}
	resp, err := s.client.Request(ctx, method, s.client.Endpoint+target, opts)
	if err != nil {
		return classify(err)
	}
	defer resp.Body.Close()
	if read == nil {
		return nil
	}
	if err := read(resp.Body); err != nil {
		return &provider.Error{Code: provider.ErrUnavailable, Message: "the reply is not one of the " + string(s.kind) + " service", Err: err}
	}
	return nil
}

// write makes a request whose reply does not matter.
func (s service) write(ctx context.Context, method, target string, body any) error {
	return s.exchange(ctx, method, target, body, nil)
}

// remove deletes something. That it has already gone is no error.
func (s service) remove(ctx context.Context, target string) error {
	if err := s.write(ctx, http.MethodDelete, target, nil); !errors.Is(err, provider.ErrNotFound) {
		return err
	}
	return nil
}

// call makes a request and returns what the reply holds under key.
func call[T any](ctx context.Context, s service, method, target string, body any, key string) (T, error) {
	var value T
	err := s.exchange(ctx, method, target, body, func(r io.Reader) error {
		_, err := decodeReply(r, key, &value)
		return err
	})
	return value, err
}

// get reads one resource. It returns [provider.ErrNotFound] only if the service's reply names that ID.
func get[T any](ctx context.Context, s service, collection, id, key string) (T, error) {
	value, err := call[T](ctx, s, http.MethodGet, route(collection, id), nil, key)
	if e := provider.AsError(err); e != nil && e.Code == provider.ErrNotFound && !strings.Contains(e.Message, id) {
		// A wrong path gets a 404 in the same format.
		e.Code = provider.ErrUnavailable
		return value, e
	}
	return value, err
}

// identified is embedded in whatever can be listed.
type identified struct {
	ID string `json:"id,omitempty"`
}

func (i identified) identity() string { return i.ID }

type listable interface{ identity() string }

// list returns the items of every page that pass keep, which repeats the filter since
// the services ignore those that they do not know.
func list[T listable](ctx context.Context, s service, collection, key string, filter url.Values, keep func(*T) bool) ([]T, error) {
	var all []T
	err := eachPage(ctx, s, collection, key, filter, func(page []T) error {
		for i := range page {
			if keep == nil || keep(&page[i]) {
				all = append(all, page[i])
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// eachPage takes a next-page link only as a sign that there is more, and asks for that with the first page's filter.
func eachPage[T listable](ctx context.Context, s service, collection, key string, filter url.Values, use func([]T) error) error {
	query := url.Values{}
	markers := map[string]bool{}
	maps.Copy(query, filter)
	for {
		var (
			page []T
			more bool
		)
		err := s.exchange(ctx, http.MethodGet, strings.TrimSuffix(collection+"?"+query.Encode(), "?"), nil, func(r io.Reader) (err error) {
			more, err = decodeReply(r, key, &page)
			return err
		})
		// A marker that was deleted meanwhile gets 400 or 404. An empty list never gets 404, so the caller should retry.
		lostMarker := len(markers) > 0 && errors.Is(err, provider.ErrInvalid)
		if lostMarker || errors.Is(err, provider.ErrNotFound) {
			e := provider.AsError(err)
			e.Code = provider.ErrUnavailable
			return e
		}
		if err == nil {
			err = use(page)
		}
		if err != nil || !more || len(page) == 0 {
			return err
		}
		marker := page[len(page)-1].identity()
		if markers[marker] {
			return provider.Errorf(provider.ErrUnavailable, "the %s service sends the same page of %s again and again", s.kind, key)
		}
		markers[marker] = true
		query.Set("marker", marker)
	}
}

type link struct {
	Rel string `json:"rel"`
}

// decodeReply decodes the member of a JSON object that is named key, which must be there, or with no key the
// whole of it. It reports whether the object links to a next page.
func decodeReply[T any](r io.Reader, key string, into *T) (more bool, err error) {
	dec := json.NewDecoder(r)
	if key == "" {
		return false, dec.Decode(into)
	}
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return false, errors.New("not a JSON object")
	}
	found := false
	for dec.More() {
		name, err := dec.Token()
		if err != nil {
			return false, err
		}
		switch name {
		case key:
			var value *T
			if err = dec.Decode(&value); value != nil {
				*into = *value
				found = true
			}
		case key + "_links":
			var links []link
			err = dec.Decode(&links)
			more = slices.Contains(links, link{Rel: "next"})
		case "next":
			var next string
			err = dec.Decode(&next)
			more = next != ""
		default:
			err = dec.Decode(new(json.RawMessage))
		}
		if err != nil {
			return false, err
		}
	}
	if _, err := dec.Token(); err != nil || !found {
		return false, errors.New("cut short, or without " + key)
	}
	return more, nil
}
