package openstack

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	sdk "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

func TestBadConfigs(t *testing.T) {
	const invalid = provider.ErrInvalid
	for name, c := range map[string]struct {
		edit  func(*Config)
		code  provider.Code
		field string
	}{
		"two logins":          {func(c *Config) { c.Cloud = "prod" }, invalid, "Config"},
		"unknown interface":   {func(c *Config) { c.Interface = "private" }, invalid, "Config.Interface"},
		"unknown region":      {func(c *Config) { c.Region = "RegionTwo" }, invalid, "Config.Region"},
		"no scheme":           {func(c *Config) { c.Auth.IdentityEndpoint = "keystone:5000" }, invalid, "Config.Auth"},
		"no password":         {func(c *Config) { c.Auth.Password = "" }, invalid, "Config.Auth"},
		"bad endpoint":        {func(c *Config) { c.Endpoints.Image = "glance" }, invalid, "Config.Endpoints"},
		"client has no token": {func(c *Config) { c.Auth, c.Client = nil, &gophercloud.ProviderClient{} }, invalid, "Config.Client"},
		"wrong password":      {func(c *Config) { c.Auth.Password = "hunter2" }, provider.ErrUnauthenticated, ""},
		"no project":          {func(c *Config) { c.Auth.TenantID = "" }, provider.ErrUnauthenticated, ""},
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(emu.New(emu.Config{}), emu.Demo)
			c.edit(&config)
			_, err := New(t.Context(), config)
			requireField(t, err, c.code, c.field)
			assert.NotContains(t, fmt.Sprintf("%+v", err), "hunter2")
		})
	}
}

func TestWaysToLogInOutliveTheirToken(t *testing.T) {
	for name, edit := range map[string]func(*world, *Config){
		"password": func(*world, *Config) {},
		"no version in the URL": func(_ *world, c *Config) {
			c.Auth.IdentityEndpoint = strings.TrimSuffix(c.Auth.IdentityEndpoint, "/v3")
		},
		"application credential": func(w *world, c *Config) {
			l := w.cloud.Login(emu.Demo)
			c.Auth = &gophercloud.AuthOptions{
				IdentityEndpoint: l.AuthURL, ApplicationCredentialID: l.ApplicationCredentialID, ApplicationCredentialSecret: l.ApplicationCredentialSecret,
			}
		},
		"the SDK's client": func(w *world, c *Config) {
			client, err := sdk.NewClient(c.Auth.IdentityEndpoint)
			require.NoError(w, err)
			client.HTTPClient.Transport, c.Auth.AllowReauth = w.cloud, true
			require.NoError(w, sdk.Authenticate(w.ctx, client, *c.Auth))
			*c = Config{Client: client}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				config := configFor(w.cloud, emu.Demo)
				assert.Equal(w, []string{"POST tokens"}, w.during(func() { edit(w, &config); w.connect(config) }).outline())

				// Revoked: many calls meet the 401 at once, and share one login.
				w.cloud.ExpireTokens()
				assert.Len(w, w.during(func() {
					var calls sync.WaitGroup
					for i := range 10 {
						calls.Go(func() {
							_, err := w.NodeGroups.Ensure(w.ctx, groupSpec(fmt.Sprint("web-", i), 0))
							assert.NoError(w, err)
						})
					}
					calls.Wait()
				}).to(http.MethodPost, "/tokens"), 1)

				// About to expire: a server that is built with it would fail halfway.
				time.Sleep(58 * time.Minute)
				assert.Equal(w, "POST tokens", w.during(func() { w.instance(bastion()) }).outline()[0])
			})
		})
	}
}

func TestAChangedPasswordIsNotRetried(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.SetPassword(emu.Demo, "another")
		w.cloud.ExpireTokens()
		assert.Len(w, w.during(func() {
			_, err := w.NodeGroups.Get(w.ctx, "web")
			assert.ErrorIs(w, err, provider.ErrUnauthenticated)
		}), 2)
	})
}

