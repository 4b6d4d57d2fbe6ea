// Package cloudurl opens the provider that a URL names, such as the value of a
// program's --cloud flag. [Usage] lists the URLs.
//
// It links every provider with its cloud's SDK. A program for one cloud is
// smaller if it calls that provider's New.
package cloudurl

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// Usage describes the URLs, for a program's help.
const Usage = `Cloud URLs:
  mock                             an empty cloud in memory
  openstack://CLOUD                an entry of clouds.yaml; with no CLOUD, OS_CLOUD or the OS_* variables
  gke://PROJECT/LOCATION/CLUSTER   with Application Default Credentials
  gce://PROJECT/REGION             likewise
  aws://REGION/BUCKET              with the AWS CLI's credentials; the S3 bucket keeps the records of node groups
  ironcore://NAMESPACE             with KUBECONFIG, or inside a cluster
  SCHEME://?emulator               that cloud emulated in memory, with no account
  SCHEME://?emulator=ADDRESS       the emulator that "fleet emulate" serves`

// URL names a cloud.
type URL struct {
	text, scheme string
	// parts are those between the slashes, as many as the scheme has.
	parts []string
	// emulated is set by ?emulator, and emulator by ?emulator=URL.
	emulated bool
	emulator *url.URL
}

// Parse reads a URL. One that is malformed is [provider.ErrInvalid].
func Parse(text string) (URL, error) {
	// Not url.Parse: a cloud's name in clouds.yaml can be any text, which a host cannot.
	rest, query, hasQuery := strings.Cut(text, "?")
	name, rest, _ := strings.Cut(rest, "://")
	u := URL{text: text, scheme: strings.ToLower(name)}
	s, ok := u.lookup()
	if !ok {
		return URL{}, provider.Invalid("--cloud", "%q is none of mock, openstack://, gke://, gce://, aws:// and ironcore://", text)
	}
	rest = strings.TrimSuffix(rest, "/")
	if rest != "" {
		u.parts = strings.Split(rest, "/")
	}
	if hasQuery {
		key, address, served := strings.Cut(query, "=")
		u.emulated = true
		if key != "emulator" || s.emulated == nil {
			return URL{}, provider.Invalid("--cloud", "%s takes no option %q", u.scheme, key)
		}
		if served {
			var err error
			if u.emulator, err = url.Parse(address); err != nil || u.emulator.Scheme != "http" || u.emulator.Host == "" {
				return URL{}, provider.Invalid("--cloud", "the emulator's address must be like http://127.0.0.1:8080, not %q", address)
			}
		}
		if u.parts == nil {
			u.parts = s.emulated
		}
	}
	if u.parts == nil && s.optional {
		u.parts = []string{""}
	} else if len(u.parts) != len(s.parts) || slices.Contains(u.parts, "") {
		return URL{}, provider.Invalid("--cloud", "%q must have the form %s://%s", text, u.scheme, strings.Join(s.parts, "/"))
	}
	return u, nil
}

// String returns the URL as it was written.
func (u URL) String() string { return u.text }

// Ephemeral reports that the cloud is in this process's memory, so that nothing outlives it.
func (u URL) Ephemeral() bool { return u.scheme == "mock" || (u.emulated && u.emulator == nil) }

// Extensions returns a zero value of the provider's extension for each kind that has one.
func (u URL) Extensions() map[provider.Kind]provider.Extension {
	s, _ := u.lookup()
	return s.extensions
}

// Option adjusts how a provider is opened.
type Option func(*settings)

type settings struct{ store groups.Store }

// WithStore keeps the records of node groups in store, on the clouds that need one.
func WithStore(store groups.Store) Option { return func(s *settings) { s.store = store } }

// Open returns the provider, with the credentials that its ecosystem usually finds.
func (u URL) Open(ctx context.Context, options ...Option) (provider.Provider, error) {
	s, ok := u.lookup()
	if !ok {
		return nil, provider.Invalid("--cloud", "it is empty")
	}
	var set settings
	for _, option := range options {
		option(&set)
	}
	p, err := s.open(ctx, u, set)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Open parses a URL and opens it.
func Open(ctx context.Context, text string, options ...Option) (provider.Provider, error) {
	u, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return u.Open(ctx, options...)
}
