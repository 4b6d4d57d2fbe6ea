package roster

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProgressOf(t *testing.T) {
	for _, tt := range []struct {
		members string
		want    Progress
		awaited string
		// complete is for a size of 2.
		complete bool
	}{
		{"", Progress{}, "", false},
		{"a1 a2:stopped", Progress{Done: 2}, "", true},
		{"a1:unborn a2:pending", Progress{Starting: 2}, "2 members to start", false},
		{"a1 a2:stockout", Progress{Done: 1, Failed: 1}, "", false},
		{"a1 a2 a3:old,leaving", Progress{Done: 2, Leaving: 1}, "1 member to go", false},
		{"a1:old,failed a2:pending", Progress{Starting: 1, Replacing: 1}, "1 member to start, 1 member to be replaced", false},
	} {
		got := ProgressOf(members(tt.members))
		assert.Equal(t, tt.want, got, tt.members)
		assert.Equal(t, tt.awaited, got.Awaited(), tt.members)
		assert.Equal(t, tt.complete, got.Complete(2), tt.members)
	}
}