func TestNewOutlastsABriefOutage(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Service: emu.Keystone, Status: 503, Times: 2})
		w.restart()
		w.cloud.Inject(emu.Fault{Service: emu.Keystone, Status: 503})
		_, err := New(w.ctx, configFor(w.cloud, emu.Demo))
		assert.ErrorIs(w, err, provider.ErrUnavailable)
	})
}

func TestCloudsYAMLWithACustomCA(t *testing.T) {
	cloud := emu.New(emu.Config{})
	server := httptest.NewUnstartedServer(cloud)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	login, dir := cloud.Login(emu.Demo), t.TempDir()
	login.AuthURL = server.URL + "/identity/v3"
	write := func(name string, data []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("OS_CLIENT_CONFIG_FILE", write("clouds.yaml", login.CloudsYAML("prod")))

	_, err := New(t.Context(), Config{Cloud: "staging"})
	requireField(t, err, provider.ErrInvalid, "Config.Cloud")
	_, err = New(t.Context(), Config{Cloud: "prod"})
	require.ErrorIs(t, err, provider.ErrUnauthenticated)
	assert.ErrorContains(t, err, "certificate")

	t.Setenv("OS_CACERT", write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("OS_CLOUD", "prod")
	p, err := New(t.Context(), Config{})
	require.NoError(t, err)
	zones, err := p.Zones(t.Context(), provider.ZonesRequest{})
	require.NoError(t, err)
	assert.Len(t, zones, 2)
	assert.NotNil(t, p.LoadBalancers())

	t.Setenv("OS_CLIENT_SECURE_FILE", write("secure.yaml", []byte("clouds: {prod: {has_load_balancer: false}}")))
	p, err = New(t.Context(), Config{})
	require.NoError(t, err)
	assert.Nil(t, p.LoadBalancers())
	assert.False(t, p.session.privileged)

	t.Setenv("OS_CLIENT_SECURE_FILE", write("secure.yaml", []byte("clouds: {prod: {muster_privileged: true}}")))
	p, err = New(t.Context(), Config{})
	require.NoError(t, err)
	assert.True(t, p.session.privileged)
}

func TestEndpointsComeFromOneRegion(t *testing.T) {
	cloud := emu.New(emu.Config{})
	cloud.Inject(emu.Fault{Service: emu.Keystone, Status: 201, Header: http.Header{"X-Subject-Token": {"t"}}, Body: `{"token": {
		"project": {"id": "p"}, "catalog": [
		{"type": "compute", "endpoints": [
			{"interface": "public", "region_id": "north", "url": "https://north.test/compute/v2.1/p"},
			{"interface": "internal", "region_id": "south", "url": "https://inside.test/v2.1"},
			{"interface": "public", "region_id": "south", "url": "https://south.test:8774"}]},
		{"type": "network", "endpoints": [{"interface": "public", "region_id": "south", "url": "https://v2.test"}]},
		{"type": "load-balancer", "endpoints": [{"interface": "public", "region_id": "north", "url": "https://north.test/lb/v2.0/"}]}]}}`})
	config := configFor(cloud, emu.Demo)
	_, err := New(t.Context(), config)
	require.EqualError(t, err, "invalid Config.Region: the cloud has several regions, so name one of north, south")

	for _, c := range []struct {
		edit func(*Config)
		want []string
	}{
		{func(c *Config) { c.Region = "north" }, []string{"https://north.test/compute/v2.1/p/", "https://north.test/lb/v2.0/"}},
		{func(c *Config) { c.Region = "south" }, []string{"https://south.test:8774/v2.1/", "https://v2.test/v2.0/"}},
		{func(c *Config) { c.Interface = gophercloud.AvailabilityInternal }, []string{"https://inside.test/v2.1/"}},
		{func(c *Config) { c.Region, c.NoLoadBalancers = "north", true }, []string{"https://north.test/compute/v2.1/p/"}},
		{func(c *Config) { c.Region, c.Endpoints.Compute = "east", "http://a.test/v2/1f" }, []string{"http://a.test/v2.1/1f/"}},
		{func(c *Config) { c.Region, c.Endpoints.Compute = "east", "http://v2/nova/v2" }, []string{"http://v2/nova/v2.1/"}},
		{func(c *Config) { c.Region, c.Endpoints.Compute = "east", "http://a.test/v2/v2.1" }, []string{"http://a.test/v2/v2.1/"}},
		{
			func(c *Config) {
				c.Region, c.Endpoints = "south", Endpoints{Compute: "http://a.test/v2.1", Image: "http://b.test/"}
			},
			[]string{"http://a.test/v2.1/", "https://v2.test/v2.0/", "http://b.test/v2/"},
		},
	} {
		config := config
		c.edit(&config)
		p, err := New(t.Context(), config)
		require.NoError(t, err)
		var got []string
		for _, s := range []service{p.session.nova, p.session.neutron, p.session.octavia, p.session.glance} {
			if s.available() {
				got = append(got, s.client.Endpoint)
			}
		}
		assert.Equal(t, c.want, got)
	}
}

func TestCloudsYAMLChoosesAmongTypesAndInterfaces(t *testing.T) {
	cloud := emu.New(emu.Config{})
	cloud.Inject(emu.Fault{Status: 201, Header: http.Header{"X-Subject-Token": {"t"}}, Body: `{"token": {
		"project": {"id": "p"}, "catalog": [
		{"type": "compute", "endpoints": [
			{"interface": "public", "region_id": "r", "url": "https://outside.test/v2.1"},
			{"interface": "internal", "region_id": "r", "url": "https://inside.test/v2.1"}]},
		{"type": "volumev3", "endpoints": [{"interface": "public", "region_id": "r", "url": "https://volumes.test/v3"}]},
		{"type": "octavia", "endpoints": [{"interface": "public", "region_id": "r", "url": "https://lb.test"}]}]}}`})
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`{clouds: {odd: {interface: [internal, public], load_balancer_service_type: octavia,
  auth: {auth_url: "https://keystone.test/identity", user_id: u, password: p, project_id: p}}}}`), 0o600))
	t.Setenv("OS_CLIENT_CONFIG_FILE", path)

	p, err := New(t.Context(), Config{Cloud: "odd", Transport: cloud})
	require.NoError(t, err)
	require.True(t, p.session.octavia.available())
	assert.Equal(t, "https://lb.test/v2/", p.session.octavia.client.Endpoint)
	assert.Equal(t, "https://inside.test/v2.1/", p.session.nova.client.Endpoint)
	assert.Equal(t, "https://volumes.test/v3/p/", p.session.cinder.client.Endpoint)
}

