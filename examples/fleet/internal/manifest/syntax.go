package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth = 64
	// maxExpansion is how much aliases may add, counting nodeCost for each value besides its text.
	maxExpansion = 16 << 20
	nodeCost     = 64
)

// parse returns the file's one document.
func parse(text []byte) (*yaml.Node, error) {
	// The YAML parser refuses some JSON, such as a character escaped as a surrogate pair.
	jsonErr := json.Unmarshal(text, new(json.RawMessage))
	if jsonErr == nil {
		p := jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
		p.tokens.UseNumber()
		root, err := p.node()
		if err != nil || !isNull(root) {
			return root, err
		}
	}
	documents, err := parseYAML(text)
	if err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](jsonErr); ok && jsonStart.Match(text) {
			return nil, errorAt(lineAt(text, int(syntax.Offset)-1), "this is not valid JSON: %v", syntax)
		}
		return nil, locate(text, err)
	}
	switch len(documents) {
	case 0:
		return nil, errorAt(1, "the file is empty: it needs at least an owner")
	case 1:
		return documents[0], nil
	}
	return nil, errorAt(documents[1].Line, "a second document begins here, and a manifest has only one")
}

var (
	jsonStart  = regexp.MustCompile(`\A\s*\{\s*"`)
	yamlPrefix = regexp.MustCompile(`\Ayaml: (line \d+: )?`)
)

// parseYAML returns the documents that are not empty, up to the second.
func parseYAML(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(text)); len(documents) < 2; {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document.Content[0])
		}
	}
	return documents, nil
}

// locate gives a syntax error its line. The parser names the start of the
// enclosing block, or no line at all, so this finds the fewest lines that fail alike.
func locate(text []byte, err error) *Error {
	starts := []int{0}
	for line := range bytes.Lines(text) {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	i := sort.Search(len(starts)-2, func(i int) bool {
		_, other := parseYAML(text[:starts[i+1]])
		return other != nil && other.Error() == err.Error()
	})
	// The parser notices some slips only a line or two later.
	for j := i; j >= max(i-2, 0); j-- {
		if cause := slip(text[starts[j]:starts[j+1]]); cause != "" {
			return errorAt(j+1, "this is not valid YAML: %s", cause)
		}
	}
	return errorAt(i+1, "this is not valid YAML: %s", yamlPrefix.ReplaceAllString(err.Error(), ""))
}

// slip names what is wrong with a line that was pasted or typed in haste, where the parser's words would not.
func slip(line []byte) string {
	line = bytes.TrimLeft(line, " ")
	switch {
	case bytes.HasPrefix(line, []byte("\t")):
		return "the line is indented with a tab, and only spaces are allowed"
	case bytes.HasPrefix(line, []byte("```")):
		return "the line is a Markdown code fence: remove it"
	case bytes.HasPrefix(line, []byte("//")):
		return "a comment begins with #, not //"
	case bytes.ContainsRune(line, '\u00a0'):
		return "the line has a no-break space (U+00A0): use a plain one"
	}
	return ""
}

// jsonParser reads valid JSON into the nodes that YAML would give.
type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	// line is that of offset.
	offset, line int
}

func (p *jsonParser) node() (*yaml.Node, error) {
	token, err := p.tokens.Token()
	if err != nil {
		return nil, errorAt(p.line, "this is not valid JSON: %v", err)
	}
	end := int(p.tokens.InputOffset())
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end

	n := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		n.Value = "null"
	case string:
		n.Style = yaml.DoubleQuotedStyle
	case json.Delim:
		n.Kind = yaml.SequenceNode
		n.Value = ""
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for p.tokens.More() {
			child, err := p.node()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = p.tokens.Token()
	}
	return n, err
}

// checkExpansion refuses aliases that multiply the file or contain themselves,
// and nesting deeper than any manifest needs.
func checkExpansion(root *yaml.Node) error {
	type extent struct{ size, depth int }
	var (
		anchored = map[*yaml.Node]extent{}
		added    int
		measure  func(*yaml.Node) (extent, error)
	)
	measure = func(n *yaml.Node) (extent, error) {
		if n.Kind == yaml.AliasNode {
			// An anchor comes before its aliases, so it is unmeasured only while inside it.
			e, ok := anchored[n.Alias]
			if !ok {
				return e, errorAt(n.Line, "the alias *%s is inside its own anchor, or its anchor is in another document", n.Value)
			}
			added += e.size
			if added > maxExpansion {
				return e, errorAt(n.Line, "runaway aliases: with *%s the file expands to more than %d MiB", n.Value, maxExpansion>>20)
			}
			return e, nil
		}
		e := extent{size: nodeCost + len(n.Value)}
		for _, child := range n.Content {
			c, err := measure(child)
			if err != nil {
				return e, err
			}
			e = extent{size: e.size + c.size, depth: max(e.depth, c.depth+1)}
		}
		if e.depth > maxDepth {
			return e, errorAt(n.Line, "values are nested more than %d deep", maxDepth)
		}
		if n.Anchor != "" {
			anchored[n] = e
		}
		return e, nil
	}
	_, err := measure(root)
	return err
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
