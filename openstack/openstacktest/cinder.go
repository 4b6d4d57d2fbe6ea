package openstacktest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
)

const (
	// volumeZone is Cinder's only availability zone. As on most clouds, it is none of Nova's.
	volumeZone = "nova"
	// defaultVolumeType serves a volume that names none. No backend takes unschedulableVolumeType.
	defaultVolumeType       = "__DEFAULT__"
	unschedulableVolumeType = "unschedulable"
)

// The statuses of a volume.
const (
	volumeCreating  = "creating"
	volumeAvailable = "available"
	volumeReserved  = "reserved"
	volumeInUse     = "in-use"
	volumeDeleting  = "deleting"
	volumeError     = "error"
)

func (c *Cloud) cinderRoutes() []route {
	return []route{
		{"GET", "/volumes/detail", c.listVolumes},
		{"POST", "/volumes", c.createVolume},
		{"GET", "/volumes/*", c.onVolume(showVolume)},
		{"DELETE", "/volumes/*", c.onVolume(c.deleteVolume)},
		{"POST", "/volumes/*/metadata", c.onVolume(addVolumeMetadata)},
		{"GET", "/types", c.listVolumeTypes},
		{"GET", "/messages", c.listMessages},
		{"GET", "/os-availability-zone", func(*call) *reply {
			return ok(object{"availabilityZoneInfo": []object{{"zoneName": volumeZone, "zoneState": object{"available": true}}}})
		}},
	}
}

// cinderError has the format of Nova's errors.
func cinderError(status int, format string, args ...any) *reply {
	return novaError(status, format, args...)
}

func (c *Cloud) onVolume(handle func(*call, *record) *reply) func(*call) *reply {
	return func(q *call) *reply {
		volume := c.findFor(q.project, KindVolume, q.args[0])
		if volume == nil {
			return cinderError(http.StatusNotFound, "Volume %s could not be found.", q.args[0])
		}
		return handle(q, volume)
	}
}

func showVolume(_ *call, volume *record) *reply { return ok(object{"volume": volume.doc}) }

func (c *Cloud) listVolumes(q *call) *reply {
	limit, valid := c.pageLimit(q, 1000, 1000)
	if !valid {
		return cinderError(http.StatusBadRequest, "limit param must be an integer")
	}
	var marker *record
	if id := q.Query.Get("marker"); id != "" {
		marker = c.findFor(q.project, KindVolume, id)
		if marker == nil {
			return cinderError(http.StatusNotFound, "Marker %s could not be found.", id)
		}
	}
	var wanted map[string]string
	if filter := q.Query.Get("metadata"); filter != "" && json.Unmarshal([]byte(filter), &wanted) != nil {
		return ok(object{"volumes": []object{}})
	}

	found := slices.DeleteFunc(slices.Clone(c.all(KindVolume)), func(volume *record) bool {
		return !volume.visibleTo(q.project) || !hasMetadata(volume, wanted)
	})
	page, full := cutPage(found, newestFirst, marker, limit)
	views := make([]object, len(page))
	for i, volume := range page {
		views[i] = volume.doc
	}
	body := object{"volumes": views}
	if full {
		body["volumes_links"] = []link{{"next", q.link(withMarker(q.Query, page[len(page)-1].id))}}
	}
	return ok(body)
}

func hasMetadata(volume *record, wanted map[string]string) bool {
	for key, value := range wanted {
		if !matchesValue(volume.doc.child("metadata")[key], []string{value}) {
			return false
		}
	}
	return true
}

func (c *Cloud) createVolume(q *call) *reply {
	in := q.json().child("volume")
	if refusal := c.checkNewVolume(q.project, in); refusal != nil {
		return refusal
	}
	volume := c.addVolume(q.project, volumeCreating, in)
	willFail, h := c.takeInjected(KindVolume)
	c.after(c.config.Delays.VolumeCreate, func() {
		h.then(func() {
			volume.doc["status"] = volumeAvailable
			if willFail || in.str("volume_type") == unschedulableVolumeType {
				volume.doc["status"] = volumeError
			}
		})
	})
	return respond(http.StatusAccepted, object{"volume": volume.doc})
}

