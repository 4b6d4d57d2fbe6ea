package awstest

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// params are a request's parameters, or those under one prefix such as "Filter.1.".
type params struct {
	values url.Values
	prefix string
}

func (p params) get(name string) string { return p.values.Get(p.prefix + name) }
func (p params) has(name string) bool   { return p.values.Has(p.prefix + name) }

// number returns otherwise for a parameter that is missing.
func (p params) number(name string, otherwise int) int {
	n, err := strconv.Atoi(p.get(name))
	if err != nil {
		return otherwise
	}
	return n
}

// list returns the values of NAME.1, NAME.2 and so on.
func (p params) list(name string) (values []string) {
	for i := 1; p.has(name + "." + strconv.Itoa(i)); i++ {
		values = append(values, p.get(name+"."+strconv.Itoa(i)))
	}
	return values
}

// each returns the structures under NAME.1, NAME.2 and so on.
func (p params) each(name string) (items []params) {
	prefix := p.prefix + name + "."
	count := 0
	for key := range p.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			index, _, _ := strings.Cut(rest, ".")
			n, _ := strconv.Atoi(index)
			count = max(count, min(n, len(p.values)))
		}
	}
	for i := range count {
		items = append(items, params{p.values, prefix + strconv.Itoa(i+1) + "."})
	}
	return items
}

// maxFilterValues is EC2's limit for one request.
const maxFilterValues = 200

// fields give the values that an item has for each filter. The key "tag:" gives its tags.
type fields[T any] map[string]func(item *T, tagKey string) []string

// one makes a field of one value.
func one[T any](value func(*T) string) func(*T, string) []string {
	return func(item *T, _ string) []string { return []string{value(item)} }
}

func tagged[T any](tagsOf func(*T) tagSet) func(*T, string) []string {
	return func(item *T, key string) []string {
		if value, ok := tagsOf(item).get(key); ok {
			return []string{value}
		}
		return nil
	}
}

// filtered returns the items that match all of a request's filters.
func filtered[T any](p params, items []*T, known fields[T]) ([]*T, *Error) {
	items = slices.Clone(items)
	count := 0
	for _, f := range p.each("Filter") {
		name := f.get("Name")
		key, isTag := strings.CutPrefix(name, "tag:")
		field := known[name]
		if isTag {
			field = known["tag:"]
		}
		if field == nil {
			return nil, refuse("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		patterns := f.list("Value")
		count += len(patterns)
		if count > maxFilterValues {
			return nil, refuse("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
		}
		matches := matcher(patterns)
		items = slices.DeleteFunc(items, func(item *T) bool { return !slices.ContainsFunc(field(item, key), matches) })
	}
	return items, nil
}

// matcher follows EC2: * and ? are wildcards, unless a backslash comes first.
func matcher(patterns []string) func(string) bool {
	if !strings.ContainsAny(strings.Join(patterns, ""), `*?\`) {
		return func(value string) bool { return slices.Contains(patterns, value) }
	}
	translate := strings.NewReplacer(`\\\\`, `\\`, `\\\*`, `\*`, `\\\?`, `\?`, `\*`, `.*`, `\?`, `.?`)
	expressions := make([]string, len(patterns))
	for i, pattern := range patterns {
		expressions[i] = translate.Replace(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "")))
	}
	return regexp.MustCompile(`^(?s:` + strings.Join(expressions, "|") + `)$`).MatchString
}

// page returns one page of a list, and the token for the next. limit is zero if the request has none.
func page[T any](c *Cloud, items []T, token string, limit int) (_ []T, next string, _ *Error) {
	if c.config.PageSize > 0 && token == "" && limit > 0 {
		return nil, "0", nil
	}
	start, err := strconv.Atoi(cmp.Or(token, "0"))
	if err != nil || start < 0 {
		return nil, "", refuse("InvalidPaginationToken", "Invalid pagination token")
	}
	size := cmp.Or(limit, len(items))
	items = items[min(start, len(items)):]
	if c.config.PageSize > 0 {
		size = min(size, c.config.PageSize)
	}
	if len(items) <= size {
		return items, "", nil
	}
	return items[:size], strconv.Itoa(start + size), nil
}

// ec2List filters items and returns the page that the request asks for.
func ec2List[T any](c *Cloud, p params, items []*T, known fields[T]) (_ []*T, next string, _ *Error) {
	limit := p.number("MaxResults", 0)
	if p.has("MaxResults") && (limit < 5 || limit > 1000) {
		return nil, "", refuse("InvalidParameterValue", "Value ( %d ) for parameter maxResults is invalid.", limit)
	}
	items, err := filtered(p, items, known)
	if err != nil {
		return nil, "", err
	}
	return page(c, items, p.get("NextToken"), limit)
}

// elbList returns the page that the request asks for.
func elbList[T any](c *Cloud, p params, items []T) (_ []T, next string, _ *Error) {
	const largest = 400
	limit := p.number("PageSize", 0)
	if limit > largest {
		return nil, "", refuse("ValidationError", "PageSize must be less than or equal to %d", largest)
	}
	return page(c, items, p.get("Marker"), limit)
}
