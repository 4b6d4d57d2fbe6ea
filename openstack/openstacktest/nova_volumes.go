package openstacktest

import (
	"fmt"
	"net/http"
)

// A blockDevice is a volume that a server is to have.
type blockDevice struct {
	// volume is nil if Nova is to make it.
	volume              *record
	size                int
	deleteOnTermination bool
}

type attachedVolume struct {
	ID                  string `json:"id"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

func invalidMapping(format string, args ...any) *reply {
	return novaError(http.StatusBadRequest, "Block Device Mapping is Invalid: "+format, args...)
}

// readBootSource reads the image and the block devices.
func (c *Cloud) readBootSource(q *call, body object, b *serverSpec) *reply {
	in := body.child("server")
	b.imageID = in.str("imageRef")
	var boot object
	mapsImage := false
	for _, device := range in.children("block_device_mapping_v2") {
		if device.has("volume_type") && q.micro < 67 {
			return novaUnexpected("0", "volume_type")
		}
		if device.str("destination_type") != "volume" {
			mapsImage = mapsImage || device.str("source_type") == "image"
			continue
		}
		if refusal := c.readBlockDevice(device, b); refusal != nil {
			return refusal
		}
		if fmt.Sprint(device["boot_index"]) == "0" {
			boot = device
		}
	}

	const badSequence = "Boot sequence for the instance and image/block device mapping combination is not valid."
	switch {
	case boot == nil && len(b.devices) > 0 && !mapsImage:
		return invalidMapping(badSequence)
	case boot == nil && b.flavor.disk == 0:
		return novaError(http.StatusForbidden, "Only volume-backed servers are allowed for flavors with zero disk.")
	case boot == nil:
		return c.checkBootImage(q.project, b.imageID)
	case b.imageID != "":
		return invalidMapping(badSequence)
	case boot.str("source_type") != "volume":
		return c.checkBootImage(q.project, boot.str("uuid"))
	case !matchesValue(c.find(KindVolume, boot.str("uuid")).doc["bootable"], []string{"true"}):
		return novaError(http.StatusBadRequest, "Block Device %s is not bootable.", boot.str("uuid"))
	}
	return nil
}

func (c *Cloud) readBlockDevice(in object, b *serverSpec) *reply {
	device := blockDevice{size: in.num("volume_size"), deleteOnTermination: in.flag("delete_on_termination")}
	switch source := in.str("source_type"); source {
	case "image", "blank":
		if device.size < 1 {
			return invalidMapping("Images with destination_type 'volume' need to have a non-zero size specified")
		}
	default:
		device.volume = c.findFor(b.project, KindVolume, in.str("uuid"))
		if device.volume == nil {
			return invalidMapping("failed to get %s %s.", source, in.str("uuid"))
		}
		if device.volume.status() != volumeAvailable {
			return novaError(http.StatusBadRequest, "Invalid volume: Invalid input received: Invalid volume: "+
				"Volume %s status must be available or downloading to reserve, but the current status is %s. (HTTP 400)",
				device.volume.id, device.volume.status())
		}
	}
	b.devices = append(b.devices, device)
	return nil
}

func (c *Cloud) checkBootImage(p *project, id string) *reply {
	switch image := c.findFor(p, KindImage, id); {
	case id == "":
		return novaError(http.StatusBadRequest, "Missing imageRef attribute")
	case image == nil:
		return novaError(http.StatusBadRequest, "Can not find requested image")
	case image.status() != "active":
		return novaError(http.StatusBadRequest, "Image %s is not active.", id)
	}
	return nil
}

// reserveVolumes takes the existing volumes that a new server's request names.
func (s *server) reserveVolumes() {
	for _, device := range s.devices {
		if device.volume != nil {
			device.volume.doc["status"] = volumeReserved
			s.volumes = append(s.volumes, attachedVolume{device.volume.id, device.deleteOnTermination})
		}
	}
}

// attachVolumes makes the volumes that do not exist yet, and attaches them all.
func (c *Cloud) attachVolumes(s *server) {
	for _, device := range s.devices {
		volume := device.volume
		if volume == nil {
			volume = c.addVolume(s.project, volumeAvailable, object{"size": device.size})
			s.volumes = append(s.volumes, attachedVolume{volume.id, device.deleteOnTermination})
		}
		volume.doc["status"] = volumeInUse
		volume.doc["attachments"] = []object{{"server_id": s.id, "volume_id": volume.id}}
	}
}

// detachVolumes frees a server's volumes. With terminating, it deletes those that go with the server.
func (c *Cloud) detachVolumes(s *server, terminating bool) {
	for _, attached := range s.volumes {
		volume := c.find(KindVolume, attached.ID)
		if volume == nil {
			continue
		}
		volume.doc["status"] = volumeAvailable
		volume.doc["attachments"] = []object{}
		if terminating && attached.DeleteOnTermination {
			c.remove(volume)
		}
	}
	s.volumes = nil
}
