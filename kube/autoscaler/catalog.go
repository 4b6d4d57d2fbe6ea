package autoscaler

import (
	"context"
	"sync"
	"time"

	"github.com/muster/muster/provider"
)

// keepCatalog is how long a machine type or the list of zones is remembered.
// The autoscaler asks for every template in every loop.
const keepCatalog = time.Hour

// catalog remembers what hardly ever changes.
type catalog struct {
	client *provider.Client
	types  memory[string, *provider.MachineType]
	zones  memory[struct{}, []provider.Zone]
}

// machineType describes a type, which is the same in every zone that has it.
func (c *catalog) machineType(ctx context.Context, name, zone string) (*provider.MachineType, error) {
	return c.types.get(name, func() (*provider.MachineType, error) {
		return c.client.MachineType(ctx, provider.MachineTypeRequest{Name: name, Zone: zone})
	})
}

// location returns as much as is certain of where an entry's next machine will be.
func (c *catalog) location(ctx context.Context, e *entry) (provider.Zone, error) {
	zones, err := c.zones.get(struct{}{}, func() ([]provider.Zone, error) { return c.client.Zones(ctx) })
	where := provider.Zone{Name: e.zone}
	for i, z := range zones {
		switch {
		case z.Name == e.zone || (e.zone == "" && len(zones) == 1):
			return z, nil
		case i == 0:
			where.Region = z.Region
		case z.Region != where.Region:
			where.Region = ""
		}
	}
	return where, err
}

// memory keeps the results of reads for keepCatalog, and no failure. The zero value is empty.
type memory[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]remembered[V]
}

type remembered[V any] struct {
	value V
	until time.Time
}

func (m *memory[K, V]) get(key K, read func() (V, error)) (V, error) {
	m.mu.Lock()
	r := m.values[key]
	m.mu.Unlock()
	if time.Now().Before(r.until) {
		return r.value, nil
	}
	value, err := read()
	if err != nil {
		return value, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[K]remembered[V]{}
	}
	m.values[key] = remembered[V]{value, time.Now().Add(keepCatalog)}
	return value, nil
}
