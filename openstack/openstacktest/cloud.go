// Package openstacktest emulates an OpenStack cloud over HTTP: Keystone v3, Nova, Neutron, Octavia, Glance and Cinder.
//
// It answers as OpenStack Zed does, awkward cases included: names repeat, Nova ignores filters that it does not know,
// Octavia's next-page links drop the filters, and a load balancer takes one change at a time.
//
// A [Cloud] is an [http.RoundTripper] and an [http.Handler]. It starts no goroutine or timer, and moves its resources
// on by reading the clock at each call, so it works inside [testing/synctest] as well as behind [net/http/httptest].
//
// # What a new cloud holds
//
//   - The region RegionOne, with the zones az1 and az2.
//   - The image tiny, and the flavors small, medium and unschedulable, which fits no host.
//   - The load balancer flavor large, and Octavia's zone lb-az1.
//   - The volume types __DEFAULT__, ssd and unschedulable, which no backend takes.
//   - The external network public (198.18.0.0/20).
//   - The projects [Demo] and [Tiny]. Each has the key pair ops, the security group default, a router to public, and
//     the networks private (10.0.0.0/20), secondary (10.1.0.0/16) and dualstack (10.2.0.0/20, fd00:2::/64). The IPv4
//     subnet of network N is N-subnet; the IPv6 one is dualstack-subnet-v6.
//
// # How far to trust it
//
// One table of behaviours runs both here and on real Zed services with the amphora provider. What those cannot show
// follows OpenStack's documentation alone: most of [OVN], hidden cells and the states that
// [Cloud]'s methods force. Requests are served one at a time, so races inside a service do not happen: two patches of an image cannot
// both win, and Octavia never deadlocks. A [Fault] can stand in for such an answer.
package openstacktest

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/google/uuid"
)

// Config shapes a [Cloud]. The zero value gives OpenStack's defaults.
type Config struct {
	// PageSize caps every page of every list. Unset, Nova and Octavia give 1,000 items, Glance 25 and Neutron all.
	PageSize int
	// Quotas overrides limits of the project [Demo], which starts with 2,000 servers, 20,000 cores, 4,096,000 MiB of
	// RAM, 200 load balancers and 4,000 of each Neutron resource. A negative value lifts the limit.
	Quotas map[Kind]int
	// Delays says how long changes take.
	Delays Delays
	// TokenLifetime defaults to an hour.
	TokenLifetime time.Duration
	// MaxMicroversion is the N of Nova's highest microversion, 2.N. It defaults to 93.
	MaxMicroversion int
	// NoOctavia leaves the load-balancer service out.
	NoOctavia bool
	// NoCinder leaves the volume service out of the catalog. Nova still reaches it, to make boot volumes.
	NoCinder bool
	// VolumeTypes names more of them.
	VolumeTypes []string
	// LBProvider serves the load balancers that name no provider. It defaults to [Amphora].
	LBProvider LBProvider
}

// Delays are the times that asynchronous changes take. An unset one has the default given beside it.
type Delays struct {
	ServerBuild  time.Duration // 3s; the first third is spent being scheduled
	ServerPower  time.Duration // 1s
	ServerDelete time.Duration // 1s; in the last quarter the server shows as DELETED
	VolumeCreate time.Duration // 1s
	VolumeDelete time.Duration // 500ms
	LBCreate     time.Duration // 7s
	LBChange     time.Duration // 1s; any later change, deletion included
}

// Cloud is one emulated OpenStack cloud. It is safe for concurrent use.
type Cloud struct {
	config Config
	routes map[Service][]route
	faults faultSet

	mu       sync.Mutex
	now      time.Time
	events   []event // by due time
	random   *rand.Rand
	sequence int
	log      []Request

	projects []*project
	tokens   map[string]*token
	tables   map[Kind]*table

	flavors     []flavor
	volumeTypes []string
	zones       []*zone
	servers     []*server // oldest first, deleted ones included
	listing     []*server // the same, in listOrder
	serversByID map[string]*server

	addressPools   map[string]*addressPool // by subnet ID
	floatingByPort map[string]*record
	portsByDevice  map[string][]*record
	usedImageIDs   map[string]bool

	// silentSince holds when each backend stopped answering health checks, by address.
	silentSince map[string]time.Time

	novaMissesFloatingIPs bool

	failNext map[Kind]int
	holdNext map[Kind][]*hold
}

