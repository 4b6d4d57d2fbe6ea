// Package labproxy stands between a program and an OpenStack cloud on this
// machine, to count its requests and to lose replies.
//
// The program needs only the environment from [Proxy.Env]. It logs in through
// the proxy, which rewrites the catalog so that every service is reached through it too.
package labproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"
)

// Exchange is one request and the cloud's reply.
type Exchange struct {
	// Service is the catalog's type, such as "compute", and Origin is where it really is.
	Service, Origin     string
	Method, Path, Query string
	Sent                time.Time
	Took                time.Duration
	Status              int
	// Body and Reply are kept for writes only.
	Body, Reply []byte
}

// Write reports that the request may have changed something. A login does not.
func (e Exchange) Write() bool {
	return e.Method != http.MethodGet && e.Method != http.MethodHead && !e.login()
}

func (e Exchange) login() bool { return strings.HasSuffix(e.Path, "/auth/tokens") }

// Proxy serves one entry of clouds.yaml. It is safe for concurrent use.
type Proxy struct {
	cloud, config string
	upstream      *http.Transport
	inFlight      sync.WaitGroup

	mu sync.Mutex
	// fronts are by the origin of the service behind them.
	fronts map[string]*httptest.Server
	log    []Exchange
	lose   func(Exchange) bool
}

// Start reads the cloud's entry from the clouds.yaml at config, and writes one
// that leads through the proxy into dir. The cloud must be on a loopback address.
func Start(config, cloud, dir string) (*Proxy, error) {
	data, err := os.ReadFile(config)
	if err != nil {
		return nil, err
	}
	var file struct {
		Clouds map[string]struct {
			Auth struct {
				URL string `yaml:"auth_url"`
			}
		}
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", config, err)
	}
	p := &Proxy{cloud: cloud, config: filepath.Join(dir, "clouds.yaml"), upstream: &http.Transport{DisableKeepAlives: true}, fronts: map[string]*httptest.Server{}}
	if err := p.front("identity", file.Clouds[cloud].Auth.URL); err != nil {
		return nil, fmt.Errorf("%s: cloud %q: %w", config, cloud, err)
	}
	if err := os.WriteFile(p.config, p.redirect(data), 0o600); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Env returns the variables that send an OpenStack client through the proxy.
func (p *Proxy) Env() []string {
	return []string{"OS_CLIENT_CONFIG_FILE=" + p.config, "OS_CLOUD=" + p.cloud}
}

// Lose sets a function that sees each exchange once the cloud has answered. If
// it returns true, the connection is closed and the client gets no reply.
func (p *Proxy) Lose(f func(Exchange) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lose = f
}

// Take waits for the cloud to answer the requests that it has been sent, and
// returns the exchanges since the last call. The client must have ended.
func (p *Proxy) Take() []Exchange {
	p.inFlight.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	log := p.log
	p.log = nil
	return log
}

// Close stops serving.
func (p *Proxy) Close() {
	p.inFlight.Wait()
	for _, front := range p.fronts {
		front.Close()
	}
}

// front starts to serve the origin of an endpoint, unless it does already.
func (p *Proxy) front(service, endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	if u.Scheme != "http" || u.Port() == "" || !net.ParseIP(u.Hostname()).IsLoopback() {
		return fmt.Errorf("%q is not plain HTTP on a loopback address and port", endpoint)
	}
	origin := "http://" + u.Host
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fronts[origin] == nil {
		p.fronts[origin] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			p.inFlight.Add(1)
			defer p.inFlight.Done()
			if err := p.forward(w, r, service, origin); errors.Is(err, http.ErrAbortHandler) {
				panic(err)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
			}
		}))
	}
	return nil
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, service, origin string) error {
	e := Exchange{Service: service, Origin: origin, Method: r.Method, Path: r.URL.Path, Query: r.URL.RawQuery, Sent: time.Now()}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	// A request that has been sent takes effect, whatever becomes of its client.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 5*time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.Method, origin+r.URL.RequestURI(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = r.Header.Clone()
	req.Header.Del("Accept-Encoding")
	resp, err := p.upstream.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	e.Status = resp.StatusCode
	e.Took = time.Since(e.Sent)
	if e.Write() {
		e.Body = body
		e.Reply = reply
	} else if e.login() {
		if err := p.learn(reply); err != nil {
			return err
		}
	}

	p.mu.Lock()
	p.log = append(p.log, e)
	lose := p.lose
	p.mu.Unlock()
	if lose != nil && lose(e) {
		return http.ErrAbortHandler
	}
	for key, values := range resp.Header {
		if key != "Content-Length" && key != "Connection" {
			w.Header()[key] = values
		}
	}
	w.WriteHeader(resp.StatusCode)
	_, _ = w.Write(p.redirect(reply))
	return nil
}

// learn serves every endpoint in a token's catalog.
func (p *Proxy) learn(reply []byte) error {
	var login struct {
		Token struct {
			Catalog []struct {
				Type      string
				Endpoints []struct{ URL string }
			}
		}
	}
	// A refusal has no catalog.
	_ = json.Unmarshal(reply, &login)
	for _, service := range login.Token.Catalog {
		for _, endpoint := range service.Endpoints {
			if err := p.front(service.Type, endpoint.URL); err != nil {
				return err
			}
		}
	}
	return nil
}

// redirect points the URLs in data at the proxy.
func (p *Proxy) redirect(data []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pairs []string
	for origin, front := range p.fronts {
		// With what follows, so that port 2950 does not match port 29501.
		for _, next := range []string{"/", `"`, "'", "\n"} {
			pairs = append(pairs, origin+next, front.URL+next)
		}
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(data)))
}
