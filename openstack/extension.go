package openstack

import "regexp"

// InstanceExtension holds OpenStack's own settings for an instance, or for the
// members of a node group. Put it in a spec with [provider.Extend].
type InstanceExtension struct {
	// KeyPair is the name of one of the user's key pairs.
	KeyPair string `json:"keyPair,omitempty"`
	// SecurityGroups are names or IDs. The default is the project's group "default".
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// FloatingNetwork is the external network that a public IP comes from. The default
	// is the one that the network's router leads to, or else the cloud's default.
	FloatingNetwork string `json:"floatingNetwork,omitempty"`
	// ConfigDrive delivers the user data on a drive, for networks with no metadata service.
	ConfigDrive bool `json:"configDrive,omitempty"`
	// Ports holds the settings of each interface: first the template's network,
	// then its additional networks. It may be shorter than those.
	Ports []Port `json:"ports,omitempty"`
	// ServerGroup puts a node group's members in a server group with this policy,
	// which is made for them and deleted with the node group.
	ServerGroup ServerGroupPolicy `json:"serverGroup,omitempty"`
}

// Port holds the settings of one of a server's interfaces.
type Port struct {
	// AllowedAddressPairs are the addresses that the port may use besides its own,
	// such as those of pods or a virtual IP. They need port security.
	AllowedAddressPairs []AddressPair `json:"allowedAddressPairs,omitempty"`
	VNICType            VNICType      `json:"vnicType,omitempty"`
	// PortSecurity, if false, turns off security groups and the check of source
	// addresses. The default is the network's.
	PortSecurity *bool `json:"portSecurity,omitempty"`
}

// AddressPair lets a port use more addresses.
type AddressPair struct {
	// IP is an address or a CIDR.
	IP string `json:"ip"`
	// MAC defaults to the port's own.
	MAC string `json:"mac,omitempty"`
}

// VNICType says how a port is connected to its server. Any of Neutron's types will do.
type VNICType string

// The most common types of port.
const (
	VNICNormal VNICType = "normal"
	// VNICDirect is a virtual function of an SR-IOV card.
	VNICDirect VNICType = "direct"
)

// vnicTypes matches the form of Neutron's types, of which each release has more.
var vnicTypes = regexp.MustCompile(`^[a-z]+(-[a-z]+)*$`)

// ServerGroupPolicy says whether the servers of a server group share a host.
type ServerGroupPolicy string

// A server that cannot meet Affinity or AntiAffinity fails with [provider.ErrOutOfCapacity].
// The soft policies are only preferences.
const (
	Affinity         ServerGroupPolicy = "affinity"
	AntiAffinity     ServerGroupPolicy = "anti-affinity"
	SoftAffinity     ServerGroupPolicy = "soft-affinity"
	SoftAntiAffinity ServerGroupPolicy = "soft-anti-affinity"
)

// ProviderName implements [provider.Extension].
func (InstanceExtension) ProviderName() string { return providerName }

// The paths by which errors name the fields of extensions.
const (
	fieldKeyPair         = "extensions.openstack.keyPair"
	fieldSecurityGroups  = "extensions.openstack.securityGroups"
	fieldFloatingNetwork = "extensions.openstack.floatingNetwork"
	fieldConfigDrive     = "extensions.openstack.configDrive"
	fieldPorts           = "extensions.openstack.ports"
	fieldServerGroup     = "extensions.openstack.serverGroup"
)
