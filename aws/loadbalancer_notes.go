package aws

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

const (
	// maxNoteTags leaves 10 of a load balancer's 50 tags for the marks and for others.
	maxNoteTags  = 40
	maxNoteBytes = 1 << 20
)

// notes are the parts of a load balancer's spec that AWS has no place for. Its tags
// allow few characters, so notes are stored as JSON, compressed, in base64, over numbered tags.
type notes struct {
	Description  string             `json:"description,omitempty"`
	OpenFirewall bool               `json:"openFirewall,omitempty"`
	WarmUp       provider.Duration  `json:"warmUp,omitempty"`
	Drain        provider.Duration  `json:"drain,omitempty"`
	Backends     *provider.Backends `json:"backends,omitempty"`
}

func noteTag(i int) string { return fmt.Sprintf("%s%02d", tagNotes, i) }

func (n notes) json() []byte {
	data, _ := json.Marshal(n) // Its fields always encode.
	return data
}

func (n notes) equal(other notes) bool { return bytes.Equal(n.json(), other.json()) }

func (n notes) namesGroup(name string) bool {
	return slices.Contains(orZero(n.Backends).NodeGroups, name)
}

// encode returns the tags to set. It empties those of the old tags that are no longer
// needed, so that one request makes the whole change.
func (n notes) encode(old tags) (tags, error) {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write(n.json()) // Writing to a buffer cannot fail.
	_ = w.Close()
	text := base64.StdEncoding.EncodeToString(packed.Bytes())

	t := tags{}
	for i := range maxNoteTags {
		chunk := text[:min(len(text), maxTagValue)]
		text = text[len(chunk):]
		if chunk != "" || old[noteTag(i)] != "" {
			t[noteTag(i)] = chunk
		}
	}
	if text == "" {
		return t, nil
	}
	named := orZero(n.Backends).Instances
	if len(n.Description) > len(strings.Join(named, "")) {
		return nil, provider.Invalid(string(provider.FieldDescription), "is too long for a load balancer's tags")
	}
	return nil, provider.Invalid(string(provider.FieldBackendInstances), "%d names do not fit in a load balancer's tags: name node groups instead", len(named))
}

// decodeNotes returns empty notes for a load balancer that has none, and false if they are damaged.
func decodeNotes(t tags) (n notes, ok bool) {
	var text strings.Builder
	for i := range maxNoteTags {
		text.WriteString(t[noteTag(i)])
	}
	if text.Len() == 0 {
		return n, true
	}
	r, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text.String())))
	if err != nil {
		return n, false
	}
	data, err := io.ReadAll(io.LimitReader(r, maxNoteBytes))
	if err != nil || json.Unmarshal(data, &n) != nil {
		return notes{}, false
	}
	return n, true
}
