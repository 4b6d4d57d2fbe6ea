package gcp

import (
	"regexp"

	"github.com/muster/muster/provider"
)

// MaxLabels is how many labels Compute allows on one resource.
const MaxLabels = 64

// Compute's rules for labels.
var (
	LabelKeys = provider.TextRule{
		MaxLength: 63, Pattern: regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`),
		Form: "lower-case letters, digits, hyphens and underscores, and begin with a letter",
	}
	LabelValues = provider.TextRule{
		MaxLength: 63, Pattern: regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`),
		Form: "lower-case letters, digits, hyphens and underscores",
	}
)

// NameForm says in words what [NamePattern] allows.
const NameForm = "lower-case letters, digits and inner hyphens, and begin with a letter"
