package provider

import (
	"context"
	"unicode/utf8"
)

// Bootstrap makes the user data of one machine, such as a join token that lasts
// for minutes. It runs just before each create, so it can run more than once for
// a machine, in any process, and for several at once. Its result is never stored,
// hashed or logged. A temporary error has it run again, and any other fails the machine.
type Bootstrap func(context.Context, BootstrapRequest) (UserData, error)

// BootstrapRequest describes the machine that is about to be created.
type BootstrapRequest struct {
	// NodeGroup is empty for a lone instance.
	NodeGroup string
	Name      string
	// Zone is empty if the cloud chooses.
	Zone string
	// Template is the choice that the machine will run. The result takes the
	// place of its UserData, so it should include that.
	Template Template
}

// checkedBootstraps returns functions that also check their results. limit is in bytes, unless it is zero.
func checkedBootstraps(all map[string]Bootstrap, limit int) map[string]Bootstrap {
	checked := make(map[string]Bootstrap, len(all))
	for name, bootstrap := range all {
		checked[name] = func(ctx context.Context, r BootstrapRequest) (data UserData, err error) {
			err = context.Canceled // It stays so after a panic, which cancels the call.
			ctx.Value(callKey{}).(*call).guard(func() { data, err = bootstrap(ctx, r) })
			switch {
			case AsError(err) != nil:
				return "", hookFailure(err).during("bootstrap " + name)
			case !utf8.ValidString(string(data)):
				return "", Invalid(string(FieldBootstrap), "%q made user data that is not UTF-8", name)
			case limit > 0 && len(data) > limit:
				return "", Invalid(string(FieldBootstrap), "%q made %d bytes of user data, and the limit is %d", name, len(data), limit)
			}
			return data, nil
		}
	}
	return checked
}

// FindBootstrap is for drivers of node groups. It returns the function of that
// name, nil for no name, or an error that says that the client lacks it.
func FindBootstrap(all map[string]Bootstrap, name string) (Bootstrap, error) {
	if name != "" && all[name] == nil {
		return nil, Invalid(string(FieldBootstrap), "this client has no function %q in Options.Bootstrap, so it creates no machine", name)
	}
	return all[name], nil
}

// Create is for drivers of node groups. It returns the instance driver's step
// for a goal that creates a machine from the template. Unless b is nil, the step with
// the create has one write, which makes the user data and then all that the driver names for it.
func (b Bootstrap) Create(ctx context.Context, driver InstanceDriver, goal InstanceGoal, template Template) (Step, error) {
	step, err := driver.Next(ctx, goal)
	if b == nil || err != nil || !step.hasWrites() {
		return step, err
	}
	var write Write
	for _, stage := range step.Writes {
		for _, w := range stage {
			write.Summary = w.Summary
			write.Commits = write.Commits || w.Commits
		}
	}
	if !write.Commits && step.Waiting != "" {
		return step, nil // It waits for what the create needs, and the user data would be stale by then.
	}
	write.Do = func(ctx context.Context) (Operation, error) {
		data, err := b(ctx, BootstrapRequest{NodeGroup: goal.Membership.NodeGroup, Name: goal.Name, Zone: goal.Spec.Zone, Template: *template.DeepCopy()})
		if err != nil {
			return nil, beforeCreate(err)
		}
		operation, err := createWith(ctx, driver, goal, data)
		if e := AsError(err); e != nil {
			e.Message = data.Redact(e.Message)
			return nil, e
		}
		return operation, nil
	}
	step.Writes = [][]Write{{write}}
	return step, nil
}

// createWith makes the writes that create a machine with that user data, one after another.
func createWith(ctx context.Context, driver InstanceDriver, goal InstanceGoal, data UserData) (Operation, error) {
	goal.Spec = new(*goal.Spec)
	goal.Spec.Template.UserData = data
	goal.PrivateUserData = true
	step, err := driver.Next(ctx, goal)
	if err != nil {
		return nil, beforeCreate(err)
	}
	if !step.hasWrites() {
		return nil, Errorf(ErrBusy, "it has changed since it was read")
	}
	for _, stage := range step.Writes {
		for _, w := range stage {
			operation, err := w.Do(ctx)
			if err != nil && !w.Commits {
				err = beforeCreate(err)
			}
			if err != nil || operation != nil {
				return operation, err
			}
		}
	}
	return nil, nil
}

// beforeCreate keeps a failure that came before the create from putting that in doubt.
func beforeCreate(err error) error {
	e := AsError(err)
	if e.Code == ErrUnavailable {
		e.Code = ErrBusy
	}
	return e
}
