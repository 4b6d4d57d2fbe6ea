package aws

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

// recording is a reply from AWS, as boto3 parsed it.
type recording struct {
	Status int `json:"status_code"`
	Data   map[string]any
}

func readRecording(t *testing.T, path string) (r recording) {
	readReference(t, &r, "recorded", "custodian", path)
	return r
}

// encode turns a recorded value back into the XML that it came in.
func (m model) encode(out *strings.Builder, element, shapeName string, value any) {
	fmt.Fprintf(out, "<%s>", element)
	defer fmt.Fprintf(out, "</%s>", element)
	s := m.Shapes[shapeName]
	fields, isObject := value.(map[string]any)
	switch {
	case s.Type == "structure":
		for name, field := range s.Members {
			if fields[name] != nil {
				m.encode(out, cmp.Or(field.LocationName, name), field.Shape, fields[name])
			}
		}
	case s.Type == "list":
		for _, item := range value.([]any) {
			m.encode(out, cmp.Or(s.Member.LocationName, "member"), s.Member.Shape, item)
		}
	case isObject:
		fmt.Fprintf(out, "%04.0f-%02.0f-%02.0fT%02.0f:%02.0f:%02.0fZ", fields["year"], fields["month"], fields["day"], fields["hour"], fields["minute"], fields["second"])
	default:
		_ = xml.EscapeText(out, fmt.Append(nil, value))
	}
}

// replay returns a provider to which every request has the recorded reply.
func (m model) replay(t *testing.T, action string, data map[string]any) *Provider {
	output := m.Operations[action].Output
	var body strings.Builder
	m.encode(&body, cmp.Or(output.ResultWrapper, action+"Response"), output.Shape, data)
	text := body.String()
	if output.ResultWrapper != "" {
		text = fmt.Sprintf("<%[1]sResponse>%[2]s</%[1]sResponse>", action, text)
	}
	config := configFor(awstest.New(awstest.Config{}))
	config.Transport = replying(http.StatusOK, text)
	return must(New(t.Context(), config))(t)
}

func TestRecordedInstancesAreUnderstood(t *testing.T) {
	m := readModel(t, "ec2")
	states := map[string]provider.State{
		"pending": provider.StatePending, "running": provider.StateRunning, "stopping": provider.StateStopping,
		"stopped": provider.StateStopped, "shutting-down": provider.StateDeleting,
	}
	seen := map[string]bool{}
	for _, path := range must(filepath.Glob(referenceData + "/recorded/custodian/*/ec2.DescribeInstances_*.json"))(t) {
		data := readRecording(t, filepath.Join(filepath.Base(filepath.Dir(path)), filepath.Base(path))).Data
		driver := m.replay(t, "DescribeInstances", data).instances
		for _, reservation := range data["Reservations"].([]any) {
			for _, item := range reservation.(map[string]any)["Instances"].([]any) {
				recorded := item.(map[string]any)
				state := recorded["State"].(map[string]any)["Name"].(string)
				seen[state] = true
				in, err := driver.Get(t.Context(), provider.GetRequest{ProviderID: providerID("", recorded["InstanceId"].(string))})
				if state == "terminated" {
					assert.ErrorIs(t, err, provider.ErrNotFound, path)
					continue
				}
				require.NoError(t, err, path)
				assert.Equal(t, states[state], in.Status.State, path)
				assert.Equal(t, recorded["InstanceLifecycle"] == "spot", in.Spec.Template.Spot, path)
				assert.False(t, in.Status.CreatedAt.IsZero(), path)
				if ip := recorded["PrivateIpAddress"]; ip != nil {
					assert.Equal(t, ip, in.Status.Addresses[0].IP.String(), path)
				}
			}
		}
	}
	assert.Subset(t, slices.Collect(maps.Keys(seen)), []string{"running", "stopping", "stopped", "shutting-down", "terminated"})
}

func TestARecordedLoadBalancerIsUnderstood(t *testing.T) {
	data := readRecording(t, "test_netelb_attributes_filter/elasticloadbalancing.DescribeLoadBalancers_1.json").Data
	b := must(readModel(t, "elbv2").replay(t, "DescribeLoadBalancers", data).loadBalancers.balancerNamed(t.Context(), balancerKey{owner, "any"}))(t)
	assert.Equal(t, provider.StateRunning, b.state())
	assert.Len(t, b.subnets(), 2)
	assert.False(t, b.internal())
	assert.Empty(t, b.fixedAddress())
}

func TestRecordedZonesAreUnderstood(t *testing.T) {
	var cases map[string]struct {
		Content map[string]map[string]any `json:"recorded-content"`
	}
	readReference(t, &cases, "recorded", "ec2-zones.json")
	require.NotEmpty(t, cases)
	for name, c := range cases {
		for _, data := range c.Content {
			zones := must(readModel(t, "ec2").replay(t, "DescribeAvailabilityZones", data).Zones(t.Context(), provider.ZonesRequest{}))(t)
			assert.Len(t, zones, len(data["AvailabilityZones"].([]any)), name)
		}
	}
}

