package openstack

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// rememberFor is how long a name is taken to mean the same ID: long enough for a plan, the check
// before a group's record is written and the creates that follow to share one look.
const rememberFor = 30 * time.Second

// memo shares lookups, and keeps those that succeed for a short while.
type memo[V any] struct {
	shared retry.Shared[string, V]
	mu     sync.Mutex
	known  map[string]remembered[V]
}

type remembered[V any] struct {
	value V
	at    time.Time
}

func (m *memo[V]) get(ctx context.Context, key string, look func(context.Context) (V, error)) (V, error) {
	m.mu.Lock()
	r, ok := m.known[key]
	m.mu.Unlock()
	if ok && time.Since(r.at) < rememberFor {
		return r.value, nil
	}
	value, err := m.shared.Get(ctx, key, look)
	if err != nil {
		return value, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		m.known = map[string]remembered[V]{}
	}
	maps.DeleteFunc(m.known, func(_ string, r remembered[V]) bool { return time.Since(r.at) >= rememberFor })
	m.known[key] = remembered[V]{value, time.Now()}
	return value, nil
}

func (m *memo[V]) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known = nil
}

// resolver turns the names and IDs in specs into the cloud's objects. Its errors name the field.
type resolver struct {
	*session
	entities memo[entity]
	networks memo[network]
	subnets  memo[subnet]
	lists    memo[[]subnet]
	names    memo[[]string]
}

// forget is called when the cloud refuses what was resolved, which may have been replaced since.
func (r *resolver) forget() {
	r.entities.forget()
	r.networks.forget()
	r.subnets.forget()
	r.lists.forget()
	r.names.forget()
}

// entity is anything of which only the ID and the name matter.
type entity struct {
	identified
	Name string `json:"name"`
}

func (e entity) label() string { return e.Name }

type nameable interface {
	listable
	label() string
}

type network struct {
	entity
	Subnets   []string `json:"subnets"`
	External  bool     `json:"router:external"`
	IsDefault bool     `json:"is_default"`
}

type subnet struct {
	entity
	NetworkID string       `json:"network_id"`
	CIDR      netip.Prefix `json:"cidr"`
}

var uuidPattern = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

// pick returns the item that has ref as its ID, or else the only one that has it as its name.
func pick[T nameable](field, what, ref string, items []T) (found T, err error) {
	var ids []string
	for _, item := range items {
		if item.identity() == ref {
			return item, nil
		}
		if item.label() == ref {
			found, ids = item, append(ids, item.identity())
		}
	}
	slices.Sort(ids)
	switch len(ids) {
	case 0:
		return found, provider.Invalid(field, "there is no %s %q", what, ref)
	case 1:
		return found, nil
	}
	return found, provider.Invalid(field, "the %s name %q is ambiguous, so use one of the IDs %s", what, ref, strings.Join(ids, ", "))
}

// findInNeutron looks ref up as an ID if it can be one, and then as a name within the filter.
func findInNeutron[T nameable](ctx context.Context, s *session, collection, field, what, ref string, filter url.Values) (T, error) {
	var (
		items []T
		err   error
		key   = strings.ReplaceAll(collection, "-", "_")
	)
	if uuidPattern.MatchString(ref) {
		items, err = list(ctx, s.neutron, collection, key, url.Values{"id": {ref}}, func(item *T) bool { return (*item).identity() == ref })
	}
	if len(items) == 0 && err == nil && storableText.MatchString(ref) {
		filter.Set("name", ref)
		items, err = list[T](ctx, s.neutron, collection, key, filter, nil)
	}
	if err != nil {
		return *new(T), err
	}
	return pick(field, what, ref, items)
}

func (r *resolver) flavor(ctx context.Context, ref string) (entity, error) {
	return r.entities.get(ctx, "flavor "+ref, func(ctx context.Context) (entity, error) {
		flavors, err := list[entity](ctx, r.nova, "flavors", "flavors", nil, nil)
		if err != nil {
			return entity{}, err
		}
		return pick("template.machineType", "flavor", ref, flavors)
	})
}

func (r *resolver) image(ctx context.Context, ref string) (entity, error) {
	const field = string(provider.FieldImage)
	type image struct {
		entity
		Status string `json:"status"`
	}
	if ref == "" {
		return entity{}, provider.Invalid(field, "is required on OpenStack")
	}
	return r.entities.get(ctx, "image "+ref, func(ctx context.Context) (entity, error) {
		if uuidPattern.MatchString(ref) {
			// Unlike a list, this finds hidden and community images.
			switch found, err := get[image](ctx, r.glance, "images", ref, ""); {
			case err == nil && found.Status != "active":
				return entity{}, provider.Invalid(field, "the image %s is %s, not active", ref, found.Status)
			case !errors.Is(err, provider.ErrNotFound):
				return found.entity, err
			}
		}
		var (
			images []image
			err    error
		)
		if storableText.MatchString(ref) {
			// Without "eq:", Glance takes what precedes a colon in the name for an operator.
			images, err = list(ctx, r.glance, "images", "images", url.Values{"name": {"eq:" + ref}}, func(i *image) bool { return i.Status == "active" })
		}
		if err != nil {
			return entity{}, err
		}
		found, err := pick(field, "image", ref, images)
		return found.entity, err
	})
}

func (r *resolver) securityGroups(ctx context.Context, refs []string) (ids, names []string, err error) {
	for _, ref := range refs {
		group, err := r.entities.get(ctx, "security group "+ref, func(ctx context.Context) (entity, error) {
			return findInNeutron[entity](ctx, r.session, "security-groups", fieldSecurityGroups, "security group", ref,
				r.inProject(url.Values{"fields": {"id", "name"}}))
		})
		if err != nil {
			return nil, nil, err
		}
		if !slices.Contains(ids, group.ID) {
			ids = append(ids, group.ID)
			names = append(names, group.Name)
		}
	}
	return ids, names, nil
}

