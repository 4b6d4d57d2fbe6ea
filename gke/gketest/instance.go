package gketest

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

// vm is a Compute instance. member is nil unless a managed group owns it.
type vm struct {
	*resource
	instance    *compute.Instance
	capacityKey capacityKey
	disks       []*resource
	groups      map[*group]bool
	member      *member
	// transitions counts the starts, stops and deletions begun. One that a later
	// one has overtaken never finishes.
	transitions int
	deleting    bool
}

func (v *vm) setStatus(status string) {
	v.instance.Status = status
	v.invalidate()
	if v.member != nil {
		v.member.changed()
	}
}

// beginTransition starts a change of status, and returns a function that says whether it
// is still the latest.
func (v *vm) beginTransition(status string) (current func() bool) {
	v.transitions++
	v.setStatus(status)
	mine := v.transitions
	return func() bool { return v.transitions == mine }
}

func diskRef(instance ref, d *compute.AttachedDisk, index int) ref {
	name := instance.name
	if index > 0 {
		name = fmt.Sprint(name, "-", index)
	}
	return instance.sibling("disks", cmp.Or(d.InitializeParams.DiskName, name))
}

// buildVM makes a machine and its disks, in status PROVISIONING.
func (c *Cloud) buildVM(r ref, b *machineSpec) (*vm, *apiError) {
	where := capacityKey{r.place().name, b.machineType}
	if c.lookup(r) != nil {
		return nil, alreadyExists(r)
	}
	for i, d := range b.instance.Disks {
		// A data disk that exists under its name is attached, unless another machine has it.
		disk := diskRef(r, d, i)
		if c.lookup(disk) != nil && (d.Boot || len(c.users[disk]) > 0) {
			return nil, alreadyExists(disk)
		}
		if diskType := path.Base(d.InitializeParams.DiskType); !takesDisk(b.machineType, diskType) {
			return nil, refusal(http.StatusBadRequest, "badRequest", "UNSUPPORTED_OPERATION",
				"%s disk type cannot be used by %s machine type.", diskType, b.machineType)
		}
	}
	if err := cmp.Or(c.checkQuota("instances"), c.checkCapacity(where)); err != nil {
		return nil, err
	}

	inst := *b.instance
	inst.Status = "PROVISIONING"
	inst.CpuPlatform = "Intel Broadwell"
	inst.LabelFingerprint = c.labelFingerprint(len(inst.Labels))
	inst.Tags = &compute.Tags{Items: inst.Tags.Items, Fingerprint: c.labelFingerprint(len(inst.Tags.Items))}
	inst.Metadata = &compute.Metadata{Kind: "compute#metadata", Items: inst.Metadata.Items, Fingerprint: c.fingerprint()}
	inst.Disks = nil
	inst.NetworkInterfaces = nil
	v := &vm{resource: c.store(r, &inst), instance: &inst, capacityKey: where}
	for i, nic := range b.instance.NetworkInterfaces {
		inst.NetworkInterfaces = append(inst.NetworkInterfaces, c.buildInterface(*nic, i, b.subnets[i]))
	}
	var uses []ref
	for i, d := range b.instance.Disks {
		c.buildDisk(v, *d, i)
		uses = append(uses, v.disks[i].ref)
	}
	c.setUses(v.resource, uses...)
	c.vms[r] = v
	c.place(where, 1)
	return v, nil
}

