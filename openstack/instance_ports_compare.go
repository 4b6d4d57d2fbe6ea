package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// portSettings compares what the extension says of ports and only a new server can change. It sets c.ports.
func (c *comparison) portSettings(ctx context.Context, t provider.Template, wanted []Port) error {
	if len(wanted) == 0 || len(c.changes) > 0 {
		return nil
	}
	if err := c.findPorts(ctx, t); err != nil {
		return err
	}
	for i, want := range wanted {
		p := c.ports[i]
		if p.ID == "" {
			// A server that is being built, or that failed, has only its notes to go by.
			p = c.notedPort(i)
		}
		c.text(portField(i, "vnicType"), string(cmp.Or(p.VNICType, VNICNormal)), string(want.VNICType))
		if want.PortSecurity != nil {
			c.text(portField(i, "portSecurity"), fmt.Sprint(p.secured()), fmt.Sprint(*want.PortSecurity))
		}
	}
	return nil
}

func (c *comparison) noted(i int) Port {
	if i < len(c.notes.Ports) {
		return c.notes.Ports[i]
	}
	return Port{}
}

func (c *comparison) notedPort(i int) port {
	return port{VNICType: c.noted(i).VNICType, Secured: c.noted(i).PortSecurity}
}

// findPorts sets c.ports to the port of each interface, or to a zero port for one that has none.
func (c *comparison) findPorts(ctx context.Context, t provider.Template) error {
	all, err := c.driver.portsOf(ctx, c.server.ID)
	if err != nil {
		return err
	}
	slices.SortFunc(all, func(a, b port) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), strings.Compare(a.ID, b.ID)) })
	refs := networksOf(t)
	count := max(len(refs), len(c.notes.Ports))
	for i := range c.notes.Adding.AddressPairs {
		count = max(count, min(i+1, len(all)))
	}
	c.ports = make([]port, count)
	take := func(i int, fits func(port) bool) {
		if j := slices.IndexFunc(all, fits); j >= 0 {
			c.ports[i] = all[j]
			all = slices.Delete(all, j, j+1)
		}
	}
	for i := range c.ports {
		take(i, func(p port) bool { return p.Name == portName(c.server.Name, i) })
	}
	// The ports that Nova made have no name.
	for i, ref := range refs {
		if c.ports[i].ID != "" || len(all) == 0 {
			continue
		}
		if ref == (provider.NetworkAttachment{}) && i < len(c.notes.Networks) {
			ref = c.notes.Networks[i]
		}
		a, err := c.driver.resolver.attachment(ctx, interfaceField(i), ref)
		if err != nil {
			return err
		}
		take(i, func(p port) bool { return p.NetworkID == a.network.ID })
	}
	return nil
}

// addressPairs names the writes that give the server's ports their address pairs, and notes the ports' settings in want.
// It removes only the pairs that an earlier spec set, since a route controller adds pairs of its own.
func (c *comparison) addressPairs(wanted []Port, want *notes) (writes []provider.Write, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	want.Ports = wanted
	want.Adding.AddressPairs = nil
	c.adding.AddressPairs = map[int][]AddressPair{}
	for i, p := range c.ports {
		var pairs []AddressPair
		if i < len(wanted) {
			pairs = wanted[i].AllowedAddressPairs
		}
		former := c.noted(i).AllowedAddressPairs
		field := portField(i, "allowedAddressPairs")
		if p.ID == "" {
			c.undecided = c.undecided || (c.server.Status == "BUILD" && !slices.Equal(former, pairs))
			continue
		}
		former = slices.Concat(former, c.notes.Adding.AddressPairs[i])
		next, changed := mergeAddressPairs(p, former, pairs)
		if !changed {
			continue
		}
		if !p.secured() {
			return nil, errPairsNeedSecurity(i)
		}
		for _, pair := range pairs {
			if !slices.Contains(former, pair) {
				c.adding.AddressPairs[i] = append(c.adding.AddressPairs[i], pair)
			}
		}
		c.differs(field, describePairs(p.AddressPairs), describePairs(next))
		writes = append(writes, c.driver.changePort(p, "address pairs", object{"allowed_address_pairs": next}))
	}
	return writes, nil
}

// mergeAddressPairs returns a port's pairs with the wanted ones in place of the former.
func mergeAddressPairs(p port, former, wanted []AddressPair) (next []addressPair, changed bool) {
	among := func(pairs []AddressPair, have addressPair) bool {
		return slices.ContainsFunc(pairs, func(pair AddressPair) bool { return pair.on(p.MAC) == AddressPair(have).on(p.MAC) })
	}
	next = []addressPair{}
	for _, have := range p.AddressPairs {
		if among(former, have) && !among(wanted, have) {
			changed = true
		} else {
			next = append(next, have)
		}
	}
	for _, pair := range wanted {
		if !p.allows(pair) {
			next = append(next, addressPair(pair))
			changed = true
		}
	}
	return next, changed
}

func describePairs(pairs []addressPair) string {
	var ips []string
	for _, pair := range pairs {
		ips = append(ips, pair.IP)
	}
	return strings.Join(ips, ",")
}
