// Package awstest emulates the parts of EC2, Elastic Load Balancing, S3, SSM and STS
// that package aws uses. It speaks their wire protocols in process, and starts no
// goroutine, so it works through the real SDK inside a [testing/synctest] bubble.
//
// It has the habits that make AWS hard: reads that lag, client tokens that get spent,
// stockouts with status 500, launches that die while pending, terminated instances
// and network interfaces that linger, empty pages, and a limit on launches. It does
// not check signatures or IAM policies, and carries no traffic.
package awstest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/time/rate"
)

// The emulated account.
const (
	Account = "123456789012"
	Region  = "us-east-1"
	// Bucket is its one S3 bucket.
	Bucket = "muster-records"
	// Endpoint is a name that never resolves, so a request cannot leave the process by mistake.
	Endpoint = "http://aws.invalid"

	AccessKeyID     = "AKIDAWSTEST"
	SecretAccessKey = "awstest-secret-access-key"
)

// Config adjusts a Cloud. The zero value is ready to use.
type Config struct {
	Delays Delays
	// PageSize, if set, is the most items in a page. Each list then also begins with an empty page.
	PageSize int
	// NoLaunchLimit lifts the limit of 5 launches at once and then 2 a second.
	NoLaunchLimit bool
}

// Delays say how long things take. Zero means the default, so use a nanosecond for no time.
type Delays struct {
	// Boot is how long an instance is pending, and Shutdown how long it takes to stop or terminate. The defaults are 10 and 20 seconds.
	Boot, Shutdown time.Duration
	// Provision is how long a load balancer takes to become active. The default is 2 minutes.
	Provision time.Duration
	// Release is how long a deleted load balancer's interfaces linger. The default is 90 seconds.
	// Its target groups are in use for a tenth of that.
	Release time.Duration
	// FirstCheck is how long a new target's health is "initial". The default is 20 seconds.
	FirstCheck time.Duration
	// ReadLag is how long reads deny a new instance. For as long again it has no tags,
	// unless the request filters by one. The default is no lag.
	ReadLag time.Duration
	// GroupLag is how long lists lack a new security group. The default is no lag.
	GroupLag time.Duration
}

// Cloud is one region of one account. It is safe for concurrent use.
type Cloud struct {
	config Config

	mu sync.Mutex
	// now is the time of the request or the event that is being handled.
	now    time.Time
	events []event
	serial int

	requests []string
	faults   []fault
	launches *rate.Limiter

	catalog
	instances   []*instance
	tokens      map[zonalToken]launched
	volumes     []*volume
	interfaces  []*networkInterface
	groups      []*securityGroup
	balancers   []*balancer
	pools       []*targetGroup
	objects     map[string]object
	shortages   []*SellOut
	quota       int
	hiddenZones map[string]bool
}

// event is something that the cloud will do by itself.
type event struct {
	at time.Time
	do func()
}

// New returns a cloud that holds only its catalog: see [Image] and the constants near it.
func New(config Config) *Cloud {
	d := &config.Delays
	d.Boot = cmp.Or(d.Boot, 10*time.Second)
	d.Shutdown = cmp.Or(d.Shutdown, 20*time.Second)
	d.Provision = cmp.Or(d.Provision, 2*time.Minute)
	d.Release = cmp.Or(d.Release, 90*time.Second)
	d.FirstCheck = cmp.Or(d.FirstCheck, 20*time.Second)
	c := &Cloud{
		config: config, launches: rate.NewLimiter(2, 5), quota: -1,
		tokens: map[zonalToken]launched{}, objects: map[string]object{}, hiddenZones: map[string]bool{},
	}
	if config.NoLaunchLimit {
		c.launches.SetLimit(rate.Inf)
	}
	c.seed()
	return c
}

// AWSConfig returns the SDK's configuration for reaching the cloud in process.
func (c *Cloud) AWSConfig() *aws.Config {
	return &aws.Config{
		Region: Region, BaseEndpoint: new(Endpoint), HTTPClient: &http.Client{Transport: c},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: AccessKeyID, SecretAccessKey: SecretAccessKey}, nil
		}),
	}
}

// lock takes the mutex, and lets all that was due by now happen. It returns the function that unlocks.
func (c *Cloud) lock() func() {
	c.mu.Lock()
	now := time.Now().UTC()
	for len(c.events) > 0 && !c.events[0].at.After(now) {
		next := c.events[0]
		c.events = c.events[1:]
		c.now = next.at
		next.do()
	}
	c.now = now
	return c.mu.Unlock
}

func (c *Cloud) after(delay time.Duration, do func()) {
	at := c.now.Add(delay)
	i := sort.Search(len(c.events), func(i int) bool { return c.events[i].at.After(at) })
	c.events = slices.Insert(c.events, i, event{at, do})
}

// newHex returns so many digits, which look random and are the same in every run.
func (c *Cloud) newHex(digits int) string {
	c.serial++
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, c.serial)))[:digits]
}

func (c *Cloud) newID(prefix string) string { return prefix + "-0" + c.newHex(16) }

// newIP returns an address in the /8 that begins with first.
func (c *Cloud) newIP(first int) string {
	c.serial++
	return fmt.Sprintf("%d.%d.%d.%d", first, byte(c.serial>>16), byte(c.serial>>8), byte(c.serial))
}

// find returns the first item that matches, or nil.
func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

func remove[T any](items *[]*T, item *T) {
	*items = slices.DeleteFunc(*items, func(other *T) bool { return other == item })
}