func (c *Cloud) buildInterface(nic compute.NetworkInterface, index int, s *subnet) *compute.NetworkInterface {
	nic.Kind = "compute#networkInterface"
	nic.Name = fmt.Sprint("nic", index)
	nic.Fingerprint = c.fingerprint()
	nic.Network = s.body.Network
	nic.Subnetwork = s.body.SelfLink
	nic.StackType = cmp.Or(nic.StackType, "IPV4_ONLY")
	nic.NetworkIP = cmp.Or(nic.NetworkIP, s.allocate())
	if len(nic.AccessConfigs) > 0 {
		a := *nic.AccessConfigs[0]
		completeAccessConfig(&a)
		a.NatIP = cmp.Or(a.NatIP, c.publicIP())
		nic.AccessConfigs = []*compute.AccessConfig{&a}
	}
	if strings.Contains(nic.StackType, "IPV6") {
		nic.Ipv6AccessType = s.body.Ipv6AccessType
		if nic.Ipv6AccessType == "INTERNAL" {
			nic.Ipv6Address = s.allocateIPv6()
			nic.InternalIpv6PrefixLength = 96
		} else {
			nic.Ipv6AccessConfigs = []*compute.AccessConfig{{
				Kind: "compute#accessConfig", Type: "DIRECT_IPV6", Name: "external-ipv6", NetworkTier: "PREMIUM",
				ExternalIpv6: s.allocateIPv6(), ExternalIpv6PrefixLength: 96,
			}}
		}
	}
	return &nic
}

func (c *Cloud) buildDisk(v *vm, d compute.AttachedDisk, index int) {
	p := d.InitializeParams
	disk := &compute.Disk{
		Status: "READY", SizeGb: cmp.Or(p.DiskSizeGb, 10), Description: p.Description,
		Type:   v.sibling("diskTypes", path.Base(cmp.Or(p.DiskType, defaultDisk(v.capacityKey.machineType, "pd-standard")))).link(),
		Labels: p.Labels, LabelFingerprint: c.labelFingerprint(len(p.Labels)),
	}
	if image, err := c.image("", p.SourceImage); err == nil {
		disk.SourceImage = image.link()
	}
	res := c.lookup(diskRef(v.ref, &d, index))
	if res == nil {
		res = c.store(diskRef(v.ref, &d, index), disk)
		res.refresh = func() { disk.Users = c.userLinks(res.ref) }
	}
	completeDisk(&d, index)
	// Compute does not echo initializeParams: the image shows only on the disk.
	d.InitializeParams = nil
	d.Source = res.link()
	d.DiskSizeGb = res.body.(*compute.Disk).SizeGb
	d.Interface = "SCSI"
	v.disks = append(v.disks, res)
	v.instance.Disks = append(v.instance.Disks, &d)
}

// bootVM takes a machine to RUNNING, unless something else happens to it first.
func (c *Cloud) bootVM(v *vm, running func()) {
	current := v.beginTransition("PROVISIONING")
	c.after(c.config.Delays.Boot/2, func() {
		if current() {
			v.setStatus("STAGING")
		}
	})
	c.after(c.config.Delays.Boot, func() {
		if !current() {
			return
		}
		v.instance.LastStartTimestamp = c.timestamp()
		v.setStatus("RUNNING")
		if running != nil {
			running()
		}
	})
}

// stopVM takes a machine to TERMINATED, which means stopped.
func (c *Cloud) stopVM(v *vm) {
	current := v.beginTransition("STOPPING")
	c.after(c.config.Delays.Shutdown, func() {
		if !current() {
			return
		}
		v.instance.LastStopTimestamp = c.timestamp()
		for _, nic := range v.instance.NetworkInterfaces {
			for _, a := range nic.AccessConfigs {
				a.NatIP = ""
			}
		}
		v.setStatus("TERMINATED")
		if v.member != nil {
			c.recreate(v.member)
		}
	})
}

// beginDeleteVM deletes a machine. It shows as STOPPING meanwhile, just as in a stop.
func (c *Cloud) beginDeleteVM(v *vm) {
	if v.deleting {
		return
	}
	v.deleting = true
	v.beginTransition("STOPPING")
	c.after(c.config.Delays.Shutdown, func() { c.removeVM(v) })
}

