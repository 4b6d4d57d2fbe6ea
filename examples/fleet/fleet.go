package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/muster/muster/examples/fleet/internal/manifest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// defaultSet is the set of a manifest that names none.
const defaultSet = "fleet"

// fleet is one run of the program.
type fleet struct {
	environment
	settings
	manifest *manifest.Manifest
	client   *provider.Client
	progress *progress
	// specsFromFile is true if the command passes the manifest's specs to the client,
	// so that a field which an error names can be looked up in the file.
	specsFromFile bool
	exitStatus    int
}

// connected returns an action that reads the manifest and connects to the cloud before it calls do.
func (f *fleet) connected(do action) action {
	return func(ctx context.Context) error {
		if err := f.readManifest(ctx); err != nil {
			return err
		}
		cloud, err := f.open(ctx, f.cloud)
		if err != nil {
			return err
		}

		f.progress = newProgress(f.stderr, f.verbose)
		defer f.progress.stop()
		f.client, err = provider.NewClient(cloud, provider.Options{Owner: f.manifest.Owner, OnEvent: f.progress.event})
		if err != nil {
			return err
		}
		if f.cloud.Ephemeral() {
			f.progress.note("This cloud (%s) is in memory: nothing outlives this run. 'fleet emulate' serves clouds that last.", f.cloud)
		}
		return do(ctx)
	}
}

func (f *fleet) fileName() string {
	if f.file == "-" {
		return "standard input"
	}
	return f.file
}

// readManifest sets f.manifest, unless the context ends first.
func (f *fleet) readManifest(ctx context.Context) error {
	// Opening a pipe or reading a terminal can block, and Ctrl-C must still work.
	type result struct {
		manifest *manifest.Manifest
		err      error
	}
	done := make(chan result, 1)
	go func() {
		m, err := f.parseFile()
		done <- result{m, err}
	}()
	select {
	case r := <-done:
		f.manifest = r.manifest
		if r.err != nil {
			return badInput{r.err}
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fleet) parseFile() (*manifest.Manifest, error) {
	source := f.stdin
	if f.file != "-" {
		file, err := os.Open(f.file)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	m, err := manifest.Read(source, f.cloud.Extensions())
	if _, ok := errors.AsType[*manifest.Error](err); ok {
		err = fmt.Errorf("%s: %w", f.fileName(), err)
	}
	return m, err
}

// validate checks every spec without a request, and reports all the faults at once.
func (f *fleet) validate() error {
	var errs []error
	for _, spec := range f.manifest.NodeGroups {
		errs = append(errs, f.client.NodeGroups.Validate(spec))
	}
	for _, spec := range f.manifest.Instances {
		errs = append(errs, f.client.Instances.Validate(spec))
	}
	for _, spec := range f.manifest.LoadBalancers {
		errs = append(errs, f.client.LoadBalancers.Validate(spec))
	}
	if err := errors.Join(errs...); err != nil {
		return badInput{err}
	}
	return nil
}

// checkBackends makes sure that the backends which the file does not define
// exist. A load balancer's plan does not check: it assumes that a missing backend is about to be created.
func (f *fleet) checkBackends(ctx context.Context) error {
	known := f.manifest.Refs()
	check := func(lb, field string, backend provider.Ref) (err error) {
		if slices.Contains(known, backend) {
			return nil
		}
		known = append(known, backend)
		switch {
		case backend.Kind == provider.KindNodeGroup:
			_, err = f.client.NodeGroups.Get(ctx, backend.Name)
		case strings.Contains(backend.Name, "://"):
			_, err = f.client.Instances.Get(ctx, backend.Name)
		default:
			_, err = f.client.Instances.GetByName(ctx, backend.Name)
		}
		if errors.Is(err, provider.ErrNotFound) {
			e := provider.Invalid(field, "%v is neither in the file nor in the cloud", backend)
			e.Resource = provider.Ref{Kind: provider.KindLoadBalancer, Name: lb}
			return e
		}
		return err
	}
	for _, lb := range f.manifest.LoadBalancers {
		backends := cmp.Or(lb.Backends, &provider.Backends{})
		for i, name := range backends.NodeGroups {
			if err := check(lb.Name, fmt.Sprintf("backends.nodeGroups[%d]", i), provider.Ref{Kind: provider.KindNodeGroup, Name: name}); err != nil {
				return err
			}
		}
		for i, name := range backends.Instances {
			if err := check(lb.Name, fmt.Sprintf("backends.instances[%d]", i), provider.Ref{Kind: provider.KindInstance, Name: name}); err != nil {
				return err
			}
		}
	}
	return nil
}

// resources returns all that the manifest names.
func (f *fleet) resources(options ...provider.CallOption) []apply.Resource {
	groupOptions := slices.Clone(options)
	for _, spec := range f.manifest.LoadBalancers {
		if spec.Backends != nil {
			groupOptions = append(groupOptions, provider.PlannedSeparately(spec.Name))
		}
	}
	var resources []apply.Resource
	for _, spec := range f.manifest.NodeGroups {
		resources = append(resources, apply.NodeGroup(f.client, spec, groupOptions...))
	}
	for _, spec := range f.manifest.Instances {
		resources = append(resources, apply.Instance(f.client, spec, options...))
	}
	for _, spec := range f.manifest.LoadBalancers {
		resources = append(resources, staged{apply.LoadBalancer(f.client, spec, options...), f.progress})
	}
	return resources
}

// desiredSet returns the set that makes the cloud match the file.
func (f *fleet) desiredSet(ctx context.Context, allowReplace bool) (*apply.Set, error) {
	f.specsFromFile = true
	if err := f.validate(); err != nil {
		return nil, err
	}
	if err := f.checkBackends(ctx); err != nil {
		return nil, err
	}
	name := cmp.Or(f.manifest.Set, defaultSet)
	set := apply.NewSet(apply.Options{Name: name, NoRollback: !f.rollback, OnRollback: func(error) {
		f.progress.note("Rolling back.")
	}})
	var options []provider.CallOption
	if allowReplace {
		options = append(options, provider.AllowReplace())
	}
	if f.adopt {
		options = append(options, provider.Adopt())
	}
	set.Apply(f.resources(options...)...)
	if f.prune {
		current, err := apply.Current(ctx, f.client, name)
		if err != nil {
			return nil, err
		}
		set.Prune(current...)
	}
	return set, nil
}

// print ends the progress display, and writes a result as JSON or as text.
func (f *fleet) print(result interface{ text(io.Writer) }) error {
	f.progress.stop()
	if f.json {
		return writeJSON(f.stdout, result)
	}
	var text strings.Builder
	result.text(&text)
	_, err := io.WriteString(f.stdout, text.String())
	return err
}
