package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// Code says what the caller should do about an error. Test for one with [errors.Is].
type Code string

// The codes of errors that repeating the call at once will not cure.
const (
	// ErrInvalid is bad input. Error.Field names it.
	ErrInvalid Code = "invalid"
	// ErrUnsupported is a field or a call that this provider cannot honour.
	ErrUnsupported Code = "unsupported"
	// ErrNotFound means that the cloud itself said that the resource does not exist.
	ErrNotFound Code = "not found"
	// ErrNotOwned is a resource that lacks the owner's mark.
	ErrNotOwned Code = "not owned"
	// ErrConflict is a stale version, or a goal that another has superseded.
	ErrConflict Code = "conflict"
	// ErrInUse is a resource that something else still needs.
	ErrInUse Code = "in use"
	// ErrNeedsReplace is a change that destroys something: see [AllowReplace].
	ErrNeedsReplace Code = "needs replacement"
	// ErrUnauthenticated is a failed login.
	ErrUnauthenticated Code = "unauthenticated"
	// ErrPermissionDenied is a request that the login may not make.
	ErrPermissionDenied Code = "permission denied"
	// ErrQuotaExceeded is a limit on the account.
	ErrQuotaExceeded Code = "quota exceeded"
	// ErrOutOfCapacity is a cloud with no room: another zone or type may have some.
	ErrOutOfCapacity Code = "out of capacity"
	// ErrFailed is any other failure, and work that passed its progress deadline.
	ErrFailed Code = "failed"
)

// The codes for which [RetryAfter] says yes.
const (
	// ErrInProgress is work that is under way.
	ErrInProgress Code = "in progress"
	// ErrBusy is a resource that another change holds.
	ErrBusy Code = "busy"
	// ErrThrottled is a rate limit.
	ErrThrottled Code = "throttled"
	// ErrUnavailable is a cloud that did not answer, or not properly.
	ErrUnavailable Code = "unavailable"
)

// Error implements error.
func (c Code) Error() string { return string(c) }

// Exhausted reports whether the code is [ErrQuotaExceeded] or [ErrOutOfCapacity]:
// the request was sound, and the cloud has no room for it now.
func (c Code) Exhausted() bool { return c == ErrQuotaExceeded || c == ErrOutOfCapacity }

func (c Code) temporary() bool {
	return c == ErrInProgress || c == ErrBusy || c == ErrThrottled || c == ErrUnavailable
}

// Error is the type of every error that a [Client] returns.
type Error struct {
	Code Code `json:"code"`
	// Resource is what the call was about. Client fills it in.
	Resource Ref `json:"resource,omitzero"`
	// Field is the path of the input at fault, such as "listeners[1].port".
	Field string `json:"field,omitempty"`
	// Message is for an operator. It holds no request ID, time or secret.
	Message string `json:"message,omitempty"`
	// RequestID is the cloud's, for its support desk.
	RequestID string `json:"requestID,omitempty"`
	// RetryAfter is how long to wait, as the cloud or the client's policy asks.
	RetryAfter time.Duration `json:"-"`
	// Err is the SDK's error, and the context's if that ended.
	Err error `json:"-"`
}

// Errorf returns an error with a code and a formatted message. It wraps nothing.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns an [ErrInvalid] about one field.
func Invalid(field, format string, args ...any) *Error {
	return &Error{Code: ErrInvalid, Field: field, Message: fmt.Sprintf(format, args...)}
}

// Unsupported returns an [ErrUnsupported] about one field.
func Unsupported(field, format string, args ...any) *Error {
	return &Error{Code: ErrUnsupported, Field: field, Message: fmt.Sprintf(format, args...)}
}

// Error reads as a sentence, and is the same from one attempt to the next, so
// that it can go in a status condition.
func (e *Error) Error() string {
	var parts []string
	if e.Resource != (Ref{}) {
		parts = append(parts, e.Resource.String())
	}
	if e.Field != "" {
		parts = append(parts, string(e.Code)+" "+e.Field)
	} else if !strings.Contains(strings.ToLower(e.Message), string(e.Code)) {
		parts = append(parts, string(e.Code))
	}
	if e.Message != "" {
		parts = append(parts, e.Message)
	}
	return strings.Join(parts, ": ")
}

// Is reports whether target is e's code.
func (e *Error) Is(target error) bool {
	code, ok := target.(Code)
	return ok && code == e.Code
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Retryable implements [retry.Retryable].
func (e *Error) Retryable() (time.Duration, bool) { return e.RetryAfter, e.Code.temporary() }

// RetryAfter reports whether the same call should be made again, and when. The
// delay is then above zero, as a reconciler's RequeueAfter must be. Of joined
// errors, the first that has a code decides.
func RetryAfter(err error) (time.Duration, bool) {
	if err == nil {
		return 0, false
	}
	e := coded(err)
	switch {
	case e == nil || !e.Code.temporary():
		return 0, false
	case e.RetryAfter <= 0:
		return time.Second, true
	}
	return e.RetryAfter, true
}

// AsError returns a copy of the [*Error] in err's chain, or nil for nil or a nil *Error. An
// error with no code gets [ErrUnavailable] if it comes from the network, and
// otherwise [ErrFailed].
func AsError(err error) *Error {
	if err == nil || err == (*Error)(nil) { //nolint:errorlint // Only a nil pointer itself is no error.
		return nil
	}
	if e := coded(err); e != nil {
		return e
	}
	// A network error's text holds ports, which change from one attempt to the next.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Err != nil {
		return &Error{Code: ErrUnavailable, Message: op.Err.Error(), Err: err}
	}
	e := &Error{Code: ErrFailed, Message: err.Error(), Err: err}
	if fromNetwork(err) {
		e.Code = ErrUnavailable
	}
	return e
}

func fromNetwork(err error) bool {
	if _, ok := errors.AsType[net.Error](err); ok {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}

// coded returns a copy of the first *Error in err's chain, one made from a bare Code, or nil.
func coded(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.clone()
	}
	if code, ok := errors.AsType[Code](err); ok {
		e := &Error{Code: code}
		if text := err.Error(); text != string(code) {
			e.Message = text
		}
		return e
	}
	return nil
}

func (e *Error) clone() *Error {
	if e == nil {
		return nil
	}
	return new(*e)
}

// during returns a copy of e that says what was being done.
func (e *Error) during(what string) *Error {
	e = e.clone()
	e.Message = strings.TrimSuffix(what+": "+e.Message, ": ")
	return e
}

// as returns a copy of e with another code.
func (e *Error) as(code Code) *Error {
	e = e.clone()
	e.Code = code
	return e
}

// after returns a copy of e that asks for that pause.
func (e *Error) after(pause time.Duration) *Error {
	e = e.clone()
	e.RetryAfter = pause
	return e
}

// orNil returns e as an error that is nil if e is.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

// maxErrorText bounds each text in an error, in bytes. Errors quote input, which can be of any size.
const maxErrorText = 4096

// about names the resource in an error that is about to reach the caller.
func about(ref Ref, err error) error {
	e := AsError(err)
	if e == nil {
		return nil
	}
	e.Resource = Ref{ref.Kind, shorten(ref.Name)}
	e.Field = shorten(e.Field)
	e.Message = shorten(e.Message)
	return e
}

// shorten cuts the middle out of a long text, since a message ends with its reason.
func shorten(text string) string {
	if len(text) <= maxErrorText {
		return text
	}
	const half = maxErrorText / 2
	return strings.ToValidUTF8(text[:half]+" ... "+text[len(text)-half:], "")
}
