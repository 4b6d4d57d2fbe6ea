package aws

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"regexp"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/time/rate"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	// EC2 allows an account a burst of 5 launches in each region, and then 2 a second.
	defaultLaunchRate = 2
	launchBurst       = 5
	// readLag is how long EC2 may deny an instance that it has launched.
	readLag = 5 * time.Minute
	// deadListedFor is above the hour or so for which EC2 lists a terminated instance.
	deadListedFor = 3 * time.Hour
)

var (
	regionPattern = regexp.MustCompile(`^[a-z]+(-[a-z0-9]+)+$`)
	bucketPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]{1,61}[a-z0-9]$`)
)

// Config says which account and region to use. The zero value finds them as the
// AWS CLI would, and gives a provider without node groups.
type Config struct {
	// Region overrides that of the environment or of AWS.
	Region string
	// Bucket is an existing S3 bucket in the region. It keeps the records of node groups, under "muster/".
	Bucket string
	// Store keeps them in place of a bucket.
	Store groups.Store

	// AWS takes the place of the SDK's default configuration and its chain of
	// credentials. Its retryer and its rate limits do not apply: see [provider.Options].
	AWS *sdk.Config
	// Account is the ID of the account that the credentials are for. Left out, New asks STS.
	Account string
	// Endpoint replaces the URL of every service.
	Endpoint string
	// Transport sends the requests to the services, in place of the SDK's HTTP client.
	Transport http.RoundTripper

	// ImageOwners are the accounts or aliases in which an image is looked for by
	// name. The default is "self" and "amazon".
	ImageOwners []string
	// LaunchRate is how many instances may be launched or started in a second. The default is 2.
	LaunchRate float64
	// BeforeCreate may edit each launch, to set what a spec cannot. It must leave the
	// count, the token and Muster's tags alone, and do the same when a launch is repeated.
	BeforeCreate func(context.Context, *ec2.RunInstancesInput) error
}

// New returns a Provider. It makes one request, to learn the account, unless Config.Account is set.
func New(ctx context.Context, cfg Config) (*Provider, error) {
	settings, err := cfg.sdkConfig(ctx)
	if err != nil {
		return nil, err
	}
	if err := cfg.check(settings); err != nil {
		return nil, err
	}
	api := newClients(settings, cfg.Transport)
	if cfg.Account == "" {
		identity, err := api.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
		if err != nil {
			return nil, provider.AsError(err)
		}
		cfg.Account = sdk.ToString(identity.Account)
	}
	if len(cfg.ImageOwners) == 0 {
		cfg.ImageOwners = []string{"self", "amazon"}
	}
	if cfg.Store == nil && cfg.Bucket != "" {
		cfg.Store = &recordStore{s3: api.s3, bucket: cfg.Bucket}
	}

	p := &Provider{catalog: &catalog{clients: api, region: settings.Region, imageOwners: cfg.ImageOwners}}
	p.instances = &instances{
		catalog: p.catalog, account: cfg.Account, beforeCreate: cfg.BeforeCreate,
		launches:  rate.NewLimiter(rate.Limit(cmp.Or(cfg.LaunchRate, defaultLaunchRate)), launchBurst),
		dismissed: expiring.New[string, struct{}](deadListedFor),
	}
	p.loadBalancers = &loadBalancers{
		catalog:        p.catalog,
		interfaceLocks: expiring.New[string, chan struct{}](time.Hour),
		writtenGroups:  expiring.New[string, []string](30 * time.Second),
	}
	if cfg.Store != nil {
		p.nodeGroups = groups.New(groups.Config{Instances: p.instances, Store: cfg.Store})
	}
	return p, nil
}

func (c Config) sdkConfig(ctx context.Context) (settings sdk.Config, err error) {
	if c.AWS != nil {
		settings = c.AWS.Copy()
	} else {
		settings, err = sdkconfig.LoadDefaultConfig(ctx, sdkconfig.WithRegion(c.Region))
	}
	if err != nil {
		return settings, &provider.Error{Code: provider.ErrInvalid, Message: "AWS's configuration: " + err.Error(), Err: err}
	}
	settings.Region = cmp.Or(c.Region, settings.Region)
	if c.Endpoint != "" {
		settings.BaseEndpoint = &c.Endpoint
		settings.ConfigSources = nil // They may name an endpoint for one service, which would win.
	}
	return settings, nil
}

func (c Config) check(settings sdk.Config) error {
	switch {
	case settings.Region == "":
		return provider.Invalid("Region", "is needed: set it, or AWS_REGION")
	case !regionPattern.MatchString(settings.Region):
		return provider.Invalid("Region", "%q is not a region such as us-east-1", settings.Region)
	case c.Bucket != "" && !bucketPattern.MatchString(c.Bucket):
		return provider.Invalid("Bucket", "%q is not the name of an S3 bucket", c.Bucket)
	case c.Endpoint != "" && !isHTTP(c.Endpoint):
		return provider.Invalid("Endpoint", "must be an http or https URL")
	case c.LaunchRate < 0:
		return provider.Invalid("LaunchRate", "must not be negative")
	case settings.Credentials == nil:
		return provider.Invalid("AWS.Credentials", "are needed")
	}
	return nil
}

func isHTTP(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return false
	}
	return u.Scheme == "http" || u.Scheme == "https"
}
