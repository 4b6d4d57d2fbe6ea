package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

type serverAddress struct {
	// network is a name. For a floating IP it is that of the fixed address.
	network  string
	ip       netip.Addr
	floating bool
}

// serverAddresses are in the order of the server's interfaces, which Nova shows only by the order of a JSON object's members.
type serverAddresses []serverAddress

func (all *serverAddresses) UnmarshalJSON(data []byte) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return err
	}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return err
		}
		var addresses []struct {
			Addr string `json:"addr"`
			Type string `json:"OS-EXT-IPS:type"`
		}
		if err := dec.Decode(&addresses); err != nil {
			return err
		}
		network, _ := key.(string)
		for _, a := range addresses {
			if ip, err := netip.ParseAddr(a.Addr); err == nil {
				*all = append(*all, serverAddress{network: network, ip: ip, floating: a.Type == "floating"})
			}
		}
	}
	return nil
}

func (all serverAddresses) lackFloatingIP() bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(a serverAddress) bool { return a.floating })
}

// addressRules say which of a server's fixed addresses are internal, and which external. All hold names of networks.
type addressRules struct {
	// internal and external are those of the config.
	internal, external []string
	// alsoInternal come from clouds.yaml. Unlike internal, they do not exclude other networks.
	alsoInternal []string
	// routable are the networks that Neutron calls external.
	routable []string
}

// needsNeutron reports that only Neutron can say of which type the address is.
func (r addressRules) needsNeutron(a serverAddress) bool {
	if a.floating || a.ip.IsPrivate() {
		return false
	}
	return !slices.Contains(slices.Concat(r.internal, r.alsoInternal, r.external), a.network)
}

// typeOf returns "" for an address that is not to be reported.
func (r addressRules) typeOf(a serverAddress) provider.AddressType {
	onRoutable := r.needsNeutron(a) && slices.Contains(r.routable, a.network)
	switch {
	case a.floating || onRoutable || slices.Contains(r.external, a.network):
		return provider.AddressExternal
	case len(r.internal) == 0 || slices.Contains(r.internal, a.network):
		return provider.AddressInternal
	}
	return ""
}

// apply returns the addresses by network, and on each the fixed before the floating and IPv4 before IPv6.
// The config's internal networks come first. Then come the primary and the others by name, or if the primary
// is not known, all in the order of the interfaces.
func (r addressRules) apply(addresses serverAddresses, primary string) (all []provider.Address) {
	order := append(slices.Clone(r.internal), primary)
	if primary == "" {
		for _, a := range addresses {
			order = append(order, a.network)
		}
	}
	rank := func(a serverAddress) int {
		if i := slices.Index(order, a.network); i >= 0 {
			return i
		}
		return len(order)
	}
	sorted := slices.Clone(addresses)
	slices.SortFunc(sorted, func(a, b serverAddress) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.network, b.network), trueFirst(!a.floating, !b.floating), a.ip.Compare(b.ip))
	})
	for _, a := range sorted {
		if kind := r.typeOf(a); kind != "" {
			all = append(all, provider.Address{Type: kind, IP: a.ip, Network: a.network})
		}
	}
	return all
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// rulesFor returns the rules for those servers' addresses. It asks Neutron only if one of them is outside the private ranges.
func (d *instanceDriver) rulesFor(ctx context.Context, servers ...server) (addressRules, error) {
	rules := d.addressRules
	if !slices.ContainsFunc(servers, func(s server) bool { return slices.ContainsFunc(s.Addresses, rules.needsNeutron) }) {
		return rules, nil
	}
	networks, err := d.resolver.networksOfKind(ctx, true)
	if errors.Is(err, provider.ErrPermissionDenied) || errors.Is(err, provider.ErrUnsupported) {
		return rules, nil
	}
	for _, n := range networks {
		rules.routable = append(rules.routable, n.Name)
	}
	return rules, err
}

// allAddresses returns an instance's addresses, the primary network's first, whatever the config says of networks.
func (d *instanceDriver) allAddresses(ctx context.Context, in *provider.Instance) ([]provider.Address, error) {
	if len(d.addressRules.internal) == 0 {
		return in.Status.Addresses, nil
	}
	s, err := d.reread(ctx, in)
	if err != nil {
		return nil, err
	}
	n, _ := parseNotes(s.Metadata)
	return addressRules{}.apply(s.Addresses, n.Primary), nil
}

func isExternal(a provider.Address) bool { return a.Type == provider.AddressExternal }
