package credentials

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tokenRequest is the JSON that gophercloud would send to Keystone.
func tokenRequest(t *testing.T, auth gophercloud.AuthOptions) string {
	t.Helper()
	scope, err := auth.ToTokenV3ScopeMap()
	require.NoError(t, err)
	request, err := auth.ToTokenV3CreateMap(scope)
	require.NoError(t, err)
	encoded, err := json.Marshal(request["auth"])
	require.NoError(t, err)
	return string(encoded)
}

func TestTokenRequest(t *testing.T) {
	const (
		base        = "auth_url: " + keystone + ", password: " + secret + ", "
		byName      = base + "username: demo, project_name: web, "
		credential  = "auth_url: " + keystone + ", application_credential_secret: " + secret + ", "
		defaultID   = `{"id": "default"}`
		corp, other = `{"name": "Corp"}`, `{"name": "Other"}`
		p1          = `{"project": {"id": "p1"}}`
		byID        = `{"identity": {"methods": ["application_credential"], "application_credential": {"id": "a1", "secret": "hunter2"}}}`
	)
	password := func(user, scope string) string {
		if scope != "" {
			scope = `, "scope": ` + scope
		}
		return `{"identity": {"methods": ["password"], "password": {"user": {"password": "hunter2", ` + user + `}}}` + scope + `}`
	}
	demoIn := func(domain string) string { return `"name": "demo", "domain": ` + domain }
	webIn := func(domain string) string { return `{"project": {"name": "web", "domain": ` + domain + `}}` }
	usual := password(demoIn(defaultID), p1)

	for _, tc := range []struct{ name, auth, others, env, want string }{
		{"no domains", byName, "", "", password(demoIn(defaultID), webIn(defaultID))},
		{"two domains", byName + "user_domain_name: Corp, project_domain_name: Other", "", "", password(demoIn(corp), webIn(other))},
		{"one domain for both", byName + "domain_name: Corp", "", "", password(demoIn(corp), webIn(corp))},
		{"a specific domain beats domain_id", byName + "domain_id: d1, user_domain_name: Corp", "", "", password(demoIn(corp), webIn(`{"id": "d1"}`))},
		{"only the user's domain", byName + "user_domain_name: Corp", "", "", password(demoIn(corp), webIn(corp))},
		{"only the user's domain, version 3", byName + "user_domain_name: Corp", "identity_api_version: 3", "", password(demoIn(corp), webIn(defaultID))},
		{"default_domain", byName, "default_domain: d1", "", password(demoIn(`{"id": "d1"}`), webIn(`{"id": "d1"}`))},
		{"default_domain_name", byName + "default_domain_name: Corp", "", "", password(demoIn(corp), webIn(corp))},
		{"IDs beat names", byName + "user_id: u1, project_id: p1, user_domain_name: Corp, project_domain_id: d1", "", "", password(`"id": "u1"`, p1)},
		{"a domain's ID beats its name", demo + ", user_domain_id: default, user_domain_name: Corp", "", "", usual},
		{"old names", base + "user-name: demo, tenant_id: p1", "auth_plugin: v2password", "", usual},
		{"settings beside auth", base, "username: demo, project-id: p1", "", usual},
		{"empty values", byName + `project_id: "", user_id: null, user_domain_id: ~`, "", "", password(demoIn(defaultID), webIn(defaultID))},
		{"the user's default project", base + "user_id: u1", "", "", password(`"id": "u1"`, "")},
		{"a trust", base + "user_id: u1, trust_id: t1", "", "", password(`"id": "u1"`, `{"OS-TRUST:trust": {"id": "t1"}}`)},
		{"application credential", credential + "application_credential_id: a1", "auth_type: v3applicationcredential", "", byID},
		{"application credential, inferred", credential + "application_credential_id: a1", "", "OS_PASSWORD=stray", byID},
		{"application credential beside a password and a project", demo + ", application_credential_id: a1, application_credential_secret: hunter2", "auth_type: v3applicationcredential", "", byID},
		{"a password beside an application credential", demo + ", application_credential_id: a1, application_credential_secret: x", "", "", usual},
		{
			"application credential by name", credential + "application_credential_name: ci, username: demo, user_domain_name: Corp", "", "",
			`{"identity": {"methods": ["application_credential"], "application_credential": {"name": "ci", "secret": "hunter2", "user": {` + demoIn(corp) + `}}}}`,
		},
		{"OS_PASSWORD completes an entry", "auth_url: " + keystone + ", username: demo, project_id: p1", "", "OS_PASSWORD=hunter2", usual},
		{"OS_PASSWORD overrides an entry", demo + ", password: old", "", "OS_PASSWORD=hunter2", usual},
		{"the secret from the environment", "auth_url: " + keystone + ", application_credential_id: a1", "", "OS_APPLICATION_CREDENTIAL_SECRET=hunter2", byID},
		{"an openrc completes an entry", "", "region_name: r1", openrc, usual},
		{"the entry's project stands", byName + "user_domain_name: Corp", "", openrc + "OS_USER_DOMAIN_ID=d1", password(demoIn(corp), webIn(corp))},
		{"an openrc of another cloud", demo, "", "OS_AUTH_URL=https://other.example OS_USERNAME=demo OS_PASSWORD=theirs", usual},
		{"an openrc of another user", demo, "", openrc + "OS_USERNAME=admin OS_PASSWORD=theirs", usual},
		{"an openrc of another method", demo, "", "OS_AUTH_TYPE=v3applicationcredential OS_APPLICATION_CREDENTIAL_ID=a1", usual},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := fakeHost(only(prod(tc.auth, tc.others)), tc.env).load("prod")
			require.NoError(t, err)
			assert.JSONEq(t, tc.want, tokenRequest(t, c.Auth))
			assert.Equal(t, keystone, c.Auth.IdentityEndpoint)
			assert.True(t, c.Auth.AllowReauth)
		})
	}
}