func TestBadNetworkSettingsAreRefusedBeforeLoggingIn(t *testing.T) {
	for _, c := range []struct {
		internal, external []string
		field              string
	}{
		{[]string{"a"}, []string{"a"}, "Config.Servers.ExternalNetworks"},
		{[]string{""}, nil, "Config.Servers"},
		{nil, []string{"00000000-0000-4000-8000-000000000000"}, "Config.Servers"},
	} {
		cloud := emu.New(emu.Config{})
		config := configFor(cloud, emu.Demo)
		config.Servers = &ServerConfig{InternalNetworks: c.internal, ExternalNetworks: c.external}
		_, err := New(t.Context(), config)
		requireField(t, err, provider.ErrInvalid, c.field)
		assert.Empty(t, cloud.Requests())
	}
}

func TestKeystonesPathIsKeptWhole(t *testing.T) {
	for endpoint, want := range map[string]string{
		"https://a.test:5000":               "https://a.test:5000/v3/",
		"https://a.test/v2.0/":              "https://a.test/v3/",
		"https://a.test/v3/auth/tokens?a=b": "https://a.test/v3/",
		"https://a.test/dev1/identity/v3":   "https://a.test/dev1/identity/v3/",
		"https://a.test/v1/identity":        "https://a.test/v1/identity/v3/",
		"https://v3":                        "https://v3/v3/",
	} {
		assert.Equal(t, want, keystoneV3(endpoint))
	}
}

func TestARefusalToKeepRecordsNamesTheWayOut(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Method: http.MethodPost, Path: "/images", Status: 403})
		_, err := w.NodeGroups.Ensure(w.ctx, groupSpec("web", 1))
		assert.ErrorIs(w, err, provider.ErrPermissionDenied)
		assert.ErrorContains(w, err, "Config.Store")
	})
}

