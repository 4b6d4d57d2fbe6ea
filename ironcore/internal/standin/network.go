package standin

import (
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster/muster/ironcore/internal/api"
)

const (
	interfaceFinalizer    = "apinet.ironcore.dev/networkinterface"
	loadBalancerFinalizer = "apinet.ironcore.dev/loadbalancer"
)

// addressPool is what has been allocated from one parent Prefix.
type addressPool struct {
	last netip.Addr
	free []netip.Addr
}

// prefix allocates one address from the parent. When there is none left it waits, with no sign of why.
func (c *Controllers) prefix(p api.Prefix) error {
	if p.Spec.Prefix != "" || p.DeletionTimestamp != nil {
		return nil
	}
	parent := get[*api.Prefix](c, p.Spec.ParentRef.Name)
	if parent == nil {
		return nil
	}
	whole, err := netip.ParsePrefix(parent.Spec.Prefix)
	if err != nil || (p.Spec.IPFamily != "" && p.Spec.IPFamily != parent.Spec.IPFamily) {
		return nil
	}
	pool := c.addresses[KeyOf(parent)]
	if pool == nil {
		pool = &addressPool{last: whole.Addr()}
		c.addresses[KeyOf(parent)] = pool
	}
	var addr netip.Addr
	switch {
	case whole.Contains(pool.last.Next()):
		pool.last = pool.last.Next()
		addr = pool.last
	case len(pool.free) > 0:
		addr = pool.free[0]
		pool.free = pool.free[1:]
	default:
		return nil
	}
	p.Spec.Prefix = netip.PrefixFrom(addr, addr.BitLen()).String()
	return c.store.Update(&p)
}

// release returns the address of a deleted Prefix to its parent.
func (c *Controllers) release(obj api.Object) {
	p, ok := obj.(*api.Prefix)
	if !ok {
		return
	}
	delete(c.addresses, KeyOf(p))
	parent := Key{api.KindPrefix, p.Namespace, p.Spec.ParentRef.Name}
	if prefix, err := netip.ParsePrefix(p.Spec.Prefix); err == nil && c.addresses[parent] != nil {
		c.addresses[parent].free = append(c.addresses[parent].free, prefix.Addr())
		c.wakeReaders(parent)
	}
}

func prefixName(owner api.Object, index int) string {
	return owner.GetName() + "-" + strconv.Itoa(index)
}

func (c *Controllers) makePrefixes(owner api.Object, sources []api.IPSource) error {
	for i, source := range sources {
		if name := prefixName(owner, i); source.Ephemeral != nil && fits(name) && get[*api.Prefix](c, name) == nil {
			prefix := &api.Prefix{ObjectMeta: ephemeral(owner, name, nil), Spec: source.Ephemeral.Template.Spec}
			if err := c.store.Create(prefix); err != nil {
				return err
			}
		}
	}
	return nil
}

// allocated returns the addresses of sources, or nil while one is missing.
func (c *Controllers) allocated(owner api.Object, sources []api.IPSource) []string {
	var ips []string
	for i, source := range sources {
		if source.Ephemeral == nil {
			ips = append(ips, source.Value)
			continue
		}
		p := get[*api.Prefix](c, prefixName(owner, i))
		if p == nil || !metav1.IsControlledBy(p, owner) {
			return nil
		}
		prefix, err := netip.ParsePrefix(p.Spec.Prefix)
		if err != nil {
			return nil
		}
		ips = append(ips, prefix.Addr().String())
	}
	return ips
}

func (c *Controllers) publicAddress(family corev1.IPFamily) string {
	v6 := family == corev1.IPv6Protocol
	c.public[v6] = c.public[v6].Next()
	return c.public[v6].String()
}

func (c *Controllers) virtualIP(vip api.VirtualIP) error {
	if vip.Status.IP != "" || vip.DeletionTimestamp != nil || !c.hasLasted(&vip, "allocate", c.cfg.Wiring) {
		return nil
	}
	vip.Status.IP = c.publicAddress(vip.Spec.IPFamily)
	return c.store.UpdateStatus(&vip)
}

