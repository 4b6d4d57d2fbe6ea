package ccm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/muster/muster/provider"
)

const (
	backendWorkers = 4
	// firstRetry is the wait after a failure that the cloud does not call temporary. It doubles up to the resync period.
	firstRetry = 5 * time.Second
	// resyncJitter spreads the Services' checks over a further tenth of the period.
	resyncJitter = 0.1
)

// backendSync keeps each Service's backends in step with the Nodes, in the background.
//
// The service controller cannot do that alone. It records a warning whenever a
// change is merely in progress, and it never looks again once a call has succeeded.
type backendSync struct {
	client   *provider.Client
	events   *events
	selector nodeSelector
	period   time.Duration

	mu sync.Mutex
	// services and queue are keyed by the name of the load balancer. queue is nil until start.
	services map[string]*serviceMemory
	queue    workqueue.TypedRateLimitingInterface[string]
	// nodes is nil until watch, and nodesSynced tells when it has them all.
	nodes       corelisters.NodeLister
	nodesSynced func() bool
}

// serviceMemory is what this process knows of one Service. Losing it loses no work.
type serviceMemory struct {
	// Mutex guards the fields, and is held for each call to the cloud, so that older Nodes never overwrite newer.
	sync.Mutex
	// service and nodes are those of the controller's last call.
	service *corev1.Service
	nodes   []*corev1.Node
	// lastReport is the last event about the backends, which is not repeated.
	lastReport string
	// served is true once an EnsureLoadBalancer has succeeded.
	served bool
	// askedForInternal is true if the Service has had an annotation that makes it internal.
	askedForInternal bool
	// attempt is the EnsureLoadBalancer that is in progress, if any.
	attempt *attempt
}

func newBackendSync(client *provider.Client, config LoadBalancerConfig, events *events) *backendSync {
	return &backendSync{
		client: client, events: events, selector: config.NodeSelector,
		period:   cmp.Or(time.Duration(config.ResyncPeriod), defaultResyncPeriod),
		services: map[string]*serviceMemory{},
	}
}

// start runs the workers until ctx ends.
func (b *backendSync) start(ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue != nil {
		return
	}
	b.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, b.period))
	context.AfterFunc(ctx, b.queue.ShutDown)
	for range backendWorkers {
		go b.work(ctx)
	}
	for name := range b.services {
		b.queue.Add(name)
	}
}

// hold notes the controller's latest word on a Service, and returns its memory, locked.
func (b *backendSync) hold(service *corev1.Service, nodes []*corev1.Node) *serviceMemory {
	name := loadBalancerName(service)
	b.mu.Lock()
	memory := b.services[name]
	if memory == nil {
		memory = &serviceMemory{}
		b.services[name] = memory
	}
	b.mu.Unlock()

	memory.Lock()
	memory.service = service
	memory.nodes = nodes
	return memory
}

// forget stops the work for a Service whose load balancer is to go.
func (b *backendSync) forget(service *corev1.Service) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.services, loadBalancerName(service))
}

// follow begins to make the Nodes the backends, and leaves the rest to the
// workers. If there are none it returns the error, for the controller to call again.
func (b *backendSync) follow(ctx context.Context, memory *serviceMemory) error {
	err := b.setBackends(ctx, memory)
	if !b.schedule(loadBalancerName(memory.service), err) {
		return err
	}
	if _, temporary := provider.RetryAfter(err); temporary {
		return nil
	}
	return err
}

// schedule sets the next look at a load balancer by how the last one ended. It reports whether there are workers to take it.
func (b *backendSync) schedule(name string, outcome error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue == nil {
		return false
	}
	after, temporary := provider.RetryAfter(outcome)
	switch {
	case temporary:
		b.queue.AddAfter(name, after)
	case outcome != nil:
		b.queue.AddRateLimited(name)
	default:
		b.queue.Forget(name)
		b.queue.AddAfter(name, wait.Jitter(b.period, resyncJitter))
	}
	return true
}

func (b *backendSync) work(ctx context.Context) {
	for {
		name, stopped := b.queue.Get()
		if stopped {
			return
		}
		b.resync(ctx, name)
		b.queue.Done(name)
	}
}

func (b *backendSync) resync(ctx context.Context, name string) {
	b.mu.Lock()
	memory := b.services[name]
	b.mu.Unlock()
	if memory == nil || ctx.Err() != nil {
		b.queue.Forget(name)
		return
	}
	memory.Lock()
	defer memory.Unlock()
	if memory.service == nil {
		return // The controller's first call is about to begin, and will schedule the next look.
	}
	if nodes := b.currentNodes(); len(nodes) > 0 {
		memory.nodes = nodes
	}

	err := b.setBackends(ctx, memory)
	if errors.Is(err, provider.ErrNotFound) {
		// Only EnsureLoadBalancer creates one, and it schedules the next look.
		b.queue.Forget(name)
		if memory.served && memory.attempt == nil {
			b.report(ctx, memory, backendsNotUpdated, "The load balancer has gone. Change any annotation of the Service to have it created again")
		}
		return
	}
	b.schedule(name, err)
	if isFailure(err) && ctx.Err() == nil {
		b.report(ctx, memory, backendsNotUpdated, "The backends do not follow the Nodes: "+err.Error())
	}
}

// isFailure tells an error that an operator should hear of from work that is under way.
func isFailure(err error) bool {
	underWay := errors.Is(err, provider.ErrInProgress) || errors.Is(err, provider.ErrBusy) || errors.Is(err, provider.ErrThrottled)
	return err != nil && !underWay
}

func (b *backendSync) setBackends(ctx context.Context, memory *serviceMemory) error {
	return b.apply(ctx, memory, func(backends *provider.Backends) (*provider.LoadBalancer, error) {
		if backends == nil {
			return nil, nil
		}
		name := loadBalancerName(memory.service)
		return b.client.LoadBalancers.SetBackends(ctx, name, *backends, provider.NoWait(), provider.SkipUnusableBackends())
	})
}

// apply makes a change with the Service's Nodes, and tells of those that did not become backends.
func (b *backendSync) apply(ctx context.Context, memory *serviceMemory, change backendChange) error {
	var named int
	nodes := selectNodes(memory.service, b.selector, memory.nodes)
	balancer, err := withBackends(ctx, b.client, nodes, func(backends *provider.Backends) (*provider.LoadBalancer, error) {
		if backends != nil {
			named = len(backends.Instances)
		}
		return change(backends)
	})
	if err != nil || balancer == nil {
		return err
	}

	const reason = "their machines are being deleted, or have no address that the load balancer can reach"
	joined := countBackends(balancer)
	switch {
	case len(nodes) == 0 && len(memory.nodes) > 0:
		b.report(ctx, memory, backendsNotUpdated, "There are no backends: no Node matches the node selector")
	case joined >= named:
		memory.lastReport = ""
	case joined == 0:
		b.report(ctx, memory, backendsNotUpdated, "No Node is a backend: "+reason)
	default:
		b.report(ctx, memory, nodesLeftOut, fmt.Sprintf("%d of %d Nodes are not backends: %s", named-joined, named, reason))
	}
	return nil
}

func countBackends(balancer *provider.LoadBalancer) int {
	most := 0
	for _, listener := range balancer.Status.Listeners {
		most = max(most, len(listener.Backends))
	}
	return most
}

func (b *backendSync) report(ctx context.Context, memory *serviceMemory, kind eventKind, message string) {
	if message != memory.lastReport {
		memory.lastReport = message
		b.events.emit(ctx, memory.service, kind, "%s", message)
	}
}
