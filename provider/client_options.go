package provider

import (
	"context"
	"log/slog"
	"time"

	"github.com/muster/muster/retry"
)

// Options configure a [Client]. Only Owner is required.
type Options struct {
	// Owner marks everything that the client creates, and it changes nothing
	// else. It is a DNS label of at most 40 characters: see [Name].
	Owner string

	// OnEvent hears the events of every call, one at a time for each call. Like
	// the hooks it runs within a pass, so it must not change that call's resource.
	OnEvent func(Event)
	// Logger gets events, and at debug level requests. By default nothing is logged.
	Logger *slog.Logger
	// Observer traces and measures: see package telemetry.
	Observer Observer

	// Retry is the timing of retries and polls.
	Retry retry.Policy
	// RateLimit is the most requests a second, over all calls, after a first
	// Burst. Zero means no limit. Burst defaults to one second's worth.
	RateLimit float64
	Burst     int
	// ParallelWrites is the most writes in flight over all calls, shared fairly
	// among resources. The default is 10. A write that hands over a goal under
	// [UntilAccepted] does not count.
	ParallelWrites int
	// RequestTimeout cuts off one request and its reply. The default is 1 minute.
	RequestTimeout time.Duration
	// ProgressDeadline is how long work may stand still before the call fails
	// with [ErrFailed]. The default is 30 minutes.
	ProgressDeadline time.Duration

	// Ready is asked about each running member while members are being replaced.
	// An old member goes only when enough others have passed. It is also asked
	// before a member joins a load balancer that has a WarmUp.
	Ready Hook
	// BeforeRemove is asked before a member's machine is deleted, for whatever
	// reason, and before it leaves its load balancers.
	BeforeRemove Hook
	// Healthy is asked about each running member of a group that has Repair. Any
	// error means unhealthy, and fails no call, except for those that say that the
	// hook could not find out: ErrUnavailable, ErrThrottled, ErrBusy,
	// ErrUnauthenticated and ErrPermissionDenied.
	Healthy Hook

	// Bootstrap holds the functions that a spec's Bootstrap can name. A client that lacks
	// a group's function can read, resize and shrink the group, but creates no machine.
	Bootstrap map[string]Bootstrap
}

// Hook is a question about a member. It returns nil for yes, [ErrInProgress]
// for "ask again", and another error to fail the call. It is asked repeatedly,
// by any process and for several members at once, and should not block. If it
// panics, so does the call, on the caller's goroutine; so too for event handlers.
type Hook func(ctx context.Context, group string, member Member) error

// CallOption adjusts one call. A call ignores those that have no meaning for it.
type CallOption func(*callOptions)

type callOptions struct {
	noWait, untilAccepted bool
	allowReplace, adopt   bool
	includeUnowned        bool
	backendsOnly          bool
	finishWrites          bool
	ignoreLoadBalancers   bool
	sweepUnrecorded       bool
	skipUnusableBackends  bool
	version               *string
	set                   string
	adoptID               string
	plannedSeparately     []string
	handlers              []func(Event)
}

// NoWait makes a call return where it would sleep, with an error for which
// [RetryAfter] says yes. Making the same call again carries on. A cloud that
// stays unavailable keeps giving such errors: giving up is left to the caller.
// One short pause remains, before a group with its record in Glance gets new machines.
func NoWait() CallOption { return func(o *callOptions) { o.noWait = true } }

// UntilAccepted makes a call succeed as soon as its goal is durable in the
// cloud. For a node group, Reconcile finishes the work.
func UntilAccepted() CallOption { return func(o *callOptions) { o.untilAccepted = true } }

// FinishWrites makes a call whose context ends send nothing more, but wait for
// the replies to the writes that it has sent, each within [Options.RequestTimeout].
// Use it where a cleanup follows, which a write that landed later would escape.
func FinishWrites() CallOption { return func(o *callOptions) { o.finishWrites = true } }

// OnEvent adds a handler for this call's events, like [Options.OnEvent].
func OnEvent(f func(Event)) CallOption {
	return func(o *callOptions) {
		if f != nil {
			o.handlers = append(o.handlers, f)
		}
	}
}

// IfVersion makes a change fail with [ErrConflict] unless the resource has this
// version, or the goal is already in place. The empty version is that of a
// resource that does not exist.
func IfVersion(v string) CallOption { return func(o *callOptions) { o.version = &v } }

// AllowReplace permits a change that destroys a whole group, a lone instance or
// a load balancer's address.
func AllowReplace() CallOption { return func(o *callOptions) { o.allowReplace = true } }

// IgnoreLoadBalancers lets a call on a node group go ahead when its load
// balancers cannot be read or changed. Machines are then deleted though they
// may still be backends.
func IgnoreLoadBalancers() CallOption { return func(o *callOptions) { o.ignoreLoadBalancers = true } }

// PlannedSeparately tells Plan on a node group that the caller plans these load
// balancers too, so that it need not read them to see whether their backends are up to date.
func PlannedSeparately(loadBalancers ...string) CallOption {
	return func(o *callOptions) { o.plannedSeparately = append(o.plannedSeparately, loadBalancers...) }
}

// SkipUnusableBackends lets a call on a load balancer leave out the named
// instances that it cannot reach, such as those on another network. Without it
// one such instance is [ErrInvalid], and no backend changes.
func SkipUnusableBackends() CallOption { return func(o *callOptions) { o.skipUnusableBackends = true } }

// SweepUnrecorded lets Sweep delete the machines of node groups that have no
// record. They may be serving: if the record was merely lost, ensure the group instead.
func SweepUnrecorded() CallOption { return func(o *callOptions) { o.sweepUnrecorded = true } }

// Adopt lets Ensure take over a resource of that name that has no owner, or a
// node group whose record does not yet say which project and region it is for.
func Adopt() CallOption { return func(o *callOptions) { o.adopt = true } }

// AdoptID is [Adopt] for the load balancer with this ID of the cloud's, whatever it is
// called now. If the owner has none of the spec's name, Ensure gives that one the name, and
// Get with [IncludeUnowned] returns it. It is [ErrUnsupported] without [Capabilities.AdoptsByID].
func AdoptID(id string) CallOption {
	return func(o *callOptions) {
		o.adopt = true
		o.adoptID = id
	}
}

// IncludeUnowned makes Get and List return resources without the owner's mark too.
func IncludeUnowned() CallOption { return func(o *callOptions) { o.includeUnowned = true } }

// BackendsOnly lets Get on a load balancer save requests. Only the marks, the name and
// Spec.Backends are then sure to be filled in, and Version must not be given to [IfVersion].
func BackendsOnly() CallOption { return func(o *callOptions) { o.backendsOnly = true } }

// InSet marks what the call creates or adopts as part of a named set, so that
// the set can later be pruned. The name follows the rule for [Options.Owner].
func InSet(name string) CallOption { return func(o *callOptions) { o.set = name } }
