package gke

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	container "google.golang.org/api/container/v1beta1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	operationFields = "name,operationType,status,statusMessage,error,nodepoolConditions,clusterConditions,targetLink,startTime,endTime,progress/metrics"
	// In a stockout GKE keeps an operation running for half an hour or so. One that
	// has run for checkNodesAfter has its pool's nodes checked for a shortage, every checkNodesEvery.
	checkNodesAfter = 6 * time.Minute
	checkNodesEvery = 2 * time.Minute
)

// operations reads and polls the GKE operations of one cluster.
type operations struct {
	api               *container.ProjectsLocationsOperationsService
	location, cluster string
	poller            gcp.Poller[*container.Operation]
	lists             retry.Shared[struct{}, []*container.Operation]
}

func newOperations(api *container.ProjectsLocationsOperationsService, location, cluster string) *operations {
	o := &operations{api: api, location: location, cluster: cluster}
	o.poller.Done = ended
	o.poller.Get = func(ctx context.Context, _, name string) (*container.Operation, error) {
		return gcp.Read(ctx, api.Get(location+"/operations/"+name).Fields(operationFields))
	}
	o.poller.List = func(ctx context.Context, _ string, _ []string) (map[string]*container.Operation, error) {
		all, err := o.list(ctx)
		byName := make(map[string]*container.Operation, len(all))
		for _, op := range all {
			byName[op.Name] = op
		}
		return byName, err
	}
	return o
}

func ended(op *container.Operation) bool { return op.Status == "DONE" }

// list returns the operations of every cluster in the location: GKE has no
// filter. It may be partial, so nothing is concluded from an absence.
func (o *operations) list(ctx context.Context) ([]*container.Operation, error) {
	return o.lists.Get(ctx, struct{}{}, func(ctx context.Context) ([]*container.Operation, error) {
		reply, err := gcp.Read(ctx, o.api.List(o.location).Fields("operations("+operationFields+")"))
		if err != nil {
			return nil, err
		}
		return reply.Operations, nil
	})
}

// onPool returns the operations on a pool or its nodes, newest first.
func (o *operations) onPool(ctx context.Context, pool string) ([]*container.Operation, error) {
	all, err := o.list(ctx)
	// What comes before may have the project's number, and "zones" or "locations".
	target := "/clusters/" + o.cluster + "/nodePools/" + pool + "/"
	ops := slices.DeleteFunc(slices.Clone(all), func(op *container.Operation) bool { return !strings.Contains(op.TargetLink+"/", target) })
	slices.SortStableFunc(ops, func(a, b *container.Operation) int { return gcp.Time(b.StartTime).Compare(gcp.Time(a.StartTime)) })
	return ops, err
}

// awaitIgnoringFailure polls an operation that is not ours, and only has to end before we can write.
func (o *operations) awaitIgnoringFailure(op *container.Operation) provider.Operation {
	poll := o.await(op)
	return func(ctx context.Context) (provider.OperationStatus, error) {
		status, err := poll(ctx)
		status.Err = nil
		return status, err
	}
}

func (o *operations) await(op *container.Operation) provider.Operation {
	poll := func(context.Context) (*container.Operation, error) { return op, nil }
	if !ended(op) {
		poll = o.poller.Watch("", op.Name)
	}
	return func(ctx context.Context) (provider.OperationStatus, error) {
		op, err := poll(ctx)
		if err != nil {
			return provider.OperationStatus{}, err
		}
		status := provider.OperationStatus{Done: ended(op), Progress: progress(op)}
		if e := outcome(op); status.Done && e != nil {
			status.Err = e
		}
		return status, nil
	}
}

func progress(op *container.Operation) string {
	metrics := map[string]int64{}
	for _, m := range cmp.Or(op.Progress, &container.OperationProgress{}).Metrics {
		metrics[m.Name] = m.IntValue
	}
	if metrics["NODES_TOTAL"] == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d nodes", metrics["NODES_DONE"], metrics["NODES_TOTAL"])
}

// follow polls an operation on a pool. It ends early if the nodes that the
// operation waits for lack capacity or quota.
func (d *pools) follow(op *container.Operation, pool string) provider.Operation {
	poll := d.operations.await(op)
	if op.OperationType == "DELETE_NODE_POOL" {
		return poll
	}
	var mu sync.Mutex
	next := time.Now().Add(checkNodesAfter)
	due := func() bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(next) {
			return false
		}
		next = time.Now().Add(checkNodesEvery)
		return true
	}
	return func(ctx context.Context) (provider.OperationStatus, error) {
		status, err := poll(ctx)
		if err != nil {
			return status, err
		}
		createFailed := status.Err != nil && op.OperationType == "CREATE_NODE_POOL"
		worthReading := createFailed || (!status.Done && due())
		if !worthReading {
			return status, nil
		}

		// Reading the pool only adds detail to the status, so a failed read is ignored.
		switch v, err := d.read(ctx, pool); {
		case err != nil || v.pool == nil:
		case createFailed:
			status.Err = withPoolStatus(v.pool.Status, provider.AsError(status.Err))
		case isShortage(v.failure):
			status.Done = true
			status.Err = withPoolStatus(v.pool.Status, v.failure)
		}
		return status, nil
	}
}

// poolWrite wraps a call to GKE about one pool.
func poolWrite[C interface {
	Context(context.Context) C
	Do(...googleapi.CallOption) (*container.Operation, error)
}](d *pools, pool, summary string, call C) provider.Write {
	return provider.Write{Summary: summary, Commits: true, Do: func(ctx context.Context) (provider.Operation, error) {
		op, err := call.Context(ctx).Do()
		if err != nil {
			return nil, classify(err)
		}
		return d.follow(op, pool), nil
	}}
}
