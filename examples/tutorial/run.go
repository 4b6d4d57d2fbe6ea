package tutorial

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/muster/muster/openstack"
	"github.com/muster/muster/provider"
)

// Run serves the ConfigMaps of the namespace "pools" on OpenStack, until the context ends.
func Run(ctx context.Context) error {
	cloud, err := openstack.New(ctx, openstack.Config{}) // Finds clouds.yaml as the openstack command does.
	if err != nil {
		return err
	}
	muster, err := provider.NewClient(cloud, provider.Options{Owner: "tutorial"})
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{"pools": {}}},
	})
	if err != nil {
		return err
	}
	r := &Reconciler{Kube: manager.GetClient(), Cloud: muster}
	if err := ctrl.NewControllerManagedBy(manager).For(&corev1.ConfigMap{}).Complete(reconcile.AsReconciler(r.Kube, r)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
