package ccm

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// addressPolicy turns a machine's addresses into its Node's.
type addressPolicy struct {
	internalNetworks, externalNetworks []string
	sortOrder                          []netip.Prefix
}

func newAddressPolicy(config NodeAddressConfig) (addressPolicy, error) {
	p := addressPolicy{internalNetworks: config.InternalNetworks, externalNetworks: config.ExternalNetworks}
	for i, cidr := range config.SortOrder {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return p, provider.Invalid(fmt.Sprintf("nodeAddresses.sortOrder[%d]", i), "%q is not a CIDR such as 10.0.0.0/8", cidr)
		}
		p.sortOrder = append(p.sortOrder, prefix)
	}
	return p, nil
}

// apply keeps the cloud's order where the policy has none, since the first address of a type is the Node's primary one.
func (p addressPolicy) apply(addresses []provider.Address) []corev1.NodeAddress {
	sorted := slices.SortedStableFunc(slices.Values(addresses), func(a, b provider.Address) int { return p.rank(a.IP) - p.rank(b.IP) })
	var all []corev1.NodeAddress
	for _, a := range sorted {
		address := corev1.NodeAddress{Type: p.typeOf(a), Address: a.IP.String()}
		// The API server refuses a repeated address, which two networks can have.
		if address.Type != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

func (p addressPolicy) rank(ip netip.Addr) int {
	for i, prefix := range p.sortOrder {
		if prefix.Contains(ip) {
			return i
		}
	}
	return len(p.sortOrder)
}

// typeOf returns "" for an address that the Node is not to have.
func (p addressPolicy) typeOf(a provider.Address) corev1.NodeAddressType {
	switch {
	case a.Type == provider.AddressExternal, slices.Contains(p.externalNetworks, a.Network):
		return corev1.NodeExternalIP
	case len(p.internalNetworks) == 0, slices.Contains(p.internalNetworks, a.Network):
		return corev1.NodeInternalIP
	}
	return ""
}
