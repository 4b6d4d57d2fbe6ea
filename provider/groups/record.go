package groups

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/readlag"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

const (
	// latestFormat is the highest version of the record's JSON. It must rise with any field
	// that an older release would misread or could not do without, a new field of
	// the spec included. Bookkeeping that it can drop without harm raises nothing.
	latestFormat = 2
	// keepGone is how long a member that has gone is remembered. At most MaxSize are.
	keepGone = 24 * time.Hour
)

// record is a group's stored state. testdata/record-v1.json is an example.
type record struct {
	Format int    `json:"format"`
	Set    string `json:"set,omitempty"`
	// Spec has no size. Its user data is stored apart.
	Spec  provider.NodeGroupSpec `json:"spec"`
	Sizes roster.Sizes           `json:"sizes"`
	// Deleting flags every member for removal.
	Deleting bool `json:"deleting,omitempty"`
	// Members are oldest first.
	Members []entry `json:"members,omitempty"`
	// Failures are those that members refer to. Thousands can share one.
	Failures []failure `json:"failures,omitempty"`
	// Attempts counts the rounds of failures in a row. The next begins no sooner than RetryAt.
	Attempts int       `json:"attempts,omitempty"`
	RetryAt  time.Time `json:"retryAt,omitzero"`
	// Gone lets a repeated removal resolve, and marks a machine that is created late.
	Gone []tombstone `json:"gone,omitempty"`

	// The rest is bookkeeping, which release 1 drops. testdata/record-v1-bookkeeping.json is an example.

	// Lost are the members whose machines vanished. One that comes back is taken back in.
	Lost []tombstone `json:"lost,omitempty"`
	// Vanished counts the rounds in a row in which machines were lost soon after their creation.
	Vanished int `json:"vanished,omitempty"`
	// Location is where the machines are. In a record of release 1 it is unset until one has been seen.
	Location location `json:"location,omitzero"`
	Claim    claim    `json:"claim,omitzero"`
	// Serial rises with each write, so that a stale read shows.
	Serial int `json:"serial,omitempty"`

	// The rest is of format 2. testdata/record-v2.json is an example.

	// Rests are where the cloud has had no room, for a group with a fallback.
	Rests []rest `json:"rests,omitempty"`
}

type location struct {
	Project string `json:"project,omitempty"`
	Region  string `json:"region,omitempty"`
}

// conflictsWith reports that the two differ in something that both know.
func (l location) conflictsWith(other location) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(l.Project, other.Project) || differ(l.Region, other.Region)
}

func (l location) String() string {
	if l.Region == "" {
		return fmt.Sprintf("project %q", l.Project)
	}
	return fmt.Sprintf("project %q, region %q", l.Project, l.Region)
}

// entry is one member. Its name is its ID.
type entry struct {
	Name string `json:"name"`
	// Zone is a key of the record's Sizes, unless that zone is being given up.
	Zone       string `json:"zone,omitempty"`
	ProviderID string `json:"id,omitempty"`
	// Leaving flags the member for removal, and Replace asks for that once a successor is ready.
	Leaving bool `json:"leaving,omitempty"`
	Replace bool `json:"replace,omitempty"`
	// Discard flags for removal a machine that never ran. The member stays, to try again.
	Discard bool `json:"discard,omitempty"`
	// Failure counts from 1 in the record's Failures.
	Failure int `json:"failure,omitempty"`

	// The rest is bookkeeping.

	// KeepsPlace is true if the member is leaving, and the size was not lowered for it.
	KeepsPlace bool    `json:"keepsPlace,omitempty"`
	Attempt    attempt `json:"attempt,omitzero"`

	// The rest is of format 2.

	// Choice is the template hash of the choice that a fallback has given the member.
	Choice string `json:"choice,omitempty"`
	// IsScout is true while others wait to hear whether that choice can be had.
	IsScout bool `json:"scouts,omitempty"`
	// Pinned keeps the member in its zone, whose size a caller has set.
	Pinned bool `json:"pinned,omitempty"`
	// Returning marks a member that gives way to a better choice, and ReturnSuccessor the one that tries for it.
	Returning       bool `json:"returning,omitempty"`
	ReturnSuccessor bool `json:"succeeds,omitempty"`
	// UnhealthySince is set in a group with Repair. FailsHook is true if the machine runs, and the Healthy hook has failed it.
	UnhealthySince instant `json:"unhealthySince,omitempty"`
	FailsHook      bool    `json:"failsHook,omitempty"`
	// RepairSuccessor is true for a member that a repair has added, until it is healthy.
	RepairSuccessor bool `json:"mends,omitempty"`
}

// failure is why a member did not get a machine.
type failure struct {
	Code    provider.Code `json:"code"`
	Field   string        `json:"field,omitempty"`
	Message string        `json:"message,omitempty"`
}

// tombstone is a member that has gone or, with no name, a machine that was discarded.
type tombstone struct {
	Name       string `json:"name,omitempty"`
	ProviderID string `json:"id,omitempty"`
	// At is in seconds since 1970.
	At int64 `json:"at"`
}