func TestWhereTheLoginComesFrom(t *testing.T) {
	with := func(password string) string { return prod(demo+", password: "+password, "") }
	right, wrong := with("right"), with("wrong")
	two := "clouds: {dev: {auth: {" + demo + "}}, prod: {auth: {" + demo + ", password: right}}}"
	block := "clouds:\n  prod:\n    auth:\n      auth_url: " + keystone + "\n      username: demo\n      password: "
	for _, tc := range []struct {
		name       string
		disk       files
		cloud, env string
		password   string // "right" if empty
	}{
		{name: "OS_CLIENT_CONFIG_FILE first", disk: files{"/home/u/c": right, "clouds.yaml": wrong}, env: "OS_CLIENT_CONFIG_FILE=~/c"},
		{name: "then the current directory", disk: files{"clouds.yml": right, "/x/openstack/clouds.yaml": wrong}, env: "XDG_CONFIG_HOME=/x OS_CLIENT_CONFIG_FILE=/gone"},
		{name: "then XDG_CONFIG_HOME", disk: files{"/x/openstack/clouds.yaml": right, "/home/u/.config/openstack/clouds.yaml": wrong}, env: "XDG_CONFIG_HOME=/x"},
		{name: "then the home", disk: files{"/home/u/.config/openstack/clouds.yaml": right, "/etc/openstack/clouds.yaml": wrong}},
		{name: "then /etc", disk: files{"clouds.yaml": unreadable, "/etc/openstack/clouds.yaml": right}},
		{name: "secure.yaml in another directory", disk: files{"clouds.yaml": wrong, "/etc/openstack/secure.yaml": prod("password: right", "")}},
		{name: "OS_CLIENT_SECURE_FILE", disk: files{"clouds.yaml": wrong, "secure.yaml": wrong, "/s": right}, env: "OS_CLIENT_SECURE_FILE=/s"},
		{name: "secure.yaml alone", disk: files{"secure.yaml": right}},
		{name: "an empty secure.yaml", disk: files{"clouds.yaml": right, "secure.yaml": "# nothing\n"}},
		{name: "the name beats OS_CLOUD", disk: only(two), cloud: "prod", env: "OS_CLOUD=dev"},
		{name: "OS_CLOUD", disk: only(two), env: "OS_CLOUD=prod"},
		{name: "the environment beats an unnamed entry", disk: only("not: [yaml"), env: openrc + "OS_PASSWORD=right OS_PROFILE=key"},
		{name: "the environment by name", cloud: "mine", env: openrc + "OS_PASSWORD=right OS_CLOUD_NAME=mine"},
		{name: "a broken entry beside ours", disk: only("clouds: {dev: 3, prod: {auth: {" + demo + ", password: right}}}"), cloud: "prod"},
		{name: "a profile that is not needed", disk: only(prod(demo+", password: right", "profile: unknown"))},
		{name: "anchors and merges", disk: only("a: &a {password: right}\nb: &b {<<: *b, " + demo + "}\n" + prod("<<: [*a, *b]", ""))},
		{name: "a key beats a merge", disk: only("b: &b {" + demo + "}\n" + prod("password: right, <<: *b", ""))},
		{name: "a byte order mark and CRLF", disk: only("\ufeff" + strings.ReplaceAll(block+"right\n", "\n", "\r\n"))},
		{name: "digits stay as written", disk: only(block + "0123"), password: "0123"},
		{name: "a decimal stays as written", disk: only(block + "1.10"), password: "1.10"},
		{name: "no is a password", disk: only(block + "no"), password: "no"},
		{name: "a password is not expanded", disk: only(block + `" {username} $HOME"`), password: " {username} $HOME"},
		{
			name: "JSON", password: "a/😀",
			disk: files{"clouds.json": "{\n\t" + `"clouds": {"prod": {"auth": {"auth_url": "https:\/\/k", "user_id": 7, "password": "a\/\ud83d\ude00"}}}}`},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := fakeHost(tc.disk, tc.env).load(tc.cloud)
			require.NoError(t, err)
			assert.Equal(t, cmp.Or(tc.password, "right"), c.Auth.Password)
		})
	}
}

