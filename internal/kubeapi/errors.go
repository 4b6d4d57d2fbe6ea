package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Classify gives an error from client-go its code. It returns nil for nil.
func Classify(err error) error {
	if err == nil {
		return nil
	}
	var known apierrors.APIStatus
	if _, coded := errors.AsType[*provider.Error](err); coded || !errors.As(err, &known) {
		return provider.AsError(err)
	}
	status := known.Status()
	e := &provider.Error{Code: codeOf(&status), Message: status.Message, Err: err}
	if status.Details != nil {
		e.RetryAfter = time.Duration(status.Details.RetryAfterSeconds) * time.Second
	}
	return e
}

func codeOf(status *metav1.Status) provider.Code {
	switch code := status.Code; {
	case code == http.StatusUnauthorized:
		return provider.ErrUnauthenticated
	case code == http.StatusForbidden && strings.Contains(status.Message, "exceeded quota"):
		return provider.ErrQuotaExceeded
	case code == http.StatusForbidden && strings.Contains(status.Message, "status unknown for quota"):
		return provider.ErrUnavailable // A new quota has not been counted yet.
	case code == http.StatusForbidden:
		return provider.ErrPermissionDenied
	case code == http.StatusNotFound && namesAnObject(status):
		return provider.ErrNotFound
	case code == http.StatusConflict:
		return provider.ErrConflict
	case code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge, code == http.StatusUnprocessableEntity:
		return provider.ErrInvalid
	case code == http.StatusTooManyRequests:
		return provider.ErrThrottled
	case code == http.StatusRequestTimeout, code == http.StatusGone, code >= http.StatusInternalServerError:
		return provider.ErrUnavailable // Gone is a list whose next page has expired.
	}
	return provider.ErrFailed
}

// namesAnObject tells a missing object from an API that is not served, or a
// proxy's page, for which client-go makes up a Status.
func namesAnObject(status *metav1.Status) bool {
	return status.Details != nil && status.Details.Name != "" &&
		!apierrors.IsUnexpectedServerError(&apierrors.StatusError{ErrStatus: *status})
}

// classifyReply classifies a reply that is not a success.
func classifyReply(resp *http.Response, body []byte) *provider.Error {
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Kind != "Status" {
		status = metav1.Status{Message: "the server answered " + resp.Status}
	}
	status.Code = int32(resp.StatusCode)
	e := provider.AsError(Classify(&apierrors.StatusError{ErrStatus: status}))
	e.RequestID = resp.Header.Get("Audit-Id")
	e.RetryAfter = max(e.RetryAfter, retry.AfterHeader(resp.Header))
	return e
}

// explain404 changes the code of a 404 that is about the namespace or the API, and not the object asked for.
func (req request) explain404(e *provider.Error) *provider.Error {
	known, _ := errors.AsType[*apierrors.StatusError](e)
	switch status := known.Status(); {
	case status.Code != http.StatusNotFound:
	case e.Code == provider.ErrNotFound && status.Details.Kind == "namespaces":
		e.Code = provider.ErrInvalid
		e.Field = "Namespace"
	case e.Code != provider.ErrNotFound || req.name == nil || status.Details.Name != *req.name:
		e.Code = provider.ErrFailed
		e.Message = "the server does not offer " + req.resource.GroupResource().String() + ": " + e.Message
	}
	return e
}

// unsent classifies the failure of a round trip.
func unsent(ctx context.Context, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, coded := errors.AsType[*provider.Error](err); coded || ctx.Err() != nil {
		return provider.AsError(err)
	}
	// provider.Transport classifies all that happens below it. Above it are only the credentials.
	return &provider.Error{Code: provider.ErrUnauthenticated, Message: err.Error(), Err: err}
}

func notKubernetes(r Resource) error {
	return provider.Errorf(provider.ErrUnavailable, "the reply about %s is not that of a Kubernetes API server", r.GroupResource())
}
