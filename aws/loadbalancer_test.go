package aws

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

// richBalancer sets every field that needs no address.
func richBalancer() provider.LoadBalancerSpec {
	return provider.LoadBalancerSpec{
		Name: "front", Description: `the "front", {of} it & all`, Network: awstest.DefaultVPC, SessionAffinity: provider.SessionAffinityClientIP,
		SourceRanges: []string{"192.0.2.0/24", "2001:db8::/32"}, OpenFirewall: true,
		WarmUp: provider.Duration(5 * time.Second), Drain: provider.Duration(20 * time.Second),
		Listeners: []provider.Listener{
			{Protocol: provider.TCP, Port: 53, BackendPort: 5353},
			{Protocol: provider.UDP, Port: 53, BackendPort: 5353},
			{Port: 443, BackendPort: 8443, ProxyProtocol: provider.ProxyProtocolV2, HealthCheck: &provider.HealthCheck{Port: 8081, Path: "/healthz", Threshold: 2}},
		},
		Backends:   &provider.Backends{NodeGroups: []string{"web"}},
		Extensions: provider.Extend(LoadBalancerExtension{CrossZone: true, SecurityGroups: []string{"nodes"}, Subnets: []string{"default-a", "default-b"}}),
	}
}

func (s *site) securityGroup(role string) ec2types.SecurityGroup {
	s.t.Helper()
	input := &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{filter("group-name", balancerKey{owner, "front"}.prefix()+role)}}
	found := must(s.ec2.DescribeSecurityGroups(s.t.Context(), input))(s.t).SecurityGroups
	require.Len(s.t, found, 1)
	return found[0]
}

func backendNames(l provider.ListenerStatus) (names []string) {
	for _, b := range l.Backends {
		names = append(names, b.Name)
	}
	return names
}

func TestEveryFieldReachesTheLoadBalancer(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		member := must(s.NodeGroups.Ensure(t.Context(), groupSpec(1)))(t).Status.Members[0]
		lb := must(s.LoadBalancers.Ensure(t.Context(), richBalancer()))(t)
		assert.Regexp(t, `^m-.*-front-.*\.elb\.us-east-1\.amazonaws\.com$`, lb.Status.Hostname)
		assert.Len(t, lb.Status.Addresses, 2)
		assert.Equal(t, richBalancer().Description, lb.Spec.Description)
		assert.Len(t, s.ids("listener"), 2, "TCP and UDP share one")
		require.Len(t, lb.Status.Listeners, 3)
		assert.Equal(t, []provider.BackendStatus{
			{ID: instanceID(member.ProviderID), Name: member.Name, Address: member.Addresses[0].IP, Port: 8443, Health: provider.Healthy},
		}, lb.Status.Listeners[2].Backends)

		attributes := map[string]string{}
		input := &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &lb.Status.Listeners[2].PoolID}
		for _, a := range must(s.elb.DescribeTargetGroupAttributes(t.Context(), input))(t).Attributes {
			attributes[*a.Key] = *a.Value
		}
		assert.Subset(t, attributes, map[string]string{attributeSticky: "true", attributeProxyProtocol: "true", attributeDrain: "20", attributeCrossZone: "true"})

		front := s.securityGroup(frontGroup)
		assert.Len(t, rulesOf(front.IpPermissions), 6)
		backends := s.securityGroup(backendsGroup)
		from := *front.GroupId
		assert.ElementsMatch(t, []rule{{"tcp", 5353, 5353, from}, {"udp", 5353, 5353, from}, {"tcp", 8443, 8443, from}, {"tcp", 8081, 8081, from}},
			rulesOf(backends.IpPermissions))
		assert.Empty(t, backends.IpPermissionsEgress)

		s.restart()
		s.readOnly(func() {
			must(s.LoadBalancers.Ensure(t.Context(), richBalancer()))(t)
			must(s.LoadBalancers.Ensure(t.Context(), lb.Spec))(t)
		})

		bare := balancerSpec("web")
		bare.SessionAffinity = provider.SessionAffinityNone
		bare.Listeners = []provider.Listener{{Port: 53, BackendPort: 5353}, {Port: 443, BackendPort: 8443}}
		after := must(s.LoadBalancers.Ensure(t.Context(), bare))(t)
		assert.Equal(t, lb.Status.Addresses, after.Status.Addresses)
		assert.Equal(t, []provider.Listener{{Protocol: provider.TCP, Port: 53, BackendPort: 5353}, {Protocol: provider.TCP, Port: 443, BackendPort: 8443}}, after.Spec.Listeners)
		assert.Empty(t, after.Spec.SessionAffinity)
		assert.Equal(t, []string{member.Name}, backendNames(after.Status.Listeners[0]))
		assert.Len(t, s.ids("target group"), 2)
		assert.Equal(t, []string{from}, s.ids("security group"))
	})
}

