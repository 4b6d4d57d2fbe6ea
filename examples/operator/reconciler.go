package main

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/provider"
)

const finalizer = "muster.example.com/cloud"

type resource interface {
	client.Object
	Conditions() *[]metav1.Condition
}

// kind is what differs between node groups and load balancers. Neither method sleeps.
type kind[R resource] interface {
	// ensure takes the cloud a step toward the spec, and fills in the status.
	ensure(context.Context, R) error
	delete(ctx context.Context, name string) error
}

// reconciler keeps no state: the cloud has it all, so a new leader just carries on.
type reconciler[R resource] struct {
	kube   client.Client
	kind   kind[R]
	resync time.Duration
}

func (r reconciler[R]) Reconcile(ctx context.Context, obj R) (ctrl.Result, error) {
	deleting := obj.GetDeletionTimestamp() != nil
	if !deleting {
		if err := r.setFinalizer(ctx, obj, controllerutil.AddFinalizer); err != nil {
			return ctrl.Result{}, err
		}
	}
	before := obj.DeepCopyObject()

	var err error
	if !deleting {
		err = r.kind.ensure(ctx, obj)
	} else if err = r.kind.delete(ctx, obj.GetName()); err == nil || neverOurs(err) {
		return ctrl.Result{}, r.setFinalizer(ctx, obj, controllerutil.RemoveFinalizer)
	}

	meta.SetStatusCondition(obj.Conditions(), ready(err, obj.GetGeneration()))
	if !equality.Semantic.DeepEqual(before, obj) {
		if err := r.kube.Status().Update(ctx, obj); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	if after, ok := provider.RetryAfter(err); ok {
		return ctrl.Result{RequeueAfter: after}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	// Clouds send no events, so look again for what has changed behind our back.
	return ctrl.Result{RequeueAfter: r.resync}, nil
}

func (r reconciler[R]) setFinalizer(ctx context.Context, obj R, change func(client.Object, string) bool) error {
	patch := client.MergeFromWithOptions(obj.DeepCopyObject().(R), client.MergeFromWithOptimisticLock{})
	if !change(obj, finalizer) {
		return nil
	}
	return r.kube.Patch(ctx, obj, patch)
}

// neverOurs reports that Delete refused a name under which we cannot have made anything.
func neverOurs(err error) bool {
	return errors.Is(err, provider.ErrNotOwned) || provider.AsError(err).Field == "name"
}

// ready turns the outcome of a call into a condition. The text of an error is
// the same from one attempt to the next, so it causes no needless write.
func ready(err error, generation int64) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Ready", ObservedGeneration: generation}
	if err != nil {
		c.Status = metav1.ConditionFalse
		c.Message = err.Error()
		c.Reason = camelCase(string(provider.AsError(err).Code))
	}
	return c
}
