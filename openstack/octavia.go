package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/provider"
)

// provisioning is Octavia's provisioning status.
type provisioning string

const (
	active        provisioning = "ACTIVE"
	errored       provisioning = "ERROR"
	pendingUpdate provisioning = "PENDING_UPDATE"
	pendingDelete provisioning = "PENDING_DELETE"
	deleted       provisioning = "DELETED"
)

func (p provisioning) pending() bool { return strings.HasPrefix(string(p), "PENDING_") }

// operating is Octavia's operating status. For a member it is the result of the health check.
type operating string

const (
	online  operating = "ONLINE"
	failing operating = "ERROR"
)

// part holds the fields that a load balancer shares with its listeners, pools, monitors and members.
type part struct {
	entity
	Status    provisioning `json:"provisioning_status"`
	Operating operating    `json:"operating_status"`
	Enabled   bool         `json:"admin_state_up"`
	Tags      tags         `json:"tags"`
	CreatedAt timestamp    `json:"created_at"`
	UpdatedAt timestamp    `json:"updated_at"`
}

type balancer struct {
	part
	Description string       `json:"description"`
	Provider    string       `json:"provider"`
	FlavorID    string       `json:"flavor_id"`
	Zone        string       `json:"availability_zone"`
	VIP         netip.Addr   `json:"vip_address"`
	PortID      string       `json:"vip_port_id"`
	NetworkID   string       `json:"vip_network_id"`
	SubnetID    string       `json:"vip_subnet_id"`
	Listeners   []identified `json:"listeners"`
	Pools       []identified `json:"pools"`
}

// bare reports that the load balancer has no parts, and so cannot be serving.
func (b *balancer) bare() bool { return len(b.Listeners)+len(b.Pools) == 0 }

func (b *balancer) mayHaveFloatingIP() bool {
	return b.VIP.Is4() && !b.Tags.flag(tagInternal) && !b.Tags.flag(tagExternalVIP)
}

type listener struct {
	part
	limits
	Protocol     string       `json:"protocol"`
	Port         int          `json:"protocol_port"`
	PoolID       string       `json:"default_pool_id"`
	AllowedCIDRs []string     `json:"allowed_cidrs"`
	Balancers    []identified `json:"loadbalancers"`
}

// transport is the layer-4 protocol. An adopted load balancer may have HTTP listeners, which hold a TCP port.
func (l *listener) transport() provider.Protocol {
	if l.Protocol == "UDP" || l.Protocol == "SCTP" {
		return provider.Protocol(l.Protocol)
	}
	return provider.TCP
}

type pool struct {
	part
	Protocol    string                 `json:"protocol"`
	Algorithm   Algorithm              `json:"lb_algorithm"`
	Persistence *struct{ Type string } `json:"session_persistence"`
	MonitorID   string                 `json:"healthmonitor_id"`
	MemberIDs   []identified           `json:"members"`
	Listeners   []identified           `json:"listeners"`
	Balancers   []identified           `json:"loadbalancers"`

	monitor *monitor
	members []member
}

func (p *pool) affinity() provider.SessionAffinity {
	if p.Persistence != nil && p.Persistence.Type == "SOURCE_IP" {
		return provider.SessionAffinityClientIP
	}
	return provider.SessionAffinityNone
}

// The protocols of pools that speak the PROXY protocol to their members.
const (
	proxyV1 = "PROXY"
	proxyV2 = "PROXYV2"
)

func (p *pool) proxyProtocol() provider.ProxyProtocol {
	switch p.Protocol {
	case proxyV1:
		return provider.ProxyProtocolV1
	case proxyV2:
		return provider.ProxyProtocolV2
	}
	return ""
}

// ports are where a pool's members are served and probed. check is zero if it is the same as backend.
type ports struct{ backend, check int }

