package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/provider"
)

const (
	// schedulerGrace is how long a scheduler that says nothing gets to find a pod a node.
	schedulerGrace = 10 * time.Second
	// maxNote is the length of the longest message that an Event can hold.
	maxNote = 1024
)

// reconciler gives a Job its pool. A request names the Job, which may be gone.
type reconciler struct {
	settings
	cache, server client.Reader
	pools         *provider.NodeGroupClient
	recorder      events.EventRecorder

	// memory holds a *progress for each Job. Losing it costs a read, or an early retry.
	memory sync.Map
}

// progress is what is known of a Job's pool. One worker at a time handles a Job.
type progress struct {
	// shape and zone are what the pods ask of the pool that is being made or kept,
	// and found is the pool if it was there already.
	shape, zone string
	found       *provider.NodeGroupSpec
	// discarding says that the pool must go, and retryAt is the earliest time for another.
	discarding bool
	retryAt    time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
	err := r.cache.Get(ctx, req.NamespacedName, job)
	if apierrors.IsNotFound(err) {
		// A cache that is behind must not cost a Job its slice.
		err = r.server.Get(ctx, req.NamespacedName, job)
	}
	if apierrors.IsNotFound(err) || (err == nil && over(job)) {
		r.memory.Delete(req.NamespacedName)
		return requeue(r.pools.Delete(ctx, poolName(req.NamespacedName), provider.NoWait(), r.report(job)))
	} else if err != nil {
		return ctrl.Result{}, err
	}

	stored, _ := r.memory.LoadOrStore(req.NamespacedName, &progress{})
	p := stored.(*progress)
	if p.discarding {
		if err := r.pools.Delete(ctx, poolName(req.NamespacedName), provider.NoWait(), r.report(job)); err != nil {
			return requeue(err)
		}
		p.discarding = false
	}
	if wait := time.Until(p.retryAt); wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	return r.provide(ctx, job, p)
}

