package openstack

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestMonitorTiming(t *testing.T) {
	const second = provider.Duration(time.Second)
	have := monitor{Delay: 5, Timeout: 3, Rise: 2, Fall: 4}
	for name, test := range map[string]struct {
		check provider.HealthCheck
		want  monitor
	}{
		"nothing set":                  {provider.HealthCheck{}, have},
		"a longer interval":            {provider.HealthCheck{Interval: 9 * second}, monitor{Delay: 9, Timeout: 3, Rise: 2, Fall: 4}},
		"an interval down to timeout":  {provider.HealthCheck{Interval: 3 * second}, monitor{Delay: 3, Timeout: 2, Rise: 2, Fall: 4}},
		"the shortest interval":        {provider.HealthCheck{Interval: second}, monitor{Delay: 1, Timeout: 1, Rise: 2, Fall: 4}},
		"a timeout above the interval": {provider.HealthCheck{Timeout: 8 * second}, monitor{Delay: 9, Timeout: 8, Rise: 2, Fall: 4}},
		"both":                         {provider.HealthCheck{Interval: 2 * second, Timeout: 2 * second}, monitor{Delay: 2, Timeout: 2, Rise: 2, Fall: 4}},
		"a threshold":                  {provider.HealthCheck{Threshold: 7}, monitor{Delay: 5, Timeout: 3, Rise: 7, Fall: 7}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, monitorTiming(have, &test.check))
		})
	}
}

func TestMembersFor(t *testing.T) {
	at := func(name, address string) member {
		target := netip.MustParseAddrPort(address)
		m := member{Address: target.Addr(), Port: int(target.Port())}
		m.Name = name
		return m
	}
	managed := func(backends ...backend) partsGoal { return partsGoal{managed: true, backends: backends} }
	present := []member{at("web-a", "10.0.0.1:80"), at("db-a", "10.0.0.2:99")}

	// In each case the pool's backend port goes from 80 to 81.
	for name, test := range map[string]struct {
		goal partsGoal
		have []member
		want []string
	}{
		"unmanaged members follow the pool's port": {partsGoal{}, present, []string{"web-a 10.0.0.1:81", "db-a 10.0.0.2:99"}},
		"an empty pool inherits":                   {partsGoal{inherited: present}, nil, []string{"web-a 10.0.0.1:81", "db-a 10.0.0.2:81"}},
		"no backends empty the pool":               {managed(), present, nil},
		"a backend replaces the rest":              {managed(backend{name: "new", address: netip.MustParseAddr("10.0.0.3")}), present, []string{"new 10.0.0.3:81"}},
		"keepOnly keeps but does not add":          {managed(backend{name: "db-a", keepOnly: true}, backend{name: "new", keepOnly: true}), present, []string{"db-a 10.0.0.2:81"}},
		"an unread group keeps its members":        {managed(backend{unreadGroup: "web"}), present, []string{"web-a 10.0.0.1:81"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, m := range test.goal.membersFor(&graph{}, &pool{members: test.have}, ports{backend: 80}, ports{backend: 81}) {
				got = append(got, m.Name+" "+netip.AddrPortFrom(m.Address, uint16(m.Port)).String())
			}
			assert.Equal(t, test.want, got)
		})
	}
}