// New returns a cloud with the fixtures that the package comment lists. IDs look random, but are the same on every run.
func New(config Config) *Cloud {
	d := &config.Delays
	d.ServerBuild = cmp.Or(d.ServerBuild, 3*time.Second)
	d.ServerPower = cmp.Or(d.ServerPower, time.Second)
	d.ServerDelete = cmp.Or(d.ServerDelete, time.Second)
	d.VolumeCreate = cmp.Or(d.VolumeCreate, time.Second)
	d.VolumeDelete = cmp.Or(d.VolumeDelete, 500*time.Millisecond)
	d.LBCreate = cmp.Or(d.LBCreate, 7*time.Second)
	d.LBChange = cmp.Or(d.LBChange, time.Second)
	config.TokenLifetime = cmp.Or(config.TokenLifetime, time.Hour)
	config.MaxMicroversion = cmp.Or(config.MaxMicroversion, 93)
	config.LBProvider = cmp.Or(config.LBProvider, Amphora)

	c := &Cloud{
		config:         config,
		now:            time.Now(),
		random:         rand.New(rand.NewPCG(1, 2)), //nolint:gosec // Repeatable IDs make failures repeatable.
		tokens:         map[string]*token{},
		tables:         map[Kind]*table{},
		serversByID:    map[string]*server{},
		addressPools:   map[string]*addressPool{},
		floatingByPort: map[string]*record{},
		portsByDevice:  map[string][]*record{},
		usedImageIDs:   map[string]bool{},
		silentSince:    map[string]time.Time{},
		failNext:       map[Kind]int{},
		holdNext:       map[Kind][]*hold{},
	}
	c.routes = map[Service][]route{
		Keystone: c.keystoneRoutes(),
		Nova:     c.novaRoutes(),
		Neutron:  c.neutronRoutes(),
		Glance:   c.glanceRoutes(),
	}
	if !config.NoOctavia {
		c.routes[Octavia] = c.octaviaRoutes()
	}
	if !config.NoCinder {
		c.routes[Cinder] = c.cinderRoutes()
	}
	c.seed()
	return c
}

// An event is the second half of an asynchronous change.
type event struct {
	due time.Time
	run func()
}

// after arranges for run to happen once the delay has passed.
func (c *Cloud) after(delay time.Duration, run func()) {
	due := c.now.Add(delay)
	i := sort.Search(len(c.events), func(i int) bool { return c.events[i].due.After(due) })
	c.events = slices.Insert(c.events, i, event{due, run})
}

// lock takes the cloud's lock and plays the events that have come due, each at its own time.
func (c *Cloud) lock() {
	c.mu.Lock()
	now := time.Now()
	for len(c.events) > 0 && !c.events[0].due.After(now) {
		next := c.events[0]
		c.events = c.events[1:]
		c.now = next.due
		next.run()
	}
	c.now = now
}

func (c *Cloud) unlock() { c.mu.Unlock() }

// newID returns a version 4 UUID. As on a real cloud, the order of IDs says nothing about age.
func (c *Cloud) newID() string {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], c.random.Uint64())
	binary.BigEndian.PutUint64(id[8:], c.random.Uint64())
	id[6] = id[6]&0x0f | 0x40
	id[8] = id[8]&0x3f | 0x80
	return id.String()
}

// newHexID returns an ID in Keystone's spelling.
func (c *Cloud) newHexID() string {
	id := uuid.MustParse(c.newID())
	return hex.EncodeToString(id[:])
}

// stamp formats a time as the services do: to the second, so resources created together often have the same one.
func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
