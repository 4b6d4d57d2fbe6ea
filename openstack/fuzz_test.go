package openstack

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func FuzzProviderID(f *testing.F) {
	const id = "7F1C9A52-3b64-4d0e-8a17-5c2e9d4b6f30"
	for _, seed := range []string{"openstack:///" + id, "openstack://north/" + id, "openstack://south/" + id, "openstack:////" + id, "openstack://", ""} {
		f.Add(seed)
	}
	d := &instanceDriver{session: &session{region: "north"}}
	f.Fuzz(func(t *testing.T, text string) {
		canonical, err := d.CanonicalID(text)
		if err != nil {
			require.ErrorIs(t, err, provider.ErrInvalid)
			return
		}
		require.Regexp(t, `^openstack:///[-0-9a-f]{36}$`, canonical)
		again, err := d.CanonicalID(canonical)
		require.NoError(t, err)
		require.Equal(t, canonical, again)
	})
}

func FuzzHolder(f *testing.F) {
	for _, seed := range []string{"muster.owner=a muster.group=web", "muster.owner=a muster.load-balancer=b", "muster.owner= muster.instance=", "my address"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, description string) {
		if h, marked := parseHolder(description); marked {
			require.Equal(t, description, h.description())
		}
	})
}

func FuzzNotes(f *testing.F) {
	f.Add("tiny", `{"networks": [{}], "labels": ["a"]}`)
	f.Add(strings.Repeat("é\"", 300), `{"networks": null}{`)
	f.Fuzz(func(t *testing.T, image, stored string) {
		metadata := map[string]string{notesKey + "0": stored, notesKey + "1": stored}
		n, _ := parseNotes(metadata)
		require.NotContains(t, (&server{Metadata: metadata}).describe(n, addressRules{}).Status.Labels, notesKey+"0")

		// Notes read the same whatever older ones they were written over.
		want := notes{Image: strings.ToValidUTF8(image, "?")}
		for key, part := range want.metadata() {
			require.LessOrEqual(t, utf8.RuneCountInString(part), maxText)
			metadata[key] = part
		}
		got, noted := parseNotes(metadata)
		require.True(t, noted)
		require.Equal(t, want, got)
	})
}

func FuzzRecordImage(f *testing.F) {
	f.Add(fixture(f, "record-image.json"))
	f.Add([]byte(`{"muster_layout": "1", "muster_rev_x": "-1", "muster_data_0": 5, "tags": {}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var image recordImage
		if json.Unmarshal(data, &image) != nil {
			return
		}
		if r, err := decodeRecord(image); err == nil {
			require.NotEmpty(t, r.Revision)
		} else {
			require.NotErrorIs(t, err, provider.ErrNotFound)
		}
	})
}

func FuzzErrorReply(f *testing.F) {
	for _, c := range classifiedReplies {
		f.Add(c.status, []byte(c.body))
	}
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		e := classifyReply(status, http.Header{}, body)
		require.NotEmpty(t, e.Message)
		require.Less(t, len(e.Message), 500)
		require.NotContains(t, e.Message, "\n")
		require.True(t, e.Code != provider.ErrNotFound || status == http.StatusNotFound && json.Valid(body))
	})
}

// A reply that is taken for a list must be a whole one: anything less would read as absence.
func FuzzListReply(f *testing.F) {
	for _, seed := range []string{
		`{"servers": [{"id": "a"}], "servers_links": [{"rel": "next"}]}`, `{"servers": [], "next": null}`,
		`{"servers": [{"id": "a"}]`, `{"servers": null}`, `{}`, `[]`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var page []identified
		if _, err := decodeReply(strings.NewReader(body), "servers", &page); err == nil {
			var whole map[string]json.RawMessage
			require.NoError(t, json.NewDecoder(strings.NewReader(body)).Decode(&whole))
			require.Contains(t, whole, "servers")
			require.NotNil(t, page)
		}
	})
}
