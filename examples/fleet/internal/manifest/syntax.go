package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
		return nil, yamlError(text, err)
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
	yamlPrefix = regexp.MustCompile(`\Ayaml: (?:line (\d+): )?`)
	lineBreak  = regexp.MustCompile(`\r\n?|\n`)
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

// commonMistakes come from pasting or typing in haste. The parser's own words do not name them.
var commonMistakes = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`\A *\t`), "is indented with a tab, and only spaces are allowed"},
	{regexp.MustCompile("\\A *```"), "is a Markdown code fence: remove it"},
	{regexp.MustCompile(`\A *//`), "begins with //, and a comment begins with #"},
	{regexp.MustCompile(`\x{A0}`), "has a no-break space (U+00A0): use a plain one"},
}

// yamlError reports the parser's error, with a hint for each common mistake that may have caused it.
// The parser's line is often the start of the enclosing block, and for some errors it gives none.
func yamlError(text []byte, err error) *Error {
	problem := err.Error()
	line := 1
	if prefix := yamlPrefix.FindStringSubmatch(problem); prefix != nil {
		problem = strings.TrimPrefix(problem, prefix[0])
		if n, err := strconv.Atoi(prefix[1]); err == nil {
			line = n
		}
	}

	// The parser notices some mistakes only a line or two later.
	lines := lineBreak.Split(string(text), -1)
	skipped := min(max(line-3, 0), len(lines))
	for _, mistake := range commonMistakes {
		if i := slices.IndexFunc(lines[skipped:], mistake.pattern.MatchString); i >= 0 {
			problem += fmt.Sprintf("; line %d %s", skipped+i+1, mistake.hint)
		}
	}
	return errorAt(line, "this is not valid YAML, here or below: %s", problem)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
