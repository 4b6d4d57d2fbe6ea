package gketest

import "strings"

// fieldMask is a parsed "fields" parameter. A nil mask selects everything.
type fieldMask map[string]fieldMask

// parseFieldMask reads the syntax of partial responses: "a,b/c,d(e,f),*/g".
func parseFieldMask(text string) (_ fieldMask, ok bool) {
	mask := fieldMask{}
	rest, ok := mask.parseList(strings.ReplaceAll(text, " ", ""))
	return mask, ok && rest == ""
}

func (m fieldMask) parseList(s string) (rest string, ok bool) {
	for {
		if s, ok = m.parseItem(s); !ok || !strings.HasPrefix(s, ",") {
			return s, ok
		}
		s = s[1:]
	}
}

func (m fieldMask) parseItem(s string) (rest string, ok bool) {
	end := strings.IndexAny(s+",", ",/.()")
	name := s[:end]
	s = s[end:]
	if name == "" {
		return s, false
	}
	if s == "" || s[0] == ',' || s[0] == ')' {
		m[name] = nil
		return s, true
	}
	inner, seen := m[name]
	if inner == nil {
		inner = fieldMask{}
	}
	if !seen {
		m[name] = inner
	}
	if s[0] != '(' {
		return inner.parseItem(s[1:])
	}
	if s, ok = inner.parseList(s[1:]); !ok {
		return s, false
	}
	return strings.CutPrefix(s, ")")
}

// apply appends the selected part of value, which is compact JSON, to out. It
// scans rather than decodes, because the largest replies are the masked ones.
func (m fieldMask) apply(out, value []byte) []byte {
	open := value[0]
	if m == nil || (open != '{' && open != '[') {
		return append(out, value...)
	}
	out = append(out, open)
	start := len(out)
	for rest := value[1 : len(value)-1]; len(rest) > 0; {
		var key []byte
		inner := m
		selected := true
		if open == '{' {
			key = rest[:valueEnd(rest)+1]
			rest = rest[len(key):]
			inner, selected = m[string(key[1:len(key)-2])]
			if !selected {
				inner, selected = m["*"]
			}
		}
		end := valueEnd(rest)
		if selected {
			if len(out) > start {
				out = append(out, ',')
			}
			out = inner.apply(append(out, key...), rest[:end])
		}
		rest = rest[min(end+1, len(rest)):]
	}
	return append(out, value[len(value)-1])
}

// valueEnd returns the length of the JSON value that b starts with.
func valueEnd(b []byte) int {
	depth := 0
	for i := 0; i < len(b); i++ {
		switch b[i] {
		case '"':
			for i++; b[i] != '"'; i++ {
				if b[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case ',', ':':
			if depth == 0 {
				return i
			}
		}
	}
	return len(b)
}
