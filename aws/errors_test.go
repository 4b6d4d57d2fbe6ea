package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

func TestErrorsAreClassedByCode(t *testing.T) {
	for _, tt := range []struct {
		status int
		code   string
		want   provider.Code
	}{
		{500, "InsufficientInstanceCapacity", provider.ErrOutOfCapacity},
		{400, "InsufficientFreeAddressesInSubnet", provider.ErrOutOfCapacity},
		{400, "VcpuLimitExceeded", provider.ErrQuotaExceeded},
		{400, "TooManyTargets", provider.ErrQuotaExceeded},
		{503, "RequestLimitExceeded", provider.ErrThrottled},
		{400, "Throttling", provider.ErrThrottled},
		{400, "InvalidInstanceID.NotFound", provider.ErrNotFound},
		{400, "InvalidAMIID.NotFound", provider.ErrInvalid},
		{404, "NoSuchBucket", provider.ErrInvalid},
		{400, "IdempotentParameterMismatch", provider.ErrConflict},
		{409, "ConditionalRequestConflict", provider.ErrConflict},
		{401, "AuthFailure", provider.ErrUnauthenticated},
		{403, "UnauthorizedOperation", provider.ErrPermissionDenied},
		{500, "InternalError", provider.ErrUnavailable},
		{400, "SomethingNew", provider.ErrFailed},
	} {
		for _, form := range []string{
			`<Response><Errors><Error><Code>%s</Code><Message>why</Message></Error></Errors><RequestID>r</RequestID></Response>`,
			`<ErrorResponse><Error><Code>%s</Code><Message>why</Message></Error><RequestId>r</RequestId></ErrorResponse>`,
			`<Error><Code>%s</Code><Message>why</Message><RequestId>r</RequestId></Error>`,
			`{"__type":"com.amazonaws.ssm#%s","Message":"why"}`,
		} {
			e := classify(&http.Response{StatusCode: tt.status, Header: http.Header{"X-Amzn-Requestid": {"r"}}}, fmt.Appendf(nil, form, tt.code))
			assert.Equal(t, tt.want, e.Code, tt.code)
			assert.Equal(t, []string{tt.code + ": why", "r", tt.code}, []string{e.Message, e.RequestID, awsCode(e)})
		}
	}
}

func TestAReplyThatIsNotAWSsIsNoEmptyList(t *testing.T) {
	for name, body := range map[string]string{
		"empty":            "",
		"a proxy's page":   "<html><body>Sign in</body></html>",
		"another action's": "<DescribeVpcsResponse></DescribeVpcsResponse>",
		"cut short":        "<DescribeInstancesResponse><reservationSet>",
	} {
		t.Run(name, func(t *testing.T) {
			onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
				s.restart(func(c *Config, _ *provider.Options) { c.Transport = replying(http.StatusOK, body) })
				assert.ErrorIs(t, errorOf(s.Instances.List(t.Context(), provider.NoWait())), provider.ErrUnavailable)
				assert.ErrorIs(t, errorOf(s.NodeGroups.List(t.Context(), provider.NoWait())), provider.ErrUnavailable)
				assert.ErrorIs(t, errorOf(s.NodeGroups.Get(t.Context(), "web", provider.NoWait())), provider.ErrUnavailable)
				assert.ErrorIs(t, errorOf(s.LoadBalancers.List(t.Context(), provider.NoWait())), provider.ErrUnavailable)
			})
		})
	}
}

func replying(status int, body string) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: req}, nil
	})
}

func TestTheSDKDoesNotRetry(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		s.restart(func(c *Config, _ *provider.Options) { c.AWS.RetryMaxAttempts = 5 })
		s.cloud.Fail("DescribeInstances", 10, awstest.Error{Status: 503, Code: "RequestLimitExceeded"})
		sent := s.requests(func() {
			assert.ErrorIs(t, errorOf(s.Instances.List(t.Context(), provider.NoWait())), provider.ErrThrottled)
		})
		assert.Len(t, sent, 1)
	})
}

func TestAMissingBucketIsNotAnEmptyOne(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		s.restart(func(c *Config, _ *provider.Options) { c.Bucket = "missing" })
		requireRefused(t, errorOf(s.NodeGroups.Get(t.Context(), "web")), provider.ErrInvalid, "Bucket")
		requireRefused(t, errorOf(s.NodeGroups.List(t.Context())), provider.ErrInvalid, "Bucket")
	})
}

func TestNew(t *testing.T) {
	cloud := awstest.New(awstest.Config{})
	for field, edit := range map[string]func(*Config){
		"Region":          func(c *Config) { c.Region = "example.com/" },
		"Bucket":          func(c *Config) { c.Bucket = "s3://records" },
		"Endpoint":        func(c *Config) { c.Endpoint = "localhost:5000" },
		"LaunchRate":      func(c *Config) { c.LaunchRate = -1 },
		"AWS.Credentials": func(c *Config) { c.AWS.Credentials = nil },
	} {
		config := configFor(cloud)
		edit(&config)
		requireRefused(t, errorOf(New(t.Context(), config)), provider.ErrInvalid, field)
	}

	bare := must(New(t.Context(), Config{AWS: cloud.AWSConfig()}))(t)
	assert.Equal(t, awstest.Account, provider.TraitsOf(bare.Instances()).Project)
	assert.Nil(t, bare.Capabilities().NodeGroups, "without a bucket")

	keyless := Config{AWS: cloud.AWSConfig()}
	keyless.AWS.Credentials = sdk.CredentialsProviderFunc(func(context.Context) (sdk.Credentials, error) {
		return sdk.Credentials{}, errors.New("none found")
	})
	assert.ErrorIs(t, errorOf(New(t.Context(), keyless)), provider.ErrUnauthenticated)
}

func TestNewReadsTheEnvironment(t *testing.T) {
	for name, value := range dummyEnvironment(t, awstest.Endpoint, awstest.AccessKeyID, awstest.SecretAccessKey) {
		t.Setenv(name, value)
	}
	p := must(New(t.Context(), Config{Bucket: awstest.Bucket, Transport: awstest.New(awstest.Config{})}))(t)
	client := must(provider.NewClient(p, provider.Options{Owner: owner}))(t)
	require.Empty(t, must(client.NodeGroups.List(t.Context()))(t))
}

// dummyEnvironment leaves the SDK no way to a real account, or to the metadata service.
func dummyEnvironment(t *testing.T, endpoint, key, secret string) map[string]string {
	none := t.TempDir() + "/none"
	return map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": awstest.Region, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret,
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
	}
}
