package ironcore

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

const gibibyte = 1 << 30

// interfaceName matches the name of an interface that Muster asked for, and captures its machine's.
var interfaceName = regexp.MustCompile(`^(.+)-` + interfacePrefix + `[0-9]+$`)

// instance returns the portable form, which shares nothing with m.
func (m *machine) instance() provider.Instance {
	labels := maps.Clone(m.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return isMark(key) })
	if len(labels) == 0 {
		labels = nil
	}
	status := provider.InstanceStatus{
		ID: string(m.UID), ProviderID: providerID(m.Namespace, m.Name),
		Zone: m.zone.Name, Region: m.zone.Region, Addresses: m.addresses(),
		MachineType: m.Spec.MachineClassRef.Name, Labels: labels,
		Membership: membershipOf(m.Labels), CreatedAt: m.CreationTimestamp.UTC(), HasUserData: m.Spec.IgnitionRef.Name != "",
	}
	status.State, status.Error = m.state()
	if m.stockout != nil {
		status.NeverRan, status.FailedAt = true, m.stockout.CreationTimestamp.UTC()
	}
	return provider.Instance{Marks: marksOf(m.Labels), Spec: m.spec(), Status: status}
}

func (m *machine) state() (provider.State, *provider.Error) {
	switch state := m.Status.State; {
	case deleting(m):
		return provider.StateDeleting, nil
	case m.stockout != nil:
		return provider.StateFailed, provider.Errorf(provider.ErrOutOfCapacity,
			"no MachinePool has room for a machine of the class %q", m.Spec.MachineClassRef.Name)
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
		// The pool and the network report apart, and a machine is of no use without its addresses.
		ready = ready && nic != nil && len(nic.Status.IPs) > 0 && (nic.Spec.VirtualIP == nil || nic.Status.VirtualIP != "")
	}
	if ready {
		return provider.StateRunning, nil
	}
	return provider.StatePending, nil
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
	t := provider.Template{MachineType: m.Spec.MachineClassRef.Name}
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
			t.Image, t.DiskGB = boot.LocalDisk.Image, gibibytes(boot.LocalDisk.SizeLimit)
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
		if network, subnet := nic.NetworkRef.Name, subnetOf(nic.IPs); i == 0 {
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

// observeBalancer returns the portable form. The routing may be nil.
func observeBalancer(lb *api.LoadBalancer, routing *api.LoadBalancerRouting) *provider.LoadBalancer {
	spec := provider.LoadBalancerSpec{
		Name: lb.Name, Description: lb.Annotations[annotationDescription],
		Network: lb.Spec.NetworkRef.Name, Subnet: cmp.Or(subnetOf(lb.Spec.IPs), lb.Annotations[annotationSubnet]),
		Internal: lb.Spec.Type == api.Internal, IPFamily: provider.IPFamily(familyOfBalancer(lb)),
		Listeners: listenersOf(lb.Spec.Ports),
	}
	if spec.Internal && len(lb.Spec.IPs) > 0 {
		spec.Address = lb.Spec.IPs[0].Value
	}
	status := provider.LoadBalancerStatus{ID: string(lb.UID), State: provider.StatePending}
	for _, ip := range lb.Status.IPs {
		if addr, err := netip.ParseAddr(ip); err == nil && familyOf(addr) == familyOfBalancer(lb) {
			status.Address = addr
			status.State = provider.StateRunning
			break
		}
	}
	if deleting(lb) {
		status.State = provider.StateDeleting
	}

	var backends []provider.BackendStatus
	if routing != nil && belongsTo(routing, lb) {
		spec.Backends = backendsOf(routing)
		for _, d := range routing.Destinations {
			backend := provider.BackendStatus{ID: d.TargetRef.Name}
			backend.Address, _ = netip.ParseAddr(d.IP) // The server has checked it.
			if match := interfaceName.FindStringSubmatch(d.TargetRef.Name); match != nil {
				backend.Name = match[1]
			}
			backends = append(backends, backend)
		}
	}
	// Every port has the same backends.
	for _, l := range spec.Listeners {
		listener := provider.ListenerStatus{Protocol: l.Protocol, Port: l.Port, Backends: slices.Clone(backends)}
		for i := range listener.Backends {
			listener.Backends[i].Port = l.Port
		}
		status.Listeners = append(status.Listeners, listener)
	}
	return &provider.LoadBalancer{Marks: marksOf(lb.Labels), Spec: spec, Status: status}
}

func familyOfBalancer(lb *api.LoadBalancer) corev1.IPFamily {
	if len(lb.Spec.IPFamilies) == 0 {
		return corev1.IPv4Protocol
	}
	return lb.Spec.IPFamilies[0]
}

// listenersOf returns a listener for each port of each range. IronCore does not check every range.
func listenersOf(ports []api.Port) (listeners []provider.Listener) {
	for _, p := range ports {
		protocol := cmp.Or(provider.Protocol(p.Protocol), provider.TCP)
		first := int(p.Port)
		for port := first; port == first || (0 < first && port <= min(int(p.EndPort), math.MaxUint16)); port++ {
			listeners = append(listeners, provider.Listener{Protocol: protocol, Port: port, BackendPort: port})
		}
	}
	slices.SortFunc(listeners, func(a, b provider.Listener) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	return listeners
}
