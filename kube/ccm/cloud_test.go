package ccm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestNew(t *testing.T) {
	for _, tt := range []struct {
		name          string
		can           func(*provider.Capabilities)
		config        ccm.LoadBalancerConfig
		labels        map[string]string
		order         []string
		wantBalancers bool
		wantField     string
	}{
		{name: "the defaults", wantBalancers: true},
		{name: "load balancers disabled", config: ccm.LoadBalancerConfig{Disabled: true}},
		{name: "a cloud without them", can: func(c *provider.Capabilities) { c.LoadBalancers = nil }},
		{name: "a label", labels: map[string]string{"cluster": "a"}, wantBalancers: true},
		{name: "a label that no instance can have", labels: map[string]string{"muster-owner": "a"}, wantField: `instanceLabels["muster-owner"]`},
		{name: "a bad health check", config: ccm.LoadBalancerConfig{HealthCheck: &provider.HealthCheck{Port: -1}}, wantField: "loadBalancers.healthCheck.port"},
		{name: "a firewall that the cloud lacks", can: bare, config: ccm.LoadBalancerConfig{OpenFirewall: true}, wantField: "loadBalancers.openFirewall"},
		{name: "a hasty timer", config: ccm.LoadBalancerConfig{ResyncPeriod: provider.Duration(time.Second)}, wantField: "loadBalancers.resyncPeriod"},
		{name: "a takeover on another cloud", config: ccm.LoadBalancerConfig{TakeOver: &ccm.TakeOverConfig{ClusterName: "a"}}, wantField: "loadBalancers.takeOver"},
		{name: "a bad order of addresses", order: []string{"office"}, wantField: "nodeAddresses.sortOrder[0]"},
		{name: "a field that the cloud lacks", can: bare, config: ccm.LoadBalancerConfig{Subnet: "a"}, wantField: "loadBalancers.subnet"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			cloud := mock.New(mock.Config{Capabilities: tt.can})
			client, err := provider.NewClient(cloud, provider.Options{Owner: "test"})
			require.NoError(t, err)
			adapter, err := ccm.New(client, ccm.Config{InstanceLabels: tt.labels, NodeAddresses: ccm.NodeAddressConfig{SortOrder: tt.order}, LoadBalancers: tt.config})
			assert.Empty(t, cloud.Requests())
			if tt.wantField != "" {
				require.Error(t, err)
				assert.Equal(t, tt.wantField, provider.AsError(err).Field)
				return
			}
			require.NoError(t, err)
			_, ok := adapter.LoadBalancer()
			assert.Equal(t, tt.wantBalancers, ok)
			assert.Equal(t, "mock", adapter.ProviderName())
		})
	}
	_, err := ccm.New(nil, ccm.Config{})
	assert.ErrorIs(t, err, provider.ErrInvalid)
}
