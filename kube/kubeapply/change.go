package kubeapply

import (
	"context"
	"errors"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// kindDelay is how long the server may take to serve a kind that the set has just defined.
const kindDelay = 30 * time.Second

// change is one run's creation or update of an object.
type change struct {
	*object
	request apply.Request

	// before is what the write met, nil for a creation, and after is what it left.
	before, after *unstructured.Unstructured
	// doubtful says that a write may have been made although it failed.
	doubtful bool
}

func (c *change) plan(ctx context.Context) (apply.Step, error) {
	step := apply.Step{Do: c.do, Undo: c.undo}
	current, err := c.read(ctx)
	if err != nil {
		return step, err
	}
	unexpected := c.expect(current)
	if unexpected != nil && !errors.Is(unexpected, errStale) {
		return step, unexpected
	}
	if current == nil || current.GetDeletionTimestamp() != nil {
		return c.planCreation(ctx, step, current)
	}

	predicted, err := c.submit(ctx, current, client.DryRunAll)
	if err != nil {
		return step, err
	}
	step.Fields = differences(current, predicted)
	manager := c.config.FieldManager
	switch {
	case len(step.Fields) > 0 && unexpected != nil:
		return step, unexpected
	case unexpected != nil, len(step.Fields) == 0 && ownership(current, manager).ours.Equals(ownership(predicted, manager).ours):
		return apply.Step{}, nil
	}
	step.Action = provider.ActionUpdate
	return step, nil
}

// planCreation completes the step for an object that is absent, or whose namesake, current, is being deleted.
func (c *change) planCreation(ctx context.Context, step apply.Step, current *unstructured.Unstructured) (apply.Step, error) {
	if current != nil && (c.version != "" || c.uid != "") {
		return step, provider.Errorf(provider.ErrConflict, "it is being deleted")
	}
	step.Action = provider.ActionCreate
	if current != nil {
		step.Pending = provider.AsError(finalizing(current)).Message
		return step, nil
	}
	// Other refusals may be for want of something else in the set: a Namespace, a Role, a ServiceAccount.
	if _, err := c.submit(ctx, nil, client.DryRunAll); isMalformed(err) {
		return step, err
	}
	return step, nil
}

// submit applies the desired object over current.
func (c *change) submit(ctx context.Context, current *unstructured.Unstructured, options ...client.ApplyOption) (*unstructured.Unstructured, error) {
	config := c.desired.DeepCopy()
	set := c.request.Set
	if current != nil {
		// Only creation marks an object, but every apply must repeat the mark to keep it.
		set = c.setOf(current)
	}
	if set != "" {
		if err := unstructured.SetNestedField(config.Object, set, "metadata", "labels", LabelSet); err != nil {
			return nil, provider.Invalid("metadata.labels", "must be a map")
		}
	}
	if c.config.Force {
		options = append(options, client.ForceOwnership)
	}
	return c.send(ctx, config, current, options...)
}

func (c *change) do(ctx context.Context) error {
	start := time.Now()
	return c.repeatUntilDone(ctx, c.Ref(), c.request.NoWait, func(ctx context.Context) error {
		err := c.attempt(ctx)
		if meta.IsNoMatchError(err) && time.Since(start) < kindDelay {
			return provider.Errorf(provider.ErrInProgress, "the cluster does not serve this kind yet")
		}
		return err
	})
}

// attempt reads the object, and writes it unless an earlier attempt or another writer has made the change.
func (c *change) attempt(ctx context.Context) error {
	current, err := c.read(ctx)
	if err != nil {
		return err
	}
	unexpected := c.expect(current)
	if current != nil && unexpected == nil && current.GetDeletionTimestamp() != nil {
		return finalizing(current)
	}
	if current != nil && (c.doubtful || errors.Is(unexpected, errStale)) {
		reached, err := c.reached(ctx, current)
		if reached && c.doubtful {
			c.after = current
		}
		if reached || err != nil {
			return err
		}
	}
	if unexpected != nil {
		return unexpected
	}
	return c.write(ctx, current)
}

// write applies the object over current, and keeps what undo will need.
func (c *change) write(ctx context.Context, current *unstructured.Unstructured) error {
	if !c.doubtful {
		c.before = current
	}
	write, done := withWriteGrace(ctx)
	defer done()
	after, err := c.submit(write, current)
	c.after = after
	c.doubtful = c.doubtful || inDoubt(err)
	if current == nil && apierrors.IsNotFound(err) {
		return provider.Invalid("metadata", "%v", err)
	}
	return err
}

// reached reports whether applying the object over current would change no value.
func (c *change) reached(ctx context.Context, current *unstructured.Unstructured) (bool, error) {
	predicted, err := c.submit(ctx, current, client.DryRunAll)
	if isFieldConflict(err) {
		return false, nil
	}
	return err == nil && len(differences(current, predicted)) == 0, err
}

func (c *change) undo(ctx context.Context) ([]string, error) {
	if c.after == nil && !c.doubtful {
		return nil, nil
	}
	return nil, c.repeatUntilDone(ctx, c.Ref(), false, c.revert)
}

// revert makes one attempt to take the write back: it deletes what was created, or restores what was changed.
func (c *change) revert(ctx context.Context) error {
	current, err := c.read(ctx)
	if err != nil {
		return err
	}
	switch {
	case current == nil && c.before == nil:
		return nil
	case current == nil:
		return errOtherWriter()
	case c.before != nil && c.sameFields(current, c.before):
		// The write was never made, or the reply to its reversal was lost.
		return nil
	}
	if c.after == nil {
		reached, err := c.reached(ctx, current)
		if err != nil {
			return err
		}
		if !reached {
			return errOtherWriter()
		}
		c.after = current
	}
	if c.before != nil {
		return c.restore(ctx, current)
	}
	if !c.sameFields(current, c.after) || hasContent(ownership(current, c.config.FieldManager).others) {
		return errOtherWriter()
	}
	return c.remove(ctx, current)
}

// restore applies the earlier values of the fields that we owned, and of those that the write took from others.
func (c *change) restore(ctx context.Context, current *unstructured.Unstructured) error {
	manager := c.config.FieldManager
	before := ownership(c.before, manager)
	after := ownership(c.after, manager)
	taken := before.others.Difference(after.others).Intersection(after.ours)
	config := project(c.before, before.ours.Union(taken))
	if current.GetUID() == c.after.GetUID() && reflect.DeepEqual(project(current, ownership(current, manager).ours), config) {
		return nil
	}
	if !c.sameFields(current, c.after) {
		return errOtherWriter()
	}
	c.name(config)
	_, err := c.send(ctx, config, current)
	return err
}

// sameFields reports whether a and b are one object, in which we own the same fields with the same values.
func (c *change) sameFields(a, b *unstructured.Unstructured) bool {
	ours := ownership(a, c.config.FieldManager).ours
	return a.GetUID() == b.GetUID() && ours.Equals(ownership(b, c.config.FieldManager).ours) &&
		reflect.DeepEqual(project(a, ours), project(b, ours))
}

func errOtherWriter() error {
	return provider.Errorf(provider.ErrConflict, "another writer has changed it since, so it is left as it is")
}
