package provider

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"
)

// NodeGroupSpec describes a set of like instances.
type NodeGroupSpec struct {
	// Name is unique among the owner's node groups.
	// +optional
	Name string `json:"name,omitempty"`
	// Size is the total over all zones. Left out, the size stays what it is,
	// and a new group starts at Bounds.Min.
	Size *int `json:"size,omitempty"`
	// Bounds limit resizing. They turn on no autoscaler.
	Bounds *Bounds `json:"bounds,omitempty"`
	// Zones are where members go. Left out, they stay what they are, and for a
	// new group the cloud chooses.
	Zones []string `json:"zones,omitempty"`
	// Rollout says how a new template reaches the members.
	Rollout Rollout `json:"rollout,omitempty,omitzero"`
	// Template describes each member.
	Template Template `json:"template"`
	// Bootstrap names the entry of Options.Bootstrap that makes each new machine's user data.
	// Like Fallback and Repair it is no part of the template, so changing it replaces no member.
	Bootstrap string `json:"bootstrap,omitempty"`
	// Fallback says what a member may run when the cloud has no room for the template.
	Fallback *Fallback `json:"fallback,omitempty"`
	// Repair replaces members that stay stopped, failed or unhealthy.
	Repair *Repair `json:"repair,omitempty"`
	// Extensions hold the settings of single providers.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Extensions Extensions `json:"extensions,omitempty"`
}

// Bounds are the least and the greatest size of a node group.
type Bounds struct {
	// +optional
	Min int `json:"min"`
	Max int `json:"max"`
}

// Rollout limits how fast members are replaced.
type Rollout struct {
	// MaxSurge is how many members may exist above the size. The default is 1.
	MaxSurge *int `json:"maxSurge,omitempty"`
	// MaxUnavailable is how far below the size the ready members may fall.
	MaxUnavailable int `json:"maxUnavailable,omitempty"`
	// Manual stores a new template for new members, and leaves the replacing
	// of old ones to ReplaceMembers.
	Manual bool `json:"manual,omitempty"`
	// ProgressDeadline is how long a call waits on this group with nothing
	// changing before it fails. The default is the client's.
	ProgressDeadline Duration `json:"progressDeadline,omitempty"`
}

// Fallback lists a node group's other choices. The template is choice 0. A
// member takes the first choice that has not lately been out of capacity or quota.
type Fallback struct {
	// Alternatives are choices 1 and up.
	// +kubebuilder:validation:MaxItems=8
	Alternatives []Alternative `json:"alternatives,omitempty"`
	// OtherZones lets a member that its zone cannot hold move to another of the
	// group's zones, before it tries the next choice. The total size stays.
	OtherZones bool `json:"otherZones,omitempty"`
	// ReturnAfter is how long a member runs a later choice before an earlier one
	// is tried in its place, one member at a time. Left out, members stay as they are.
	ReturnAfter Duration `json:"returnAfter,omitempty"`
}

// Alternative overrides some of a template's fields.
type Alternative struct {
	MachineType  string        `json:"machineType,omitempty"`
	Spot         *bool         `json:"spot,omitempty"`
	Image        string        `json:"image,omitempty"`
	DiskType     string        `json:"diskType,omitempty"`
	Accelerators []Accelerator `json:"accelerators,omitempty"`
	Reservation  *Reservation  `json:"reservation,omitempty"`
}

// Choices returns the templates that the group's members may run, in order of preference.
func (s NodeGroupSpec) Choices() []Template {
	choices := []Template{s.Template}
	if s.Fallback == nil {
		return choices
	}
	for _, a := range s.Fallback.Alternatives {
		t := s.Template
		t.MachineType = cmp.Or(a.MachineType, t.MachineType)
		t.Image = cmp.Or(a.Image, t.Image)
		t.DiskType = cmp.Or(a.DiskType, t.DiskType)
		t.Reservation = cmp.Or(a.Reservation, t.Reservation)
		if a.Spot != nil {
			t.Spot = *a.Spot
		}
		if len(a.Accelerators) > 0 {
			t.Accelerators = a.Accelerators
		}
		choices = append(choices, t)
	}
	return choices
}

// Repair says when a node group replaces a member that is stopped, failed, or
// failing Options.Healthy. It stops while more than a third of the members, and more than one, are so.
type Repair struct {
	// After is how long the member must have been so. It must also allow for a new machine to become healthy.
	After Duration `json:"after"`
	// MaxAtOnce is how many members may be under repair. The default is 1.
	MaxAtOnce int `json:"maxAtOnce,omitempty"`
}

// InstanceSpec describes one machine that belongs to no group.
type InstanceSpec struct {
	// Name is unique among the owner's instances.
	// +optional
	Name     string   `json:"name,omitempty"`
	Zone     string   `json:"zone,omitempty"`
	Template Template `json:"template"`
	// Bootstrap names the entry of Options.Bootstrap that makes the machine's user data. It matters only at creation.
	Bootstrap string `json:"bootstrap,omitempty"`
	// Extensions hold the settings of single providers.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Extensions Extensions `json:"extensions,omitempty"`
}

