package gce

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// After a failed creation, calls with the same spec fail at once for a time
// that doubles with each failure.
const (
	firstHold   = 10 * time.Second
	longestHold = 5 * time.Minute
)

func (d instances) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	spec := goal.Spec
	b, err := newMachineSpec(spec.Template, spec.Extensions, goal.Marks)
	if err != nil {
		return provider.Step{}, err
	}
	zone := spec.Zone
	if zone == "" {
		zone, err = d.defaultZone(ctx, spec.Template.MachineType)
	} else {
		_, err = d.checkZones(ctx, "zone", zone)
	}
	if err != nil {
		return provider.Step{}, err
	}

	// A creation that fails leaves no instance, so a new process learns of it
	// only from the operation. The request ID begins with a digest of the spec,
	// without the user data, which may be a secret made for this one attempt.
	template := spec.Template
	template.UserData = ""
	r := d.zonal(zone, ofInstances, spec.Name)
	attempt := digest(8, goal.Owner, roster.TemplateHash(template, spec.Extensions))
	ops, err := d.api.NewestOperations(ctx, r)
	if err != nil {
		return provider.Step{}, err
	}
	ops = keep(ops, func(op *compute.Operation) bool {
		sameAttempt := op.OperationType == "insert" && strings.HasPrefix(op.ClientOperationId, attempt)
		return sameAttempt && gcp.LastSegment(op.TargetLink) == r.Name
	})
	if i := slices.IndexFunc(ops, func(op *compute.Operation) bool { return op.Status != "DONE" }); i >= 0 {
		return provider.Step{Await: []provider.Operation{d.api.Await(ops[i])}}, nil
	}
	if failure := recentFailure(ops, time.Now()); failure != nil {
		return provider.Step{Err: failure}, nil
	}

	props, err := d.properties(ctx, b, []string{zone})
	if err != nil {
		return provider.Step{}, err
	}
	call := d.api.Instances.Insert(d.project, zone, d.toInstance(r.Name, zone, props))
	return provider.Step{Writes: [][]provider.Write{{{
		Summary: "create " + describe(r),
		Do: func(ctx context.Context) (provider.Operation, error) {
			return d.api.Started(call.RequestId(attempt + uuid.NewString()[len(attempt):]).Context(ctx).Do())
		},
	}}}}, nil
}

// recentFailure returns the error of the last of some finished operations, if
// it was for lack of quota or capacity and it is too soon to try again.
func recentFailure(ops []*compute.Operation, now time.Time) error {
	slices.SortFunc(ops, func(a, b *compute.Operation) int { return gcp.Time(b.EndTime).Compare(gcp.Time(a.EndTime)) })
	var hold time.Duration
	for _, op := range ops {
		if e := provider.AsError(gcp.Outcome(op)); e == nil || (e.Code != provider.ErrQuotaExceeded && e.Code != provider.ErrOutOfCapacity) {
			break
		}
		hold = min(max(2*hold, firstHold), longestHold)
	}
	if hold == 0 || now.Sub(gcp.Time(ops[0].EndTime)) >= hold {
		return nil
	}
	return gcp.Outcome(ops[0])
}
