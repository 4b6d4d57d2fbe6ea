package credentials

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/openstack/openstacktest"
)

func TestLogIn(t *testing.T) {
	cloud := openstacktest.New(openstacktest.Config{})
	server := httptest.NewServer(cloud)
	defer server.Close()
	login := cloud.Login(openstacktest.Demo)
	login.AuthURL = server.URL + "/identity/v3"
	logInEachWay(t, login, cloud)
}

// logInEachWay writes real files and variables, and logs in with what Load makes of them. For the ways that need TLS it
// puts keystone, which serves the paths under login.AuthURL, behind a server that demands a client certificate.
func logInEachWay(t *testing.T, login openstacktest.Login, keystone http.Handler) {
	certPEM, keyPEM := selfSigned(t)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)
	front := httptest.NewUnstartedServer(keystone)
	front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	front.TLS.ClientCAs.AddCert(pair.Leaf)
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()

	fill := strings.NewReplacer(
		"$URL", login.AuthURL, "$ROOT", strings.TrimSuffix(login.AuthURL, "/v3"),
		"$TLS", strings.Replace(login.AuthURL, "http://"+hostOf(login.AuthURL), front.URL, 1),
		"$USERID", login.UserID, "$USER", login.Username, "$PASSWORD", login.Password,
		"$PROJECTID", login.ProjectID, "$PROJECT", login.ProjectName, "$SECRET", login.ApplicationCredentialSecret,
		"$CREDENTIALID", login.ApplicationCredentialID, "$CREDENTIAL", login.ApplicationCredentialName,
	).Replace
	const (
		horizon     = "auth_url: '$URL', username: $USER, project_id: $PROJECTID, project_name: $PROJECT, user_domain_name: Default"
		horizonRest = "regions: [RegionOne], interface: public, identity_api_version: 3"
		names       = "username: $USER, password: '$PASSWORD', project_name: $PROJECT, "
		credential  = "application_credential_id: $CREDENTIALID, application_credential_secret: '$SECRET', "
		byType      = "auth_type: v3applicationcredential, "
		horizonRC   = "OS_PROJECT_ID=$PROJECTID OS_PROJECT_NAME=$PROJECT OS_USER_DOMAIN_NAME=Default OS_PROJECT_DOMAIN_ID=default " +
			"OS_USERNAME=$USER OS_PASSWORD=$PASSWORD OS_REGION_NAME=RegionOne OS_INTERFACE=public OS_IDENTITY_API_VERSION=3 "
	)
	secured := func(others string) files { return only(prod(credential+"auth_url: '$TLS'", byType+others)) }
	for _, tc := range []struct {
		name         string
		disk         files
		env, refusal string
	}{
		{name: "Horizon's file and secure.yaml", disk: files{"clouds.yaml": prod(horizon, horizonRest), "secure.yaml": prod("password: '$PASSWORD'", "")}},
		{name: "Horizon's file and OS_PASSWORD", disk: only(prod(horizon, horizonRest)), env: "OS_CLOUD=prod OS_PASSWORD=$PASSWORD"},
		{name: "Horizon's openrc", env: horizonRC + "OS_AUTH_URL=$URL"},
		{name: "an old openrc", env: "OS_AUTH_URL=$ROOT OS_USERNAME=$USER OS_PASSWORD=$PASSWORD OS_TENANT_NAME=$PROJECT OS_ENDPOINT_TYPE=internalURL"},
		{name: "only the user's domain", disk: only(prod(names+"auth_url: '$URL/', user_domain_name: Default", ""))},
		{name: "IDs", disk: only(prod("auth_url: '$URL', user_id: $USERID, password: '$PASSWORD', project_id: $PROJECTID, domain_id: default", ""))},
		{name: "a profile", disk: files{"clouds.yaml": prod(names, "profile: acme"), "clouds-public.yaml": "public-clouds: {acme: {auth: {auth_url: '$ROOT'}}}"}},
		{name: "an application credential with a project", disk: only(prod(credential+horizon, byType))},
		{name: "an application credential by name", disk: only(prod(horizon+", application_credential_name: $CREDENTIAL, application_credential_secret: '$SECRET'", byType))},
		{name: "an application credential's openrc", env: "OS_AUTH_TYPE=v3applicationcredential OS_AUTH_URL=$URL OS_APPLICATION_CREDENTIAL_ID=$CREDENTIALID OS_APPLICATION_CREDENTIAL_SECRET=$SECRET"},
		{name: "a CA and a client certificate", disk: secured("cacert: ~/pki/cert.pem, cert: pki/cert.pem, key: key.pem")},
		{name: "a directory of CAs, and the key with its certificate", disk: secured("verify: pki, cert: both.pem")},
		{name: "certificates in an openrc", env: horizonRC + "OS_AUTH_URL=$TLS OS_CACERT=pki/cert.pem OS_CERT=pki/cert.pem OS_KEY=key.pem"},
		{name: "OS_CACERT over an entry", disk: secured("cacert: gone.pem, cert: both.pem"), env: "OS_CACERT=pki/cert.pem"},
		{name: "REQUESTS_CA_BUNDLE", disk: secured("cert: both.pem"), env: "REQUESTS_CA_BUNDLE=pki/cert.pem CURL_CA_BUNDLE=gone.pem"},
		{name: "an entry over REQUESTS_CA_BUNDLE", disk: secured("cacert: pki/cert.pem, cert: both.pem"), env: "REQUESTS_CA_BUNDLE=gone.pem"},
		{name: "verify off", disk: secured("verify: no, cacert: gone.pem, cert: both.pem")},
		{name: "insecure", disk: secured("insecure: True, cert: both.pem")},
		{name: "an unknown CA", disk: secured("verify: true, cert: both.pem"), refusal: "failed to verify certificate"},
		{name: "a wrong password", env: horizonRC + "OS_AUTH_URL=$URL OS_PASSWORD=wrong", refusal: "401"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			isolate(t)
			require.NoError(t, os.Mkdir("pki", 0o700))
			for path, content := range (files{"pki/cert.pem": string(certPEM), "key.pem": string(keyPEM), "both.pem": string(certPEM) + string(keyPEM)}) {
				require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			}
			for path, content := range tc.disk {
				require.NoError(t, os.WriteFile(path, []byte(fill(content)), 0o600))
			}
			for pair := range strings.FieldsSeq(tc.env) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, fill(value))
			}
			c, err := Load("")
			require.NoError(t, err)
			client, err := authenticate(t, c)
			if tc.refusal != "" {
				require.ErrorContains(t, err, tc.refusal)
				return
			}
			require.NoError(t, err)
			project, err := client.GetAuthResult().(tokens.CreateResult).ExtractProject()
			require.NoError(t, err)
			assert.Equal(t, login.ProjectID, project.ID)
			first := client.Token()
			require.NoError(t, client.Reauthenticate(t.Context(), first))
			assert.NotEqual(t, first, client.Token())
		})
	}
}

func authenticate(t *testing.T, c *Credentials) (*gophercloud.ProviderClient, error) {
	client, err := openstack.NewClient(c.Auth.IdentityEndpoint)
	require.NoError(t, err)
	client.HTTPClient.Transport = &http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}
	return client, openstack.Authenticate(t.Context(), client, c.Auth)
}

// isolate gives the test an empty directory as its current one and its home, and hides the machine's credentials.
func isolate(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", "")
	for _, name := range []string{"clouds.yaml", "secure.yaml"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
}

// selfSigned makes a certificate for the loopback address that serves as CA, server and client at once.
func selfSigned(t *testing.T) (certPEM, keyPEM []byte) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
