package httplog

import (
	"encoding/json"
	"testing"
)

// LoadBody is [Load] for one of the single replies that Cloud Custodian
// publishes. It returns the reply's body.
func LoadBody(tb testing.TB, name string, fill ...string) string {
	tb.Helper()
	var recording struct{ Body json.RawMessage }
	if err := json.Unmarshal([]byte(LoadText(tb, name, fill...)), &recording); err != nil {
		tb.Fatal(err)
	}
	return string(recording.Body)
}
