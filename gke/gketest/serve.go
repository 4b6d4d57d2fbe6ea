package gketest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Request is an entry in the request log.
type Request struct {
	Time time.Time
	// Method is the ID in Google's discovery document, such as
	// "compute.instances.insert" or "container.projects.locations.operations.list".
	Method string
	// Write says whether the method changes anything. Some reads are POSTs.
	Write bool
	Path  string
	Query url.Values
	Body  []byte
	// Status and ReplyBytes describe the reply. Status is 0 for a dropped connection.
	Status     int
	ReplyBytes int
	// Violation says how the request breaks the API definition, or that the
	// emulator lacks its method. It is empty for a sound request.
	Violation string
}

// Requests returns the log, oldest first.
func (c *Cloud) Requests() []Request {
	defer c.lock()()
	return slices.Clone(c.log)
}

// ResetRequests returns the log and empties it.
func (c *Cloud) ResetRequests() []Request {
	defer c.lock()()
	log := c.log
	c.log = nil
	return log
}

// RoundTrip answers a request in process, whatever its host.
func (c *Cloud) RoundTrip(r *http.Request) (*http.Response, error) { return c.roundTrip(r, false) }

func (c *Cloud) roundTrip(r *http.Request, outside bool) (*http.Response, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	reply := c.serve(r, body, outside)
	if reply.Status == 0 {
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return &http.Response{
		StatusCode: reply.Status, Status: fmt.Sprintf("%d %s", reply.Status, http.StatusText(reply.Status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: r, Header: reply.header(),
		Body: io.NopCloser(strings.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
	}, nil
}

// ServeHTTP serves Compute under /compute/v1/ and GKE under /v1beta1/.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := readBody(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	reply := c.serve(r, body, false)
	if reply.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.header())
	w.WriteHeader(reply.Status)
	_, _ = io.WriteString(w, reply.Body) // Only the client can be at fault, and it is gone.
}

func readBody(r *http.Request) (body []byte, err error) {
	if r.Body != nil {
		body, err = io.ReadAll(r.Body)
		_ = r.Body.Close()
	}
	if err == nil {
		err = r.Context().Err()
	}
	return bytes.TrimSpace(body), err
}

func (r Reply) header() http.Header {
	h := http.Header{"Content-Type": {"application/json; charset=UTF-8"}}
	maps.Copy(h, r.Header)
	return h
}

// call is a request on its way through a handler.
type call struct {
	Request
	route route
	// target is the Compute resource or collection in the path. For GKE, scope
	// is the location and name the cluster or operation.
	target  ref
	pool    string
	outside bool
	// failWith is the injected error code of the call's operation.
	failWith string
}

type (
	// A handler returns the value to encode as its reply.
	handler func(*Cloud, *call) (any, *apiError)
	object  = map[string]any
)

type route struct {
	method string
	write  bool
	handle handler
}

func (c *Cloud) serve(r *http.Request, body []byte, outside bool) Reply {
	in := &call{Request: Request{Path: r.URL.EscapedPath(), Query: r.URL.Query(), Body: body}, outside: outside}
	in.route = c.routes[r.Method+" "+in.parsePath()]
	in.Method = in.route.method
	in.Write = in.route.write
	if d := c.config.Discovery; d != nil {
		if err := d.validate(r.Method, in.Request); err != nil {
			in.Violation = err.Error()
		}
	}

	defer c.lock()()
	in.Time = c.now
	reply := c.answer(in)
	if !outside {
		in.Status = reply.Status
		in.ReplyBytes = len(reply.Body)
		c.log = append(c.log, in.Request)
	}
	return reply
}

func (c *Cloud) answer(in *call) Reply {
	switch {
	case in.Violation != "":
		return Failure(http.StatusBadRequest, "invalid", in.Violation)
	case in.route.handle == nil:
		in.Violation = "the emulator has no method at " + in.Path
		return Failure(http.StatusNotImplemented, "notImplemented", in.Violation)
	case in.outside:
		return c.handle(in)
	case strings.HasPrefix(in.Method, "compute.") && c.throttled():
		return Throttled()
	}
	f := c.faultFor(in.Request)
	switch {
	case f == nil:
		return c.handle(in)
	case f.OperationError != "":
		in.failWith = f.OperationError
		return c.handle(in)
	case f.Late > 0:
		c.after(f.Late, func() { c.handle(in) })
	case f.After:
		c.handle(in)
	}
	return f.Reply
}

func (c *Cloud) handle(in *call) Reply {
	result, err := c.dispatch(in)
	if err != nil {
		return err.reply()
	}
	body := encode(result)
	if fields := in.Query.Get("fields"); fields != "" {
		mask, ok := c.masks.get(fields, parseFieldMask)
		if !ok {
			return Failure(http.StatusBadRequest, "invalidParameter", "Invalid field selection "+fields)
		}
		body = mask.apply(nil, body)
	}
	return Reply{Status: http.StatusOK, Body: string(body)}
}

func (c *Cloud) dispatch(in *call) (any, *apiError) {
	if strings.HasPrefix(in.Method, "container.") {
		if in.target.project != Project {
			return nil, gkeError("PERMISSION_DENIED", "Permission denied on resource project %s.", in.target.project)
		}
		return in.route.handle(c, in)
	}
	if err := c.checkScope(in); err != nil {
		return nil, err
	}
	in.target = c.byName(in.target)
	if op, err := c.replay(in); op != nil || err != nil {
		return op, err
	}
	return in.route.handle(c, in)
}

// decode reads a call's body as a T.
func decode[T any](in *call) (*T, *apiError) {
	v := new(T)
	if len(in.Body) == 0 {
		return v, nil
	}
	if err := json.Unmarshal(in.Body, v); err != nil {
		return nil, refusal(http.StatusBadRequest, "parseError", "INVALID_ARGUMENT", "Invalid JSON payload received. %v", err)
	}
	return v, nil
}

func encode(v any) []byte {
	switch v := v.(type) {
	case json.RawMessage:
		return v
	case *resource:
		return v.encoded()
	case json.Marshaler:
		// The SDK's types need no second pass to be compact.
		if b, err := v.MarshalJSON(); err == nil {
			return b
		}
	}
	b, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("gketest: encoding a %T: %v", v, err))
	}
	return b
}

// patched applies a call's body to current as a JSON merge patch, which is what
// Compute's PATCH means. For a PUT, the body alone is the result.
func patched[T any](in *call, current *resource) (*T, *apiError) {
	if strings.HasSuffix(in.Method, ".update") {
		return decode[T](in)
	}
	patch, err := decode[object](in)
	if err != nil {
		return nil, err
	}
	base, err := decode[object](&call{Request: Request{Body: current.encoded()}})
	if err != nil {
		return nil, err
	}
	// A patch that names no fingerprint has not inherited the right one.
	delete(*base, "fingerprint")
	return decode[T](&call{Request: Request{Body: encode(merge(*base, *patch))}})
}

func merge(base, patch object) object {
	if base == nil {
		base = object{}
	}
	for key, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(base, key)
		case object:
			inner, _ := base[key].(object)
			base[key] = merge(inner, value)
		default:
			base[key] = value
		}
	}
	return base
}
