package providertest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	// longestLie is how long a liar denies a new machine, and the lag that it owns up to.
	longestLie = time.Minute
	// oldestReplay is the greatest age of a stale read.
	oldestReplay = 5 * time.Second
)

// visibility is how a machine shows in reads.
type visibility int

const (
	shown visibility = iota
	// unlisted is left out of lists, and can be read by ID.
	unlisted
	// denied is left out of lists, and by ID does not exist.
	denied
	// unreachable is left out of lists, and by ID cannot be read.
	unreachable
)

// liar stands between a client and its provider, and makes the reads of
// instances and of records wrong. Until it is told a lie it changes nothing.
type liar struct {
	replays replays
	// elsewhere makes the provider one for another project, which has no machine.
	elsewhere bool
	// store is that of the provider's node groups, or nil if they do not come from package groups.
	store groups.Store

	mu sync.Mutex
	// show says how a machine shows. Nil shows them all.
	show func(in *provider.Instance) visibility
	// editRecord, if set, changes each record that is read.
	editRecord func(*groups.Record)
}

// rewirable is the driver that groups.New returns.
type rewirable interface {
	Rewire(func(groups.Config) groups.Config) provider.NodeGroupDriver
}

func (l *liar) wrap(cloud provider.Provider) provider.Provider {
	wrapped := lyingProvider{Provider: cloud, instances: lyingInstances{cloud.Instances(), l}, groups: cloud.NodeGroups()}
	if driver, ok := wrapped.groups.(rewirable); ok {
		wrapped.groups = driver.Rewire(func(c groups.Config) groups.Config {
			l.store = c.Store
			c.Instances = lyingInstances{c.Instances, l}
			c.Store = lyingStore{c.Store, l}
			return c
		})
	}
	return wrapped
}

// hide sets how machines show, and returns the function that shows them all again.
func (l *liar) hide(show func(*provider.Instance) visibility) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.show = show
	return func() { l.hide(nil) }
}

// hideNew hides each machine that is created from now on, by its age.
func (l *liar) hideNew(show func(age time.Duration) visibility) (stop func()) {
	// Clouds give times in whole seconds.
	began := time.Now().Truncate(time.Second)
	return l.hide(func(in *provider.Instance) visibility {
		if in.Status.CreatedAt.Before(began) {
			return shown
		}
		return show(time.Since(in.Status.CreatedAt))
	})
}

func (l *liar) editRecords(edit func(*groups.Record)) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editRecord = edit
	return func() { l.editRecords(nil) }
}

func (l *liar) visibilityOf(in *provider.Instance) visibility {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.elsewhere:
		return denied
	case l.show == nil:
		return shown
	}
	return l.show(in)
}

type lyingProvider struct {
	provider.Provider
	instances provider.InstanceDriver
	groups    provider.NodeGroupDriver
}

func (p lyingProvider) Instances() provider.InstanceDriver   { return p.instances }
func (p lyingProvider) NodeGroups() provider.NodeGroupDriver { return p.groups }

type lyingInstances struct {
	provider.InstanceDriver
	liar *liar
}

func (d lyingInstances) Traits() provider.InstanceTraits {
	traits := provider.TraitsOf(d.InstanceDriver)
	traits.ReadLag = max(traits.ReadLag, longestLie)
	if d.liar.elsewhere {
		traits.Project += "-elsewhere"
	}
	return traits
}

func (d lyingInstances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	all, err := replay(&d.liar.replays, fmt.Sprint("instances ", r), func() ([]provider.Instance, error) { return d.InstanceDriver.List(ctx, r) })
	return slices.DeleteFunc(slices.Clone(all), func(in provider.Instance) bool { return d.liar.visibilityOf(&in) != shown }), err
}

func (d lyingInstances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	in, err := d.InstanceDriver.Get(ctx, r)
	if err != nil {
		return nil, err
	}
	switch d.liar.visibilityOf(in) {
	case denied:
		return nil, provider.Errorf(provider.ErrNotFound, "there is no instance %s", r.ProviderID)
	case unreachable:
		return nil, provider.Errorf(provider.ErrUnavailable, "zone %s does not answer", in.Status.Zone)
	}
	return in, nil
}

type lyingStore struct {
	groups.Store
	liar *liar
}

func (s lyingStore) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	records, err := replay(&s.liar.replays, fmt.Sprint("records ", q), func() ([]groups.Record, error) { return s.Store.List(ctx, q) })
	records = slices.Clone(records)
	s.liar.mu.Lock()
	defer s.liar.mu.Unlock()
	if s.liar.editRecord != nil {
		for i := range records {
			s.liar.editRecord(&records[i])
		}
	}
	return records, err
}

// replays are the latest answers to reads, which can be given again in place of new ones.
type replays struct {
	mu      sync.Mutex
	on      bool
	answers map[string]pastAnswer
}

type pastAnswer struct {
	value any
	at    time.Time
}

// start makes each read get the last answer to the same question, while that is young enough.
func (r *replays) start() (stop func()) {
	set := func(on bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.on = on
	}
	set(true)
	return func() { set(false) }
}

func replay[T any](r *replays, question string, read func() (T, error)) (T, error) {
	r.mu.Lock()
	past, asked := r.answers[question]
	stale := r.on && asked && time.Since(past.at) < oldestReplay
	// Each answer is replayed once, so that fresh and stale ones take turns.
	delete(r.answers, question)
	r.mu.Unlock()
	if stale {
		return past.value.(T), nil
	}

	began := time.Now()
	value, err := read()
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.answers == nil {
			r.answers = map[string]pastAnswer{}
		}
		r.answers[question] = pastAnswer{value, began}
	}
	return value, err
}
