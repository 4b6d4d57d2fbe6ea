package gce

import (
	"context"
	"fmt"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Zones implements [provider.Provider].
func (p *Provider) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	names, err := p.readZones(ctx)
	var zones []provider.Zone
	for _, name := range names {
		zones = append(zones, provider.Zone{Name: name, Region: p.region})
	}
	return zones, err
}

func (p *Provider) readZones(ctx context.Context) ([]string, error) {
	region, err := gcp.Find(ctx, p.api.Regions.Get(p.project, p.region).Fields("zones"))
	if err != nil {
		return nil, err
	}
	if region == nil {
		return nil, provider.Invalid("Region", "there is no region %q", p.region)
	}
	var zones []string
	for _, link := range region.Zones {
		zones = append(zones, gcp.LastSegment(link))
	}
	slices.Sort(zones)
	p.knownZones.Store(&zones)
	return zones, nil
}

// checkZones refuses a zone that is not the region's, and returns all that are.
func (p *Provider) checkZones(ctx context.Context, field string, wanted ...string) ([]string, error) {
	unknown := func(zones []string) int {
		return slices.IndexFunc(wanted, func(zone string) bool { return !slices.Contains(zones, zone) })
	}
	if known := p.knownZones.Load(); known != nil && unknown(*known) < 0 {
		return *known, nil
	}
	zones, err := p.readZones(ctx)
	if i := unknown(zones); err == nil && i >= 0 {
		err = provider.Invalid(field, "%q is not one of %s", wanted[i], strings.Join(zones, ", "))
	}
	return zones, err
}

// MachineType implements [provider.Provider]. It knows custom types too.
func (p *Provider) MachineType(ctx context.Context, req provider.MachineTypeRequest) (*provider.MachineType, error) {
	var wanted []string
	if req.Zone != "" {
		wanted = []string{req.Zone}
	}
	zones, err := p.checkZones(ctx, "zone", wanted...)
	if err != nil {
		return nil, err
	}
	if wanted != nil {
		zones = wanted
	}
	found, _, err := p.findMachineType(ctx, req.Name, zones)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no machine type %q in %s", req.Name, strings.Join(zones, ", "))
	}
	t := &provider.MachineType{
		Name: found.Name, CPUs: int(found.GuestCpus), MemoryMiB: int(found.MemoryMb),
		Architecture: map[string]string{"X86_64": "amd64", "ARM64": "arm64"}[found.Architecture],
	}
	for _, a := range found.Accelerators {
		t.Accelerators = append(t.Accelerators, provider.Accelerator{Type: a.GuestAcceleratorType, Count: int(a.GuestAcceleratorCount)})
	}
	return t, nil
}

// findMachineType returns the type in the first of the zones that offers it, or nil.
func (p *Provider) findMachineType(ctx context.Context, text string, zones []string) (*compute.MachineType, string, error) {
	name := typeName(text)
	if !gcp.NamePattern.MatchString(name) {
		return nil, "", nil
	}
	for _, zone := range zones {
		if t, err := gcp.Find(ctx, p.api.MachineTypes.Get(p.project, zone, name)); t != nil || err != nil {
			return t, zone, err
		}
	}
	return nil, "", nil
}

// typeName returns the name of a machine, disk or accelerator type, given that or its URL.
func typeName(text string) string {
	if r, ok := gcp.ParseResource(text); ok && strings.HasSuffix(r.Collection, "Types") {
		return r.Name
	}
	return text
}

// defaultZone is the first that offers the machine type, so that every process chooses alike.
func (p *Provider) defaultZone(ctx context.Context, machineType string) (string, error) {
	zones, err := p.checkZones(ctx, "")
	if err != nil {
		return "", err
	}
	found, zone, err := p.findMachineType(ctx, machineType, zones)
	if err == nil && found == nil {
		err = provider.Invalid("template.machineType", "there is no machine type %q in %s", machineType, p.region)
	}
	return zone, err
}

// findImage resolves the URL of an image or a family, PROJECT/NAME, or a bare
// name, which is sought in the provider's project and then among Google's images.
func (p *Provider) findImage(ctx context.Context, text string) (*compute.Image, error) {
	const field = string(provider.FieldImage)
	if text == "" {
		return nil, provider.Invalid(field, `Compute Engine has no default image: name one, or a family such as "debian-12"`)
	}
	link := strings.Replace(text, "/images/family/", "/images/", 1)
	if project, name, ok := strings.Cut(text, "/"); ok && !strings.Contains(name, "/") {
		link = "projects/" + project + "/global/images/" + name
	}
	r, err := reference(field, link, p.global("images", ""))
	if err != nil {
		return nil, err
	}
	projects := []string{r.Project}
	if public := publicImageProject(text); public != "" {
		projects = append(projects, public)
	}
	for _, project := range projects {
		if !strings.Contains(text, "/images/family/") {
			if image, err := gcp.Find(ctx, p.api.Images.Get(project, r.Name)); image != nil || err != nil {
				return image, asField(field, err)
			}
		}
		if image, err := gcp.Find(ctx, p.api.Images.GetFromFamily(project, r.Name)); image != nil || err != nil {
			return image, asField(field, err)
		}
	}
	return nil, provider.Invalid(field, "there is no image or image family %q", text)
}

