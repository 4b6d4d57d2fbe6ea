package gketest

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// filter is a parsed list filter: a comparison, or all or any of other filters.
// The zero filter accepts everything.
type filter struct {
	parts []filter
	any   bool

	path      []string
	op, value string
	pattern   *regexp.Regexp
}

var (
	comparisonHead = regexp.MustCompile(`^([A-Za-z][-\w.]*)(?:\s+(eq|ne)\s+|\s*(!=|<=|>=|=|<|>|:)\s*)`)
	quotedValue    = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`)
	bareValue      = regexp.MustCompile(`^[-\w.*]+`)
	escapedChar    = regexp.MustCompile(`\\(.)`)
)

type filterParser struct {
	rest         string
	regex, plain bool
	failed       bool
}

// parseFilter reads either of Compute's two filter languages: AIP-160, in which
// OR binds tighter than AND, or regular expressions with eq and ne.
func parseFilter(text string) (_ filter, ok bool) {
	p := &filterParser{rest: strings.TrimSpace(text)}
	f := p.conjunction()
	mixesLanguages := p.regex && p.plain
	return f, !p.failed && p.rest == "" && !mixesLanguages
}

// parseCache keeps the results of parsing, since a client that polls sends the
// same few texts again and again.
type parseCache[T any] map[string]T

func (p *parseCache[T]) get(text string, parse func(string) (T, bool)) (_ T, ok bool) {
	const most = 1000
	v, ok := (*p)[text]
	if ok {
		return v, true
	}
	if *p == nil || len(*p) == most {
		*p = parseCache[T]{}
	}
	if v, ok = parse(text); ok {
		(*p)[text] = v
	}
	return v, ok
}

func (p *filterParser) take(token string) bool {
	rest, ok := strings.CutPrefix(p.rest, token)
	p.rest = strings.TrimSpace(rest)
	return ok
}

func (p *filterParser) conjunction() (f filter) {
	for p.rest != "" && p.rest[0] != ')' && !p.failed {
		if len(f.parts) > 0 && p.take("AND") {
			p.plain = true
		}
		either := filter{any: true, parts: []filter{p.term()}}
		for !p.failed && p.take("OR") {
			p.plain = true
			either.parts = append(either.parts, p.term())
		}
		f.parts = append(f.parts, either)
	}
	return f
}

func (p *filterParser) term() filter {
	if p.take("(") {
		f := p.conjunction()
		p.failed = p.failed || !p.take(")") || len(f.parts) == 0
		return f
	}
	head := comparisonHead.FindStringSubmatch(p.rest)
	if head == nil {
		p.failed = true
		return filter{}
	}
	p.take(head[0])
	f := filter{path: strings.Split(head[1], "."), op: head[2] + head[3]}
	isRegex := head[2] != ""
	literal := quotedValue.FindString(p.rest)
	switch {
	case literal != "":
		f.value = literal[1 : len(literal)-1]
	case isRegex:
		literal = p.rest[:unmatchedParen(p.rest)]
		f.value = strings.TrimSpace(literal)
	default:
		literal = bareValue.FindString(p.rest)
		f.value = literal
	}
	p.take(literal)
	p.failed = p.failed || literal == ""
	if isRegex {
		var err error
		f.pattern, err = regexp.Compile("^(?:" + f.value + ")$")
		p.regex = true
		p.failed = p.failed || err != nil
	} else {
		f.value = escapedChar.ReplaceAllString(f.value, "$1")
		p.plain = true
	}
	return f
}

// unmatchedParen returns the index of the first ')' that closes nothing in s, or len(s).
func unmatchedParen(s string) int {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '(':
			depth++
		case ')':
			depth--
			if depth < 0 {
				return i
			}
		}
	}
	return len(s)
}

// check refuses a filter on a field that resources like sample do not have.
func (f filter) check(c *Cloud, sample any) *apiError {
	for _, part := range f.parts {
		if err := part.check(c, sample); err != nil {
			return err
		}
	}
	t := reflect.TypeOf(sample)
	for _, name := range f.path {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() == reflect.Map {
			t = t.Elem()
			continue
		}
		if t.Kind() == reflect.Struct {
			if i, ok := c.fieldsOf(t)[name]; ok {
				t = t.Field(i).Type
				continue
			}
		}
		return invalid("filter", strings.Join(f.path, "."), "Invalid list filter expression.")
	}
	return nil
}

func (f filter) match(c *Cloud, body any) bool {
	if f.op == "" {
		for _, part := range f.parts {
			if part.match(c, body) == f.any {
				return f.any
			}
		}
		return !f.any
	}
	values := c.valuesAt(reflect.ValueOf(body), f.path)
	if f.op == ":" && f.value == "*" {
		return len(values) > 0
	}
	return slices.ContainsFunc(values, f.holds) != (f.op == "!=" || f.op == "ne")
}

// holds compares one value. It treats != as = and ne as eq; match negates the
// result.
func (f filter) holds(value string) bool {
	switch f.op {
	case "eq", "ne":
		return f.pattern.MatchString(value)
	case "=", "!=", ":":
		if prefix, ok := strings.CutSuffix(f.value, "*"); ok {
			return strings.HasPrefix(value, prefix)
		}
		return value == f.value
	}
	order := strings.Compare(value, f.value)
	if a, err := strconv.ParseFloat(value, 64); err == nil {
		if b, err := strconv.ParseFloat(f.value, 64); err == nil {
			order = cmp.Compare(a, b)
		}
	}
	switch {
	case order < 0:
		return f.op == "<" || f.op == "<="
	case order > 0:
		return f.op == ">" || f.op == ">="
	}
	return f.op == "<=" || f.op == ">="
}

func (c *Cloud) valuesAt(v reflect.Value, path []string) (values []string) {
	switch kind := v.Kind(); {
	case kind == reflect.Invalid:
		return nil
	case kind == reflect.Pointer:
		return c.valuesAt(v.Elem(), path)
	case kind == reflect.Slice:
		for i := range v.Len() {
			values = append(values, c.valuesAt(v.Index(i), path)...)
		}
		return values
	case len(path) == 0 && kind == reflect.String:
		return []string{v.String()}
	case len(path) == 0:
		return []string{fmt.Sprint(v.Interface())}
	case kind == reflect.Map:
		return c.valuesAt(v.MapIndex(reflect.ValueOf(path[0])), path[1:])
	default:
		return c.valuesAt(v.Field(c.fieldsOf(v.Type())[path[0]]), path[1:])
	}
}