func TestTheFirewallFollowsTheBackends(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		groupsOf := func(providerID string) int { return len(s.rawInstance(providerID).SecurityGroups) }
		lone := must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		must(s.NodeGroups.Ensure(t.Context(), groupSpec(0)))(t)
		for _, name := range []string{"front", "other"} {
			spec := balancerSpec("web")
			spec.Name = name
			spec.OpenFirewall = true
			spec.Backends.Instances = []string{"solo"}
			must(s.LoadBalancers.Ensure(t.Context(), spec))(t)
		}
		for _, m := range must(s.NodeGroups.Ensure(t.Context(), groupSpec(3)))(t).Status.Members {
			assert.Equal(t, 3, groupsOf(m.ProviderID), "its own, and one for each load balancer")
		}
		assert.Equal(t, lone.Version, must(s.Instances.GetByName(t.Context(), "solo"))(t).Version, "those groups are no part of its spec")

		must(s.LoadBalancers.RemoveBackends(t.Context(), "front", provider.Backends{Instances: []string{"solo"}}))(t)
		assert.Equal(t, 2, groupsOf(lone.Status.ProviderID))
		require.NoError(t, s.LoadBalancers.Delete(t.Context(), "other"))
		assert.Equal(t, 1, groupsOf(lone.Status.ProviderID))

		must(s.elb.DeleteLoadBalancer(t.Context(), &elb.DeleteLoadBalancerInput{LoadBalancerArn: &s.ids("load balancer")[0]}))(t)
		assert.Len(t, must(s.Sweep(t.Context(), 0))(t), 3)
		assert.Empty(t, s.ids("security group"))
	})
}

func TestABadLoadBalancerIsRefusedBeforeAnyWrite(t *testing.T) {
	type spec = provider.LoadBalancerSpec
	listening := func(listeners ...provider.Listener) func(*spec) { return func(s *spec) { s.Listeners = listeners } }
	checked := func(h provider.HealthCheck) func(*spec) {
		return listening(provider.Listener{Port: 80, HealthCheck: &h})
	}
	udp := provider.Listener{Protocol: provider.UDP, Port: 53, HealthCheck: &provider.HealthCheck{Path: "/"}}
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		for _, tt := range []struct {
			edit  func(*spec)
			code  provider.Code
			field string
		}{
			{listening(provider.Listener{Port: 53, BackendPort: 54}, udp), provider.ErrUnsupported, "listeners.backendPort"},
			{listening(provider.Listener{Port: 53, HealthCheck: &provider.HealthCheck{}}, udp), provider.ErrUnsupported, "listeners.healthCheck"},
			{listening(provider.Listener{Port: 53, ProxyProtocol: provider.ProxyProtocolV2}, udp), provider.ErrUnsupported, "listeners.proxyProtocol"},
			{listening(provider.Listener{Port: 80, ProxyProtocol: provider.ProxyProtocolV1}), provider.ErrUnsupported, "listeners.proxyProtocol"},
			{checked(provider.HealthCheck{Interval: provider.Duration(time.Second)}), provider.ErrInvalid, "listeners.healthCheck.interval"},
			{checked(provider.HealthCheck{Timeout: provider.Duration(time.Second)}), provider.ErrInvalid, "listeners.healthCheck.timeout"},
			{checked(provider.HealthCheck{Threshold: 1}), provider.ErrInvalid, "listeners.healthCheck.threshold"},
			{func(s *spec) { s.IPFamily = provider.IPv6 }, provider.ErrUnsupported, "ipFamily"},
			{func(s *spec) { s.Address = "192.0.2.1" }, provider.ErrInvalid, "address"},
			{func(s *spec) { s.Subnet = "none" }, provider.ErrInvalid, "subnet"},
			{func(s *spec) {
				s.Network = awstest.VPC
				s.Backends.Instances = []string{"solo"}
			}, provider.ErrInvalid, "backends"},
		} {
			bad := balancerSpec()
			tt.edit(&bad)
			s.readOnly(func() { requireRefused(t, errorOf(s.LoadBalancers.Ensure(t.Context(), bad)), tt.code, tt.field) })
		}
	})
}

