package ironcore

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// machine is a Machine with all else that describes it. It is shared, and never modified.
type machine struct {
	*api.Machine
	// interfaces has an entry for each of the spec's, which is nil until that one exists.
	interfaces []*api.NetworkInterface
	zone       provider.Zone
	// stockout is set while the machine or one of its volumes has no pool, if a scheduler has said that none has room.
	stockout *stockout
}

// scope selects machines. With a name it selects that machine, whoever owns it. Otherwise
// owner and group each narrow the selection if set, so the zero scope selects all.
type scope struct{ name, owner, group string }

func (s scope) labels() map[string]string {
	return withoutEmpty(map[string]string{driverkit.LabelOwner: s.owner, driverkit.LabelGroup: s.group})
}

// snapshot is the machines of one scope, in the order of their names.
type snapshot []*machine

func (s snapshot) named(name string) *machine {
	if i, ok := slices.BinarySearchFunc(s, name, func(m *machine, name string) int { return cmp.Compare(m.Name, name) }); ok {
		return s[i]
	}
	return nil
}

// machines reads machines. Within a pass each scope is read once, so the drivers
// can go back from a portable instance to its objects at no cost.
type machines struct {
	kubeClient
	catalog *catalog
	reads   retry.Shared[scope, snapshot]
}

func (r *machines) in(ctx context.Context, s scope) (snapshot, error) {
	return r.reads.Get(ctx, s, func(ctx context.Context) (snapshot, error) { return r.read(ctx, s) })
}

// named returns the machine of that name, or nil. It looks first in the given scope.
func (r *machines) named(ctx context.Context, name string, first scope) (*machine, error) {
	for _, s := range []scope{first, {name: name}} {
		if found, err := r.in(ctx, s); err != nil || found.named(name) != nil {
			return found.named(name), err
		}
	}
	return nil, nil
}

func (r *machines) read(ctx context.Context, s scope) (snapshot, error) {
	objects, listed, err := r.objects(ctx, s)
	if err != nil {
		return nil, err
	}
	found := make(snapshot, len(objects))
	for i, obj := range objects {
		m := &machine{Machine: obj}
		if m.zone, err = r.catalog.locate(ctx, &obj.Spec); err != nil {
			return nil, err
		}
		if m.interfaces, err = r.interfaces(ctx, obj, listed, s); err != nil {
			return nil, err
		}
		found[i] = m
	}
	slices.SortFunc(found, func(a, b *machine) int { return cmp.Compare(a.Name, b.Name) })
	return found, r.findStockouts(ctx, found)
}

// objects returns a scope's Machines, and those interfaces that one list can give.
func (r *machines) objects(ctx context.Context, s scope) ([]*api.Machine, map[string]*api.NetworkInterface, error) {
	if s.name != "" {
		m, err := find[api.Machine](ctx, r.kubeClient, s.name)
		if m == nil {
			return nil, nil, err
		}
		return []*api.Machine{m}, nil, nil
	}
	query := kubeapi.Query{Labels: s.labels()}
	objects, err := list[api.Machine](ctx, r.kubeClient, query)
	if len(objects) == 0 {
		return nil, nil, err
	}
	interfaces, err := list[api.NetworkInterface](ctx, r.kubeClient, query)
	return objects, byName(interfaces), err
}

func (r *machines) interfaces(ctx context.Context, m *api.Machine, listed map[string]*api.NetworkInterface, s scope) ([]*api.NetworkInterface, error) {
	// A list by marks misses an interface that is borrowed or has lost its labels, so those are read by
	// name. A machine that is starting or being deleted often has none, so it is spared the request.
	settled := !deleting(m) && !isPending(m)
	readMissing := s.name != "" || (s != (scope{}) && settled)

	interfaces := make([]*api.NetworkInterface, len(m.Spec.NetworkInterfaces))
	for i, entry := range m.Spec.NetworkInterfaces {
		name := entry.ObjectName(m.Name)
		nic := listed[name]
		if nic == nil && readMissing {
			var err error
			if nic, err = find[api.NetworkInterface](ctx, r.kubeClient, name); err != nil {
				return nil, err
			}
		}
		// An earlier machine of the same name may have left its own behind for a moment.
		if nic != nil && (entry.Ephemeral == nil || metav1.IsControlledBy(nic, m)) {
			interfaces[i] = nic
		}
	}
	return interfaces, nil
}

// pending reports that the machine has yet to start.
func (m *machine) pending() bool { return isPending(m.Machine) }

func isPending(m *api.Machine) bool {
	return cmp.Or(m.Status.State, api.MachinePending) == api.MachinePending
}
