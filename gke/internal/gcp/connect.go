// Package gcp is what the GKE and Compute Engine providers share: the
// connection, the meaning of Google's errors, resource URLs, ownership labels,
// operations, and the members of managed instance groups.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"cloud.google.com/go/auth"
	"golang.org/x/oauth2"
	"google.golang.org/api/option"
	htransport "google.golang.org/api/transport/http"

	"github.com/muster/muster/provider"
)

const (
	cloudPlatformScope = "https://www.googleapis.com/auth/cloud-platform"
	// loginTimeout limits a request for a token, behind which all other requests wait.
	loginTimeout = time.Minute
)

// Connection is an authenticated HTTP client that sends through [provider.Transport].
type Connection struct {
	client *http.Client
	// endpoint is that of an [option.WithEndpoint], if there was one.
	endpoint string
}

// Connect finds credentials as Google's SDK does. base, if not nil, carries the
// requests once they are authenticated. The connection outlives ctx.
func Connect(ctx context.Context, base http.RoundTripper, options []option.ClientOption) (*Connection, error) {
	// Token sources keep the context for every later refresh.
	ctx = context.WithoutCancel(ctx)
	if ctx.Value(oauth2.HTTPClient) == nil {
		ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Timeout: loginTimeout})
	}
	options = slices.Concat([]option.ClientOption{option.WithScopes(cloudPlatformScope)}, options)
	found, endpoint, err := htransport.NewClient(ctx, options...)
	if err != nil {
		return nil, &provider.Error{Code: provider.ErrUnauthenticated, Message: err.Error(), Err: err}
	}
	client := *found
	if base != nil {
		if client.Transport, err = htransport.NewTransport(ctx, base, options...); err != nil {
			return nil, provider.Invalid("Transport", "%v", err)
		}
	}
	// The client may come from Options, and a request must count only once.
	if _, ok := client.Transport.(*provider.Transport); !ok {
		client.Transport = &provider.Transport{Base: login{client.Transport}, Classify: classifyResponse, IsRead: isRead}
	}
	return &Connection{client: &client, endpoint: endpoint}, nil
}

// Options make a service of the SDK use the connection. endpoint, if not
// empty, replaces the service's base URL.
func (c *Connection) Options(endpoint string) ([]option.ClientOption, error) {
	options := []option.ClientOption{option.WithHTTPClient(c.client)}
	if endpoint == "" {
		endpoint = c.endpoint
	}
	if endpoint == "" {
		return options, nil
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https"}, u.Scheme) {
		return nil, provider.Invalid("Endpoint", "must be an http or https URL")
	}
	// Without a final slash, the SDK would drop the last segment.
	return append(options, option.WithEndpoint(u.JoinPath("/").String())), nil
}

// isRead knows the Compute methods that read by POST.
func isRead(r *http.Request) bool {
	switch path.Base(r.URL.Path) {
	case "listManagedInstances", "listInstances", "listNetworkEndpoints", "getHealth":
		return r.Method == http.MethodPost
	}
	return false
}

// login tells a refused login from a cloud that cannot be reached.
type login struct{ next http.RoundTripper }

func (l login) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := l.send(r)
	var refusal *http.Response
	if e, ok := errors.AsType[*auth.Error](err); ok {
		refusal = e.Response
	} else if e, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		refusal = e.Response
	}
	if refusal == nil {
		return resp, err
	}
	e := &provider.Error{Code: provider.ErrUnauthenticated, Message: "the request for a token got " + refusal.Status, Err: err}
	if refusal.StatusCode >= http.StatusInternalServerError || refusal.StatusCode == http.StatusTooManyRequests {
		e.Code = provider.ErrUnavailable
	}
	return nil, e
}

// send returns when the request's context ends, which a token source does not.
func (l login) send(r *http.Request) (*http.Response, error) {
	type reply struct {
		resp *http.Response
		err  error
	}
	replies := make(chan reply)
	go func() {
		resp, err := cmp.Or(l.next, http.DefaultTransport).RoundTrip(r)
		select {
		case replies <- reply{resp, err}:
		case <-r.Context().Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()
	select {
	case got := <-replies:
		return got.resp, got.err
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}
