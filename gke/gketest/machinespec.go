package gketest

import (
	"cmp"
	"fmt"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

// machineSpec is a validated description of a machine. Any number of machines
// can be built from one.
type machineSpec struct {
	instance    *compute.Instance
	machineType string
	subnets     []*subnet
}

// fromTemplate spells a template's properties out for one zone. A template
// gives its types as names, and an instance as URLs.
func fromTemplate(p *compute.InstanceProperties, zoneScope string) *compute.Instance {
	inst := &compute.Instance{
		MachineType: zoneScope + "/machineTypes/" + p.MachineType, Description: p.Description, CanIpForward: p.CanIpForward,
		Labels: p.Labels, Metadata: p.Metadata, Tags: p.Tags, NetworkInterfaces: p.NetworkInterfaces,
		Scheduling: p.Scheduling, ServiceAccounts: p.ServiceAccounts, ReservationAffinity: p.ReservationAffinity,
		ShieldedInstanceConfig: p.ShieldedInstanceConfig, MinCpuPlatform: p.MinCpuPlatform, ResourcePolicies: p.ResourcePolicies,
	}
	for _, d := range p.Disks {
		disk := *d
		if d.InitializeParams != nil && d.InitializeParams.DiskType != "" {
			params := *d.InitializeParams
			params.DiskType = zoneScope + "/diskTypes/" + params.DiskType
			disk.InitializeParams = &params
		}
		inst.Disks = append(inst.Disks, &disk)
	}
	for _, a := range p.GuestAccelerators {
		inst.GuestAccelerators = append(inst.GuestAccelerators, &compute.AcceleratorConfig{
			AcceleratorCount: a.AcceleratorCount, AcceleratorType: zoneScope + "/acceleratorTypes/" + a.AcceleratorType,
		})
	}
	return inst
}

// zonalType resolves the URL of a machine, disk or accelerator type in a zone.
func (c *Cloud) zonalType(field, link, collection, zoneScope string) (ref, *apiError) {
	r, err := parseLink(field, link, collection)
	switch {
	case err != nil:
		return r, err
	case r.scope != zoneScope:
		return r, invalid(field, link, "The type must be in the same zone as the instance.")
	case c.lookup(r) == nil && (collection != "machineTypes" || !customMachineType.MatchString(r.name)):
		return r, invalid(field, link, fmt.Sprintf("The %s with name '%s' does not exist in zone '%s'.", r.singular(), r.name, r.place().name))
	}
	return r, nil
}

// newMachineSpec validates inst and fills in its defaults. It changes inst and
// keeps it.
func (c *Cloud) newMachineSpec(field string, inst *compute.Instance, zoneScope string) (*machineSpec, *apiError) {
	machineType, err := c.zonalType(field+".machineType", inst.MachineType, "machineTypes", zoneScope)
	if err != nil {
		return nil, err
	}
	inst.MachineType = machineType.link()
	inst.Tags = cmp.Or(inst.Tags, &compute.Tags{})
	inst.Metadata = cmp.Or(inst.Metadata, &compute.Metadata{})
	for _, a := range inst.GuestAccelerators {
		r, err := c.zonalType(field+".guestAccelerators.acceleratorType", a.AcceleratorType, "acceleratorTypes", zoneScope)
		if err != nil {
			return nil, err
		}
		a.AcceleratorType = r.link()
	}
	b := &machineSpec{instance: inst, machineType: machineType.name}
	return b, cmp.Or(
		checkLabels(field+".labels", inst.Labels),
		checkTags(field+".tags.items", inst.Tags.Items),
		checkMetadata(field+".metadata", inst.Metadata),
		completeScheduling(field+".scheduling", inst),
		c.checkDisks(field+".disks", inst.Disks, zoneScope),
		c.resolveSubnets(field+".networkInterfaces", b, machineType.regionScope()),
	)
}

func completeScheduling(field string, inst *compute.Instance) *apiError {
	s := *cmp.Or(inst.Scheduling, &compute.Scheduling{})
	inst.Scheduling = &s
	s.Preemptible = s.Preemptible || s.ProvisioningModel == "SPOT"
	s.ProvisioningModel = cmp.Or(s.ProvisioningModel, "STANDARD")
	s.AutomaticRestart = cmp.Or(s.AutomaticRestart, new(!s.Preemptible))
	s.ForceSendFields = []string{"Preemptible"}
	if s.Preemptible {
		s.OnHostMaintenance = cmp.Or(s.OnHostMaintenance, "TERMINATE")
	}
	s.OnHostMaintenance = cmp.Or(s.OnHostMaintenance, "MIGRATE")
	switch {
	case s.Preemptible && (*s.AutomaticRestart || s.OnHostMaintenance != "TERMINATE"):
		return invalid(field+".preemptible", true, "Preemptible instances cannot restart automatically or migrate.")
	case len(inst.GuestAccelerators) > 0 && s.OnHostMaintenance != "TERMINATE":
		return invalid(field+".onHostMaintenance", s.OnHostMaintenance, "Instances with guest accelerators do not support live migration.")
	}
	return nil
}

func (c *Cloud) checkDisks(field string, disks []*compute.AttachedDisk, zoneScope string) *apiError {
	if len(disks) == 0 || !disks[0].Boot {
		return invalid(field, "", "The first disk must be a boot disk.")
	}
	for i, d := range disks {
		field := fmt.Sprintf("%s[%d].initializeParams", field, i)
		p := d.InitializeParams
		if p == nil || (d.Boot && p.SourceImage == "") {
			return required(field + ".sourceImage")
		}
		if p.SourceImage != "" {
			image, err := c.image(field+".sourceImage", p.SourceImage)
			if err != nil {
				return err
			}
			if p.DiskSizeGb != 0 && p.DiskSizeGb < image.body.(*compute.Image).DiskSizeGb {
				return invalid(field+".diskSizeGb", p.DiskSizeGb, "Requested disk size cannot be smaller than the image size.")
			}
		}
		if p.DiskType != "" {
			if _, err := c.zonalType(field+".diskType", p.DiskType, "diskTypes", zoneScope); err != nil {
				return err
			}
		}
		if err := checkLabels(field+".labels", p.Labels); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) resolveSubnets(field string, b *machineSpec, regionScope string) *apiError {
	if len(b.instance.NetworkInterfaces) == 0 {
		return invalid(field, "", "At least one network interface is required.")
	}
	seen := map[string]bool{}
	for i, nic := range b.instance.NetworkInterfaces {
		field := fmt.Sprintf("%s[%d]", field, i)
		s, err := c.subnetFor(field, nic.Network, nic.Subnetwork, regionScope)
		switch {
		case err != nil:
			return err
		case seen[s.body.Network]:
			return invalid(field+".network", s.body.Network, "Networks must be distinct for NICs attached to a VM.")
		case strings.Contains(nic.StackType, "IPV6") && s.body.Ipv6AccessType == "":
			return invalid(field+".stackType", nic.StackType, "The subnetwork does not support IPv6.")
		}
		seen[s.body.Network] = true
		b.subnets = append(b.subnets, s)
	}
	return nil
}

func (c *Cloud) insertTemplate(in *call) (any, *apiError) {
	t, err := decode[compute.InstanceTemplate](in)
	if err != nil {
		return nil, err
	}
	if t.Properties == nil {
		return nil, required("resource.properties")
	}
	if err := c.completeTemplate(t.Properties); err != nil {
		return nil, err
	}
	return c.create(in, t, nil, nil)
}

// completeTemplate checks a template's properties and adds what Compute adds.
func (c *Cloud) completeTemplate(p *compute.InstanceProperties) *apiError {
	// A template has no zone. Any in the region of its subnetwork will do.
	zone := "zones/" + Region + "-b"
	if len(p.NetworkInterfaces) > 0 {
		if r, err := parseLink("", p.NetworkInterfaces[0].Subnetwork, "subnetworks"); err == nil {
			zone = "zones/" + r.place().name + "-b"
		}
	}
	b, err := c.newMachineSpec("resource.properties", fromTemplate(p, zone), zone)
	if err != nil {
		return err
	}
	p.Scheduling = b.instance.Scheduling
	p.Metadata = &compute.Metadata{Kind: "compute#metadata", Items: b.instance.Metadata.Items, Fingerprint: c.fingerprint()}
	for i, nic := range p.NetworkInterfaces {
		nic.Kind = "compute#networkInterface"
		nic.Name = fmt.Sprint("nic", i)
		nic.Network = b.subnets[i].body.Network
		if nic.Subnetwork != "" {
			nic.Subnetwork = b.subnets[i].link()
		}
		for _, a := range nic.AccessConfigs {
			completeAccessConfig(a)
		}
	}
	for i, d := range p.Disks {
		completeDisk(d, i)
	}
	return nil
}

func completeAccessConfig(a *compute.AccessConfig) {
	a.Kind = "compute#accessConfig"
	a.Type = cmp.Or(a.Type, "ONE_TO_ONE_NAT")
	a.Name = cmp.Or(a.Name, "external-nat")
	a.NetworkTier = cmp.Or(a.NetworkTier, "PREMIUM")
}

func completeDisk(d *compute.AttachedDisk, index int) {
	d.Kind = "compute#attachedDisk"
	d.Index = int64(index)
	d.ForceSendFields = []string{"Index", "AutoDelete"}
	d.Type = cmp.Or(d.Type, "PERSISTENT")
	d.Mode = cmp.Or(d.Mode, "READ_WRITE")
	d.DeviceName = cmp.Or(d.DeviceName, fmt.Sprint("persistent-disk-", index))
}
