// Package httplog reads, for tests, the logs of real exchanges with Google
// Cloud that Config Connector publishes. They are not part of this repository.
package httplog

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Exchange is a request and its reply.
type Exchange struct {
	Method string
	// URL has no query.
	URL     string
	Request string
	Status  int
	Reply   string
}

// Load reads the named log from shared/reference/gcp-recordings beside the
// repository, or skips the test if it is absent. fill holds pairs of a
// placeholder, such as "${projectId}", and its value.
func Load(tb testing.TB, name string, fill ...string) []Exchange {
	tb.Helper()
	return Parse(LoadText(tb, name, fill...))
}

// LoadText is [Load] for a file that holds one reply and nothing else.
func LoadText(tb testing.TB, name string, fill ...string) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if data, err := os.ReadFile(filepath.Join(dir, "shared", "reference", "gcp-recordings", name)); err == nil {
			return strings.NewReplacer(fill...).Replace(string(data))
		}
	}
	tb.Skipf("the recording %s is not present", name)
	return ""
}

// Parse reads exchanges that are separated by lines of "---". Each is the
// request's head, its body if any, the reply's head and its body, with an empty
// line between them.
func Parse(log string) (exchanges []Exchange) {
	for text := range strings.SplitSeq(log, "\n---\n") {
		var e Exchange
		for block := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
			block = strings.TrimSpace(block)
			line, _, _ := strings.Cut(block, "\n")
			first, rest, _ := strings.Cut(line, " ")
			status, err := strconv.Atoi(first)
			switch {
			case e.Method == "":
				e.Method = first
				e.URL, _, _ = strings.Cut(rest, "?")
			case e.Status != 0:
				e.Reply += block
			case err == nil:
				e.Status = status
			default:
				e.Request += block
			}
		}
		if e.Status != 0 {
			exchanges = append(exchanges, e)
		}
	}
	return exchanges
}
