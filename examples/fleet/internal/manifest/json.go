package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// jsonParser reads valid JSON into the nodes that YAML would give.
type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	// offset is the end of the last token read, and line is the line that it is on.
	offset, line int
}

// node reads the next value, with all that it contains.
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
