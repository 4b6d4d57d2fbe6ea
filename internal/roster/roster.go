// Package roster decides which members a node group adds and removes. It is
// pure, and shared by the drivers that roll and shrink groups themselves.
package roster

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/muster/muster/provider"
)

// Sizes are a group's target sizes by zone, surge apart. A group whose zones
// the cloud chooses has the one zone "".
type Sizes map[string]int

// Total returns the sum over all zones.
func (s Sizes) Total() int {
	total := 0
	for _, n := range s {
		total += n
	}
	return total
}

// Group is what the decisions depend on.
type Group struct {
	Sizes Sizes
	// Members are oldest first. Each one's Zone is a key of Sizes, or a zone
	// that is being given up, in which case it is Replacing.
	Members []provider.Member
	// Rolls says that [Next] follows every [Resize], and can finish a shrink.
	Rolls bool
	// Named holds the IDs of the members that a caller asked to have replaced.
	Named map[string]bool
}

// TemplateHash identifies a template and its extension as the user wrote them,
// so that neither a name that now points elsewhere nor a new, unset field
// changes it. It is stored on instances, and its output never changes.
func TemplateHash(t provider.Template, e provider.Extensions) string {
	data, _ := json.Marshal(struct {
		Template   provider.Template   `json:"template"`
		Extensions provider.Extensions `json:"extensions,omitempty"`
	}{t, e})
	// Through a map, which sorts the keys: the order of Go's fields must not matter.
	var object map[string]any
	_ = json.Unmarshal(data, &object)
	data, _ = json.Marshal(object)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}
