package ccm

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/muster/muster/provider"
)

// attempt is the work toward one version of a Service, which takes several calls of
// EnsureLoadBalancer. It keeps what they have learned, so that none is refused twice for the same thing.
type attempt struct {
	service *corev1.Service
	concessions
	// lookedUp is true once concessions.current has been read. It stays as it was
	// then, so a load balancer that is being replaced still counts as serving.
	lookedUp bool
	// takingOver is true if concessions.current was cloud-provider-openstack's.
	takingOver bool
}

func (a *attempt) isFor(service *corev1.Service) bool {
	if a == nil {
		return false
	}
	return maps.Equal(a.service.Annotations, service.Annotations) && equality.Semantic.DeepEqual(a.service.Spec, service.Spec)
}

// ensurer makes one call of EnsureLoadBalancer.
type ensurer struct {
	*loadBalancers
	*attempt
	memory *serviceMemory
}

func newEnsurer(l *loadBalancers, memory *serviceMemory) ensurer {
	return ensurer{loadBalancers: l, attempt: memory.attempt, memory: memory}
}

// run asks for all that the Service says, and after each refusal that it may give way to, for less.
func (e ensurer) run(ctx context.Context) (*corev1.LoadBalancerStatus, error) {
	if e.mayHavePredecessor() {
		if err := e.lookUp(ctx); err != nil {
			return nil, err
		}
	}
	for {
		status, err := e.try(ctx)
		if err == nil {
			return status, nil
		}
		if err := e.concede(ctx, err); err != nil {
			return nil, err
		}
	}
}

func (e ensurer) try(ctx context.Context) (*corev1.LoadBalancerStatus, error) {
	wanted, err := e.translate(e.service, e.concessions)
	if err != nil {
		return nil, err
	}
	if wanted.exposure.internalBy != "" {
		e.memory.askedForInternal = true
	}
	var balancer *provider.LoadBalancer
	err = e.backends.apply(ctx, e.memory, func(backends *provider.Backends) (*provider.LoadBalancer, error) {
		wanted.spec.Backends = backends
		balancer, err = e.write(ctx, wanted)
		return balancer, err
	})
	if err != nil {
		return nil, e.explain(ctx, wanted, err)
	}
	if e.takingOver {
		e.events.emit(ctx, e.service, tookOver, "Took over load balancer %s from cloud-provider-openstack", balancer.Status.ID)
	}
	return statusOf(balancer, wanted.hostname), nil
}

func (e ensurer) callOptions() []provider.CallOption {
	options := []provider.CallOption{provider.NoWait(), provider.SkipUnusableBackends()}
	if e.takingOver {
		options = append(options, provider.AdoptID(e.current.Status.ID))
	}
	return options
}

func (e ensurer) write(ctx context.Context, wanted *translation) (*provider.LoadBalancer, error) {
	balancer, err := e.client.LoadBalancers.Ensure(ctx, wanted.spec, e.callOptions()...)
	mayReplace := errors.Is(err, provider.ErrNeedsReplace) && balancer != nil && !e.takingOver
	if !mayReplace || !e.asksForNewAddress(wanted, balancer) {
		return balancer, err
	}
	if !e.lookedUp {
		e.current = balancer
		e.lookedUp = true
	}
	return e.client.LoadBalancers.Ensure(ctx, wanted.spec, append(e.callOptions(), provider.AllowReplace())...)
}

// asksForNewAddress reports whether the Service itself rules out the address
// that it has. A slip in the configuration must not change every Service's.
func (e ensurer) asksForNewAddress(wanted *translation, current *provider.LoadBalancer) bool {
	switch {
	case wanted.spec.Internal == current.Spec.Internal:
		requested, err := netip.ParseAddr(wanted.spec.Address)
		return err == nil && requested != current.Status.Address
	case wanted.spec.Internal:
		return wanted.exposure.internalBy != ""
	}
	// With no annotation, a removed one looks like a changed default, unless this process saw it.
	return wanted.exposure.public || e.memory.askedForInternal
}

