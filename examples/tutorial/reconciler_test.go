package tutorial

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// run plays the work queue for ten minutes, and returns the first failure.
func run(t *testing.T, r *Reconciler, pool client.Object) error {
	request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(pool)}
	for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); {
		result, err := reconcile.AsReconciler(r.Kube, r).Reconcile(t.Context(), request)
		if err != nil || result.IsZero() {
			return err
		}
		time.Sleep(result.RequeueAfter)
	}
	return nil
}

func TestReconciler(t *testing.T) {
	for _, tt := range []struct {
		name     string
		arrange  func(*mock.Cloud)
		want     error
		machines int
	}{
		{"a healthy cloud", func(*mock.Cloud) {}, nil, 3},
		{"lost replies", func(c *mock.Cloud) { c.Inject(mock.Fault{Op: mock.CreateInstance, After: true}) }, nil, 3},
		{"no quota", func(c *mock.Cloud) { c.SetQuota(provider.KindInstance, 2) }, provider.ErrQuotaExceeded, 2},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := mock.New(mock.Config{})
				tt.arrange(cloud)
				muster, err := provider.NewClient(cloud, provider.Options{Owner: "tutorial"})
				require.NoError(t, err)
				pool := &corev1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Namespace: "pools", Name: "web"},
					Data:       map[string]string{"size": "3", "machineType": "small"},
				}
				r := &Reconciler{Kube: fake.NewClientBuilder().WithObjects(pool).Build(), Cloud: muster}

				assert.ErrorIs(t, run(t, r, pool), tt.want)
				machines, err := muster.Instances.List(t.Context())
				require.NoError(t, err)
				assert.Len(t, machines, tt.machines)

				require.NoError(t, r.Kube.Delete(t.Context(), pool))
				require.NoError(t, run(t, r, pool))
				assert.Empty(t, cloud.Inventory())
			})
		})
	}
}
