package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// warn adds warnings to a plan, which may be nil.
func (p *Plan[R]) warn(warnings []string) {
	if p != nil {
		p.Warnings = append(warnings, p.Warnings...)
	}
}

// extensionWarnings names the entries that were probably meant for this provider. Others are for other clouds.
func (c *Client) extensionWarnings(e Extensions) (warnings []string) {
	own := c.capabilities.Name
	for _, key := range slices.Sorted(maps.Keys(e)) {
		// In a spec for several clouds, a similar name beside the provider's own is another's.
		if key != own && e[own] == nil && looksLike(strings.ToLower(key), own) {
			warnings = append(warnings, fmt.Sprintf("extensions.%s has no effect on %s, which reads extensions.%s", shorten(key), own, own))
		}
	}
	return warnings
}

// looksLike reports that one slip of the fingers, or two in a long word, turns typed into meant.
func looksLike(typed, meant string) bool {
	const longWord = 6
	slips := 1
	if len(meant) >= longWord {
		slips = 2
	}
	return withinSlips(typed, meant, slips)
}

// withinSlips counts a letter that is added, dropped or changed, and two that are swapped, as one slip each.
func withinSlips(a, b string, slips int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a = a[1:]
		b = b[1:]
	}
	if a == "" || b == "" {
		return len(a)+len(b) <= slips
	}
	if slips == 0 {
		return false
	}
	swapped := min(len(a), len(b)) > 1 && a[0] == b[1] && a[1] == b[0]
	if swapped && withinSlips(a[2:], b[2:], slips-1) {
		return true
	}
	return withinSlips(a[1:], b, slips-1) || withinSlips(a, b[1:], slips-1) || withinSlips(a[1:], b[1:], slips-1)
}

// groupWarnings names what a valid spec asks for in vain.
func (c *Client) groupWarnings(spec NodeGroupSpec) []string {
	warnings := c.extensionWarnings(spec.Extensions)
	add := func(when bool, warning string) {
		if when {
			warnings = append(warnings, warning)
		}
	}
	describesNodes := len(spec.Template.NodeLabels)+len(spec.Template.Taints) > 0
	add(describesNodes && spec.Bootstrap == "" && !c.capabilities.NativeRollouts,
		"template.nodeLabels and template.taints reach no Node unless a bootstrap function or the user data registers them")
	f := spec.Fallback
	if f == nil {
		return warnings
	}
	add(f.OtherZones && len(spec.Zones) == 1, "fallback.otherZones has no effect on a group with one zone")
	add(f.ReturnAfter > 0 && len(f.Alternatives) == 0, "fallback.returnAfter has no effect without fallback.alternatives")
	var seen []string
	for i, choice := range spec.Choices() {
		add(slices.Contains(seen, digest(choice)), fmt.Sprintf("fallback.alternatives[%d] has no effect: it is the same as an earlier choice", i-1))
		seen = append(seen, digest(choice))
	}
	return warnings
}

// balancerWarnings names what a valid spec asks for in vain.
func (c *Client) balancerWarnings(spec LoadBalancerSpec) []string {
	warnings := c.extensionWarnings(spec.Extensions)
	if b := spec.Backends; spec.Drain > 0 && b != nil && len(b.Instances) > 0 {
		warnings = append(warnings, "drain delays the deletion of node groups' members only, and not of backends.instances")
	}
	return warnings
}

// checkArchitectures refuses a group whose choices have machine types of several architectures.
func (c *Client) checkArchitectures(ctx context.Context, spec NodeGroupSpec) error {
	var (
		first *MachineType
		seen  = map[string]bool{}
	)
	for i, choice := range spec.Choices() {
		if seen[choice.MachineType] {
			continue
		}
		seen[choice.MachineType] = true
		t, err := c.provider.MachineType(ctx, MachineTypeRequest{Name: choice.MachineType})
		switch {
		case errors.Is(err, ErrNotFound):
			// The driver says so, with the field.
		case err != nil:
			return err
		case t.Architecture == "":
		case first == nil:
			first = t
		case t.Architecture != first.Architecture:
			return Invalid(fmt.Sprintf("fallback.alternatives[%d].machineType", i-1),
				"%q is %s and %q is %s, and a group's members must have one architecture", t.Name, t.Architecture, first.Name, first.Architecture)
		}
	}
	return nil
}
