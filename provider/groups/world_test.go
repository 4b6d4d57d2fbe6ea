package groups_test

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// world is the mock under a store that tests can tamper with, and behind reads that they can falsify.
type world struct {
	*mock.Cloud
	*testing.T
	store memory
	// wire, if set, edits the configuration of each process's groups.
	wire func(*groups.Config)

	// traits and options are those of the next process to start.
	traits  provider.InstanceTraits
	options provider.Options
	// client and groups belong to the last process that started.
	client *provider.Client
	groups *provider.NodeGroupClient

	misreads atomic.Pointer[misreads]
	// listed counts the instances in the answers to all lists.
	listed atomic.Int64

	mu sync.Mutex
	// tokens holds the idempotency token of each create that was sent.
	tokens []string
	// launches holds the spec of each of them.
	launches []provider.InstanceSpec
	// refuse, if set, can fail a create in its reply.
	refuse func(context.Context, provider.InstanceSpec) error
}

// misreads say what the cloud gets wrong. Each field may be unset.
type misreads struct {
	// Lists leave out all these instances. By ID the first kind is found, the second is
	// not found, and the third gets no answer.
	unlisted, denied, unreachable selector
	// lockedBalancer is the name of a load balancer that has failed, and takes no change.
	lockedBalancer string
	// staleBalancer answers every read of a load balancer.
	staleBalancer provider.LoadBalancerView
}

type selector func(provider.Instance) bool

func (s selector) has(in provider.Instance) bool { return s != nil && s(in) }

func everything(provider.Instance) bool { return true }

func named(names ...string) selector {
	return func(in provider.Instance) bool { return slices.Contains(names, in.Spec.Name) }
}

func inZone(zone string) selector {
	return func(in provider.Instance) bool { return in.Status.Zone == zone }
}

func agedBetween(from, to time.Duration) selector {
	return func(in provider.Instance) bool {
		age := time.Since(in.Status.CreatedAt)
		return age >= from && age < to
	}
}

func (w *world) misread(m misreads) { w.misreads.Store(&m) }

// run runs a subtest in virtual time, on a cloud that may lag by a minute and takes no tokens.
func run(t *testing.T, name string, f func(*testing.T, *world)) { runOn(t, name, mock.Config{}, f) }

func runOn(t *testing.T, name string, config mock.Config, f func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{Cloud: mock.New(config), T: t, options: provider.Options{Owner: "test"}}
			w.traits = provider.InstanceTraits{Project: "blue", Region: "north", ReadLag: time.Minute}
			w.traits.IdempotentCreates = config.ReadLag > 0
			w.misread(misreads{})
			w.restart()
			f(t, w)
		})
	})
}

// restart returns the client of a new process.
func (w *world) restart() *provider.Client {
	client, err := provider.NewClient(w, w.options)
	require.NoError(w.T, err)
	w.client = client
	w.groups = client.NodeGroups
	return client
}

func (w *world) Instances() provider.InstanceDriver {
	return instances{w.Cloud.Instances(), w, w.traits}
}

func (w *world) NodeGroups() provider.NodeGroupDriver {
	config := groups.Config{Instances: w.Instances(), Store: &w.store}
	if w.wire != nil {
		w.wire(&config)
	}
	return groups.New(config)
}

func (w *world) LoadBalancers() provider.LoadBalancerDriver {
	return balancers{w.Cloud.LoadBalancers(), w}
}

type instances struct {
	provider.InstanceDriver
	world  *world
	traits provider.InstanceTraits
}

func (d instances) Traits() provider.InstanceTraits { return d.traits }

func (d instances) shown(all []provider.Instance) []provider.Instance {
	m := d.world.misreads.Load()
	all = slices.DeleteFunc(all, func(in provider.Instance) bool {
		return m.unlisted.has(in) || m.denied.has(in) || m.unreachable.has(in)
	})
	d.world.listed.Add(int64(len(all)))
	return all
}

func (d instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	all, err := d.InstanceDriver.List(ctx, r)
	if r.Limit > 0 {
		all = all[:min(len(all), r.Limit)]
	}
	return d.shown(all), err
}

func (d instances) ListChanges(ctx context.Context, r provider.ChangesRequest) (provider.InstanceChanges, error) {
	changes, err := d.InstanceDriver.(provider.ChangeLister).ListChanges(ctx, r)
	changes.Changed = d.shown(changes.Changed)
	return changes, err
}

func (d instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	in, err := d.InstanceDriver.Get(ctx, r)
	switch m := d.world.misreads.Load(); {
	case err != nil:
		return nil, err
	case m.denied.has(*in):
		return nil, provider.ErrNotFound
	case m.unreachable.has(*in):
		return nil, provider.Errorf(provider.ErrUnavailable, "its zone is down")
	}
	return in, nil
}

