package ironcore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// ignitionName names a machine's Secret after its owner and its content, so user
// data can be compared without reading the Secret. Machines store this name: if the
// formula changed, each existing machine would cost one more read. Private user
// data must leave no digest, so it has no part in the name.
func ignitionName(goal provider.InstanceGoal) string {
	content := string(goal.Spec.Template.UserData)
	if goal.PrivateUserData {
		content = ""
	}
	sum := sha256.Sum256([]byte(goal.Owner + "/" + goal.Name + "/" + content))
	return fmt.Sprintf("%s-ignition-%x", goal.Name, sum[:8])
}

// createIgnition comes before the Machine, which therefore cannot own it: a
// machine left without its Secret by a crash could never boot.
func (d *instances) createIgnition(goal provider.InstanceGoal) provider.Write {
	meta := metav1.ObjectMeta{Name: ignitionName(goal), Labels: ignitionLabels(goal)}
	return driverkit.Write(summary("create", &corev1.Secret{ObjectMeta: meta}), func(ctx context.Context) error {
		data := map[string][]byte{api.IgnitionKey: []byte(goal.Spec.Template.UserData)}
		err := d.post(ctx, &corev1.Secret{ObjectMeta: meta, Type: api.IgnitionType, Immutable: new(!goal.PrivateUserData), Data: data})
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		if !goal.PrivateUserData {
			return nil
		}
		// An earlier try has left its own, whose token may have expired.
		_, err = d.Patch(ctx, resourceOf(api.KindSecret), meta.Name, map[string]map[string][]byte{"data": data})
		return err
	})
}

// ignitionsIn returns the metadata of an owner's ignition Secrets, by the name of their machine.
func (d *instances) ignitionsIn(ctx context.Context, s scope) (map[string][]*corev1.Secret, error) {
	return d.ignitions.Get(ctx, s, func(ctx context.Context) (map[string][]*corev1.Secret, error) {
		query := kubeapi.Query{Labels: s.labels(), Fields: fields.Set{"type": string(api.IgnitionType)}, MetadataOnly: true}
		if s.name != "" {
			query.Labels[labelInstance] = s.name
		}
		secrets, err := list[corev1.Secret](ctx, d.kubeClient, query)
		byMachine := map[string][]*corev1.Secret{}
		for _, secret := range secrets {
			if name := secret.Labels[labelInstance]; name != "" && !deleting(secret) {
				byMachine[name] = append(byMachine[name], secret)
			}
		}
		return byMachine, err
	})
}

// ignitionsFor returns the Secrets for a goal's machine. The members of a group share one read.
func (d *instances) ignitionsFor(ctx context.Context, goal provider.InstanceGoal) (map[string][]*corev1.Secret, error) {
	if group := goal.Membership.NodeGroup; group != "" {
		return d.ignitionsIn(ctx, scope{owner: goal.Owner, group: group})
	}
	if len(goal.Name) > validation.DNS1123LabelMaxLength || !namePattern.MatchString(goal.Name) {
		return nil, nil // No machine can have had that name.
	}
	return d.ignitionsIn(ctx, scope{owner: goal.Owner, name: goal.Name})
}

// compareIgnition reports whether m boots from the spec's user data, and names
// the writes that restore its Secret and remove those of earlier attempts.
func (d *instances) compareIgnition(ctx context.Context, m *machine, goal provider.InstanceGoal) (same bool, repairs []provider.Write, err error) {
	want := goal.Spec.Template.UserData
	ref := m.Spec.IgnitionRef
	if want == "" || ref.Name == "" {
		return want == "", nil, nil
	}
	if ref.Name != ignitionName(goal) {
		// The machine may have been adopted, with a Secret of its maker's.
		secret, err := find[corev1.Secret](ctx, d.kubeClient, ref.Name)
		return secret != nil && string(secret.Data[cmp.Or(ref.Key, api.IgnitionKey)]) == string(want), nil, err
	}
	secrets, err := d.ignitionsFor(ctx, goal)
	if err != nil {
		return false, nil, err
	}
	present := false
	for _, secret := range secrets[m.Name] {
		if secret.Name == ref.Name {
			present = true
		} else {
			repairs = append(repairs, d.remove(secret))
		}
	}
	if present {
		return true, repairs, nil
	}
	// It may only have lost its labels, and creating it again would then change nothing.
	secret, err := find[corev1.Secret](ctx, d.kubeClient, ref.Name)
	if secret == nil {
		return true, append(repairs, d.createIgnition(goal)), err
	}
	var p patch
	p.Metadata.Labels = editsFor(secret.Labels, ignitionLabels(goal))
	if p.Metadata.Labels != nil {
		repairs = append(repairs, d.update("label", secret, p))
	}
	return true, repairs, nil
}

func ignitionLabels(goal provider.InstanceGoal) map[string]string {
	labels := driverkit.MarkLabels(goal.Marks, provider.Membership{NodeGroup: goal.Membership.NodeGroup})
	labels[labelInstance] = goal.Name
	return labels
}
