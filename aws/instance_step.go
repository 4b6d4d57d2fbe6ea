package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// Next implements [provider.InstanceDriver].
func (d *instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	switch in := goal.Current; {
	case in == nil && goal.Delete:
		// An instance's interface, address and volumes go with it.
		return provider.Step{Accepted: true}, nil
	case in == nil:
		return d.create(ctx, goal)
	case goal.Delete:
		return d.delete(in), nil
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case len(goal.Labels) > 0:
		return d.label(ctx, in, goal.Labels)
	}
	return d.power(goal.Current, goal.Power), nil
}

func describeInstance(name string) string { return fmt.Sprintf("instance %q", name) }

// oneWrite returns a step of one write, which holds the whole goal.
func oneWrite(verb string, in *provider.Instance, waiting string, do func(context.Context) error) provider.Step {
	write := driverkit.Write(fmt.Sprintf("%s %s (%s)", verb, describeInstance(in.Spec.Name), in.Status.ID), do)
	step := provider.Step{Writes: driverkit.Together(driverkit.Committing(write))}
	if waiting != "" {
		step.Waiting = describeInstance(in.Spec.Name) + " to " + waiting
	}
	return step
}

func (d *instances) delete(in *provider.Instance) provider.Step {
	switch in.Status.State {
	case provider.StateDeleting:
		return driverkit.WaitStep(in, "", describeInstance(in.Spec.Name))
	case provider.StateFailed:
		return oneWrite("dismiss the failed", in, "", func(ctx context.Context) error { return d.dismiss(ctx, in.Status.ID) })
	}
	return oneWrite("terminate", in, "go", func(ctx context.Context) error {
		return errorOf(d.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{in.Status.ID}}))
	})
}

// dismiss hides a failed launch, which EC2 has already terminated. If EC2 will not tag
// it, other processes see it until it leaves the lists.
func (d *instances) dismiss(ctx context.Context, id string) error {
	err := d.tag(ctx, tags{tagDismissed: "true"}, id)
	if _, temporary := provider.RetryAfter(err); temporary || ctx.Err() != nil {
		return err
	}
	d.dismissed.Set(id, struct{}{})
	return nil
}

func (c clients) tag(ctx context.Context, t tags, ids ...string) error {
	return errorOf(c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: t.forEC2()}))
}

// power takes "" for a goal that only waits for the instance to come to rest.
func (d *instances) power(in *provider.Instance, want provider.State) provider.Step {
	ids := []string{in.Status.ID}
	switch state := in.Status.State; {
	case want == provider.StateRunning && state == provider.StateStopped:
		return oneWrite("start", in, "start", func(ctx context.Context) error {
			if err := d.pace(ctx); err != nil {
				return err
			}
			return errorOf(d.ec2.StartInstances(ctx, &ec2.StartInstancesInput{InstanceIds: ids}))
		})
	case want == provider.StateStopped && state == provider.StateRunning:
		return oneWrite("stop", in, "stop", func(ctx context.Context) error {
			return errorOf(d.ec2.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: ids}))
		})
	}
	return driverkit.WaitStep(in, want, describeInstance(in.Spec.Name))
}

// label tags those of the instance and its interfaces that lack one of the labels.
func (d *instances) label(ctx context.Context, in *provider.Instance, labels map[string]string) (provider.Step, error) {
	if err := checkLabels("labels", labels); err != nil {
		return provider.Step{}, err
	}
	interfaces, err := d.describeInterfaces(ctx, filter("attachment.instance-id", in.Status.ID))
	if err != nil {
		return provider.Step{}, err
	}
	var lacking []string
	if len(driverkit.Missing(in.Status.Labels, labels)) > 0 {
		lacking = append(lacking, in.Status.ID)
	}
	for _, nic := range interfaces {
		if len(driverkit.Missing(tagsOf(nic.TagSet), labels)) > 0 {
			lacking = append(lacking, sdk.ToString(nic.NetworkInterfaceId))
		}
	}
	if len(lacking) == 0 {
		return provider.Step{Accepted: true}, nil
	}
	return oneWrite("tag", in, "", func(ctx context.Context) error { return d.tag(ctx, labels, lacking...) }), nil
}

// update brings an existing instance to the goal's spec, and adopts it if it has no owner. Only labels change in place.
func (d *instances) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	labels := goal.Spec.Template.Labels
	if err := checkLabels(string(provider.FieldLabels), labels); err != nil {
		return provider.Step{}, err
	}
	changes, err := d.compare(ctx, in, *goal.Spec)
	switch {
	case err != nil:
		return provider.Step{}, err
	case slices.ContainsFunc(changes, needsReplacement):
		return provider.Step{Changes: changes, Replaces: true}, nil
	case len(changes) == 0 && in.Owner != "":
		return d.power(in, ""), nil
	}

	set := tags{tagLabels: encodeLabelKeys(labels)}
	maps.Copy(set, labels)
	if in.Owner == "" {
		maps.Copy(set, driverkit.MarkLabels(goal.Marks, goal.Membership))
	}
	step := oneWrite("tag", in, "", func(ctx context.Context) error { return d.tag(ctx, set, in.Status.ID) })
	// Dropped labels go first, while tagLabels still says that they are the spec's.
	step.Writes = append(driverkit.Together(d.dropLabels(in, labels)...), step.Writes...)
	step.Changes = changes
	return step, nil
}

func needsReplacement(c provider.FieldChange) bool {
	return !strings.HasPrefix(c.Field, string(provider.FieldLabels)+".")
}

// dropLabels returns the write, if one is needed, that removes the labels which the spec no longer has.
func (d *instances) dropLabels(in *provider.Instance, wanted map[string]string) []provider.Write {
	var dropped []ec2types.Tag
	for _, key := range slices.Sorted(maps.Keys(in.Spec.Template.Labels)) {
		if _, ok := wanted[key]; !ok {
			dropped = append(dropped, ec2types.Tag{Key: &key})
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	return []provider.Write{driverkit.Write("remove tags from "+describeInstance(in.Spec.Name), func(ctx context.Context) error {
		return errorOf(d.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{in.Status.ID}, Tags: dropped}))
	})}
}
