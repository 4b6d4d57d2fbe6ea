package openstack

// InstanceExtension holds OpenStack's own settings for an instance, or for the
// members of a node group. Put it in a spec with [provider.Extend].
type InstanceExtension struct {
	// KeyPair is the name of one of the user's key pairs.
	KeyPair string `json:"keyPair,omitempty"`
	// SecurityGroups are names or IDs. The default is the project's group "default".
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// FloatingNetwork is the external network that a public IP comes from. It is
	// needed only if the cloud has several, and none is the default.
	FloatingNetwork string `json:"floatingNetwork,omitempty"`
	// ConfigDrive delivers the user data on a drive, for networks with no metadata service.
	ConfigDrive bool `json:"configDrive,omitempty"`
}

// ProviderName implements [provider.Extension].
func (InstanceExtension) ProviderName() string { return providerName }

// The paths by which errors name the fields of extensions.
const (
	fieldKeyPair         = "extensions.openstack.keyPair"
	fieldSecurityGroups  = "extensions.openstack.securityGroups"
	fieldFloatingNetwork = "extensions.openstack.floatingNetwork"
	fieldConfigDrive     = "extensions.openstack.configDrive"
)
