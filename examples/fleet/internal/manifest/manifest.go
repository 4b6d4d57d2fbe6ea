// Package manifest reads fleet's manifest: YAML or JSON, as editors save it.
// It is strict about keys and types, and every error has a line.
package manifest

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"github.com/muster/muster/provider"
)

// Manifest is what one file asks for.
type Manifest struct {
	Owner string `json:"owner"`
	// Set names what this file makes, for pruning.
	Set           string                      `json:"set,omitempty"`
	NodeGroups    []provider.NodeGroupSpec    `json:"nodeGroups,omitempty"`
	Instances     []provider.InstanceSpec     `json:"instances,omitempty"`
	LoadBalancers []provider.LoadBalancerSpec `json:"loadBalancers,omitempty"`

	// lines holds the line of each path, such as "nodeGroups[0].size".
	lines map[string]int
	// paths holds the path of each resource, such as "nodeGroups[0]".
	paths map[provider.Ref]string
}

// Error is a fault in the file.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

func errorAt(line int, format string, args ...any) *Error {
	return &Error{Line: max(line, 1), Message: fmt.Sprintf(format, args...)}
}

// Read reads a manifest. A fault in it is an [*Error]. The entries of the given
// extensions are checked against their types, and other providers' are passed on.
func Read(r io.Reader, extensions map[provider.Kind]provider.Extension) (*Manifest, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	if err := checkExpansion(root); err != nil {
		return nil, err
	}
	d := decoder{lines: map[string]int{"": root.Line}, extensions: map[reflect.Type]provider.Extension{
		reflect.TypeFor[provider.NodeGroupSpec]():    extensions[provider.KindNodeGroup],
		reflect.TypeFor[provider.InstanceSpec]():     extensions[provider.KindInstance],
		reflect.TypeFor[provider.LoadBalancerSpec](): extensions[provider.KindLoadBalancer],
	}}
	data, err := d.value(root, "", reflect.TypeFor[Manifest]())
	if err != nil {
		return nil, err
	}
	m := &Manifest{lines: d.lines, paths: map[provider.Ref]string{}}
	if err := json.Unmarshal(data, m); err != nil {
		return nil, errorAt(root.Line, "%v", err)
	}
	if err := m.index(); err != nil {
		return nil, err
	}
	return m, nil
}

// markPattern is the rule of [provider.Marks], checked here so that a bad file needs no login.
var markPattern = regexp.MustCompile(`\A[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?\z`)

// index checks the owner, the set and the names, and notes each resource's path.
func (m *Manifest) index() error {
	if m.Owner == "" {
		return errorAt(m.line("owner"), "owner is missing: it marks all that the file makes")
	}
	for _, mark := range []struct{ key, value string }{{"owner", m.Owner}, {"set", m.Set}} {
		if mark.value != "" && !markPattern.MatchString(mark.value) {
			return errorAt(m.line(mark.key), "%s: %s must be at most 40 lower-case letters, digits and inner hyphens", mark.key, quote(mark.value))
		}
	}
	lists := map[provider.Kind]string{
		provider.KindNodeGroup: "nodeGroups", provider.KindInstance: "instances", provider.KindLoadBalancer: "loadBalancers",
	}
	count := map[provider.Kind]int{}
	for _, ref := range m.Refs() {
		path := fmt.Sprintf("%s[%d]", lists[ref.Kind], count[ref.Kind])
		count[ref.Kind]++
		if ref.Name == "" {
			return errorAt(m.line(path+".name"), "%s: name is missing", path)
		}
		if first, ok := m.paths[ref]; ok {
			return errorAt(m.line(path+".name"), "%v is repeated: it is also on line %d", ref, m.line(first+".name"))
		}
		m.paths[ref] = path
	}
	return nil
}

// Refs names the file's resources.
func (m *Manifest) Refs() []provider.Ref {
	var refs []provider.Ref
	for _, spec := range m.NodeGroups {
		refs = append(refs, provider.Ref{Kind: provider.KindNodeGroup, Name: spec.Name})
	}
	for _, spec := range m.Instances {
		refs = append(refs, provider.Ref{Kind: provider.KindInstance, Name: spec.Name})
	}
	for _, spec := range m.LoadBalancers {
		refs = append(refs, provider.Ref{Kind: provider.KindLoadBalancer, Name: spec.Name})
	}
	return refs
}

// Line returns the line of a resource's field, or of the nearest thing around
// it that the file has. The zero Ref stands for the top of the file. It is 0
// for a resource that is not in the file.
func (m *Manifest) Line(ref provider.Ref, field string) int {
	if ref == (provider.Ref{}) {
		return m.line(field)
	}
	if path, ok := m.paths[ref]; ok {
		return m.line(path + "." + mapKey.ReplaceAllString(field, ".$1"))
	}
	return 0
}

// mapKey is how a field names an entry of a map, as in labels["tier"].
var mapKey = regexp.MustCompile(`\["([^"]*)"\]`)

func (m *Manifest) line(path string) int {
	for {
		if line, ok := m.lines[path]; ok {
			return line
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
}
