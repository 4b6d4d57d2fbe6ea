// Package gketest emulates the parts of Compute Engine (compute/v1) and GKE
// (container/v1beta1) that manage machines, groups, node pools and passthrough
// load balancers, for programs that use Google's Go SDK.
//
// A [Cloud] is an [http.RoundTripper] and an [http.Handler]. It starts no
// goroutine and no timer: each request first catches up with [time.Now], so it
// behaves alike in real time and under testing/synctest.
//
// Where Google leaves room, the emulator takes the choice that is hardest on a
// client: a change shows only when its operation is done, a managed group's
// machines come and go after that, and wait returns at once. It follows
// Google's API definitions, documentation and recorded replies, and has never
// been run side by side with the real services.
//
// # What exists at the start
//
//   - Regions us-central1 (zones a, b, c) and us-east1 (b, c, d).
//   - Common e2, n1, n2 and n4 machine types, custom ones, and GPU and TPU types.
//   - Image families debian-11 and debian-12 in project debian-cloud, cos-stable
//     in cos-cloud and ubuntu-2404-lts-amd64 in ubuntu-os-cloud.
//   - Network "default", in auto mode. Custom-mode networks, with subnetworks in
//     us-central1: "private" (private-subnet), "extra" (extra-subnet) and "dual"
//     (dual-internal and dual-external, named for their IPv6 access).
//   - The regional GKE cluster [Cluster] and the zonal [ZonalCluster], on the
//     default network, with no node pools. They offer versions 1.33 to 1.35.
//
// A node pool has one managed group in each zone. No node joins a Kubernetes
// cluster, and GKE's autoscaler, repairs and automatic upgrades do not run.
//
// Reservations, service accounts, keys and resource policies are accepted as
// given. There is no authentication.
package gketest

import (
	"cmp"
	"net/http"
	"net/url"
	"reflect"
	"sync"
	"time"

	"google.golang.org/api/option"
)

// Names of what every Cloud starts with.
const (
	Project       = "demo-project"
	ProjectNumber = "123456789012"
	Region        = "us-central1"
	Zone          = Region + "-a"
	// Cluster is located in Region and spans its three zones.
	Cluster = "demo"
	// ZonalCluster is located in Zone.
	ZonalCluster = "demo-zonal"
)

// Config sets up a Cloud. The zero value is ready to use.
type Config struct {
	// Discovery, if set, is what every request is validated against.
	Discovery *Discovery
	// PageSize is the most items on a page of any list. The default is 500.
	PageSize int
	// RequestsPerMinute, if positive, throttles Compute requests with 403 until
	// the next minute begins.
	RequestsPerMinute int
	// ClusterOperations is how many operations one cluster runs at once before it
	// answers 429. The default is 5.
	ClusterOperations int
	Delays            Delays
}

// Delays says how long things take. A zero field takes its default.
type Delays struct {
	// Operation is the length of a Compute operation that boots or stops no
	// machine. The default is one second.
	Operation time.Duration
	// Boot is how long a machine takes to start. The default is ten seconds.
	Boot time.Duration
	// Shutdown is how long a machine takes to stop. The default is five seconds.
	Shutdown time.Duration
	// PoolOperation is the least length of a GKE operation. The default is
	// thirty seconds.
	PoolOperation time.Duration
}

// Cloud is one emulated project. It is safe for concurrent use.
type Cloud struct {
	config Config
	routes map[string]route

	mu sync.Mutex
	clock
	serial     uint64
	publicIPs  uint32
	tables     map[ref]*table
	users      map[ref]map[ref]bool
	fieldIndex map[reflect.Type]map[string]int
	requestIDs map[string]*resource
	filters    parseCache[filter]
	masks      parseCache[fieldMask]

	subnets  map[ref]*subnet
	vms      map[ref]*vm
	groups   map[ref]*group
	managers map[ref]*manager
	clusters map[string]*cluster
	// clusterOperations are GKE's, oldest first.
	clusterOperations []*clusterOperation

	quotas      map[Quota]int
	capacity    map[capacityKey]int
	placed      map[capacityKey]int
	unreachable map[string]bool
	minute      time.Time
	inMinute    int
	// passesChecks is the function given to SetHealth.
	passesChecks func(Resource) bool

	faults []*armedFault
	log    []Request
}

// New returns a Cloud that holds only what the package comment lists.
func New(config Config) *Cloud {
	config.PageSize = cmp.Or(max(config.PageSize, 0), maxPageSize)
	config.ClusterOperations = cmp.Or(config.ClusterOperations, 5)
	d := &config.Delays
	d.Operation = cmp.Or(max(d.Operation, 0), time.Second)
	d.Boot = cmp.Or(max(d.Boot, 0), 10*time.Second)
	d.Shutdown = cmp.Or(max(d.Shutdown, 0), 5*time.Second)
	d.PoolOperation = cmp.Or(max(d.PoolOperation, 0), 30*time.Second)
	c := &Cloud{
		config:      config,
		clock:       clock{now: time.Now()},
		routes:      map[string]route{},
		tables:      map[ref]*table{},
		users:       map[ref]map[ref]bool{},
		fieldIndex:  map[reflect.Type]map[string]int{},
		requestIDs:  map[string]*resource{},
		subnets:     map[ref]*subnet{},
		vms:         map[ref]*vm{},
		groups:      map[ref]*group{},
		managers:    map[ref]*manager{},
		clusters:    map[string]*cluster{},
		quotas:      map[Quota]int{},
		capacity:    map[capacityKey]int{},
		placed:      map[capacityKey]int{},
		unreachable: map[string]bool{},
	}
	c.routeCompute()
	c.routeContainer()
	c.seedCatalog()
	c.seedNetworks()
	c.seedClusters()
	return c
}

// ClientOptions connects a compute or container service to c in process, with
// no socket and no credentials.
func (c *Cloud) ClientOptions() []option.ClientOption {
	return []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: c})}
}

// OutsideOptions is ClientOptions for changes behind the back of the client
// under test. Its requests are not logged, throttled or failed, and those
// Compute operations that boot or stop no machine are done on return.
func (c *Cloud) OutsideOptions() []option.ClientOption {
	outside := transportFunc(func(r *http.Request) (*http.Response, error) { return c.roundTrip(r, true) })
	return []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: outside})}
}

// RemoteOptions connects a compute or container service to a Cloud that is
// served over HTTP at the given address.
func RemoteOptions(server *url.URL) []option.ClientOption {
	redirect := transportFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.URL.Scheme = server.Scheme
		r.URL.Host = server.Host
		r.Host = ""
		return http.DefaultTransport.RoundTrip(r)
	})
	return []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: redirect})}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// lock locks the cloud and runs the events that have come due. It returns the
// function that unlocks.
func (c *Cloud) lock() func() {
	c.mu.Lock()
	c.advance(time.Now())
	return c.mu.Unlock
}
