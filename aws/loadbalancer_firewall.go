package aws

import (
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// firewall is the security group that OpenFirewall puts on the backends' primary
// interfaces. The zero value is none, and needs no write.
type firewall struct {
	*loadBalancers
	group, vpc string
	// interfaces are those that have the group.
	interfaces []ec2types.NetworkInterface
}

func (v *balancerView) readFirewall(ctx context.Context, want layout) (firewall, error) {
	g := v.group(want.vpc, backendsGroup)
	if g == nil || !want.OpenFirewall {
		return firewall{}, nil
	}
	interfaces, err := v.describeInterfaces(ctx, filter("group-id", *g.GroupId))
	return firewall{loadBalancers: v.loadBalancers, group: *g.GroupId, vpc: want.vpc, interfaces: interfaces}, err
}

func instanceOf(nic ec2types.NetworkInterface) string {
	return sdk.ToString(orZero(nic.Attachment).InstanceId)
}

// lacking returns the backends, present and to come, that do not have the group.
func (f firewall) lacking(r roster) (ids []string) {
	if f.group == "" {
		return nil
	}
	has := map[string]bool{}
	for _, nic := range f.interfaces {
		has[instanceOf(nic)] = true
	}
	for id := range r.stays {
		if !has[id] && (r.joins[id] || r.serving[id]) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// admissions add the group to those of the instances that can take it.
func (f firewall) admissions(ids []string, machines map[string]ec2types.Instance) (writes []provider.Write) {
	for _, id := range ids {
		machine := machines[id]
		if stateOf(machine) == provider.StateDeleting || sdk.ToString(machine.VpcId) != f.vpc {
			continue
		}
		for _, nic := range machine.NetworkInterfaces {
			if sdk.ToInt32(orZero(nic.Attachment).DeviceIndex) == 0 {
				writes = append(writes, f.attachGroup(sdk.ToString(nic.NetworkInterfaceId), f.group))
			}
		}
	}
	return writes
}

// dismissals take the group from the machines that are no longer backends. EC2 tracks
// the connections that came through a load balancer, so those that are draining go on.
func (f firewall) dismissals(r roster) (writes []provider.Write) {
	for _, nic := range f.interfaces {
		if id := instanceOf(nic); id != "" && !r.stays[id] {
			writes = append(writes, f.detachGroup(sdk.ToString(nic.NetworkInterfaceId), f.group))
		}
	}
	return writes
}

func (d *loadBalancers) attachGroup(nic, group string) provider.Write {
	return driverkit.Write(fmt.Sprintf("add security group %s to %s", group, nic), func(ctx context.Context) error {
		return d.editGroups(ctx, nic, func(ids []string) []string { return append(without(ids, group), group) })
	})
}

func (d *loadBalancers) detachGroup(nic, group string) provider.Write {
	return driverkit.Write(fmt.Sprintf("remove security group %s from %s", group, nic), func(ctx context.Context) error {
		return unlessGone(d.editGroups(ctx, nic, func(ids []string) []string { return without(ids, group) }))
	})
}

func without(ids []string, id string) []string {
	return slices.DeleteFunc(ids, func(other string) bool { return other == id })
}

// editGroups changes an interface's security groups. EC2 can only set the whole list, so it reads that just before.
func (d *loadBalancers) editGroups(ctx context.Context, nic string, edit func([]string) []string) error {
	unlock, err := d.lockInterface(ctx, nic)
	if err != nil {
		return err
	}
	defer unlock()
	found, err := d.describeInterfaces(ctx, filter("network-interface-id", nic))
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return provider.Errorf(provider.ErrNotFound, "there is no network interface %s", nic)
	}
	var ids []string
	for _, g := range found[0].Groups {
		ids = append(ids, sdk.ToString(g.GroupId))
	}
	if written, ok := d.writtenGroups.Get(nic); ok && !slices.Equal(written, slices.Sorted(slices.Values(ids))) {
		return provider.Errorf(provider.ErrBusy, "EC2 does not show the last change to the network interface %s yet", nic)
	}
	ids = edit(ids)
	_, err = d.ec2.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &nic, Groups: ids})
	if err == nil {
		d.writtenGroups.Set(nic, slices.Sorted(slices.Values(ids)))
	}
	return err
}

func (d *loadBalancers) lockInterface(ctx context.Context, nic string) (unlock func(), _ error) {
	var lock chan struct{}
	d.interfaceLocks.Update(nic, func(stored *chan struct{}) {
		if *stored == nil {
			*stored = make(chan struct{}, 1)
		}
		lock = *stored
	})
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
