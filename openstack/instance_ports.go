package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// portName is stored data: it ties a port to one interface of one instance.
func portName(instance string, i int) string { return instance + "-nic" + strconv.Itoa(i) }

func (p port) madeFor(instance string) bool {
	number, ok := strings.CutPrefix(p.Name, instance+"-nic")
	_, err := strconv.ParseUint(number, 10, 8)
	return ok && err == nil
}

func portField(i int, name string) string { return fmt.Sprintf("%s[%d].%s", fieldPorts, i, name) }

// checkPorts refuses settings that no cloud would take, for a server with so many interfaces.
func checkPorts(ports []Port, interfaces int) error {
	if len(ports) > interfaces {
		return provider.Invalid(fieldPorts, "has %d entries, and the template's networks are %d", len(ports), interfaces)
	}
	for i, p := range ports {
		if p.VNICType != "" && !vnicTypes.MatchString(string(p.VNICType)) {
			return provider.Invalid(portField(i, "vnicType"), "%q is not a type such as normal, direct or macvtap", p.VNICType)
		}
		for j, pair := range p.AllowedAddressPairs {
			field := portField(i, fmt.Sprintf("allowedAddressPairs[%d]", j))
			if !pair.prefix().IsValid() {
				return provider.Invalid(field+".ip", "%q is neither an address nor a CIDR", pair.IP)
			}
			if mac, _ := net.ParseMAC(pair.MAC); pair.MAC != "" && len(mac) != 6 {
				return provider.Invalid(field+".mac", "%q is not a MAC address", pair.MAC)
			}
			if slices.ContainsFunc(p.AllowedAddressPairs[:j], func(other AddressPair) bool { return other.on("") == pair.on("") }) {
				return provider.Invalid(field, "is given twice")
			}
		}
	}
	return nil
}

// prefix returns the pair's addresses. It is not valid if IP is not.
func (a AddressPair) prefix() netip.Prefix {
	if ip, err := netip.ParseAddr(a.IP); err == nil && ip.Zone() == "" {
		return netip.PrefixFrom(ip, ip.BitLen())
	}
	prefix, _ := netip.ParsePrefix(a.IP)
	return prefix
}

// on returns the pair as it is on a port with that MAC address, spelt so that equal pairs compare equal.
func (a AddressPair) on(portMAC string) AddressPair {
	mac, _ := net.ParseMAC(cmp.Or(a.MAC, portMAC))
	return AddressPair{IP: a.prefix().String(), MAC: mac.String()}
}

func (p port) allows(pair AddressPair) bool {
	return slices.ContainsFunc(p.AddressPairs, func(have addressPair) bool { return AddressPair(have).on(p.MAC) == pair.on(p.MAC) })
}

// serverInterface is one interface of a new server.
type serverInterface struct {
	attachment
	Port
	// ownPort says that Nova cannot make its port.
	ownPort bool
}

func (n serverInterface) secured() bool {
	if n.PortSecurity != nil {
		return *n.PortSecurity
	}
	return n.network.secured()
}

// resolveInterfaces returns the template's interfaces, the primary first.
func (r *resolver) resolveInterfaces(ctx context.Context, t provider.Template, ext InstanceExtension) ([]serverInterface, error) {
	var all []serverInterface
	for i, ref := range networksOf(t) {
		a, err := r.attachment(ctx, interfaceField(i), ref)
		if err != nil {
			return nil, err
		}
		n := serverInterface{attachment: a}
		if i < len(ext.Ports) {
			n.Port = ext.Ports[i]
		}
		if err := r.checkInterface(i, n); err != nil {
			return nil, err
		}
		all = append(all, n)
	}

	hasGroups := len(ext.SecurityGroups) > 0
	if hasGroups && !slices.ContainsFunc(all, serverInterface.secured) {
		return nil, provider.Invalid(fieldSecurityGroups, "would have no effect, since no port of the server has port security")
	}
	// Nova fails the build if its request has security groups and any of the networks lacks port security.
	groupsGoOnPorts := hasGroups && slices.ContainsFunc(all, func(n serverInterface) bool { return !n.network.secured() })
	for i, n := range all {
		// Nova takes a network, but no subnet.
		choosesSubnet := n.subnet.ID != "" && !slices.Equal(n.network.Subnets, []string{n.subnet.ID})
		hasSettings := len(n.AllowedAddressPairs) > 0 || n.VNICType != "" || n.PortSecurity != nil
		all[i].ownPort = choosesSubnet || hasSettings || (groupsGoOnPorts && n.secured())
	}
	return all, nil
}

func (r *resolver) checkInterface(i int, n serverInterface) error {
	if n.network.External && !n.network.Shared && !r.privileged {
		return provider.Invalid(interfaceField(i)+"network",
			"%q is external and not shared, so only an administrator may put a server on it: use another network, and template.publicIP; or, %s",
			n.network.Name, privilegedHint)
	}
	if len(n.AllowedAddressPairs) > 0 && !n.secured() {
		return errPairsNeedSecurity(i)
	}
	return nil
}

func errPairsNeedSecurity(i int) error {
	return provider.Invalid(portField(i, "allowedAddressPairs"), "needs port security, without which the port may use any address")
}

