package openstack

import (
	"strings"

	"github.com/muster/muster/provider"
)

// CanonicalID implements [provider.InstanceDriver].
func (d *instanceDriver) CanonicalID(providerID string) (string, error) {
	id, err := d.serverID(providerID)
	if err != nil {
		return "", err
	}
	return d.providerID(id), nil
}

func (d *instanceDriver) serverID(providerID string) (string, error) {
	rest, ours := strings.CutPrefix(providerID, providerName+"://")
	region, id, _ := strings.Cut(rest, "/")
	switch {
	case !ours || !uuidPattern.MatchString(id):
		return "", provider.Invalid("providerID", "%q is neither openstack:///UUID nor openstack://REGION/UUID", providerID)
	case region != "" && region != d.region:
		return "", provider.Invalid("providerID", "%q is not in the region %q", providerID, d.region)
	}
	return strings.ToLower(id), nil
}

func (d *instanceDriver) providerID(serverID string) string {
	if d.regionalIDs {
		return providerName + "://" + d.region + "/" + serverID
	}
	return providerName + ":///" + serverID
}
