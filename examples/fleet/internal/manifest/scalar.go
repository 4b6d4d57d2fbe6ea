package manifest

import (
	"encoding/json"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var leadingZero = regexp.MustCompile(`\A[-+]?0[0-9_]+\z`)

// scalar converts text, a boolean or a number.
func scalar(n *yaml.Node, path string, t reflect.Type) (json.RawMessage, error) {
	switch t.Kind() {
	case reflect.String:
		return textScalar(n, path)
	case reflect.Bool:
		return boolScalar(n, path)
	default:
		return numberScalar(n, path, t)
	}
}

// textScalar keeps a value as it was written, even if it looks like a number or a boolean.
func textScalar(n *yaml.Node, path string) (json.RawMessage, error) {
	if n.Kind != yaml.ScalarNode || isNull(n) {
		return nil, wrongType(n, path, "text")
	}
	return json.Marshal(n.Value)
}

func boolScalar(n *yaml.Node, path string) (json.RawMessage, error) {
	bareWord := n.Kind == yaml.ScalarNode && !isNull(n) && !quoted(n)
	var b bool
	if !bareWord || n.Decode(&b) != nil {
		return nil, wrongType(n, path, "true or false")
	}
	return json.Marshal(b)
}

// numberScalar converts a number that fits the type t.
func numberScalar(n *yaml.Node, path string, t reflect.Type) (json.RawMessage, error) {
	if !quoted(n) && leadingZero.MatchString(n.Value) {
		return nil, errorAt(n.Line, "%s: %s could be octal or decimal: leave out the leading zero", path, quote(n.Value))
	}

	var f float64
	isNumber := hasNumberTag(n) && n.Decode(&f) == nil && !math.IsNaN(f)
	isWhole := isNumber && f == math.Trunc(f)
	if !reflect.Zero(t).CanFloat() && !isWhole {
		return nil, wrongType(n, path, "a whole number")
	}
	if !isNumber {
		return nil, wrongType(n, path, "a number")
	}

	// From 2^53 on, a float64 may have lost digits.
	data := json.RawMessage(strconv.FormatFloat(f, 'f', -1, 64))
	if math.Abs(f) >= 1<<53 || json.Unmarshal(data, reflect.New(t).Interface()) != nil {
		return nil, errorAt(n.Line, "%s: %s is out of range", path, quote(n.Value))
	}
	return data, nil
}

func hasNumberTag(n *yaml.Node) bool { return n.ShortTag() == "!!int" || n.ShortTag() == "!!float" }

// parsedScalar converts text that its type parses, such as a duration.
func parsedScalar(n *yaml.Node, path string, t reflect.Type) (json.RawMessage, error) {
	data, err := textScalar(n, path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, reflect.New(t).Interface()); err != nil {
		return nil, errorAt(n.Line, "%s: %v", path, err)
	}
	return data, nil
}

// untypedScalar converts a scalar to what it looks like, with the digits of a number as they were written.
func untypedScalar(n *yaml.Node) (json.RawMessage, error) {
	if isNull(n) {
		return json.RawMessage("null"), nil
	}
	if n.ShortTag() == "!!bool" {
		return json.Marshal(strings.EqualFold(n.Value, "true"))
	}
	if hasNumberTag(n) {
		if data, err := json.Marshal(json.Number(n.Value)); err == nil {
			return data, nil
		}
	}
	return json.Marshal(n.Value)
}

func quoted(n *yaml.Node) bool {
	return n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle|yaml.LiteralStyle|yaml.FoldedStyle) != 0
}

func wrongType(n *yaml.Node, path, want string) error {
	return errorAt(n.Line, "%s: wrong type: it must be %s, not %s", title(path), want, describe(n))
}

// describe says what a node is, for an error. It never quotes a long value.
func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "empty"
	case len(n.Value) > maxQuoted || strings.Contains(n.Value, "\n"):
		// It may be user data in the wrong place.
		return "text"
	case quoted(n):
		return "the quoted text " + quote(n.Value)
	}
	return quote(n.Value)
}

const maxQuoted = 40

// quote shows a short piece of the file.
func quote(s string) string {
	if len(s) > maxQuoted {
		return strconv.Quote(strings.ToValidUTF8(s[:maxQuoted], "")) + "..."
	}
	return strconv.Quote(s)
}

// printable returns a key as it appears in a path: as it is, unless it is long or would not show.
func printable(key string) string {
	if len(key) > 320 || strings.ContainsFunc(key, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return quote(key)
	}
	return key
}
