package aws

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/muster/muster/provider"
)

const (
	ec2PageSize = 1000
	elbPageSize = 400
	// maxFilterValues is below the 200 that EC2 takes in one request.
	maxFilterValues = 150
	// parallelReads is how many reads of one kind are made at once.
	parallelReads = 8
)

// clients are the SDK's, with their retries off. Each of their errors holds a [*provider.Error].
type clients struct {
	ec2 *ec2.Client
	elb *elb.Client
	s3  *s3.Client
	ssm *ssm.Client
	sts *sts.Client
}

func newClients(settings sdk.Config, base http.RoundTripper) clients {
	if base == nil {
		base = sdkTransport(settings.HTTPClient)
	}
	// The credential providers have their own copy of the settings, so they keep their retries.
	settings.HTTPClient = httpClient{&provider.Transport{Base: base, Classify: classify, IsRead: isRead, Target: actionOf}}
	settings.Retryer = func() sdk.Retryer { return sdk.NopRetryer{} }
	settings.RetryMaxAttempts = 0
	settings.Credentials = credentials{settings.Credentials}
	settings.APIOptions = append(slices.Clip(settings.APIOptions), addErrorCodes)
	return clients{
		ec2: ec2.NewFromConfig(settings),
		elb: elb.NewFromConfig(settings),
		ssm: ssm.NewFromConfig(settings),
		sts: sts.NewFromConfig(settings),
		s3: s3.NewFromConfig(settings, func(o *s3.Options) {
			o.UsePathStyle = o.BaseEndpoint != nil
			o.DisableLogOutputChecksumValidationSkipped = true
		}),
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func sdkTransport(client sdk.HTTPClient) http.RoundTripper {
	if client == nil {
		client = awshttp.NewBuildableClient()
	}
	return roundTripper(client.Do)
}

// actionOf returns the name of the API call that a request makes, such as "RunInstances".
func actionOf(req *http.Request) string { return middleware.GetOperationName(req.Context()) }

func isRead(req *http.Request) bool {
	action := actionOf(req)
	return strings.HasPrefix(action, "Describe") || strings.HasPrefix(action, "Get")
}

// httpClient gives the SDK only the successful replies that come from the service
// that was asked. The SDK would decode any other 200 as an empty list.
type httpClient struct{ transport *provider.Transport }

func (c httpClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	switch action := actionOf(req); {
	case err != nil:
		return nil, err
	case resp.StatusCode >= http.StatusMultipleChoices:
		return nil, classify(resp, body)
	case !answers(action, resp, body):
		return nil, provider.Errorf(provider.ErrUnavailable, "the reply to %s is not AWS's", action)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// answers reports whether a successful reply has the form that the action's must.
func answers(action string, resp *http.Response, body []byte) bool {
	switch action {
	case "GetObject", "PutObject":
		return resp.Header.Get("ETag") != ""
	case "DeleteObject":
		return resp.StatusCode == http.StatusNoContent
	case "ListObjectsV2":
		return rootElement(body) == "ListBucketResult"
	case "GetParameter":
		return bytes.Contains(body, []byte(`"Parameter"`))
	}
	return rootElement(body) == action+"Response"
}

// rootElement returns the name of an XML document's root, or "" if the document is cut short.
func rootElement(body []byte) string {
	decoder := xml.NewDecoder(bytes.NewReader(body))
	for {
		token, err := decoder.RawToken()
		if err != nil {
			return ""
		}
		root, ok := token.(xml.StartElement)
		if !ok {
			continue
		}
		rest := bytes.TrimSpace(body[decoder.InputOffset():])
		if !bytes.HasSuffix(rest, []byte("</"+root.Name.Local+">")) {
			return ""
		}
		return root.Name.Local
	}
}

// addErrorCodes strips the SDK's wrapping from a classified error. A reply that
// cannot be decoded counts as no reply, since a write may have been made.
func addErrorCodes(stack *middleware.Stack) error {
	handle := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleInitialize(ctx, in)
		if classified, ok := errors.AsType[*provider.Error](err); ok {
			err = classified
		} else if _, ok := errors.AsType[*smithy.DeserializationError](err); ok {
			err = &provider.Error{Code: provider.ErrUnavailable, Message: "AWS's reply cannot be decoded", Err: err}
		}
		return out, metadata, err
	}
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("MusterErrorCodes", handle), middleware.Before)
}

// credentials gives a code to the failure to find any.
type credentials struct{ sdk.CredentialsProvider }

func (c credentials) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	found, err := c.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		return found, &provider.Error{Code: provider.ErrUnauthenticated, Message: "no AWS credentials: " + err.Error(), Err: err}
	}
	return found, err
}

// paginator is any of the SDK's.
type paginator[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (Page, error)
}

// maxPages ends a list whose pages never do.
const maxPages = 10000

// collect returns the items of every page. An empty page does not end a list.
func collect[Page, Options, Item any](ctx context.Context, pages paginator[Page, Options], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for n := 0; pages.HasMorePages(); n++ {
		if n == maxPages {
			return nil, provider.Errorf(provider.ErrFailed, "a list has more than %d pages", maxPages)
		}
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}

// filter matches any of the values exactly: EC2's wildcards in them are escaped.
func filter(name string, values ...string) ec2types.Filter {
	f := ec2types.Filter{Name: &name}
	for _, value := range values {
		f.Values = append(f.Values, wildcards.Replace(value))
	}
	return f
}

var wildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

func (c clients) describeInstances(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(c.ec2, &ec2.DescribeInstancesInput{Filters: filters, MaxResults: sdk.Int32(ec2PageSize)})
	return collect(ctx, pages, instancesOf)
}

func instancesOf(page *ec2.DescribeInstancesOutput) (found []ec2types.Instance) {
	for _, reservation := range page.Reservations {
		found = append(found, reservation.Instances...)
	}
	return found
}

func (c clients) describeSecurityGroups(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.SecurityGroup, error) {
	pages := ec2.NewDescribeSecurityGroupsPaginator(c.ec2, &ec2.DescribeSecurityGroupsInput{Filters: filters, MaxResults: sdk.Int32(ec2PageSize)})
	return collect(ctx, pages, func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
}

func (c clients) describeInterfaces(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.NetworkInterface, error) {
	pages := ec2.NewDescribeNetworkInterfacesPaginator(c.ec2, &ec2.DescribeNetworkInterfacesInput{Filters: filters, MaxResults: sdk.Int32(ec2PageSize)})
	return collect(ctx, pages, func(page *ec2.DescribeNetworkInterfacesOutput) []ec2types.NetworkInterface {
		return page.NetworkInterfaces
	})
}

// optional returns nil for "", which leaves a parameter out of a request.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// errorOf drops the reply of a call.
func errorOf[T any](_ T, err error) error { return err }
