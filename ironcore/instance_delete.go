package ironcore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// deleteStep deletes the Machine. Once that has gone, it deletes the ignition, and
// waits for the garbage collector to take the interfaces and the volumes.
func (d *instances) deleteStep(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	if current := goal.Current; current != nil {
		m := &api.Machine{ObjectMeta: metav1.ObjectMeta{Name: current.Spec.Name, UID: types.UID(current.Status.ID)}}
		step := provider.Step{Accepted: current.Status.State == provider.StateDeleting, Waiting: fmt.Sprintf("Machine %q to be deleted", m.Name)}
		if step.Accepted {
			return step, nil
		}
		empty, err := d.emptyKeptVolumes(ctx, current)
		step.Writes = driverkit.InOrder(empty, []provider.Write{driverkit.Committing(d.remove(m))})
		return step, err
	}

	secrets, err := d.ignitionsFor(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	var writes []provider.Write
	for _, secret := range leftBy(goal, secrets) {
		writes = append(writes, d.remove(secret))
	}
	waiting, err := d.uncollected(ctx, goal)
	return provider.Step{Accepted: true, Writes: driverkit.Together(writes...), Waiting: waiting}, err
}

// leftBy picks from objects, which are keyed by their machine's name, those of the goal's machine. With no name it picks all.
func leftBy[T api.Object](goal provider.InstanceGoal, objects map[string][]T) (left []T) {
	if goal.Name != "" {
		return objects[goal.Name]
	}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		left = append(left, objects[name]...)
	}
	return left
}

// uncollected completes "waiting for ..." with a part whose Machine has gone, or is empty if there is none.
func (d *instances) uncollected(ctx context.Context, goal provider.InstanceGoal) (string, error) {
	s := scope{owner: goal.Owner, group: goal.Membership.NodeGroup}
	parts, err := d.dependantsIn(ctx, s)
	if err != nil {
		return "", err
	}
	for _, part := range leftBy(goal, parts) {
		// A Machine that has only lost its marks keeps its parts.
		controller := metav1.GetControllerOfNoCopy(part)
		m, err := d.machines.named(ctx, controller.Name, scope{name: controller.Name})
		if err != nil {
			return "", err
		}
		if m == nil || m.UID != controller.UID {
			return fmt.Sprintf("%s %q to be collected", api.KindOf(part), part.GetName()), nil
		}
	}
	if s.group != "" {
		return "", nil // A request for each member is too dear, for the moment that an address outlasts its interface.
	}
	return d.uncollectedPrefix(ctx, api.KindNetworkInterface, goal.Name+"-"+interfacePrefix+"0")
}

// dependantsIn returns the metadata of the marked interfaces and volumes that belong to a Machine, by its name.
func (d *instances) dependantsIn(ctx context.Context, s scope) (map[string][]api.Object, error) {
	return d.dependants.Get(ctx, s, func(ctx context.Context) (map[string][]api.Object, error) {
		byMachine := map[string][]api.Object{}
		add := func(part api.Object) {
			if controller := metav1.GetControllerOfNoCopy(part); controller != nil && controller.Kind == string(api.KindMachine) {
				byMachine[controller.Name] = append(byMachine[controller.Name], part)
			}
		}
		query := kubeapi.Query{Labels: s.labels(), MetadataOnly: true}
		interfaces, err := list[api.NetworkInterface](ctx, d.kubeClient, query)
		if err != nil {
			return nil, err
		}
		for _, nic := range interfaces {
			add(nic)
		}
		volumes, err := list[api.Volume](ctx, d.kubeClient, query)
		for _, volume := range volumes {
			add(volume)
		}
		return byMachine, err
	})
}
