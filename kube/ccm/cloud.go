// Package ccm implements the interface of k8s.io/cloud-provider over any
// [provider.Client], so that Kubernetes' own node, node-lifecycle and service
// controllers run on any cloud that has a provider.
//
// Nodes are matched to instances by provider ID, and by system UUID or name if
// they have none. Each Service of type LoadBalancer gets one load balancer. No
// method sleeps: work in progress is an [api.RetryError], and the controller
// calls again. After [Cloud.Initialize], changes of backends finish in the background.
package ccm

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/provider"
)

// Cloud is a [cloudprovider.Interface]. It is safe for concurrent use.
type Cloud struct {
	name      string
	instances instances
	// balancers is nil if the cloud has none, or they are disabled.
	balancers *loadBalancers
}

var (
	_ cloudprovider.Interface    = (*Cloud)(nil)
	_ cloudprovider.InformerUser = (*Cloud)(nil)
)

// New returns the cloud that client manages. It makes no request. Give each
// cluster an owner of its own.
func New(client *provider.Client, cfg Config) (*Cloud, error) {
	if client == nil {
		return nil, provider.Invalid("client", "is nil")
	}
	if err := checkInstanceLabels(client, cfg.InstanceLabels); err != nil {
		return nil, err
	}
	addresses, err := newAddressPolicy(cfg.NodeAddresses)
	if err != nil {
		return nil, err
	}
	can := client.Capabilities()
	c := &Cloud{name: can.Name, instances: instances{client: client, labels: cfg.InstanceLabels, addresses: addresses}}
	if can.LoadBalancers == nil || cfg.LoadBalancers.Disabled {
		return c, nil
	}
	t := translator{config: cfg.LoadBalancers, can: can}
	if err := checkLoadBalancerConfig(client, t); err != nil {
		return nil, err
	}
	c.balancers = newLoadBalancers(client, t)
	return c, nil
}

// Initialize starts the work that keeps backends in step with the Nodes, until
// stop is closed. Events go through the builder's client, or with a nil builder only to the log.
func (c *Cloud) Initialize(builder cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	if c.balancers == nil {
		return
	}
	ctx := wait.ContextForChannel(stop)
	if builder != nil {
		// Under --use-service-account-credentials, this is the account that may write the Services' events.
		c.balancers.events.sendTo(ctx, builder.ClientOrDie("service-controller"))
	}
	c.balancers.backends.start(ctx)
}

// SetInformers lets backends follow the changes to Nodes that the service
// controller does not pass on, such as new labels or a machine that was rebuilt.
func (c *Cloud) SetInformers(factory informers.SharedInformerFactory) {
	if c.balancers != nil {
		c.balancers.backends.watch(factory.Core().V1().Nodes())
	}
}

// ProviderName returns the provider's name, such as "openstack".
func (c *Cloud) ProviderName() string { return c.name }

// HasClusterID returns true: the client's owner marks what belongs to the cluster.
func (c *Cloud) HasClusterID() bool { return true }

// InstancesV2 serves the node and node-lifecycle controllers.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c.instances, true }

// LoadBalancer serves the service controller, if the cloud has load balancers
// and they are not disabled.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	if c.balancers == nil {
		return nil, false
	}
	return c.balancers, true
}

// Instances is not supported: InstancesV2 replaces it.
func (c *Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is not supported: InstancesV2 replaces it.
func (c *Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is not supported.
func (c *Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }

// Routes is not supported.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) { return nil, false }

// retryError is both the client's error and the controller's request to call again.
type retryError struct {
	error
	retry *api.RetryError
}

func (e retryError) Unwrap() []error { return []error{e.retry, e.error} }

// requeue hands the client's timing to the controller, whose own back-off grows to minutes.
func requeue(err error) error {
	if after, ok := provider.RetryAfter(err); ok {
		return retryIn(after, err)
	}
	return err
}

func retryIn(after time.Duration, err error) error {
	return retryError{err, api.NewRetryError(err.Error(), after)}
}
