package gce

import (
	"maps"
	"slices"

	"github.com/muster/muster/gke/internal/gcp"
)

// spelling is how a load balancer's spec refers to one of its endpoints.
type spelling int

const (
	byName spelling = iota
	byProviderID
	// asMember is an endpoint that only a node group in the spec brings in.
	asMember
)

// spellings give the spelling of each endpoint. A description has no room for
// a list of backends, so they are rules, and the endpoint groups are the list.
type spellings struct {
	// ProviderIDs makes byProviderID the rule.
	ProviderIDs bool `json:"providerIDs,omitempty"`
	// Members are the stems of the names that are asMember.
	Members []string `json:"members,omitempty"`
	// Named and Identified are the exceptions.
	Named      nameSet `json:"named,omitempty"`
	Identified nameSet `json:"identified,omitempty"`
}

// IsZero keeps spellings that say nothing out of the record.
func (s spellings) IsZero() bool {
	return !s.ProviderIDs && len(s.Members)+len(s.Named)+len(s.Identified) == 0
}

func (s spellings) of(name string) spelling {
	switch {
	case s.Named[name]:
		return byName
	case s.Identified[name]:
		return byProviderID
	case slices.Contains(s.Members, stemOrName(name)):
		return asMember
	case s.ProviderIDs:
		return byProviderID
	}
	return byName
}

func stemOrName(name string) string {
	if stem := gcp.Stem(name); stem != "" {
		return stem
	}
	return name
}

// spell returns short rules that give each name its spelling.
func spell(names map[string]spelling) spellings {
	var counts [asMember + 1]int
	stems := map[string]bool{}
	for name, how := range names {
		counts[how]++
		if how == asMember {
			stems[stemOrName(name)] = true
		}
	}
	rules := spellings{ProviderIDs: counts[byProviderID] > counts[byName], Members: slices.Sorted(maps.Keys(stems))}
	s := rules
	s.Named = nameSet{}
	s.Identified = nameSet{}
	for name, how := range names {
		switch {
		case rules.of(name) == how:
		case how == byName:
			s.Named[name] = true
		default:
			s.Identified[name] = true
		}
	}
	return s
}