func TestRegionInterfaceAndTimeout(t *testing.T) {
	const regions = "regions: [r1, {name: r2, values: {interface: internal}}]"
	for _, tc := range []struct {
		others, env, region string
		availability        gophercloud.Availability
		timeout             time.Duration
	}{
		{"", "", "", "public", 0},
		{"region_name: r1, interface: internal, api_timeout: 30", "", "r1", "internal", 30 * time.Second},
		{"region_name: r1, interface: internal", "OS_REGION_NAME=r2 OS_INTERFACE=admin", "r2", "admin", 0},
		{`region_name: "r1,r2", timeout: 0.5`, "", "r1", "public", time.Second / 2},
		{"region_name: [r1, r2], interface: [internal, public]", "", "r1", "internal", 0},
		{"endpoint_type: internalURL, interface: public", "", "", "internal", 0},
		{regions, "", "r1", "public", 0},
		{regions, "OS_REGION_NAME=r2", "r2", "internal", 0},
		{regions + ", region_name: r2", "", "r2", "internal", 0},
	} {
		t.Run(tc.others+" "+tc.env, func(t *testing.T) {
			c, err := fakeHost(only(prod(demo, tc.others)), tc.env).load("prod")
			require.NoError(t, err)
			assert.Equal(t, tc.region, c.Region)
			assert.Equal(t, tc.availability, c.Interface)
			assert.Equal(t, tc.timeout, c.Timeout)
			assert.Nil(t, c.TLS)
		})
	}
}

func TestProfiles(t *testing.T) {
	const public = `public-clouds: {acme: {auth: {auth_url: "https://{region_name}.example", username: nobody}, regions: [r1, r2]}}`
	for others, want := range map[string]string{
		"profile: acme":                  "https://r1.example",
		"cloud: acme, region_name: r2":   "https://r2.example",
		"profile: acme, region_name: r9": "https://r9.example",
	} {
		t.Run(others, func(t *testing.T) {
			c, err := fakeHost(files{"clouds.yaml": prod("username: demo, password: x", others), "clouds-public.yaml": public}, "").load("")
			require.NoError(t, err)
			assert.Equal(t, want, c.Auth.IdentityEndpoint)
			assert.Equal(t, "demo", c.Auth.Username)
		})
	}
}

