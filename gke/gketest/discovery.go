package gketest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Discovery holds Google's definitions of both APIs. It is safe for concurrent
// use and slow to load, so share one among all the tests of a binary.
type Discovery struct {
	methods  map[string]*method
	patterns sync.Map // string to *regexp.Regexp
}

type document struct {
	BasePath   string
	Parameters map[string]*schema
	Schemas    map[string]*schema
	Resources  map[string]*resourceDoc
}

type resourceDoc struct {
	Methods   map[string]*method
	Resources map[string]*resourceDoc
}

type method struct {
	ID, HTTPMethod, Path, FlatPath string
	Parameters                     map[string]*schema
	Request, Response              *schema
	doc                            *document
}

type schema struct {
	Ref                         string `json:"$ref"`
	Type, Format                string
	Pattern, Location           string
	Required, Repeated          bool
	Enum                        []string
	Properties                  map[string]*schema
	Items, AdditionalProperties *schema
}

// LoadDiscovery reads the documents that ship in the google.golang.org/api
// module. It runs the go command to find them, in the current directory.
func LoadDiscovery() (*Discovery, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "google.golang.org/api").Output()
	if err != nil {
		return nil, fmt.Errorf("gketest: locating google.golang.org/api: %w", err)
	}
	d := &Discovery{methods: map[string]*method{}}
	for _, name := range []string{"compute/v1/compute-api.json", "container/v1beta1/container-api.json"} {
		data, err := os.ReadFile(filepath.Join(string(bytes.TrimSpace(out)), name))
		if err != nil {
			return nil, fmt.Errorf("gketest: %w", err)
		}
		doc := new(document)
		if err := json.Unmarshal(data, doc); err != nil {
			return nil, fmt.Errorf("gketest: reading %s: %w", name, err)
		}
		d.index(doc, doc.Resources)
	}
	return d, nil
}

func (d *Discovery) index(doc *document, resources map[string]*resourceDoc) {
	for _, r := range resources {
		for _, m := range r.Methods {
			m.doc = doc
			d.methods[m.ID] = m
		}
		d.index(doc, r.Resources)
	}
}

// validate checks a request against the method that the emulator took it for.
func (d *Discovery) validate(verb string, r Request) error {
	m := d.methods[r.Method]
	switch {
	case r.Method == "":
		return nil // It will be refused as unknown.
	case m == nil || m.HTTPMethod != verb:
		return fmt.Errorf("the API has no method %s %s", verb, r.Method)
	}
	if err := errors.Join(d.checkPath(m, r.Path), d.checkQuery(m, r.Query), d.checkBody(m, r.Body)); err != nil {
		return fmt.Errorf("%s: %w", m.ID, err)
	}
	return nil
}