// ports returns those in the pool's tags, or for an adopted pool those of its first member, or else usual.
func (p *pool) ports(usual int) ports {
	if backend, err := strconv.Atoi(p.Tags.value(tagBackendPort)); err == nil {
		check, _ := strconv.Atoi(p.Tags.value(tagCheckPort))
		return ports{backend, check}
	}
	if len(p.members) > 0 {
		return ports{p.members[0].Port, p.members[0].CheckPort}
	}
	return ports{backend: usual}
}

func (p ports) tag(t tags) tags {
	return t.with(tagBackendPort, strconv.Itoa(p.backend)).with(tagCheckPort, strings.TrimPrefix(strconv.Itoa(p.check), "0"))
}

type monitor struct {
	part
	Type    string `json:"type"`
	Delay   int    `json:"delay"`
	Timeout int    `json:"timeout"`
	Rise    int    `json:"max_retries"`
	Fall    int    `json:"max_retries_down"`
	Path    string `json:"url_path"`
}

type member struct {
	part
	Address   netip.Addr `json:"address"`
	Port      int        `json:"protocol_port"`
	CheckPort int        `json:"monitor_port"`
	Weight    int        `json:"weight"`
	Backup    bool       `json:"backup"`
	SubnetID  string     `json:"subnet_id"`
}

// graph is a load balancer's parts. It is never changed once it has been read.
type graph struct {
	listeners []listener
	pools     []pool
	// floating is the address that is attached to the VIP, if one was looked for.
	floating *floatingIP
}

// clone returns a copy whose listeners and pools can be changed.
func (g *graph) clone() *graph {
	return &graph{slices.Clone(g.listeners), slices.Clone(g.pools), g.floating}
}

func (g *graph) pool(id string) *pool {
	if i := slices.IndexFunc(g.pools, func(p pool) bool { return p.ID == id }); i >= 0 {
		return &g.pools[i]
	}
	return nil
}

// members returns those of every pool.
func (g *graph) members() (all []member) {
	for _, p := range g.pools {
		all = append(all, p.members...)
	}
	return all
}

func (g *graph) listener(protocol provider.Protocol, port int) *listener {
	if i := slices.IndexFunc(g.listeners, func(l listener) bool { return l.transport() == protocol && l.Port == port }); i >= 0 {
		return &g.listeners[i]
	}
	return nil
}

func (s *session) listBalancers(ctx context.Context, filter url.Values, keep func(*balancer) bool) ([]balancer, error) {
	found, err := list(ctx, s.octavia, "lbaas/loadbalancers", "loadbalancers", s.inProject(filter), func(b *balancer) bool {
		return b.Status != deleted && keep(b)
	})
	// Of twins, one that has been built on comes before an empty one, and otherwise the oldest is first.
	slices.SortFunc(found, func(a, b balancer) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), trueFirst(a.Status != pendingDelete, b.Status != pendingDelete),
			trueFirst(!a.bare(), !b.bare()), a.CreatedAt.Compare(b.CreatedAt.Time), strings.Compare(a.ID, b.ID))
	})
	return found, err
}

// readGraph reads a load balancer's parts: a request for each kind that it has, and one for each
// pool that has members. backendsOnly leaves out the monitors and the floating IP.
func (s *session) readGraph(ctx context.Context, b *balancer, backendsOnly bool) (*graph, error) {
	var (
		g     graph
		reads errgroup.Group
		self  = identified{b.ID}
	)
	if len(b.Listeners) > 0 {
		reads.Go(func() (err error) {
			g.listeners, err = list(ctx, s.octavia, "lbaas/listeners", "listeners", url.Values{"load_balancer_id": {b.ID}}, func(l *listener) bool {
				return l.Status != deleted && slices.Contains(l.Balancers, self)
			})
			slices.SortFunc(g.listeners, compareListeners)
			return err
		})
	}
	if len(b.Pools) > 0 {
		reads.Go(func() (err error) {
			g.pools, err = s.readPools(ctx, self, backendsOnly)
			return err
		})
	}
	if !backendsOnly {
		reads.Go(func() (err error) {
			g.floating, err = s.floatingIPOf(ctx, b)
			return err
		})
	}
	return &g, reads.Wait()
}

