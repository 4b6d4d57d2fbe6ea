package openstack

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// logIn returns a client that has a token, and gets another by itself if the options allow that.
// gophercloud's own login cuts the URL at anything that looks like a version, such as the end of /dev1.
func logIn(ctx context.Context, auth gophercloud.AuthOptions, transport http.RoundTripper) (*gophercloud.ProviderClient, error) {
	if !isHTTPURL(auth.IdentityEndpoint) {
		return nil, provider.Invalid("Config.Auth", "the identity endpoint is not an http or https URL")
	}
	scope, err := auth.ToTokenV3ScopeMap()
	if err == nil {
		_, err = auth.ToTokenV3CreateMap(scope)
	}
	if err != nil {
		return nil, provider.Invalid("Config.Auth", "%v", err)
	}

	client := &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: transport}}
	client.UseTokenLock()
	authenticate := func(ctx context.Context) error {
		// A client of its own sends no stale token, and does not answer a refusal by logging in.
		keystone := &gophercloud.ServiceClient{
			ProviderClient: &gophercloud.ProviderClient{HTTPClient: client.HTTPClient},
			Endpoint:       keystoneV3(auth.IdentityEndpoint),
		}
		if auth.TokenID != "" && len(scope) == 0 {
			keystone.SetToken(auth.TokenID)
			return client.SetTokenAndAuthResult(tokens.Get(ctx, keystone, auth.TokenID))
		}
		return client.SetTokenAndAuthResult(tokens.Create(ctx, keystone, new(auth)))
	}
	if auth.AllowReauth {
		client.ReauthFunc = authenticate
	}
	// The first login is retried here, since no provider.Client exists yet to do so.
	_, err = retry.Do(ctx, retry.Backoff{GiveUpAfter: 3 * time.Second}, func(ctx context.Context) (struct{}, error) {
		if err := authenticate(ctx); err != nil {
			return struct{}{}, classifyLogin(err)
		}
		return struct{}{}, nil
	})
	return client, err
}

// keystoneVersion matches the end of a path that names a version of Keystone's API.
var keystoneVersion = regexp.MustCompile(`/v[23](\.\d+)?(/auth(/tokens)?)?$`)

// keystoneV3 returns the root of version 3, given an HTTP URL of Keystone with any version or none.
func keystoneV3(endpoint string) string {
	u, _ := url.Parse(endpoint)
	root := url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host}
	root.Path = keystoneVersion.ReplaceAllString(strings.TrimRight(u.Path, "/"), "") + "/v3/"
	return root.String()
}

// borrowLogin returns a client that shares the other's token but not its transport or retry hooks.
func borrowLogin(theirs *gophercloud.ProviderClient, transport http.RoundTripper) *gophercloud.ProviderClient {
	ours := &gophercloud.ProviderClient{HTTPClient: theirs.HTTPClient, UserAgent: theirs.UserAgent}
	ours.HTTPClient.Transport = transport
	ours.UseTokenLock()
	ours.CopyTokenFrom(theirs)
	ours.ReauthFunc = func(ctx context.Context) error {
		err := theirs.Reauthenticate(ctx, ours.Token())
		ours.CopyTokenFrom(theirs)
		return err
	}
	return ours
}
