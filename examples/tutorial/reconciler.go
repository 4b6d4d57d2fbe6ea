// Package tutorial is the controller that docs/tutorial.md builds: it keeps a node group for each ConfigMap.
package tutorial

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/muster/muster/provider"
)

const finalizer = "example.com/node-group"

// Reconciler keeps a node group for each ConfigMap that gives a size and a machine type.
type Reconciler struct {
	Kube  client.Client
	Cloud *provider.Client
}

// Reconcile takes one step, and says when to take the next.
func (r *Reconciler) Reconcile(ctx context.Context, pool *corev1.ConfigMap) (ctrl.Result, error) {
	if pool.Data["machineType"] == "" && !controllerutil.ContainsFinalizer(pool, finalizer) {
		return ctrl.Result{}, nil // It is no pool.
	}
	step := r.ensure
	if pool.DeletionTimestamp != nil {
		step = r.delete
	}
	err := step(ctx, pool)
	if after, ok := provider.RetryAfter(err); ok {
		return ctrl.Result{RequeueAfter: after}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	// Clouds send no events, so look again for machines that have died.
	return ctrl.Result{RequeueAfter: time.Minute}, nil
}

func (r *Reconciler) ensure(ctx context.Context, pool *corev1.ConfigMap) error {
	size, err := strconv.Atoi(pool.Data["size"])
	if err != nil {
		return reconcile.TerminalError(err)
	}
	if controllerutil.AddFinalizer(pool, finalizer) {
		if err := r.Kube.Update(ctx, pool); err != nil {
			return err
		}
	}
	_, err = r.Cloud.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name:     provider.Name(pool.Namespace, pool.Name),
		Size:     &size,
		Template: provider.Template{MachineType: pool.Data["machineType"], Image: "tiny", Network: "private"},
	}, provider.NoWait())
	return err
}

func (r *Reconciler) delete(ctx context.Context, pool *corev1.ConfigMap) error {
	if err := r.Cloud.NodeGroups.Delete(ctx, provider.Name(pool.Namespace, pool.Name), provider.NoWait()); err != nil {
		return err
	}
	controllerutil.RemoveFinalizer(pool, finalizer)
	return r.Kube.Update(ctx, pool)
}
