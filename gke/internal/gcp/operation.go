package gcp

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/provider"
)

const (
	operationFields = "items(name,zone,region,status,operationType,targetLink,targetId,clientOperationId,endTime,error,httpErrorMessage)"
	newestFirst     = "creationTimestamp desc"
	// restFiltersFor is how long lists of operations go without a filter once Google has throttled one that had it.
	restFiltersFor = 10 * time.Minute
)

func (c *Compute) operation(ctx context.Context, scope, name string) (*compute.Operation, error) {
	switch kind, place, _ := strings.Cut(scope, "/"); kind {
	case "zones":
		return Read(ctx, c.ZoneOperations.Get(c.Project, place, name))
	case "regions":
		return Read(ctx, c.RegionOperations.Get(c.Project, place, name))
	}
	return Read(ctx, c.GlobalOperations.Get(c.Project, name))
}

var plainName = regexp.MustCompile(`^[-a-z0-9]+$`)

func (c *Compute) operationsNamed(ctx context.Context, scope string, names []string) (map[string]*compute.Operation, error) {
	found := map[string]*compute.Operation{}
	names = slices.DeleteFunc(names, func(name string) bool { return !plainName.MatchString(name) })
	for chunk := range slices.Chunk(names, namesPerFilter) {
		ops, err := c.filteredOperations(ctx, scope, Matching("name", chunk...))
		if err != nil {
			return nil, err
		}
		for _, op := range ops {
			found[op.Name] = op
		}
	}
	return found, nil
}

// UnfinishedOperations lists those that anyone has under way in the zone or region of place.
func (c *Compute) UnfinishedOperations(ctx context.Context, place Resource) ([]*compute.Operation, error) {
	ops, err := c.filteredOperations(ctx, place.scope(), `status != "DONE"`)
	return slices.DeleteFunc(slices.Clone(ops), func(op *compute.Operation) bool { return op.Status == "DONE" }), err
}

// NewestOperations lists the last 500 operations in the zone or region of place.
// Concurrent calls share one request, so the result must not be modified.
func (c *Compute) NewestOperations(ctx context.Context, place Resource) ([]*compute.Operation, error) {
	return c.newestOperations(ctx, place.scope())
}

func (c *Compute) newestOperations(ctx context.Context, scope string) ([]*compute.Operation, error) {
	return c.newest.Get(ctx, scope, func(ctx context.Context) ([]*compute.Operation, error) {
		return c.listOperations(ctx, scope, "")
	})
}

// filteredOperations lists the operations that pass a filter, and perhaps others.
//
// A filter that passes over many operations draws on a quota of the whole project,
// which cannot be raised. After a throttled list, the newest operations stand in for a while.
func (c *Compute) filteredOperations(ctx context.Context, scope, filter string) ([]*compute.Operation, error) {
	if at := c.filterThrottledAt.Load(); at != nil && time.Since(*at) < restFiltersFor {
		return c.newestOperations(ctx, scope)
	}
	ops, err := c.listOperations(ctx, scope, filter)
	if errors.Is(err, provider.ErrThrottled) {
		c.filterThrottledAt.Store(new(time.Now()))
	}
	return ops, err
}

func (c *Compute) listOperations(ctx context.Context, scope, filter string) ([]*compute.Operation, error) {
	switch kind, place, _ := strings.Cut(scope, "/"); kind {
	case "zones":
		return readOperations(ctx, c.ZoneOperations.List(c.Project, place), filter)
	case "regions":
		return readOperations(ctx, c.RegionOperations.List(c.Project, place), filter)
	}
	return readOperations(ctx, c.GlobalOperations.List(c.Project), filter)
}

// operationsCall is what the SDK's three lists of operations have in common.
type operationsCall[C any] interface {
	Filter(string) C
	OrderBy(string) C
	Fields(...googleapi.Field) C
	Context(context.Context) C
	Do(...googleapi.CallOption) (*compute.OperationList, error)
	Pages(context.Context, func(*compute.OperationList) error) error
}

// readOperations reads all that pass the filter or, if it is empty, one page of the newest.
func readOperations[C operationsCall[C]](ctx context.Context, call C, filter string) ([]*compute.Operation, error) {
	if filter != "" {
		return All(ctx, call.Filter(filter).Fields("nextPageToken,"+operationFields), func(page *compute.OperationList) []*compute.Operation { return page.Items })
	}
	page, err := Read(ctx, call.OrderBy(newestFirst).Fields(operationFields))
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}
