package openstacktest

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

type link struct {
	Rel  string `json:"rel"`
	Href string `json:"href"`
}

// pageLimit returns the size of the page that the call gets, where 0 means no limit.
func (c *Cloud) pageLimit(q *call, usual, most int) (limit int, valid bool) {
	if c.config.PageSize > 0 {
		usual = c.config.PageSize
		most = c.config.PageSize
	}
	if !q.Query.Has("limit") {
		return usual, true
	}
	limit, err := strconv.Atoi(q.Query.Get("limit"))
	switch {
	case err != nil || limit < 0:
		return 0, false
	case limit == 0 || (most > 0 && limit > most):
		return most, true
	}
	return limit, true
}

// cutPage sorts the records and returns the page that follows the marker, which may be nil. full is true if the page
// has limit records: every service then links to a next page, even an empty one.
func cutPage(records []*record, order func(a, b *record) int, marker *record, limit int) (page []*record, full bool) {
	if marker != nil {
		records = slices.DeleteFunc(records, func(r *record) bool { return order(r, marker) <= 0 })
	}
	slices.SortFunc(records, order)
	if limit > 0 && len(records) >= limit {
		return records[:limit], true
	}
	return records, false
}

func byID(a, b *record) int { return strings.Compare(a.id, b.id) }

// oldestFirst orders by ID within one second, so a list does not show which of two such resources is older.
func oldestFirst(a, b *record) int {
	return cmp.Or(strings.Compare(a.doc.str("created_at"), b.doc.str("created_at")), byID(a, b))
}

func newestFirst(a, b *record) int { return oldestFirst(b, a) }

// requestedOrder follows the query's first sort key, in either spelling, and then the service's usual order.
func requestedOrder(query url.Values, usualDirection string, usual func(a, b *record) int) func(a, b *record) int {
	first, _, _ := strings.Cut(query.Get("sort"), ",")
	key, direction, _ := strings.Cut(first, ":")
	key = cmp.Or(key, query.Get("sort_key"))
	direction = cmp.Or(direction, query.Get("sort_dir"), usualDirection)
	if key == "" {
		return usual
	}
	return func(a, b *record) int {
		if direction == "desc" {
			return cmp.Or(strings.Compare(b.doc.str(key), a.doc.str(key)), b.doc.num(key)-a.doc.num(key), usual(a, b))
		}
		return cmp.Or(strings.Compare(a.doc.str(key), b.doc.str(key)), a.doc.num(key)-b.doc.num(key), usual(a, b))
	}
}

// withMarker returns a copy of the query that asks for the page after an item.
func withMarker(query url.Values, id string) url.Values {
	next := maps.Clone(query)
	next.Set("marker", id)
	return next
}

func isPagingKey(key string) bool {
	return slices.Contains([]string{"limit", "marker", "page_reverse", "sort", "sort_key", "sort_dir", "fields"}, key)
}

func isTagKey(key string) bool {
	return slices.Contains([]string{"tags", "tags-any", "not-tags", "not-tags-any"}, key)
}

// containsFold compares as the services' databases do, without regard to case.
func containsFold(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, s) })
}

// matchesValue reports whether a document's value is one of those wanted.
func matchesValue(value any, wanted []string) bool {
	switch v := value.(type) {
	case nil:
		return false
	case string:
		return containsFold(wanted, v)
	}
	return containsFold(wanted, fmt.Sprint(value))
}

// A tagFilter holds the four tag parameters that Nova, Neutron and Octavia share.
type tagFilter struct{ all, some, notAll, none []string }

func newTagFilter(query url.Values) tagFilter {
	split := func(key string) []string {
		return strings.FieldsFunc(strings.Join(query[key], ","), func(r rune) bool { return r == ',' })
	}
	return tagFilter{split("tags"), split("tags-any"), split("not-tags"), split("not-tags-any")}
}

func (f tagFilter) matches(tags []string) bool {
	count := func(wanted []string) (n int) {
		for _, tag := range wanted {
			if containsFold(tags, tag) {
				n++
			}
		}
		return n
	}
	switch {
	case count(f.all) < len(f.all):
		return false
	case len(f.some) > 0 && count(f.some) == 0:
		return false
	case len(f.notAll) > 0 && count(f.notAll) == len(f.notAll):
		return false
	}
	return count(f.none) == 0
}

// onlyFields applies the fields parameter.
func onlyFields(doc object, query url.Values) object {
	if fields := query["fields"]; len(fields) > 0 {
		return object{}.take(doc, fields...)
	}
	return doc
}

// sortedSet returns tags as a database gives them back, and never nil.
func sortedSet(tags []string) []string {
	set := append([]string{}, tags...)
	slices.Sort(set)
	return slices.Compact(set)
}

// hasWideRune reports whether the text holds a character that MySQL's three-byte UTF-8 cannot store.
func hasWideRune(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r > 0xFFFF })
}
