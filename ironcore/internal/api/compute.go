package api

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Names that IronCore gives a meaning.
const (
	// LabelZone and LabelRegion place a MachinePool.
	LabelZone   = "topology.ironcore.dev/zone"
	LabelRegion = "topology.ironcore.dev/region"
	// IgnitionKey and IgnitionType are the default key and the type of an ignition Secret.
	IgnitionKey                    = "ignition.yaml"
	IgnitionType corev1.SecretType = "compute.ironcore.dev/ignition"
	// ReasonOutOfCapacity is the reason of the Event about a Machine or a Volume that no pool can take.
	ReasonOutOfCapacity = "OutOfCapacity"
)

// Ref names an object in the same namespace, or one in none.
type Ref struct {
	Name string `json:"name"`
}

// UIDRef names one incarnation of an object.
type UIDRef struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// TemplateMeta is the metadata of an ephemeral object. IronCore copies it once, at creation.
type TemplateMeta struct {
	Labels map[string]string `json:"labels,omitempty"`
}

// Power is the state in which a Machine should be.
type Power string

// The values of Power.
const (
	PowerOn  Power = "On"
	PowerOff Power = "Off"
)

// MachineState is the state in which a Machine is. There is none for failure.
type MachineState string

// The values of MachineState.
const (
	MachinePending     MachineState = "Pending"
	MachineRunning     MachineState = "Running"
	MachineShutdown    MachineState = "Shutdown"
	MachineTerminating MachineState = "Terminating"
	MachineTerminated  MachineState = "Terminated"
)

// Machine is a virtual or physical machine.
type Machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              MachineSpec   `json:"spec"`
	Status            MachineStatus `json:"status,omitzero"`
}

// MachineSpec is what a Machine should be.
type MachineSpec struct {
	MachineClassRef     Ref                `json:"machineClassRef"`
	MachinePoolRef      Ref                `json:"machinePoolRef,omitzero"`
	MachinePoolSelector map[string]string  `json:"machinePoolSelector,omitempty"`
	Tolerations         []Toleration       `json:"tolerations,omitempty"`
	Power               Power              `json:"power,omitempty"`
	NetworkInterfaces   []MachineInterface `json:"networkInterfaces,omitempty"`
	Volumes             []MachineVolume    `json:"volumes,omitempty"`
	IgnitionRef         SecretKey          `json:"ignitionRef,omitzero"`
}

// Toleration lets a Machine run in a pool with a matching Taint.
type Toleration struct {
	Key      string `json:"key,omitempty"`
	Operator string `json:"operator,omitempty"`
	Value    string `json:"value,omitempty"`
	Effect   string `json:"effect,omitempty"`
}

// SecretKey names one value of a Secret.
type SecretKey struct {
	Name string `json:"name"`
	Key  string `json:"key,omitempty"`
}

// MachineInterface attaches an existing NetworkInterface, or asks for one.
type MachineInterface struct {
	Name                string              `json:"name"`
	NetworkInterfaceRef Ref                 `json:"networkInterfaceRef,omitzero"`
	Ephemeral           *EphemeralInterface `json:"ephemeral,omitempty"`
}

// ObjectName returns the name of the NetworkInterface behind this entry of the named Machine.
func (i MachineInterface) ObjectName(machine string) string {
	if i.Ephemeral == nil {
		return i.NetworkInterfaceRef.Name
	}
	return machine + "-" + i.Name
}

// EphemeralInterface asks for a NetworkInterface that its Machine owns.
type EphemeralInterface struct {
	Template InterfaceTemplate `json:"networkInterfaceTemplate"`
}

// InterfaceTemplate describes an ephemeral NetworkInterface.
type InterfaceTemplate struct {
	Metadata TemplateMeta         `json:"metadata,omitzero"`
	Spec     NetworkInterfaceSpec `json:"spec"`
}

// MachineVolume is one disk of a Machine.
type MachineVolume struct {
	Name      string           `json:"name"`
	Device    string           `json:"device,omitempty"`
	VolumeRef Ref              `json:"volumeRef,omitzero"`
	LocalDisk *LocalDisk       `json:"localDisk,omitempty"`
	Ephemeral *EphemeralVolume `json:"ephemeral,omitempty"`
}

// ObjectName returns the name of the Volume behind this entry of the named Machine. It is empty for a local disk.
func (v MachineVolume) ObjectName(machine string) string {
	if v.Ephemeral == nil {
		return v.VolumeRef.Name
	}
	return machine + "-" + v.Name
}

// LocalDisk is a disk on the Machine's host.
type LocalDisk struct {
	Image     string             `json:"image,omitempty"`
	SizeLimit *resource.Quantity `json:"sizeLimit,omitempty"`
}

// EphemeralVolume asks for a Volume that its Machine owns.
type EphemeralVolume struct {
	Template VolumeTemplate `json:"volumeTemplate"`
}

// VolumeTemplate describes an ephemeral Volume.
type VolumeTemplate struct {
	Metadata TemplateMeta `json:"metadata,omitzero"`
	Spec     VolumeSpec   `json:"spec"`
}

// MachineStatus is what the Machine's pool reports.
type MachineStatus struct {
	State MachineState `json:"state,omitempty"`
}

// MachineClass is an instance type.
type MachineClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Capabilities      corev1.ResourceList `json:"capabilities,omitempty"`
}

// MachinePool is a place where Machines run, as a Node is for Pods.
type MachinePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              MachinePoolSpec   `json:"spec"`
	Status            MachinePoolStatus `json:"status,omitzero"`
}

// MachinePoolSpec is what a MachinePool should be.
type MachinePoolSpec struct {
	ProviderID string  `json:"providerID"`
	Taints     []Taint `json:"taints,omitempty"`
}

// Taint keeps Machines without a Toleration out of a pool.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// MachinePoolStatus says how many Machines of each class a pool can hold.
type MachinePoolStatus struct {
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
}

// ClassResource returns the key of a MachineClass in a pool's allocatable resources.
func ClassResource(class string) corev1.ResourceName {
	return corev1.ResourceName("class/machine." + class)
}

// Volume is a network disk.
type Volume struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              VolumeSpec `json:"spec"`
}

// VolumeSpec is what a Volume should be.
type VolumeSpec struct {
	VolumeClassRef Ref                 `json:"volumeClassRef,omitzero"`
	VolumePoolRef  Ref                 `json:"volumePoolRef,omitzero"`
	Resources      corev1.ResourceList `json:"resources,omitempty"`
	DataSource     VolumeDataSource    `json:"dataSource,omitzero"`
	ClaimRef       UIDRef              `json:"claimRef,omitzero"`
}

// VolumeDataSource is what a new Volume holds.
type VolumeDataSource struct {
	OSImage OSImage `json:"osImage,omitzero"`
}

// OSImage names an operating system image in an OCI registry.
type OSImage struct {
	Image string `json:"image"`
}

// VolumeClass is a disk type.
type VolumeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}
