package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// Nova can make a server's volumes, but it gives them no mark and leaves them behind when a build fails.
// So the driver makes them first, and creates the server once they are available.

const (
	// checkDuplicatesEvery is how often a process looks for duplicates of a server's volumes.
	checkDuplicatesEvery = time.Hour
	// unlikelyVolumesTimeout is how long a call waits for Cinder to list volumes of which there is no sign.
	unlikelyVolumesTimeout = 15 * time.Second
)

// volumeSpec is one volume of a server, with its names resolved.
type volumeSpec struct {
	name         string
	sizeGB       int
	typeID, zone string
	// imageID is set for the boot volume.
	imageID string
	keep    bool
}

func (v volumeSpec) digest() string {
	return digest(fmt.Appendf(nil, "%q %d %q %q %q %t", v.name, v.sizeGB, v.typeID, v.zone, v.imageID, v.keep))
}

// resolveVolumes returns the volumes to make for a server, the boot volume first.
// On a cloud whose catalog lacks Cinder there are none, and Nova is asked for the boot volume.
func (r *resolver) resolveVolumes(ctx context.Context, b *resolvedSpec) ([]volumeSpec, error) {
	t := b.Template
	switch {
	case !r.cinder.available() && len(t.Disks) > 0:
		// A group's record may come from a process that had Cinder in its catalog.
		return nil, provider.Unsupported(string(provider.FieldDisks), "the cloud's catalog has no volume service")
	case !r.cinder.available() || !hasVolumes(t):
		return nil, nil
	}
	zone, err := r.volumeZone(ctx, b.Zone)
	if err != nil {
		return nil, err
	}
	var volumes []volumeSpec
	if t.DiskGB > 0 {
		kind, err := r.volumeType(ctx, string(provider.FieldDiskType), t.DiskType)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, volumeSpec{name: b.Name + "-boot", sizeGB: t.DiskGB, typeID: kind.ID, zone: zone, imageID: b.image.ID})
	}
	for i, disk := range t.Disks {
		kind, err := r.volumeType(ctx, fmt.Sprintf("%s[%d].type", provider.FieldDisks, i), disk.Type)
		if err != nil {
			return nil, err
		}
		name := fmt.Sprintf("%s-disk%d", b.Name, i)
		volumes = append(volumes, volumeSpec{name: name, sizeGB: disk.SizeGB, typeID: kind.ID, zone: zone, keep: disk.Keep})
	}
	return volumes, nil
}

func hasVolumes(t provider.Template) bool { return t.DiskGB > 0 || len(t.Disks) > 0 }

// heldVolumes returns the volumes of one instance, or with no name those of a whole group.
func (d *instanceDriver) heldVolumes(ctx context.Context, h holder, instance string) ([]volume, error) {
	all, err := d.volumes.Get(ctx, h, func(ctx context.Context) ([]volume, error) {
		key := volumeInstance
		if h.kind == heldByGroup {
			key = volumeGroup
		}
		return d.listVolumes(ctx, map[string]string{volumeOwner: h.owner, key: h.name})
	})
	var held []volume
	for _, v := range all {
		wanted := instance == "" || v.Metadata[volumeInstance] == instance
		if wanted && v.holder() == h && !v.pinned() {
			held = append(held, v)
		}
	}
	return held, err
}

// volumePlan compares the volumes that a new server needs with those that earlier passes and attempts left.
type volumePlan struct {
	// chosen has one for each that is wanted, unless some are missing.
	chosen  []volume
	missing []volumeSpec
	// unwanted are the others that are idle or on their way out.
	unwanted []volume
}