// explain puts a refusal of the spec in the terms of the Service.
func (e ensurer) explain(ctx context.Context, wanted *translation, err error) error {
	refusal := provider.AsError(err)
	switch {
	case errors.Is(err, provider.ErrNeedsReplace):
		return e.explainReplacement(ctx, wanted, refusal)
	case refusal.Code != provider.ErrInvalid && refusal.Code != provider.ErrUnsupported:
		return err
	}
	if behind := annotationsBehind(refusal.Field, e.service, e.ignored); len(behind) > 0 {
		return refuseAnnotation(behind[0].key(), refusal.Code, refusal.Message)
	}
	return wanted.inServiceTerms(err)
}

// explainReplacement finds what in the Service or the configuration would cost the load balancer its address.
func (e ensurer) explainReplacement(ctx context.Context, wanted *translation, refusal *provider.Error) error {
	plan, err := e.client.LoadBalancers.Plan(ctx, wanted.spec, e.callOptions()...)
	if _, temporary := provider.RetryAfter(err); temporary {
		return err
	}
	if plan == nil {
		return refusal
	}
	for _, change := range plan.Fields {
		behind := annotationsBehind(change.Field, e.service, e.ignored)
		if i := slices.IndexFunc(behind, func(a openStackAnnotation) bool { return a.fixed }); i >= 0 {
			return refuseAnnotation(behind[i].key(), provider.ErrNeedsReplace, "only a new load balancer can have this value")
		}
	}
	if slices.ContainsFunc(plan.Fields, func(c provider.FieldChange) bool { return c.Field == string(provider.FieldInternal) }) {
		refusal.Message += "; say which the Service is to be, with the annotation " + AnnotationInternal
	}
	return refusal
}

// concede gives up what was refused and returns nil, or returns why the Service cannot be served.
func (e ensurer) concede(ctx context.Context, refusal error) error {
	if !e.checkNodePorts && servicehelpers.NeedsHealthCheck(e.service) && refusesKindOfCheck(refusal) {
		e.checkNodePorts = true
		return nil
	}
	annotation, ok := errors.AsType[*annotationError](refusal)
	if !ok {
		return refusal
	}
	if err := e.lookUp(ctx); err != nil {
		return err
	}
	if !serves(e.current) {
		return refusal
	}
	e.ignored = append(e.ignored, annotation.key)
	e.events.emit(ctx, e.service, annotationIgnored, "Ignoring the annotation %s: %s", annotation.key, annotation.cause.Message)
	return nil
}

// refusesKindOfCheck is true of Octavia's OVN driver, which has neither HTTP checks nor a separate port for them.
func refusesKindOfCheck(err error) bool {
	e := provider.AsError(err)
	aboutKind := strings.HasSuffix(e.Field, "healthCheck.protocol") || strings.HasSuffix(e.Field, "healthCheck.port")
	return e.Code == provider.ErrUnsupported && aboutKind
}

// serves reports that clients may be using the load balancer, which may be nil.
func serves(balancer *provider.LoadBalancer) bool {
	if balancer == nil || balancer.Status.State == provider.StateDeleting || len(balancer.Status.Listeners) == 0 {
		return false
	}
	return balancer.Status.Address.IsValid() || balancer.Status.Hostname != ""
}

// lookUp reads the load balancer that the Service has, once for each attempt.
func (e ensurer) lookUp(ctx context.Context) error {
	if e.lookedUp {
		return nil
	}
	current, err := e.client.LoadBalancers.Get(ctx, loadBalancerName(e.service), provider.NoWait())
	if errors.Is(err, provider.ErrNotFound) {
		current, err = e.findPredecessor(ctx)
		e.takingOver = current != nil
	}
	if err != nil {
		return err
	}
	e.current = current
	e.lookedUp = true
	return nil
}
