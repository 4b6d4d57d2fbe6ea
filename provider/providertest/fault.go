package providertest

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// fault is what happens to a request on a link.
type fault string

const (
	noFault fault = ""
	// delayed takes a moment to arrive, and the reply to stale takes seconds to return.
	delayed fault = "delayed"
	stale   fault = "stale"

	// A proxy answers in the cloud's place.
	unavailable  fault = "503"
	throttled    fault = "429"
	forbidden    fault = "403"
	unauthorized fault = "401"
	proxyMissing fault = "404 from a proxy"
	proxyPage    fault = "200 from a proxy"

	// The request never arrives.
	dropped      fault = "connection refused"
	noReply      fault = "no reply"
	slowReply    fault = "a reply that trickles for ever"
	endlessReply fault = "a reply that pours for ever"

	// The request takes effect, and the client does not learn of it.
	replyLost fault = "reply lost"
	// The request times out. A write then takes effect just before the client's
	// next one, which is after its next look, or else once the call has ended.
	landsBeforeNextWrite fault = "lands before the next write"
	landsAfterCall       fault = "lands after the call"
)

const (
	delay     = 10 * time.Millisecond
	staleness = 3 * time.Second
)

// retryAfter is the pause that a throttled request is told to make.
const retryAfter = 7 * time.Second

// err is the fault as a provider without HTTP meets it.
func (f fault) err() error {
	switch f {
	case throttled:
		return &provider.Error{Code: provider.ErrThrottled, Message: "too many requests", RetryAfter: retryAfter}
	case forbidden:
		return provider.Errorf(provider.ErrPermissionDenied, "forbidden")
	case unauthorized:
		return provider.Errorf(provider.ErrUnauthenticated, "unauthorized")
	case dropped:
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case replyLost:
		return &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return provider.Errorf(provider.ErrUnavailable, "%s", f)
}

// response returns what is sent in the cloud's place, or nil if nothing is.
func (f fault) response(req *http.Request) *http.Response {
	resp := &http.Response{
		StatusCode: http.StatusOK, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{"Content-Type": {"text/html"}}, ContentLength: -1, Request: req,
	}
	switch f {
	case unavailable:
		resp.StatusCode = http.StatusServiceUnavailable
	case throttled:
		resp.StatusCode = http.StatusTooManyRequests
		resp.Header.Set("Retry-After", strconv.Itoa(int(retryAfter.Seconds())))
	case forbidden:
		resp.StatusCode = http.StatusForbidden
	case unauthorized:
		resp.StatusCode = http.StatusUnauthorized
	case proxyMissing:
		resp.StatusCode = http.StatusNotFound
	case proxyPage:
	case slowReply, endlessReply:
		resp.Header.Set("Content-Type", "application/json")
		resp.Body = io.NopCloser(&blanks{ctx: req.Context(), slow: f == slowReply})
	default:
		return nil
	}
	resp.Status = fmt.Sprintf("%d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	if resp.Body == nil {
		resp.Body = io.NopCloser(strings.NewReader("<html><body><h1>" + resp.Status + "</h1></body></html>"))
	}
	return resp
}

// blanks is white space without end, which a JSON decoder never stops reading.
type blanks struct {
	ctx  context.Context
	slow bool
	sent int
}

// mostBlanks keeps a provider that has no limit from using up the machine's memory.
const mostBlanks = 256 << 20

func (b *blanks) Read(p []byte) (int, error) {
	if b.slow || b.sent > mostBlanks {
		if err := retry.Sleep(b.ctx, time.Second); err != nil {
			return 0, err
		}
		p = p[:min(1, len(p))]
	}
	for i := range p {
		p[i] = ' '
	}
	b.sent += len(p)
	return len(p), b.ctx.Err()
}

// always gives every request the fault.
func always(f fault) rule { return func(request) fault { return f } }

// onAll applies a rule to every request.
func onAll(inner rule) rule { return inner }

// onWrites applies a rule to writes alone.
func onWrites(inner rule) rule {
	return func(r request) fault {
		if !r.Write {
			return noFault
		}
		return inner(r)
	}
}

// point is the kth request from now on, counted from 1.
type point struct {
	k, seen int
	// hit is that request, once it has come.
	hit *request
}

// once gives the fault to that request alone.
func (p *point) once(f fault) rule { return p.then(f, noFault) }

// then gives one fault to that request, and another to all that follow.
func (p *point) then(f, later fault) rule {
	return func(r request) fault {
		p.seen++
		switch {
		case p.seen < p.k:
			return noFault
		case p.seen > p.k:
			return later
		}
		p.hit = &r
		return f
	}
}
