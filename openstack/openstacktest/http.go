package openstacktest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Service is one of the emulated services. Its value is its type in the catalog, and the first segment of its URLs.
type Service string

// The emulated services.
const (
	Keystone Service = "identity"
	Nova     Service = "compute"
	Neutron  Service = "network"
	Octavia  Service = "load-balancer"
	Glance   Service = "image"
	Cinder   Service = "volumev3"
)

// Request is a request that the cloud received.
type Request struct {
	Time    time.Time
	Service Service
	Method  string
	// Path follows the API version, or Cinder's project, as in /servers/detail, /ports, /lbaas/pools and /auth/tokens.
	// It is "/" for version discovery.
	Path   string
	Query  url.Values
	Header http.Header
	Body   string
	// Status is the one that the client was given, or 0 if it got none.
	Status int
}

// IsWrite reports whether the request asks for a change. Logging in is not one.
func (r Request) IsWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Path != "/auth/tokens"
}

// String gives the request in one line, such as "GET compute/servers?name=web 200".
func (r Request) String() string {
	target := url.URL{Path: string(r.Service) + r.Path, RawQuery: r.Query.Encode()}
	return fmt.Sprintf("%s %s %d", r.Method, &target, r.Status)
}

// Requests returns the requests received since the cloud was made or the log was reset, oldest first.
func (c *Cloud) Requests() []Request {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.log)
}

// ResetRequests empties the log.
func (c *Cloud) ResetRequests() {
	c.lock()
	defer c.unlock()
	c.log = nil
}

// RoundTrip answers the request in process, whatever host it names.
func (c *Cloud) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := c.exchange(r, r.URL.Scheme+"://"+r.URL.Host)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		Status:     fmt.Sprintf("%d %s", answer.status, http.StatusText(answer.status)),
		StatusCode: answer.status,
		Proto:      "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:        answer.header,
		Body:          io.NopCloser(bytes.NewReader(answer.encoded)),
		ContentLength: int64(len(answer.encoded)),
		Request:       r,
	}, nil
}

// ServeHTTP answers the request. The catalog and all links point at the address by which the client came.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	origin := "http://" + r.Host
	if r.TLS != nil {
		origin = "https://" + r.Host
	}
	answer, err := c.exchange(r, origin)
	if err != nil {
		panic(http.ErrAbortHandler) // net/http's way to close a connection without a reply.
	}
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.encoded)
}

// A call is a request on its way through a service.
type call struct {
	Request
	origin   string   // scheme and host
	version  string   // the API version in the path
	segments []string // of Path, unescaped
	args     []string // the segments that the route's wildcards matched
	project  *project
	micro    int // the N of Nova's microversion 2.N
}

func newCall(r *http.Request, origin string) (*call, error) {
	var body strings.Builder
	if r.Body != nil {
		_, err := io.Copy(&body, r.Body)
		_ = r.Body.Close()
		if err != nil {
			return nil, fmt.Errorf("reading the request: %w", err)
		}
	}
	segments := strings.Split(strings.Trim(r.URL.EscapedPath(), "/"), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath returns only valid escapes.
	}
	q := &call{origin: origin, segments: segments[1:], Request: Request{
		Time: time.Now(), Service: Service(segments[0]), Method: cmp.Or(r.Method, http.MethodGet),
		Query: r.URL.Query(), Header: r.Header.Clone(), Body: body.String(),
	}}
	if len(q.segments) > 0 && servesVersion(q.Service, q.segments[0]) {
		q.version = q.segments[0]
		q.segments = q.segments[1:]
	}
	if q.Service == Cinder && len(q.segments) > 0 && uuid.Validate(q.segments[0]) == nil {
		q.segments = q.segments[1:] // The project, which the token also gives.
	}
	q.Path = "/" + strings.Join(q.segments, "/")
	return q, nil
}

// root is the URL of the service, without a version.
func (q *call) root() string { return q.origin + "/" + string(q.Service) }

// link is the call's own URL with another query.
func (q *call) link(query url.Values) string {
	return q.root() + "/" + q.version + q.Path + "?" + query.Encode()
}

// json returns the body, or nil if that is not a JSON object.
func (q *call) json() object {
	var body object
	if json.Unmarshal([]byte(q.Body), &body) != nil {
		return nil
	}
	return body
}

// A reply is a service's answer. Checks return a nil reply when they pass.
type reply struct {
	status  int
	header  http.Header
	body    any
	encoded []byte // filled from body before the lock is released
}

func respond(status int, body any) *reply {
	return &reply{status: status, header: http.Header{}, body: body}
}

func ok(body any) *reply { return respond(http.StatusOK, body) }

func noContent() *reply { return respond(http.StatusNoContent, nil) }

func plainText(status int, contentType, text string) *reply {
	return &reply{status: status, header: http.Header{"Content-Type": {contentType}}, encoded: []byte(text)}
}

