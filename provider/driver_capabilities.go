package provider

import (
	"regexp"
	"slices"
)

// Capabilities say what a provider honours. [Client] refuses the rest before
// any request, so an older provider never ignores a newer field.
type Capabilities struct {
	// Name is the provider's, and the key of its extensions.
	Name string
	// NodeGroups, Instances and LoadBalancers are nil for a kind that the cloud lacks.
	NodeGroups, Instances, LoadBalancers *Support

	// LabelKeys and LabelValues are the rules for Template.Labels and for Label.
	LabelKeys, LabelValues TextRule
	// MaxLabels, MaxUserData (in bytes), MaxGroupSize and MaxListeners are limits, unless zero.
	MaxLabels, MaxUserData, MaxGroupSize, MaxListeners int

	// PortMapping says that a listener's backend port may differ from its port.
	PortMapping bool
	// MixedProtocols says that one load balancer can have TCP and UDP listeners.
	MixedProtocols bool
	// HealthChecks are the protocols that a health check may have.
	HealthChecks []Protocol
	// KeepsUnreadBackends says that the driver keeps a [Target] that is KeepOnly
	// and has no address, and the backends of [Targets.UnreadNodeGroups]. Without
	// it, a load balancer is not changed while one of its backends cannot be read.
	KeepsUnreadBackends bool
	// AdoptsByID says that the driver honours [ReadRequest.AdoptID].
	AdoptsByID bool

	// NativeRollouts says that the cloud rolls and drains a group by itself, so
	// the member hooks play no part in a roll.
	NativeRollouts bool
	// GPULabel is the label that the cloud puts on Nodes with a GPU, if any.
	GPULabel string
}

// Support is what a provider offers for one kind of resource.
type Support struct {
	// Fields are the optional fields of the spec that it honours.
	Fields []Field
	// Names is the rule for the resource's name.
	Names TextRule
	// UniqueNames says that the cloud lets only one owner have a name.
	UniqueNames bool
}

// Has reports whether the field is honoured. It is false on a nil Support.
func (s *Support) Has(f Field) bool { return s != nil && slices.Contains(s.Fields, f) }

// TextRule is a cloud's rule for a name or a label. The zero value allows any
// text without control characters.
type TextRule struct {
	// MaxLength is in characters. Zero means no limit.
	MaxLength int
	// Pattern, if set, must match; anchor it.
	Pattern *regexp.Regexp
	// Form says in words what Pattern allows, and completes "must be ...".
	Form string
}

// Field is an optional field of a spec, by its JSON path. Names, sizes, machine
// types, extensions, and the protocols and ports of listeners need no declaring.
type Field string

// The fields of node groups, and FieldZone of instances.
const (
	FieldBounds           Field = "bounds"
	FieldZones            Field = "zones"
	FieldZone             Field = "zone"
	FieldMaxSurge         Field = "rollout.maxSurge"
	FieldMaxUnavailable   Field = "rollout.maxUnavailable"
	FieldManualRollout    Field = "rollout.manual"
	FieldProgressDeadline Field = "rollout.progressDeadline"
	FieldFallback         Field = "fallback"
	FieldRepair           Field = "repair"
	// FieldBootstrap is also a field of instances. It asks nothing of a driver but user data.
	FieldBootstrap Field = "bootstrap"
)

// The fields of templates.
const (
	FieldImage              Field = "template.image"
	FieldNetwork            Field = "template.network"
	FieldSubnet             Field = "template.subnet"
	FieldLabels             Field = "template.labels"
	FieldUserData           Field = "template.userData"
	FieldDiskGB             Field = "template.diskGB"
	FieldDiskType           Field = "template.diskType"
	FieldPublicIP           Field = "template.publicIP"
	FieldSpot               Field = "template.spot"
	FieldAccelerators       Field = "template.accelerators"
	FieldReservation        Field = "template.reservation"
	FieldPlacement          Field = "template.placement"
	FieldAdditionalNetworks Field = "template.additionalNetworks"
	FieldNodeLabels         Field = "template.nodeLabels"
	FieldTaints             Field = "template.taints"
	FieldDisks              Field = "template.disks"
)

// The fields of load balancers.
const (
	FieldDescription         Field = "description"
	FieldLoadBalancerNetwork Field = "network"
	FieldLoadBalancerSubnet  Field = "subnet"
	FieldInternal            Field = "internal"
	FieldAddress             Field = "address"
	FieldIPFamily            Field = "ipFamily"
	FieldSessionAffinity     Field = "sessionAffinity"
	FieldSourceRanges        Field = "sourceRanges"
	FieldHealthCheck         Field = "listeners.healthCheck"
	FieldBackendNodeGroups   Field = "backends.nodeGroups"
	FieldBackendInstances    Field = "backends.instances"
	FieldOpenFirewall        Field = "openFirewall"
	FieldProxyProtocol       Field = "listeners.proxyProtocol"
	FieldIdleTimeout         Field = "listeners.idleTimeout"
	// A driver need only store and observe these two: Client does the waiting.
	FieldWarmUp Field = "warmUp"
	FieldDrain  Field = "drain"
)

func (c Capabilities) clone() Capabilities {
	for _, s := range []**Support{&c.NodeGroups, &c.Instances, &c.LoadBalancers} {
		if *s != nil {
			*s = new(**s)
			(*s).Fields = slices.Clone((*s).Fields)
		}
	}
	c.HealthChecks = slices.Clone(c.HealthChecks)
	return c
}
