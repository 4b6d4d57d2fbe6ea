//go:build integration

package aws

import (
	"encoding/xml"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/moto"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

var accountBucket = flag.String("aws.bucket", "", "run the conformance suite on the AWS account of the environment, with records in this bucket; it costs money")

// TestIntegrationOnAnAccount uses the default VPC of the environment's region.
func TestIntegrationOnAnAccount(t *testing.T) {
	if *accountBucket == "" {
		t.Skip("needs -aws.bucket")
	}
	config := Config{Bucket: *accountBucket}
	config.AWS = new(must(config.sdkConfig(t.Context()))(t))
	first := must(New(t.Context(), config))(t)
	config.Account = first.instances.account
	zones := must(first.catalog.zonesOffering(t.Context(), "t3.micro"))(t)

	providertest.RunStore(t, func(t *testing.T) groups.Store { return storeOn(t, config) })
	providertest.Run(t, providertest.Harness{RealTime: true, Timeout: 30 * time.Minute, NewCloud: func(tb testing.TB, _ providertest.Setup) providertest.Cloud {
		return providertest.Cloud{
			Connect: func(link *providertest.Link) (provider.Provider, error) {
				linked := config
				linked.Transport = link.Transport(sdkTransport(config.AWS.HTTPClient))
				return New(tb.Context(), linked)
			},
			Template:     provider.Template{MachineType: "t3.micro", Image: awstest.ImageParameter},
			NextTemplate: provider.Template{MachineType: "t3.small", Image: awstest.ImageParameter},
			Zones:        zones[:min(len(zones), 2)],
		}
	}})
}

// onMoto returns an empty moto, and the configuration of a user who has the policy in the manual and no other right.
func onMoto(t *testing.T) (*moto.Proxy, Config) {
	address := os.Getenv("MUSTER_MOTO")
	if address == "" {
		t.Skip("needs moto: use hack/integration or hack/moto")
	}
	proxy := must(moto.Start(t.Context(), address))(t)
	t.Cleanup(proxy.Close)

	manual := must(os.ReadFile("../docs/aws.md"))(t)
	policy := regexp.MustCompile("(?s)```json\n(.*?)```").FindSubmatch(manual)[1]
	iam := func(action string, parameters url.Values) []byte {
		parameters.Set("Action", action)
		parameters.Set("UserName", "muster")
		return must(proxy.Call(t.Context(), "iam", parameters))(t)
	}
	iam("CreateUser", url.Values{})
	// To moto the resource of every SSM request is "*".
	document := strings.NewReplacer("BUCKET", moto.Bucket, "arn:aws:ssm:*::parameter/aws/service/*", "*").Replace(string(policy))
	iam("PutUserPolicy", url.Values{"PolicyName": {"muster"}, "PolicyDocument": {document}})
	var key struct {
		ID     string `xml:"CreateAccessKeyResult>AccessKey>AccessKeyId"`
		Secret string `xml:"CreateAccessKeyResult>AccessKey>SecretAccessKey"`
	}
	require.NoError(t, xml.Unmarshal(iam("CreateAccessKey", url.Values{}), &key))
	require.NoError(t, proxy.CheckPolicies(t.Context(), true))

	t.Setenv("AWS_PROFILE", "")
	t.Setenv("AWS_SESSION_TOKEN", "")
	for _, variable := range proxy.Env(key.ID, key.Secret) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return proxy, Config{Bucket: moto.Bucket, Endpoint: proxy.URL()}
}

// allowLists turns moto's checks off. It decodes a query before it checks the signature, and so refuses any list of a prefix that has a slash.
func allowLists(t *testing.T, proxy *moto.Proxy) {
	require.NoError(t, proxy.CheckPolicies(t.Context(), false))
}

func TestIntegrationStoreOnMoto(t *testing.T) {
	proxy, config := onMoto(t)
	withoutSlash := &s3.ListObjectsV2Input{Bucket: &config.Bucket, Prefix: new("muster")}
	require.NoError(t, errorOf(storeOn(t, config).s3.ListObjectsV2(t.Context(), withoutSlash)), "the policy allows lists")
	allowLists(t, proxy)
	providertest.RunStore(t, func(t *testing.T) groups.Store { return storeOn(t, config) })
}

const motoManifest = `
owner: moto
nodeGroups:
  - name: web
    size: %d
    zones: [us-east-1a, us-east-1b]
    rollout: {maxSurge: 30}
    template: {machineType: %s, image: ` + awstest.ImageParameter + `}
loadBalancers:
  - name: web
    listeners:
      - {port: 80, healthCheck: {interval: 5s, threshold: 2}}
    backends: {nodeGroups: [web]}
`

func TestIntegrationFleetOnMoto(t *testing.T) {
	proxy, config := onMoto(t)
	ctx := t.Context()
	program := filepath.Join(t.TempDir(), "fleet")
	output, err := exec.CommandContext(ctx, "go", "build", "-o", program, "../examples/fleet").CombinedOutput()
	require.NoError(t, err, "%s", output)
	fleet := func(verb string, size int, machineType string) (writes []string) {
		proxy.Take()
		cmd := exec.CommandContext(ctx, program, verb, "-f", "-", "--cloud", "aws://"+moto.Region+"/"+moto.Bucket)
		cmd.Stdin = strings.NewReader(fmt.Sprintf(motoManifest, size, machineType))
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		sent := proxy.Take()
		t.Logf("%s, %d of %s: %d requests", verb, size, machineType, len(sent))
		for _, e := range sent {
			if e.Write() {
				writes = append(writes, e.Action)
			}
		}
		return writes
	}
	p := must(New(ctx, config))(t)
	api := p.loadBalancers
	// requireServing asks moto, and not Muster, which machines run and which are targets.
	requireServing := func(size int, machineType ec2types.InstanceType) {
		var running, targets []string
		for _, raw := range must(api.describeInstances(ctx, filter("instance-state-name", "pending", "running")))(t) {
			assert.Equal(t, machineType, raw.InstanceType)
			running = append(running, sdk.ToString(raw.InstanceId))
		}
		for _, pool := range must(api.listPools(ctx, &elb.DescribeTargetGroupsInput{}))(t) {
			for _, target := range must(api.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: pool.TargetGroupArn}))(t).TargetHealthDescriptions {
				targets = append(targets, sdk.ToString(target.Target.Id))
			}
		}
		require.Len(t, running, size)
		require.ElementsMatch(t, running, targets)
	}

	first := 20
	if testing.Short() {
		first = 2
	}
	second := first * 3 / 2
	fleet("apply", first, "t3.small")
	requireServing(first, "t3.small")
	require.Empty(t, fleet("apply", first, "t3.small"))
	fleet("apply", second, "t3.small")
	requireServing(second, "t3.small")
	fleet("apply", second, "t3.medium")
	requireServing(second, "t3.medium")

	fleet("destroy", second, "t3.medium")
	requireServing(0, "")
	assert.Empty(t, must(api.listBalancers(ctx, func(string) bool { return true }))(t))
	assert.Empty(t, must(api.listPools(ctx, &elb.DescribeTargetGroupsInput{}))(t))
	assert.Empty(t, must(api.describeSecurityGroups(ctx, filter("tag:"+driverkit.LabelOwner, "moto")))(t))
	assert.Empty(t, must(api.s3.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &config.Bucket}))(t).Contents)

	_, err = api.elb.DescribeAccountLimits(ctx, &elb.DescribeAccountLimitsInput{})
	assert.ErrorIs(t, err, provider.ErrPermissionDenied, "moto checks the policy")
}

