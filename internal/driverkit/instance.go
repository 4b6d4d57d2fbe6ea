package driverkit

import (
	"cmp"
	"slices"

	"github.com/muster/muster/provider"
)

// Overlay returns what an instance with the template have must become to meet
// want. A field that want leaves unset is not drift, so it keeps its value.
// Labels are the exception: one that want lacks is to be removed.
func Overlay(have, want provider.Template) provider.Template {
	t := want
	t.MachineType = cmp.Or(want.MachineType, have.MachineType)
	t.Image = cmp.Or(want.Image, have.Image)
	t.Network = cmp.Or(want.Network, have.Network)
	t.Subnet = cmp.Or(want.Subnet, have.Subnet)
	t.UserData = cmp.Or(want.UserData, have.UserData)
	t.DiskGB = cmp.Or(want.DiskGB, have.DiskGB)
	t.DiskType = cmp.Or(want.DiskType, have.DiskType)
	t.PublicIP = want.PublicIP || have.PublicIP
	t.Spot = want.Spot || have.Spot
	t.Reservation = cmp.Or(want.Reservation, have.Reservation)
	t.Placement = cmp.Or(want.Placement, have.Placement)
	if len(want.Disks) == 0 || slices.EqualFunc(have.Disks, want.Disks, diskMeets) {
		t.Disks = have.Disks
	}
	if len(want.Accelerators) == 0 {
		t.Accelerators = have.Accelerators
	}
	if len(want.AdditionalNetworks) == 0 || slices.EqualFunc(have.AdditionalNetworks, want.AdditionalNetworks, networkMeets) {
		t.AdditionalNetworks = have.AdditionalNetworks
	}
	return t
}

func networkMeets(have, want provider.NetworkAttachment) bool {
	return have.Network == want.Network && (want.Subnet == "" || have.Subnet == want.Subnet)
}

func diskMeets(have, want provider.Disk) bool {
	want.Type = cmp.Or(want.Type, have.Type)
	return have == want
}

// WaitStep returns the step for an instance that needs no write now. It waits
// while the instance is in motion. power is the state that the goal asks for,
// if any: the goal is accepted unless the instance is, or is heading, elsewhere.
// what names the instance, as in `server "web"`.
func WaitStep(in *provider.Instance, power provider.State, what string) provider.Step {
	var step provider.Step
	heading := in.Status.State
	switch heading {
	case provider.StatePending:
		heading = provider.StateRunning
		step.Waiting = what + " to start"
	case provider.StateStopping:
		heading = provider.StateStopped
		step.Waiting = what + " to stop"
	case provider.StateDeleting:
		step.Waiting = what + " to go"
	}
	step.Accepted = power == "" || power == heading
	return step
}

// Missing returns the wanted labels that are absent or have another value.
func Missing(have, want map[string]string) map[string]string {
	missing := map[string]string{}
	for key, value := range want {
		if got, ok := have[key]; !ok || got != value {
			missing[key] = value
		}
	}
	return missing
}
