package provider_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inCall is a provider that runs f within a client's call.
type inCall struct {
	*mock.Cloud
	f func(context.Context)
}

func (p inCall) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	p.f(ctx)
	return nil, nil
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestTransport(t *testing.T) {
	status := func(code int, header ...string) roundTripper {
		return func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: code, Header: http.Header{"Retry-After": header}, Body: http.NoBody}, nil
		}
	}
	fails := func(err error) roundTripper { return func(*http.Request) (*http.Response, error) { return nil, err } }
	for _, tt := range []struct {
		name, method string
		base         roundTripper
		sent, status int
		want         error
	}{
		{"a read is repeated a few times", "GET", status(503), 4, 503, nil},
		{"so is a search by POST, with its body", "SEARCH", status(429), 4, 429, nil},
		{"a write never is", "POST", status(503), 1, 503, nil},
		{"nor a refusal", "GET", status(403), 1, 403, nil},
		{"a long pause is left to the loop", "GET", status(429, "30"), 1, 429, nil},
		{"a broken connection", "POST", fails(errors.New("reset")), 1, 0, provider.ErrUnavailable},
		{"a bad certificate", "GET", fails(&tls.CertificateVerificationError{Err: io.EOF}), 1, 0, provider.ErrUnauthenticated},
		{"a reply that never comes", "POST", func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}, 1, 0, provider.ErrUnavailable},
		{"a reply that never ends", "GET", func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Body: io.NopCloser(zeros{})}, nil
		}, 1, 0, provider.ErrFailed},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			sent, got := 0, 0
			transport := &provider.Transport{
				IsRead: func(r *http.Request) bool { return r.Method == "SEARCH" },
				Base: roundTripper(func(r *http.Request) (*http.Response, error) {
					sent++
					assert.Equal(t, "body", string(must(io.ReadAll(r.Body))(t)))
					return tt.base(r)
				}),
			}
			must(connect(t, inCall{mock.New(mock.Config{}), func(ctx context.Context) {
				resp, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, tt.method, "http://cloud.test/", strings.NewReader("body")))(t))
				assert.ErrorIs(t, err, tt.want)
				assert.NotErrorIs(t, err, context.DeadlineExceeded, "the caller's context has not ended")
				if err == nil {
					got = resp.StatusCode
					require.NoError(t, resp.Body.Close())
				}
			}}).Zones(t.Context()))(t)
			assert.Equal(t, tt.sent, sent)
			assert.Equal(t, tt.status, got)
		})
	}
}

func TestAWriteInFlightWhenTheContextEnds(t *testing.T) {
	for _, tt := range []struct {
		name   string
		option provider.CallOption
		takes  time.Duration
		writes int
	}{
		{"is cut off", nil, 25 * time.Second, 0},
		{"unless it is to be finished", provider.FinishWrites(), 30 * time.Second, 1},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			cloud, start := mock.New(mock.Config{Latency: 10 * time.Second}), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
			defer cancel()
			_, err := connect(t, cloud).Instances.Ensure(ctx, solo("small"), tt.option)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, tt.takes, time.Since(start))
			assert.Len(t, cloud.Writes(), tt.writes)
		})
	}
}

func TestRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, mock.New(mock.Config{}), func(o *provider.Options) { o.RateLimit = 5 })
		start := time.Now()
		for range 55 {
			must(client.Instances.List(t.Context()))(t)
		}
		assert.InDelta(t, 10, time.Since(start).Seconds(), 0.01)
	})
}

func TestACloudThatQuotesUserDataLeaksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			log bytes.Buffer
			d   diary
		)
		spec := web(1)
		spec.Template.UserData = "token: hunter2"
		cloud := mock.New(mock.Config{})
		cloud.Inject(mock.Fault{Op: mock.CreateInstance, Err: provider.Errorf(provider.ErrInvalid, "cannot parse 'token: hunter2'")})
		client := connect(t, cloud, func(o *provider.Options) {
			o.OnEvent, o.Logger = d.note, slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		})
		group, err := client.NodeGroups.Ensure(t.Context(), spec)
		for _, text := range []string{err.Error(), log.String(), d.events[len(d.events)-1].String(), group.Status.Members[0].Error.Error()} {
			assert.Contains(t, text, "cannot parse '(redacted)'")
			assert.NotContains(t, text, "hunter2")
		}
	})
}