func (d *Discovery) checkPath(m *method, path string) error {
	want := strings.Split(strings.Trim(m.doc.BasePath, "/")+"/"+m.FlatPath, "/")
	want = slices.DeleteFunc(want, func(s string) bool { return s == "" })
	got := strings.Split(strings.TrimPrefix(path, "/"), "/")
	if len(got) != len(want) {
		return fmt.Errorf("path %s does not match %s", path, m.FlatPath)
	}
	for i, segment := range want {
		name, suffix, isParameter := strings.Cut(strings.TrimPrefix(segment, "{"), "}")
		value, hasSuffix := strings.CutSuffix(got[i], suffix)
		if !hasSuffix || (!isParameter && value != segment) {
			return fmt.Errorf("path %s does not match %s", path, m.FlatPath)
		}
		if p := m.Parameters[name]; isParameter && p != nil {
			if err := d.checkText(p, name, unescape(value)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Discovery) checkQuery(m *method, query url.Values) error {
	for name, p := range m.Parameters {
		if p.Required && p.Location == "query" && !query.Has(name) {
			return fmt.Errorf("parameter %s is required", name)
		}
	}
	for name, values := range query {
		p := m.Parameters[name]
		if p == nil {
			p = m.doc.Parameters[name]
		}
		known := p != nil && p.Location == "query"
		if !known || (len(values) > 1 && !p.Repeated) {
			return fmt.Errorf("parameter %s is unknown or repeated", name)
		}
		if err := d.checkText(p, name, values[0]); err != nil {
			return err
		}
	}
	if !query.Has("fields") {
		return nil
	}
	mask, ok := parseFieldMask(query.Get("fields"))
	if !ok {
		return fmt.Errorf("invalid field selection %s", query.Get("fields"))
	}
	return m.doc.checkMask(m.Response, mask)
}

func (doc *document) resolve(s *schema) *schema {
	if s.Ref != "" {
		return doc.Schemas[s.Ref]
	}
	return s
}

func (doc *document) property(s *schema, name string) *schema {
	if p := s.Properties[name]; p != nil {
		return p
	}
	return s.AdditionalProperties
}

func (doc *document) checkMask(s *schema, mask fieldMask) error {
	s = doc.resolve(s)
	if s.Items != nil {
		s = doc.resolve(s.Items)
	}
	for name, inner := range mask {
		p := doc.property(s, name)
		if p == nil && name != "*" {
			return fmt.Errorf("invalid field selection %s", name)
		}
		if p != nil {
			if err := doc.checkMask(p, inner); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Discovery) checkBody(m *method, body []byte) error {
	switch {
	case len(body) == 0:
		return nil
	case m.Request == nil:
		return errors.New("the method takes no body")
	}
	var value any
	if err := json.Unmarshal(body, &value); err != nil {
		return err
	}
	return d.checkValue(m.doc, m.Request, "resource", value)
}

func (d *Discovery) checkValue(doc *document, s *schema, path string, value any) error {
	s = doc.resolve(s)
	fits := false
	switch value := value.(type) {
	case nil:
		return nil
	case bool:
		fits = s.Type == "boolean"
	case float64:
		whole := s.Type == "integer" || strings.HasSuffix(s.Format, "int64")
		fits = s.Type == "number" || (whole && value == float64(int64(value)))
	case string:
		if s.Type == "string" {
			return d.checkText(s, path, value)
		}
	case []any:
		if s.Items != nil {
			return d.checkItems(doc, s.Items, path, value)
		}
	case object:
		if s.Type == "object" {
			return d.checkObject(doc, s, path, value)
		}
	}
	if !fits && s.Type != "any" {
		return fmt.Errorf("%s is not of type %s", path, s.Type)
	}
	return nil
}

func (d *Discovery) checkItems(doc *document, s *schema, path string, items []any) error {
	for i, item := range items {
		if err := d.checkValue(doc, s, path+"["+strconv.Itoa(i)+"]", item); err != nil {
			return err
		}
	}
	return nil
}

func (d *Discovery) checkObject(doc *document, s *schema, path string, value object) error {
	for _, name := range slices.Sorted(maps.Keys(value)) {
		p := doc.property(s, name)
		if p == nil {
			return fmt.Errorf("%s has no field %q", path, name)
		}
		if err := d.checkValue(doc, p, path+"."+name, value[name]); err != nil {
			return err
		}
	}
	return nil
}

func (d *Discovery) checkText(s *schema, path, text string) error {
	var err error
	switch {
	case len(s.Enum) > 0 && !slices.Contains(s.Enum, text):
		return fmt.Errorf("%s is %q, not one of %s", path, text, strings.Join(s.Enum, ", "))
	case s.Pattern != "" && !d.matches(s.Pattern, text):
		return fmt.Errorf("%s is %q, which does not match %s", path, text, s.Pattern)
	case s.Type == "boolean":
		_, err = strconv.ParseBool(text)
	case s.Type == "integer" || s.Format == "int64":
		_, err = strconv.ParseInt(text, 10, 64)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (d *Discovery) matches(pattern, text string) bool {
	cached, ok := d.patterns.Load(pattern)
	if !ok {
		// A pattern that is not RE2 compiles to nil, and is not enforced.
		re, _ := regexp.Compile("^(?:" + pattern + ")$")
		cached, _ = d.patterns.LoadOrStore(pattern, re)
	}
	re := cached.(*regexp.Regexp)
	return re == nil || re.MatchString(text)
}
