package gketest

import (
	"regexp"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

var machineTypes = []struct {
	name         string
	cpus, memory int64
	accelerator  string
	count        int64
}{
	{"e2-micro", 2, 1024, "", 0},
	{"e2-small", 2, 2048, "", 0},
	{"e2-medium", 2, 4096, "", 0},
	{"e2-standard-2", 2, 8192, "", 0},
	{"e2-standard-4", 4, 16384, "", 0},
	{"n1-standard-1", 1, 3840, "", 0},
	{"n1-standard-4", 4, 15360, "", 0},
	{"n2-standard-2", 2, 8192, "", 0},
	{"n2-standard-4", 4, 16384, "", 0},
	{"n2-standard-8", 8, 32768, "", 0},
	{"n4-standard-2", 2, 8192, "", 0},
	{"g2-standard-4", 4, 16384, "nvidia-l4", 1},
	{"a2-highgpu-1g", 12, 87040, "nvidia-tesla-a100", 1},
	{"ct4p-hightpu-4t", 240, 416768, "ct4p", 4},
	{"ct5lp-hightpu-1t", 24, 49152, "ct5lp", 1},
	{"ct5lp-hightpu-4t", 112, 196608, "ct5lp", 4},
	{"ct5lp-hightpu-8t", 224, 393216, "ct5lp", 8},
	{"ct5p-hightpu-4t", 208, 458752, "ct5p", 4},
	{"ct6e-standard-1t", 44, 180224, "ct6e", 1},
	{"ct6e-standard-4t", 180, 737280, "ct6e", 4},
	{"ct6e-standard-8t", 180, 1474560, "ct6e", 8},
	{"tpu7x-standard-4t", 224, 983040, "tpu7x", 4},
}

func (c *Cloud) seedCatalog() {
	for _, r := range []struct{ name, zones string }{{Region, "abc"}, {"us-east1", "bcd"}} {
		region := &compute.Region{Description: r.name, Status: "UP"}
		c.store(ref{Project, "", "regions", r.name}, region)
		for _, letter := range r.zones {
			name := r.name + "-" + string(letter)
			zone := c.store(ref{Project, "", "zones", name}, &compute.Zone{Description: name, Status: "UP", Region: region.SelfLink})
			region.Zones = append(region.Zones, zone.link())
			c.seedZone(name)
		}
	}
	c.publishImage("debian-cloud", "debian-11", "debian-11-bullseye-v20260101")
	c.publishImage("debian-cloud", "debian-12", "debian-12-bookworm-v20260101")
	c.publishImage("cos-cloud", "cos-stable", "cos-stable-125-19216-395-109")
	c.publishImage("ubuntu-os-cloud", "ubuntu-2404-lts-amd64", "ubuntu-2404-noble-amd64-v20260101")
}

func (c *Cloud) seedZone(zone string) {
	in := ref{project: Project, scope: "zones/" + zone}
	for _, t := range machineTypes {
		body := &compute.MachineType{GuestCpus: t.cpus, MemoryMb: t.memory, MaximumPersistentDisks: 128}
		if t.count > 0 {
			body.Accelerators = []*compute.MachineTypeAccelerators{{GuestAcceleratorType: t.accelerator, GuestAcceleratorCount: t.count}}
		}
		c.store(in.sibling("machineTypes", t.name), body)
		body.Zone = zone // Here alone Compute gives a name, not a URL.
	}
	for _, name := range []string{"nvidia-l4", "nvidia-tesla-a100", "nvidia-tesla-t4"} {
		c.store(in.sibling("acceleratorTypes", name), &compute.AcceleratorType{MaximumCardsPerInstance: 8})
	}
	for _, name := range []string{"hyperdisk-balanced", "local-ssd", "pd-balanced", "pd-ssd", "pd-standard"} {
		c.store(in.sibling("diskTypes", name), &compute.DiskType{DefaultDiskSizeGb: 100})
	}
}

// takesDisk reports whether a machine type can use a type of disk.
func takesDisk(machineType, diskType string) bool {
	switch family, _, _ := strings.Cut(machineType, "-"); family {
	case "n4":
		return !strings.HasPrefix(diskType, "pd-")
	case "e2", "n1":
		return !strings.HasPrefix(diskType, "hyperdisk-")
	}
	return true
}

// defaultDisk returns the usual type of disk, or the one for a machine type that cannot use that.
func defaultDisk(machineType, usual string) string {
	if takesDisk(machineType, usual) {
		return usual
	}
	return "hyperdisk-balanced"
}

var customMachineType = regexp.MustCompile(`^(?:(?:e2|n2|n2d)-)?custom-(\d{1,3})-(\d{3,7})$`)

// machineType also finds custom types, which no list shows.
func (c *Cloud) machineType(r ref) (*compute.MachineType, *apiError) {
	if res := c.lookup(r); res != nil {
		return res.body.(*compute.MachineType), nil
	}
	match := customMachineType.FindStringSubmatch(r.name)
	if match == nil {
		return nil, notFound(r)
	}
	cpus, _ := strconv.ParseInt(match[1], 10, 64) // The pattern admits only short numbers.
	memory, _ := strconv.ParseInt(match[2], 10, 64)
	return &compute.MachineType{
		Kind: "compute#machineType", Name: r.name, SelfLink: r.link(), Zone: r.place().name, GuestCpus: cpus, MemoryMb: memory,
	}, nil
}

func (c *Cloud) getMachineType(in *call) (any, *apiError) { return c.machineType(in.target) }

func (c *Cloud) publishImage(project, family, name string) {
	c.store(ref{project, "global", "images", name}, &compute.Image{Family: family, Status: "READY", DiskSizeGb: 10, SourceType: "RAW"})
}

func (c *Cloud) newestImage(project, family string) (newest *resource, _ *apiError) {
	for _, res := range c.all(ref{project, "global", "images", ""}) {
		if res.body.(*compute.Image).Family == family && (newest == nil || res.order > newest.order) {
			newest = res
		}
	}
	if newest == nil {
		return nil, notFound(ref{project, "global", "images", "family/" + family})
	}
	return newest, nil
}

func (c *Cloud) getFromFamily(in *call) (any, *apiError) {
	return c.newestImage(in.target.project, in.target.name)
}

// image resolves the URL of an image or of a family.
func (c *Cloud) image(field, link string) (*resource, *apiError) {
	direct := strings.Replace(link, "/images/family/", "/images/", 1)
	r, err := parseLink(field, direct, "images")
	if err != nil {
		return nil, err
	}
	if direct != link {
		return c.newestImage(r.project, r.name)
	}
	return c.find(r)
}
