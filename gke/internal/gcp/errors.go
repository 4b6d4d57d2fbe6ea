package gcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/googleapi"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Classify gives an error from either SDK its code. It returns nil for nil.
func Classify(err error) error {
	if err == nil {
		return nil
	}
	if _, coded := errors.AsType[*provider.Error](err); coded {
		return provider.AsError(err)
	}
	if reply, ok := errors.AsType[*googleapi.Error](err); ok {
		return classifyReply(reply)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return &provider.Error{Code: provider.ErrUnavailable, Message: "the reply is not JSON", Err: err}
	}
	return provider.AsError(err)
}

func classifyResponse(resp *http.Response, body []byte) *provider.Error {
	copied := *resp
	copied.Body = io.NopCloser(bytes.NewReader(body))
	return provider.AsError(Classify(googleapi.CheckResponse(&copied)))
}

var missingProject = regexp.MustCompile(`'projects/[^/']*' was not found`)

func classifyReply(reply *googleapi.Error) *provider.Error {
	e := &provider.Error{Message: scrub(reply.Message), RetryAfter: retry.AfterHeader(reply.Header), Err: reply}
	why := reasonsOf(reply)
	e.Code = cmp.Or(codeByCause(reply, why), codeByStatus(reply, why))
	if e.Code == provider.ErrNotFound && missingProject.MatchString(reply.Message) {
		e.Code = provider.ErrInvalid
		e.Field = "Project"
	}
	e.Message = cmp.Or(e.Message, fmt.Sprintf("%d %s", reply.Code, http.StatusText(reply.Code)))
	return e
}

// codeByCause returns the code for a cause that decides it whatever the HTTP status, or "".
func codeByCause(reply *googleapi.Error, why reasons) provider.Code {
	switch {
	case why.has("CLUSTER_ALREADY_HAS_OPERATION", "resourceNotReady", "operationInProgress") || saysBusy(reply.Message):
		return provider.ErrBusy
	// Throttling comes as 403, in words that begin "Quota exceeded", so only the reason tells.
	case why.has("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED", "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"):
		return provider.ErrThrottled
	case why.has("quotaExceeded", "QUOTA_EXCEEDED"):
		return provider.ErrQuotaExceeded
	}
	return exhaustion(reply.Message)
}

// codeByStatus returns the code for a reply's HTTP status, as its reasons refine it.
func codeByStatus(reply *googleapi.Error, why reasons) provider.Code {
	status := reply.Code
	switch {
	case status == http.StatusTooManyRequests:
		return provider.ErrThrottled
	case status == http.StatusUnauthorized:
		return provider.ErrUnauthenticated
	case status == http.StatusForbidden:
		return provider.ErrPermissionDenied
	case status == http.StatusNotFound && why.has("notFound", "NOT_FOUND"):
		return provider.ErrNotFound
	case status == http.StatusNotFound:
		// A 404 with no reason comes from a proxy, which knows nothing of the resource.
		return provider.ErrUnavailable
	case why.has("resourceInUseByAnotherResource", "resourceIsProtected", "instanceInMultipleLoadBalancedIgs"):
		return provider.ErrInUse
	case status == http.StatusPreconditionFailed:
		return unmetCondition(reply.Message)
	case status == http.StatusConflict:
		return provider.ErrConflict
	case status == http.StatusNotImplemented:
		return provider.ErrUnsupported
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return provider.ErrUnavailable
	case status == http.StatusBadRequest && !why.has("failedPrecondition", "FAILED_PRECONDITION"):
		return provider.ErrInvalid
	}
	return provider.ErrFailed
}

// reasons are the machine-readable causes in an error reply.
type reasons []string

func (r reasons) has(wanted ...string) bool {
	return slices.ContainsFunc(r, func(reason string) bool { return slices.Contains(wanted, reason) })
}

// reasonsOf gathers the three places where a reply can name its cause.
func reasonsOf(reply *googleapi.Error) reasons {
	var body struct {
		Error struct {
			Status  string
			Details []struct{ Reason string }
		}
	}
	_ = json.Unmarshal([]byte(reply.Body), &body) // The body need not be JSON.
	all := reasons{body.Error.Status}
	for _, detail := range body.Error.Details {
		all = append(all, detail.Reason)
	}
	for _, item := range reply.Errors {
		all = append(all, item.Reason)
	}
	return all
}

