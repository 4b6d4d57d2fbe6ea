package mock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// Zones implements [provider.Provider].
func (c *Cloud) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	catalog, err := c.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	zones := make([]provider.Zone, len(catalog.Zones))
	for i, zone := range catalog.Zones {
		zones[i] = provider.Zone{Name: zone, Region: region}
	}
	return zones, nil
}

// MachineType implements [provider.Provider].
func (c *Cloud) MachineType(ctx context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	catalog, err := c.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range catalog.MachineTypes {
		if t.Name == r.Name {
			t.Accelerators = slices.Clone(t.Accelerators)
			return &t, nil
		}
	}
	return nil, provider.Errorf(provider.ErrNotFound, "there is no machine type %q", r.Name)
}

func (c *Cloud) readCatalog(ctx context.Context) (*Config, error) {
	return c.catalog.Get(ctx, struct{}{}, func(ctx context.Context) (*Config, error) {
		return send(ctx, c, ReadCatalog, "", func() (*Config, error) { return &c.config, nil })
	})
}

// checkNetwork refuses a network or a subnet that does not exist. prefix begins their fields' paths.
func (c *Config) checkNetwork(prefix, network, subnet string) error {
	if _, ok := c.Networks[network]; !ok && network != "" {
		return provider.Invalid(prefix+"network", "there is no network %q", network)
	}
	for name, subnets := range c.Networks {
		if (network == "" || network == name) && slices.Contains(subnets, subnet) {
			return nil
		}
	}
	if subnet != "" {
		return provider.Invalid(prefix+"subnet", "the network has no subnet %q", subnet)
	}
	return nil
}

func (c *Config) machineTypeNames() string {
	var names []string
	for _, t := range c.MachineTypes {
		names = append(names, t.Name)
	}
	return strings.Join(names, ", ")
}

// checkSpec refuses references to what the cloud does not have.
func (c *Config) checkSpec(spec *provider.InstanceSpec) error {
	t := &spec.Template
	switch {
	case spec.Zone != "" && !slices.Contains(c.Zones, spec.Zone):
		return provider.Invalid(string(provider.FieldZone), "there is no zone %q", spec.Zone)
	case !slices.ContainsFunc(c.MachineTypes, func(m provider.MachineType) bool { return m.Name == t.MachineType }):
		return provider.Invalid("template.machineType", "there is no machine type %q: there are %s", t.MachineType, c.machineTypeNames())
	case t.Image != "" && !slices.Contains(c.Images, t.Image):
		return provider.Invalid(string(provider.FieldImage), "there is no image %q", t.Image)
	}
	for i, n := range t.AdditionalNetworks {
		if err := c.checkNetwork(fmt.Sprintf("%s[%d].", provider.FieldAdditionalNetworks, i), n.Network, n.Subnet); err != nil {
			return err
		}
	}
	return cmp.Or(c.checkNetwork("template.", t.Network, t.Subnet), spec.Extensions.Decode(&noExtension{}))
}
