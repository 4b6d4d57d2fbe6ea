// Package standin plays IronCore's controllers in tests: the scheduler, the machine pool, the
// maker of ephemeral objects and the network. It drives the in-process API server of package
// ironcoretest and a real kube-apiserver alike.
//
// It has no goroutine and no timer. Its host tells it of every change and asks it to do what is due.
package standin

import (
	"container/heap"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster/muster/ironcore/internal/api"
)

// Key names an object. With no name it stands for every object of its kind in the namespace.
type Key struct {
	Kind            api.Kind
	Namespace, Name string
}

// KeyOf returns obj's key.
func KeyOf(obj api.Object) Key { return Key{api.KindOf(obj), obj.GetNamespace(), obj.GetName()} }

func (k Key) compare(other Key) int {
	if k.Kind != other.Kind {
		return strings.Compare(string(k.Kind), string(other.Kind))
	}
	return strings.Compare(k.Name, other.Name)
}

// Store is the API server. What it returns is shared, and must not be changed. It reports
// each write to Observe before the write returns.
type Store interface {
	// Get returns nil if there is no such object.
	Get(Key) api.Object
	// List returns objects in the order of their names.
	List(kind api.Kind, namespace string) []api.Object
	Create(api.Object) error
	Update(api.Object) error
	UpdateStatus(api.Object) error
	Delete(api.Object, metav1.DeletionPropagation) error
}

// Config sets the pace.
type Config struct {
	// Reaction is how long a controller takes to notice a change.
	Reaction time.Duration
	// Boot and Shutdown are how long a machine takes to start, and to stop or be destroyed.
	Boot, Shutdown time.Duration
	// Wiring is how long the network takes to serve an interface or a load balancer.
	Wiring time.Duration
	// CollectGarbage also plays Kubernetes' garbage collector.
	CollectGarbage bool
}

// Controllers holds the controllers' memory. It is not safe for concurrent use.
type Controllers struct {
	cfg   Config
	store Store

	now     time.Time // of the task that is running
	current Key
	tasks   tasks
	added   int
	queued  map[Key]bool
	readers map[Key]map[Key]bool // the objects to reconcile when one changes
	steps   map[types.UID]step

	dependants map[types.UID]map[Key]bool
	placed     map[placement]int
	addresses  map[Key]*addressPool
	public     map[bool]netip.Addr // the last one given out, by whether it is IPv6
}

// step is something slow that an object is doing.
type step struct {
	name string
	end  time.Time
}

// New returns controllers that work on store.
func New(store Store, cfg Config) *Controllers {
	return &Controllers{
		cfg: cfg, store: store,
		queued: map[Key]bool{}, readers: map[Key]map[Key]bool{}, steps: map[types.UID]step{},
		dependants: map[types.UID]map[Key]bool{}, placed: map[placement]int{}, addresses: map[Key]*addressPool{},
		public: map[bool]netip.Addr{false: netip.MustParseAddr("198.18.0.0"), true: netip.MustParseAddr("2001:db8::")},
	}
}

// Now returns the time to which Run has advanced.
func (c *Controllers) Now() time.Time { return c.now }

// Observe reports a change. Before is nil for a new object, and after for one that is gone.
func (c *Controllers) Observe(before, after api.Object) {
	obj := after
	if after == nil {
		obj = before
		delete(c.steps, obj.GetUID())
		c.release(obj)
	}
	key := KeyOf(obj)
	c.trackPlacement(before, after)
	c.trackOwners(key, before, after)
	if after != nil {
		c.wake(key)
	}
	c.wakeReaders(key)
	c.wakeReaders(Key{Kind: key.Kind, Namespace: key.Namespace})
}

// Run does everything that was due by now, in order, each task at its own time.
func (c *Controllers) Run(now time.Time) {
	for len(c.tasks) > 0 && !c.tasks[0].at.After(now) {
		task := heap.Pop(&c.tasks).(task)
		c.now = task.at
		c.current = task.key
		delete(c.queued, task.key)
		if obj := c.store.Get(task.key); obj != nil && c.reconcile(obj) != nil {
			c.wake(task.key)
		}
	}
	c.now = now
}

