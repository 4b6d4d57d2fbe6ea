package gketest

import (
	"fmt"
	"net/http"

	compute "google.golang.org/api/compute/v1"
)

// apiError is a refusal. The same one can be an HTTP reply or, if it is found
// out later, the error of an operation.
type apiError struct {
	status  int
	reason  string // errors[].reason
	domain  string
	code    string // Compute: the operation's error code. GKE: the canonical status.
	info    string // ErrorInfo.reason
	message string
	// canonical marks GKE's form, which puts code in the reply.
	canonical bool
}

func (e *apiError) Error() string { return e.message }

func (e *apiError) reply() Reply {
	domain := e.domain
	if domain == "" {
		domain = "global"
	}
	body := object{
		"code": e.status, "message": e.message,
		"errors": []object{{"domain": domain, "reason": e.reason, "message": e.message}},
	}
	if e.canonical {
		body["status"] = e.code
	}
	if e.info != "" {
		body["details"] = []object{{
			"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": e.info, "domain": "googleapis.com",
		}}
	}
	return Reply{Status: e.status, Body: string(encode(object{"error": body}))}
}

func (e *apiError) operationError() *compute.OperationError {
	return &compute.OperationError{Errors: []*compute.OperationErrorErrors{{Code: e.code, Message: e.message}}}
}

func refusal(status int, reason, code, format string, args ...any) *apiError {
	return &apiError{status: status, reason: reason, code: code, message: fmt.Sprintf(format, args...)}
}

func notFound(r ref) *apiError {
	return refusal(http.StatusNotFound, "notFound", "RESOURCE_NOT_FOUND", "The resource '%s' was not found", r)
}

func alreadyExists(r ref) *apiError {
	return refusal(http.StatusConflict, "alreadyExists", "RESOURCE_ALREADY_EXISTS", "The resource '%s' already exists", r)
}

func notReady(r ref) *apiError {
	return refusal(http.StatusBadRequest, "resourceNotReady", "RESOURCE_NOT_READY", "The resource '%s' is not ready", r)
}

func inUse(r, by ref) *apiError {
	return refusal(http.StatusBadRequest, "resourceInUseByAnotherResource", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
		"The %s resource '%s' is already being used by '%s'", r.singular(), r, by)
}

func invalid(field string, value any, why string) *apiError {
	return refusal(http.StatusBadRequest, "invalid", "INVALID_FIELD_VALUE", "Invalid value for field '%s': '%v'. %s", field, value, why)
}

func required(field string) *apiError {
	return refusal(http.StatusBadRequest, "required", "REQUIRED_FIELD_MISSING", "Required field '%s' not specified", field)
}

func checkFingerprint(got, want string) *apiError {
	if got == want {
		return nil
	}
	return refusal(http.StatusPreconditionFailed, "conditionNotMet", "CONDITION_NOT_MET", "Invalid fingerprint.")
}

func quotaExceeded(q Quota, limit int) *apiError {
	return refusal(http.StatusForbidden, "quotaExceeded", "QUOTA_EXCEEDED",
		"Quota '%s' exceeded.  Limit: %d.0 in region %s.", q, limit, Region)
}

func stockout(zone ref) *apiError {
	return refusal(http.StatusServiceUnavailable, "backendError", "ZONE_RESOURCE_POOL_EXHAUSTED",
		"The zone '%s' does not have enough resources available to fulfill the request.  Try a different zone, or try again later.", zone)
}

// gkeError is a refusal in GKE's form, named by its canonical status.
func gkeError(code, format string, args ...any) *apiError {
	e := refusal(http.StatusBadRequest, "badRequest", code, format, args...)
	e.canonical = true
	switch code {
	case "NOT_FOUND":
		e.status = http.StatusNotFound
		e.reason = "notFound"
	case "ALREADY_EXISTS":
		e.status = http.StatusConflict
		e.reason = "alreadyExists"
	case "ABORTED":
		e.status = http.StatusConflict
		e.reason = "aborted"
	case "FAILED_PRECONDITION":
		e.reason = "failedPrecondition"
	case "PERMISSION_DENIED":
		e.status = http.StatusForbidden
		e.reason = "forbidden"
	case "RESOURCE_EXHAUSTED":
		e.status = http.StatusTooManyRequests
		e.reason = "rateLimitExceeded"
	}
	return e
}
