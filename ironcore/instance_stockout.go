package ironcore

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// stockout is a scheduler's word that no pool has room for a machine, or for one of its volumes.
type stockout struct {
	event *corev1.Event
	cause *provider.Error
}

// findStockouts looks for the only sign that IronCore gives of a lack of room: an Event.
func (r *machines) findStockouts(ctx context.Context, all snapshot) error {
	unplaced, byVolume := awaitingRoom(all)
	if len(unplaced)+len(byVolume) == 0 {
		return nil
	}
	query := kubeapi.Query{Fields: fields.Set{"reason": api.ReasonOutOfCapacity}}
	if len(unplaced) == 1 && len(byVolume) == 0 {
		for uid := range unplaced {
			query.Fields["involvedObject.uid"] = string(uid)
		}
	}
	events, err := list[corev1.Event](ctx, r.kubeClient, query)
	if err != nil {
		return err
	}

	var aboutVolumes []*corev1.Event
	for _, event := range events {
		about := event.InvolvedObject
		switch m := unplaced[about.UID]; {
		case event.Reason != api.ReasonOutOfCapacity:
		case m != nil && m.stockout == nil:
			cause := provider.Errorf(provider.ErrOutOfCapacity, "no MachinePool has room for a machine of the class %q", m.Spec.MachineClassRef.Name)
			m.stockout = &stockout{event, cause}
		case about.Kind == string(api.KindVolume) && byVolume[about.Name] != nil:
			aboutVolumes = append(aboutVolumes, event)
		}
	}
	return r.confirmVolumeStockouts(ctx, aboutVolumes, byVolume)
}

// awaitingRoom returns the machines that have no pool, by UID, and those that have yet to start, by the names of their Volumes.
func awaitingRoom(all snapshot) (unplaced map[types.UID]*machine, byVolume map[string]*machine) {
	unplaced = map[types.UID]*machine{}
	byVolume = map[string]*machine{}
	for _, m := range all {
		if deleting(m) {
			continue
		}
		if m.Spec.MachinePoolRef.Name == "" {
			unplaced[m.UID] = m
		}
		for _, entry := range m.Spec.Volumes {
			if name := entry.ObjectName(m.Name); name != "" && m.pending() {
				byVolume[name] = m
			}
		}
	}
	return unplaced, byVolume
}

// confirmVolumeStockouts reads the Volumes, since an Event stays after its Volume has found a pool.
func (r *machines) confirmVolumeStockouts(ctx context.Context, events []*corev1.Event, byVolume map[string]*machine) error {
	if len(events) == 0 {
		return nil
	}
	volumes, err := list[api.Volume](ctx, r.kubeClient, kubeapi.Query{})
	found := byName(volumes)
	for _, event := range events {
		volume := found[event.InvolvedObject.Name]
		if volume == nil || volume.UID != event.InvolvedObject.UID || volume.Spec.VolumePoolRef.Name != "" {
			continue
		}
		if m := byVolume[volume.Name]; m.stockout == nil && madeWith(volume, m) {
			cause := provider.Errorf(provider.ErrOutOfCapacity, "no VolumePool has room for a volume of the class %q", volume.Spec.VolumeClassRef.Name)
			m.stockout = &stockout{event, cause}
		}
	}
	return err
}

// madeWith reports that the machine has had the volume from the start, so that it cannot have run without it.
// IronCore makes an ephemeral volume again if it is deleted, and others can attach volumes later.
func madeWith(volume *api.Volume, m *machine) bool {
	const atOnce = time.Minute
	if controller := metav1.GetControllerOfNoCopy(volume); controller != nil && controller.UID != m.UID {
		return false // An earlier machine of the same name has left it.
	}
	return volume.CreationTimestamp.Time.Before(m.CreationTimestamp.Add(atOnce))
}
