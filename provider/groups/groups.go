// Package groups builds node groups for a cloud that has only single instances.
//
// A group is a record in a [Store]: its spec, its size in each zone, and its
// members. Every change writes the record first and then makes the instances
// match, so a resize is durable after one write, and a member with no instance
// is unborn.
//
// An instance is deleted only if the record flags it for removal, or if it is a
// twin. One that bears the group's mark but is not in the record is taken back in.
// So at worst a lost update or a lost record changes the size. It never costs a live machine.
//
// The files follow one pass. read.go, refresh.go and view.go match the record with
// the instances. next.go is where a goal comes in: it has draft.go decide what the
// record should become, and step.go and save.go turn that into writes. attempt.go is
// the life of one create, fallback.go says what it asks for, and repair.go replaces
// the members that stay unhealthy.
package groups

import (
	"crypto/rand"
	"time"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/internal/readlag"
	"github.com/muster/muster/provider"
)

// MaxSize is the most members that a group can have.
const MaxSize = 5000

// Config holds what node groups are made of. Instances and Store are required.
type Config struct {
	// Instances must store each instance's [provider.Membership], and list by it.
	Instances provider.InstanceDriver
	Store     Store
	// ConfirmClaims is for a store that can accept two overlapping writes of one record. A process
	// then reads the record back before it creates machines, to see that its write was the last.
	ConfirmClaims bool
}

// New returns a driver of node groups. It is also a [provider.OrphanFinder].
func New(config Config) provider.NodeGroupDriver {
	traits := provider.TraitsOf(config.Instances)
	return &driver{
		instances: config.Instances, store: config.Store, confirmClaims: config.ConfirmClaims,
		traits: traits, lag: readlag.Window(traits.ReadLag), id: rand.Text()[:12],
		outcomes: expiring.New[memberKey, outcome](keepOutcomes),
		departed: expiring.New[string, struct{}](keepDeparted),
		written:  expiring.New[groupKey, recordVersion](staleRecordsFor),
	}
}

// Support returns what groups offer, given what their instances do. A member's
// name is the group's with 6 characters added, so names are that much shorter.
func Support(instances *provider.Support) *provider.Support {
	s := &provider.Support{Names: instances.Names, Fields: []provider.Field{
		provider.FieldBounds, provider.FieldMaxSurge, provider.FieldMaxUnavailable, provider.FieldManualRollout,
		provider.FieldProgressDeadline, provider.FieldNodeLabels, provider.FieldTaints, provider.FieldFallback, provider.FieldRepair,
	}}
	if s.Names.MaxLength > 0 {
		s.Names.MaxLength -= 1 + suffixLength
	}
	for _, f := range instances.Fields {
		if f == provider.FieldZone {
			f = provider.FieldZones
		}
		if !s.Has(f) {
			s.Fields = append(s.Fields, f)
		}
	}
	return s
}

type driver struct {
	instances     provider.InstanceDriver
	store         Store
	confirmClaims bool
	traits        provider.InstanceTraits
	lag           readlag.Window
	// id names this process in the claims that it makes.
	id string

	// outcomes holds how this process's creates ended, until a record has that.
	outcomes *expiring.Map[memberKey, outcome]
	// departed holds the provider IDs of the machines that this process has deleted,
	// or seen going. That a list lacks one needs no request to confirm it.
	departed *expiring.Map[string, struct{}]
	// written holds the version of each record that this process has just written.
	written *expiring.Map[groupKey, recordVersion]
}

const (
	keepOutcomes = time.Hour
	keepDeparted = 10 * time.Minute
)

// groupKey identifies a group among everyone's.
type groupKey struct{ owner, name string }

type memberKey struct {
	groupKey
	member string
}

// Rewire returns a new driver on an edited configuration. The conformance suite
// finds it by its name, to put wrong reads under any provider's groups.
func (d *driver) Rewire(edit func(Config) Config) provider.NodeGroupDriver {
	return New(edit(Config{Instances: d.instances, Store: d.store, ConfirmClaims: d.confirmClaims}))
}