func newTombstone(name, providerID string) tombstone {
	return tombstone{Name: name, ProviderID: providerID, At: time.Now().Unix()}
}

func decode(stored Record) (*record, error) {
	if stored.Err != nil {
		return nil, stored.Err
	}
	damaged := func(why string) error {
		return provider.Errorf(provider.ErrFailed, "record %s of node group %q is damaged: %s", stored.ID, stored.Name, why)
	}
	var header struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(stored.Data, &header) != nil || header.Format < 1 {
		return nil, damaged("it is not JSON with a format")
	}
	if header.Format > latestFormat {
		return nil, provider.Errorf(provider.ErrUnsupported,
			"record %s of node group %q has format %d, and this release reads up to %d", stored.ID, stored.Name, header.Format, latestFormat)
	}
	r := &record{}
	if err := json.Unmarshal(stored.Data, r); err != nil {
		return nil, damaged(err.Error())
	}
	if why := r.fault(); why != "" {
		return nil, damaged(why)
	}
	r.Spec.Name = stored.Name
	r.Spec.Size = nil
	r.Spec.Template.UserData = provider.UserData(stored.UserData)
	return r, nil
}

// fault says why a record cannot be acted on, if it cannot.
func (r *record) fault() string {
	if len(r.Sizes) == 0 {
		return "it has no sizes"
	}
	for _, size := range r.Sizes {
		// Members that were taken back in can take a group above MaxSize.
		if size < 0 || size > 2*MaxSize {
			return "a size is out of range"
		}
	}
	names := make(map[string]bool, len(r.Members))
	for _, e := range r.Members {
		if e.Name == "" || names[e.Name] {
			return "a member's name is empty or repeated"
		}
		if e.Failure < 0 || e.Failure > len(r.Failures) {
			return "a member's failure is missing"
		}
		names[e.Name] = true
	}
	return ""
}

// encode returns stored with r as its content.
func (r record) encode(stored Record) (Record, error) {
	stored.UserData = []byte(r.Spec.Template.UserData)
	r.Format = formatFor(r.Spec)
	r.Spec.Template.UserData = ""
	var err error
	stored.Data, err = json.Marshal(r)
	return stored, err
}

// formatFor returns the oldest format that holds a spec, so that release 1 can still read the groups that it understands.
func formatFor(spec provider.NodeGroupSpec) int {
	needsFormat2 := spec.Bootstrap != "" || spec.Fallback != nil || spec.Repair != nil || len(spec.Template.Disks) > 0
	if needsFormat2 {
		return 2
	}
	return 1
}

// withoutMembers returns a copy with no members or failures. Its sizes and rests can be
// changed, and its tombstones added to. The spec is shared, and is only ever replaced.
func (r record) withoutMembers() *record {
	r.Members = nil
	r.Failures = nil
	r.Sizes = maps.Clone(r.Sizes)
	r.Rests = slices.Clone(r.Rests)
	r.Gone = slices.Clip(r.Gone)
	r.Lost = slices.Clip(r.Lost)
	return &r
}

// header encodes all but the lists and the serial, for comparing. JSON knows that an empty map and none are the same.
func (r record) header() Record {
	r.Members = nil
	r.Failures = nil
	r.Gone = nil
	r.Lost = nil
	r.Serial = 0
	stored, _ := r.encode(Record{})
	return stored
}

// forgetOld drops what has served its time. That is never the only reason for a write.
func (r *record) forgetOld(lag readlag.Window) {
	r.Gone = recent(r.Gone)
	r.Lost = recent(r.Lost)
	if !r.Claim.live() && !r.Claim.mayHaveUnseenCreates(lag) {
		r.Claim = claim{}
	}
	for i := range r.Members {
		if e := &r.Members[i]; e.ProviderID != "" && !lag.Young(e.Attempt.At.time()) {
			e.Attempt.At = 0
		}
	}
}

// fromFastClock reports that the record has a time which has to be corrected.
func (r *record) fromFastClock() bool {
	return r.Claim.At.ahead() || slices.ContainsFunc(r.Members, func(e entry) bool { return e.Attempt.At.ahead() })
}

func recent(tombstones []tombstone) []tombstone {
	horizon := time.Now().Add(-keepGone).Unix()
	expired := func(t tombstone) bool { return t.At < horizon }
	if slices.ContainsFunc(tombstones, expired) {
		tombstones = slices.DeleteFunc(slices.Clone(tombstones), expired)
	}
	return tombstones[max(len(tombstones)-MaxSize, 0):]
}

// templateHashes returns the hash of each of the spec's choices. A machine that bears any of them is up to date.
func (r *record) templateHashes() []string {
	var hashes []string
	for _, choice := range r.Spec.Choices() {
		hashes = append(hashes, roster.TemplateHash(choice, r.Spec.Extensions))
	}
	return hashes
}

// cloudChoosesZones reports that the group names no zones.
func (r *record) cloudChoosesZones() bool {
	_, anywhere := r.Sizes[""]
	return anywhere
}
