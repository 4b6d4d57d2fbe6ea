package provider

import (
	"context"
	"fmt"
	"time"
)

// EventKind says what an [Event] reports.
type EventKind string

// The kinds of event.
const (
	// EventStarted is the first pass that finds something to do. Calls that
	// carry on with the same work under [NoWait] do not repeat it.
	EventStarted EventKind = "started"
	// EventProgress is a write that was made, or a change in what is awaited.
	EventProgress EventKind = "progress"
	// EventRetrying is a temporary failure, to be tried again after Delay.
	EventRetrying EventKind = "retrying"
	// EventRequestFailed is a request that was refused, or given up on.
	EventRequestFailed EventKind = "request failed"
	// EventOperationFailed is work that the cloud accepted and did not finish.
	EventOperationFailed EventKind = "operation failed"
	// EventFellBack is a member that takes a later choice, or another zone.
	EventFellBack EventKind = "fell back"
	// EventReturning is a try to put a better choice in a member's place.
	EventReturning EventKind = "returning"
	// EventRepairing is a member that is replaced for having stayed unhealthy.
	EventRepairing EventKind = "repairing"
	// EventRepairPaused is a group in which too many members have become unhealthy for any to be repaired.
	EventRepairPaused EventKind = "repair paused"
	// EventAlreadyGone ends a deletion that found nothing to delete.
	EventAlreadyGone EventKind = "already gone"
	// EventSucceeded ends a call whose goal is reached.
	EventSucceeded EventKind = "succeeded"
)

// Call identifies a call on a [Client].
type Call struct {
	// Provider is [Capabilities.Name].
	Provider string
	// Method is the Go method's name, such as "Ensure".
	Method   string
	Resource Ref
}

// Event is news of a call. It holds no secret.
type Event struct {
	Call
	Kind    EventKind
	Message string
	// Done of Total parts are finished, where Total is not zero. The last part counts only when the call succeeds.
	Done, Total int
	// Waiting says that Message tells what is awaited, and not what was done.
	Waiting bool
	// Minor marks bookkeeping, such as a note in a group's record. It is logged at debug level.
	Minor bool
	// Err is set for the failures, and with Delay for EventRetrying.
	Err   *Error
	Delay time.Duration
	// Changed says, for EventSucceeded, that there was something to do. Elapsed
	// is then how long it took, over all this client's calls for that goal.
	Changed bool
	Elapsed time.Duration
}

// String is one line for a person.
func (e Event) String() string {
	s := e.Resource.String() + ": " + string(e.Kind)
	if e.Total > 0 {
		s += fmt.Sprintf(" (%d of %d)", e.Done, e.Total)
	}
	if e.Message != "" {
		s += ": " + e.Message
	}
	return s
}

// Observer sees each call, and each request and event within it, for tracing
// and metrics. Its methods must be safe for concurrent use, and it never gains another.
type Observer interface {
	// StartCall returns the context for the call, and a function for its end.
	StartCall(context.Context, Call) (context.Context, func(error))
	// StartRequest does the same for one attempt at a request to the cloud.
	StartRequest(context.Context, Call, Request) (context.Context, func(error))
	// Event is given the context that StartCall returned.
	Event(context.Context, Event)
}
