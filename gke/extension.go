package gke

import (
	"slices"
	"strings"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/provider"
)

// NodeGroupExtension holds the settings of a node group that only GKE has. Put it in a
// spec with [provider.Extend]. A field that is unset takes GKE's default, and is
// left alone afterwards. Changing one that is marked "fixed" replaces the pool.
type NodeGroupExtension struct {
	// Version, such as "1.34" or "1.34.9-gke.1131000", is the least version of
	// the nodes. An older pool is upgraded, and a newer one is left as it is.
	Version string `json:"version,omitempty"`
	// AutoRepair and AutoUpgrade are both true by default, except that FlexStart turns AutoRepair off.
	AutoRepair  *bool `json:"autoRepair,omitempty"`
	AutoUpgrade *bool `json:"autoUpgrade,omitempty"`
	// Autoscaling is GKE's own autoscaler.
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`
	// Tags are network tags. An empty list that is not nil removes them all.
	Tags []string `json:"tags,omitzero"`
	// GPUDriver is installed for the template's accelerators.
	GPUDriver GPUDriver `json:"gpuDriver,omitempty"`
	// MaxRunDuration is how long a node may exist, in whole seconds.
	MaxRunDuration provider.Duration `json:"maxRunDuration,omitempty"`

	// FlexStart asks for capacity that comes when there is some, and
	// QueuedProvisioning for nodes that come only through ProvisioningRequest
	// objects. Both need Autoscaling. Fixed.
	FlexStart          bool `json:"flexStart,omitempty"`
	QueuedProvisioning bool `json:"queuedProvisioning,omitempty"`
	// MaxPodsPerNode is at least 8. Fixed.
	MaxPodsPerNode int `json:"maxPodsPerNode,omitempty"`
	// ServiceAccount is an email address, and OAuthScopes are full URLs, to which
	// GKE may add those for logging and monitoring. Fixed.
	ServiceAccount string   `json:"serviceAccount,omitempty"`
	OAuthScopes    []string `json:"oauthScopes,omitempty"`
	// SecureBoot is false by default, and IntegrityMonitoring true. Fixed.
	SecureBoot          *bool `json:"secureBoot,omitempty"`
	IntegrityMonitoring *bool `json:"integrityMonitoring,omitempty"`
	// BootDiskKMSKey is the full name of a key, which ConfidentialStorage needs. Fixed.
	BootDiskKMSKey      string `json:"bootDiskKMSKey,omitempty"`
	ConfidentialStorage bool   `json:"confidentialStorage,omitempty"`
	// SecondaryBootDisks are fixed.
	SecondaryBootDisks []SecondaryBootDisk `json:"secondaryBootDisks,omitempty"`
}

// ProviderName implements [provider.Extension].
func (NodeGroupExtension) ProviderName() string { return providerName }

// Autoscaling sets up GKE's autoscaler for one pool. While it is enabled, the
// spec's size counts only when the pool is created.
type Autoscaling struct {
	// Enabled turns it on. Without it, the other fields have no effect.
	Enabled bool `json:"enabled"`
	// Min and Max are totals over all zones.
	Min            int            `json:"min,omitempty"`
	Max            int            `json:"max,omitempty"`
	LocationPolicy LocationPolicy `json:"locationPolicy,omitempty"`
}

// LocationPolicy says which zones GKE's autoscaler grows.
type LocationPolicy string

// The location policies.
const (
	// LocationBalanced keeps the zones even.
	LocationBalanced LocationPolicy = "BALANCED"
	// LocationAny goes where there is capacity or a reservation.
	LocationAny LocationPolicy = "ANY"
)

// GPUDriver is a version of the GPU driver.
type GPUDriver string

// The GPU drivers.
const (
	GPUDriverDefault GPUDriver = "DEFAULT"
	GPUDriverLatest  GPUDriver = "LATEST"
	GPUDriverNone    GPUDriver = "INSTALLATION_DISABLED"
)

// SecondaryBootDisk is a disk that each node gets, made from an image.
type SecondaryBootDisk struct {
	// Image is like "projects/P/global/images/I".
	Image string `json:"image"`
	// ContainerImageCache says that it holds container images, rather than data.
	ContainerImageCache bool `json:"containerImageCache,omitempty"`
}

// InstanceExtension is [gce.InstanceExtension], for the lone instances of this provider.
type InstanceExtension gce.InstanceExtension

// ProviderName implements [provider.Extension].
func (InstanceExtension) ProviderName() string { return providerName }

// LoadBalancerExtension is [gce.LoadBalancerExtension], for the load balancers of this provider.
type LoadBalancerExtension gce.LoadBalancerExtension

// ProviderName implements [provider.Extension].
func (LoadBalancerExtension) ProviderName() string { return providerName }

// rename returns only the extension of the provider from, under the name to.
func rename(e provider.Extensions, from, to string) provider.Extensions {
	if len(e[from]) == 0 {
		return nil
	}
	return provider.Extensions{to: e[from]}
}

// renameFields turns "extensions.gce" into "extensions.gke" in the fields that a step or an error names.
func renameFields(step provider.Step, err error) (provider.Step, error) {
	renamed := func(field string) string {
		if rest, ok := strings.CutPrefix(field, "extensions."+computeName); ok {
			return "extensions." + providerName + rest
		}
		return field
	}
	if e := provider.AsError(err); e != nil && e.Field != "" {
		e.Field = renamed(e.Field)
		return step, e
	}
	step.Changes = slices.Clone(step.Changes)
	for i := range step.Changes {
		step.Changes[i].Field = renamed(step.Changes[i].Field)
	}
	return step, err
}
