package gke

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	container "google.golang.org/api/container/v1beta1"
	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

var (
	// missingCluster matches the 404 that is about the cluster, whatever was asked for.
	missingCluster = regexp.MustCompile(`/clusters/[^/]+$`)
	// elapsed matches the part of GKE's report on a group that differs each time.
	elapsed = regexp.MustCompile(` after \d[\d.hms]*s`)
)

// classify is [gcp.Classify] for GKE's API. A cluster that does not exist is more
// likely misspelt than gone, so it must not make its pools look deleted.
func classify(err error) error {
	err = gcp.Classify(err)
	if e := provider.AsError(err); errors.Is(err, provider.ErrNotFound) && missingCluster.MatchString(e.Message) {
		e.Code = provider.ErrInvalid
		e.Field = "Cluster"
		return e
	}
	return err
}

// outcome returns the error that an operation ended with, or nil. GKE has
// several places for it, old and new.
func outcome(op *container.Operation) *provider.Error {
	name := ""
	message := op.StatusMessage
	if op.Error != nil && (op.Error.Code != 0 || op.Error.Message != "") {
		name = code.Code_name[int32(op.Error.Code)] //nolint:gosec // An int32 in the API.
		message = cmp.Or(op.Error.Message, message)
	}
	if name == "" && message == "" {
		return nil // Conditions alone may be warnings.
	}
	e := bestCause(name, message, slices.Concat(op.NodepoolConditions, op.ClusterConditions))
	e.RequestID = op.Name
	return e
}

// bestCause returns the first error with a specific code among a message and some
// conditions, or else the first error. It returns nil if there are none.
func bestCause(name, message string, conditions []*container.StatusCondition) (e *provider.Error) {
	consider := func(name, message string) {
		next := gcp.Lasting(name, elapsed.ReplaceAllString(message, ""))
		if next.Code == provider.ErrFailed && strings.Contains(message, "is already being used by") {
			next.Code = provider.ErrInUse // Of Compute's refusal, GKE passes on only the text.
		}
		if e == nil || (e.Code == provider.ErrFailed && next.Code != e.Code) {
			e = next
		}
	}
	if name != "" || message != "" {
		consider(name, message)
	}
	for _, c := range conditions {
		consider(cmp.Or(strings.TrimPrefix(c.Code, "UNKNOWN"), c.CanonicalCode), c.Message)
	}
	return e
}

// withPoolStatus says that a pool is there in spite of its failure, which a caller
// whose create failed would not expect.
func withPoolStatus(status string, e *provider.Error) *provider.Error {
	e = new(*e)
	e.Message = "the pool exists, in " + status + ": " + e.Message
	return e
}

// isShortage reports whether e is a lack of capacity or quota.
func isShortage(e *provider.Error) bool {
	return e != nil && (e.Code == provider.ErrOutOfCapacity || e.Code == provider.ErrQuotaExceeded)
}

func cancelled(op *container.Operation) bool {
	return op.Error != nil && (op.Error.Code == int64(code.Code_CANCELLED) || op.Error.Code == int64(code.Code_ABORTED))
}
