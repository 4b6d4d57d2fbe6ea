package openstack

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/provider"
)

// notes are what a server's spec said that Nova does not keep, or keeps only as an ID. Their JSON
// is stored data, split over the metadata keys muster.spec.0, muster.spec.1 and so on.
type notes struct {
	// Image, Networks, Policy, SecurityGroups and FloatingNetwork are as the user wrote them,
	// so that a name which comes to mean something else is no change.
	Image   string `json:"image,omitempty"`
	ImageID string `json:"imageID,omitempty"`
	// FlavorID and Flavor, its name, are set if the spec gave the ID, which Nova does not show and may retire.
	FlavorID string `json:"flavorID,omitempty"`
	Flavor   string `json:"flavor,omitempty"`
	// Networks has the primary first, whose name in Neutron is Primary.
	Networks        []provider.NetworkAttachment `json:"networks,omitempty"`
	Primary         string                       `json:"primary,omitempty"`
	Policy          string                       `json:"policy,omitempty"`
	SecurityGroups  []string                     `json:"securityGroups,omitempty"`
	FloatingNetwork string                       `json:"floatingNetwork,omitempty"`
	PublicIP        bool                         `json:"publicIP,omitempty"`
	// OwnPorts says that some of its ports were made for it, and Nova will not delete them.
	OwnPorts bool   `json:"ownPorts,omitempty"`
	DiskGB   int    `json:"diskGB,omitempty"`
	DiskType string `json:"diskType,omitempty"`
	// UserData is a digest, or privateUserData.
	UserData string `json:"userData,omitempty"`
	// Labels are the keys that the spec set, and so may remove.
	Labels []string `json:"labels,omitempty"`

	Disks []provider.Disk `json:"disks,omitempty"`
	// KeptVolumes holds the IDs of the disks that are to outlive the server.
	KeptVolumes []string          `json:"keptVolumes,omitempty"`
	Ports       []Port            `json:"ports,omitempty"`
	ServerGroup ServerGroupPolicy `json:"serverGroup,omitempty"`

	Adding additions `json:"adding,omitzero"`
}

// additions are what an update is about to put on a server's ports. They are noted first, so that
// they are not taken for another controller's if the process ends before it notes the new spec.
type additions struct {
	SecurityGroupIDs []string `json:"securityGroupIDs,omitempty"`
	// AddressPairs is by the number of the interface.
	AddressPairs map[int][]AddressPair `json:"addressPairs,omitempty"`
}

func (a additions) empty() bool { return len(a.SecurityGroupIDs)+len(a.AddressPairs) == 0 }

// plus returns the additions of both.
func (a additions) plus(more additions) additions {
	sum := additions{SecurityGroupIDs: slices.Concat(a.SecurityGroupIDs, more.SecurityGroupIDs), AddressPairs: map[int][]AddressPair{}}
	maps.Copy(sum.AddressPairs, a.AddressPairs)
	for i, pairs := range more.AddressPairs {
		sum.AddressPairs[i] = slices.Concat(sum.AddressPairs[i], pairs)
	}
	return sum
}

const (
	notesKey         = "muster.spec."
	maxMetadataItems = 128
)

// metadata returns the notes as metadata.
func (n notes) metadata() map[string]string {
	data, _ := json.Marshal(n)
	items := map[string]string{}
	for part := range slices.Chunk([]rune(string(data)), maxText) {
		items[notesKey+strconv.Itoa(len(items))] = string(part)
	}
	return items
}

// parseNotes returns the notes in metadata, and whether there are any that can be read.
func parseNotes(metadata map[string]string) (notes, bool) {
	var text strings.Builder
	for i := 0; metadata[notesKey+strconv.Itoa(i)] != ""; i++ {
		text.WriteString(metadata[notesKey+strconv.Itoa(i)])
	}
	// A decoder stops after the first value, so parts left over from longer notes do no harm.
	var n notes
	if text.Len() == 0 || json.NewDecoder(strings.NewReader(text.String())).Decode(&n) != nil {
		return notes{}, false
	}
	return n, true
}

// privateUserData takes the place of the digest of user data that was made for one machine.
const privateUserData = "private"

func userDataDigest(data provider.UserData) string {
	if data == "" {
		return ""
	}
	return digest([]byte(data))
}

// notes returns those of a new server. volumeIDs are in the order of b.volumes.
func (b *resolvedSpec) notes(goal provider.InstanceGoal, volumeIDs []string) notes {
	t := b.Template
	n := notes{
		Image: t.Image, ImageID: b.image.ID, Networks: networksOf(t), Primary: b.interfaces[0].network.Name,
		Policy: policyOf(t), SecurityGroups: b.SecurityGroups, FloatingNetwork: b.FloatingNetwork, PublicIP: t.PublicIP,
		OwnPorts: slices.ContainsFunc(b.interfaces, func(n serverInterface) bool { return n.ownPort }),
		DiskGB:   t.DiskGB, DiskType: t.DiskType, Disks: t.Disks, Ports: b.Ports, ServerGroup: b.ServerGroup,
		UserData: userDataDigest(t.UserData), Labels: slices.Sorted(maps.Keys(t.Labels)),
	}
	for i, id := range volumeIDs {
		if b.volumes[i].keep {
			n.KeptVolumes = append(n.KeptVolumes, id)
		}
	}
	if goal.PrivateUserData && t.UserData != "" {
		n.UserData = privateUserData
	}
	if t.MachineType != b.flavor.Name {
		n.FlavorID = b.flavor.ID
		n.Flavor = b.flavor.Name
	}
	return n
}

// metadataFor returns the labels together with the notes.
func metadataFor(labels map[string]string, n notes) (map[string]string, error) {
	metadata := n.metadata()
	maps.Copy(metadata, labels)
	if len(metadata) > maxMetadataItems {
		return nil, provider.Invalid(string(provider.FieldLabels), "with the list of their keys they need %d items of metadata, and Nova allows %d",
			len(metadata), maxMetadataItems)
	}
	return metadata, nil
}
