package provider

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Action is what a change does to a resource.
type Action string

// The actions.
const (
	ActionNone    Action = "none"
	ActionCreate  Action = "create"
	ActionUpdate  Action = "update"
	ActionReplace Action = "replace"
	ActionDelete  Action = "delete"
)

// Change is what a call would do to one resource. It holds no secret.
type Change struct {
	Ref
	Action Action `json:"action"`
	// Fields are the differences from the spec.
	Fields []FieldChange `json:"fields,omitempty"`
	// Writes are the first writes that would be made. Others may follow from them.
	Writes []string `json:"writes,omitempty"`
	// Pending is the unfinished or failed work that the call would meet.
	Pending string `json:"pending,omitempty"`
	// Members is what the call would do to a node group's members, from start to end.
	Members MemberChanges `json:"members,omitzero"`
	// Warnings are about what would have no effect, or would stay as it is though the user may not expect so.
	Warnings []string `json:"warnings,omitempty"`
}

// MemberChanges count the machines that a change to a node group makes and costs.
type MemberChanges struct {
	// Of is how many members the group has now.
	Of int `json:"of,omitempty"`
	// Creates and Deletes change that number. Replaces are deleted too, but have successors.
	Creates  int `json:"creates,omitempty"`
	Replaces int `json:"replaces,omitempty"`
	Deletes  int `json:"deletes,omitempty"`
	// AtOnce is how many are replaced at a time.
	AtOnce int `json:"atOnce,omitempty"`
	// Deleted names those of the Deletes that are already chosen.
	Deleted []string `json:"deleted,omitempty"`
}

// maxNamed is how many deleted members [MemberChanges.String] names.
const maxNamed = 10

// String reads like "replaces 3 of 3 members, one at a time". It is empty if no member is affected.
func (m MemberChanges) String() string {
	var parts []string
	if m.Creates > 0 {
		parts = append(parts, "creates "+countMembers(m.Creates))
	}
	if m.Replaces > 0 {
		parts = append(parts, fmt.Sprintf("replaces %d of %s%s", m.Replaces, countMembers(m.Of), m.pace()))
	}
	if m.Deletes > 0 {
		text := fmt.Sprintf("deletes %d of %s", m.Deletes, countMembers(m.Of))
		if named := m.Deleted[:min(len(m.Deleted), maxNamed)]; len(named) > 0 {
			text += ": " + strings.Join(named, ", ") + andMore(m.Deletes-len(named))
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

func (m MemberChanges) pace() string {
	switch {
	case m.AtOnce == 0 || m.Replaces == 1:
		return ""
	case m.AtOnce == 1:
		return ", one at a time"
	case m.AtOnce >= m.Replaces:
		return ", all at once"
	}
	return fmt.Sprintf(", %d at a time", m.AtOnce)
}

func countMembers(n int) string {
	if n == 1 {
		return "1 member"
	}
	return fmt.Sprintf("%d members", n)
}

// FieldChange is one difference. From or To is empty for a field that is added or removed.
type FieldChange struct {
	Field string `json:"field"`
	From  string `json:"from,omitempty"`
	To    string `json:"to,omitempty"`
}

// Plan is the answer to a dry run.
type Plan[R any] struct {
	Change
	// Current is the resource as it is now, or nil.
	Current *R `json:"-"`
}

// Diff lists the fields in which two specs differ, in order of their paths.
// User data is redacted. So is a value in an extension that is long, or whose
// key or text has a word such as metadata, secret, password, token or script.
func Diff[S NodeGroupSpec | InstanceSpec | LoadBalancerSpec](from, to S) []FieldChange {
	before := flatten(from)
	after := flatten(to)
	paths := maps.Clone(before)
	maps.Copy(paths, after)
	var changes []FieldChange
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		c := FieldChange{Field: path, From: before[path], To: after[path]}
		if c.From == c.To {
			continue
		}
		if c.secret() {
			c.From = conceal(c.From)
			c.To = conceal(c.To)
		}
		changes = append(changes, c)
	}
	return changes
}

// secretWords are those in an extension that suggest a secret. Names of networks, key pairs and the like are none.
var secretWords = regexp.MustCompile(`(?i)metadata|secret|passw|token|credential|private.?key|api.?key|user.?data|script|ignition|-----BEGIN`)

// longestShown is the length above which a value in an extension is taken for a script or a key.
const longestShown = 256

func (c FieldChange) secret() bool {
	if !strings.HasPrefix(c.Field, "extensions.") {
		return c.Field == string(FieldUserData)
	}
	text := strings.ReplaceAll(strings.ToLower(c.Field+" "+c.From+" "+c.To), "description", "")
	return max(len(c.From), len(c.To)) > longestShown || secretWords.MatchString(text)
}

func conceal(value string) string {
	if value == "" {
		return ""
	}
	return redacted
}

// flatten maps the JSON path of each value in a spec to its text. Lists count as one value.
func flatten[S any](spec S) map[string]string {
	flat := map[string]string{}
	var walk func(path string, data json.RawMessage)
	walk = func(path string, data json.RawMessage) {
		var (
			object map[string]json.RawMessage
			text   string
		)
		switch {
		case json.Unmarshal(data, &object) == nil:
			if len(object) == 0 && object != nil && path != ".backends" {
				flat[strings.TrimPrefix(path, ".")] = "{}"
			}
			for key, value := range object {
				walk(path+"."+key, value)
			}
		case json.Unmarshal(data, &text) != nil:
			flat[path[1:]] = string(data)
		case text != "":
			flat[path[1:]] = text
		case strings.Count(path, ".") > 2:
			// A label with an empty value differs from no label.
			flat[path[1:]] = `""`
		}
	}
	if data, err := json.Marshal(spec); err == nil {
		walk("", data)
	}
	return flat
}
