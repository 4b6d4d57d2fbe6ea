package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// The keys of a volume's metadata. They are stored data, so they never change.
const (
	volumeOwner    = "muster.owner"
	volumeGroup    = "muster.group"
	volumeInstance = "muster.instance"
	// volumeDigest tells which of the instance's volumes it is, and what it was made as.
	volumeDigest = "muster.spec"
	// volumeKeep is "true" for a volume that outlives its server.
	volumeKeep = "muster.keep"
	// volumeGiven is set just before a server is created with the volume, which may hold data from then on.
	// It holds the volume's ID, which tells the volume from one restored from its backup, and the create's token.
	volumeGiven = "muster.given"
	// volumePinned is "true" if Cinder refused to delete the volume, as it does with one that has snapshots.
	volumePinned = "muster.pinned"
)

// messagesMicroversion is the first that finds the messages about one volume.
const messagesMicroversion = "3.5"

type volume struct {
	entity
	Status    string            `json:"status"`
	Metadata  map[string]string `json:"metadata"`
	CreatedAt timestamp         `json:"created_at"`

	Attachments []volumeAttachment `json:"attachments"`
}

type volumeAttachment struct {
	// ServerID is empty if the volume is attached to a host that is not Nova's.
	ServerID string `json:"server_id"`
}

func (v volume) available() bool { return v.Status == "available" }
func (v volume) failed() bool    { return v.Status == "error" }
func (v volume) creating() bool  { return v.Status == "creating" || v.Status == "downloading" }
func (v volume) leaving() bool   { return v.Status == "deleting" || v.Status == "detaching" }

// idle reports that the volume is attached to nothing, and that Cinder is not working on it.
func (v volume) idle() bool { return v.available() || v.failed() }

// soonGone reports that a volume whose server has gone can be deleted, now or once Cinder has done with it.
func (v volume) soonGone() bool { return v.idle() || v.creating() || v.leaving() }

func (v volume) holder() holder {
	return holderOf(v.Metadata[volumeOwner], v.Metadata[volumeInstance], provider.Membership{NodeGroup: v.Metadata[volumeGroup]})
}

func (v volume) given() bool  { return v.Metadata[volumeGiven] != "" }
func (v volume) pinned() bool { return v.Metadata[volumePinned] != "" }

// belongsToUser reports that the volume bears our marks but is not ours to delete.
func (v volume) belongsToUser() bool {
	kept := v.Metadata[volumeKeep] != ""
	restored := !strings.HasPrefix(v.Metadata[volumeGiven], v.ID)
	return v.given() && (kept || restored)
}

// listVolumes returns the volumes that have that metadata and are ours to delete, oldest first.
func (s *session) listVolumes(ctx context.Context, marks map[string]string) ([]volume, error) {
	if !s.cinder.available() {
		return nil, nil
	}
	filter, _ := json.Marshal(marks) // A map of strings always encodes.
	found, err := list(ctx, s.cinder, "volumes/detail", "volumes", url.Values{"metadata": {string(filter)}}, func(v *volume) bool {
		return len(driverkit.Missing(v.Metadata, marks)) == 0 && !v.belongsToUser()
	})
	slices.SortFunc(found, func(a, b volume) int {
		if order := a.CreatedAt.Compare(b.CreatedAt.Time); order != 0 {
			return order
		}
		return strings.Compare(a.ID, b.ID)
	})
	return found, err
}

func (s *session) markVolume(ctx context.Context, id, key, value string) error {
	return s.cinder.write(ctx, http.MethodPost, route("volumes", id, "metadata"), object{"metadata": object{key: value}})
}

func (s *session) deleteVolume(v volume) provider.Write {
	return driverkit.Write(fmt.Sprintf("delete volume %q", v.Name), func(ctx context.Context) error {
		return s.cinder.remove(ctx, route("volumes", v.ID))
	})
}

// discardVolume is deleteVolume for a volume that must not hold anything else up. If Cinder will not delete it, it is left to Orphans.
func (s *session) discardVolume(v volume) provider.Write {
	deletion := s.deleteVolume(v)
	return driverkit.Write(deletion.Summary, func(ctx context.Context) error {
		if _, err := deletion.Do(ctx); !errors.Is(err, provider.ErrInvalid) {
			return err
		}
		// Cinder gives the same answer for a volume with snapshots as for one that has changed its status.
		now, err := get[volume](ctx, s.cinder, "volumes", v.ID, "volume")
		switch {
		case err != nil:
			return err
		case !now.idle():
			return provider.Errorf(provider.ErrConflict, "volume %q is now %s", v.Name, now.Status)
		}
		return s.markVolume(ctx, v.ID, volumePinned, "true")
	})
}

// volumeFailure says why a volume could not be made, as far as Cinder tells.
func (s *session) volumeFailure(ctx context.Context, v volume) error {
	type message struct {
		identified
		Volume string `json:"resource_uuid"`
		Text   string `json:"user_message"`
	}
	reason := "Cinder gives no reason"
	// The failure matters more than its reason, so an error here is dropped.
	messages, _ := list(ctx, s.cinder.atMicroversion(messagesMicroversion), "messages", "messages", url.Values{"resource_uuid": {v.ID}},
		func(m *message) bool { return m.Volume == v.ID })
	if len(messages) > 0 {
		reason = tidyMessage(messages[0].Text)
	}
	code := provider.ErrFailed
	if strings.Contains(reason, "Could not find any available weighted backend") {
		code = provider.ErrOutOfCapacity
	}
	return provider.Errorf(code, "a volume could not be made: %s", reason)
}

func (r *resolver) volumeType(ctx context.Context, field, ref string) (entity, error) {
	if ref == "" {
		return entity{}, nil
	}
	return r.entities.Get(ctx, "volume type "+field+" "+ref, func(ctx context.Context) (entity, error) {
		types, err := list[entity](ctx, r.cinder, "types", "volume_types", nil, nil)
		if err != nil {
			return entity{}, err
		}
		return pickAndSuggest(field, "volume type", ref, types)
	})
}

// volumeZone returns the zone for the volumes of a server in that one: the same if Cinder has it, and otherwise none.
func (r *resolver) volumeZone(ctx context.Context, serverZone string) (string, error) {
	if serverZone == "" {
		return "", nil
	}
	zones, err := r.zonesOf(ctx, r.cinder)
	if err != nil || !slices.Contains(zones, serverZone) {
		return "", err
	}
	return serverZone, nil
}
