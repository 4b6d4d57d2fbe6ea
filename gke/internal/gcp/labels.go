package gcp

import (
	"regexp"

	"github.com/muster/muster/provider"
)

// MaxLabels is how many labels Compute allows on one resource.
const MaxLabels = 64

// Compute's rules for labels.
var (
	LabelKeys   = provider.TextRule{MaxLength: 63, Pattern: regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)}
	LabelValues = provider.TextRule{MaxLength: 63, Pattern: regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)}
)