func (c *Cloud) checkNewVolume(p *project, in object) *reply {
	zone := cmp.Or(in.str("availability_zone"), volumeZone)
	volumeType := cmp.Or(in.str("volume_type"), defaultVolumeType)
	switch {
	case in.num("size") < 1:
		return novaInvalid("size", "It is less than the minimum of 1")
	case zone != volumeZone:
		return cinderError(http.StatusBadRequest, "Availability zone '%s' is invalid.", zone)
	case !slices.Contains(c.volumeTypes, volumeType):
		return cinderError(http.StatusNotFound, "Volume type with name %s could not be found.", volumeType)
	case in.has("imageRef") && c.findFor(p, KindImage, in.str("imageRef")) == nil:
		return cinderError(http.StatusBadRequest, "Invalid image identifier or unable to access requested image.")
	case !p.fits(KindVolume, 1):
		refusal := cinderError(http.StatusRequestEntityTooLarge,
			"VolumeLimitExceeded: Maximum number of volumes allowed (%d) exceeded for quota 'volumes'.", p.limit(KindVolume))
		refusal.header.Set("Retry-After", "0")
		return refusal
	}
	return nil
}

func (c *Cloud) addVolume(p *project, status string, in object) *record {
	metadata := object{}
	maps.Copy(metadata, in.child("metadata"))
	bootable := "false"
	if in.has("imageRef") {
		bootable = "true"
	}
	return c.add(KindVolume, p, nil, object{
		"name": in.str("name"), "status": status, "size": in.num("size"), "metadata": metadata, "bootable": bootable,
		"volume_type": cmp.Or(in.str("volume_type"), defaultVolumeType), "availability_zone": volumeZone,
		"attachments": []object{}, "created_at": c.now.UTC().Format("2006-01-02T15:04:05") + ".000000",
	})
}

func (c *Cloud) deleteVolume(_ *call, volume *record) *reply {
	if status := volume.status(); status != volumeAvailable && status != volumeError {
		return cinderError(http.StatusBadRequest, "Invalid volume: Volume status must be available or error or error_restoring or "+
			"error_extending or error_managing and must not be migrating, attached, belong to a group, have snapshots, "+
			"awaiting a transfer, or be disassociated from snapshots after volume transfer.")
	}
	volume.doc["status"] = volumeDeleting
	c.after(c.config.Delays.VolumeDelete, func() { c.remove(volume) })
	return respond(http.StatusAccepted, nil)
}

func addVolumeMetadata(q *call, volume *record) *reply {
	maps.Copy(volume.doc.child("metadata"), q.json().child("metadata"))
	return ok(object{"metadata": volume.doc["metadata"]})
}

// listVolumeTypes gives each type its name as its ID.
func (c *Cloud) listVolumeTypes(*call) *reply {
	var views []object
	for _, name := range c.volumeTypes {
		views = append(views, object{"id": name, "name": name, "is_public": true})
	}
	return ok(object{"volume_types": views})
}

// listMessages explains why volumes found no backend. Microversion 3.0 has no messages.
func (c *Cloud) listMessages(q *call) *reply {
	if version := q.Header.Get("Openstack-Api-Version"); version == "" || version == "volume 3.0" {
		return cinderError(http.StatusNotFound, "API version 3.0 is not supported on this method.")
	}
	views := []object{}
	for _, volume := range c.where(q.project, KindVolume, "volume_type", unschedulableVolumeType) {
		asked := cmp.Or(q.Query.Get("resource_uuid"), volume.id) == volume.id
		if asked && volume.status() == volumeError {
			views = append(views, object{
				"id": volume.id, "resource_uuid": volume.id, "message_level": "ERROR",
				"user_message": "schedule allocate volume:Could not find any available weighted backend.",
			})
		}
	}
	return ok(object{"messages": views})
}
