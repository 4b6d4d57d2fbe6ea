package gketest

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"
)

// operationRetention is the least time for which Google keeps a finished operation.
const operationRetention = time.Hour

// maxDescription is the longest description that Compute accepts.
const maxDescription = 2048

// computeTask is what a Compute operation does.
type computeTask struct {
	target ref
	// takes is the operation's length, if it is not the usual one.
	takes time.Duration
	// begin runs on acceptance and finish at the end. Either may be nil. An error
	// from either fails the operation, and finish does not follow a failed begin.
	begin, finish func() *apiError
}

// replay returns the operation that an earlier call with the same requestId began.
func (c *Cloud) replay(in *call) (*resource, *apiError) {
	id := in.Query.Get("requestId")
	if id == "" {
		return nil, nil
	}
	if u, err := uuid.Parse(id); err != nil || u == uuid.Nil {
		return nil, invalid("requestId", id, "Must be a valid, non-zero UUID.")
	}
	return c.requestIDs[id], nil
}

// startComputeOperation accepts a write and returns its operation.
func (c *Cloud) startComputeOperation(in *call, w computeTask) (any, *apiError) {
	id := in.Query.Get("requestId")
	op := &compute.Operation{
		OperationType: operationType(in.Method), Status: "RUNNING", User: "user@example.com",
		InsertTime: c.timestamp(), StartTime: c.timestamp(), TargetLink: w.target.link(), ClientOperationId: id,
		ForceSendFields: []string{"Progress"},
	}
	res := c.store(w.target.sibling("operations", fmt.Sprintf("operation-%d-%013x-%016x", c.now.UnixMilli(), c.serial, c.nextID())), op)
	op.CreationTimestamp = ""
	if id != "" {
		c.requestIDs[id] = res
	}

	var err *apiError
	if in.failWith != "" {
		err = refusal(http.StatusServiceUnavailable, "", in.failWith, "The operation failed with %s.", in.failWith)
	} else if w.begin != nil {
		err = w.begin()
	}
	if target := c.lookup(w.target); target != nil {
		op.TargetId = target.id
	}
	finish := func() {
		if err == nil && w.finish != nil {
			err = w.finish()
		}
		op.Status = "DONE"
		op.Progress = 100
		op.EndTime = c.timestamp()
		op.ForceSendFields = nil
		if err != nil {
			op.Error = err.operationError()
			op.HttpErrorStatusCode = int64(err.status)
			op.HttpErrorMessage = strings.ToUpper(http.StatusText(err.status))
		}
		res.invalidate()
		c.after(operationRetention, func() {
			c.erase(res)
			delete(c.requestIDs, id)
		})
	}
	switch {
	case w.takes > 0 && err == nil:
		c.after(w.takes, finish)
	case in.outside:
		finish()
	default:
		c.after(c.config.Delays.Operation, finish)
	}
	return res, nil
}

// operationType is the method's short name, except on groups, where Compute
// gives the whole ID.
func operationType(method string) string {
	if strings.HasPrefix(method, "compute.instanceGroup") {
		return method
	}
	return method[strings.LastIndex(method, ".")+1:]
}

// checkNew checks the name and description of a resource about to be created.
func (c *Cloud) checkNew(in *call, body any) (ref, *apiError) {
	r := in.target.named(c.field(body, "name").String())
	if err := checkName("resource.name", r.name); err != nil {
		return r, err
	}
	if c.lookup(r) != nil {
		return r, alreadyExists(r)
	}
	return r, c.checkDescription(body)
}

func (c *Cloud) checkDescription(body any) *apiError {
	if d := c.field(body, "description").String(); len(d) > maxDescription {
		return invalid("resource.description", d, "Must be at most 2048 characters long.")
	}
	return nil
}

// create inserts a resource. It can be read at once, and used when the operation
// is done. stored, if not nil, completes it.
func (c *Cloud) create(in *call, body any, uses []ref, stored func(*resource)) (any, *apiError) {
	r, err := c.checkNew(in, body)
	if err != nil {
		return nil, err
	}
	var res *resource
	return c.startComputeOperation(in, computeTask{
		target: r,
		begin: func() *apiError {
			if err := c.checkQuota(r.collection); err != nil {
				return err
			}
			res = c.store(r, body)
			res.unready = true
			c.setUses(res, uses...)
			if stored != nil {
				stored(res)
			}
			return nil
		},
		finish: func() *apiError {
			res.unready = false
			res.invalidate()
			return nil
		},
	})
}

// replace gives a resource a new body when the operation is done. Until then it
// takes no other write, and holds both its old and its new references.
func (c *Cloud) replace(in *call, res *resource, body any, uses []ref) (any, *apiError) {
	if name := c.field(body, "name").String(); name != "" && name != res.name {
		return nil, invalid("resource.name", name, "The name cannot be changed.")
	}
	if err := c.checkDescription(body); err != nil {
		return nil, err
	}
	return c.startComputeOperation(in, computeTask{
		target: res.ref,
		begin: func() *apiError {
			res.unready = true
			c.setUses(res, append(uses[:len(uses):len(uses)], res.uses...)...)
			return nil
		},
		finish: func() *apiError {
			res.unready = false
			c.rewrite(res, body)
			c.setUses(res, uses...)
			return nil
		},
	})
}

func (c *Cloud) checkUnused(r ref) *apiError {
	if users := c.usersOf(r); len(users) > 0 {
		return inUse(r, users[0])
	}
	return nil
}

func (c *Cloud) deleteResource(in *call) (any, *apiError) {
	res, err := c.findReady(in.target)
	if err != nil {
		return nil, err
	}
	if err := c.checkUnused(res.ref); err != nil {
		return nil, err
	}
	return c.startComputeOperation(in, computeTask{
		target: res.ref,
		begin:  func() *apiError { res.unready = true; return nil },
		finish: func() *apiError { c.erase(res); return nil },
	})
}

// updateIfUnchanged changes one fingerprinted part of a resource. Of two writers that
// both pass the first check, the second fails in its operation.
func (c *Cloud) updateIfUnchanged(in *call, res *resource, sent string, current func() string, apply func()) (any, *apiError) {
	if err := checkFingerprint(sent, current()); err != nil {
		return nil, err
	}
	return c.startComputeOperation(in, computeTask{target: res.ref, finish: func() *apiError {
		if c.lookup(res.ref) != res {
			return notFound(res.ref)
		}
		if err := checkFingerprint(sent, current()); err != nil {
			return err
		}
		apply()
		res.invalidate()
		return nil
	}})
}
