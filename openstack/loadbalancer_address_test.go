package openstack

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func publicBalancer(ext LoadBalancerExtension) provider.LoadBalancerSpec {
	spec := balancerSpec("web", 80)
	spec.Internal = false
	spec.Extensions = provider.Extend(ext)
	return spec
}

func (o *outsider) floatingIPAt(address netip.Addr) floatingIP {
	o.tb.Helper()
	found, err := o.listFloatingIPs(o.ctx, map[string][]string{}, func(f *floatingIP) bool { return f.Address == address })
	require.NoError(o.tb, err)
	require.Len(o.tb, found, 1)
	return found[0]
}

// checkAMovedAddress moves a load balancer's floating IP to another port, as in a
// blue-green switch. It runs on the lab too, and returns the floating IP.
func checkAMovedAddress(t testing.TB, client *provider.Client, o *outsider, spec provider.LoadBalancerSpec, green port, replaces bool) floatingIP {
	lb, err := client.LoadBalancers.Ensure(o.ctx, spec)
	require.NoError(t, err)
	moved := o.floatingIPAt(lb.Status.Address)
	require.NoError(t, o.associate(o.ctx, moved, green.ID, green.FixedIPs[0].Address))

	_, err = client.LoadBalancers.Ensure(o.ctx, spec)
	assert.ErrorIs(t, err, provider.ErrInUse)
	assert.ErrorIs(t, err, provider.ErrNeedsReplace)
	if replaces {
		lb, err = client.LoadBalancers.Ensure(o.ctx, spec, provider.AllowReplace())
		require.NoError(t, err)
		assert.NotEqual(t, moved.Address, lb.Status.Address)
	}
	require.NoError(t, client.LoadBalancers.Delete(o.ctx, spec.Name))
	moved = o.floatingIPAt(moved.Address)
	assert.Equal(t, green.ID, moved.PortID)
	assert.Empty(t, moved.Description)
	return moved
}

func TestAnAddressThatServesAnotherPortIsLeftThere(t *testing.T) {
	for _, replaces := range []bool{false, true} {
		inWorld(t, emu.Config{}, func(w *world) {
			o := w.outsider()
			checkAMovedAddress(w, w.Client, o, publicBalancer(LoadBalancerExtension{}), o.ports(o.createServer("green"))[0], replaces)
			assert.Equal(w, 1, w.count(emu.KindFloatingIP))
		})
	}
}

func TestAKeptFloatingIPOutlivesItsLoadBalancer(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		address := w.balancer(publicBalancer(LoadBalancerExtension{KeepFloatingIP: true})).Status.Address
		w.restart()
		for range 2 {
			require.NoError(w, w.LoadBalancers.Delete(w.ctx, "web"))
		}
		swept, err := w.Sweep(w.ctx, 0)
		require.NoError(w, err)
		assert.Empty(w, swept)

		successor := publicBalancer(LoadBalancerExtension{})
		successor.Name = "successor"
		successor.Address = address.String()
		assert.Equal(w, address, w.balancer(successor).Status.Address)
	})
}

func TestAFloatingIPKnowsWhetherItIsKeptWhenItsLoadBalancerGoesFirst(t *testing.T) {
	for name, clean := range map[string]func(*world) error{
		"Delete": func(w *world) error { return w.LoadBalancers.Delete(w.ctx, "web") },
		"Sweep":  func(w *world) error { _, err := w.Sweep(w.ctx, 0); return err },
	} {
		for keep, left := range map[bool]int{true: 1, false: 0} {
			t.Run(fmt.Sprint(name, "/", keep), func(t *testing.T) {
				inWorld(t, emu.Config{}, func(w *world) {
					lb := w.balancer(publicBalancer(LoadBalancerExtension{KeepFloatingIP: true}))
					assert.Equal(w, tags{"muster.keep-floating-ip=true"}, w.outsider().floatingIPAt(lb.Status.Address).Tags)
					w.balancer(publicBalancer(LoadBalancerExtension{KeepFloatingIP: keep}))
					w.cloud.Delete(lb.Status.ID)
					w.restart()
					require.NoError(w, clean(w))
					assert.Equal(w, left, w.count(emu.KindFloatingIP))
				})
			})
		}
	}
}

func TestAHiddenFloatingSubnetIsGivenByID(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		public, err := w.outsider().resolver.network(w.ctx, "network", "public")
		require.NoError(w, err)
		spec := publicBalancer(LoadBalancerExtension{FloatingSubnet: public.Subnets[0]})
		made := w.during(func() { assert.Equal(w, spec.Extensions, w.balancer(spec).Spec.Extensions) })
		assert.Contains(w, made.to("POST", "/floatingips")[0].Body, `"subnet_id":"`+public.Subnets[0])

		// Nothing shows that the address is from elsewhere, so it stays.
		address := w.balancer(publicBalancer(LoadBalancerExtension{})).Status.Address
		assert.Equal(w, address, w.balancer(spec).Status.Address)
	})
}

func TestAVIPOnAnExternalNetworkIsTheAddress(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(groupSpec("web", 1))
		spec := checkedBalancer(80)
		spec.Network = "public"
		spec.Internal = false
		spec.Address = "198.18.7.7"
		internal := spec
		internal.Internal = true
		refusesInternal := func() {
			assert.Empty(w, w.during(func() {
				_, err := w.LoadBalancers.Ensure(w.Context(), internal, provider.AllowReplace())
				requireField(w, err, provider.ErrInvalid, "internal")
			}).writes())
		}
		refusesInternal()
		lb := w.balancer(spec)
		requireServing(w, spec, lb, 1)
		assert.Equal(w, spec.Address, lb.Status.Address.String())
		assert.Empty(w, w.during(func() { w.balancer(spec); w.balancer(lb.Spec) }).writes())
		refusesInternal()
		assert.Zero(w, w.count(emu.KindFloatingIP))
	})
}