// Template describes a machine. References to the cloud's own objects are
// names or IDs. An unset field means the cloud's default.
type Template struct {
	MachineType string `json:"machineType"`
	Image       string `json:"image,omitempty"`
	Network     string `json:"network,omitempty"`
	Subnet      string `json:"subnet,omitempty"`
	// Labels are the cloud's labels or metadata. Keys that begin with "muster"
	// are reserved for ownership marks.
	Labels   map[string]string `json:"labels,omitempty"`
	UserData UserData          `json:"userData,omitempty"`
	// DiskGB and DiskType describe the boot disk.
	DiskGB   int    `json:"diskGB,omitempty"`
	DiskType string `json:"diskType,omitempty"`
	// Disks are empty data volumes, attached in this order.
	Disks []Disk `json:"disks,omitempty"`
	// PublicIP gives the machine an external address that lives as long as it does.
	PublicIP bool `json:"publicIP,omitempty"`
	// Spot asks for capacity that the cloud may take back.
	Spot         bool          `json:"spot,omitempty"`
	Accelerators []Accelerator `json:"accelerators,omitempty"`
	Reservation  *Reservation  `json:"reservation,omitempty"`
	Placement    *Placement    `json:"placement,omitempty"`
	// AdditionalNetworks each get one more network interface.
	AdditionalNetworks []NetworkAttachment `json:"additionalNetworks,omitempty"`
	// NodeLabels and Taints are those of the Kubernetes Node. GKE applies them.
	// Elsewhere they tell a bootstrap function and an autoscaler what to register.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	Taints     []Taint           `json:"taints,omitempty"`
}

// UserData is a machine's boot configuration. It often holds secrets, so fmt
// and slog print it redacted. JSON keeps it, since specs are stored that way.
type UserData string

const redacted = "(redacted)"

// Format implements [fmt.Formatter].
func (u UserData) Format(f fmt.State, _ rune) {
	if u != "" {
		_, _ = f.Write([]byte(redacted))
	}
}

// LogValue implements [slog.LogValuer].
func (u UserData) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(u)) }

// Redact returns text without u in it, whether plain, quoted or in base64.
// Clouds may quote a request when they refuse it.
func (u UserData) Redact(text string) string {
	// Anything shorter is no secret, and would match ordinary words.
	const shortest = 6
	plain := strings.TrimSpace(string(u))
	if len(plain) < shortest || len(text) < len(plain) {
		return text
	}
	quoted := strconv.Quote(plain)
	inJSON, _ := json.Marshal(plain)
	return strings.NewReplacer(
		base64.StdEncoding.EncodeToString([]byte(u)), redacted,
		quoted[1:len(quoted)-1], redacted,
		string(inJSON[1:len(inJSON)-1]), redacted,
		plain, redacted,
	).Replace(text)
}

// Disk is a data volume.
type Disk struct {
	SizeGB int    `json:"sizeGB"`
	Type   string `json:"type,omitempty"`
	// Keep leaves the volume when its machine is deleted. By default it goes too.
	Keep bool `json:"keep,omitempty"`
}

// Accelerator is a number of GPUs or TPU chips of one type, on each machine.
type Accelerator struct {
	Type  string `json:"type"`
	Count int    `json:"count"`
}

// Reservation says which reserved capacity a machine may use.
type Reservation struct {
	// Affinity is Specific when Name is set, and otherwise Any.
	Affinity ReservationAffinity `json:"affinity,omitempty"`
	Name     string              `json:"name,omitempty"`
}

// ReservationAffinity is a way to choose a reservation.
// +kubebuilder:validation:Enum=Any;None;Specific
type ReservationAffinity string

// The reservation affinities.
const (
	ReservationAny      ReservationAffinity = "Any"
	ReservationNone     ReservationAffinity = "None"
	ReservationSpecific ReservationAffinity = "Specific"
)

// Placement says how machines lie relative to each other.
type Placement struct {
	// Compact puts them close together.
	Compact bool `json:"compact,omitempty"`
	// TPUTopology, such as "2x2x4", makes the group one TPU slice.
	TPUTopology string `json:"tpuTopology,omitempty"`
	// Policy names one of the cloud's placement policies or server groups.
	Policy string `json:"policy,omitempty"`
}

// NetworkAttachment names the network of one interface.
type NetworkAttachment struct {
	Network string `json:"network"`
	Subnet  string `json:"subnet,omitempty"`
}

// Taint is a Kubernetes taint.
type Taint struct {
	Key    string      `json:"key"`
	Value  string      `json:"value,omitempty"`
	Effect TaintEffect `json:"effect"`
}

// TaintEffect is a taint's effect, in Kubernetes' spelling.
// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
type TaintEffect string

// The taint effects.
const (
	TaintNoSchedule       TaintEffect = "NoSchedule"
	TaintPreferNoSchedule TaintEffect = "PreferNoSchedule"
	TaintNoExecute        TaintEffect = "NoExecute"
)

