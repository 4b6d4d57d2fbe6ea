package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// firewall is a security group that was made for a load balancer, and is on its backends' ports.
type firewall struct {
	entity
	Description string         `json:"description"`
	Rules       []firewallRule `json:"security_group_rules"`
	CreatedAt   timestamp      `json:"created_at"`
}

type firewallRule struct {
	identified
	Direction    string `json:"direction"`
	EtherType    string `json:"ethertype"`
	Protocol     string `json:"protocol"`
	FirstPort    int    `json:"port_range_min"`
	LastPort     int    `json:"port_range_max"`
	Prefix       string `json:"remote_ip_prefix"`
	Group        string `json:"remote_group_id"`
	AddressGroup string `json:"remote_address_group_id"`
}

// opening is what one of Muster's rules admits.
type opening struct {
	protocol provider.Protocol
	port     int
	from     netip.Prefix
}

func (o opening) String() string {
	return fmt.Sprintf("%s from %s", listenerName(o.protocol, o.port), o.from)
}

// everyone returns the prefix that holds every address of a family.
func everyone(ipv6 bool) netip.Prefix {
	if ipv6 {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

// opening returns the zero value for a rule of a shape that Muster does not make.
func (r firewallRule) opening() opening {
	byPrefix := r.Group == "" && r.AddressGroup == ""
	if r.Direction != "ingress" || r.FirstPort != r.LastPort || !byPrefix {
		return opening{}
	}
	from := everyone(r.EtherType == "IPv6")
	if r.Prefix != "" {
		from, _ = netip.ParsePrefix(r.Prefix)
	}
	return opening{provider.Protocol(strings.ToUpper(r.Protocol)), r.FirstPort, from}
}

func (f firewall) has(o opening) bool {
	return slices.ContainsFunc(f.Rules, func(r firewallRule) bool { return r.opening() == o })
}

// listFirewalls returns the oldest first.
func (s *session) listFirewalls(ctx context.Context, filter url.Values, keep func(*firewall) bool) ([]firewall, error) {
	found, err := list(ctx, s.neutron, "security-groups", "security_groups", s.inProject(filter), keep)
	slices.SortFunc(found, func(a, b firewall) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), strings.Compare(a.ID, b.ID))
	})
	return found, err
}

// firewallsHeldBy returns at most one, unless a create was sent twice.
func (s *session) firewallsHeldBy(ctx context.Context, h holder) ([]firewall, error) {
	return s.listFirewalls(ctx, url.Values{"description": {h.description()}}, func(f *firewall) bool { return f.Description == h.description() })
}

// portsBehind returns the ports that have the security group.
func (s *session) portsBehind(ctx context.Context, f firewall) ([]port, error) {
	filter := s.inProject(url.Values{"security_groups": {f.ID}})
	return s.listPorts(ctx, filter, func(p *port) bool { return slices.Contains(p.SecurityGroups, f.ID) })
}

func (s *session) createFirewall(h holder) provider.Write {
	name := "muster-" + h.owner + "-" + h.name
	return driverkit.Write(fmt.Sprintf("create security group %q", name), func(ctx context.Context) error {
		return s.neutron.write(ctx, http.MethodPost, "security-groups", object{"security_group": object{"name": name, "description": h.description()}})
	})
}

// addRules makes all the rules or none, in one request.
func (s *session) addRules(f firewall, openings []opening) provider.Write {
	var (
		bodies []object
		names  []string
	)
	for _, o := range openings {
		family := provider.IPv4
		if o.from.Addr().Is6() {
			family = provider.IPv6
		}
		bodies = append(bodies, object{
			"security_group_id": f.ID, "direction": "ingress", "ethertype": family, "remote_ip_prefix": o.from,
			"protocol": strings.ToLower(string(o.protocol)), "port_range_min": o.port, "port_range_max": o.port,
		})
		names = append(names, o.String())
	}
	return driverkit.Write("admit "+tidyMessage(strings.Join(names, ", ")), func(ctx context.Context) error {
		return s.neutron.write(ctx, http.MethodPost, "security-group-rules", object{"security_group_rules": bodies})
	})
}

