package main

import (
	"errors"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/muster/muster/examples/operator/api/v1alpha1"
	"github.com/muster/muster/kube/nodehooks"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/telemetry"
)

func newManager(config *rest.Config, cloud provider.Provider, s settings) (ctrl.Manager, error) {
	client, err := newClient(config, cloud, s)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                 scheme,
		Metrics:                metricsserver.Options{BindAddress: s.metricsAddress},
		HealthProbeBindAddress: s.healthAddress,
		// One writer for each owner: not every cloud can refuse a stale write.
		LeaderElection:                s.leaderElect,
		LeaderElectionID:              "muster-" + s.owner,
		LeaderElectionNamespace:       s.leaseNamespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return nil, err
	}
	recorder := manager.GetEventRecorder("muster-operator")
	return manager, errors.Join(
		manager.AddHealthzCheck("ping", healthz.Ping),
		manager.AddReadyzCheck("ping", healthz.Ping),
		watch(manager, &v1alpha1.NodeGroup{}, nodeGroups{client, recorder}, s.resync),
		watch(manager, &v1alpha1.LoadBalancer{}, loadBalancers{client, recorder}, s.resync),
	)
}

func newClient(config *rest.Config, cloud provider.Provider, s settings) (*provider.Client, error) {
	// The manager serves this registry at /metrics.
	exporter, err := prometheus.New(prometheus.WithRegisterer(metrics.Registry))
	if err != nil {
		return nil, err
	}
	observer, err := telemetry.New(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})
	if err != nil {
		return nil, err
	}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	options := provider.Options{
		Owner:          s.owner,
		Bootstrap:      s.shared.Bootstrap(clientset),
		ParallelWrites: s.parallelWrites,
		Observer:       observer,
		Logger:         slog.New(logr.ToSlogHandler(ctrl.Log.WithName("muster"))),
	}
	if s.nodeHooks {
		hooks := nodehooks.New(clientset, nodehooks.Config{})
		options.Ready = hooks.Ready
		options.BeforeRemove = hooks.BeforeRemove
		options.Healthy = hooks.Healthy
	}
	return provider.NewClient(cloud, options)
}

func watch[R resource](manager ctrl.Manager, obj R, k kind[R], resync time.Duration) error {
	return ctrl.NewControllerManagedBy(manager).
		For(obj).
		// Our own writes to the status must not cut a pause short.
		WithEventFilter(predicate.GenerationChangedPredicate{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			// The default begins at 5 ms, which is no pace for a cloud.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](time.Second, resync),
		}).
		Complete(reconcile.AsReconciler(manager.GetClient(), reconciler[R]{manager.GetClient(), k, resync}))
}
