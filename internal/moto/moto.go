// Package moto stands between a program and the moto server that hack/moto starts, to count its requests.
package moto

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"
)

// What a new [Proxy] offers.
const (
	Region = "us-east-1"
	Bucket = "muster-records"
	// Key and Secret are credentials, since moto takes any until it is told to check them.
	Key    = "testing"
	Secret = "testing"
)

// Exchange is one request and the status of moto's reply.
type Exchange struct {
	// Action reads like "RunInstances". For S3 it is the method.
	Action string
	Sent   time.Time
	Took   time.Duration
	Status int
}

// Write reports that the request may have changed something.
func (e Exchange) Write() bool {
	for _, read := range []string{"Describe", "Get", "List", http.MethodGet, http.MethodHead} {
		if strings.HasPrefix(e.Action, read) {
			return false
		}
	}
	return true
}

// Proxy serves moto at an address of its own. It is safe for concurrent use.
type Proxy struct {
	server    *url.URL
	transport *http.Transport
	front     *httptest.Server

	mu  sync.Mutex
	log []Exchange
}

// Start empties the moto server at address, which must be on loopback, and gives it [Bucket].
func Start(ctx context.Context, address string) (*Proxy, error) {
	server, err := url.Parse(address)
	if err != nil || !net.ParseIP(server.Hostname()).IsLoopback() {
		return nil, fmt.Errorf("%q is not the URL of a moto server on loopback: use hack/moto", address)
	}
	p := &Proxy{server: server, transport: &http.Transport{DisableKeepAlives: true}}
	if err := p.CheckPolicies(ctx, false); err != nil {
		return nil, err
	}
	if _, err := p.send(ctx, http.MethodPost, "", "/moto-api/reset", ""); err != nil {
		return nil, err
	}
	if _, err := p.send(ctx, http.MethodPut, "s3", "/"+Bucket, ""); err != nil {
		return nil, err
	}
	// The Host header passes unchanged, since signatures cover it.
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport = p
	p.front = httptest.NewServer(forward)
	return p, nil
}

// Close stops serving.
func (p *Proxy) Close() { p.front.Close() }

// URL is the endpoint of every service.
func (p *Proxy) URL() string { return p.front.URL }

// Env returns the variables that send an AWS SDK through the proxy, and nowhere else.
func (p *Proxy) Env(key, secret string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + p.URL(), "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=" + key, "AWS_SECRET_ACCESS_KEY=" + secret,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Take returns the exchanges since the last call.
func (p *Proxy) Take() []Exchange {
	p.mu.Lock()
	defer p.mu.Unlock()
	log := p.log
	p.log = nil
	return log
}

// RoundTrip implements [http.RoundTripper], for the proxy's own use.
func (p *Proxy) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		var err error
		body, err = io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	form, _ := url.ParseQuery(string(body)) // Other bodies have no action.
	_, target, _ := strings.Cut(req.Header.Get("X-Amz-Target"), ".")
	e := Exchange{Action: cmp.Or(target, form.Get("Action"), req.Method), Sent: time.Now()}
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	e.Took = time.Since(e.Sent)
	e.Status = resp.StatusCode
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log = append(p.log, e)
	return resp, nil
}

// CheckPolicies says whether moto checks signatures and IAM policies.
func (p *Proxy) CheckPolicies(ctx context.Context, check bool) error {
	unchecked := "inf"
	if check {
		unchecked = "0"
	}
	_, err := p.send(ctx, http.MethodPost, "", "/moto-api/reset-auth", unchecked)
	return err
}

// Call makes an unsigned call to a service such as "iam", which is not counted, and returns the reply.
func (p *Proxy) Call(ctx context.Context, service string, parameters url.Values) ([]byte, error) {
	return p.send(ctx, http.MethodPost, service, "/", parameters.Encode())
}

// send takes "" as the service for moto's own API.
func (p *Proxy) send(ctx context.Context, method, service, path, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, p.server.JoinPath(path).String(), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if service != "" {
		// moto tells the service from the scope of the signature.
		req.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/20260101/%s/%s/aws4_request, SignedHeaders=host, Signature=0", Key, Region, service))
	}
	if service != "" && method == http.MethodPost {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("moto: %s %s: %s: %s", method, path, resp.Status, reply)
	}
	return reply, err
}