func TestSubnets(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		spec := balancerSpec()
		spec.Network = awstest.VPC
		spec.Internal = true
		found := must(s.LoadBalancers.Ensure(t.Context(), spec))(t)
		assert.True(t, found.Status.Address.IsPrivate())

		spec.Extensions = provider.Extend(LoadBalancerExtension{Subnets: []string{"private-a", "private-b"}})
		s.readOnly(func() { must(s.LoadBalancers.Ensure(t.Context(), spec))(t) })

		spec.Extensions = provider.Extend(LoadBalancerExtension{Subnets: []string{"private-a", "public-b"}})
		moved := must(s.LoadBalancers.Ensure(t.Context(), spec))(t)
		assert.Equal(t, found.Status.ID, moved.Status.ID, "a zone changes its subnet in place")
		assert.NotEqual(t, found.Spec.Extensions, moved.Spec.Extensions)

		spec.Extensions = nil
		spec.Subnet = "private-a"
		assert.Equal(t, found.Status.ID, must(s.LoadBalancers.Ensure(t.Context(), spec))(t).Status.ID, "a zone is given up in place")

		spec.Network = ""
		spec.Subnet = "default-a"
		spec.Address = "10.0.200.1"
		require.ErrorIs(t, errorOf(s.LoadBalancers.Ensure(t.Context(), spec)), provider.ErrNeedsReplace)
		assert.Equal(t, spec.Address, must(s.LoadBalancers.Ensure(t.Context(), spec, provider.AllowReplace()))(t).Status.Address.String())
		assert.Len(t, s.cloud.Inventory(), 4, "the parts in the first VPC have gone")
	})
}

func TestALoadBalancerIsNotDeletedForOneThatCannotBeBuilt(t *testing.T) {
	for field, change := range map[string]func(*provider.LoadBalancerSpec){
		"address":  func(spec *provider.LoadBalancerSpec) { spec.Subnet, spec.Address = "", "172.31.0.99" },
		"backends": func(spec *provider.LoadBalancerSpec) { spec.Internal, spec.Backends = false, nil },
	} {
		onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
			must(s.NodeGroups.Ensure(t.Context(), groupSpec(0)))(t)
			spec := balancerSpec("web")
			spec.Internal = true
			spec.Subnet = "default-a"
			must(s.LoadBalancers.Ensure(t.Context(), spec))(t)
			change(&spec)
			s.readOnly(func() {
				requireRefused(t, errorOf(s.LoadBalancers.Ensure(t.Context(), spec, provider.AllowReplace())), provider.ErrInvalid, field)
			})
		})
	}
}

func TestSourceRangesChangeWithinTheQuotaOfRules(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		for _, network := range []string{"192.0.2", "198.51.100"} {
			spec := balancerSpec()
			for i := range 40 {
				spec.SourceRanges = append(spec.SourceRanges, fmt.Sprintf("%s.%d/32", network, 2*i))
			}
			assert.ElementsMatch(t, spec.SourceRanges, must(s.LoadBalancers.Ensure(t.Context(), spec))(t).Spec.SourceRanges)
		}
	})
}

func TestAnElasticIPServesOneLoadBalancer(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		spec := balancerSpec()
		spec.Subnet = "default-a"
		spec.Address = s.cloud.AllocateAddress()
		must(s.LoadBalancers.Ensure(t.Context(), spec))(t)

		spec.Subnet = "default-b"
		assert.Equal(t, spec.Address, must(s.LoadBalancers.Ensure(t.Context(), spec, provider.AllowReplace()))(t).Status.Address.String())
		spec.Name = "other"
		s.readOnly(func() { assert.ErrorIs(t, errorOf(s.LoadBalancers.Ensure(t.Context(), spec)), provider.ErrInUse) })
	})
}

func TestAStoppedBackendStaysNamedAndJoinsLater(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		must(s.Instances.Stop(t.Context(), "solo"))(t)
		spec := balancerSpec()
		spec.Backends.Instances = []string{"solo"}
		lb := must(s.LoadBalancers.Ensure(t.Context(), spec))(t)
		assert.Equal(t, spec.Backends, lb.Spec.Backends)
		assert.Empty(t, lb.Status.Listeners[0].Backends)

		must(s.Instances.Start(t.Context(), "solo"))(t)
		assert.Equal(t, []string{"solo"}, backendNames(must(s.LoadBalancers.Ensure(t.Context(), spec))(t).Status.Listeners[0]))
	})
}

