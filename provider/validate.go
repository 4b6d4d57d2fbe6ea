package provider

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// reservedPrefix begins the keys of the labels that hold the marks.
	reservedPrefix = "muster"
	// maxTextLength bounds any text for which the provider has no limit of its own.
	maxTextLength = 64 << 10
	// maxExtensionBytes bounds a provider's entry in a spec's extensions.
	maxExtensionBytes = 1 << 20
)

var markPattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$`)

func validateMark(field, value string) error {
	if value == "" {
		return Invalid(field, "is required")
	}
	if !markPattern.MatchString(value) {
		return Invalid(field, "%q must be at most 40 lower-case letters, digits and inner hyphens", value)
	}
	return nil
}

func (o Options) validate() error {
	if err := validateMark("owner", o.Owner); err != nil {
		return err
	}
	var v validator
	v.check(o.RateLimit >= 0 && !math.IsInf(o.RateLimit, 0), "rateLimit", "must be a finite number, and not negative")
	v.check(o.Burst >= 0, "burst", "must not be negative")
	v.check(o.ParallelWrites >= 0, "parallelWrites", "must not be negative")
	v.check(o.RequestTimeout >= 0, "requestTimeout", "must not be negative")
	v.check(o.ProgressDeadline >= 0, "progressDeadline", "must not be negative")
	for _, name := range slices.Sorted(maps.Keys(o.Bootstrap)) {
		v.check(o.Bootstrap[name] != nil, fmt.Sprintf("bootstrap[%q]", name), "must not be nil")
	}
	r := o.Retry
	v.check(slices.Min([]time.Duration{
		r.Read.Initial, r.Read.Cap, r.Read.GiveUpAfter, r.Write.Initial, r.Write.Cap, r.Write.GiveUpAfter, r.Poll.Min, r.Poll.Max,
	}) >= 0, "retry", "must hold no negative duration")
	return v.result()
}

// validator checks input and keeps the first fault. The zero value can check text.
type validator struct {
	client  *Client
	support *Support
	err     *Error
}

func (c *Client) validator(kind Kind) *validator {
	support, err := c.support(kind)
	if err != nil {
		return &validator{client: c, support: &Support{}, err: AsError(err)}
	}
	return &validator{client: c, support: support}
}

func (c *Client) validateName(ref Ref) error {
	v := c.validator(ref.Kind)
	v.name(ref.Name)
	return v.result()
}

func (v *validator) result() error {
	if v.err == nil {
		return nil
	}
	return v.err
}

func (v *validator) fail(e *Error) {
	if v.err == nil {
		v.err = e
	}
}

func (v *validator) check(ok bool, field, format string, args ...any) {
	if !ok {
		v.fail(Invalid(field, format, args...))
	}
}

// uses refuses a field that is set, unless the provider honours it.
func (v *validator) uses(f Field, set bool) {
	if set && !v.support.Has(f) {
		v.unsupported(string(f), "has no such setting")
	}
}

func (v *validator) unsupported(field, format string, args ...any) {
	v.fail(Unsupported(field, "%s %s", v.client.capabilities.Name, fmt.Sprintf(format, args...)))
}

func (v *validator) name(name string) { v.required("name", name, v.support.Names) }

func (v *validator) required(field, value string, rule TextRule) {
	v.check(strings.TrimSpace(value) != "", field, "is required")
	v.text(field, value, rule)
}

func (v *validator) text(field, value string, rule TextRule) {
	limit := cmp.Or(rule.MaxLength, maxTextLength)
	switch length := utf8.RuneCountInString(value); {
	case !utf8.ValidString(value):
		v.fail(Invalid(field, "is not UTF-8"))
	case length > limit:
		v.fail(Invalid(field, "has %d characters, and the limit is %d", length, limit))
	case strings.ContainsFunc(value, unicode.IsControl):
		v.fail(Invalid(field, "%q holds a control character", value))
	case rule.Pattern != nil && !rule.Pattern.MatchString(value):
		v.fail(Invalid(field, "%q must be %s", value, cmp.Or(rule.Form, "a match of "+rule.Pattern.String())))
	}
}

// optional checks a reference to one of the cloud's objects.
func (v *validator) optional(f Field, value string) {
	if value != "" {
		v.uses(f, true)
		v.required(string(f), value, TextRule{})
	}
}

// duration checks one that must be in whole seconds, and at most limit.
func (v *validator) duration(field string, d Duration, limit time.Duration) {
	v.check(d >= 0, field, "must not be negative")
	v.check(time.Duration(d)%time.Second == 0, field, "%v is not a whole number of seconds", d)
	v.check(time.Duration(d) <= limit, field, "%v is above the limit of %v", d, limit)
}

func (v *validator) labels(field string, labels map[string]string) {
	limits := &v.client.capabilities
	v.check(limits.MaxLabels == 0 || len(labels) <= limits.MaxLabels, field, "has %d entries, and the limit is %d", len(labels), limits.MaxLabels)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		entry := fmt.Sprintf("%s[%q]", field, key)
		v.check(key != "", entry, "a key must not be empty")
		v.check(!strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), reservedPrefix), entry, "keys that begin with %q are reserved", reservedPrefix)
		v.text(entry, key, limits.LabelKeys)
		v.text(entry, labels[key], limits.LabelValues)
	}
}

// instanceRef checks a name or a provider ID, and returns its canonical form.
func (v *validator) instanceRef(field, ref string) string {
	v.required(field, ref, TextRule{})
	if v.err != nil || !isProviderID(ref) {
		return ref
	}
	id, err := v.client.Instances.CanonicalID(ref)
	if e := AsError(err); e != nil {
		e.Field = field
		v.fail(e)
	}
	return id
}

func (v *validator) instanceRefs(field string, refs []string) []string {
	canonical := make([]string, len(refs))
	for i, ref := range refs {
		canonical[i] = v.instanceRef(fmt.Sprintf("%s[%d]", field, i), ref)
	}
	return union(canonical, nil)
}

func (v *validator) extensions(e *Extensions) {
	name := v.client.capabilities.Name
	if size := len((*e)[name]); size > maxExtensionBytes {
		v.fail(Invalid("extensions."+name, "has %d bytes, and the limit is %d", size, maxExtensionBytes))
		return
	}
	own, err := e.only(name)
	if err != nil {
		v.fail(AsError(err))
	}
	*e = own
}

// oneOf gives a value that is set the spelling of its constant, whatever its case.
func oneOf[T ~string](v *validator, field string, value *T, allowed ...T) {
	if *value == "" {
		return
	}
	i := slices.IndexFunc(allowed, func(a T) bool { return strings.EqualFold(string(a), string(*value)) })
	if i < 0 {
		v.fail(Invalid(field, "%q is not one of %v", *value, allowed))
		return
	}
	*value = allowed[i]
}
