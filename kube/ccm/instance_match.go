package ccm

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/provider"
)

const (
	// maxHostName is where clouds cut a host name short.
	maxHostName = 63
	// clockSkew is how far the cloud's clock may be ahead of the API server's.
	clockSkew = time.Minute
)

// nodeIdentity is what a Node with no provider ID says about its machine.
type nodeIdentity struct {
	name string
	// idByUUID is the provider ID that the system UUID stands for, on a cloud whose IDs are such UUIDs.
	idByUUID string
	// addresses are those that the kubelet reported, if any.
	addresses    []netip.Addr
	registeredAt time.Time
}

func identify(client *provider.Client, node *corev1.Node) nodeIdentity {
	n := nodeIdentity{name: node.Name, registeredAt: node.CreationTimestamp.Time}
	// Nova gives a guest its server's ID as the system UUID. Google's and Amazon's are unrelated to their IDs.
	if uuid := node.Status.NodeInfo.SystemUUID; uuid != "" {
		if id, err := client.Instances.CanonicalID(openStack + ":///" + uuid); err == nil {
			n.idByUUID = id
		}
	}
	reported := strings.Split(node.Annotations[api.AnnotationAlphaProvidedIPAddr], ",")
	for _, a := range node.Status.Addresses {
		reported = append(reported, a.Address)
	}
	for _, text := range reported {
		if ip, err := netip.ParseAddr(text); err == nil {
			n.addresses = append(n.addresses, ip)
		}
	}
	return n
}

// match picks the Node's machine from all that the project has. It returns nil
// if none could be it, and an error where it cannot be sure.
func (n nodeIdentity) match(all []provider.Instance) (*provider.Instance, error) {
	var (
		fitting  []*provider.Instance
		doubtful *provider.Instance
	)
	for i := range all {
		in := &all[i]
		switch {
		case in.Status.ProviderID == n.idByUUID:
			return in, nil
		case !n.couldBeNamedAfter(in), n.predates(in):
		case n.admits(in):
			fitting = append(fitting, in)
		default:
			doubtful = in
		}
	}
	const advice = "give its kubelet --provider-id"
	switch {
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) > 1:
		return nil, provider.Errorf(provider.ErrConflict, "the name of node %q fits %d instances, such as %s and %s: %s",
			n.name, len(fitting), fitting[0].Status.ProviderID, fitting[1].Status.ProviderID, advice)
	case doubtful != nil:
		return nil, provider.Errorf(provider.ErrConflict, "the name of node %q fits instance %q, but its system UUID or addresses do not: %s",
			n.name, doubtful.Spec.Name, advice)
	}
	return nil, nil
}

// admits reports that nothing speaks against a machine whose name fits, though its ID is not the system UUID.
func (n nodeIdentity) admits(in *provider.Instance) bool {
	if n.predates(in) {
		return false
	}
	if len(n.addresses) > 0 && len(in.Status.Addresses) > 0 {
		return slices.ContainsFunc(in.Status.Addresses, func(a provider.Address) bool { return slices.Contains(n.addresses, a.IP) })
	}
	// Bare metal has a UUID of its own, so an unknown one does not rule out an exact name.
	return n.idByUUID == "" || in.Spec.Name == n.name
}

// predates reports that the machine has another UUID and is younger than the Node, so it has merely inherited the name.
func (n nodeIdentity) predates(in *provider.Instance) bool {
	if n.idByUUID == "" || n.registeredAt.IsZero() {
		return false
	}
	return in.Status.CreatedAt.After(n.registeredAt.Add(clockSkew))
}

// couldBeNamedAfter reports whether the Node's name is a host name of the machine, with or without a domain.
func (n nodeIdentity) couldBeNamedAfter(in *provider.Instance) bool {
	// A machine that is named in full may report only its first label.
	if short, _, _ := strings.Cut(in.Spec.Name, "."); cleanHostName(short) == n.name {
		return true
	}
	hostNames := hostNamesOf(in)
	labels := strings.Split(n.name, ".")
	for count := range labels {
		withoutDomain := cleanHostName(strings.Join(labels[:count+1], "."))
		if withoutDomain != "" && slices.Contains(hostNames, withoutDomain) {
			return true
		}
	}
	return false
}

// hostNamesOf returns the names that clouds give a machine: its own, its ID,
// and those that EC2 and Neutron's DHCP make from an address.
func hostNamesOf(in *provider.Instance) []string {
	names := []string{cleanHostName(in.Spec.Name), cleanHostName(in.Status.ID)}
	for _, a := range in.Status.Addresses {
		if a.Type == provider.AddressInternal && a.IP.Is4() {
			dashed := cleanHostName(a.IP.String())
			names = append(names, "ip-"+dashed, "host-"+dashed)
		}
	}
	return names
}

// cleanHostName makes a host name as Nova does: in lower case, with hyphens for
// spaces, dots and underscores, and without any other sign.
func cleanHostName(name string) string {
	name = strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9':
			return r
		case strings.ContainsRune(" ._-", r):
			return '-'
		}
		return -1
	}, strings.ToLower(name))
	return strings.Trim(name[:min(len(name), maxHostName)], "-")
}
