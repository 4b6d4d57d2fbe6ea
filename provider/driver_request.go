package provider

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/muster/muster/retry"
)

const (
	defaultRequestTimeout = time.Minute
	// maxReplyBytes is far above a page of any cloud's list.
	maxReplyBytes = 64 << 20
	// A failed read is repeated where it stands, a few times and soon, because a
	// pass of many reads would otherwise rarely finish on a flaky cloud. Longer
	// pauses belong to the loop, which holds no lock meanwhile.
	readAttempts = 4
	maxReadPause = 2 * time.Second
)

// Request describes one request to a cloud.
type Request struct {
	// Method is one of a few words, such as "GET".
	Method string
	// Target is what it addresses, such as a URL's path. It holds no secret.
	Target string
	// Write says that the request may change something, so it is never repeated.
	Write bool
}

// Send makes one request on behalf of the [Client] call that ctx came from. It
// keeps to the rate limit and the request timeout, tells the observer, and
// repeats a read that failed briefly, so send must start its result afresh each
// time. Drivers that speak HTTP use [Transport].
func Send(ctx context.Context, r Request, send func(context.Context) error) error {
	c, _ := ctx.Value(callKey{}).(*call)
	if c == nil {
		return within(ctx, defaultRequestTimeout, send)
	}
	for attempt := 1; ; attempt++ {
		err := c.attempt(ctx, r, send)
		mayRepeat := !r.Write && !c.noWait && attempt < readAttempts
		if err == nil || !mayRepeat || ctx.Err() != nil {
			return err
		}
		e := AsError(err)
		delay := c.client.options.Retry.Read.Delay(attempt, e)
		if !e.Code.temporary() || delay > maxReadPause {
			return err
		}
		c.retrying(ctx, e, delay)
		if retry.Sleep(ctx, delay) != nil {
			return err
		}
	}
}

func (c *call) attempt(ctx context.Context, r Request, send func(context.Context) error) (err error) {
	// Limiter.Wait would fail early, with an error of its own, when the context's deadline is near.
	turn := c.client.limiter.Reserve()
	if delay := turn.Delay(); delay > 0 {
		if err := retry.Sleep(ctx, delay); err != nil {
			turn.Cancel()
			return err
		}
	}
	if r.Write && c.finishWrites && ctx.Err() == nil {
		ctx = context.WithoutCancel(ctx)
	}
	options := &c.client.options
	if options.Observer != nil {
		var end func(error)
		ctx, end = options.Observer.StartRequest(ctx, c.Call, r)
		defer func() { end(c.public(err)) }()
	}
	start := time.Now()
	err = within(ctx, options.RequestTimeout, send)
	if options.Logger.Enabled(ctx, slog.LevelDebug) {
		options.Logger.DebugContext(ctx, "request", "method", r.Method, "target", r.Target,
			"took", time.Since(start), "err", c.public(err))
	}
	return err
}

func within(ctx context.Context, timeout time.Duration, send func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := send(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		// Not wrapped: context.DeadlineExceeded would tell the caller that its own context ended.
		return Errorf(ErrUnavailable, "no reply within %v", timeout)
	}
	return err
}

// Transport is an [http.RoundTripper] that passes each request through [Send].
// It reads the whole reply, of at most 64 MiB, within the request timeout. The
// SDK above it still gets the cloud's own response, whatever its status.
type Transport struct {
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Classify turns a response with a status of 400 or more into an error, to
	// decide whether a read is repeated. By default 429 and 5xx are temporary.
	Classify func(resp *http.Response, body []byte) *Error
	// IsRead reports that a request other than GET and HEAD changes nothing.
	IsRead func(*http.Request) bool
	// Target names what a request addresses, where the URL's path does not say.
	Target func(*http.Request) string
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	hasBody := req.Body != nil && req.Body != http.NoBody
	r := Request{Method: req.Method, Target: req.URL.Path, Write: !t.isRead(req)}
	if t.Target != nil {
		r.Target = t.Target(req)
	}
	if hasBody && !r.Write && req.GetBody == nil {
		var err error
		if req, err = repeatable(req); err != nil {
			return nil, err
		}
	}

	var (
		resp *http.Response
		sent bool
	)
	err := Send(req.Context(), r, func(ctx context.Context) (err error) {
		attempt := req.WithContext(ctx)
		if sent && hasBody {
			if attempt.Body, err = req.GetBody(); err != nil {
				return err
			}
		}
		sent = true
		resp, err = t.exchange(attempt) //nolint:bodyclose // In memory, and the caller's to close.
		return err
	})
	if !sent && hasBody {
		_ = req.Body.Close()
	}
	if resp != nil {
		return resp, nil
	}
	return nil, err
}

func (t *Transport) isRead(req *http.Request) bool {
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return true
	}
	return t.IsRead != nil && t.IsRead(req)
}

// repeatable returns a copy of a request whose body can be sent more than once. AWS's SDK never sets GetBody.
func repeatable(req *http.Request) (*http.Request, error) {
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	req.Body, err = req.GetBody()
	return req, err
}

// exchange returns the buffered response if there was one, and an error if it was not a success.
func (t *Transport) exchange(req *http.Request) (*http.Response, error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	resp, err := base.RoundTrip(req)
	if err != nil {
		return nil, unreachable(err)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	_ = resp.Body.Close()
	if err != nil {
		return nil, unreachable(err)
	}
	if len(body) > maxReplyBytes {
		return nil, Errorf(ErrFailed, "the reply is longer than %d MiB", maxReplyBytes>>20)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	if resp.StatusCode < http.StatusBadRequest {
		return resp, nil
	}
	if t.Classify != nil {
		if e := t.Classify(resp, body); e != nil {
			return resp, e
		}
	}
	e := &Error{Code: ErrFailed, Message: resp.Status, RetryAfter: retry.AfterHeader(resp.Header)}
	if resp.StatusCode == http.StatusTooManyRequests {
		e.Code = ErrThrottled
	} else if resp.StatusCode >= http.StatusInternalServerError {
		e.Code = ErrUnavailable
	}
	return resp, e
}

// unreachable classifies the failure of a round trip, which says nothing about the resource.
func unreachable(err error) *Error {
	e := AsError(err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		e.Code = ErrUnauthenticated
	} else if coded(err) == nil {
		e.Code = ErrUnavailable
	}
	return e
}
