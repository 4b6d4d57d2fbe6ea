package gke

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// The Kubernetes labels that hold a record, beside the marks. They are stored
// data, and never change.
const (
	reservedPrefix = "muster"
	labelBounds    = "muster-bounds"
	labelDeadline  = "muster-deadline"
	labelSize      = "muster-size"
	labelLeaving   = "muster-leaving"
)

// record is what a pool has no field for. It is kept in the pool's Kubernetes
// labels, which GKE changes without touching a node, whereas new resource labels
// need new machines.
type record struct {
	marks    provider.Marks
	bounds   *provider.Bounds
	deadline provider.Duration
	// size is the total to come back to while the zones are being changed.
	size *int
	// leaving holds the last parts of the names of zones about to be given up.
	leaving []string
}

func recordOf(config *container.NodeConfig) record {
	labels := config.Labels
	r := record{marks: driverkit.MarksOf(labels)}
	if r.marks.Owner == "" {
		// gcloud and the console replace all Kubernetes labels at once.
		r.marks = driverkit.MarksOf(config.ResourceLabels)
	}
	var bounds provider.Bounds
	if _, err := fmt.Sscanf(labels[labelBounds], "%d-%d", &bounds.Min, &bounds.Max); err == nil && bounds.Min <= bounds.Max {
		r.bounds = &bounds
	}
	if d, err := time.ParseDuration(labels[labelDeadline]); err == nil {
		r.deadline = provider.Duration(d)
	}
	if size, err := strconv.Atoi(labels[labelSize]); err == nil {
		r.size = &size
	}
	if leaving := labels[labelLeaving]; leaving != "" {
		r.leaving = strings.Split(leaving, ".")
	}
	return r
}

// addTo returns a copy of labels with the record in it.
func (r record) addTo(labels map[string]string) map[string]string {
	all := driverkit.MarkLabels(r.marks, provider.Membership{})
	maps.Copy(all, labels)
	if r.bounds != nil {
		all[labelBounds] = fmt.Sprintf("%d-%d", r.bounds.Min, r.bounds.Max)
	}
	if r.deadline != 0 {
		all[labelDeadline] = strings.Replace(r.deadline.String(), "µ", "u", 1)
	}
	if r.size != nil {
		all[labelSize] = strconv.Itoa(*r.size)
	}
	if len(r.leaving) > 0 {
		all[labelLeaving] = strings.Join(r.leaving, ".")
	}
	return all
}

func (r record) isLeaving(zone string) bool { return slices.Contains(r.leaving, zoneSuffix(zone)) }

func zoneSuffix(zone string) string { return zone[strings.LastIndex(zone, "-")+1:] }

// resourceLabels returns labels with the marks that make the pool's machines
// show as the owner's, and as members.
func resourceLabels(labels map[string]string, marks provider.Marks, pool string) map[string]string {
	all := driverkit.MarkLabels(marks, provider.Membership{NodeGroup: pool})
	maps.Copy(all, labels)
	return all
}
