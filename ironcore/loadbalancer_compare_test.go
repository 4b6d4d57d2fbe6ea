package ironcore

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestNeedsNewBalancer(t *testing.T) {
	type spec = provider.LoadBalancerSpec
	for name, tc := range map[string]struct {
		have, want spec
		replaces   bool
	}{
		"description":                    {spec{}, spec{Description: "new"}, false},
		"network":                        {spec{Network: "a"}, spec{Network: "b"}, true},
		"public to internal":             {spec{}, spec{Internal: true}, true},
		"family":                         {spec{IPFamily: provider.IPv4}, spec{IPFamily: provider.IPv6}, true},
		"address":                        {spec{Internal: true}, spec{Internal: true, Address: "10.0.0.9"}, true},
		"subnet that gave the address":   {spec{Internal: true, Subnet: "a"}, spec{Internal: true, Subnet: "b"}, true},
		"subnet that is only remembered": {spec{Subnet: "a"}, spec{Subnet: "b"}, false},
	} {
		assert.Equal(t, tc.replaces, needsNewBalancer(tc.have, tc.want), name)
	}
}