func TestSettingsOfOneService(t *testing.T) {
	c, err := fakeHost(only(prod(demo, `region_name: r1, compute_endpoint_override: "https://nova.{region_name}/v2.1/%(project_id)s",
  load-balancer-endpoint: "https://octavia", image_interface: internal, image_region_name: r0, image_service_name: g`)), "").load("prod")
	require.NoError(t, err)
	assert.Len(t, c.Endpoints, 2)
	assert.Equal(t, "https://nova.r1/v2.1/p1", c.Endpoint(Compute, "p1"))
	assert.Equal(t, "https://octavia", c.Endpoint(LoadBalancer, "p1"))
	assert.Equal(t, gophercloud.EndpointOpts{Type: "image", Name: "g", Region: "r0", Availability: "internal"}, c.EndpointOpts(Image))
	assert.Equal(t, gophercloud.EndpointOpts{Type: "network", Region: "r1", Availability: "public"}, c.EndpointOpts(Network))
}

func TestErrorsSayWhereAndHoldNoSecret(t *testing.T) {
	const at, head = "clouds.yaml: clouds.prod", "clouds:\n  prod:\n    auth:\n      auth_url: " + keystone + "\n      username: demo\n"
	noPassword := prod("auth_url: "+keystone+", username: demo", "")
	for _, tc := range []struct {
		disk             files
		cloud, env, want string
	}{
		{nil, "", "", "no credentials: neither OS_CLOUD nor OS_AUTH_URL is set, and there is no clouds.yaml in ., /home/u/.config/openstack, /etc/openstack"},
		{nil, "prod", "OS_CLIENT_CONFIG_FILE=/gone", "OS_CLIENT_CONFIG_FILE names /gone: file does not exist"},
		{only(unreadable), "prod", "", "clouds.yaml: permission denied"},
		{only(prod(demo, "")), "dev", openrc, `clouds.yaml: clouds has no entry "dev", only ["prod"]`},
		{only("clouds: {a: {x: 1}, b: {x: 1}}"), "", "", `clouds holds ["a" "b"]; name one`},
		{only(secret), "", "", "clouds.yaml: the top level must be a mapping"},
		{only("clouds: [" + secret + "]"), "", "", "clouds.yaml: clouds must be a mapping"},
		{only("clouds: {prod: {auth: " + secret + "}}"), "", "", at + ".auth must be a mapping"},
		{only("clouds: {prod: {region_name: r1}}"), "", "", at + " has no auth.auth_url"},
		{only(prod("username: demo", "profile: acme")), "", "", "its profile is not in a clouds-public.yaml"},
		{only(head + "      password: *" + secret), "", "", "clouds.yaml: not valid YAML"},
		{only(head + "      password: @" + secret), "", "", "clouds.yaml: not valid YAML near line 6"},
		{only(head + "      password: !" + secret), "", "", at + ".auth.password must be text"},
		{only(head + "      password: {" + secret + "}"), "", "", at + ".auth.password must be text"},
		{files{"clouds.yaml": noPassword, "secure.yaml": prod("password: ["+secret+"]", "")}, "", "", "secure.yaml: clouds.prod.auth.password must be text"},
		{only(noPassword), "", "", at + " has no auth.password; set it there, in secure.yaml or as OS_PASSWORD"},
		{files{"clouds.yaml": noPassword, "secure.yaml": unreadable}, "", "", "secure.yaml: permission denied"},
		{only(noPassword), "prod", openrc + "OS_USERNAME=admin", "the environment was ignored"},
		{only(prod("auth_url: "+keystone+", password: "+secret, "")), "", "", at + " has no auth.username"},
		{only(prod("auth_url: "+keystone+", application_credential_id: a1", "")), "", "", "has no auth.application_credential_secret"},
		{only(prod("auth_url: "+keystone+", application_credential_secret: "+secret, "")), "", "", "has no auth.application_credential_id"},
		{only(prod(demo+", auth_url: 'demo:"+secret+"@keystone'", "")), "", "", at + ".auth.auth_url must be a URL"},
		{only(prod(demo+", auth_url: 'https://{password}'", "")), "", "", at + ".auth.auth_url has a {placeholder}"},
		{only(prod(demo+", project_id: null, system_scope: all", "")), "", "", at + ".auth.system_scope cannot own servers"},
		{only(prod(demo, "auth_type: v3oidcpassword")), "", "", at + ".auth_type must be password, v3password or v3applicationcredential; for any other, log in with gophercloud and set Config.Client"},
		{only(prod(demo, "interface: "+secret)), "", "", at + ".interface must be public, internal or admin"},
		{only(prod(demo, "api_timeout: -1")), "", "", at + ".api_timeout must be a number of seconds"},
		{only(prod(demo, "network_endpoint_override: neutron")), "", "", at + ".network_endpoint_override must be a URL"},
		{only(prod(demo, "regions: [r1]")), "", "OS_REGION_NAME=r2", at + ".regions does not list the region"},
		{only(prod(demo, "regions: [{values: {}}]")), "", "", at + ".regions[0] has no name"},
		{only(prod(demo, "insecure: maybe")), "", "", at + ".insecure must be true or false"},
		{only(prod(demo, "cacert: ~/ca.pem")), "", "", at + `.cacert names "/home/u/ca.pem": file does not exist`},
		{only(prod(demo, "cacert: clouds.yaml")), "", "", at + ".cacert names no certificate"},
		{only(prod(demo, "cert: clouds.yaml")), "", "", at + ".cert and its key must be a matching pair"},
		{only(prod(demo, "cert: clouds.yaml, key: "+secret)), "", "", at + ".key must be the path of a readable file"},
		{only(prod(demo, "cert: -----BEGIN "+secret)), "", "", at + ".cert must be the path of a readable file"},
		{nil, "", openrc + "OS_PASSWORD=", "environment: OS_PASSWORD is not set"},
		{nil, "", openrc + "OS_ENDPOINT_TYPE=private", "environment: OS_ENDPOINT_TYPE must be"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, err := fakeHost(tc.disk, tc.env).load(tc.cloud)
			require.ErrorContains(t, err, tc.want)
			assert.NotContains(t, err.Error(), secret)
		})
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	c, err := fakeHost(nil, openrc).load("")
	require.NoError(t, err)
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %d\n", c, *c, c, c, c)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("loaded", "credentials", c)
	require.NoError(t, json.NewEncoder(&out).Encode(c))
	assert.NotContains(t, out.String(), secret)
	assert.Contains(t, out.String(), `credentials of "demo" at keystone.example`)
}