// planVolumes takes only volumes that no server has used. One that was given to a create qualifies if that create had this token.
func planVolumes(wanted []volumeSpec, held []volume, token string) (plan volumePlan) {
	rest := slices.Clone(held)
	for _, want := range wanted {
		sum := want.digest()
		i := slices.IndexFunc(rest, func(v volume) bool {
			unused := !v.given() || v.Metadata[volumeGiven] == givenMark(v.ID, token)
			usable := v.idle() || v.creating()
			return unused && usable && v.Metadata[volumeDigest] == sum
		})
		if i < 0 {
			plan.missing = append(plan.missing, want)
			continue
		}
		plan.chosen = append(plan.chosen, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	plan.unwanted = slices.DeleteFunc(rest, func(v volume) bool { return !v.idle() && !v.leaving() })
	return plan
}

func givenMark(volumeID, token string) string { return volumeID + " " + token }

// prepareVolumes returns the IDs of a new server's volumes, or else the step that comes before they are available.
func (d *instanceDriver) prepareVolumes(ctx context.Context, goal provider.InstanceGoal, b *resolvedSpec) ([]string, *provider.Step, error) {
	if len(b.volumes) == 0 {
		return nil, nil, nil
	}
	h := holderOf(goal.Owner, b.Name, goal.Membership)
	d.noteVolumes(h, true)
	held, err := d.heldVolumes(ctx, h, b.Name)
	if err != nil {
		return nil, nil, err
	}
	if moved, err := d.handOverMovedVolumes(ctx, held); err != nil || len(moved) > 0 {
		return nil, &provider.Step{Writes: driverkit.InOrder(moved)}, err
	}
	// A member's token changes with each server. A lone instance's does not, so it proves nothing.
	token := goal.Token
	if h.kind != heldByGroup {
		token = "none"
	}
	plan := planVolumes(b.volumes, held, token)

	step := &provider.Step{Waiting: fmt.Sprintf("the volumes of server %q", b.Name)}
	failed := slices.IndexFunc(plan.chosen, volume.failed)
	switch {
	case failed >= 0:
		step.Writes = driverkit.Together(d.reportFailedVolume(plan.chosen[failed]))
	case len(plan.unwanted) > 0:
		// They go first, since they count against the quota.
		step.Writes = driverkit.InOrder(d.discardVolumes(plan.unwanted))
		step.Waiting = fmt.Sprintf("the old volumes of server %q to go", b.Name)
	case len(plan.missing) > 0:
		// One after another, so that a refusal spares the rest. Cinder still makes them side by side.
		for _, want := range plan.missing {
			step.Writes = append(step.Writes, []provider.Write{d.createVolume(goal, want)})
		}
	case !slices.ContainsFunc(plan.chosen, volume.creating):
		var ids []string
		for _, v := range plan.chosen {
			ids = append(ids, v.ID)
		}
		return ids, nil, nil
	}
	return nil, step, nil
}

func (d *instanceDriver) createVolume(goal provider.InstanceGoal, want volumeSpec) provider.Write {
	marks := object{volumeOwner: goal.Owner, volumeInstance: goal.Spec.Name, volumeDigest: want.digest()}
	marks.setText(volumeGroup, goal.Membership.NodeGroup)
	if want.keep {
		marks[volumeKeep] = "true"
	}
	body := object{"name": want.name, "size": want.sizeGB, "metadata": marks}
	body.setText("volume_type", want.typeID)
	body.setText("availability_zone", want.zone)
	body.setText("imageRef", want.imageID)
	return driverkit.Write(fmt.Sprintf("create volume %q", want.name), func(ctx context.Context) error {
		err := d.cinder.write(ctx, http.MethodPost, "volumes", object{"volume": body})
		if errors.Is(err, provider.ErrInvalid) || errors.Is(err, provider.ErrNotFound) {
			d.resolver.forget()
		}
		return err
	})
}

// reportFailedVolume names a write that deletes a volume which Cinder could not make, and then fails with
// the reason. That ends the attempt as a refused create would, so the next one comes after a back-off.
func (d *instanceDriver) reportFailedVolume(v volume) provider.Write {
	deletion := d.discardVolume(v)
	return driverkit.Write(fmt.Sprintf("give up volume %q", v.Name), func(ctx context.Context) error {
		failure := d.volumeFailure(ctx, v)
		if _, err := deletion.Do(ctx); err != nil {
			return err
		}
		return failure
	})
}

// discardVolumes names the writes that delete those of the volumes that are idle.
func (d *instanceDriver) discardVolumes(volumes []volume) (writes []provider.Write) {
	for _, v := range volumes {
		if v.idle() {
			writes = append(writes, d.discardVolume(v))
		}
	}
	return writes
}

// blockDevices returns Nova's mapping of the volumes with those IDs, which are in the order of b.volumes.
func (b *resolvedSpec) blockDevices(ids []string) (devices []object) {
	t := b.Template
	if t.DiskGB > 0 && len(b.volumes) == 0 {
		boot := object{
			"boot_index": 0, "source_type": "image", "uuid": b.image.ID,
			"destination_type": "volume", "volume_size": t.DiskGB, "delete_on_termination": true,
		}
		boot.setText("volume_type", t.DiskType)
		return []object{boot}
	}
	for i, id := range ids {
		bootIndex := -1
		if b.volumes[i].imageID != "" {
			bootIndex = 0
		}
		devices = append(devices, object{
			"boot_index": bootIndex, "source_type": "volume", "uuid": id,
			"destination_type": "volume", "delete_on_termination": !b.volumes[i].keep,
		})
	}
	return devices
}

// withVolumesGiven marks the volumes as given, and calls create. The mark comes first so that, wherever the
// process is killed, no volume that a server has used passes for an empty one.
func (d *instanceDriver) withVolumesGiven(ctx context.Context, ids []string, token string, create func() error) error {
	for i, id := range ids {
		if e := provider.AsError(d.giveVolume(ctx, id, token)); e != nil {
			d.takeBackVolumes(ctx, ids[:i+1])
			if e.Code == provider.ErrUnavailable {
				e.Code = provider.ErrBusy // The create itself is not in doubt.
			}
			return e
		}
	}
	e := provider.AsError(create())
	if e == nil {
		return nil
	}
	if e.Code != provider.ErrUnavailable {
		d.takeBackVolumes(ctx, ids)
	}
	if len(ids) > 0 && e.Code == provider.ErrInvalid && lostVolume(e.Message) {
		e.Code = provider.ErrConflict
	}
	return e
}

// giveVolume marks a volume as given. If the reply is lost it looks whether the mark is there, since a later pass would not trust it.
func (d *instanceDriver) giveVolume(ctx context.Context, id, token string) error {
	mark := givenMark(id, token)
	err := d.markVolume(ctx, id, volumeGiven, mark)
	if errors.Is(err, provider.ErrUnavailable) {
		if v, _ := get[volume](ctx, d.cinder, "volumes", id, "volume"); v.Metadata[volumeGiven] == mark {
			return nil
		}
	}
	return err
}

// lostVolume reports that Nova refused a server because another process has taken or deleted one of its volumes.
func lostVolume(message string) bool {
	return strings.Contains(message, "status must be") || strings.Contains(message, "failed to get volume")
}

// takeBackVolumes removes the mark from volumes that no server took. One that keeps it is only not used again.
func (d *instanceDriver) takeBackVolumes(ctx context.Context, ids []string) {
	for _, id := range ids {
		if v, err := get[volume](ctx, d.cinder, "volumes", id, "volume"); err == nil && v.available() {
			_ = d.markVolume(ctx, id, volumeGiven, "")
		}
	}
}

// reclaimKeptVolumes names the writes that take back the volumes to be kept from a server that never ran. They hold nothing.
func (d *instanceDriver) reclaimKeptVolumes(ctx context.Context, in *provider.Instance) ([]provider.Write, error) {
	keeps := slices.ContainsFunc(in.Spec.Template.Disks, func(disk provider.Disk) bool { return disk.Keep })
	if !keeps || !in.Status.NeverRan {
		return nil, nil
	}
	s, err := d.reread(ctx, in)
	if err != nil {
		return nil, err
	}
	n, _ := parseNotes(s.Metadata)
	var writes []provider.Write
	for _, id := range n.KeptVolumes {
		writes = append(writes, driverkit.Write("take back unused volume "+id, func(ctx context.Context) error {
			if err := d.markVolume(ctx, id, volumeGiven, ""); !errors.Is(err, provider.ErrNotFound) {
				return err
			}
			return nil
		}))
	}
	return writes, nil
}

// discardDuplicateVolumes names the writes that delete what is left when a volume's create timed out, and
// succeeded after its retry. A volume that was the server's and has been detached stays.
func (d *instanceDriver) discardDuplicateVolumes(ctx context.Context, h holder, in *provider.Instance) ([]provider.Write, error) {
	if !hasVolumes(in.Spec.Template) || d.withoutDuplicates.Has(in.Status.ID) {
		return nil, nil
	}
	held, err := d.unlikelyVolumes(ctx, h, in.Spec.Name)
	if err != nil {
		return nil, err
	}
	duplicates := slices.DeleteFunc(held, func(v volume) bool { return v.given() || v.leaving() })
	if len(duplicates) == 0 {
		d.withoutDuplicates.Set(in.Status.ID, struct{}{})
	}
	return d.discardVolumes(duplicates), nil
}

// unlikelyVolumes is heldVolumes for a call that expects to find nothing to do, and that Cinder's trouble
// must therefore not stop. It fails only if the context ends. Orphans finds the volumes that it misses.
func (d *instanceDriver) unlikelyVolumes(ctx context.Context, h holder, instance string) ([]volume, error) {
	limited, cancel := context.WithTimeout(ctx, unlikelyVolumesTimeout)
	defer cancel()
	held, _ := d.heldVolumes(limited, h, instance)
	return held, ctx.Err()
}

// leftVolumes returns the volumes that an instance, or with no name a whole group, has left behind, attached or not.
func (d *instanceDriver) leftVolumes(ctx context.Context, h holder, instance string) (held []volume, err error) {
	d.mu.Lock()
	uses, known := d.usesVolumes[h]
	d.mu.Unlock()
	oneMember := h.kind == heldByGroup && instance != ""
	switch {
	case uses:
		held, err = d.heldVolumes(ctx, h, instance)
	case !oneMember || !known:
		held, err = d.unlikelyVolumes(ctx, h, instance)
	}
	if errors.Is(err, provider.ErrPermissionDenied) {
		return nil, nil // Such a user has made none, though Nova may have.
	}
	return held, err
}

// handOverMovedVolumes names the writes that take the owner's mark off the volumes that now serve
// something else. With the mark they would be deleted, data and all, once they were detached.
func (d *instanceDriver) handOverMovedVolumes(ctx context.Context, volumes []volume) (writes []provider.Write, err error) {
	for _, v := range volumes {
		moved, err := d.servesAnotherServer(ctx, v)
		if err != nil {
			return nil, err
		}
		if moved {
			writes = append(writes, driverkit.Write(fmt.Sprintf("hand over volume %q", v.Name), func(ctx context.Context) error {
				return d.markVolume(ctx, v.ID, volumeOwner, "")
			}))
		}
	}
	return writes, nil
}

// servesAnotherServer reports that the volume is attached to something other than the instance that it was made for.
func (d *instanceDriver) servesAnotherServer(ctx context.Context, v volume) (bool, error) {
	for _, a := range v.Attachments {
		if a.ServerID == "" {
			return true, nil
		}
		s, err := d.server(ctx, a.ServerID)
		switch {
		case errors.Is(err, provider.ErrNotFound):
		case err != nil:
			return false, err
		case s.Status == "DELETED": // It has lost its tags.
		case s.holder() != v.holder() || s.Name != v.Metadata[volumeInstance]:
			return true, nil
		}
	}
	return false, nil
}

// noteVolumes remembers whether a holder's servers have volumes. Once one has had some, that stays.
func (d *instanceDriver) noteVolumes(h holder, uses bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if uses || h.kind == heldByGroup {
		d.usesVolumes[h] = uses || d.usesVolumes[h]
	}
}
