package mock

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestWhichChangesKeepTheFrontend(t *testing.T) {
	have := &balancer{
		spec:    provider.LoadBalancerSpec{Network: "private", Subnet: "a"},
		address: address{ip: netip.MustParseAddr("100.64.0.1")},
	}
	for _, tt := range []struct {
		name string
		spec provider.LoadBalancerSpec
		same bool
	}{
		{"nothing set", provider.LoadBalancerSpec{}, true},
		{"a description", provider.LoadBalancerSpec{Description: "web"}, true},
		{"its own address", provider.LoadBalancerSpec{Address: "100.64.0.1"}, true},
		{"the default family", provider.LoadBalancerSpec{IPFamily: provider.IPv4}, true},
		{"another address", provider.LoadBalancerSpec{Address: "100.64.0.2"}, false},
		{"another family", provider.LoadBalancerSpec{IPFamily: provider.IPv6}, false},
		{"another network", provider.LoadBalancerSpec{Network: "other"}, false},
		{"another subnet", provider.LoadBalancerSpec{Subnet: "b"}, false},
		{"internal", provider.LoadBalancerSpec{Internal: true}, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			want := have.overlay(&tt.spec)
			assert.Equal(t, tt.same, sameFrontend(&have.spec, &want))
		})
	}
}
