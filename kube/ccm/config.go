package ccm

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// Config adjusts a [Cloud]. The zero value is usable.
type Config struct {
	// InstanceLabels, such as the cluster's name, are put on each Node's
	// instance and network interfaces. They are written only when missing.
	InstanceLabels map[string]string `json:"instanceLabels,omitempty"`
	// NodeAddresses chooses and orders the addresses that a Node is given.
	NodeAddresses NodeAddressConfig `json:"nodeAddresses,omitzero"`
	// LoadBalancers holds what Services do not say.
	LoadBalancers LoadBalancerConfig `json:"loadBalancers,omitzero"`
}

// NodeAddressConfig is for machines that are on several networks.
type NodeAddressConfig struct {
	// InternalNetworks, if set, names the only networks whose addresses become InternalIP.
	InternalNetworks []string `json:"internalNetworks,omitempty"`
	// ExternalNetworks names the networks whose addresses become ExternalIP.
	ExternalNetworks []string `json:"externalNetworks,omitempty"`
	// SortOrder holds CIDRs. Addresses in them come first, in that order.
	SortOrder []string `json:"sortOrder,omitempty"`
}

// LoadBalancerConfig holds the settings of every Service's load balancer.
type LoadBalancerConfig struct {
	// Disabled leaves Services to another controller.
	Disabled bool `json:"disabled,omitempty"`
	// Network and Subnet are those of the Nodes. [AnnotationNetwork] and
	// [AnnotationSubnet] override them.
	Network string `json:"network,omitempty"`
	Subnet  string `json:"subnet,omitempty"`
	// Internal makes a Service internal unless its [AnnotationInternal] is "false".
	Internal bool `json:"internal,omitempty"`
	// OpenFirewall lets each load balancer's clients and probes reach its ports on the Nodes.
	OpenFirewall bool `json:"openFirewall,omitempty"`
	// NodeSelector limits the backends to the Nodes with these labels. An empty
	// value matches any. A Service's node-selector annotation replaces it.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// HealthCheck probes the Nodes of Services whose external traffic policy is
	// Cluster. The default is to connect to the node port where the cloud maps
	// ports and can check their protocol, and otherwise to ask kube-proxy.
	HealthCheck *provider.HealthCheck `json:"healthCheck,omitempty"`
	// DisableHealthChecks leaves out the check of every Service that does not ask for one by annotation.
	DisableHealthChecks bool `json:"disableHealthChecks,omitempty"`
	// ResyncPeriod is how often each load balancer's backends are compared with the Nodes. The default is 5 minutes.
	ResyncPeriod provider.Duration `json:"resyncPeriod,omitempty"`
	// TakeOver, if set, takes over the load balancers of cloud-provider-openstack, which must be stopped first.
	TakeOver *TakeOverConfig `json:"takeOver,omitempty"`
	// Extensions hold the settings of single providers. [AnnotationExtensions]
	// replaces a provider's entry.
	Extensions provider.Extensions `json:"extensions,omitempty"`
}

// TakeOverConfig says which of cloud-provider-openstack's load balancers are this cluster's.
type TakeOverConfig struct {
	// ClusterName is that controller's --cluster-name, which is "kubernetes" by default. It is required.
	ClusterName string `json:"clusterName"`
}

const (
	defaultResyncPeriod  = 5 * time.Minute
	shortestResyncPeriod = 10 * time.Second
)

// checkInstanceLabels finds at start-up a label that would otherwise keep every Node uninitialized.
func checkInstanceLabels(client *provider.Client, labels map[string]string) error {
	e := provider.AsError(client.Instances.Validate(provider.InstanceSpec{
		Name: "node", Template: provider.Template{MachineType: "any", Labels: labels},
	}))
	if e == nil {
		return nil
	}
	key, ok := strings.CutPrefix(e.Field, string(provider.FieldLabels))
	if !ok {
		return nil
	}
	e.Resource = provider.Ref{}
	e.Field = "instanceLabels" + key
	return e
}

// checkLoadBalancerConfig finds at start-up what would otherwise fail every Service.
func checkLoadBalancerConfig(client *provider.Client, t translator) error {
	if period := time.Duration(t.config.ResyncPeriod); period != 0 && period < shortestResyncPeriod {
		return provider.Invalid("loadBalancers.resyncPeriod", "must be at least %v", shortestResyncPeriod)
	}
	if takeOver := t.config.TakeOver; takeOver != nil {
		if t.can.Name != openStack {
			return provider.Unsupported("loadBalancers.takeOver", "is only for OpenStack")
		}
		if takeOver.ClusterName == "" {
			return provider.Invalid("loadBalancers.takeOver.clusterName", "is required: cloud-provider-openstack's --cluster-name")
		}
	}

	plain := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}}}
	wanted, err := t.translate(plain, concessions{})
	if err != nil {
		return err
	}
	wanted.spec.Name = "service"
	e := provider.AsError(client.LoadBalancers.Validate(wanted.spec))
	if e == nil {
		return nil
	}
	e.Resource = provider.Ref{}
	e.Field = "loadBalancers." + strings.TrimPrefix(e.Field, "listeners[0].")
	return e
}
