package gcp

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// namesPerFilter keeps the URL of a list well under 8 KiB.
const namesPerFilter = 60

// Compute is the Compute Engine API for one project.
type Compute struct {
	*compute.Service
	Project string
	poller  Poller[*compute.Operation]
	// newest shares the lists of the newest operations, by scope.
	newest retry.Shared[string, []*compute.Operation]
	// filterThrottledAt is when Google last throttled a list of operations that had a filter.
	filterThrottledAt atomic.Pointer[time.Time]
}

// NewCompute makes no request. endpoint is as for [Connection.Options].
func NewCompute(ctx context.Context, c *Connection, endpoint, project string) (*Compute, error) {
	if err := CheckProject(project); err != nil {
		return nil, err
	}
	options, err := c.Options(endpoint)
	if err != nil {
		return nil, err
	}
	service, err := compute.NewService(ctx, options...)
	if err != nil {
		return nil, Classify(err)
	}
	api := &Compute{Service: service, Project: project}
	api.poller.Get = api.operation
	api.poller.List = api.operationsNamed
	api.poller.Done = func(op *compute.Operation) bool { return op.Status == "DONE" }
	return api, nil
}

// Read sends a call of either SDK under ctx, and classifies its error.
func Read[T any, C interface {
	Context(context.Context) C
	Do(...googleapi.CallOption) (T, error)
}](ctx context.Context, call C) (T, error) {
	v, err := call.Context(ctx).Do()
	return v, Classify(err)
}

// Find is [Read] for a resource that may be absent, in which case it returns nil.
func Find[T any, C interface {
	Context(context.Context) C
	Do(...googleapi.CallOption) (*T, error)
}](ctx context.Context, call C) (*T, error) {
	v, err := Read(ctx, call)
	if errors.Is(err, provider.ErrNotFound) {
		return nil, nil
	}
	return v, err
}

// All returns the items on every page of a list, or an error.
func All[P, T any](ctx context.Context, call interface {
	Pages(context.Context, func(*P) error) error
}, items func(*P) []T,
) ([]T, error) {
	var all []T
	err := call.Pages(ctx, func(page *P) error {
		all = append(all, items(page)...)
		return nil
	})
	if err != nil {
		return nil, Classify(err)
	}
	return all, nil
}

// Matching is a term of a list filter, which holds if the whole field matches
// one of the regular expressions. Terms may be joined by spaces. The
// expressions must be free of quotes and backslashes.
func Matching(field string, patterns ...string) string {
	return "(" + field + ` eq "(` + strings.Join(patterns, "|") + `)")`
}

// WriteCall is a call of the SDK that changes something.
type WriteCall[C any] interface {
	Context(context.Context) C
	RequestId(string) C
	Do(...googleapi.CallOption) (*compute.Operation, error)
}

// Write wraps a call, which it sends with a request ID of its own: Google may
// answer a repeated one with the earlier operation, failed or not.
func Write[C WriteCall[C]](api *Compute, summary string, call C) provider.Write {
	return provider.Write{Summary: summary, Do: func(ctx context.Context) (provider.Operation, error) {
		return api.Started(call.RequestId(uuid.NewString()).Context(ctx).Do())
	}}
}

// Started turns the outcome of a write into that of [provider.Write.Do].
func (c *Compute) Started(op *compute.Operation, err error) (provider.Operation, error) {
	switch {
	case err != nil:
		return nil, Classify(err)
	case op.Status == "DONE" && op.Error == nil:
		return nil, nil
	}
	return c.Await(op), nil
}

// Await returns the poll of an operation.
func (c *Compute) Await(op *compute.Operation) provider.Operation {
	poll := func(context.Context) (*compute.Operation, error) { return op, nil }
	if op.Status != "DONE" {
		poll = c.poller.Watch(Resource{Zone: LastSegment(op.Zone), Region: LastSegment(op.Region)}.scope(), op.Name)
	}
	return func(ctx context.Context) (provider.OperationStatus, error) {
		op, err := poll(ctx)
		if err != nil || op.Status != "DONE" {
			return provider.OperationStatus{}, err
		}
		return provider.OperationStatus{Done: true, Err: Outcome(op)}, nil
	}
}

// Outcome returns the error that an operation ended with, or nil.
func Outcome(op *compute.Operation) error {
	if op.Error == nil {
		return nil
	}
	e := Failure("", op.HttpErrorMessage)
	// Of several errors, the first may say only that the others happened.
	for i, cause := range op.Error.Errors {
		if next := Failure(cause.Code, cause.Message); i == 0 || (e.Code == provider.ErrFailed && next.Code != e.Code) {
			e = next
		}
	}
	e.RequestID = op.Name
	return e
}

// LastSegment returns the name at the end of a link.
func LastSegment(link string) string { return link[strings.LastIndex(link, "/")+1:] }

// Template returns a regional or global instance template, or nil if there is none.
func (c *Compute) Template(ctx context.Context, r Resource) (*compute.InstanceTemplate, error) {
	switch {
	case r.Name == "":
		return nil, nil
	case r.Region != "":
		return Find(ctx, c.RegionInstanceTemplates.Get(r.Project, r.Region, r.Name))
	}
	return Find(ctx, c.InstanceTemplates.Get(r.Project, r.Name))
}

// MetadataOf returns the items of an instance's or a template's metadata, which may be nil.
func MetadataOf(metadata *compute.Metadata) map[string]string {
	items := map[string]string{}
	if metadata != nil {
		for _, item := range metadata.Items {
			items[item.Key] = *cmp.Or(item.Value, new(string))
		}
	}
	return items
}
