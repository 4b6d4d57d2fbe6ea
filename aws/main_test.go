package aws

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const owner = "test"

func configFor(cloud *awstest.Cloud) Config {
	return Config{AWS: cloud.AWSConfig(), Account: awstest.Account, Bucket: awstest.Bucket}
}

func small() provider.Template {
	return provider.Template{MachineType: "t3.small", Image: awstest.Image}
}

func groupSpec(size int) provider.NodeGroupSpec {
	return provider.NodeGroupSpec{Name: "web", Size: &size, Zones: []string{awstest.ZoneA}, Template: small()}
}

func instanceSpec() provider.InstanceSpec {
	return provider.InstanceSpec{Name: "solo", Zone: awstest.ZoneA, Template: small()}
}

func balancerSpec(groups ...string) provider.LoadBalancerSpec {
	return provider.LoadBalancerSpec{Name: "front", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: groups}}
}

// site is an emulated cloud, with a client of Muster's and an outsider's clients of the SDK.
type site struct {
	*provider.Client
	t     *testing.T
	cloud *awstest.Cloud
	ec2   *ec2.Client
	elb   *elb.Client
}

// onEmulator runs a test in virtual time.
func onEmulator(t *testing.T, config awstest.Config, test func(*testing.T, *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := awstest.New(config)
		s := &site{t: t, cloud: cloud, ec2: ec2.NewFromConfig(*cloud.AWSConfig()), elb: elb.NewFromConfig(*cloud.AWSConfig())}
		s.restart()
		test(t, s)
	})
}

// restart gives the site a client that remembers nothing, as a new process has.
func (s *site) restart(adjust ...func(*Config, *provider.Options)) {
	s.t.Helper()
	config := configFor(s.cloud)
	options := provider.Options{Owner: owner}
	for _, f := range adjust {
		f(&config, &options)
	}
	s.Client = must(provider.NewClient(must(New(s.t.Context(), config))(s.t), options))(s.t)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		require.NoError(tb, err)
		return value
	}
}

// requests returns the actions that f asks for.
func (s *site) requests(f func()) []string {
	s.cloud.TakeRequests()
	f()
	return s.cloud.TakeRequests()
}

func writesAmong(actions []string) []string {
	return slices.DeleteFunc(slices.Clone(actions), func(action string) bool {
		return strings.HasPrefix(action, "Describe") || strings.HasPrefix(action, "Get") || strings.HasPrefix(action, "List")
	})
}

func (s *site) readOnly(f func()) {
	s.t.Helper()
	require.Empty(s.t, writesAmong(s.requests(f)))
}

func count(actions []string, action string) (n int) {
	for _, a := range actions {
		if a == action {
			n++
		}
	}
	return n
}

// ids returns those of one kind that the cloud holds.
func (s *site) ids(kind string) (ids []string) {
	for _, r := range s.cloud.Inventory() {
		if r.Kind == kind {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

func (s *site) rawInstance(providerID string) ec2types.Instance {
	s.t.Helper()
	input := &ec2.DescribeInstancesInput{InstanceIds: []string{instanceID(providerID)}}
	return instancesOf(must(s.ec2.DescribeInstances(s.t.Context(), input))(s.t))[0]
}

func requireRefused(t *testing.T, err error, code provider.Code, field string) {
	t.Helper()
	require.ErrorIs(t, err, code)
	require.Equal(t, field, provider.AsError(err).Field, "the field of %v", err)
}