// removeVM removes a machine and its auto-delete disks at once, and tells its
// groups.
func (c *Cloud) removeVM(v *vm) {
	if c.vms[v.ref] != v {
		return
	}
	v.transitions++
	delete(c.vms, v.ref)
	c.erase(v.resource)
	c.place(v.capacityKey, -1)
	for i, disk := range v.disks {
		if v.instance.Disks[i].AutoDelete {
			c.erase(disk)
		}
	}
	for g := range v.groups {
		g.remove(v)
	}
	if v.member != nil {
		c.onMachineGone(v.member)
	}
}

func (c *Cloud) insertInstance(in *call) (any, *apiError) {
	inst, err := decode[compute.Instance](in)
	if err != nil {
		return nil, err
	}
	if link := in.Query.Get("sourceInstanceTemplate"); link != "" {
		template, err := c.resolveLink("sourceInstanceTemplate", link, "instanceTemplates")
		if err != nil {
			return nil, err
		}
		base := fromTemplate(template.body.(*compute.InstanceTemplate).Properties, in.target.scope)
		if inst, err = patched[compute.Instance](in, &resource{body: base}); err != nil {
			return nil, err
		}
	}
	r, err := c.checkNew(in, inst)
	if err != nil {
		return nil, err
	}
	b, err := c.newMachineSpec("resource", inst, r.scope)
	if err != nil {
		return nil, err
	}
	var v *vm
	return c.startComputeOperation(in, computeTask{
		target: r, takes: c.config.Delays.Boot,
		begin: func() (err *apiError) {
			if v, err = c.buildVM(r, b); err == nil {
				v.unready = true
				c.bootVM(v, nil)
			}
			return err
		},
		finish: func() *apiError { v.unready = false; return nil },
	})
}

// vmRequest decodes the body of a write to a machine that can take one.
func vmRequest[T any](c *Cloud, in *call) (*T, *vm, *apiError) {
	req, err := decode[T](in)
	v := c.vms[in.target]
	switch {
	case err != nil:
		return nil, nil, err
	case v == nil:
		return nil, nil, notFound(in.target)
	case v.unready || v.deleting:
		return nil, nil, notReady(v.ref)
	}
	return req, v, nil
}

func (c *Cloud) deleteInstance(in *call) (any, *apiError) {
	v := c.vms[in.target]
	switch {
	case v == nil:
		return nil, notFound(in.target)
	case v.instance.DeletionProtection:
		return nil, refusal(http.StatusBadRequest, "resourceIsProtected", "", "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'.")
	}
	return c.startComputeOperation(in, computeTask{target: v.ref, takes: c.config.Delays.Shutdown, begin: func() *apiError {
		c.beginDeleteVM(v)
		return nil
	}})
}

func (c *Cloud) stopInstance(in *call) (any, *apiError) {
	_, v, err := vmRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	hasLocalSSD := slices.ContainsFunc(v.instance.Disks, func(d *compute.AttachedDisk) bool { return d.Type == "SCRATCH" })
	if hasLocalSSD && !in.Query.Has("discardLocalSsd") {
		return nil, required("discardLocalSsd")
	}
	return c.startComputeOperation(in, computeTask{target: v.ref, takes: c.config.Delays.Shutdown, begin: func() *apiError {
		if s := v.instance.Status; s != "TERMINATED" && s != "STOPPING" {
			c.stopVM(v)
		}
		return nil
	}})
}

func (c *Cloud) startInstance(in *call) (any, *apiError) {
	_, v, err := vmRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	if v.instance.Status == "STOPPING" {
		return nil, notReady(v.ref)
	}
	return c.startComputeOperation(in, computeTask{target: v.ref, takes: c.config.Delays.Boot, begin: func() *apiError {
		if v.instance.Status != "TERMINATED" {
			return nil
		}
		for _, nic := range v.instance.NetworkInterfaces {
			for _, a := range nic.AccessConfigs {
				a.NatIP = c.publicIP()
			}
		}
		c.bootVM(v, nil)
		return nil
	}})
}
