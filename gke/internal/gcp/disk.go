package gcp

import (
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// Compute's catalog does not say which disks a machine type takes, so these
// come from its manual. A family that is in neither list is left to Google.
var (
	hyperdiskOnlyFamilies  = []string{"a4", "a4x", "c4", "c4a", "c4d", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4"}
	persistentDiskFamilies = []string{"a2", "c2", "c2d", "e2", "g2", "n1", "n2", "n2d", "t2a", "t2d"}
)

func inFamilies(machineType string, families []string) bool {
	family, _, _ := strings.Cut(machineType, "-")
	return slices.Contains(families, family)
}

func needsHyperdisk(machineType, diskType string) bool {
	return strings.HasPrefix(diskType, "pd-") && inFamilies(machineType, hyperdiskOnlyFamilies)
}

// CheckDiskType refuses a Persistent Disk for a machine type that takes only
// Hyperdisks. Google would accept the group, and then fail each of its machines.
func CheckDiskType(field, machineType, diskType string) error {
	if needsHyperdisk(machineType, diskType) {
		return provider.Invalid(field, "%s takes only Hyperdisks, such as hyperdisk-balanced, and not %s", machineType, diskType)
	}
	return nil
}

// BootDiskTypeFor returns the current type of a boot disk if the machine type
// can boot from it, and otherwise the balanced type that it can boot from.
func BootDiskTypeFor(machineType, current string) string {
	switch {
	case needsHyperdisk(machineType, current):
		return "hyperdisk-balanced"
	case strings.HasPrefix(current, "hyperdisk-") && inFamilies(machineType, persistentDiskFamilies):
		return "pd-balanced"
	}
	return current
}