// provide works out the pool that the Job's pods need, and creates it or keeps the one that fits.
func (r *reconciler) provide(ctx context.Context, job *batchv1.Job, p *progress) (ctrl.Result, error) {
	var list corev1.PodList
	if err := r.cache.List(ctx, &list, client.InNamespace(job.Namespace), client.MatchingFields{jobIndex: string(job.UID)}); err != nil {
		return ctrl.Result{}, err
	}
	if len(list.Items) == 0 {
		return ctrl.Result{}, nil
	}
	// The oldest pod speaks for all. Webhooks, such as JobSet's, add selectors to the later ones.
	first := slices.MinFunc(list.Items, func(a, b corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	spec, err := r.poolFor(client.ObjectKeyFromObject(job), &first.Spec)
	if err == nil {
		err = r.pools.Validate(spec)
	}
	if err != nil {
		r.record(job, corev1.EventTypeWarning, "InvalidTPURequest", "Ensure", err.Error())
		return ctrl.Result{}, nil
	}

	shape := spec.Template.NodeLabels[shapeLabel]
	zone := first.Spec.NodeSelector[corev1.LabelTopologyZone]
	if p.shape != shape || p.zone != zone {
		p.found = nil
		pool, err := r.pools.Get(ctx, spec.Name, provider.NoWait())
		switch {
		case errors.Is(err, provider.ErrNotFound):
			if wait, pending := pendingFor(list.Items); !pending || wait > 0 {
				return ctrl.Result{RequeueAfter: wait}, nil
			}
		case err != nil:
			r.recordFailedRead(job, err)
			return requeue(err)
		case pool.Spec.Template.NodeLabels[shapeLabel] != shape, zone != "" && !slices.Contains(pool.Spec.Zones, zone):
			*p = progress{discarding: true}
			return ctrl.Result{RequeueAfter: time.Second}, nil
		case pool.Status.State != provider.StateDeleting:
			p.found = &pool.Spec
		}
		p.shape = shape
		p.zone = zone
	}
	return r.ensure(ctx, job, p, spec)
}

// recordFailedRead tells the Job of an error that another attempt will not mend.
func (r *reconciler) recordFailedRead(job *batchv1.Job, err error) {
	if _, again := provider.RetryAfter(err); !again {
		r.record(job, corev1.EventTypeWarning, reasons[provider.EventRequestFailed], "Get", err.Error())
	}
}

// ensure takes the pool a step toward spec, and discards one that has failed.
func (r *reconciler) ensure(ctx context.Context, job *batchv1.Job, p *progress, spec provider.NodeGroupSpec) (ctrl.Result, error) {
	if p.found != nil {
		// The flags may have changed since it was made.
		spec.Zones = p.found.Zones
		spec.Extensions = p.found.Extensions
	}

	pool, err := r.pools.Ensure(ctx, spec, provider.NoWait(), r.report(job))
	// This is how a pool in ERROR answers. GKE would keep it, and bill for the nodes that did start.
	if errors.Is(err, provider.ErrNeedsReplace) && pool != nil && pool.Status.State == provider.StateFailed {
		*p = progress{discarding: true, retryAt: time.Now().Add(r.retryAfter)}
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	return requeue(err)
}

// sweep asks for a look at every pool's Job, which finds those that went while nobody watched.
func (r *reconciler) sweep(ctx context.Context, add func(ctrl.Request)) {
	pools, err := r.pools.List(ctx)
	if err != nil {
		ctrl.Log.Error(err, "Cannot list the node pools")
	}
	for _, pool := range pools {
		labels := pool.Spec.Template.NodeLabels
		if job := (types.NamespacedName{Namespace: labels[namespaceLabel], Name: labels[jobLabel]}); poolName(job) == pool.Spec.Name {
			add(ctrl.Request{NamespacedName: job})
		}
	}
}

func requeue(err error) (ctrl.Result, error) {
	if after, ok := provider.RetryAfter(err); ok {
		return ctrl.Result{RequeueAfter: after}, nil
	}
	return ctrl.Result{}, err
}

// over reports that a Job will start no more pods, at least until it is resumed.
func over(job *batchv1.Job) bool {
	suspended := job.Spec.Suspend != nil && *job.Spec.Suspend
	finished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
	})
	return job.DeletionTimestamp != nil || suspended || finished
}

// pendingFor reports whether a pod lacks a node, and how long the scheduler may still take to find one.
func pendingFor(pods []corev1.Pod) (wait time.Duration, pending bool) {
	for _, pod := range pods {
		unscheduled := pod.Status.Phase == corev1.PodPending && pod.Spec.NodeName == ""
		gated := len(pod.Spec.SchedulingGates) > 0
		if !unscheduled || gated || pod.DeletionTimestamp != nil {
			continue
		}
		wait = time.Until(pod.CreationTimestamp.Add(schedulerGrace))
		pending = true
		if wait <= 0 || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
		}) {
			return 0, true
		}
	}
	return wait, pending
}

// reasons name the Events. Their action is Ensure or Delete.
var reasons = map[provider.EventKind]string{
	provider.EventStarted:         "NodePoolStarted",
	provider.EventRequestFailed:   "NodePoolRequestFailed",
	provider.EventOperationFailed: "NodePoolOperationFailed",
	provider.EventSucceeded:       "NodePoolSucceeded",
}

// report turns the events of a call into Kubernetes Events on the Job.
func (r *reconciler) report(job *batchv1.Job) provider.CallOption {
	return provider.OnEvent(func(e provider.Event) {
		switch reason := reasons[e.Kind]; {
		case reason == "" || (e.Kind == provider.EventSucceeded && !e.Changed):
		case e.Err != nil:
			r.record(job, corev1.EventTypeWarning, reason, e.Method, e.Err.Error())
		default:
			r.record(job, corev1.EventTypeNormal, reason, e.Method, e.Method+" of "+e.String())
		}
	})
}

func (r *reconciler) record(job *batchv1.Job, kind, reason, action, note string) {
	r.recorder.Eventf(job, nil, kind, reason, action, "%s", strings.ToValidUTF8(note[:min(len(note), maxNote)], ""))
}