// Failure is the error that ended an operation or a member's last attempt.
// code is Compute's, such as "QUOTA_EXCEEDED", or the name of one of GKE's
// canonical or condition codes, or empty.
func Failure(code, message string) *provider.Error {
	e := &provider.Error{Code: provider.ErrFailed, Message: cmp.Or(scrub(message), code)}
	switch {
	case containsAny(code, "RATE_EXCEEDED", "RATE_LIMIT_EXCEEDED", "CONCURRENT_OPERATIONS"):
		e.Code = provider.ErrThrottled
	case strings.Contains(code, "QUOTA"):
		e.Code = provider.ErrQuotaExceeded
	case exhaustion(code+" "+message) != "":
		e.Code = exhaustion(code + " " + message)
	case code == "RESOURCE_EXHAUSTED":
		e.Code = provider.ErrOutOfCapacity
	case strings.Contains(code, "PERMISSION") || strings.Contains(message, "constraints/"):
		e.Code = provider.ErrPermissionDenied
	case code == "CONDITION_NOT_MET":
		e.Code = unmetCondition(message)
	case code == "RESOURCE_ALREADY_EXISTS":
		e.Code = provider.ErrConflict
	case code == "RESOURCE_NOT_READY":
		e.Code = provider.ErrBusy
	case code == "RESOURCE_NOT_FOUND":
		e.Code = provider.ErrNotFound
	case containsAny(code, "IN_USE_BY_ANOTHER_RESOURCE", "IN_MULTIPLE_LOAD_BALANCED"):
		e.Code = provider.ErrInUse
	case strings.HasPrefix(code, "INVALID_"):
		e.Code = provider.ErrInvalid
	}
	return e
}

// Lasting is Failure for a state that the cloud shows, such as a member that
// could not be built. Its code never says to read again or that anything is absent.
func Lasting(code, message string) *provider.Error {
	e := Failure(code, message)
	if _, again := e.Retryable(); again || e.Code == provider.ErrConflict || e.Code == provider.ErrNotFound {
		e.Code = provider.ErrFailed
	}
	return e
}

var (
	quotaText = regexp.MustCompile(`GCE_QUOTA_EXCEEDED|Quota '[^']+' exceeded|[Ii]nsufficient (\w+ )?quota`)
	// noRoomText matches the wordings for a zone or a reservation that is full.
	noRoomText = regexp.MustCompile(`does not (currently )?have (enough resources|available resources|sufficient capacity)|No available resources`)
	// staleText matches a failed precondition that is about a fingerprint, or that gives no cause.
	staleText = regexp.MustCompile(`(?i)fingerprint|\betag\b|^(precondition (check )?failed\.?)?$`)
)

// exhaustion finds the causes that GKE and reservations give only in text.
func exhaustion(text string) provider.Code {
	switch {
	case quotaText.MatchString(text):
		return provider.ErrQuotaExceeded
	case noRoomText.MatchString(text), containsAny(text, "GCE_STOCKOUT", "RESOURCE_POOL_EXHAUSTED", "INSUFFICIENT_CAPACITY", "IP_SPACE_EXHAUSTED"):
		return provider.ErrOutOfCapacity
	}
	return ""
}

// saysBusy knows the wordings in which GKE refuses a write to a busy cluster.
func saysBusy(text string) bool {
	asksToWait := strings.Contains(text, "is currently") && strings.Contains(text, "Please wait and try again")
	return asksToWait || containsAny(text,
		"is running incompatible operation", "is currently being created, deleted, updated or repaired", "Too many operations")
}

// unmetCondition returns the code for a failed precondition. Compute has one
// error for a stale fingerprint, which a new read cures, and for many rules that
// no retry satisfies, such as that a manager with an autoscaler cannot be resized.
func unmetCondition(message string) provider.Code {
	switch {
	case strings.Contains(message, "constraints/"):
		return provider.ErrPermissionDenied
	case staleText.MatchString(message):
		return provider.ErrConflict
	}
	return provider.ErrInvalid
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

var (
	varying      = regexp.MustCompile(` operation-\d+-[-0-9a-f]+| ?\(Code: '[^']*'\)`)
	echoedSecret = regexp.MustCompile(`(?s)(field '[^']*metadata[^']*'): '.*'`)
)

// scrub removes what differs from one attempt to the next, and metadata that
// Compute quotes back, which may be user data.
func scrub(message string) string {
	return echoedSecret.ReplaceAllString(varying.ReplaceAllString(message, ""), "$1")
}
