package manifest

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster/muster/provider"
)

// decoder turns nodes into JSON, guided by the Go type that will hold them.
// Converting first and decoding afterwards would lose the lines, and would read
// the label 1.10 as the number 1.1.
type decoder struct {
	// lines collects the line of each path that has been converted.
	lines map[string]int
	// extensions are by the type of the spec that they extend.
	extensions map[reflect.Type]provider.Extension
}

// untyped is the type of a value in another provider's extension.
var untyped = reflect.TypeFor[json.RawMessage]()

// value converts the node at path.
func (d *decoder) value(n *yaml.Node, path string, t reflect.Type) (json.RawMessage, error) {
	n = resolve(n)
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"}, n.ShortTag()) {
		return nil, errorAt(n.Line, "%s: the tag %q is not supported; if it is text, put it in quotes", title(path), n.Tag)
	}
	switch {
	case t == untyped && n.Kind == yaml.MappingNode:
		return d.mapping(n, path, func(string) reflect.Type { return t })
	case t == untyped && n.Kind == yaml.SequenceNode:
		return d.list(n, path, t)
	case t == untyped:
		return untypedScalar(n)
	case parsesItself(t):
		return parsedScalar(n, path, t)
	case t.Kind() == reflect.Struct:
		return d.structure(n, path, t)
	case t.Kind() == reflect.Map:
		return d.mapping(n, path, func(string) reflect.Type { return t.Elem() })
	case t.Kind() == reflect.Slice:
		return d.list(n, path, t.Elem())
	}
	return scalar(n, path, t)
}

func parsesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (d *decoder) list(n *yaml.Node, path string, elem reflect.Type) (json.RawMessage, error) {
	if n.Kind != yaml.SequenceNode {
		return nil, wrongType(n, path, "a list")
	}
	// A long list is common only in an extension, or on one line. Neither needs a line for each item.
	line := d.lines[path]
	items := make([]json.RawMessage, len(n.Content))
	for i, item := range n.Content {
		at := path + "[" + strconv.Itoa(i) + "]"
		if elem != untyped && item.Line != line {
			d.lines[at] = item.Line
		}
		var err error
		if items[i], err = d.value(item, at, elem); err != nil {
			return nil, err
		}
	}
	return json.Marshal(items)
}

// mapping converts a mapping with any keys.
func (d *decoder) mapping(n *yaml.Node, path string, typeOf func(key string) reflect.Type) (json.RawMessage, error) {
	return d.object(n, path, func(e entry, at string) (json.RawMessage, error) {
		t := typeOf(e.key.Value)
		switch {
		case !isNull(e.value) || t == untyped:
			return d.value(e.value, at, t)
		case t.Kind() != reflect.String:
			return nil, nil
		case e.value.Value == "":
			return json.RawMessage(`""`), nil
		}
		return nil, errorAt(e.value.Line, "%s: %s is no text: put it in quotes, or leave the key out", at, e.value.Value)
	})
}

// structure converts a mapping whose keys must be fields of the struct t.
func (d *decoder) structure(n *yaml.Node, path string, t reflect.Type) (json.RawMessage, error) {
	fields := fieldsOf(t)
	return d.object(n, path, func(e entry, at string) (json.RawMessage, error) {
		field, ok := fields[e.key.Value]
		switch {
		case !ok:
			return nil, unknownKey(e.key, path, slices.Sorted(maps.Keys(fields)))
		case isNull(e.value) && field == reflect.TypeFor[provider.UserData]() && e.key.LineComment+e.value.LineComment != "":
			return nil, errorAt(e.key.Line, "%s: a # begins a comment, so this is empty: put it in quotes, or in a | block", at)
		case isNull(e.value):
			return nil, nil
		case field == reflect.TypeFor[provider.Extensions]():
			return d.mapping(e.value, at, func(name string) reflect.Type {
				if own := d.extensions[t]; own != nil && own.ProviderName() == name {
					return reflect.TypeOf(own)
				}
				return untyped
			})
		}
		return d.value(e.value, at, field)
	})
}

// object converts each entry of a mapping, and leaves out those that become nil.
func (d *decoder) object(n *yaml.Node, path string, convert func(entry, string) (json.RawMessage, error)) (json.RawMessage, error) {
	list, err := entries(n, path)
	if err != nil {
		return nil, err
	}
	object := make(map[string]json.RawMessage, len(list))
	for _, e := range list {
		at := strings.TrimPrefix(path+"."+printable(e.key.Value), ".")
		d.lines[at] = e.key.Line
		data, err := convert(e, at)
		if err != nil {
			return nil, err
		}
		if data != nil {
			object[e.key.Value] = data
		}
	}
	return json.Marshal(object)
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that "<<" merges in and it does not override.
func entries(n *yaml.Node, path string) ([]entry, error) {
	if n.Kind != yaml.MappingNode {
		return nil, wrongType(n, path, "a mapping of keys to values")
	}
	var (
		list   []entry
		merged []*yaml.Node
		seen   = map[string]int{}
	)
	for pair := range slices.Chunk(n.Content, 2) {
		e := entry{resolve(pair[0]), resolve(pair[1])}
		if e.key.Kind != yaml.ScalarNode {
			return nil, errorAt(pair[0].Line, "%s: a key must be text, not %s", title(path), describe(e.key))
		}
		if first, ok := seen[e.key.Value]; ok {
			return nil, errorAt(pair[0].Line, "%s: repeated key %s: it is a duplicate of line %d", title(path), quote(e.key.Value), first)
		}
		seen[e.key.Value] = pair[0].Line
		switch {
		case e.key.ShortTag() != "!!merge":
			list = append(list, e)
		case e.value.Kind == yaml.SequenceNode:
			merged = e.value.Content
		default:
			merged = []*yaml.Node{e.value}
		}
	}
	for _, source := range merged {
		more, err := entries(resolve(source), path)
		if err != nil {
			return nil, err
		}
		for _, e := range more {
			if _, ok := seen[e.key.Value]; !ok {
				list = append(list, e)
				seen[e.key.Value] = e.key.Line
			}
		}
	}
	return list, nil
}

// resolve returns the node that an alias stands for, and any other node as it is.
func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// fieldsOf returns the types of a struct's fields by their JSON names.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		hidden := !f.IsExported() || name == "-"
		inlined := f.Anonymous && name == ""
		if !hidden && !inlined {
			fields[cmp.Or(name, f.Name)] = f.Type
		}
	}
	return fields
}

func unknownKey(key *yaml.Node, path string, known []string) error {
	// The usual mistakes are another case, underscores, and a plural too many or too few.
	fold := func(s string) string {
		return strings.TrimSuffix(strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(s)), "s")
	}
	hint := "the keys are " + strings.Join(known, ", ")
	if i := slices.IndexFunc(known, func(k string) bool { return fold(k) == fold(key.Value) }); i >= 0 {
		hint = fmt.Sprintf("did you mean %q?", known[i])
	}
	return errorAt(key.Line, "%s: unknown key %s: %s", title(path), quote(key.Value), hint)
}

// title names a path in an error. The empty path is the whole file.
func title(path string) string { return cmp.Or(path, "the manifest") }