func TestARollWaitsForTheFirstHealthCheck(t *testing.T) {
	const firstCheck = 3 * time.Minute
	onEmulator(t, awstest.Config{Delays: awstest.Delays{FirstCheck: firstCheck}}, func(t *testing.T, s *site) {
		spec := groupSpec(1)
		must(s.NodeGroups.Ensure(t.Context(), spec))(t)
		must(s.LoadBalancers.Ensure(t.Context(), balancerSpec("web")))(t)
		time.Sleep(firstCheck)

		start := time.Now()
		spec.Template.MachineType = "t3.medium"
		must(s.NodeGroups.Ensure(t.Context(), spec))(t)
		assert.WithinRange(t, time.Now(), start.Add(firstCheck), start.Add(firstCheck+time.Minute), "and not for the old target to drain")
	})
}

func TestPlanWarnsOfBackendsInAZoneWithNoSubnet(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.NodeGroups.Ensure(t.Context(), groupSpec(1)))(t)
		spec := balancerSpec("web")
		spec.Subnet = "default-b"
		assert.Equal(t, provider.Unhealthy, must(s.LoadBalancers.Ensure(t.Context(), spec))(t).Status.Listeners[0].Backends[0].Health)
		assert.Contains(t, strings.Join(must(s.LoadBalancers.Plan(t.Context(), spec))(t).Warnings, "\n"), "us-east-1a get no traffic")
	})
}

func TestANewSecurityGroupThatListsLackIsNotMadeTwice(t *testing.T) {
	onEmulator(t, awstest.Config{Delays: awstest.Delays{GroupLag: 20 * time.Second}}, func(t *testing.T, s *site) {
		must(s.LoadBalancers.Ensure(t.Context(), balancerSpec()))(t)
		assert.Len(t, s.ids("security group"), 1)
	})
}

func TestProvisioningIsPolledWithOneRequest(t *testing.T) {
	onEmulator(t, awstest.Config{Delays: awstest.Delays{Provision: 5 * time.Minute}}, func(t *testing.T, s *site) {
		sent := s.requests(func() { must(s.LoadBalancers.Ensure(t.Context(), balancerSpec()))(t) })
		assert.Less(t, len(sent)-count(sent, "DescribeLoadBalancers"), 45)
	})
}

func TestDeleteNamesTheRuleThatHoldsItsSecurityGroup(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.LoadBalancers.Ensure(t.Context(), balancerSpec()))(t)
		theirs := must(s.ec2.DescribeSecurityGroups(t.Context(), &ec2.DescribeSecurityGroupsInput{}))(t).SecurityGroups[0].GroupId
		must(s.ec2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{
			GroupId: theirs, IpPermissions: permissionsOf([]rule{{"tcp", 80, 80, *s.securityGroup(frontGroup).GroupId}}),
		}))(t)
		err := s.LoadBalancers.Delete(t.Context(), "front")
		assert.ErrorIs(t, err, provider.ErrInUse)
		assert.ErrorContains(t, err, *theirs)
	})
}

func TestDamagedNotesKeepTheBackends(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.NodeGroups.Ensure(t.Context(), groupSpec(1)))(t)
		lb := must(s.LoadBalancers.Ensure(t.Context(), balancerSpec("web")))(t)
		must(s.elb.AddTags(t.Context(), &elb.AddTagsInput{ResourceArns: []string{lb.Status.ID}, Tags: tags{noteTag(0): "edited"}.forELB()}))(t)
		s.readOnly(func() {
			assert.ErrorContains(t, errorOf(s.LoadBalancers.AddBackends(t.Context(), "front", provider.Backends{NodeGroups: []string{"web"}})), "damaged")
		})
		assert.Equal(t, lb.Version, must(s.LoadBalancers.Ensure(t.Context(), balancerSpec("web")))(t).Version)
	})
}

func TestNotesHoldHundredsOfInstances(t *testing.T) {
	naming := func(count int) notes {
		n := notes{Backends: &provider.Backends{}}
		for i := range count {
			n.Backends.Instances = append(n.Backends.Instances, providerID(awstest.ZoneA, "i-0"+shortHash(fmt.Sprint(i), 16)))
		}
		slices.Sort(n.Backends.Instances)
		return n
	}
	stored := must(naming(600).encode(nil))(t)
	for _, want := range []notes{naming(600), naming(1)} {
		stored = must(want.encode(stored))(t)
		got, ok := decodeNotes(stored)
		require.True(t, ok)
		assert.Equal(t, want, got)
	}
	requireRefused(t, errorOf(naming(1000).encode(nil)), provider.ErrInvalid, "backends.instances")
}
