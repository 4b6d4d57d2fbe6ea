package openstack

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// What the provider stores in a cloud must stay readable for ever. The files in testdata are what the
// first release stores: add to them, and never change them.

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return data
}

func fixtureInstance() provider.InstanceSpec {
	return provider.InstanceSpec{
		Name: "bastion", Zone: "az1",
		Template: provider.Template{
			MachineType: "small", Image: "tiny", Network: "dualstack", Subnet: "dualstack-subnet", Labels: map[string]string{"tier": "edge"},
			UserData: "#cloud-config\n", DiskGB: 20, DiskType: "ssd", PublicIP: true, Placement: &provider.Placement{Policy: "spread"},
			AdditionalNetworks: []provider.NetworkAttachment{{Network: "secondary"}},
		},
		Extensions: provider.Extend(InstanceExtension{SecurityGroups: []string{"default"}, FloatingNetwork: "public"}),
	}
}

// TestMarksAreWrittenAsInTheFixture compares every name, description, tag and item of metadata that is sent.
func TestMarksAreWrittenAsInTheFixture(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		o.create(o.nova, "os-server-groups", "server_group", object{"name": "spread", "policies": []string{"affinity"}})
		image, err := o.resolver.image(o.ctx, "tiny")
		require.NoError(w, err)
		var varying []string
		made := w.during(func() {
			w.instance(fixtureInstance(), provider.InSet("prod"))
			group := groupSpec("web", 1)
			group.Template.PublicIP = true
			member := w.group(group).Status.Members[0].Name

			front := balancerSpec("front", 80)
			front.Internal, front.Subnet = false, "private-subnet"
			front.Listeners[0].BackendPort, front.Listeners[0].HealthCheck = 8080, &provider.HealthCheck{Port: 8081}
			front.Backends = &provider.Backends{NodeGroups: []string{"web"}, Instances: []string{member}}
			front.Extensions = provider.Extend(LoadBalancerExtension{Provider: "amphora", Flavor: "large", FloatingNetwork: "public", MemberSubnet: "private-subnet"})
			id := w.balancer(front, provider.InSet("prod")).Status.ID
			inner := balancerSpec("inner", 53)
			inner.Address = "10.0.9.9"
			w.balancer(inner)
			varying = []string{image.ID, "IMAGE", member, "web-MEMBER", id, "FRONT"}
		})

		type marks struct {
			To          string            `json:"to"`
			Name        string            `json:"name,omitempty"`
			Description string            `json:"description,omitempty"`
			Tags        []string          `json:"tags,omitempty"`
			Metadata    map[string]string `json:"metadata,omitempty"`
		}
		var got []marks
		for _, r := range made.writes() {
			if r.Service == emu.Glance || r.Service == emu.Cinder { // Records and volumes have fixtures of their own.
				continue
			}
			var body map[string]json.RawMessage
			require.NoError(w, json.Unmarshal([]byte(strings.NewReplacer(varying...).Replace(r.Body)), &body))
			delete(body, "os:scheduler_hints")
			for key, value := range body {
				m := marks{To: key}
				require.NoError(w, json.Unmarshal([]byte(strings.Trim(string(value), "[]")), &m))
				got = append(got, m)
			}
		}
		data, err := json.MarshalIndent(got, "", "  ")
		require.NoError(w, err)
		assert.JSONEq(w, string(fixture(w, "marks.json")), string(data))
	})
}

func TestAServerOfTheFirstReleaseIsRead(t *testing.T) {
	var s server
	require.NoError(t, json.Unmarshal(fixture(t, "server.json"), &s))
	n, noted := parseNotes(s.Metadata)
	require.True(t, noted)
	in, want := s.describe(n, addressRules{}), fixtureInstance()
	assert.Equal(t, userDataDigest(want.Template.UserData), n.UserData)
	want.Template.UserData = ""
	assert.Equal(t, want, in.Spec)
	assert.Equal(t, provider.Marks{Owner: "cluster-a", Set: "prod"}, in.Marks)
	assert.Equal(t, provider.Membership{NodeGroup: "web", TemplateHash: "0123456789abcdef"}, in.Status.Membership)
	assert.Equal(t, map[string]string{"tier": "edge", "added": "by Label"}, in.Status.Labels)
	assert.True(t, n.OwnPorts)
	assert.Equal(t, []string{"2", "small"}, []string{n.FlavorID, n.Flavor})
}

func TestARecordImageOfTheFirstReleaseIsReadAndWritten(t *testing.T) {
	var image recordImage
	require.NoError(t, json.Unmarshal(fixture(t, "record-image.json"), &image))
	r, err := decodeRecord(image)
	require.NoError(t, err)
	r.Revision = ""
	assert.Equal(t, groups.Record{
		Owner: "cluster-a", Name: "web", ID: "7f1c9a52-3b64-4d0e-8a17-5c2e9d4b6f30", CreatedAt: time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC),
		Data: []byte(`{"size":3}`), UserData: []byte("#cloud-config\n"),
	}, r)

	inWorld(t, emu.Config{}, func(w *world) {
		store := &imageStore{session: w.outsider().session}
		r.ID = ""
		request := w.during(func() { _, err = store.Put(w.ctx, r) }).to(http.MethodPost, "/images")[0]
		require.NoError(w, err)
		// The bytes of gzip may differ from one release of Go to the next.
		var sent map[string]any
		require.NoError(w, json.Unmarshal([]byte(request.Body), &sent))
		sent["muster_data_0"], sent["muster_user_data_0"] = sent["muster_data_0"] != nil, sent["muster_user_data_0"] != nil
		assert.Equal(w, map[string]any{
			"name": "muster-cluster-a-web", "visibility": "private", "os_hidden": true,
			"tags":          []any{"muster.group=web", "muster.owner=cluster-a", "muster.record"},
			"muster_layout": "1", "muster_rev_1": "1", "muster_data_0": true, "muster_user_data_0": true,
		}, sent)
	})
}
