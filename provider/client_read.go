package provider

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
)

// resource is what the loop needs to know about a result.
type resource[R any] interface {
	owner() string
	name() string
	version() string
	// exported returns a copy for the caller, with its Version.
	exported() R
}

func (m Marks) owner() string { return m.Owner }

func (g NodeGroup) name() string    { return g.Spec.Name }
func (i Instance) name() string     { return i.Spec.Name }
func (l LoadBalancer) name() string { return l.Spec.Name }

func (g NodeGroup) version() string {
	g.Spec.Size = nil
	return digest(g.Spec)
}
func (i Instance) version() string     { return digest(i.Spec) }
func (l LoadBalancer) version() string { return digest(l.Spec) }

func (g NodeGroup) exported() NodeGroup {
	g = *g.DeepCopy()
	g.Spec.Size = nil
	g.Version = g.version()
	if g.Status.Members == nil {
		g.Status.Members = []Member{}
	}
	hide := func(e *Error) {
		if e != nil {
			e.Message = g.Spec.Template.UserData.Redact(e.Message)
		}
	}
	hide(g.Status.Error)
	for _, m := range g.Status.Members {
		hide(m.Error)
	}
	return g
}

func (i Instance) exported() Instance {
	i = *i.DeepCopy()
	i.Spec.Template.UserData = ""
	i.Version = i.version()
	return i
}

func (l LoadBalancer) exported() LoadBalancer {
	l = *l.DeepCopy()
	l.Version = l.version()
	if l.Status.Addresses == nil && l.Status.Address.IsValid() {
		l.Status.Addresses = []netip.Addr{l.Status.Address}
	}
	return l
}

func export[R resource[R]](r *R) *R {
	if r == nil {
		return nil
	}
	return new((*r).exported())
}

// digest identifies a value by its JSON.
func digest[T any](v T) string {
	data, _ := json.Marshal(v)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

func notOwned(owner string) *Error {
	if owner == "" {
		return Errorf(ErrNotOwned, "it has no owner, and only Ensure with Adopt takes it over")
	}
	return Errorf(ErrNotOwned, "it belongs to %q", owner)
}

// readToChange reads a node group or a load balancer in order to change it.
func readToChange[R resource[R], G any](ctx context.Context, driver Driver[R, G], support *Support, r ReadRequest) (View[R, G], error) {
	view, err := driver.Read(ctx, r)
	if err != nil || !r.IncludeUnowned || support.UniqueNames {
		return view, err
	}
	found := view.Observed()
	if found == nil || (*found).owner() == "" || (*found).owner() == r.Owner {
		return view, nil
	}
	// There is nothing to adopt, and another owner's namesake is no obstacle.
	return driver.Read(ctx, ReadRequest{Owner: r.Owner, Name: r.Name})
}

// unreadPart returns why a view lacks a part of its resource, or nil.
func unreadPart[R, G any](view View[R, G]) error {
	if partial, ok := view.(PartialView); ok {
		return partial.Unread()
	}
	return nil
}

// get is Get for node groups and load balancers.
func get[R resource[R], G any](ctx context.Context, client *Client, driver Driver[R, G], ref Ref, opts []CallOption) (*R, error) {
	return invoke(ctx, client, "Get", ref, opts, func(ctx context.Context, c *call) (*R, error) {
		if err := client.validateName(ref); err != nil {
			return nil, err
		}
		found, err := read(ctx, c, func(ctx context.Context) (*R, error) {
			request := ReadRequest{Owner: client.Owner(), Name: ref.Name, IncludeUnowned: c.includeUnowned}
			request.BackendsOnly = c.backendsOnly && ref.Kind == KindLoadBalancer
			if c.includeUnowned {
				request.AdoptID = c.adoptID
			}
			view, err := present(driver.Read(ctx, request))
			if err != nil {
				return nil, err
			}
			return view.Observed(), unreadPart(view)
		})
		switch {
		case found == nil && err == nil:
			return nil, ErrNotFound
		case found != nil && (*found).owner() != client.Owner() && !c.includeUnowned:
			return nil, notOwned((*found).owner())
		}
		return export(found), err
	})
}

type lister[R any] interface {
	List(context.Context, ListRequest) ([]R, error)
}

// list is List for every kind.
func list[R resource[R]](ctx context.Context, client *Client, driver lister[R], kind Kind, opts []CallOption) ([]R, error) {
	return invoke(ctx, client, "List", Ref{Kind: kind}, opts, func(ctx context.Context, c *call) ([]R, error) {
		found, err := read(ctx, c, func(ctx context.Context) ([]R, error) {
			return present(driver.List(ctx, ListRequest{Owner: client.Owner(), IncludeUnowned: c.includeUnowned}))
		})
		if err != nil && len(found) == 0 {
			return nil, err
		}
		results := make([]R, 0, len(found))
		for _, r := range found {
			if c.includeUnowned || r.owner() == client.Owner() {
				results = append(results, r.exported())
			}
		}
		slices.SortStableFunc(results, func(a, b R) int { return strings.Compare(a.name(), b.name()) })
		return results, err
	})
}
