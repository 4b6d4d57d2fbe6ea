package openstacktest

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxServerTags    = 50
	maxMetadataItems = 128
)

func checkServerTags(tags []string) *reply {
	if len(tags) > maxServerTags {
		return novaInvalid("tags", "The list is too long")
	}
	for _, tag := range tags {
		if tag == "" || utf8.RuneCountInString(tag) > 60 || strings.ContainsAny(tag, "/,") {
			return novaInvalid("tags", "Value: %[1]s. '%[1]s' is too short, too long or does not match '^[^,/]*$'", tag)
		}
	}
	set := sortedSet(tags)
	for i, tag := range set {
		if hasWideRune(tag) {
			return novaCrash("oslo_db.exception.DBDataError")
		}
		if containsFold(set[:i], tag) {
			return novaCrash("oslo_db.exception.DBDuplicateEntry")
		}
	}
	return nil
}

// requireTaggable refuses a change of tags in the wrong state. Unlike requireState, it ignores locks and tasks.
func requireTaggable(verb string, s *server) *reply {
	if !slices.Contains([]vmState{stateActive, stateStopped, "paused", "suspended"}, s.state) {
		return wrongState(verb, s, "vm_state", string(s.state))
	}
	return nil
}

// None of the tag calls moves the server's update time, so changes-since misses them.

func listServerTags(_ *call, s *server) *reply { return ok(object{"tags": s.tags}) }

func checkServerTag(q *call, s *server) *reply {
	if !containsFold(s.tags, q.args[1]) {
		return novaError(http.StatusNotFound, "Server %s has no tag '%s'", s.id, q.args[1])
	}
	return noContent()
}

func replaceServerTags(q *call, s *server) *reply {
	body := q.json()
	if !body.has("tags") {
		return novaInvalid("tags", "'tags' is a required property")
	}
	if refusal := checkServerTags(body.strings("tags")); refusal != nil {
		return refusal
	}
	if refusal := requireTaggable("update tags", s); refusal != nil {
		return refusal
	}
	s.tags = sortedSet(body.strings("tags"))
	return listServerTags(q, s)
}

func addServerTag(q *call, s *server) *reply {
	if refusal := requireTaggable("update tag", s); refusal != nil {
		return refusal
	}
	if containsFold(s.tags, q.args[1]) {
		return noContent()
	}
	tags := sortedSet(append(slices.Clone(s.tags), q.args[1]))
	if refusal := checkServerTags(tags); refusal != nil {
		return refusal
	}
	s.tags = tags
	return respond(http.StatusCreated, nil)
}

// deleteServerTags removes the tag in the path, or all if there is none.
func deleteServerTags(q *call, s *server) *reply {
	if refusal := requireTaggable("delete tag", s); refusal != nil {
		return refusal
	}
	if len(q.args) == 1 {
		s.tags = []string{}
		return noContent()
	}
	answer := checkServerTag(q, s)
	s.tags = slices.DeleteFunc(s.tags, func(tag string) bool { return strings.EqualFold(tag, q.args[1]) })
	return answer
}

var metadataKeyPattern = regexp.MustCompile(`^[-a-zA-Z0-9_:. ]{1,255}$`)

// readMetadata checks the items and returns them laid over a copy of base.
func readMetadata(in object, base map[string]string) (map[string]string, *reply) {
	metadata := make(map[string]string, len(in)+len(base))
	maps.Copy(metadata, base)
	for _, key := range slices.Sorted(maps.Keys(in)) {
		value, isString := in[key].(string)
		switch {
		case !metadataKeyPattern.MatchString(key):
			return nil, novaInvalid("metadata", "'%s' does not match any of the regexes: '^[a-zA-Z0-9-_:. ]{1,255}$'", key)
		case !isString || utf8.RuneCountInString(value) > 255:
			return nil, novaInvalid(key, "Value: %v. It is too long or not of type 'string'", in[key])
		case hasWideRune(value):
			return nil, novaCrash("oslo_db.exception.DBDataError")
		}
		metadata[key] = value
	}
	if len(metadata) > maxMetadataItems {
		return nil, novaError(http.StatusForbidden, "Maximum number of metadata items exceeds %d", maxMetadataItems)
	}
	return metadata, nil
}

func showMetadata(q *call, s *server) *reply {
	if len(q.args) == 1 {
		return ok(object{"metadata": s.metadata})
	}
	value, found := s.metadata[q.args[1]]
	if !found {
		return novaError(http.StatusNotFound, "Metadata item was not found")
	}
	return ok(object{"meta": object{q.args[1]: value}})
}

func (c *Cloud) setMetadata(q *call, s *server) *reply {
	in := q.json().child("metadata")
	base := s.metadata
	if len(q.args) > 1 {
		in = q.json().child("meta")
		if len(in) != 1 || !in.has(q.args[1]) {
			return novaError(http.StatusBadRequest, "Request body and URI mismatch")
		}
	} else if q.Method == http.MethodPut {
		base = nil
	}
	if in == nil {
		return novaInvalid("metadata", "'metadata' is a required property")
	}
	metadata, refusal := readMetadata(in, base)
	if refusal != nil {
		return refusal
	}
	if refusal := requireState("update metadata", s, stateActive, stateStopped, "paused", "suspended"); refusal != nil {
		return refusal
	}
	s.metadata = metadata
	s.updated = c.now
	return showMetadata(q, s)
}

func (c *Cloud) deleteMetadata(q *call, s *server) *reply {
	if answer := showMetadata(q, s); answer.status != http.StatusOK {
		return answer
	}
	if refusal := requireState("delete metadata", s, stateActive, stateStopped, "paused", "suspended"); refusal != nil {
		return refusal
	}
	delete(s.metadata, q.args[1])
	s.updated = c.now
	return noContent()
}
