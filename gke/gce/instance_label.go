package gce

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// An instance remembers which labels came from Label, and so are no concern of
// its spec, in further labels: "muster-added-0" and on hold digests of their
// keys. One setLabels then writes both, and no crash can part them.
const (
	addedPrefix   = "muster-added-"
	addedDigits   = 6
	addedPerLabel = 10
	// reservedLabels is room for the marks, and for withAddedKeys 20 added labels.
	reservedLabels = 6
)

func isReservedLabel(key string) bool { return strings.HasPrefix(key, "muster") }

// addedKeys returns those of the labels that came from Label.
func addedKeys(labels map[string]string) map[string]bool {
	var digests []string
	for key, value := range labels {
		for ; strings.HasPrefix(key, addedPrefix) && len(value) >= addedDigits; value = value[addedDigits:] {
			digests = append(digests, value[:addedDigits])
		}
	}
	added := map[string]bool{}
	for key := range labels {
		if len(digests) > 0 && slices.Contains(digests, digest(addedDigits, key)) {
			added[key] = true
		}
	}
	return added
}

// withAddedKeys returns the labels with a fresh note of those that came from Label.
func withAddedKeys(labels map[string]string, added map[string]bool) map[string]string {
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, addedPrefix) })
	for i, key := range slices.Sorted(maps.Keys(added)) {
		labels[addedPrefix+strconv.Itoa(i/addedPerLabel)] += digest(addedDigits, key)
	}
	return labels
}

func labelsWithout(labels map[string]string, drop func(key string) bool) map[string]string {
	var kept map[string]string
	for key, value := range labels {
		if drop(key) {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}

// specLabels returns the labels that a spec manages: those that are removed if the spec lacks them.
func specLabels(labels map[string]string) map[string]string {
	added := addedKeys(labels)
	return labelsWithout(labels, func(key string) bool { return isReservedLabel(key) || strings.HasPrefix(key, "goog-") || added[key] })
}

// withSpecLabels returns an instance's labels once a spec has been applied.
// The marks are set only if it has no owner.
func withSpecLabels(current, spec map[string]string, marks provider.Marks) map[string]string {
	added := addedKeys(current)
	old := specLabels(current)
	labels := map[string]string{}
	for key, value := range current {
		if _, ok := old[key]; !ok {
			labels[key] = value
		}
	}
	for key, value := range spec {
		labels[key] = value
		delete(added, key)
	}
	if current[driverkit.LabelOwner] == "" {
		maps.Copy(labels, driverkit.MarkLabels(marks, provider.Membership{}))
	}
	return withAddedKeys(labels, added)
}

// withAddedLabels returns an instance's labels after Label. An instance that
// has no owner has no spec either, and gets the labels alone.
func withAddedLabels(current, more map[string]string) map[string]string {
	added := addedKeys(current)
	labels := map[string]string{}
	maps.Copy(labels, current)
	for key, value := range more {
		if _, ok := current[key]; !ok && current[driverkit.LabelOwner] != "" {
			added[key] = true
		}
		labels[key] = value
	}
	return withAddedKeys(labels, added)
}
