package ironcore

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// poolCacheTime is how long a pool's zone is used before the pools are listed again.
const poolCacheTime = 10 * time.Minute

// catalog looks up what specs refer to: classes, pools, networks and prefixes.
type catalog struct {
	kubeClient
	// network and subnet are the defaults.
	network, subnet string

	// objects shares a lookup within one pass, and no longer. IronCore accepts references to
	// what has gone, so no refusal would ever expose a stale entry in a cache that kept them longer.
	objects   retry.Shared[reference, api.Object]
	poolReads retry.Shared[struct{}, *pools]
	lastPools atomic.Pointer[pools]
}

type reference struct {
	kind api.Kind
	name string
}

// pools are all the MachinePools, by name, with their metadata only.
type pools struct {
	byName map[string]*api.MachinePool
	readAt time.Time
}

// zoneOf follows IronCore's own cloud provider: a pool with no zone label is a zone of its own.
func zoneOf(pool *api.MachinePool) provider.Zone {
	return provider.Zone{Name: cmp.Or(pool.Labels[api.LabelZone], pool.Name), Region: pool.Labels[api.LabelRegion]}
}

// Zones implements [provider.Provider].
func (p *Provider) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	pools, err := p.catalog.pools(ctx)
	if err != nil {
		return nil, err
	}
	return pools.zones(), nil
}

func (p *pools) zones() (zones []provider.Zone) {
	for _, pool := range p.byName {
		if !deleting(pool) {
			zones = append(zones, zoneOf(pool))
		}
	}
	// Of a zone's pools, one that knows its region comes first.
	slices.SortFunc(zones, func(a, b provider.Zone) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Region, a.Region))
	})
	return slices.CompactFunc(zones, func(a, b provider.Zone) bool { return a.Name == b.Name })
}

// MachineType implements [provider.Provider]. A class is the same in every zone.
func (p *Provider) MachineType(ctx context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	class, err := find[api.MachineClass](ctx, p.catalog.kubeClient, r.Name)
	if err != nil {
		return nil, err
	}
	if class == nil {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no MachineClass %q", r.Name)
	}
	has := class.Capabilities
	t := &provider.MachineType{Name: class.Name, CPUs: int(has.Cpu().Value()), MemoryMiB: int(has.Memory().Value() >> 20)}
	for _, name := range slices.Sorted(maps.Keys(has)) {
		if count := has[name]; strings.HasSuffix(string(name), "/gpu") && count.Sign() > 0 {
			t.Accelerators = append(t.Accelerators, provider.Accelerator{Type: string(name), Count: int(count.Value())})
		}
	}
	return t, nil
}

func (c *catalog) pools(ctx context.Context) (*pools, error) {
	return c.poolReads.Get(ctx, struct{}{}, func(ctx context.Context) (*pools, error) {
		all, err := list[api.MachinePool](ctx, c.kubeClient, kubeapi.Query{MetadataOnly: true})
		if err != nil {
			return nil, err
		}
		p := &pools{byName: byName(all), readAt: time.Now()}
		c.lastPools.Store(p)
		return p, nil
	})
}

// locate returns the zone in which a machine runs, or else the one that it asks for.
func (c *catalog) locate(ctx context.Context, spec *api.MachineSpec) (provider.Zone, error) {
	name := spec.MachinePoolRef.Name
	if name != "" {
		known := c.lastPools.Load()
		if known == nil || known.byName[name] == nil || time.Since(known.readAt) > poolCacheTime {
			var err error
			if known, err = c.pools(ctx); err != nil {
				return provider.Zone{}, err
			}
		}
		if pool := known.byName[name]; pool != nil {
			return zoneOf(pool), nil
		}
	}
	return provider.Zone{Name: cmp.Or(spec.MachinePoolSelector[api.LabelZone], name)}, nil
}

// place confines a machine to a zone, and leaves the choice of a pool in it to the scheduler.
func (c *catalog) place(ctx context.Context, spec *api.MachineSpec, zone string) error {
	pools, err := c.pools(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools.byName {
		if pool.Labels[api.LabelZone] == zone {
			if spec.MachinePoolSelector == nil {
				spec.MachinePoolSelector = map[string]string{}
			}
			spec.MachinePoolSelector[api.LabelZone] = zone
			return nil
		}
	}
	pool := pools.byName[zone]
	if pool == nil || zoneOf(pool).Name != zone {
		return provider.Invalid(string(provider.FieldZone), "no MachinePool is in the zone %q", zone)
	}
	// Naming the pool bypasses the scheduler, and so the selector.
	for key, value := range spec.MachinePoolSelector {
		if has, ok := pool.Labels[key]; !ok || has != value {
			return provider.Invalid("extensions.ironcore.poolSelector", "does not match the MachinePool %q, which is the whole zone", zone)
		}
	}
	spec.MachinePoolRef.Name = zone
	return nil
}

// resolve returns the object that a field of a spec names. IronCore would accept
// most dangling references, and leave the machine pending with no word of why.
func resolve[T any, P object[T]](ctx context.Context, c *catalog, field, name string) (P, error) {
	kind := api.KindOf(P(nil))
	if name == "" {
		return nil, provider.Invalid(field, "must name a %s: IronCore has no default", kind)
	}
	found, err := c.objects.Get(ctx, reference{kind, name}, func(ctx context.Context) (api.Object, error) {
		return find[T, P](ctx, c.kubeClient, name)
	})
	if err != nil {
		return nil, err
	}
	switch obj := found.(P); {
	case obj == nil && kind.Namespaced():
		return nil, provider.Invalid(field, "there is no %s %q in the namespace %q", kind, name, c.Namespace())
	case obj == nil:
		return nil, provider.Invalid(field, "there is no %s %q", kind, name)
	default:
		return obj, nil
	}
}

// addressFrom asks for one address out of the named Prefix.
func (c *catalog) addressFrom(ctx context.Context, field, subnet string) (api.IPSource, corev1.IPFamily, error) {
	parent, err := resolve[api.Prefix](ctx, c, field, subnet)
	if err != nil {
		return api.IPSource{}, "", err
	}
	spec := api.PrefixSpec{IPFamily: parent.Spec.IPFamily, PrefixLength: 32, ParentRef: api.Ref{Name: subnet}}
	if whole, err := netip.ParsePrefix(parent.Spec.Prefix); err == nil {
		spec.IPFamily = familyOf(whole.Addr())
	}
	if spec.IPFamily == corev1.IPv6Protocol {
		spec.PrefixLength = 128
	}
	return api.IPSource{Ephemeral: &api.EphemeralPrefix{Template: api.PrefixTemplate{Spec: spec}}}, spec.IPFamily, nil
}

// subnetOf returns the Prefix that the first of some addresses comes from, if any.
func subnetOf(sources []api.IPSource) string {
	if len(sources) == 0 || sources[0].Ephemeral == nil {
		return ""
	}
	return sources[0].Ephemeral.Template.Spec.ParentRef.Name
}

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

func byName[P api.Object](objects []P) map[string]P {
	index := make(map[string]P, len(objects))
	for _, obj := range objects {
		index[obj.GetName()] = obj
	}
	return index
}
