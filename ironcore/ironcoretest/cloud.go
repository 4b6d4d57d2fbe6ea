// Package ironcoretest is an in-process IronCore for tests: a Kubernetes API server for
// IronCore's kinds, Secrets and Events, with controllers behind it.
//
// A [Cloud] opens no socket and starts no goroutine or timer. Each request first brings it up
// to time.Now, so it works under testing/synctest as well as in real time.
//
// It starts with:
//
//   - the machine classes "small" and "medium", and "unschedulable", for which no pool has room;
//   - the volume class "fast", and "unschedulable", for which no pool has room;
//   - the zones "az1" and "az2" in "region1", with the pools "pool-az1" and "pool-az2";
//   - in the namespace "default", the networks "private" and "storage", and the prefixes
//     "private-subnet", "private-v6" and "storage-subnet".
//
// It serves get, list, create, update, merge patch and delete. It has no watch, discovery,
// server-side apply or authorization, and keeps only the fields that Muster uses.
package ironcoretest

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/internal/standin"
)

// Namespace is the namespace that has networks and prefixes from the start.
const Namespace = "default"

// Config sets a Cloud's pace. The zero value is ready to use.
type Config struct {
	// BootTime is how long a machine takes to start: 3 seconds by default.
	BootTime time.Duration
	// ShutdownTime is how long a machine takes to stop or be destroyed: 1 second by default.
	ShutdownTime time.Duration
	// NetworkTime is how long an interface or a load balancer takes to get its addresses:
	// 1 second by default.
	NetworkTime time.Duration
	// ReactionTime is how long a controller takes to notice a change: 20 milliseconds by default.
	ReactionTime time.Duration
}

// Request is an entry in a Cloud's log.
type Request struct {
	Method string
	// URL is the path and the query.
	URL  string
	Body []byte
	// Status and ResponseSize describe the answer.
	Status, ResponseSize int
}

// Cloud is an IronCore installation. It is safe for concurrent use.
type Cloud struct {
	mu       sync.Mutex
	store    *store
	kinds    map[string]api.Kind // by group/version/resource
	seeded   map[standin.Key]bool
	pages    map[string]page
	requests []Request
}

// New returns a Cloud that holds no machine and no load balancer.
func New(cfg Config) *Cloud {
	c := &Cloud{
		store: newStore(standin.Config{
			Reaction:       cmp.Or(cfg.ReactionTime, 20*time.Millisecond),
			Boot:           cmp.Or(cfg.BootTime, 3*time.Second),
			Shutdown:       cmp.Or(cfg.ShutdownTime, time.Second),
			Wiring:         cmp.Or(cfg.NetworkTime, time.Second),
			CollectGarbage: true,
		}),
		kinds: map[string]api.Kind{}, seeded: map[standin.Key]bool{}, pages: map[string]page{},
	}
	for _, kind := range api.Kinds() {
		c.kinds[kind.GroupVersion().String()+"/"+kind.Resource().Resource] = kind
	}
	defer c.lock()()
	for _, obj := range append(standin.Site(), standin.Tenant(Namespace)...) {
		_ = c.store.Create(obj) // The store is empty, so the name is free.
		c.seeded[standin.KeyOf(obj)] = true
	}
	return c
}

// lock takes the lock, catches up with the clock, and returns the function that unlocks.
func (c *Cloud) lock() func() {
	c.mu.Lock()
	c.store.controllers.Run(time.Now())
	return c.mu.Unlock
}

// RESTConfig returns a client-go configuration that reaches c in process, with no rate limit.
func (c *Cloud) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: "http://ironcore.invalid", Transport: c, QPS: -1,
		ContentConfig: rest.ContentConfig{ContentType: "application/json"},
	}
}

// ServeHTTP answers one request.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	status, reply := c.answer(r, body, w.Header())
	w.WriteHeader(status)
	_, _ = w.Write(reply)
}

// RoundTrip answers one request in process, whatever its host.
func (c *Cloud) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxBody+1)); err != nil {
			return nil, err
		}
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	header := http.Header{}
	status, reply := c.answer(r, body, header)
	return &http.Response{
		Status: strconv.Itoa(status) + " " + http.StatusText(status), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: header, Request: r,
		Body: io.NopCloser(bytes.NewReader(reply)), ContentLength: int64(len(reply)),
	}, nil
}

func (c *Cloud) answer(r *http.Request, body []byte, header http.Header) (int, []byte) {
	defer c.lock()()
	header.Set("Content-Type", "application/json")
	header.Set("Audit-Id", "audit-"+strconv.Itoa(len(c.requests)+1))
	status, reply := c.handle(r, body, header)
	c.requests = append(c.requests, Request{r.Method, r.URL.RequestURI(), body, status, len(reply)})
	return status, reply
}

// Requests returns the requests answered so far, oldest first.
func (c *Cloud) Requests() []Request {
	defer c.lock()()
	return slices.Clone(c.requests)
}

// Resource is one object.
type Resource struct {
	Kind, Name string
}

// String returns "Kind/name".
func (r Resource) String() string { return r.Kind + "/" + r.Name }

// Inventory lists what exists, by kind and name. It leaves out Events and what the
// Cloud started with, so it is empty when everything has been cleaned up.
func (c *Cloud) Inventory() []Resource {
	defer c.lock()()
	var found []Resource
	for _, entries := range c.store.objects {
		for _, e := range entries {
			if key := standin.KeyOf(e.obj); key.Kind != api.KindEvent && !c.seeded[key] {
				found = append(found, Resource{Kind: string(key.Kind), Name: key.Name})
			}
		}
	}
	slices.SortFunc(found, func(a, b Resource) int { return cmp.Compare(a.String(), b.String()) })
	return found
}

// SetQuota limits how many objects of a kind, such as "Machine" or "LoadBalancer", clients may
// create in each namespace. A negative limit removes the quota.
func (c *Cloud) SetQuota(kind string, limit int) {
	defer c.lock()()
	if limit < 0 {
		delete(c.store.quota, api.Kind(kind))
		return
	}
	c.store.quota[api.Kind(kind)] = limit
}

// SetCapacity sets how many machines of a class each pool of a zone can hold. Machines that
// are already placed stay.
func (c *Cloud) SetCapacity(zone, class string, machines int) {
	defer c.lock()()
	for _, obj := range c.store.List(api.KindMachinePool, "") {
		if pool := *obj.(*api.MachinePool); pool.Labels[api.LabelZone] == zone {
			allocatable := corev1.ResourceList{}
			maps.Copy(allocatable, pool.Status.Allocatable)
			allocatable[api.ClassResource(class)] = *resource.NewQuantity(int64(machines), resource.DecimalSI)
			pool.Status.Allocatable = allocatable
			c.store.put(&pool)
		}
	}
}
