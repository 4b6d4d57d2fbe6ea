package aws

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

// https://github.com/kubernetes-sigs/cluster-api-provider-aws/issues/2915
func TestAMachineMissingFromAReadIsNotMadeAgain(t *testing.T) {
	onEmulator(t, awstest.Config{Delays: awstest.Delays{ReadLag: 30 * time.Second}}, func(t *testing.T, s *site) {
		var group *provider.NodeGroup
		sent := s.requests(func() { group = must(s.NodeGroups.Ensure(t.Context(), groupSpec(3)))(t) })
		require.Equal(t, 3, count(sent, "RunInstances"))

		time.AfterFunc(time.Minute, s.cloud.HideInstance(instanceID(group.Status.Members[0].ProviderID)))
		s.restart()
		s.readOnly(func() {
			assert.Equal(t, group.Status.Members, must(s.NodeGroups.Ensure(t.Context(), groupSpec(3)))(t).Status.Members)
		})
		assert.Len(t, s.ids("instance"), 3)
	})
}

// https://github.com/boto/boto3/issues/4406
func TestASpentTokenDoesNotBlockAName(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		first := must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		require.NoError(t, s.Instances.Delete(t.Context(), "solo"))

		s.restart()
		var second *provider.Instance
		sent := s.requests(func() { second = must(s.Instances.Ensure(t.Context(), instanceSpec()))(t) })
		assert.Equal(t, 2, count(sent, "RunInstances"), "the first has the spent token")
		assert.NotEqual(t, first.Status.ID, second.Status.ID)
		assert.Equal(t, []string{second.Status.ID}, s.ids("instance"))
	})
}

// https://github.com/ubicloud/ubicloud/pull/5898
func TestAnotherTypeAfterAStockoutHasAnotherToken(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		spec := groupSpec(1)
		spec.Template.MachineType = "p4d.24xlarge"
		spec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "g5.xlarge"}}}
		sent := s.requests(func() {
			assert.Equal(t, "g5.xlarge", must(s.NodeGroups.Ensure(t.Context(), spec))(t).Status.Members[0].MachineType)
		})
		assert.Equal(t, 2, count(sent, "RunInstances"))

		lone := instanceSpec()
		lone.Template.MachineType = "p4d.24xlarge"
		require.ErrorIs(t, errorOf(s.Instances.Ensure(t.Context(), lone)), provider.ErrOutOfCapacity)
		s.restart()
		sent = s.requests(func() { must(s.Instances.Ensure(t.Context(), instanceSpec()))(t) })
		assert.Equal(t, 1, count(sent, "RunInstances"))
	})
}

// https://github.com/hashicorp/terraform-provider-aws/issues/43193
func TestAStockoutWithStatus500IsNotRetried(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		s.cloud.SellOut(awstest.SellOut{Zone: awstest.ZoneA})
		start := time.Now()
		sent := s.requests(func() {
			assert.ErrorIs(t, errorOf(s.Instances.Ensure(t.Context(), instanceSpec())), provider.ErrOutOfCapacity)
		})
		assert.Equal(t, []string{"RunInstances"}, writesAmong(sent))
		assert.Zero(t, time.Since(start))
	})
}

// https://github.com/kubernetes/autoscaler/issues/10147
func TestWithdrawingFailedMembersSparesALateLaunch(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		must(s.NodeGroups.Ensure(t.Context(), groupSpec(1)))(t)
		s.cloud.SetQuota(1)
		require.ErrorIs(t, errorOf(s.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 3})), provider.ErrQuotaExceeded)

		// An autoscaler has seen two failed members. Before it withdraws them, one gets a machine.
		s.cloud.SetQuota(2)
		time.Sleep(10 * time.Minute)
		require.ErrorIs(t, errorOf(s.NodeGroups.Reconcile(t.Context(), "web")), provider.ErrQuotaExceeded)
		time.Sleep(time.Minute)
		running := s.ids("instance")
		require.Len(t, running, 2)

		s.restart()
		sent := s.requests(func() {
			assert.ErrorIs(t, errorOf(s.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 1, KeepRunning: true})), provider.ErrConflict)
			assert.Len(t, must(s.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 2, KeepRunning: true}))(t).Status.Members, 2)
		})
		assert.Zero(t, count(sent, "TerminateInstances"))
		assert.Equal(t, running, s.ids("instance"))
	})
}

// https://github.com/hashicorp/terraform-provider-aws/issues/32942
func TestACreateThatReturnsAnothersLoadBalancerLeavesItAlone(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		subnets := must(s.ec2.DescribeSubnets(t.Context(), &ec2.DescribeSubnetsInput{}))(t).Subnets
		var theirs []elbtypes.LoadBalancer
		// The stranger gets in between the last read and the create.
		race := roundTripper(func(req *http.Request) (*http.Response, error) {
			if actionOf(req) == "CreateLoadBalancer" {
				theirs = must(s.elb.CreateLoadBalancer(t.Context(), &elb.CreateLoadBalancerInput{
					Name: new(balancerKey{owner, "front"}.awsName()), Type: elbtypes.LoadBalancerTypeEnumNetwork, Subnets: []string{*subnets[0].SubnetId},
				}))(t).LoadBalancers
			}
			return s.cloud.RoundTrip(req)
		})
		s.restart(func(c *Config, _ *provider.Options) { c.Transport = race })
		spec := balancerSpec()
		spec.Subnet = *subnets[0].SubnetId

		writes := writesAmong(s.requests(func() {
			assert.ErrorIs(t, errorOf(s.LoadBalancers.Ensure(t.Context(), spec)), provider.ErrNotOwned)
			assert.ErrorIs(t, s.LoadBalancers.Delete(t.Context(), "front"), provider.ErrNotOwned)
		}))
		assert.Equal(t, []string{"CreateLoadBalancer", "CreateLoadBalancer"}, writes[slices.Index(writes, "CreateLoadBalancer"):])

		assert.Len(t, must(s.Sweep(t.Context(), 0))(t), 2, "the security group and the target group")
		assert.Equal(t, []awstest.Resource{{Kind: "load balancer", ID: *theirs[0].LoadBalancerArn}}, s.cloud.Inventory())
	})
}

// https://github.com/hashicorp/terraform-provider-aws/issues/40
func TestDeleteWaitsForTheInterfaces(t *testing.T) {
	const linger = 8 * time.Minute
	onEmulator(t, awstest.Config{Delays: awstest.Delays{Release: linger}}, func(t *testing.T, s *site) {
		must(s.LoadBalancers.Ensure(t.Context(), balancerSpec()))(t)
		start := time.Now()
		sent := s.requests(func() { require.NoError(t, s.LoadBalancers.Delete(t.Context(), "front")) })
		assert.GreaterOrEqual(t, time.Since(start), linger)
		assert.Equal(t, 1, count(sent, "DeleteSecurityGroup"))
		assert.Empty(t, s.cloud.Inventory())
	})
}

// https://github.com/aws/aws-sdk-ruby/issues/689
func TestAnEmptyFirstPageDoesNotEndAList(t *testing.T) {
	onEmulator(t, awstest.Config{PageSize: 2}, func(t *testing.T, s *site) {
		must(s.NodeGroups.Ensure(t.Context(), groupSpec(5)))(t)
		first := must(s.ec2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{MaxResults: new(int32(100))}))(t)
		require.Empty(t, first.Reservations)
		require.NotNil(t, first.NextToken)

		s.restart()
		assert.Len(t, must(s.Instances.List(t.Context()))(t), 5)
		assert.Len(t, must(s.NodeGroups.List(t.Context()))(t), 1)
	})
}
