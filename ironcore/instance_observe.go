package ironcore

import (
	"maps"
	"net/netip"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

const gibibyte = 1 << 30

// instance returns the portable form, which shares nothing with m.
func (m *machine) instance() provider.Instance {
	labels := maps.Clone(m.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return driverkit.IsMark(key) })
	if len(labels) == 0 {
		labels = nil
	}
	status := provider.InstanceStatus{
		ID: string(m.UID), ProviderID: providerID(m.Namespace, m.Name),
		Zone: m.zone.Name, Region: m.zone.Region, Addresses: m.addresses(),
		MachineType: m.Spec.MachineClassRef.Name, Labels: labels,
		Membership: driverkit.MembershipOf(m.Labels), CreatedAt: m.CreationTimestamp.UTC(), HasUserData: m.Spec.IgnitionRef.Name != "",
	}
	status.State, status.Error = m.state()
	if m.stockout != nil {
		status.NeverRan = true
		status.FailedAt = m.stockout.event.CreationTimestamp.UTC()
	}
	return provider.Instance{Marks: driverkit.MarksOf(m.Labels), Spec: m.spec(), Status: status}
}

func (m *machine) state() (provider.State, *provider.Error) {
	switch state := m.Status.State; {
	case deleting(m):
		return provider.StateDeleting, nil
	case m.stockout != nil:
		return provider.StateFailed, provider.AsError(m.stockout.cause)
	case state == api.MachineTerminated:
		return provider.StateFailed, provider.Errorf(provider.ErrFailed, "the machine has terminated, and cannot start again")
	case state == api.MachineShutdown:
		return provider.StateStopped, nil
	case state == api.MachineTerminating, m.Spec.Power == api.PowerOff:
		return provider.StateStopping, nil
	}
	ready := m.Status.State == api.MachineRunning
	for _, nic := range m.interfaces {
		if nic != nil && nic.Status.State == api.InterfaceError {
			return provider.StateFailed, provider.Errorf(provider.ErrFailed, "the NetworkInterface %q is in the state Error", nic.Name)
		}
		// IronCore may say that a machine runs before the network has given it its addresses.
		ready = ready && nic != nil && hasAddresses(nic)
	}
	if ready {
		return provider.StateRunning, nil
	}
	return provider.StatePending, nil
}

// hasAddresses reports whether an interface has its private addresses, and the public one if it asks for one.
func hasAddresses(nic *api.NetworkInterface) bool {
	return len(nic.Status.IPs) > 0 && (nic.Spec.VirtualIP == nil || nic.Status.VirtualIP != "")
}

func (m *machine) addresses() (addresses []provider.Address) {
	for _, nic := range m.interfaces {
		if nic == nil {
			continue
		}
		add := func(kind provider.AddressType, text string) {
			if ip, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, provider.Address{Type: kind, IP: ip, Network: nic.Spec.NetworkRef.Name})
			}
		}
		for _, ip := range nic.Status.IPs {
			add(provider.AddressInternal, ip)
		}
		add(provider.AddressExternal, nic.Status.VirtualIP)
	}
	return addresses
}

func (m *machine) spec() provider.InstanceSpec {
	t := provider.Template{MachineType: m.Spec.MachineClassRef.Name, Disks: m.disks()}
	for _, key := range specKeys(m.Annotations) {
		if value, ok := m.Labels[key]; ok {
			if t.Labels == nil {
				t.Labels = map[string]string{}
			}
			t.Labels[key] = value
		}
	}
	if len(m.Spec.Volumes) > 0 {
		switch boot := m.Spec.Volumes[0]; {
		case boot.LocalDisk != nil:
			t.Image = boot.LocalDisk.Image
			t.DiskGB = gibibytes(boot.LocalDisk.SizeLimit)
		case boot.Ephemeral != nil:
			volume := boot.Ephemeral.Template.Spec
			t.Image = volume.DataSource.OSImage.Image
			t.DiskType = volume.VolumeClassRef.Name
			t.DiskGB = gibibytes(volume.Resources.Storage())
		}
	}
	for i := range m.interfaces {
		nic := m.interfaceSpec(i)
		if nic == nil {
			continue
		}
		network := nic.NetworkRef.Name
		subnet := subnetOf(nic.IPs)
		if i == 0 {
			t.Network = network
			t.Subnet = subnet
			t.PublicIP = nic.VirtualIP != nil
		} else {
			t.AdditionalNetworks = append(t.AdditionalNetworks, provider.NetworkAttachment{Network: network, Subnet: subnet})
		}
	}
	return provider.InstanceSpec{Name: m.Name, Zone: m.zone.Name, Template: t, Extensions: extensionOf(&m.Spec).pack()}
}

// interfaceSpec returns nil for a borrowed interface that does not exist.
func (m *machine) interfaceSpec(i int) *api.NetworkInterfaceSpec {
	if ephemeral := m.Spec.NetworkInterfaces[i].Ephemeral; ephemeral != nil {
		return &ephemeral.Template.Spec
	}
	if nic := m.interfaces[i]; nic != nil {
		return &nic.Spec
	}
	return nil
}

func gibibytes(size *resource.Quantity) int {
	if size == nil {
		return 0
	}
	return int((size.Value() + gibibyte - 1) / gibibyte)
}