func TestTheEmulatorRefusesAsRecorded(t *testing.T) {
	recordedCode := func(path string) any { return readRecording(t, path).Data["Error"].(map[string]any)["Code"] }
	missing := recordedCode("test_security_group_delete/ec2.DeleteSecurityGroup_2.json")
	duplicate := recordedCode("test_security_group_set_permissions/ec2.AuthorizeSecurityGroupIngress_1.json")
	protected := recordedCode("test_ec2_stop_with_protection_enabled_ephemeral/ec2.TerminateInstances_1.json")
	defaults := readRecording(t, "test_target_group_attributes_filter_action/elasticloadbalancing.DescribeTargetGroupAttributes_1.json").Data["Attributes"]

	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		ctx := t.Context()
		assert.Equal(t, missing, awsCode(errorOf(s.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: new("sg-22992c53")}))))

		lb := must(s.LoadBalancers.Ensure(ctx, balancerSpec()))(t)
		front := s.securityGroup(frontGroup)
		again := &ec2.AuthorizeSecurityGroupIngressInput{GroupId: front.GroupId, IpPermissions: front.IpPermissions}
		assert.Equal(t, duplicate, awsCode(errorOf(s.ec2.AuthorizeSecurityGroupIngress(ctx, again))))

		input := &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &lb.Status.Listeners[0].PoolID}
		for _, a := range must(s.elb.DescribeTargetGroupAttributes(ctx, input))(t).Attributes {
			if *a.Key != "preserve_client_ip.enabled" { // Its default depends on the type of the targets.
				assert.Contains(t, defaults, map[string]any{"Key": *a.Key, "Value": *a.Value})
			}
		}

		image := s.rawInstance(s.cloud.AddInstance("first")).ImageId
		one := new(int32(1))
		launch := &ec2.RunInstancesInput{ImageId: image, InstanceType: "t3.small", MinCount: one, MaxCount: one, DisableApiTermination: new(true)}
		id := *must(s.ec2.RunInstances(ctx, launch))(t).Instances[0].InstanceId
		assert.Equal(t, protected, awsCode(errorOf(s.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}}))))

		s.cloud.Terminate(id, "")
		time.Sleep(time.Minute)
		dead := s.rawInstance(id)
		assert.Nil(t, cmp.Or(dead.SubnetId, dead.PrivateIpAddress), "as in every recording of a terminated instance")
		assert.Empty(t, dead.NetworkInterfaces)
	})
}

func TestTheEmulatorsConditionalWritesAreAsRecorded(t *testing.T) {
	var cases map[string]struct {
		Content map[string]struct{ Error struct{ Code string } } `json:"recorded-content"`
	}
	readReference(t, &cases, "recorded", "s3-conditional-writes.json")
	recorded := map[string]string{}
	for name, c := range cases {
		for step, reply := range c.Content {
			recorded[name[strings.LastIndex(name, ":")+1:]+"/"+step] = reply.Error.Code
		}
	}

	client := storeOn(t, configFor(awstest.New(awstest.Config{}))).s3
	put := func(match, noneMatch string) error {
		return errorOf(client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(awstest.Bucket), Key: new("k"), IfMatch: optional(match), IfNoneMatch: optional(noneMatch)}))
	}
	remove := func(match string) error {
		return errorOf(client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new(awstest.Bucket), Key: new("k"), IfMatch: optional(match)}))
	}
	const empty = `"d41d8cd98f00b204e9800998ecf8427e"`
	// The requests are made in this order.
	for _, step := range []struct {
		name string
		err  error
	}{
		{"test_put_object_if_none_match/put-obj", put("", "*")},
		{"test_put_object_if_none_match/put-obj-if-none-match", put("", "*")},
		{"test_put_object_if_none_match_validation/put-obj-if-none-match-bad-value", put("", "abcdef")},
		{"test_put_object_if_match/put-obj-if-match-wrong-etag", put("abcdef", "")},
		{"test_put_object_if_match/put-obj-overwrite", put(empty, "")},
		{"test_put_object_if_match_validation/put-obj-if-match-star-value", put("*", "")},
		{"test_put_object_if_match_and_if_none_match_validation/put-obj-both-precondition", put(empty, "*")},
		{"test_delete_object_if_match_non_express/delete-obj-if-match", remove("abcdef")},
		{"test_put_object_if_match/del-obj", remove("")},
		{"test_put_object_if_match/put-obj-if-match-key-not-exists", put(empty, "")},
	} {
		require.Contains(t, recorded, step.name)
		assert.Equal(t, recorded[step.name], awsCode(step.err), step.name)
	}
}