func (d *instanceDriver) heldPorts(ctx context.Context, h holder) ([]port, error) {
	return d.ports.Get(ctx, h, func(ctx context.Context) ([]port, error) {
		return d.listPorts(ctx, d.inProject(url.Values{"description": {h.description()}}), func(p *port) bool { return p.Description == h.description() })
	})
}

// preparePorts returns the ID of the port for each interface that needs one, as far as an earlier
// attempt left them, and the writes that make the others and fill in their IDs.
func (d *instanceDriver) preparePorts(ctx context.Context, h holder, b *resolvedSpec) (ids []string, writes []provider.Write, err error) {
	ids = make([]string, len(b.interfaces))
	for i, n := range b.interfaces {
		if !n.ownPort {
			continue
		}
		held, err := d.heldPorts(ctx, h)
		if err != nil {
			return nil, nil, err
		}
		name := portName(b.Name, i)
		reusable := func(p port) bool { return p.Name == name && p.DeviceID == "" && n.matches(p, b.securityGroupIDs) }
		if left := slices.IndexFunc(held, reusable); left >= 0 {
			ids[i] = held[left].ID
			continue
		}
		body := n.request(b.securityGroupIDs)
		body["name"] = name
		body["description"] = h.description()
		writes = append(writes, driverkit.Write(fmt.Sprintf("create port %q", name), func(ctx context.Context) error {
			made, err := call[identified](ctx, d.neutron, http.MethodPost, "ports", object{"port": body}, "port")
			ids[i] = made.ID
			return err
		}))
	}
	return ids, writes, nil
}

func (n serverInterface) request(securityGroupIDs []string) object {
	body := object{"network_id": n.network.ID}
	body.setText("binding:vnic_type", string(n.VNICType))
	if n.subnet.ID != "" {
		body["fixed_ips"] = []object{{"subnet_id": n.subnet.ID}}
	}
	if n.PortSecurity != nil {
		body["port_security_enabled"] = *n.PortSecurity
	}
	if securityGroupIDs != nil && n.secured() {
		body["security_groups"] = securityGroupIDs
	}
	if len(n.AllowedAddressPairs) > 0 {
		var pairs []addressPair
		for _, pair := range n.AllowedAddressPairs {
			pairs = append(pairs, addressPair(pair))
		}
		body["allowed_address_pairs"] = pairs
	}
	return body
}

// matches reports whether a port is what the interface's request would make.
func (n serverInterface) matches(p port, securityGroupIDs []string) bool {
	samePlace := p.NetworkID == n.network.ID && (n.subnet.ID == "" || p.on(n.subnet.ID))
	sameKind := p.secured() == n.secured() && cmp.Or(p.VNICType, VNICNormal) == cmp.Or(n.VNICType, VNICNormal)
	sameGroups := securityGroupIDs == nil || !n.secured() || sameSet(p.SecurityGroups, securityGroupIDs)
	lacksPair := slices.ContainsFunc(n.AllowedAddressPairs, func(pair AddressPair) bool { return !p.allows(pair) })
	samePairs := !lacksPair && len(p.AddressPairs) == len(n.AllowedAddressPairs)
	return samePlace && sameKind && sameGroups && samePairs
}

// deleteOwnPorts names the writes that delete the ports of a server that is in no group. They do
// not wait for the server to go, because its provider ID could then no longer be used to find them.
// A group's ports can always be found from its record, so they are left to releaseParts.
func (d *instanceDriver) deleteOwnPorts(ctx context.Context, in *provider.Instance) ([]provider.Write, error) {
	h := holderOf(in.Owner, in.Spec.Name, in.Status.Membership)
	if h.kind == heldByGroup || !d.hasOwnPorts(h) {
		return nil, nil
	}
	ports, err := d.heldPorts(ctx, h)
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	// A port is attached only late in a build, so a free one may be a twin's.
	twinned, err := d.hasServer(ctx, h, in.Status.ID)
	return d.deletePorts(ports, func(p port) bool { return p.DeviceID == in.Status.ID || (p.DeviceID == "" && !twinned) }), err
}

// deleteDuplicatePorts names the writes that delete what is left when a port's create timed out, and succeeded after its retry.
func (d *instanceDriver) deleteDuplicatePorts(ctx context.Context, h holder, in *provider.Instance) ([]provider.Write, error) {
	if !d.hasOwnPorts(h) {
		return nil, nil
	}
	held, err := d.heldPorts(ctx, h)
	return d.deletePorts(held, func(p port) bool { return p.DeviceID == "" && p.madeFor(in.Spec.Name) }), err
}

func (d *instanceDriver) hasOwnPorts(h holder) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ownPorts[h]
}

func (s *session) deletePorts(ports []port, unwanted func(port) bool) (writes []provider.Write) {
	for _, p := range ports {
		if unwanted(p) {
			writes = append(writes, s.deletePort(p))
		}
	}
	return writes
}

func (s *session) deletePort(p port) provider.Write {
	return driverkit.Write(fmt.Sprintf("delete port %q", cmp.Or(p.Name, p.ID)), func(ctx context.Context) error {
		return s.neutron.remove(ctx, route("ports", p.ID))
	})
}