func TestACloudWithoutOctaviaOrRecentNovaServesGroups(t *testing.T) {
	inWorld(t, emu.Config{NoOctavia: true, NoCinder: true, MaxMicroversion: 53}, func(w *world) {
		assert.Len(w, w.group(groupSpec("web", 2)).Status.Members, 2)
		_, err := w.LoadBalancers.Ensure(w.ctx, balancerSpec("web", 80))
		assert.ErrorIs(w, err, provider.ErrUnsupported)
		typed := bastion()
		typed.Template.DiskGB, typed.Template.DiskType = 10, "ssd"
		_, err = w.Instances.Ensure(w.ctx, typed)
		assert.ErrorIs(w, err, provider.ErrUnsupported)
		_, err = w.Orphans(w.ctx)
		require.NoError(w, err)
		require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestAUserWhoMayNotUseOctaviaIsToldHowToDoWithout(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Service: emu.Octavia, Status: 403})
		_, err := w.NodeGroups.Ensure(w.ctx, groupSpec("web", 1))
		require.ErrorIs(w, err, provider.ErrPermissionDenied)
		require.ErrorContains(w, err, "Config.NoLoadBalancers")

		config := configFor(w.cloud, emu.Demo)
		config.NoLoadBalancers = true
		w.connect(config)
		w.group(groupSpec("web", 2))
		require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestACloudWithoutFloatingIPsServesTheRest(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		missing := func(path, message string) {
			w.cloud.Inject(emu.Fault{Path: path, Status: 404,
				Body: `{"NeutronError": {"type": "HTTPNotFound", "message": "` + message + `", "detail": ""}}`})
		}
		missing("/floatingips", "The resource could not be found.")
		assert.ErrorIs(w, w.Instances.Delete(w.ctx, "bastion"), provider.ErrUnavailable, "a 404 alone proves nothing")
		missing("/extensions/router", "Extension with alias router does not exist")

		assert.Empty(w, w.during(func() {
			_, err := w.Instances.Ensure(w.ctx, publicBastion())
			requireField(w, err, provider.ErrUnsupported, "template.publicIP")
			public := balancerSpec("web", 80)
			public.Internal = false
			_, err = w.LoadBalancers.Ensure(w.ctx, public)
			requireField(w, err, provider.ErrUnsupported, "internal")
		}).writes())

		w.instance(bastion())
		w.group(groupSpec("web", 1))
		w.balancer(checkedBalancer(80))
		_, err := apply.TearDown(w.ctx, w.Client, apply.Options{})
		require.NoError(w, err)
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestAnotherStoreKeepsGlanceOutOfIt(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		elsewhere := emu.New(emu.Config{})
		config := configFor(w.cloud, emu.Demo)
		config.Store = &imageStore{session: newOutsider(w, configFor(elsewhere, emu.Demo)).session}
		w.connect(config)
		w.group(groupSpec("web", 1))
		assert.Zero(w, w.count(emu.KindImage))
		assert.Len(w, elsewhere.Inventory(emu.KindImage), 1)
	})
}

func TestBothSpellingsOfAProviderID(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		id := w.instance(bastion()).Status.ID
		plain, regional := "openstack:///"+id, "openstack://RegionOne/"+id
		for _, want := range []string{plain, regional} {
			config := configFor(w.cloud, emu.Demo)
			config.RegionalProviderIDs = want == regional
			w.connect(config)
			for _, spelling := range []string{plain, regional, "openstack:///" + strings.ToUpper(id)} {
				in, err := w.Instances.Get(w.ctx, spelling)
				require.NoError(w, err)
				assert.Equal(w, want, in.Status.ProviderID)
			}
		}
		for _, bad := range []string{id, "openstack://" + id, "openstack://RegionTwo/" + id, "openstack:///detail", plain + "/tags", plain + "\n", "gce://p/z/n"} {
			_, err := w.Instances.Get(w.ctx, bad)
			requireField(w, err, provider.ErrInvalid, "providerID")
		}
	})
}
