package ccm_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is the adapter on a cloud.
type world struct {
	*testing.T
	// cloud is nil unless the cloud is the mock.
	cloud   *mock.Cloud
	client  *provider.Client
	adapter *ccm.Cloud
	cloudprovider.InstancesV2
	cloudprovider.LoadBalancer
	// kube is set by initialize.
	kube *fake.Clientset
}

// run runs a subtest on the mock, in virtual time.
func run(t *testing.T, name string, cloud mock.Config, config ccm.Config, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{T: t, cloud: mock.New(cloud)}
			w.start(w.cloud, config)
			test(w)
		})
	})
}

// start stands for a new process.
func (w *world) start(cloud provider.Provider, config ccm.Config) {
	var err error
	w.client, err = provider.NewClient(cloud, provider.Options{Owner: "test"})
	require.NoError(w, err)
	w.adapter, err = ccm.New(w.client, config)
	require.NoError(w, err)
	w.InstancesV2, _ = w.adapter.InstancesV2()
	w.LoadBalancer, _ = w.adapter.LoadBalancer()
}

// builder hands every controller the same client.
type builder struct {
	cloudprovider.ControllerClientBuilder
	kube kubernetes.Interface
}

func (b builder) ClientOrDie(string) kubernetes.Interface { return b.kube }

// initialize starts the adapter's background work, as the command does.
func (w *world) initialize() {
	w.kube = fake.NewClientset()
	w.adapter.Initialize(builder{kube: w.kube}, w.Context().Done())
}

// events returns each event so far, as "Warning Reason: message".
func (w *world) events() (all []string) {
	synctest.Wait()
	for _, action := range w.kube.Actions() {
		if create, ok := action.(clienttesting.CreateAction); ok {
			if event, ok := create.GetObject().(*corev1.Event); ok {
				all = append(all, event.Type+" "+event.Reason+": "+event.Message)
			}
		}
	}
	return all
}

func node(name, providerID string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: providerID}}
}

func machine(name string) provider.InstanceSpec {
	return provider.InstanceSpec{Name: name, Zone: "az2", Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"}}
}

// addNode adds a machine that is not ours, and returns its Node.
func (w *world) addNode(name string) *corev1.Node {
	id, err := w.cloud.AddInstance(machine(name))
	require.NoError(w, err)
	return node(name, id)
}

// settle calls again when asked to, as the service controller does, and checks that no call sleeps.
func (w *world) settle(call func() error) error {
	for range 100 {
		start := time.Now()
		err := call()
		require.Zero(w, time.Since(start), "a worker was blocked")
		again, ok := errors.AsType[*api.RetryError](err)
		if !ok {
			return err
		}
		require.Positive(w, again.RetryAfter())
		time.Sleep(again.RetryAfter())
	}
	return errors.New("it never settled")
}