func (c *Controllers) networkInterface(nic api.NetworkInterface) error {
	switch {
	case nic.DeletionTimestamp != nil:
		return c.removeFinalizer(&nic, interfaceFinalizer)
	case !slices.Contains(nic.Finalizers, interfaceFinalizer):
		return c.addFinalizer(&nic, interfaceFinalizer)
	}
	if err := c.makePrefixes(&nic, nic.Spec.IPs); err != nil {
		return err
	}
	status := api.NetworkInterfaceStatus{State: api.InterfaceAvailable, IPs: c.allocated(&nic, nic.Spec.IPs)}
	if source := nic.Spec.VirtualIP; source != nil {
		name := source.VirtualIPRef.Name
		if source.Ephemeral != nil {
			name = nic.Name
		}
		if vip := get[*api.VirtualIP](c, name); vip != nil {
			status.VirtualIP = vip.Status.IP
		} else if source.Ephemeral != nil {
			return c.store.Create(&api.VirtualIP{ObjectMeta: ephemeral(&nic, name, nil), Spec: source.Ephemeral.Template.Spec})
		}
	}
	wired := nic.Spec.ProviderID != "" && status.IPs != nil && c.hasLasted(&nic, "wire", c.cfg.Wiring)
	unchanged := slices.Equal(status.IPs, nic.Status.IPs) && status.VirtualIP == nic.Status.VirtualIP
	if !wired || unchanged {
		return nil
	}
	nic.Status = status
	return c.store.UpdateStatus(&nic)
}

func (c *Controllers) loadBalancer(lb api.LoadBalancer) error {
	switch {
	case lb.DeletionTimestamp != nil && !c.hasLasted(&lb, "unwire", c.cfg.Wiring):
		return nil
	case lb.DeletionTimestamp != nil:
		return c.removeFinalizer(&lb, loadBalancerFinalizer)
	case !slices.Contains(lb.Finalizers, loadBalancerFinalizer):
		return c.addFinalizer(&lb, loadBalancerFinalizer)
	}
	if err := c.makePrefixes(&lb, lb.Spec.IPs); err != nil {
		return err
	}
	network := get[*api.Network](c, lb.Spec.NetworkRef.Name)
	if network == nil {
		return nil
	}
	if err := c.routeBySelector(&lb, network); err != nil {
		return err
	}
	// The network's own object cannot change its type, so the first addresses stay.
	if len(lb.Status.IPs) > 0 || !c.hasLasted(&lb, "wire", c.cfg.Wiring) {
		return nil
	}
	lb.Status.IPs = c.allocated(&lb, lb.Spec.IPs)
	if lb.Spec.Type == api.Public {
		for _, family := range lb.Spec.IPFamilies {
			lb.Status.IPs = append(lb.Status.IPs, c.publicAddress(family))
		}
	}
	if lb.Status.IPs == nil {
		return nil
	}
	return c.store.UpdateStatus(&lb)
}

// routeBySelector writes the routing of a load balancer that has a selector, over anyone else's.
func (c *Controllers) routeBySelector(lb *api.LoadBalancer, network *api.Network) error {
	if lb.Spec.NetworkInterfaceSelector == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(lb.Spec.NetworkInterfaceSelector)
	if err != nil {
		return nil
	}
	c.watch(Key{Kind: api.KindNetworkInterface, Namespace: lb.Namespace})
	var destinations []api.Destination
	for _, obj := range c.store.List(api.KindNetworkInterface, lb.Namespace) {
		nic := obj.(*api.NetworkInterface)
		if nic.Spec.NetworkRef.Name != network.Name || nic.Status.State != api.InterfaceAvailable ||
			!selector.Matches(labels.Set(nic.Labels)) {
			continue
		}
		for _, ip := range nic.Status.IPs {
			destinations = append(destinations, api.Destination{
				IP: ip, TargetRef: api.TargetRef{Name: nic.Name, UID: nic.UID, ProviderID: nic.Spec.ProviderID},
			})
		}
	}

	found := get[*api.LoadBalancerRouting](c, lb.Name)
	if found == nil {
		return c.store.Create(&api.LoadBalancerRouting{
			ObjectMeta:   metav1.ObjectMeta{Namespace: lb.Namespace, Name: lb.Name, OwnerReferences: api.OwnedBy(lb)},
			NetworkRef:   api.UIDRef{Name: network.Name, UID: network.UID},
			Destinations: destinations,
		})
	}
	if slices.Equal(found.Destinations, destinations) {
		return nil
	}
	routing := *found
	routing.Destinations = destinations
	return c.store.Update(&routing)
}
