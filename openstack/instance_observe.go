package openstack

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

// server is a Nova server at the base microversion.
type server struct {
	entity
	Status   string            `json:"status"`
	Task     string            `json:"OS-EXT-STS:task_state"`
	Zone     string            `json:"OS-EXT-AZ:availability_zone"`
	Tags     tags              `json:"tags"`
	Metadata map[string]string `json:"metadata"`
	Flavor   struct {
		Name string `json:"original_name"`
	} `json:"flavor"`
	Image          imageID         `json:"image"`
	KeyName        string          `json:"key_name"`
	ConfigDrive    string          `json:"config_drive"`
	Locked         bool            `json:"locked"`
	Addresses      serverAddresses `json:"addresses"`
	SecurityGroups []entity        `json:"security_groups"`
	Created        timestamp       `json:"created"`
	Updated        timestamp       `json:"updated"`
	// LaunchedAt is null until the server first runs, and missing where policy hides it.
	LaunchedAt json.RawMessage `json:"OS-SRV-USG:launched_at"`
	Fault      *fault          `json:"fault"`
}

type fault struct {
	Message string `json:"message"`
}

// imageID is empty for a server that boots from a volume, where Nova has "" in place of an object.
type imageID string

func (i *imageID) UnmarshalJSON(data []byte) error {
	var image identified
	_ = json.Unmarshal(data, &image)
	*i = imageID(image.ID)
	return nil
}

// deletedGrace is how long a server that shows as DELETED is waited for. It holds quota and room on its host until Nova
// drops it, which takes moments, or if the host fails just then, until that is restarted.
const deletedGrace = time.Minute

// gone reports that the server has been deleted, though Nova shows it.
func (s *server) gone() bool {
	return s.Status == "SOFT_DELETED" || (s.Status == "DELETED" && time.Since(s.Updated.Time) > deletedGrace)
}

// wakeAction returns the action that takes a server from a status in which it does not run.
func wakeAction(status string) string {
	switch status {
	case "SHUTOFF":
		return "os-start"
	case "PAUSED":
		return "unpause"
	case "SUSPENDED":
		return "resume"
	case "SHELVED", "SHELVED_OFFLOADED":
		return "unshelve"
	case "RESCUE":
		return "unrescue"
	}
	return ""
}

// state also reads the task, since the status changes only when that ends.
func (s *server) state() provider.State {
	if s.Task == "deleting" || s.Task == "soft-deleting" || s.Status == "DELETED" {
		return provider.StateDeleting
	}
	if s.Status == "ERROR" {
		return provider.StateFailed // The task that failed may still be shown.
	}
	switch s.Task {
	case "powering-off", "pausing", "suspending", "shelving":
		return provider.StateStopping
	case "powering-on", "unpausing", "resuming", "unshelving", "unrescuing", "spawning":
		return provider.StatePending
	}
	switch s.Status {
	case "ACTIVE", "MIGRATING", "PASSWORD", "VERIFY_RESIZE":
		return provider.StateRunning
	}
	if wakeAction(s.Status) != "" {
		return provider.StateStopped
	}
	return provider.StatePending
}

// describe returns the server in portable form, all but its provider ID and region.
func (s *server) describe(n notes, rules addressRules) provider.Instance {
	in := provider.Instance{
		Marks: s.Tags.marks(),
		Spec: provider.InstanceSpec{Name: s.Name, Zone: s.Zone, Template: provider.Template{
			MachineType: s.Flavor.Name, Image: cmp.Or(n.Image, string(s.Image)),
			DiskGB: n.DiskGB, DiskType: n.DiskType, Disks: n.Disks, PublicIP: n.PublicIP,
		}},
		Status: provider.InstanceStatus{
			ID: s.ID, State: s.state(), Zone: s.Zone, Addresses: rules.apply(s.Addresses, n.Primary), MachineType: s.Flavor.Name,
			Membership: provider.Membership{NodeGroup: s.Tags.value(tagGroup), TemplateHash: s.Tags.value(tagTemplate)},
			CreatedAt:  s.Created.Time, StartedAt: s.launched(), HasUserData: n.UserData != "",
		},
	}
	t := &in.Spec.Template
	if len(n.Networks) > 0 {
		t.Network = n.Networks[0].Network
		t.Subnet = n.Networks[0].Subnet
	}
	if len(n.Networks) > 1 {
		t.AdditionalNetworks = n.Networks[1:]
	}
	if n.Policy != "" {
		t.Placement = &provider.Placement{Policy: n.Policy}
	}
	for key, value := range s.Metadata {
		if !strings.HasPrefix(key, reserved) {
			in.Status.Labels = put(in.Status.Labels, key, value)
		}
	}
	for _, key := range n.Labels {
		if value, ok := s.Metadata[key]; ok {
			t.Labels = put(t.Labels, key, value)
		}
	}
	ext := InstanceExtension{
		KeyPair: s.KeyName, SecurityGroups: n.SecurityGroups, FloatingNetwork: n.FloatingNetwork, ConfigDrive: s.hasConfigDrive(),
		Ports: n.Ports, ServerGroup: n.ServerGroup,
	}
	if !reflect.ValueOf(ext).IsZero() {
		in.Spec.Extensions = provider.Extend(ext)
	}
	if in.Status.State == provider.StateStopped {
		in.Status.Suspended = slices.Contains([]string{"PAUSED", "SUSPENDED", "RESCUE"}, s.Status)
	}
	if in.Status.State == provider.StateFailed {
		in.Status.Error = classifyFault(cmp.Or(s.Fault, &fault{}).Message)
		in.Status.NeverRan = string(s.LaunchedAt) == "null"
		in.Status.FailedAt = s.Updated.Time
	}
	return in
}

// launched returns when the server began to run on its host. Stopping and starting it does not change that.
func (s *server) launched() time.Time {
	var at timestamp
	_ = at.UnmarshalJSON(s.LaunchedAt) // It never fails.
	return at.Time
}

func (s *server) hasConfigDrive() bool { return strings.EqualFold(s.ConfigDrive, "true") }

func put(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}
