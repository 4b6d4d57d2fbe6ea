package mock

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// Unschedulable is a default machine type for which no zone ever has room.
const Unschedulable = "unschedulable"

// Config describes a cloud. The zero value is ready to use.
type Config struct {
	// Zones default to az1 and az2.
	Zones []string
	// MachineTypes default to small, medium and [Unschedulable].
	MachineTypes []provider.MachineType
	// Images default to tiny and debian-12.
	Images []string
	// Networks map each network to its subnets. The default is private, with private-subnet.
	Networks map[string][]string

	// BootTime is how long a machine takes to start. The default is 1.5 s.
	BootTime time.Duration
	// ChangeTime is how long any other change takes, deletion too. The default is 0.5 s.
	ChangeTime time.Duration
	// Instant makes every change show in the next request, for tests in real time.
	Instant bool
	// Latency is how long each request takes.
	Latency time.Duration

	// ReadLag is how long lists and reads by ID deny a new machine, as on EC2. Such
	// a cloud also takes idempotency tokens, so that a repeated create makes one machine.
	ReadLag time.Duration
	// RefuseInReply reports a stockout in the reply to the create, as EC2 and Hetzner do.
	// By default the machine is created and then fails, as on Nova.
	RefuseInReply bool
	// CreateByOperation has a create return an operation, as on Azure and Hetzner.
	// A stockout then fails the operation, and leaves no machine.
	CreateByOperation bool

	// Capabilities edits the defaults, which honour every field, to imitate a
	// narrower cloud. Set a kind's Support to nil to take that kind away.
	Capabilities func(*provider.Capabilities)
	// Intercept stands between the provider and the cloud, and calls do to let a
	// request through. After returning an error it may still do so, to land a write late.
	Intercept func(ctx context.Context, r provider.Request, do func(context.Context) error) error
}

func (c Config) withDefaults() Config {
	c.Zones = orDefault(c.Zones, "az1", "az2")
	c.Images = orDefault(c.Images, "tiny", "debian-12")
	c.MachineTypes = orDefault(c.MachineTypes,
		provider.MachineType{Name: "small", CPUs: 2, MemoryMiB: 4096, DiskGB: 20, Architecture: "amd64"},
		provider.MachineType{Name: "medium", CPUs: 4, MemoryMiB: 8192, DiskGB: 40, Architecture: "amd64"},
		provider.MachineType{Name: Unschedulable, CPUs: 1024, MemoryMiB: 1 << 22, DiskGB: 40, Architecture: "amd64"},
	)
	c.Networks = maps.Clone(c.Networks)
	if len(c.Networks) == 0 {
		c.Networks = map[string][]string{"private": {"private-subnet"}}
	}
	c.BootTime = cmp.Or(c.BootTime, 1500*time.Millisecond)
	c.ChangeTime = cmp.Or(c.ChangeTime, 500*time.Millisecond)
	if c.Instant {
		c.BootTime = 0
		c.ChangeTime = 0
	}
	return c
}

func orDefault[T any](list []T, defaults ...T) []T {
	if len(list) == 0 {
		return defaults
	}
	return slices.Clone(list)
}

// New returns an empty cloud.
func New(config Config) *Cloud {
	return &Cloud{
		config: config.withDefaults(), capabilities: config.capabilities(),
		byID: map[string]*machine{}, byToken: map[string]*machine{},
		quota: map[provider.Kind]int{}, capacity: map[string]int{}, holds: map[string]int{},
	}
}
