package kubeapply

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
)

// classify gives err a code. It returns nil for nil.
func classify(err error) *provider.Error {
	if _, coded := errors.AsType[*provider.Error](err); coded || err == nil {
		return provider.AsError(err)
	}
	switch {
	case meta.IsNoMatchError(err):
		return &provider.Error{Code: provider.ErrInvalid, Field: "kind", Message: err.Error(), Err: err}
	case isFieldConflict(err):
		return &provider.Error{Code: provider.ErrConflict, Message: err.Error(), Err: err}
	case isRace(err):
		return &provider.Error{Code: provider.ErrBusy, Message: "another writer keeps changing it", Err: err}
	case isMalformed(err):
		// The server quotes a value of the wrong type, such as a Secret's all-digit password.
		message, _, _ := strings.Cut(err.Error(), ", got ")
		return &provider.Error{Code: provider.ErrInvalid, Message: message, Err: err}
	}
	return provider.AsError(kubeapi.Classify(err))
}

// isFieldConflict reports that another manager owns a field that an apply would change.
func isFieldConflict(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)
}

// isRace reports that the object changed between a read and the write that was based on it.
func isRace(err error) bool {
	cause, _ := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	staleVersion := apierrors.IsConflict(err) && !isFieldConflict(err)
	return staleVersion || apierrors.IsAlreadyExists(err) || cause.Field == "metadata.uid"
}

// isMalformed reports that the object itself is at fault. The server answers
// 500 to an apply with an unknown field or a value of the wrong type.
func isMalformed(err error) bool {
	breaksSchema := err != nil && strings.Contains(err.Error(), "failed to create typed patch object")
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || breaksSchema
}

// inDoubt reports whether a write that ended with err may have been made.
func inDoubt(err error) bool {
	if err == nil || meta.IsNoMatchError(err) || isMalformed(err) {
		return false
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || status.ErrStatus.Code >= http.StatusInternalServerError
}
