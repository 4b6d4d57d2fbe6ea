package gketest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	container "google.golang.org/api/container/v1beta1"
)

func TestFilterOrdersNumbers(t *testing.T) {
	for op, want := range map[string][]bool{
		"<":  {true, false, false},
		"<=": {true, true, false},
		">":  {false, false, true},
		">=": {false, true, true},
	} {
		f := filter{op: op, value: "10"}
		assert.Equal(t, want, []bool{f.holds("9"), f.holds("10"), f.holds("11")}, op)
	}
}

func TestResolveVersion(t *testing.T) {
	for _, tt := range []struct {
		asked, want string
		valid       bool
	}{
		{"", "1.35.1-gke.1396002", true},
		{"-", "1.35.1-gke.1396002", true},
		{"latest", "1.35.1-gke.1396002", true},
		{"1.34", "1.34.9-gke.1131000", true},
		{"1.33.12", "1.33.12-gke.1059000", true},
		{"1.33.12-gke.1059000", "1.33.12-gke.1059000", true},
		{"1.3", "1.3", false},
	} {
		pool := &container.NodePool{Version: tt.asked}
		assert.Equal(t, tt.valid, resolveVersion(pool) == nil, tt.asked)
		assert.Equal(t, tt.want, pool.Version, tt.asked)
	}
}