func (s *session) deleteRule(r firewallRule) provider.Write {
	return driverkit.Write(fmt.Sprintf("delete %s rule %s", r.Direction, r.ID), func(ctx context.Context) error {
		return s.neutron.remove(ctx, route("security-group-rules", r.ID))
	})
}

func (s *session) attachFirewall(f firewall, p port) provider.Write {
	return s.replaceGroups(fmt.Sprintf("add security group %q to port %s", f.Name, p.ID), p, append(slices.Clone(p.SecurityGroups), f.ID))
}

func (s *session) detachFirewall(f firewall, p port) provider.Write {
	others := slices.DeleteFunc(append([]string{}, p.SecurityGroups...), func(id string) bool { return id == f.ID })
	return s.replaceGroups(fmt.Sprintf("take security group %q off port %s", f.Name, p.ID), p, others)
}

// replaceGroups fails with a conflict if the port has changed since it was read. Neutron
// takes only the whole list, so without that it could undo what someone else has just done.
func (s *session) replaceGroups(summary string, p port, groups []string) provider.Write {
	return driverkit.Write(summary, func(ctx context.Context) error {
		return s.neutron.atRevision(p.Revision).write(ctx, http.MethodPut, route("ports", p.ID), object{"port": object{"security_groups": groups}})
	})
}

// removeFirewall returns the stages that take a security group off its ports and delete it.
func (s *session) removeFirewall(ctx context.Context, f firewall) ([][]provider.Write, error) {
	ports, err := s.portsBehind(ctx, f)
	if err != nil {
		return nil, err
	}
	var detachments []provider.Write
	for _, p := range ports {
		detachments = append(detachments, s.detachFirewall(f, p))
	}
	deletion := driverkit.Write(fmt.Sprintf("delete security group %q", f.Name), func(ctx context.Context) error {
		return s.neutron.remove(ctx, route("security-groups", f.ID))
	})
	return driverkit.InOrder(detachments, []provider.Write{deletion}), nil
}

// orphanedFirewalls finds the security groups with the owner's mark that none of its load balancers asks for.
func (s *session) orphanedFirewalls(ctx context.Context, owner string, balancers []balancer) ([]provider.Leftover, error) {
	wanted := map[holder]bool{}
	for _, b := range balancers {
		if b.Tags.flag(tagOpenFirewall) {
			wanted[b.holder()] = true
		}
	}
	// Neutron matches only whole descriptions, so the list is of the whole project.
	fields := url.Values{"fields": {"id", "name", "description", "created_at"}}
	orphaned, err := s.listFirewalls(ctx, fields, func(f *firewall) bool {
		h, marked := parseHolder(f.Description)
		ours := marked && h.owner == owner
		return ours && h.kind == heldByLoadBalancer && !wanted[h]
	})
	var found []provider.Leftover
	for _, f := range orphaned {
		h, _ := parseHolder(f.Description)
		found = append(found, provider.Leftover{
			Orphan: provider.Orphan{
				Ref: provider.Ref{Kind: "security group", Name: f.Name}, ID: f.ID, CreatedAt: f.CreatedAt.Time,
				Reason: fmt.Sprintf("made for load balancer %q, which has gone or no longer opens the firewall", h.name),
			},
			Delete: driverkit.Write(fmt.Sprintf("delete security group %q", f.Name), func(ctx context.Context) error {
				return s.sweepFirewall(ctx, f)
			}),
		})
	}
	return found, err
}

func (s *session) sweepFirewall(ctx context.Context, f firewall) error {
	stages, err := s.removeFirewall(ctx, f)
	for _, w := range slices.Concat(stages...) {
		if _, err := w.Do(ctx); err != nil {
			return err
		}
	}
	return err
}
