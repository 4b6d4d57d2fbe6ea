package gketest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	container "google.golang.org/api/container/v1beta1"
)

// canonicalCodes are Google's status codes, by number.
var canonicalCodes = []string{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
	"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE",
	"UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

// clusterTask is what a GKE operation does. Any of its functions may be nil.
type clusterTask struct {
	kind string
	// pool is the target, unless that is the cluster.
	pool *pool
	// status is the pool's meanwhile, if it shows the operation at all.
	status string
	// takes is the operation's least length, if it is not the usual one.
	takes time.Duration
	// accept runs at once, and begin when the operation stops being PENDING.
	accept, begin func()
	// check is asked from then on, until it says done or fails.
	check func() (done bool, _ *apiError)
	// finish runs at the end, with the error if there was one.
	finish   func(*apiError)
	progress func() *container.OperationProgress
}

func (t clusterTask) holdsCluster() bool { return t.pool == nil || t.kind == "UPDATE_CLUSTER" }

type clusterOperation struct {
	clusterTask
	body *container.Operation
	json json.RawMessage // nil when stale
	// cancelled ends the operation when it is next checked.
	cancelled bool
}

func (op *clusterOperation) encoded() json.RawMessage {
	if op.json == nil {
		op.json = encode(op.body)
	}
	return op.json
}

// checkIdle lets a cluster run one operation of its own, or one on each pool.
func (c *Cloud) checkIdle(k *cluster, t clusterTask) *apiError {
	for _, op := range k.running {
		switch {
		case op.kind == "UPGRADE_MASTER":
			return busy(BusyPleaseWait, op.body.Name, 0)
		case op.holdsCluster():
			return busy(BusyUpdating, op.body.Name, 0)
		case t.holdsCluster() || op.pool.spec.Name == t.pool.spec.Name:
			return busy(BusyIncompatible, op.body.Name, 0)
		}
	}
	if limit := c.config.ClusterOperations; len(k.running) >= limit {
		return busy(BusyTooMany, "", limit)
	}
	return nil
}

// startClusterOperation accepts a write to GKE and returns its operation.
func (c *Cloud) startClusterOperation(in *call, k *cluster, t clusterTask) (any, *apiError) {
	if err := c.checkIdle(k, t); err != nil {
		return nil, err
	}
	if in.failWith != "" {
		t = clusterTask{kind: t.kind, pool: t.pool, check: func() (bool, *apiError) { return true, injectedFailure(in.failWith) }}
	}
	name := fmt.Sprintf("operation-%d-%016x", c.now.UnixMilli(), c.nextID())
	target := "clusters/" + k.name
	if t.pool != nil {
		target += "/nodePools/" + t.pool.spec.Name
		t.pool.activity = t.status
	}
	op := &clusterOperation{clusterTask: t, body: &container.Operation{
		Name: name, OperationType: t.kind, Status: "PENDING", Zone: k.location, StartTime: c.now.UTC().Format(time.RFC3339Nano),
		SelfLink: k.link(ProjectNumber, "operations/"+name), TargetLink: k.link(ProjectNumber, target),
	}}
	k.running = append(k.running, op)
	c.clusterOperations = append(c.clusterOperations, op)
	if t.accept != nil {
		t.accept()
	}
	takes := cmp.Or(t.takes, c.config.Delays.PoolOperation)
	c.after(min(c.config.Delays.Operation, takes), func() {
		op.body.Status = "RUNNING"
		op.json = nil
		if t.begin != nil {
			t.begin()
		}
	})
	c.after(takes, func() { c.checkOperation(k, op) })
	return op.encoded(), nil
}

func injectedFailure(code string) *apiError {
	if slices.Contains(canonicalCodes, code) {
		return gkeError(code, "The operation failed with %s.", code)
	}
	return gkeError("INTERNAL", "Google Compute Engine: [%s]: The operation failed.", code)
}

// checkOperation ends a GKE operation if its work is done or has failed, and
// otherwise looks again later.
func (c *Cloud) checkOperation(k *cluster, op *clusterOperation) {
	done := true
	err := (*apiError)(nil)
	if op.cancelled {
		err = gkeError("ABORTED", "Operation was aborted: %s.", op.body.Name)
	} else if op.check != nil {
		done, err = op.check()
	}
	if op.progress != nil {
		op.body.Progress = op.progress()
		op.json = nil
	}
	if !done && err == nil {
		c.after(c.config.Delays.Operation, func() { c.checkOperation(k, op) })
		return
	}
	if op.finish != nil {
		op.finish(err)
	}
	if op.pool != nil {
		op.pool.activity = ""
	}
	op.body.Status = "DONE"
	op.body.EndTime = c.now.UTC().Format(time.RFC3339Nano)
	op.json = nil
	if err != nil {
		op.body.StatusMessage = err.message
		op.body.Error = &container.Status{Code: int64(slices.Index(canonicalCodes, err.code)), Message: err.message}
	}
	this := func(other *clusterOperation) bool { return other == op }
	k.running = slices.DeleteFunc(k.running, this)
	c.after(operationRetention, func() { c.clusterOperations = slices.DeleteFunc(c.clusterOperations, this) })
}

func (c *Cloud) getClusterOperation(in *call) (any, *apiError) {
	for _, op := range slices.Backward(c.clusterOperations) {
		if op.body.Name == in.target.name && op.body.Zone == in.target.scope {
			return op.encoded(), nil
		}
	}
	return nil, gkeError("NOT_FOUND", "Not found: projects/%s/locations/%s/operations/%s.", Project, in.target.scope, in.target.name)
}

// cancelClusterOperation stops an upgrade of nodes, the only kind that can be cancelled.
func (c *Cloud) cancelClusterOperation(in *call) (any, *apiError) {
	for _, op := range c.clusterOperations {
		running := op.body.Name == in.target.name && op.body.Status != "DONE"
		if running && op.kind == "UPGRADE_NODES" {
			op.cancelled = true
			return &container.Empty{}, nil
		}
	}
	return nil, gkeError("FAILED_PRECONDITION", "Operation %s is not a running upgrade of nodes.", in.target.name)
}

func (c *Cloud) listClusterOperations(in *call) (any, *apiError) {
	if c.unreachable[in.target.scope] {
		return &container.ListOperationsResponse{MissingZones: []string{in.target.scope}}, nil
	}
	var ops []json.RawMessage
	for _, op := range c.clusterOperations {
		if in.target.scope == "-" || op.body.Zone == in.target.scope {
			ops = append(ops, op.encoded())
		}
	}
	return listOf("operations", ops), nil
}
