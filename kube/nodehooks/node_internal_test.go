package nodehooks

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnIDOnAWSMayLackItsZone(t *testing.T) {
	const member = "aws:///us-east-1a/i-1"
	for node, want := range map[string]bool{
		member:                  true,
		"aws:///i-1":            true,
		"i-1":                   true,
		"aws://us-east-1a/i-1":  true,
		"aws:////i-1":           true,
		"aws:///i-2":            false,
		"aws:///us-east-1b/i-1": false,
	} {
		assert.Equal(t, want, sameMachine(node, member), node)
	}
}
