package gce

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Everything in this file is stored in the cloud, so its output never changes.

const (
	// A description is written in the oldest format that can hold it. The second
	// is for a group with data disks, and a load balancer with a warm-up.
	firstFormat  = 1
	secondFormat = 2
	newestFormat = secondFormat
	// maxDescription is Compute's limit, in bytes.
	maxDescription = 2048
	maxName        = 63
	// maxGroupName leaves room in a member's name for the zone's digits and Compute's suffix.
	maxGroupName = maxName - len("-0000-xxxx")
	tagPrefix    = "muster-"
)

// mark begins the JSON in the description of each part. Most of Compute's
// resources have no labels, and the rest take them only in a second request.
// Later formats keep these fields, so that any version can tell whose a part is.
type mark struct {
	Format int `json:"muster"`
	provider.Marks
	// NodeGroup or LoadBalancer is what the part belongs to.
	NodeGroup    string `json:"nodeGroup,omitempty"`
	LoadBalancer string `json:"loadBalancer,omitempty"`
}

// markOf reads a description. It gives the zero mark for anyone else's text.
func markOf(description string) (m mark) {
	if json.Unmarshal([]byte(description), &m) != nil || m.Format < 1 {
		return mark{}
	}
	return m
}

// decode reads the rest of a description that has a mark.
func decode[T any](r gcp.Resource, description string) (stored T, err error) {
	if m := markOf(description); m.Format > newestFormat {
		return stored, errNewerFormat(m)
	}
	if err := json.Unmarshal([]byte(description), &stored); err != nil {
		return stored, errDamaged(r, err)
	}
	return stored, nil
}

func encode[T any](stored T) string {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(stored) // Our own types always encode.
	return strings.TrimSuffix(b.String(), "\n")
}

// digest returns n hexadecimal digits that depend on all the parts.
func digest(n int, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])[:n]
}

// stem begins the names of a resource's lesser parts, and leaves 17 characters
// for the rest. No two owners or regions share one.
func (p *Provider) stem(kind provider.Kind, owner, name string) string {
	return name[:min(len(name), 37)] + "-" + digest(8, string(kind), owner, p.region, name)
}

// baseInstanceName differs between zones, because Nodes must have distinct names.
func baseInstanceName(group, zone string) string { return group + "-" + digest(4, group, zone) }

// networkTag is on the members of one group or, with no group, on all the owner's lone instances.
func (p *Provider) networkTag(owner, group string) string {
	if group == "" {
		return tagPrefix + owner
	}
	return tagPrefix + p.stem(provider.KindNodeGroup, owner, group)
}

// nameSet is a set of instance names. In JSON, names are filed under their
// stems, so that a member of a group takes five bytes: {"web-3f9a-":"b2kq x7k2"}.
type nameSet map[string]bool

func (s nameSet) MarshalJSON() ([]byte, error) {
	byStem := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		cut := strings.LastIndex(name, "-") + 1
		byStem[name[:cut]] = strings.TrimPrefix(byStem[name[:cut]]+" "+name[cut:], " ")
	}
	return json.Marshal(byStem)
}

func (s *nameSet) UnmarshalJSON(data []byte) error {
	var byStem map[string]string
	if err := json.Unmarshal(data, &byStem); err != nil {
		return err
	}
	*s = nameSet{}
	for stem, ends := range byStem {
		for end := range strings.FieldsSeq(ends) {
			(*s)[stem+end] = true
		}
	}
	return nil
}
