package provider

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/internal/readlag"
)

// rememberInstancesFor is how long a client remembers an instance that it has not seen.
const rememberInstancesFor = 24 * time.Hour

// knownInstances is what a client knows of lone instances, by name, beyond what
// lists show. A group keeps the same in its record.
type knownInstances struct {
	lag readlag.Window
	// repeatable is true if sending a create twice makes one instance.
	repeatable bool
	byName     *expiring.Map[string, knownInstance]
}

type knownInstance struct {
	// providerID is that of the instance that was last created or seen.
	providerID string
	// sentAt is when the client last sent a create. unanswered counts those in a row that gave no ID.
	sentAt     time.Time
	unanswered int
	// token is the one that the last create was sent with.
	token string
	// accepted is true if the last create succeeded, with an ID or without.
	accepted bool
	// gone is true once the instance is being deleted, or the cloud has said by ID that it has been.
	gone bool
	// salt makes the next idempotency token differ from those that are spent.
	salt string
}

func newKnownInstances(traits InstanceTraits, support *Support) knownInstances {
	return knownInstances{
		lag:        readlag.Window(traits.ReadLag),
		repeatable: traits.IdempotentCreates || (support != nil && support.UniqueNames),
		byName:     expiring.New[string, knownInstance](rememberInstancesFor),
	}
}

// saw notes an instance that a read by name has shown.
func (k knownInstances) saw(in *Instance) {
	if in.Status.State == StateDeleting {
		k.noteGone(in)
		return
	}
	k.byName.Update(in.Spec.Name, func(known *knownInstance) {
		known.providerID = in.Status.ProviderID
		known.unanswered = 0
		known.gone = false
	})
}

// noteGone notes that an instance has gone or is going, unless the name is another's by now.
func (k knownInstances) noteGone(in *Instance) {
	k.byName.Update(in.Spec.Name, func(known *knownInstance) {
		another := known.providerID != "" && known.providerID != in.Status.ProviderID
		if !another && !known.gone {
			*known = knownInstance{gone: true, salt: rand.Text()}
		}
	})
}

func (k knownInstances) isGone(name string) bool {
	known, _ := k.byName.Get(name)
	return known.gone
}

// awaited reports that the client has just created the instance, so that its absence from a list means nothing.
func (k knownInstances) awaited(name string) bool {
	known, _ := k.byName.Get(name)
	return known.providerID != "" && k.lag.Young(known.sentAt)
}

// awaitedID is like awaited, for a provider ID.
func (k knownInstances) awaitedID(providerID string) bool {
	return slices.ContainsFunc(k.byName.Values(), func(known knownInstance) bool {
		return known.providerID == providerID && k.lag.Young(known.sentAt)
	})
}

// inDoubt reports that a create which gave no ID may yet show.
func (k knownInstances) inDoubt(name string) bool {
	known, _ := k.byName.Get(name)
	return k.lag.InDoubt(known.sentAt, known.unanswered, known.accepted)
}

// mayCreate reports that a create cannot make a second instance of that name.
func (k knownInstances) mayCreate(goal instanceGoal) bool {
	known, _ := k.byName.Get(goal.Name)
	// With a new spec or new user data, a second create would be no repeat of the first.
	same := goal.Token == known.token && goal.bootstrap == ""
	return !k.inDoubt(goal.Name) || (k.repeatable && !known.accepted && same)
}

// confirmAbsence asks by ID for an instance that a list lacks, since a list can be
// silently partial. It returns nil if the instance has gone, or was never known.
func (n *InstanceClient) confirmAbsence(ctx context.Context, name string) (*Instance, error) {
	known, _ := n.known.byName.Get(name)
	if known.providerID == "" {
		return nil, nil
	}
	found, err := n.driver.Get(ctx, GetRequest{ProviderID: known.providerID})
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return nil, err
	case err == nil && found.Spec.Name == name:
		return found, nil
	case !n.known.awaited(name):
		n.known.noteGone(&Instance{Spec: InstanceSpec{Name: name}, Status: InstanceStatus{ProviderID: known.providerID}})
	}
	return nil, nil
}

// create asks the driver for the step that creates an instance, and has it note how the request ends.
func (n *InstanceClient) create(ctx context.Context, goal instanceGoal) (Step, error) {
	k := n.known
	known, _ := k.byName.Get(goal.Name)
	// Every process derives the same token at first, so that the cloud can tell their requests for one.
	goal.Token = digest([]string{goal.Owner, goal.Name, digest(goal.Spec), known.salt})
	if !k.mayCreate(goal) {
		return Step{Waiting: cloudToShow(goal.Name)}, nil
	}
	var providerID string
	goal.Created = func(id string) { providerID = id }

	bootstrap, err := FindBootstrap(n.client.options.Bootstrap, goal.bootstrap)
	if err != nil {
		return Step{}, err
	}
	step, err := bootstrap.Create(ctx, n.driver, goal.InstanceGoal, goal.Spec.Template)
	step.afterCommits(func(ctx context.Context, operation Operation, err error) Operation {
		k.sent(goal.InstanceGoal, providerID, AsError(err), ctx.Err() != nil)
		return operation.onFailure(func(e *Error) { k.sent(goal.InstanceGoal, "", e.as(ErrFailed), false) })
	})
	return step, err
}

// sent notes how a create ended.
func (k knownInstances) sent(goal InstanceGoal, providerID string, e *Error, interrupted bool) {
	k.byName.Update(goal.Name, func(known *knownInstance) {
		switch {
		case e == nil || e.Code == ErrUnavailable || interrupted:
			known.providerID = providerID
			known.sentAt = time.Now()
			known.token = goal.Token
			known.accepted = e == nil
			known.gone = false
			if providerID == "" {
				known.unanswered++
			}
		case !e.Code.temporary():
			// Nothing was made, and the cloud may have spent the token.
			*known = knownInstance{salt: rand.Text()}
		}
	})
}

// afterCommits has f hear the result of each write that has Commits set. f returns the operation to follow.
func (s Step) afterCommits(f func(context.Context, Operation, error) Operation) {
	for _, stage := range s.Writes {
		for i, write := range stage {
			if !write.Commits {
				continue
			}
			stage[i].Do = func(ctx context.Context) (Operation, error) {
				operation, err := write.Do(ctx)
				return f(ctx, operation, err), err
			}
		}
	}
}

// onFailure returns an operation that also tells f if it fails. It is nil for nil.
func (poll Operation) onFailure(f func(*Error)) Operation {
	if poll == nil {
		return nil
	}
	return func(ctx context.Context) (OperationStatus, error) {
		status, err := poll(ctx)
		if e := AsError(status.Err); err == nil && status.Done && e != nil {
			f(e)
		}
		return status, err
	}
}
