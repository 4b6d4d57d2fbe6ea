package provider

import (
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/internal/parallel"
)

const (
	// fewInstances is how many instances are always worth looking up one by one.
	fewInstances = 3

	// listedPerLookup is how many listed instances are taken to cost as much as one that is looked up.
	listedPerLookup = 10
	parallelLookups = 8
)

// instanceFinder looks up the instances that a load balancer names, for one pass.
type instanceFinder struct {
	client *Client
	// results are by name or provider ID.
	results map[string]lookup
}

// lookup is what was found for one name or provider ID. With no field set,
// lists lack the name, which proves nothing.
type lookup struct {
	instance *Instance
	// gone is true if the cloud has said by ID that there is no such instance.
	gone bool
	err  *Error
}

// find fills in the results for refs.
func (f *instanceFinder) find(ctx context.Context, refs []string) {
	if f.results == nil {
		f.results = map[string]lookup{}
	}
	refs = slices.DeleteFunc(slices.Clone(refs), func(ref string) bool {
		_, known := f.results[ref]
		return known
	})
	var listed map[string][]Instance
	if f.listPays(len(refs)) {
		var e *Error
		listed, e = f.listProject(ctx, listedPerLookup*len(refs))
		// Asking for each of thousands would only add to the cloud's trouble.
		if e != nil && len(listed) == 0 {
			for _, ref := range refs {
				f.results[ref] = lookup{err: e}
			}
			return
		}
	}
	found := make([]lookup, len(refs))
	parallel.Each(len(refs), parallelLookups, func(i int) { found[i] = f.findOne(ctx, refs[i], listed[refs[i]]) })
	for i, ref := range refs {
		f.results[ref] = found[i]
	}
}

// listPays reports that one list of the whole project may cost less than so many lookups.
func (f *instanceFinder) listPays(lookups int) bool {
	size, _ := f.client.Instances.projectSize.Get(struct{}{})
	return lookups > fewInstances && size < listedPerLookup*lookups
}

// listProject returns everyone's instances by name and by provider ID. Of a
// project with limit or more, it may return only some, and by provider ID alone.
func (f *instanceFinder) listProject(ctx context.Context, limit int) (map[string][]Instance, *Error) {
	instances := f.client.Instances
	all, err := present(instances.driver.List(ctx, ListRequest{Owner: f.client.Owner(), IncludeUnowned: true, Limit: limit}))
	if err == nil {
		instances.projectSize.Set(struct{}{}, len(all))
	}
	whole := err == nil && len(all) != limit
	listed := make(map[string][]Instance, 2*len(all))
	for i, in := range all {
		listed[in.Status.ProviderID] = all[i : i+1]
		if whole {
			listed[in.Spec.Name] = append(listed[in.Spec.Name], in)
		}
	}
	return listed, AsError(err)
}

// findOne looks up a ref, unless the project's list has it.
func (f *instanceFinder) findOne(ctx context.Context, ref string, listed []Instance) lookup {
	instances := f.client.Instances
	var (
		found *Instance
		err   error
	)
	switch {
	case len(listed) > 0:
		found, err = pick(listed, f.client.Owner())
	case isProviderID(ref):
		found, err = instances.driver.Get(ctx, GetRequest{ProviderID: ref})
	default:
		found, err = instances.named(ctx, ref)
	}
	switch {
	case errors.Is(err, ErrNotFound):
		return lookup{gone: isProviderID(ref) || instances.known.isGone(ref)}
	case err != nil:
		return lookup{err: AsError(err)}
	case !isProviderID(ref):
		instances.known.saw(found)
	}
	return lookup{instance: found}
}

// without returns the refs that name none of the machines that others name.
func (f *instanceFinder) without(ctx context.Context, refs, others []string) ([]string, error) {
	refs = except(refs, others)
	// A name and a provider ID can mean one machine. Two of a kind cannot.
	all := slices.Concat(refs, others)
	mixed := slices.ContainsFunc(all, func(ref string) bool { return isProviderID(ref) != isProviderID(all[0]) })
	if len(refs) == 0 || !mixed {
		return refs, nil
	}

	f.find(ctx, all)
	for _, ref := range all {
		if err := f.results[ref].err; err != nil {
			return nil, err
		}
	}
	named := map[string]bool{}
	for _, ref := range others {
		if in := f.results[ref].instance; in != nil {
			named[in.Status.ProviderID] = true
		}
	}
	return listOrNil(slices.DeleteFunc(refs, func(ref string) bool {
		in := f.results[ref].instance
		return in != nil && named[in.Status.ProviderID]
	})), nil
}
