package openstack

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/muster/muster/provider"
)

// ServerOptions are what [ServerConfig.BeforeCreate] may add to the request that creates a server.
type ServerOptions struct {
	Description string
	// Hostname is the one that the guest is told. It needs Nova 2.90.
	Hostname string
	// Tags and Metadata may not begin with "muster.", and Metadata may not repeat a label.
	Tags     []string
	Metadata map[string]string
	// BlockDevices follow the template's disks. None may be the boot device, so set BootIndex to -1.
	// Nova makes their volumes, which therefore bear no mark.
	BlockDevices   []servers.BlockDevice
	SchedulerHints servers.SchedulerHintOpts
	// Other holds any other members of the request's object "server", such as trusted_image_certificates.
	Other map[string]any
	// Microversion is the lowest that Other needs, such as "2.63".
	Microversion string
}

const (
	fieldBeforeCreate = "BeforeCreate"
	// hostnameMicroversion is the first that takes a hostname.
	hostnameMicroversion = "2.90"
)

var microversions = regexp.MustCompile(`^2\.\d{1,4}$`)

// serverRequest is the request that creates a server.
type serverRequest struct {
	server, hints object
	microversion  string
}

func (r serverRequest) body() object {
	if len(r.hints) == 0 {
		return object{"server": r.server}
	}
	return object{"server": r.server, "os:scheduler_hints": r.hints}
}

// needs raises the microversion to that one, unless it is higher already.
func (r *serverRequest) needs(microversion string) {
	minor := func(version string) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(version, "2."))
		return n
	}
	if minor(microversion) > minor(r.microversion) {
		r.microversion = microversion
	}
}

// extraOptions is what the hook asked for, checked and in Nova's terms.
type extraOptions struct {
	ServerOptions
	devices []object
	hints   object
}

// runBeforeCreate calls the hook, if there is one, and refuses what contradicts the spec.
func (d *instanceDriver) runBeforeCreate(b *resolvedSpec) (extra extraOptions, err error) {
	if d.beforeCreate == nil {
		return extra, nil
	}
	if err := d.beforeCreate(*b.DeepCopy(), &extra.ServerOptions); err != nil {
		return extra, &provider.Error{Code: provider.ErrInvalid, Field: fieldBeforeCreate, Message: err.Error(), Err: err}
	}
	if err := extra.check(b); err != nil {
		return extra, err
	}
	hints, err := extra.SchedulerHints.ToSchedulerHintsMap()
	if err != nil {
		return extra, provider.Invalid(fieldBeforeCreate, "SchedulerHints: %v", err)
	}
	extra.hints, _ = hints["os:scheduler_hints"].(map[string]any)
	if extra.hints["group"] != nil && (b.ServerGroup != "" || b.namedServerGroup.ID != "") {
		return extra, provider.Invalid(fieldBeforeCreate, "SchedulerHints names a server group, and so does the spec")
	}
	for i, device := range extra.BlockDevices {
		if device.BootIndex == 0 {
			return extra, provider.Invalid(fieldBeforeCreate, "BlockDevices[%d] would be the boot device, which belongs to the spec: set BootIndex to -1", i)
		}
		mapping, err := gophercloud.BuildRequestBody(device, "")
		if err != nil {
			return extra, provider.Invalid(fieldBeforeCreate, "BlockDevices[%d]: %v", i, err)
		}
		extra.devices = append(extra.devices, mapping)
	}
	return extra, nil
}

func (o ServerOptions) check(b *resolvedSpec) error {
	if o.Microversion != "" && !microversions.MatchString(o.Microversion) {
		return provider.Invalid(fieldBeforeCreate, "Microversion %q is not of the form 2.63", o.Microversion)
	}
	for _, text := range slices.AppendSeq(slices.Clone(o.Tags), maps.Keys(o.Metadata)) {
		if strings.HasPrefix(strings.ToLower(text), reserved) {
			return provider.Invalid(fieldBeforeCreate, "%q begins with %q, which is kept for marks", text, reserved)
		}
	}
	for key := range o.Metadata {
		if _, taken := b.Template.Labels[key]; taken {
			return provider.Invalid(fieldBeforeCreate, "Metadata has %q, which is one of the spec's labels", key)
		}
	}
	for _, key := range []string{
		"name", "flavorRef", "imageRef", "networks", "availability_zone", "user_data", "key_name", "config_drive", "security_groups",
		"metadata", "tags", "block_device_mapping", "block_device_mapping_v2", "min_count", "max_count", "return_reservation_id",
	} {
		if _, taken := o.Other[key]; taken {
			return provider.Invalid(fieldBeforeCreate, "Other has %q, which belongs to the spec", key)
		}
	}
	return nil
}

// addTo adds everything but the tags, the metadata and the block devices, which join the spec's own.
func (o extraOptions) addTo(r *serverRequest) {
	maps.Copy(r.server, o.Other)
	maps.Copy(r.hints, o.hints)
	r.server.setText("description", o.Description)
	r.server.setText("hostname", o.Hostname)
	r.needs(o.Microversion)
	if o.Hostname != "" {
		r.needs(hostnameMicroversion)
	}
}