func (c *Controllers) reconcile(obj api.Object) error {
	if c.cfg.CollectGarbage {
		if acted, err := c.collect(obj); acted {
			return err
		}
	}
	switch obj := obj.(type) {
	case *api.Machine:
		return c.machine(*obj)
	case *api.NetworkInterface:
		return c.networkInterface(*obj)
	case *api.Volume:
		return c.volume(*obj)
	case *api.Prefix:
		return c.prefix(*obj)
	case *api.VirtualIP:
		return c.virtualIP(*obj)
	case *api.LoadBalancer:
		return c.loadBalancer(*obj)
	}
	return nil
}

func (c *Controllers) wake(key Key) {
	if !c.queued[key] {
		c.queued[key] = true
		c.runAt(key, c.now.Add(c.cfg.Reaction))
	}
}

func (c *Controllers) wakeReaders(key Key) {
	if readers := c.readers[key]; len(readers) > 0 {
		delete(c.readers, key)
		for _, reader := range slices.SortedFunc(maps.Keys(readers), Key.compare) {
			c.wake(reader)
		}
	}
}

func (c *Controllers) runAt(key Key, at time.Time) {
	c.added++
	heap.Push(&c.tasks, task{at, c.added, key})
}

// watch has the running task run again when key changes.
func (c *Controllers) watch(key Key) {
	if c.readers[key] == nil {
		c.readers[key] = map[Key]bool{}
	}
	c.readers[key][c.current] = true
}

// get reads and watches an object in the running task's namespace. It returns nil for a missing one.
func get[T api.Object](c *Controllers, name string) (obj T) {
	key := Key{Kind: api.KindOf(obj), Name: name}
	if key.Kind.Namespaced() {
		key.Namespace = c.current.Namespace
	}
	c.watch(key)
	obj, _ = c.store.Get(key).(T)
	return obj
}

// hasLasted reports whether the named step has gone on for d. The first call begins it.
func (c *Controllers) hasLasted(obj api.Object, name string, d time.Duration) bool {
	s := c.steps[obj.GetUID()]
	if s.name != name {
		s = step{name, c.now.Add(d)}
		c.steps[obj.GetUID()] = s
		c.runAt(c.current, s.end)
	}
	return !c.now.Before(s.end)
}

// ephemeral returns the metadata of an object that IronCore makes for owner.
func ephemeral(owner api.Object, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), Name: name, Labels: labels, OwnerReferences: api.OwnedBy(owner),
		Annotations: map[string]string{"common.ironcore.dev/ephemeral-managed-by": "ephemeral-manager"},
	}
}

// fits reports whether an ephemeral object can have that name. If not, its owner waits for ever.
func fits(name string) bool { return len(name) <= validation.DNS1123LabelMaxLength }

// addFinalizer adds a finalizer to obj, which must be a copy.
func (c *Controllers) addFinalizer(obj api.Object, finalizer string) error {
	obj.SetFinalizers(append(slices.Clip(obj.GetFinalizers()), finalizer))
	return c.store.Update(obj)
}

// removeFinalizer removes a finalizer from obj, which must be a copy.
func (c *Controllers) removeFinalizer(obj api.Object, finalizer string) error {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		return nil
	}
	obj.SetFinalizers(slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(f string) bool { return f == finalizer }))
	return c.store.Update(obj)
}

type task struct {
	at    time.Time
	order int
	key   Key
}

// tasks is a heap with the earliest task first.
type tasks []task

func (t tasks) Len() int      { return len(t) }
func (t tasks) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *tasks) Push(x any)   { *t = append(*t, x.(task)) }

func (t tasks) Less(i, j int) bool {
	if t[i].at.Equal(t[j].at) {
		return t[i].order < t[j].order
	}
	return t[i].at.Before(t[j].at)
}

func (t *tasks) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