// Next notes each create, and lets the test refuse it.
func (d instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	step, err := d.InstanceDriver.Next(ctx, goal)
	if err != nil || goal.Current != nil || goal.Spec == nil {
		return step, err
	}
	create := step.Writes[0][0].Do
	step.Writes[0][0].Do = func(ctx context.Context) (provider.Operation, error) {
		d.world.mu.Lock()
		d.world.tokens = append(d.world.tokens, goal.Token)
		d.world.launches = append(d.world.launches, *goal.Spec)
		refuse := d.world.refuse
		d.world.mu.Unlock()
		if refuse != nil {
			if err := refuse(ctx, *goal.Spec); err != nil {
				return nil, err
			}
		}
		return create(ctx)
	}
	return step, nil
}

type balancers struct {
	provider.LoadBalancerDriver
	world *world
}

func (d balancers) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	m := d.world.misreads.Load()
	if m.staleBalancer != nil {
		return m.staleBalancer, nil
	}
	view, err := d.LoadBalancerDriver.Read(ctx, r)
	if err == nil && r.Name == m.lockedBalancer {
		view.Observed().Status.State = provider.StateFailed
		return lockedView{view}, nil
	}
	return view, err
}

type lockedView struct{ provider.LoadBalancerView }

func (lockedView) Next(context.Context, provider.LoadBalancerGoal) (provider.Step, error) {
	return provider.Step{Err: provider.Errorf(provider.ErrFailed, "the cloud has locked it")}, nil
}

// web has no size unless one is given.
func web(size ...int) provider.NodeGroupSpec {
	spec := provider.NodeGroupSpec{Name: "web", Template: provider.Template{MachineType: "small"}}
	if len(size) > 0 {
		spec.Size = &size[0]
	}
	return spec
}

// spread is web in two zones.
func spread(size int) provider.NodeGroupSpec {
	spec := web(size)
	spec.Zones = []string{"az1", "az2"}
	return spec
}

func api(size int) provider.NodeGroupSpec {
	spec := web(size)
	spec.Name = "api"
	return spec
}

func balancer(name string, groups ...string) provider.LoadBalancerSpec {
	return provider.LoadBalancerSpec{Name: name, Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: groups}}
}

func (w *world) ensure(spec provider.NodeGroupSpec, opts ...provider.CallOption) *provider.NodeGroup {
	w.Helper()
	group, err := w.groups.Ensure(w.Context(), spec, opts...)
	require.NoError(w.T, err)
	return group
}

func (w *world) ensureBalancer(spec provider.LoadBalancerSpec) {
	w.Helper()
	_, err := w.client.LoadBalancers.Ensure(w.Context(), spec)
	require.NoError(w.T, err)
}

// within returns a context that ends after so long.
func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), d)
	w.Cleanup(cancel)
	return ctx
}

// keepEnsuring calls Ensure under NoWait every second for so long, as an eager controller would.
func (w *world) keepEnsuring(d time.Duration, spec provider.NodeGroupSpec, beforeEach func()) {
	for start := time.Now(); time.Since(start) < d; time.Sleep(time.Second) {
		beforeEach()
		_, _ = w.groups.Ensure(w.Context(), spec, provider.NoWait()) // Tests judge by what the cloud holds.
	}
}

// processes are the ways in which a series of calls can be made, as arguments for keepEnsuring.
var processes = map[string]func(*world) func(){
	"one process":             func(*world) func() { return func() {} },
	"a new process each time": func(w *world) func() { return func() { w.restart() } },
}

func (w *world) count(op mock.Op) int {
	return len(slices.DeleteFunc(w.Requests(), func(r mock.Request) bool { return r.Op != op }))
}

// machineNames returns the names of the instances that really exist.
func (w *world) machineNames() (names []string) {
	for _, r := range w.Inventory() {
		if r.Kind == provider.KindInstance {
			names = append(names, r.Name)
		}
	}
	return names
}

// backends returns the names of the machines that a load balancer really has.
func (w *world) backends(name string) (names []string) {
	w.Helper()
	view, err := w.Cloud.LoadBalancers().Read(w.Context(), provider.ReadRequest{Owner: "test", Name: name})
	require.NoError(w.T, err)
	for _, b := range view.Observed().Status.Listeners[0].Backends {
		names = append(names, b.Name)
	}
	return names
}

// recordFields returns the fields of the first record's JSON.
func (w *world) recordFields() (fields map[string]json.RawMessage) {
	require.NoError(w.T, json.Unmarshal(w.store.records[0].Data, &fields))
	return fields
}

// setRecordField sets a field of the first record to a piece of JSON, or removes it if that is empty.
func (w *world) setRecordField(name, value string) {
	fields := w.recordFields()
	delete(fields, name)
	if value != "" {
		fields[name] = json.RawMessage(value)
	}
	data, err := json.Marshal(fields)
	require.NoError(w.T, err)
	w.store.records[0].Data = data
}

func machines(g *provider.NodeGroup) (ids []string) {
	for _, m := range g.Status.Members {
		ids = append(ids, m.ProviderID)
	}
	return ids
}

func memberNames(g *provider.NodeGroup) (names []string) {
	for _, m := range g.Status.Members {
		names = append(names, m.Name)
	}
	return names
}