// asField blames a field for a reference to a project that does not exist.
func asField(field string, err error) error {
	if e := provider.AsError(err); e != nil && e.Code == provider.ErrInvalid {
		e.Field = field
		return e
	}
	return err
}

func publicImageProject(name string) string {
	if strings.Contains(name, "/") {
		return ""
	}
	system, _, _ := strings.Cut(name, "-")
	return map[string]string{
		"centos": "centos-cloud", "cos": "cos-cloud", "debian": "debian-cloud", "fedora": "fedora-coreos-cloud",
		"rhel": "rhel-cloud", "rocky": "rocky-linux-cloud", "sles": "suse-cloud", "ubuntu": "ubuntu-os-cloud",
		"windows": "windows-cloud",
	}[system]
}

// findNetwork resolves a network's name or URL. prefix begins the field's path.
func (p *Provider) findNetwork(ctx context.Context, prefix, text string) (*compute.Network, error) {
	field := prefix + "network"
	r, err := reference(field, text, p.global("networks", ""))
	if err != nil {
		return nil, err
	}
	network, err := gcp.Find(ctx, p.api.Networks.Get(r.Project, r.Name))
	if err == nil && network == nil {
		err = provider.Invalid(field, "there is no network %q", text)
	}
	return network, asField(field, err)
}

// findSubnet resolves a network and a subnet, either of which may be empty. A
// network alone stands for its one subnet in the region.
func (p *Provider) findSubnet(ctx context.Context, prefix, network, subnet string) (*compute.Subnetwork, error) {
	field := prefix + "subnet"
	like := p.regional("subnetworks", "")
	var parent gcp.Resource
	if network != "" {
		var err error
		if parent, err = reference(prefix+"network", network, p.global("networks", "")); err != nil {
			return nil, err
		}
		// A Shared VPC keeps its subnets in the network's project.
		like.Project = parent.Project
	}
	if subnet == "" {
		var err error
		if subnet, err = p.onlySubnet(ctx, prefix, network); err != nil {
			return nil, err
		}
	}
	r, err := reference(field, subnet, like)
	if err != nil {
		return nil, err
	}
	found, err := gcp.Find(ctx, p.api.Subnetworks.Get(r.Project, r.Region, r.Name))
	switch {
	case err != nil:
		return nil, asField(field, err)
	case found != nil && (network == "" || gcp.Linked(found.Network) == parent):
		return found, nil
	case network == "":
		return nil, provider.Invalid(field, "there is no subnet %q in %s", subnet, p.region)
	}
	if _, err := p.findNetwork(ctx, prefix, network); err != nil {
		return nil, err
	}
	return nil, provider.Invalid(field, "network %q has no subnet %q in %s", network, subnet, p.region)
}

func (p *Provider) onlySubnet(ctx context.Context, prefix, name string) (string, error) {
	if name == "" {
		name = defaultNetwork
	}
	network, err := p.findNetwork(ctx, prefix, name)
	if err != nil {
		return "", err
	}
	var links []string
	for _, link := range network.Subnetworks {
		r := gcp.Linked(link)
		if r.Region != p.region {
			continue
		}
		if network.AutoCreateSubnetworks && r.Name == network.Name {
			return link, nil
		}
		links = append(links, link)
	}
	if len(links) != 1 {
		return "", provider.Invalid(prefix+"subnet", "network %q has %d subnets in %s, so one must be named", name, len(links), p.region)
	}
	return links[0], nil
}

const defaultNetwork = "default"

// checkTypes refuses a machine, disk or accelerator type that one of the zones
// lacks. It reports whether the machine has accelerators.
func (p *Provider) checkTypes(ctx context.Context, t provider.Template, zones []string) (accelerated bool, err error) {
	for _, zone := range zones {
		machineType, err := findType(string(fieldMachineType), t.MachineType, zone, func(name string) (*compute.MachineType, error) {
			return gcp.Find(ctx, p.api.MachineTypes.Get(p.project, zone, name))
		})
		if err != nil {
			return false, err
		}
		accelerated = len(machineType.Accelerators)+len(t.Accelerators) > 0
		if err := p.checkDiskTypes(ctx, t, zone); err != nil {
			return false, err
		}
		for i, a := range t.Accelerators {
			if _, err := findType(fmt.Sprintf("%s[%d].type", provider.FieldAccelerators, i), a.Type, zone, func(name string) (*compute.AcceleratorType, error) {
				return gcp.Find(ctx, p.api.AcceleratorTypes.Get(p.project, zone, name))
			}); err != nil {
				return false, err
			}
		}
	}
	return accelerated, nil
}

const fieldMachineType provider.Field = "template.machineType"

func findType[T any](field, text, zone string, find func(name string) (*T, error)) (found *T, err error) {
	if name := typeName(text); gcp.NamePattern.MatchString(name) {
		found, err = find(name)
	}
	if found == nil && err == nil {
		err = provider.Invalid(field, "there is no type %q in %s", text, zone)
	}
	return found, err
}
