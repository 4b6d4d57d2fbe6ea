package groups

import (
	"context"
	"time"
)

// Store keeps the records of node groups. To a store a record is opaque data,
// which may hold user data. It classifies its errors as drivers do. The interface
// never gains a method.
type Store interface {
	// List returns the matching records, or an error: never part of the list.
	// Twins, which a repeated Create can leave, come oldest first, and in the
	// same order for every caller.
	//
	// A record that cannot be unpacked must not hide the others. List returns it
	// among them with its Err set, and returns that error too.
	List(context.Context, Query) ([]Record, error)
	// Put creates a record that has no ID, and otherwise replaces its Data and
	// UserData if its Revision is still current. It returns the record as
	// stored. A stale revision, or a name that is taken, is [provider.ErrConflict].
	Put(context.Context, Record) (Record, error)
	// Delete removes the record with that ID. One that has gone is no error.
	Delete(context.Context, Record) error
}

// Query selects records. Owners' names are apart: two may each have a group "web".
type Query struct {
	// Owner is empty to select everyone's.
	Owner string
	// Name is empty to select all the owner's groups.
	Name string
}

// Record is one group's stored state.
type Record struct {
	Owner, Name string
	// ID, Revision and CreatedAt are set by the store. Revision changes with every Put.
	ID, Revision string
	CreatedAt    time.Time
	// Data is JSON in UTF-8: about 100 bytes for each member and each of those
	// lately removed, so up to about 1 MiB, which compresses to a quarter.
	Data []byte
	// UserData is kept apart from Data because it is large and rarely changes.
	UserData []byte
	// Err is why List could not unpack the record: [provider.ErrUnsupported] for a newer
	// layout, and [provider.ErrFailed] for damage. Owner, Name and ID are set all the same.
	Err error
}
