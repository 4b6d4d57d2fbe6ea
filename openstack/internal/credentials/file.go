package credentials

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A host is where credentials are looked for.
type host struct {
	env      map[string]string
	readFile func(path string) ([]byte, error)
	readDir  func(path string) ([]fs.DirEntry, error)
}

func thisHost() host {
	h := host{env: map[string]string{}, readFile: os.ReadFile, readDir: os.ReadDir}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		h.env[name] = value
	}
	h.env["HOME"], _ = os.UserHomeDir() // Without a home, its files are not looked for.
	return h
}

func (h host) expandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found && h.env["HOME"] != "" {
		return filepath.Join(h.env["HOME"], rest)
	}
	return path
}

func (h host) directories() []string {
	dirs := []string{"."}
	if config := h.env["XDG_CONFIG_HOME"]; config != "" {
		dirs = append(dirs, filepath.Join(config, "openstack"))
	}
	if home := h.env["HOME"]; home != "" {
		dirs = append(dirs, filepath.Join(home, ".config", "openstack"))
	}
	return append(dirs, "/etc/openstack")
}

// A file is one of the three kinds, reduced to its entries. The zero file stands for none.
type file struct {
	path    string
	entries map[string]setting
	skipped string // what was passed over on the way, as words to add to an error
}

// open reads the first file of a name, after trying the path in the variable, and returns the entries in its section.
func (h host) open(name, pathVariable, section string) (file, error) {
	var f file
	var paths []string
	chosen := h.expandHome(h.env[pathVariable])
	if chosen != "" {
		paths = append(paths, chosen)
	}
	for _, dir := range h.directories() {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			paths = append(paths, filepath.Join(dir, name+suffix))
		}
	}
	for _, path := range paths {
		data, err := h.readFile(path)
		switch {
		case err == nil:
			f.path = path
			f.entries, err = parse(path, data, section)
			return f, err
		case path == chosen:
			f.skipped += fmt.Sprintf("; %s names %s: %v", pathVariable, path, withoutPath(err))
		case errors.Is(err, fs.ErrPermission) && f.skipped == "":
			f.skipped = fmt.Sprintf("; %s: %v", path, withoutPath(err))
		}
	}
	return f, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func parse(path string, data []byte, section string) (map[string]setting, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(plainJSON(data), &document); err != nil {
		// The parser's own words can quote the file, as for a password that begins with an asterisk.
		line := strings.TrimPrefix(regexp.MustCompile(`^yaml: line \d+`).FindString(err.Error()), "yaml:")
		if line != "" {
			line = " near" + line
		}
		return nil, fmt.Errorf("%s: not valid YAML%s; check the indentation, and quote values that begin with a punctuation mark", path, line)
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	top, err := setting{resolve(document.Content[0]), path, "the top level"}.fields()
	if err != nil {
		return nil, err
	}
	return setting{top[section].node, path, section}.fields()
}

// plainJSON respells JSON without the escapes that YAML lacks, and leaves anything else as it is.
func plainJSON(data []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if !json.Valid(data) || decoder.Decode(&value) != nil {
		return data
	}
	plain, _ := json.Marshal(value) // What was decoded can be encoded.
	return plain
}

// resolve follows an alias, and returns nil for a null or an empty text.
func resolve(node *yaml.Node) *yaml.Node {
	node = cmp.Or(node.Alias, node)
	tag := node.ShortTag()
	empty := tag == "!!null" || (tag == "!!str" && node.Value == "")
	if node.Kind == yaml.ScalarNode && empty {
		return nil
	}
	return node
}

// items returns the elements of a list, or else the value itself.
func (v setting) items() []setting {
	switch {
	case v.node == nil:
		return nil
	case v.node.Kind != yaml.SequenceNode:
		return []setting{v}
	}
	var items []setting
	for i, item := range v.node.Content {
		if node := resolve(item); node != nil {
			items = append(items, setting{node, v.source, fmt.Sprintf("%s[%d]", v.field, i)})
		}
	}
	return items
}

// fields returns the members of a mapping, with merge keys applied. It works on nodes because yaml's decoder refuses a
// repeated key, of which the openstack command takes the last, and quotes values in its errors.
func (v setting) fields() (map[string]setting, error) {
	nodes := map[string]*yaml.Node{}
	seen := map[*yaml.Node]bool{}
	for stack := []*yaml.Node{v.node}; len(stack) > 0; {
		node := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if node == nil || seen[node] {
			continue
		}
		seen[node] = true
		if node.Kind != yaml.MappingNode {
			return nil, v.errorf("must be a mapping")
		}
		for i := len(node.Content) - 2; i >= 0; i -= 2 {
			key := node.Content[i]
			value := resolve(node.Content[i+1])
			if key.ShortTag() == "!!merge" {
				merged := setting{node: value}.items()
				for j := len(merged) - 1; j >= 0; j-- {
					stack = append(stack, merged[j].node)
				}
			} else if _, taken := nodes[key.Value]; !taken {
				nodes[key.Value] = value
			}
		}
	}
	fields := map[string]setting{}
	for key, node := range nodes {
		if node != nil {
			fields[key] = setting{node, v.source, v.field + "." + key}
		}
	}
	return fields, nil
}

func normalKey(key string) string { return strings.ReplaceAll(key, "-", "_") }
