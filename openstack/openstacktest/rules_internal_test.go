package openstacktest

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTagFilter(t *testing.T) {
	for query, want := range map[string]bool{
		"":                      true,
		"tags=a,B":              true,
		"tags=a,c":              false,
		"tags-any=a,c":          true,
		"tags-any=c,d":          false,
		"not-tags=a,c":          true,
		"not-tags=a,b":          false,
		"not-tags-any=c,d":      true,
		"not-tags-any=a,c":      false,
		"tags=a&not-tags-any=b": false,
	} {
		values, err := url.ParseQuery(query)
		require.NoError(t, err)
		assert.Equal(t, want, newTagFilter(values).matches([]string{"a", "b"}), query)
	}
}

func TestPatchKey(t *testing.T) {
	for _, tt := range []struct {
		pointer, key string
		valid        bool
	}{
		{"/name", "name", true},
		{"/a~1b", "a/b", true},
		{"/a~01", "a~1", true},
		{"name", "", false},
		{"/", "", false},
		{"/a/b", "", false},
	} {
		key, valid := patchKey(tt.pointer)
		assert.Equal(t, tt.key, key, tt.pointer)
		assert.Equal(t, tt.valid, valid, tt.pointer)
	}
}
