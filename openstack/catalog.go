package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// resolver turns the names and IDs in specs into the cloud's objects. Its errors name the field.
type resolver struct {
	*session
	entities driverkit.Cache[string, entity]
	networks driverkit.Cache[string, network]
	subnets  driverkit.Cache[string, subnet]
	lists    driverkit.Cache[string, []subnet]
	names    driverkit.Cache[string, []string]
}

// forget is called when the cloud refuses what was resolved, which may have been replaced since.
func (r *resolver) forget() {
	r.entities.Forget()
	r.networks.Forget()
	r.subnets.Forget()
	r.lists.Forget()
	r.names.Forget()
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
func pick[T nameable](field, what, ref string, items []T) (T, error) {
	return driverkit.Pick(field, what, ref, items, func(item T) (id, name string) { return item.identity(), item.label() })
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
	return r.entities.Get(ctx, "flavor "+ref, func(ctx context.Context) (entity, error) {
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
	return r.entities.Get(ctx, "image "+ref, func(ctx context.Context) (entity, error) {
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

func (r *resolver) securityGroups(ctx context.Context, refs []string) (ids []string, err error) {
	for _, ref := range refs {
		group, err := r.entities.Get(ctx, "security group "+ref, func(ctx context.Context) (entity, error) {
			return findInNeutron[entity](ctx, r.session, "security-groups", fieldSecurityGroups, "security group", ref,
				r.inProject(url.Values{"fields": {"id", "name"}}))
		})
		if err != nil {
			return nil, err
		}
		if !slices.Contains(ids, group.ID) {
			ids = append(ids, group.ID)
		}
	}
	return ids, nil
}

func (r *resolver) serverGroup(ctx context.Context, ref string) (entity, error) {
	return r.entities.Get(ctx, "server group "+ref, func(ctx context.Context) (entity, error) {
		all, err := list[entity](ctx, r.nova, "os-server-groups", "server_groups", nil, nil)
		if err != nil {
			return entity{}, err
		}
		return pick("template.placement.policy", "server group", ref, all)
	})
}

func (r *resolver) checkKeyPair(ctx context.Context, name string) error {
	_, err := r.entities.Get(ctx, "key pair "+name, func(ctx context.Context) (entity, error) {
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
	r.names.Forget()
	return provider.Invalid(string(provider.FieldZone), "there is no available zone %q, only %s", name, strings.Join(zones, ", "))
}

func (r *resolver) network(ctx context.Context, field, ref string) (network, error) {
	return r.networks.Get(ctx, "network "+ref, func(ctx context.Context) (network, error) {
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
	return r.networks.Get(ctx, what, func(ctx context.Context) (network, error) {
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
	_, err := r.entities.Get(ctx, "routing", func(ctx context.Context) (entity, error) { return entity{}, r.checkRouting(ctx) })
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
	return r.subnets.Get(ctx, ref, func(ctx context.Context) (subnet, error) {
		return findInNeutron[subnet](ctx, r.session, "subnets", field, "subnet", ref, url.Values{})
	})
}

func (r *resolver) subnetsOf(ctx context.Context, networkID string) ([]subnet, error) {
	return r.lists.Get(ctx, networkID, func(ctx context.Context) ([]subnet, error) {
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
		r.lists.Forget()
	}
	return a, err
}

// Zones implements [provider.Provider] with Nova's available zones.
func (p *Provider) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	names, err := p.resolver.zones(ctx)
	if err != nil {
		return nil, err
	}
	zones := make([]provider.Zone, len(names))
	for i, name := range names {
		zones[i] = provider.Zone{Name: name, Region: p.session.region}
	}
	return zones, nil
}

func (r *resolver) zones(ctx context.Context) ([]string, error) {
	type zone struct {
		identified
		Name  string                   `json:"zoneName"`
		State struct{ Available bool } `json:"zoneState"`
	}
	return r.names.Get(ctx, "zones", func(ctx context.Context) ([]string, error) {
		var names []string
		err := eachPage(ctx, r.nova, "os-availability-zone", "availabilityZoneInfo", nil, func(page []zone) error {
			for _, z := range page {
				if z.State.Available {
					names = append(names, z.Name)
				}
			}
			return nil
		})
		slices.Sort(names)
		return names, err
	})
}

type flavor struct {
	entity
	VCPUs int `json:"vcpus"`
	RAM   int `json:"ram"`
	Disk  int `json:"disk"`
}

// MachineType implements [provider.Provider] with a Nova flavor, which every zone offers.
func (p *Provider) MachineType(ctx context.Context, req provider.MachineTypeRequest) (*provider.MachineType, error) {
	flavors, err := list(ctx, p.session.nova, "flavors/detail", "flavors", nil, func(f *flavor) bool {
		return f.ID == req.Name || f.Name == req.Name
	})
	if err != nil {
		return nil, err
	}
	if len(flavors) == 0 {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no flavor %q", req.Name)
	}
	f, err := pick("name", "flavor", req.Name, flavors)
	if err != nil {
		return nil, err
	}
	specs, err := call[map[string]string](ctx, p.session.nova, http.MethodGet, route("flavors", f.ID, "os-extra_specs"), nil, "extra_specs")
	// Some clouds keep the extra specs to their administrators.
	if err != nil && !errors.Is(err, provider.ErrPermissionDenied) {
		return nil, err
	}
	return &provider.MachineType{
		Name: f.Name, CPUs: f.VCPUs, MemoryMiB: f.RAM, DiskGB: f.Disk,
		Architecture: architectureOf(specs), Accelerators: acceleratorsOf(specs),
	}, nil
}

func architectureOf(specs map[string]string) string {
	switch arch := specs["capabilities:cpu_info:arch"]; {
	case arch == "x86_64" || specs["trait:HW_ARCH_X86_64"] == "required":
		return "amd64"
	case arch == "aarch64" || specs["trait:HW_ARCH_AARCH64"] == "required":
		return "arm64"
	}
	return ""
}

// acceleratorsOf reads the virtual GPUs, and the PCI devices, whose aliases the operator chooses.
func acceleratorsOf(specs map[string]string) []provider.Accelerator {
	var found []provider.Accelerator
	requests := append(strings.Split(specs["pci_passthrough:alias"], ","), "vgpu:"+cmp.Or(specs["resources:VGPU"], "0"))
	for _, request := range requests {
		alias, number, _ := strings.Cut(request, ":")
		if count, err := strconv.Atoi(strings.TrimSpace(number)); err == nil && count > 0 {
			found = append(found, provider.Accelerator{Type: strings.TrimSpace(alias), Count: count})
		}
	}
	return found
}
