package ironcore

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// maxDiskGB keeps a size in bytes within an int64.
const maxDiskGB = math.MaxInt64/gibibyte - 1

func diskField(i int) string { return fmt.Sprintf("%s[%d]", provider.FieldDisks, i) }

func diskName(i int) string { return "data" + strconv.Itoa(i) }

// keptName differs from the name of an ephemeral Volume, so that a change of Keep never takes one for the other.
func keptName(machine string, i int) string { return machine + "-kept" + strconv.Itoa(i) }

func volumeSpec(class string, sizeGB int) api.VolumeSpec {
	size := resource.NewQuantity(int64(sizeGB)*gibibyte, resource.BinarySI)
	return api.VolumeSpec{VolumeClassRef: api.Ref{Name: class}, Resources: corev1.ResourceList{corev1.ResourceStorage: *size}}
}

// dataDisks returns a machine's entries for the template's disks. IronCore makes and deletes the
// Volumes of those that go with the machine. One that is kept refers to a Volume of keptVolumes.
func (c *catalog) dataDisks(ctx context.Context, goal provider.InstanceGoal, marks map[string]string) ([]api.MachineVolume, error) {
	var entries []api.MachineVolume
	for i, disk := range goal.Spec.Template.Disks {
		if int64(disk.SizeGB) > maxDiskGB {
			return nil, provider.Invalid(diskField(i)+".sizeGB", "is too large")
		}
		if _, err := resolve[api.VolumeClass](ctx, c, diskField(i)+".type", disk.Type); err != nil {
			return nil, err
		}
		entry := api.MachineVolume{Name: diskName(i)}
		if disk.Keep {
			entry.VolumeRef.Name = keptName(goal.Name, i)
		} else {
			template := api.VolumeTemplate{Metadata: api.TemplateMeta{Labels: marks}, Spec: volumeSpec(disk.Type, disk.SizeGB)}
			entry.Ephemeral = &api.EphemeralVolume{Template: template}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// keptVolumes names the writes that make the Volumes which are to outlive a new machine. One
// that an earlier try or an earlier machine of this name has left is attached again.
func (d *instances) keptVolumes(ctx context.Context, goal provider.InstanceGoal) ([]provider.Write, error) {
	var writes []provider.Write
	for i, disk := range goal.Spec.Template.Disks {
		if !disk.Keep {
			continue
		}
		want := &api.Volume{
			ObjectMeta: metav1.ObjectMeta{Name: keptName(goal.Name, i), Labels: map[string]string{labelKeptFor: goal.Owner}},
			Spec:       volumeSpec(disk.Type, disk.SizeGB),
		}
		switch have, err := find[api.Volume](ctx, d.kubeClient, want.Name); {
		case err != nil:
			return nil, err
		case have == nil:
			writes = append(writes, d.create(want))
		case deleting(have):
			return nil, provider.Errorf(provider.ErrBusy, "the Volume %q is being deleted", want.Name)
		case have.Labels[labelKeptFor] != goal.Owner:
			return nil, provider.Invalid(diskField(i), "there is already a Volume %q, which was not kept for this owner", want.Name)
		case have.Spec.VolumeClassRef.Name != disk.Type || gibibytes(have.Spec.Resources.Storage()) != disk.SizeGB:
			return nil, provider.Invalid(diskField(i), "the kept Volume %q has another type or size: change or delete it first", want.Name)
		}
	}
	return writes, nil
}

// emptyKeptVolumes names the writes that delete the kept Volumes of a member that never ran. No later member has its name.
func (d *instances) emptyKeptVolumes(ctx context.Context, in *provider.Instance) ([]provider.Write, error) {
	if !in.Status.NeverRan || in.Status.Membership.NodeGroup == "" {
		return nil, nil
	}
	var writes []provider.Write
	for i, disk := range in.Spec.Template.Disks {
		if !disk.Keep {
			continue
		}
		volume, err := find[api.Volume](ctx, d.kubeClient, keptName(in.Spec.Name, i))
		if err != nil {
			return nil, err
		}
		if volume != nil && !deleting(volume) && volume.Labels[labelKeptFor] == in.Owner {
			writes = append(writes, d.remove(volume))
		}
	}
	return writes, nil
}

// encodeDisks returns the value of annotationDisks.
func encodeDisks(disks []provider.Disk) string {
	if len(disks) == 0 {
		return ""
	}
	data, _ := json.Marshal(disks) // Numbers and text always encode.
	return string(data)
}

// disks returns the data disks that the machine was made with.
func (m *machine) disks() (disks []provider.Disk) {
	if text := m.Annotations[annotationDisks]; text == "" || json.Unmarshal([]byte(text), &disks) != nil {
		return nil
	}
	return disks
}