// Whatever the files hold, Load gives a login that gophercloud accepts, or an error without the password.
func FuzzLoad(f *testing.F) {
	f.Add(prod(demo, "regions: [r1, {name: r2, values: {auth: {user_id: u}}}], verify: no"), "", "OS_REGION_NAME=r2")
	f.Add(prod("username: demo, tenant_name: web", "profile: a"), `public-clouds: {a: {auth_url: "http://{username}"}}`, "")
	f.Add("a: &a {<<: [*a], clouds: *a}\nclouds: {prod: {auth: *a}}", "", openrc)
	f.Add(`{"clouds": {"prod": {"auth_url": "http://k", "application_credential_name": "n", "user_id": 1}}}`, "", "OS_AUTH_TYPE=v3applicationcredential")
	f.Fuzz(func(t *testing.T, clouds, public, env string) {
		const canary = "canary-7c1f"
		if strings.Contains(clouds+public+env, canary) {
			t.Skip("the input holds the canary")
		}
		secure := prod("password: "+canary+", application_credential_secret: "+canary, "")
		c, err := fakeHost(files{"clouds.yaml": clouds, "clouds-public.yaml": public, "secure.yaml": secure}, env).load("prod")
		if err != nil {
			assert.NotContains(t, err.Error(), canary)
			return
		}
		tokenRequest(t, c.Auth)
		assert.NotContains(t, fmt.Sprint(c, c.Auth.IdentityEndpoint, c.Endpoints), canary)
		assert.NotEmpty(t, c.Interface)
	})
}
