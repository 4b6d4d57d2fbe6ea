package credentials

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A setting is a value that is not empty, and where it was written.
type setting struct {
	node   *yaml.Node
	source string // a file's path, or "environment"
	field  string // such as clouds.prod.auth.password or OS_PASSWORD
}

func (v setting) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s %w", v.source, v.field, fmt.Errorf(format, args...))
}

// A layer holds the settings from one place, by their current names, with those under auth beside the others.
type layer map[string]setting

// renameOldKeys gives settings their current names, unless those are set too.
func (l layer) renameOldKeys() layer {
	for old, current := range map[string]string{
		"tenant_id": "project_id", "tenant_name": "project_name", "user_name": "username", "auth_plugin": "auth_type",
	} {
		if v, found := l[old]; found {
			l[current] = cmp.Or(l[current], v)
		}
	}
	return l
}

// settings are layers laid over one another. Their readers keep the first error and carry on with a zero value.
type settings struct {
	values layer
	entry  setting // in a file; zero if the environment is all there is
	hint   string  // words that may explain a missing setting
	err    error
}

func (s *settings) overlay(l layer) { maps.Copy(s.values, l) }

func (s *settings) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// refuse records what is wrong with a setting. The words must not quote its value: a slip of indentation can fold a
// password into any of them.
func (s *settings) refuse(key, format string, args ...any) {
	s.fail(s.values[key].errorf(format, args...))
}

// lack records that a setting needed to log in is missing.
func (s *settings) lack(key string) {
	switch {
	case s.entry.source == "":
		s.fail(fmt.Errorf("environment: %s is not set", variable(key)))
	case key == "auth_url":
		s.fail(s.entry.errorf("has no auth.auth_url%s", s.hint))
	default:
		s.fail(s.entry.errorf("has no auth.%s; set it there, in secure.yaml or as %s%s", key, variable(key), s.hint))
	}
}

func variable(key string) string { return "OS_" + strings.ToUpper(key) }

// has reports whether any of the keys is set.
func (s *settings) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return s.values[key].node != nil })
}

func (s *settings) text(key string) string { return s.textOf(s.values[key]) }

func (s *settings) textOf(v setting) string {
	switch {
	case v.node == nil:
		return ""
	case v.node.Kind != yaml.ScalarNode || !strings.HasPrefix(v.node.ShortTag(), "!!"):
		s.fail(v.errorf("must be text; put it in quotes if it begins with a punctuation mark"))
		return ""
	}
	return v.node.Value
}

// list reads a list, or text with commas.
func (s *settings) list(key string) []string {
	var texts []string
	for _, item := range s.values[key].items() {
		for text := range strings.SplitSeq(s.textOf(item), ",") {
			texts = append(texts, strings.TrimSpace(text))
		}
	}
	return texts
}

// expanded is text with each {name} replaced by the setting of that name, as profiles use for {region_name}.
func (s *settings) expanded(key string) string {
	text := s.text(key)
	if !strings.Contains(text, "{") {
		return text
	}
	return regexp.MustCompile(`\{\w+\}`).ReplaceAllStringFunc(text, func(placeholder string) string {
		name := strings.Trim(placeholder, "{}")
		secret := name == "password" || name == "application_credential_secret" || name == "key"
		if secret || !s.has(name) {
			s.refuse(key, "has a {placeholder} for a setting that is missing or secret")
			return ""
		}
		return s.text(name)
	})
}
