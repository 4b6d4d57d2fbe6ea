package providertest

import (
	"testing"
	"time"

	"github.com/muster/muster/provider"
)

// Harness is what a provider's author fills in.
type Harness struct {
	// NewCloud is called for each case. In virtual time it runs inside a
	// [testing/synctest] bubble, and returns a new emulator that uses no socket
	// and has no quota. In real time it may return the same cloud every time.
	NewCloud func(testing.TB, Setup) Cloud
	// RealTime is for a real service, and for [Run] alone. Cases then run in
	// parallel, each with its own owner and names and a few machines, and
	// delete what they made. Those that wait for minutes are skipped.
	RealTime bool
	// Timeout limits each case in real time, and then its cleaning up. The default is 5 minutes.
	Timeout time.Duration
	// WrongReads adds reads that succeed and are wrong to [RunFaults] and
	// [RunModel], and has both check the cloud before every write. Set it for a
	// new provider. Most of these faults need groups built with package groups.
	WrongReads bool
}

// Setup is what a case asks of an emulator. A real cloud ignores it.
type Setup struct {
	// BootTime, if not zero, is how long a new machine takes to run. Otherwise the
	// emulator chooses, and should take a second or more so that cases see it wait.
	BootTime time.Duration
	// Instant asks that nothing take any time. Benchmarks set it, since they
	// cannot run in virtual time.
	Instant bool
}

// Cloud is one cloud under test. Connect, Template and NextTemplate are
// required. A case that needs one of the others is skipped without it.
//
// The functions that change the cloud do so behind the client's back, and
// report trouble to the [testing.TB] that NewCloud was given.
type Cloud struct {
	// Connect returns a new provider, as a new process would make it. All its
	// requests must pass through [Link.Transport], or else [Intercept].
	Connect func(*Link) (provider.Provider, error)

	// Template is a valid template, without labels or user data.
	Template provider.Template
	// NextTemplate is another that a group can roll to and back from, and that
	// a lone instance cannot take without being replaced.
	NextTemplate provider.Template
	// Unschedulable is a template that is valid, but ends in [provider.ErrOutOfCapacity].
	Unschedulable *provider.Template
	// Zones are zones that take machines. Most cases use only the first, and
	// a group in two zones always has an even size.
	Zones []string
	// LoadBalancer has the fields that a load balancer needs here, such as its
	// network. Cases fill in the name, listeners and backends.
	LoadBalancer provider.LoadBalancerSpec
	// Secrets are the credentials that Connect uses, which must never show.
	Secrets []string

	// Inventory lists every part that the cloud holds for an owner, asking the
	// cloud and not the provider. An emulator does best to list everything,
	// whoever owns it, since that also shows a part that was never marked.
	// Operations and tokens are left out.
	Inventory func(owner string) []Part

	// CreateInstance makes a running machine that has no marks, from Template
	// in the first zone, and returns its provider ID.
	CreateInstance func(name string) (providerID string)
	// DeleteInstance deletes a machine, and leaves whatever the cloud would leave.
	DeleteInstance func(provider.Instance)
	// DamageLoadBalancer removes a part of a load balancer that Ensure must put
	// back, such as a listener or a backend.
	DamageLoadBalancer func(provider.LoadBalancer)
	// DeleteLoadBalancer deletes a load balancer's main part and leaves the
	// others, such as its address.
	DeleteLoadBalancer func(provider.LoadBalancer)
	// ExhaustQuota makes new machines fail for lack of quota until restore is called.
	ExhaustQuota func() (restore func())
	// ReserveAddress reserves an address that LoadBalancer can borrow. Inventory must list it.
	ReserveAddress func() (ip string)
	// RepointImage makes Template's image name stand for a newer image.
	RepointImage func()
	// HideZone makes the cloud lose touch with a zone until restore is called:
	// lists leave its machines out, and reads by ID fail.
	HideZone func(zone string) (restore func())
}

// Part is one of the cloud's own objects.
type Part struct {
	// Kind is the cloud's word, such as "server" or "floating IP".
	Kind string
	// ID tells it from the others of its kind.
	ID string
}