// LoadBalancerSpec describes a layer-4 load balancer.
type LoadBalancerSpec struct {
	// Name is unique among the owner's load balancers.
	// +optional
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	Network     string `json:"network,omitempty"`
	Subnet      string `json:"subnet,omitempty"`
	// Internal keeps the address inside the network.
	Internal bool `json:"internal,omitempty"`
	// Address is an IP address to use. It is borrowed, and never released.
	Address         string          `json:"address,omitempty"`
	IPFamily        IPFamily        `json:"ipFamily,omitempty"`
	SessionAffinity SessionAffinity `json:"sessionAffinity,omitempty"`
	// SourceRanges are the CIDRs that may connect. None means everyone.
	SourceRanges []string `json:"sourceRanges,omitempty"`
	// OpenFirewall lets clients and probes reach the backends' ports, and nothing more.
	OpenFirewall bool `json:"openFirewall,omitempty"`
	// WarmUp is how long a machine must have run before it joins. With it, a member must also pass Options.Ready.
	WarmUp Duration `json:"warmUp,omitempty"`
	// Drain is how long a node group's machine is kept after it has left, for its connections to end.
	Drain Duration `json:"drain,omitempty"`
	// Listeners are told apart by protocol and port. At least one is needed.
	Listeners []Listener `json:"listeners"`
	// Backends left out are managed elsewhere. Empty means none.
	Backends *Backends `json:"backends,omitempty"`
	// Extensions hold the settings of single providers.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	Extensions Extensions `json:"extensions,omitempty"`
}

// IPFamily is the kind of a load balancer's address. The default is IPv4.
// +kubebuilder:validation:Enum=IPv4;IPv6
type IPFamily string

// The IP families.
const (
	IPv4 IPFamily = "IPv4"
	IPv6 IPFamily = "IPv6"
)

// SessionAffinity says whether a client keeps its backend.
// +kubebuilder:validation:Enum=None;ClientIP
type SessionAffinity string

// The session affinities.
const (
	SessionAffinityNone     SessionAffinity = "None"
	SessionAffinityClientIP SessionAffinity = "ClientIP"
)

// Protocol is that of a listener or a health check. Any case is accepted.
type Protocol string

// The protocols. HTTP and HTTPS are for health checks only.
const (
	TCP   Protocol = "TCP"
	UDP   Protocol = "UDP"
	HTTP  Protocol = "HTTP"
	HTTPS Protocol = "HTTPS"
)

// Listener is one port of a load balancer.
type Listener struct {
	// Protocol is TCP, the default, or UDP.
	Protocol Protocol `json:"protocol,omitempty"`
	Port     int      `json:"port"`
	// BackendPort defaults to Port. Only some clouds can map ports.
	BackendPort int `json:"backendPort,omitempty"`
	// HealthCheck left out means none, or a default one where the cloud needs one.
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`
	// ProxyProtocol has the load balancer tell backends the client's address. It is for TCP only.
	ProxyProtocol ProxyProtocol `json:"proxyProtocol,omitempty"`
	// IdleTimeout is how long a connection may be silent, in whole seconds.
	IdleTimeout Duration `json:"idleTimeout,omitempty"`
}

// ProxyProtocol is a version of the PROXY protocol.
// +kubebuilder:validation:Enum=V1;V2
type ProxyProtocol string

// The versions of the PROXY protocol.
const (
	ProxyProtocolV1 ProxyProtocol = "V1"
	ProxyProtocolV2 ProxyProtocol = "V2"
)

// HealthCheck says how a load balancer probes its backends.
type HealthCheck struct {
	// Protocol defaults to HTTP when Path is set, and otherwise to the listener's.
	Protocol Protocol `json:"protocol,omitempty"`
	// Port defaults to the listener's backend port.
	Port int `json:"port,omitempty"`
	// Path is for HTTP and HTTPS, and defaults to "/".
	Path string `json:"path,omitempty"`
	// Interval and Timeout are in whole seconds.
	Interval Duration `json:"interval,omitempty"`
	Timeout  Duration `json:"timeout,omitempty"`
	// Threshold is how many probes in a row change a backend's health.
	Threshold int `json:"threshold,omitempty"`
}

// Backends name the machines behind a load balancer.
type Backends struct {
	// NodeGroups are the owner's groups. The load balancer follows their members.
	NodeGroups []string `json:"nodeGroups,omitempty"`
	// Instances are names or provider IDs, of anyone's instances.
	Instances []string `json:"instances,omitempty"`
}

// Duration is a [time.Duration] that JSON holds as text, such as "90s".
// +kubebuilder:validation:Type=string
// +kubebuilder:validation:Format=""
// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$`
type Duration time.Duration

// String formats d as [time.Duration] does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON implements [json.Marshaler].
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return fmt.Errorf(`%s is not a duration such as "90s"`, data)
	}
	v, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf(`%q is not a duration such as "90s"`, text)
	}
	*d = Duration(v)
	return nil
}