func (r *resolver) serverGroup(ctx context.Context, ref string) (entity, error) {
	return r.entities.get(ctx, "server group "+ref, func(ctx context.Context) (entity, error) {
		all, err := list[entity](ctx, r.nova, "os-server-groups", "server_groups", nil, nil)
		if err != nil {
			return entity{}, err
		}
		return pick("template.placement.policy", "server group", ref, all)
	})
}

func (r *resolver) checkKeyPair(ctx context.Context, name string) error {
	_, err := r.entities.get(ctx, "key pair "+name, func(ctx context.Context) (entity, error) {
		pair, err := call[entity](ctx, r.nova, http.MethodGet, route("os-keypairs", name), nil, "keypair")
		if errors.Is(err, provider.ErrNotFound) {
			err = provider.Invalid(fieldKeyPair, "there is no key pair %q", name)
		}
		return pair, err
	})
	return err
}

func (r *resolver) checkZone(ctx context.Context, name string) error {
	zones, err := r.zones(ctx)
	if err != nil || slices.Contains(zones, name) {
		return err
	}
	r.names.forget()
	return provider.Invalid(string(provider.FieldZone), "there is no available zone %q, only %s", name, strings.Join(zones, ", "))
}

func (r *resolver) network(ctx context.Context, field, ref string) (network, error) {
	return r.networks.get(ctx, "network "+ref, func(ctx context.Context) (network, error) {
		return findInNeutron[network](ctx, r.session, "networks", field, "network", ref, url.Values{})
	})
}

// soleNetwork returns the only internal network, or the only or default external one.
func (r *resolver) soleNetwork(ctx context.Context, field string, external bool) (network, error) {
	what := "internal"
	filter := url.Values{"router:external": {"false"}}
	if external {
		what = "external"
		filter = url.Values{"router:external": {"true"}}
	}
	return r.networks.get(ctx, what, func(ctx context.Context) (network, error) {
		all, err := list(ctx, r.neutron, "networks", "networks", filter, func(n *network) bool { return n.External == external })
		if err != nil {
			return network{}, err
		}
		if len(all) == 0 {
			return network{}, provider.Invalid(field, "the project can see no %s network", what)
		}
		var names []string
		for _, n := range all {
			if len(all) == 1 || (external && n.IsDefault) {
				return n, nil
			}
			names = append(names, n.Name)
		}
		slices.Sort(names)
		return network{}, provider.Invalid(field, "is required, since there are several: %s", tidyMessage(strings.Join(names, ", ")))
	})
}

func (r *resolver) floatingNetwork(ctx context.Context, ref string) (network, error) {
	if ref == "" {
		return r.soleNetwork(ctx, fieldFloatingNetwork, true)
	}
	n, err := r.network(ctx, fieldFloatingNetwork, ref)
	if err == nil && !n.External {
		err = provider.Invalid(fieldFloatingNetwork, "the network %q is not external", ref)
	}
	return n, err
}

// checkFloatingIP makes sure that the field, which asks for a new floating IP from that network, can have one.
func (r *resolver) checkFloatingIP(ctx context.Context, field provider.Field, networkRef string) error {
	_, err := r.entities.get(ctx, "routing", func(ctx context.Context) (entity, error) { return entity{}, r.checkRouting(ctx) })
	if e := provider.AsError(err); e != nil {
		if e.Code == provider.ErrUnsupported {
			e.Field = string(field)
		}
		return e
	}
	_, err = r.floatingNetwork(ctx, networkRef)
	return err
}

func (r *resolver) subnet(ctx context.Context, field, ref string) (subnet, error) {
	return r.subnets.get(ctx, ref, func(ctx context.Context) (subnet, error) {
		return findInNeutron[subnet](ctx, r.session, "subnets", field, "subnet", ref, url.Values{})
	})
}

func (r *resolver) subnetsOf(ctx context.Context, networkID string) ([]subnet, error) {
	return r.lists.get(ctx, networkID, func(ctx context.Context) ([]subnet, error) {
		return list(ctx, r.neutron, "subnets", "subnets", url.Values{"network_id": {networkID}}, func(s *subnet) bool { return s.NetworkID == networkID })
	})
}

// attachment is a network, and the subnet that a spec named on it, if any.
type attachment struct {
	network network
	subnet  subnet
}

// attachment resolves a network and a subnet, either or both of which may be left out.
// prefix is the path of the object that has those two fields, with its dot.
func (r *resolver) attachment(ctx context.Context, prefix string, ref provider.NetworkAttachment) (a attachment, err error) {
	switch {
	case ref.Network == "" && ref.Subnet == "":
		a.network, err = r.soleNetwork(ctx, prefix+"network", false)
		return a, err
	case ref.Network == "":
		if a.subnet, err = r.subnet(ctx, prefix+"subnet", ref.Subnet); err == nil {
			a.network, err = r.network(ctx, prefix+"subnet", a.subnet.NetworkID)
		}
		return a, err
	}
	if a.network, err = r.network(ctx, prefix+"network", ref.Network); err != nil || ref.Subnet == "" {
		return a, err
	}
	subnets, err := r.subnetsOf(ctx, a.network.ID)
	if err != nil {
		return a, err
	}
	if a.subnet, err = pick(prefix+"subnet", "subnet", ref.Subnet, subnets); err != nil {
		r.lists.forget()
	}
	return a, err
}
