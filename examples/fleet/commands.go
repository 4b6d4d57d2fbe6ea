package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

func (f *fleet) plan(ctx context.Context) error {
	// A replacement is shown rather than refused: seeing it is what a plan is for.
	set, err := f.desiredSet(ctx, true)
	if err != nil {
		return err
	}
	return f.reviewSet(ctx, set)
}

func (f *fleet) reviewSet(ctx context.Context, set *apply.Set) error {
	changes, err := set.Review(ctx)
	if err != nil {
		return err
	}
	if err := f.print(planResult{Changes: orEmpty(changes), replaceAllowed: f.allowReplace}); err != nil {
		return err
	}
	if f.exitCode && slices.ContainsFunc(changes, func(c provider.Change) bool { return c.Action != provider.ActionNone }) {
		return errChanges
	}
	return nil
}

func (f *fleet) apply(ctx context.Context) error {
	set, err := f.desiredSet(ctx, f.allowReplace)
	if err != nil {
		return err
	}
	return f.runSet(ctx, set)
}

func (f *fleet) destroy(ctx context.Context) error {
	f.specsFromFile = true
	set := apply.NewSet(apply.Options{NoRollback: true})
	set.Delete(f.resources()...)
	if f.dryRun {
		return blameBadName(f.reviewSet(ctx, set))
	}
	return blameBadName(f.runSet(ctx, set))
}

// blameBadName marks the error for a malformed name as bad input. The client refuses such a name before any write.
func blameBadName(err error) error {
	if e, ok := errors.AsType[*provider.Error](err); ok && e.Code == provider.ErrInvalid && e.Field == "name" {
		return badInput{err}
	}
	return err
}

func (f *fleet) runSet(ctx context.Context, set *apply.Set) error {
	report, err := set.Run(ctx)
	return errors.Join(err, f.print(newRunResult(report)))
}

func (f *fleet) status(ctx context.Context) error {
	var (
		groups    []provider.NodeGroup
		instances []provider.Instance
		balancers []provider.LoadBalancer
		has       = f.client.Capabilities()
	)
	var lists errgroup.Group
	if has.NodeGroups != nil {
		lists.Go(func() (err error) { groups, err = f.client.NodeGroups.List(ctx); return err })
	}
	lists.Go(func() (err error) { instances, err = f.client.Instances.List(ctx); return err })
	if has.LoadBalancers != nil {
		lists.Go(func() (err error) { balancers, err = f.client.LoadBalancers.List(ctx); return err })
	}
	err := lists.Wait()
	wanted := f.manifest.Refs()
	if err != nil {
		if len(groups)+len(instances)+len(balancers) == 0 {
			return err
		}
		wanted = nil // What could be read is shown, and nothing is called missing.
	}
	// Members are shown with their groups.
	instances = slices.DeleteFunc(instances, func(i provider.Instance) bool {
		return slices.ContainsFunc(groups, func(g provider.NodeGroup) bool { return g.Spec.Name == i.Status.Membership.NodeGroup })
	})
	return errors.Join(err, f.print(newStatusResult(groups, instances, balancers, wanted)))
}

func (f *fleet) resize(ctx context.Context) error {
	return f.printGroup(f.client.NodeGroups.Resize(ctx, f.group, provider.Resize{Size: f.size}))
}

func (f *fleet) remove(ctx context.Context) error {
	return f.printGroup(f.client.NodeGroups.RemoveMembers(ctx, f.group, f.members))
}

func (f *fleet) replace(ctx context.Context) error {
	return f.printGroup(f.client.NodeGroups.ReplaceMembers(ctx, f.group, f.members))
}

// printGroup shows a group after a change, and says if the next apply would undo its size.
func (f *fleet) printGroup(group *provider.NodeGroup, err error) error {
	if err != nil {
		return blameBadName(err)
	}
	for _, spec := range f.manifest.NodeGroups {
		if spec.Name == f.group && spec.Size != nil && *spec.Size != group.Status.TargetSize {
			f.progress.note("%s still says size %d, and apply would go back to it.", f.fileName(), *spec.Size)
		}
	}
	return f.print(newStatusResult([]provider.NodeGroup{*group}, nil, nil, nil))
}

func (f *fleet) sweep(ctx context.Context) error {
	if !f.delete {
		orphans, err := f.client.Orphans(ctx)
		if err != nil {
			return err
		}
		return f.print(sweepResult{Orphans: orEmpty(orphans), grace: f.grace})
	}
	// Even after a failure, some may have gone.
	deleted, err := f.client.Sweep(ctx, f.grace)
	if err != nil && len(deleted) == 0 {
		return err
	}
	return errors.Join(err, f.print(sweepResult{Orphans: orEmpty(deleted), Deleted: true, grace: f.grace}))
}

// emulate serves the emulators until the context ends, so that they outlive other runs of fleet.
func (f *fleet) emulate(ctx context.Context) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", f.port))
	if err != nil {
		return err
	}
	handler, urls := cloudurl.Emulator("http://" + listener.Addr().String())
	fmt.Fprintln(f.stderr, "Serving until Ctrl-C, when all that was made here is lost. Give --cloud one of:")
	for _, url := range urls {
		fmt.Fprintln(f.stdout, url)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