func (r *reply) encode() *reply {
	if r.body != nil {
		encoded, err := json.Marshal(r.body)
		if err != nil {
			return plainText(http.StatusInternalServerError, "text/plain", err.Error())
		}
		r.encoded = encoded
		r.body = nil
		r.header.Set("Content-Type", "application/json")
	}
	return r
}

// A route's pattern is a path in which * stands for one segment.
type route struct {
	method  string
	pattern string
	handle  func(*call) *reply
}

func matchPath(pattern string, segments []string) (args []string, matched bool) {
	rest := strings.TrimPrefix(pattern, "/")
	for _, segment := range segments {
		var want string
		want, rest, _ = strings.Cut(rest, "/")
		if want == "*" {
			args = append(args, segment)
		} else if want != segment || want == "" {
			return nil, false
		}
	}
	return args, rest == ""
}

// serve answers a call. The lock is held.
func (c *Cloud) serve(q *call) *reply {
	answer := c.dispatch(q).encode()
	id := "req-" + c.newID()
	answer.header.Set("X-Openstack-Request-Id", id)
	if q.micro > 0 {
		answer.header.Set("X-Compute-Request-Id", id)
		answer.header.Set("Openstack-Api-Version", fmt.Sprintf("compute 2.%d", q.micro))
		answer.header.Set("X-Openstack-Nova-Api-Version", fmt.Sprintf("2.%d", q.micro))
	}
	return answer
}

// dispatch authenticates a call and passes it to the route that matches.
func (c *Cloud) dispatch(q *call) *reply {
	routes := c.routes[q.Service]
	switch {
	case routes != nil && q.asksForVersions():
		return c.discover(q)
	case routes == nil || q.version == "":
		return noSuchPath()
	}

	if !q.isLogin() {
		if refusal := c.authenticate(q); refusal != nil {
			return refusal
		}
	}
	if q.Service == Nova {
		if refusal := c.checkNovaRequest(q); refusal != nil {
			return refusal
		}
	}

	pathExists := false
	for _, r := range routes {
		if args, matched := matchPath(r.pattern, q.segments); matched {
			if r.method == q.Method {
				q.args = args
				return r.handle(q)
			}
			pathExists = true
		}
	}
	if pathExists {
		return serviceError(q.Service, http.StatusMethodNotAllowed, "The method is not allowed for this resource.")
	}
	return noSuchPath()
}

func (q *call) asksForVersions() bool {
	return q.Method == http.MethodGet && (q.Path == "/" || q.Path == "/versions")
}

func (q *call) isLogin() bool {
	return q.Service == Keystone && q.Method == http.MethodPost && q.Path == "/auth/tokens"
}

func noSuchPath() *reply {
	return plainText(http.StatusNotFound, "text/plain; charset=UTF-8", "404 Not Found\n\nThe resource could not be found.\n")
}

func servesVersion(service Service, version string) bool {
	switch service {
	case Keystone, Cinder:
		return version == "v3"
	case Nova:
		return version == "v2.1"
	case Neutron:
		return version == "v2.0"
	case Octavia:
		return version == "v2" || version == "v2.0"
	case Glance:
		return version == "v2"
	}
	return false
}

// discover serves the version documents, which need no token.
func (c *Cloud) discover(q *call) *reply {
	version := func(id, status, path string) object {
		return object{"id": id, "status": status, "links": []link{{"self", q.root() + path}}}
	}
	switch q.Service {
	case Keystone:
		v3 := version("v3.14", "stable", "/v3/")
		if q.version != "" {
			return ok(object{"version": v3})
		}
		return respond(http.StatusMultipleChoices, object{"versions": object{"values": []object{v3}}})
	case Nova:
		v2 := version("v2.1", "CURRENT", "/v2.1/")
		v2["min_version"] = "2.1"
		v2["version"] = fmt.Sprintf("2.%d", c.config.MaxMicroversion)
		if q.version != "" {
			return ok(object{"version": v2})
		}
		return ok(object{"versions": []object{v2}})
	case Neutron:
		return ok(object{"versions": []object{version("v2.0", "CURRENT", "/v2.0/")}})
	case Cinder:
		return ok(object{"versions": []object{version("v3.0", "CURRENT", "/v3/")}})
	case Octavia:
		var versions []object
		for minor := range 26 {
			versions = append(versions, version(fmt.Sprintf("v2.%d", minor), "SUPPORTED", "/v2"))
		}
		return ok(object{"versions": append(versions, version("v2.26", "CURRENT", "/v2"))})
	default:
		status := http.StatusMultipleChoices
		if q.Path == "/versions" {
			status = http.StatusOK
		}
		return respond(status, object{"versions": []object{version("v2.15", "CURRENT", "/v2/"), version("v2.0", "SUPPORTED", "/v2/")}})
	}
}