func TestIntegrationFieldsOnMoto(t *testing.T) {
	proxy, config := onMoto(t)
	ctx := t.Context()
	client := must(provider.NewClient(must(New(ctx, config))(t), provider.Options{Owner: owner}))(t)
	assert.NotEmpty(t, must(client.Zones(ctx))(t))
	assert.Equal(t, []provider.Accelerator{{Type: "nvidia-a10g", Count: 1}},
		must(client.MachineType(ctx, provider.MachineTypeRequest{Name: "g5.xlarge", Zone: awstest.ZoneA}))(t).Accelerators)

	machine := instanceSpec()
	machine.Template = provider.Template{
		MachineType: "t3.small", Image: awstest.ImageParameter, PublicIP: true, UserData: "#cloud-config\n",
		Labels: map[string]string{"tier": "web"}, DiskGB: 40, Disks: []provider.Disk{{SizeGB: 100}},
	}
	balancer := richBalancer()
	balancer.WarmUp = 0
	balancer.Backends = &provider.Backends{Instances: []string{machine.Name}}
	balancer.Extensions = provider.Extend(LoadBalancerExtension{CrossZone: true, SecurityGroups: []string{"default"}})
	balancer.Network = ""
	ensure := func() {
		for range 2 {
			proxy.Take()
			must(client.Instances.Ensure(ctx, machine))(t)
			assert.Equal(t, []string{machine.Name}, backendNames(must(client.LoadBalancers.Ensure(ctx, balancer))(t).Status.Listeners[0]))
		}
		for _, e := range proxy.Take() {
			assert.False(t, e.Write(), "%s, with nothing to change", e.Action)
		}
	}
	ensure()
	machine.Template.Labels = map[string]string{"stage": "test"}
	balancer.SourceRanges = nil
	balancer.Extensions = nil
	balancer.Listeners = []provider.Listener{{Port: 443, BackendPort: 9443}}
	ensure()

	assert.Equal(t, provider.StateStopped, must(client.Instances.Stop(ctx, machine.Name))(t).Status.State)
	assert.Equal(t, provider.StateRunning, must(client.Instances.Start(ctx, machine.Name))(t).Status.State)
	require.NoError(t, client.LoadBalancers.Delete(ctx, balancer.Name))
	require.NoError(t, client.Instances.Delete(ctx, machine.Name))
	allowLists(t, proxy)
	assert.Empty(t, must(client.Orphans(ctx))(t))
}
