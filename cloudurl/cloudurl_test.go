package cloudurl

import (
	"context"
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleOpen() {
	cloud, _ := Open(context.Background(), "gce://?emulator")
	fmt.Println(cloud.Capabilities().Name)
	// Output: gce
}

func TestParse(t *testing.T) {
	for _, tt := range []struct {
		url       string
		parts     []string
		ephemeral bool
		fault     string
	}{
		{url: "mock", ephemeral: true},
		{url: "mock://", ephemeral: true},
		{url: "openstack://", parts: []string{""}},
		{url: "OpenStack://My cloud_1/", parts: []string{"My cloud_1"}},
		{url: "gke://example.com:p/us-east1-b/c", parts: []string{"example.com:p", "us-east1-b", "c"}},
		{url: "gce://p/r", parts: []string{"p", "r"}},
		{url: "gce://?emulator", parts: []string{"demo-project", "us-central1"}, ephemeral: true},
		{url: "gce://p/r?emulator=http://127.0.0.1:1", parts: []string{"p", "r"}},
		{url: "ironcore://ns", parts: []string{"ns"}},
		{url: "", fault: "is none of"},
		{url: "aws://eu-west-1/records", parts: []string{"eu-west-1", "records"}},
		{url: "aws://?emulator", parts: []string{"us-east-1", "muster-records"}, ephemeral: true},
		{url: "aws://x", fault: "aws://REGION/BUCKET"},
		{url: "azure://x", fault: "is none of"},
		{url: "mock://x", fault: "must have the form mock://"},
		{url: "openstack://a/b", fault: "openstack://CLOUD"},
		{url: "gke://p/l", fault: "gke://PROJECT/LOCATION/CLUSTER"},
		{url: "gke://p//c", fault: "gke://PROJECT/LOCATION/CLUSTER"},
		{url: "gce://", fault: "gce://PROJECT/REGION"},
		{url: "gce://p/r?emulater", fault: `no option "emulater"`},
		{url: "gce://p/r?emulator=", fault: "must be like http://"},
		{url: "gce://p/r?emulator=8080", fault: "must be like http://"},
		{url: "openstack://?emulator", parts: []string{"demo"}, ephemeral: true},
		{url: "mock://?emulator", fault: `no option "emulator"`},
	} {
		t.Run(tt.url, func(t *testing.T) {
			u, err := Parse(tt.url)
			if tt.fault != "" {
				require.ErrorIs(t, err, provider.ErrInvalid)
				assert.ErrorContains(t, err, tt.fault)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tt.parts, u.parts)
			assert.Equal(t, tt.ephemeral, u.Ephemeral())
		})
	}
}

func TestAServedEmulatorAnswersAtItsURLs(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	defer server.Close()
	handler, urls := Emulator("http://" + server.Listener.Addr().String())
	server.Config.Handler = handler
	server.Start()
	require.Len(t, urls, 5)
	for _, url := range urls {
		cloud, err := Open(t.Context(), url)
		require.NoError(t, err)
		zones, err := cloud.Zones(t.Context(), provider.ZonesRequest{})
		require.NoError(t, err)
		want := map[string]int{"gke": 3, "gce": 3, "openstack": 2, "ironcore": 2, "aws": 3}
		assert.Len(t, zones, want[cloud.Capabilities().Name], url)
	}
}
