package kubeapply

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// deletion is one run's deletion of an object.
type deletion struct {
	*object
	request apply.Request

	// planned is the object that is to go. Another of the same name is not.
	planned types.UID
	// before is what was last seen of it, once its deletion has been asked for.
	before *unstructured.Unstructured
	// recreating says that undo has sent the object again.
	recreating bool
}

func (d *deletion) plan(ctx context.Context) (apply.Step, error) {
	current, err := d.read(ctx)
	if err != nil || current == nil {
		return apply.Step{}, err
	}
	if d.request.Prune && d.setOf(current) != d.request.Set {
		return apply.Step{}, nil
	}
	d.planned = current.GetUID()
	step := apply.Step{Change: provider.Change{Action: provider.ActionDelete}, Do: d.do, Undo: d.undo}
	if current.GetDeletionTimestamp() != nil {
		// The version moved when an earlier run began the deletion.
		return step, nil
	}
	return step, d.expect(current)
}

func (d *deletion) do(ctx context.Context) error {
	return d.repeatUntilDone(ctx, d.Ref(), d.request.NoWait, func(ctx context.Context) error {
		current, err := d.read(ctx)
		if err != nil || current == nil || current.GetUID() != d.planned {
			return err
		}
		if current.GetDeletionTimestamp() == nil {
			if err := d.expect(current); err != nil {
				return err
			}
			d.before = current
		}
		return d.remove(ctx, current)
	})
}

func (d *deletion) undo(ctx context.Context) ([]string, error) {
	if d.before == nil {
		return nil, nil
	}
	var lost []string
	err := d.repeatUntilDone(ctx, d.Ref(), false, func(ctx context.Context) error {
		current, err := d.read(ctx)
		intact := current != nil && current.GetUID() == d.planned && current.GetDeletionTimestamp() == nil
		if err != nil || intact {
			return err
		}
		lost = []string{"its UID, its status and the objects that it owned or held"}
		return d.recreate(ctx, current)
	})
	return lost, err
}

// recreate brings back the whole object, other managers' fields included.
func (d *deletion) recreate(ctx context.Context, current *unstructured.Unstructured) error {
	switch {
	case current == nil:
		again := d.before.DeepCopy()
		forgetIdentity(again)
		err := d.kube.Create(ctx, again, client.FieldOwner(d.config.FieldManager))
		d.recreating = d.recreating || err == nil || inDoubt(err)
		if err != nil {
			return err
		}
	case current.GetUID() == d.planned:
		return finalizing(current)
	case !d.recreating:
		return errOtherWriter()
	}
	// The creation owns every field, so each manager's next apply would conflict with it.
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"managedFields": d.before.GetManagedFields()}})
	if err != nil {
		return err
	}
	return d.kube.Patch(ctx, d.stub(), client.RawPatch(types.MergePatchType, patch), client.FieldOwner(d.config.FieldManager))
}
