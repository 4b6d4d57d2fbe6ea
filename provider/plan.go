package provider

import (
	"encoding/json"
	"maps"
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
	// Warnings are what the call would leave as it is, though the user may not expect so.
	Warnings []string `json:"warnings,omitempty"`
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
// User data and the values in extensions are redacted.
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
		if path == string(FieldUserData) || strings.HasPrefix(path, "extensions.") {
			c.From = conceal(c.From)
			c.To = conceal(c.To)
		}
		changes = append(changes, c)
	}
	return changes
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
