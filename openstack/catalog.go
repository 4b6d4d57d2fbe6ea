package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	flavors  driverkit.Cache[string, flavor]
	images   driverkit.Cache[string, image]
	// networkLists holds the external networks under true, and the internal ones under false.
	networkLists driverkit.Cache[bool, []network]
}

// forget is called when the cloud refuses what was resolved, which may have been replaced since.
func (r *resolver) forget() {
	r.entities.Forget()
	r.networks.Forget()
	r.subnets.Forget()
	r.lists.Forget()
	r.names.Forget()
	r.flavors.Forget()
	r.images.Forget()
	r.networkLists.Forget()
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
	Shared    bool     `json:"shared"`
	// Secured is nil on a cloud where port security cannot be turned off.
	Secured *bool `json:"port_security_enabled"`
}

func (n network) secured() bool { return n.Secured == nil || *n.Secured }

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

// pickAndSuggest is pick for items that are all there are. Its error for an unknown ref names some, the most alike first.
func pickAndSuggest[T nameable](field, what, ref string, items []T) (T, error) {
	const most = 10
	found, err := pick(field, what, ref, items)
	var names []string
	for _, item := range items {
		names = append(names, item.label())
	}
	if err == nil || len(names) == 0 || slices.Contains(names, ref) {
		return found, err
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(sharedStart(b, ref)-sharedStart(a, ref), strings.Compare(a, b)) })
	some := strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		some += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return found, provider.Invalid(field, "there is no %s %q; the cloud has %s", what, ref, some)
}

// sharedStart returns how many bytes two names have in common at their start, whatever their case.
func sharedStart(a, b string) (n int) {
	for n < min(len(a), len(b)) && strings.EqualFold(a[n:n+1], b[n:n+1]) {
		n++
	}
	return n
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

func (r *resolver) flavor(ctx context.Context, ref string) (flavor, error) {
	return r.flavors.Get(ctx, ref, func(ctx context.Context) (flavor, error) {
		flavors, err := list[flavor](ctx, r.nova, "flavors/detail", "flavors", nil, nil)
		if err != nil {
			return flavor{}, err
		}
		return pickAndSuggest("template.machineType", "flavor", ref, flavors)
	})
}

type image struct {
	entity
	Status    string `json:"status"`
	MinDiskGB int    `json:"min_disk"`
}

func (r *resolver) image(ctx context.Context, ref string) (image, error) {
	const field = string(provider.FieldImage)
	if ref == "" {
		return image{}, provider.Invalid(field, "is required on OpenStack")
	}
	return r.images.Get(ctx, ref, func(ctx context.Context) (image, error) {
		if uuidPattern.MatchString(ref) {
			// Unlike a list, this finds hidden and community images.
			switch found, err := get[image](ctx, r.glance, "images", ref, ""); {
			case err == nil && found.Status != "active":
				return image{}, provider.Invalid(field, "the image %s is %s, not active", ref, found.Status)
			case !errors.Is(err, provider.ErrNotFound):
				return found, err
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
			return image{}, err
		}
		return pick(field, "image", ref, images)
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
	zones, err := r.zonesOf(ctx, r.nova)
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
	names, err := p.resolver.zonesOf(ctx, p.session.nova)
	if err != nil {
		return nil, err
	}
	zones := make([]provider.Zone, len(names))
	for i, name := range names {
		zones[i] = provider.Zone{Name: name, Region: p.session.region}
	}
	return zones, nil
}

// zonesOf returns the available zones of Nova or Cinder.
func (r *resolver) zonesOf(ctx context.Context, s service) ([]string, error) {
	type zone struct {
		identified
		Name  string                   `json:"zoneName"`
		State struct{ Available bool } `json:"zoneState"`
	}
	return r.names.Get(ctx, "zones of "+string(s.kind), func(ctx context.Context) ([]string, error) {
		var names []string
		err := eachPage(ctx, s, "os-availability-zone", "availabilityZoneInfo", nil, func(page []zone) error {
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
