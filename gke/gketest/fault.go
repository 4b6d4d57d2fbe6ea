package gketest

import (
	"net/http"
	"slices"
	"time"
)

// Fault makes chosen requests fail.
type Fault struct {
	// Method, if set, limits the fault to one method, named as in [Request].
	Method string
	// Match, if set, limits it further. It must not call the Cloud.
	Match func(Request) bool
	// Times is how many requests fail and For is how long they do. With neither
	// set, the fault lasts until it is removed.
	Times int
	For   time.Duration
	// Reply is what the client gets. The zero Reply drops the connection.
	Reply Reply
	// After lets the request take effect, so that only its reply is lost.
	After bool
	// Late, if positive, lets the request take effect that long after it failed.
	Late time.Duration
	// OperationError, if set, replaces the three fields above: a write is
	// accepted, and its operation changes nothing and ends with this error code,
	// such as QUOTA_EXCEEDED for Compute or INTERNAL for GKE.
	OperationError string
}

// Reply is an HTTP reply. Its content type is JSON unless Header says otherwise.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Throttled is Compute's rate limit, which arrives as 403.
func Throttled() Reply {
	return (&apiError{
		status: http.StatusForbidden, reason: "rateLimitExceeded", domain: "usageLimits", info: "RATE_LIMIT_EXCEEDED",
		message: "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute' of service " +
			"'compute.googleapis.com' for consumer 'project_number:" + ProjectNumber + "'.",
	}).reply()
}

// Failure is an error reply with the given status and reason, such as 503
// "backendError" or 403 "forbidden".
func Failure(status int, reason, message string) Reply {
	return (&apiError{status: status, reason: reason, message: message}).reply()
}

// BusyShape is one of the ways in which GKE says that a cluster is busy.
type BusyShape int

const (
	// BusyIncompatible is 400 with the reason CLUSTER_ALREADY_HAS_OPERATION.
	BusyIncompatible BusyShape = iota
	// BusyPleaseWait is 400, "... is currently ... Please wait and try again".
	BusyPleaseWait
	// BusyUpdating is 400, "Cluster is currently being created, deleted, updated or repaired".
	BusyUpdating
	// BusyTooMany is 429, "Too many operations".
	BusyTooMany
)

// Busy is GKE's reply to a write on a busy cluster.
func Busy(shape BusyShape) Reply { return busy(shape, "operation-0-0", 5).reply() }

func busy(shape BusyShape, operation string, limit int) *apiError {
	switch shape {
	case BusyPleaseWait:
		return gkeError("FAILED_PRECONDITION",
			"Operation %s is currently upgrading cluster %s. Please wait and try again once it is done.", operation, Cluster)
	case BusyUpdating:
		return gkeError("FAILED_PRECONDITION", "Cluster is currently being created, deleted, updated or repaired and cannot be updated.")
	case BusyTooMany:
		return gkeError("RESOURCE_EXHAUSTED",
			"Too many operations are currently executing: the cluster hits the concurrent operations quota %d.", limit)
	default:
		e := gkeError("FAILED_PRECONDITION", "Cluster is running incompatible operation %s.", operation)
		e.info = "CLUSTER_ALREADY_HAS_OPERATION"
		return e
	}
}

type armedFault struct {
	Fault
	until time.Time
	hits  int
}

// Inject arms a fault and returns the function that removes it. Of several
// faults that match a request, the earliest applies.
func (c *Cloud) Inject(f Fault) (remove func()) {
	defer c.lock()()
	armed := &armedFault{Fault: f, until: c.now.Add(f.For)}
	c.faults = append(c.faults, armed)
	return func() {
		defer c.lock()()
		c.faults = slices.DeleteFunc(c.faults, func(a *armedFault) bool { return a == armed })
	}
}

func (c *Cloud) faultFor(r Request) *Fault {
	for _, f := range c.faults {
		switch {
		case f.Times > 0 && f.hits >= f.Times,
			f.For > 0 && !c.now.Before(f.until),
			f.Method != "" && f.Method != r.Method,
			f.OperationError != "" && !r.Write,
			f.Match != nil && !f.Match(r):
		default:
			f.hits++
			return &f.Fault
		}
	}
	return nil
}

func (c *Cloud) throttled() bool {
	if minute := c.now.Truncate(time.Minute); !minute.Equal(c.minute) {
		c.minute = minute
		c.inMinute = 0
	}
	c.inMinute++
	return c.config.RequestsPerMinute > 0 && c.inMinute > c.config.RequestsPerMinute
}
