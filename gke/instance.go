package gke

import (
	"cmp"
	"context"

	"github.com/muster/muster/provider"
)

// defaultImage is what nodes run, so that a template with no image serves a
// pool and a lone instance alike.
const defaultImage = "projects/cos-cloud/global/images/family/cos-stable"

// instances is gce's driver, with extensions under this provider's name.
type instances struct{ provider.InstanceDriver }

// Traits implements [provider.TraitReporter].
func (d instances) Traits() provider.InstanceTraits { return provider.TraitsOf(d.InstanceDriver) }

func (d instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	found, err := d.InstanceDriver.Get(ctx, r)
	return renamedInstance(found, computeName, providerName), err
}

func (d instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	found, err := d.InstanceDriver.List(ctx, r)
	renamed := make([]provider.Instance, len(found))
	for i := range found {
		renamed[i] = *renamedInstance(&found[i], computeName, providerName)
	}
	return renamed, err
}

func (d instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	goal.Current = renamedInstance(goal.Current, providerName, computeName)
	if goal.Spec != nil {
		goal.Spec = new(*goal.Spec)
		goal.Spec.Extensions = rename(goal.Spec.Extensions, providerName, computeName)
		if goal.Current == nil {
			goal.Spec.Template.Image = cmp.Or(goal.Spec.Template.Image, defaultImage)
		}
	}
	return renameFields(d.InstanceDriver.Next(ctx, goal))
}

func renamedInstance(i *provider.Instance, from, to string) *provider.Instance {
	if i != nil {
		i = new(*i)
		i.Spec.Extensions = rename(i.Spec.Extensions, from, to)
	}
	return i
}
