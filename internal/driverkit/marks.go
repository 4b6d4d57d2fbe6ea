package driverkit

import (
	"maps"

	"github.com/muster/muster/provider"
)

// The labels that hold the marks, on a cloud with labels. They are stored data, and never change.
const (
	LabelOwner    = "muster-owner"
	LabelSet      = "muster-set"
	LabelGroup    = "muster-group"
	LabelTemplate = "muster-template"
)

// MarkLabels returns a new map with the labels for those marks that are set.
func MarkLabels(marks provider.Marks, membership provider.Membership) map[string]string {
	labels := map[string]string{
		LabelOwner: marks.Owner, LabelSet: marks.Set, LabelGroup: membership.NodeGroup, LabelTemplate: membership.TemplateHash,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

// MarksOf reads the marks in a resource's labels.
func MarksOf(labels map[string]string) provider.Marks {
	return provider.Marks{Owner: labels[LabelOwner], Set: labels[LabelSet]}
}

// MembershipOf reads the membership in an instance's labels.
func MembershipOf(labels map[string]string) provider.Membership {
	return provider.Membership{NodeGroup: labels[LabelGroup], TemplateHash: labels[LabelTemplate]}
}

// IsMark reports whether a label holds a mark.
func IsMark(key string) bool {
	return key == LabelOwner || key == LabelSet || key == LabelGroup || key == LabelTemplate
}