// floatingIPOf returns the one on a load balancer's VIP, or nil.
func (s *session) floatingIPOf(ctx context.Context, b *balancer) (*floatingIP, error) {
	if !b.mayHaveFloatingIP() {
		return nil, nil
	}
	found, err := s.listFloatingIPs(ctx, url.Values{"port_id": {b.PortID}}, func(f *floatingIP) bool { return f.PortID == b.PortID })
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], err
}

func (s *session) listPools(ctx context.Context, b identified) ([]pool, error) {
	return list(ctx, s.octavia, "lbaas/pools", "pools", url.Values{"loadbalancer_id": {b.ID}}, func(p *pool) bool {
		return p.Status != deleted && slices.Contains(p.Balancers, b)
	})
}

func (s *session) readPools(ctx context.Context, b identified, backendsOnly bool) ([]pool, error) {
	pools, err := s.listPools(ctx, b)
	if err != nil {
		return nil, err
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	if !backendsOnly && slices.ContainsFunc(pools, func(p pool) bool { return p.MonitorID != "" }) {
		reads.Go(func() error { return s.readMonitors(ctx, b, pools) })
	}
	for i := range pools {
		if p := &pools[i]; len(p.MemberIDs) > 0 {
			reads.Go(func() (err error) {
				p.members, err = list(ctx, s.octavia, route("lbaas/pools", p.ID, "members"), "members", nil, func(m *member) bool { return m.Status != deleted })
				slices.SortFunc(p.members, compareMembers)
				return err
			})
		}
	}
	return pools, reads.Wait()
}

func compareListeners(a, b listener) int {
	return cmp.Or(a.Port-b.Port, cmp.Compare(a.transport(), b.transport()), strings.Compare(a.Name, b.Name))
}

func compareMembers(a, b member) int { return cmp.Or(a.Address.Compare(b.Address), a.Port-b.Port) }

func (s *session) readMonitors(ctx context.Context, b identified, pools []pool) error {
	tagged, err := list[monitor](ctx, s.octavia, "lbaas/healthmonitors", "healthmonitors", url.Values{"tags": {tagLoadBalancer + b.ID}}, nil)
	if err != nil {
		return err
	}
	for i := range pools {
		p := &pools[i]
		if found := slices.IndexFunc(tagged, func(m monitor) bool { return m.ID == p.MonitorID }); found >= 0 {
			p.monitor = &tagged[found]
		} else if p.MonitorID != "" {
			// Someone else made it, so it lacks the tag.
			m, err := get[monitor](ctx, s.octavia, "lbaas/healthmonitors", p.MonitorID, "healthmonitor")
			if err == nil {
				p.monitor = &m
			} else if !errors.Is(err, provider.ErrNotFound) {
				return err
			}
		}
	}
	return nil
}

// partKind is Octavia's word for a kind of part, as in its paths and bodies.
type partKind string

const (
	kindBalancer partKind = "loadbalancer"
	kindListener partKind = "listener"
	kindPool     partKind = "pool"
	kindMonitor  partKind = "healthmonitor"
	kindMember   partKind = "member"
)

type foundPart struct {
	kind partKind
	*part
}

// find returns the first part whose status matches, or nil.
func (g *graph) find(matches func(provisioning) bool) *foundPart {
	for i := range g.pools {
		p := &g.pools[i]
		if matches(p.Status) {
			return &foundPart{kindPool, &p.part}
		}
		if p.monitor != nil && matches(p.monitor.Status) {
			return &foundPart{kindMonitor, &p.monitor.part}
		}
		if m := slices.IndexFunc(p.members, func(m member) bool { return matches(m.Status) }); m >= 0 {
			return &foundPart{kindMember, &p.members[m].part}
		}
	}
	if l := slices.IndexFunc(g.listeners, func(l listener) bool { return matches(l.Status) }); l >= 0 {
		return &foundPart{kindListener, &g.listeners[l].part}
	}
	return nil
}
