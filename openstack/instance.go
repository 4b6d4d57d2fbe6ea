package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// parallelReads bounds the reads that one call of a driver has in flight.
	parallelReads = 8
	// maxFaults bounds the memory of why servers failed.
	maxFaults = 20000
)

// instanceDriver manages Nova servers, with their floating IPs, ports, volumes and server groups.
type instanceDriver struct {
	*session
	resolver     *resolver
	regionalIDs  bool
	addressRules addressRules
	beforeCreate func(provider.InstanceSpec, *ServerOptions) error

	lists        retry.Shared[provider.ListRequest, []provider.Instance]
	byName       retry.Shared[string, []server]
	ports        retry.Shared[holder, []port]
	floating     retry.Shared[holder, *floatingIPs]
	volumes      retry.Shared[holder, []volume]
	serverGroups retry.Shared[holder, *serverGroups]

	// deletions holds, by ID, the servers whose hosts have been asked to delete them.
	deletions *expiring.Map[string, deletion]
	// withoutDuplicates holds the IDs of the servers that were lately seen to have no duplicate volumes.
	withoutDuplicates *expiring.Map[string, struct{}]

	mu sync.Mutex
	// faults holds the reasons that lists leave out, by server ID and time of update.
	faults map[string]*fault
	// ownPorts holds the holders seen to have ports of their own, which spares the others a list of ports.
	ownPorts map[holder]bool
	// usesVolumes is true for the holders seen to have volumes, and false for the groups seen to have none.
	usesVolumes map[holder]bool
	// locked holds the IDs of the servers that were locked when last seen.
	locked map[string]bool
}

// readLag is how long a new server may be missing from reads, as when a database replica or a cell falls behind.
const readLag = time.Minute

// Traits implements [provider.TraitReporter].
func (d *instanceDriver) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.projectID, Region: d.region, ReadLag: readLag}
}

// Get implements [provider.InstanceDriver].
func (d *instanceDriver) Get(ctx context.Context, req provider.GetRequest) (*provider.Instance, error) {
	id, err := d.serverID(req.ProviderID)
	if err != nil {
		return nil, err
	}
	s, err := d.server(ctx, id)
	if err != nil {
		return nil, err
	}
	rules, err := d.rulesFor(ctx, *s)
	if err != nil {
		return nil, err
	}
	n, _ := parseNotes(s.Metadata)
	if s.missesFloatingIP(n) {
		_ = d.fetchFloatingIP(ctx, s) // See observeAll.
	}
	return new(d.observe(s, n, rules)), nil
}

func (d *instanceDriver) server(ctx context.Context, id string) (*server, error) {
	s, err := get[server](ctx, d.nova, "servers", id, "server")
	switch {
	case err != nil:
		return nil, err
	case s.gone():
		return nil, provider.Errorf(provider.ErrNotFound, "server %s has been deleted", id)
	case s.ID != id || s.Name == "":
		return nil, provider.Errorf(provider.ErrUnavailable, "Nova cannot reach the cell that holds server %s", id)
	}
	return &s, nil
}

// errEnough ends a list that has reached its limit.
var errEnough = errors.New("the list is long enough")

// List implements [provider.InstanceDriver].
func (d *instanceDriver) List(ctx context.Context, req provider.ListRequest) ([]provider.Instance, error) {
	wanted, filter := selecting(req)
	selected := func(s *server) bool { return s.Tags.hasAll(wanted) }
	if req.Name != "" {
		servers, err := d.serversNamed(ctx, req.Name)
		if err != nil {
			return nil, err
		}
		return d.observeAll(ctx, nil, servers, selected)
	}
	if req.Limit > 0 {
		filter.Set("limit", strconv.Itoa(req.Limit))
	}
	all, err := d.lists.Get(ctx, req, func(ctx context.Context) (all []provider.Instance, err error) {
		err = eachPage(ctx, d.nova, "servers/detail", "servers", filter, func(page []server) (err error) {
			all, err = d.observeAll(ctx, all, page, selected)
			if err == nil && req.Limit > 0 && len(all) >= req.Limit {
				return errEnough
			}
			return err
		})
		if errors.Is(err, errEnough) {
			return all[:req.Limit], nil
		}
		return all, err
	})
	if err != nil {
		return nil, err
	}
	return slices.Clone(all), nil
}

// regexSpecial matches what has a meaning to the database's regular expressions, or no single byte in them.
var regexSpecial = regexp.MustCompile(`[^-\w ]+`)

// serversNamed returns everyone's servers of that name.
func (d *instanceDriver) serversNamed(ctx context.Context, name string) ([]server, error) {
	if !storableText.MatchString(name) || len([]rune(name)) > maxText {
		return nil, nil
	}
	return d.byName.Get(ctx, name, func(ctx context.Context) ([]server, error) {
		// Nova's filter is an unanchored regular expression that ignores case, in a dialect
		// that depends on its database. A wildcard means the same in all of them.
		pattern := "^" + regexSpecial.ReplaceAllString(name, ".+") + "$"
		return list(ctx, d.nova, "servers/detail", "servers", url.Values{"name": {pattern}}, func(s *server) bool { return s.Name == name })
	})
}

// observeAll appends the selected servers to into.
func (d *instanceDriver) observeAll(ctx context.Context, into []provider.Instance, servers []server, selected func(*server) bool) ([]provider.Instance, error) {
	servers = slices.DeleteFunc(slices.Clone(servers), func(s server) bool { return s.gone() || !selected(&s) })
	rules, err := d.rulesFor(ctx, servers...)
	if err != nil {
		return nil, err
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	allNotes := make([]notes, len(servers))
	for i := range servers {
		s := &servers[i]
		allNotes[i], _ = parseNotes(s.Metadata)
		switch {
		case s.state() == provider.StateFailed && s.Fault == nil:
			reads.Go(func() error { return d.fetchFault(ctx, s) })
		case s.missesFloatingIP(allNotes[i]):
			reads.Go(func() error {
				_ = d.fetchFloatingIP(ctx, s) // If Neutron fails, the server still shows as Nova has it.
				return nil
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for i := range servers {
		if !servers[i].gone() {
			into = append(into, d.observe(&servers[i], allNotes[i], rules))
		}
	}
	return into, nil
}

func (s *server) missesFloatingIP(n notes) bool {
	settled := s.state() == provider.StateRunning || s.state() == provider.StateStopped
	return n.PublicIP && settled && s.Addresses.lackFloatingIP()
}

// fetchFault fills in why a server failed. Lists omit that for a server that found no host.
func (d *instanceDriver) fetchFault(ctx context.Context, s *server) error {
	key := fmt.Sprint(s.ID, s.Updated.Unix())
	d.mu.Lock()
	s.Fault = d.faults[key]
	d.mu.Unlock()
	if s.Fault != nil {
		return nil
	}
	alone, err := d.server(ctx, s.ID)
	if errors.Is(err, provider.ErrNotFound) {
		*s = server{Status: "DELETED"}
		return nil
	}
	if err != nil || alone.Fault == nil {
		return err
	}
	s.Fault = alone.Fault
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.faults == nil || len(d.faults) >= maxFaults {
		d.faults = map[string]*fault{}
	}
	d.faults[key] = s.Fault
	return nil
}

// observe returns a server in portable form, and remembers what later steps need to know of it.
func (d *instanceDriver) observe(s *server, n notes, rules addressRules) provider.Instance {
	in := s.describe(n, rules)
	in.Status.ProviderID = d.providerID(s.ID)
	in.Status.Region = d.region
	if in.Status.State == provider.StateDeleting {
		d.noteDeletion(s)
	}
	h := holderOf(in.Owner, s.Name, in.Status.Membership)
	d.noteVolumes(h, hasVolumes(in.Spec.Template))
	d.mu.Lock()
	defer d.mu.Unlock()
	if n.OwnPorts {
		d.ownPorts[h] = true
	}
	if s.Locked {
		d.locked[s.ID] = true
	} else {
		delete(d.locked, s.ID)
	}
	return in
}

// reread returns the server behind an instance. It costs no request if this pass found the instance by name.
func (d *instanceDriver) reread(ctx context.Context, in *provider.Instance) (*server, error) {
	servers, err := d.serversNamed(ctx, in.Spec.Name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(servers, func(s server) bool { return s.ID == in.Status.ID }); i >= 0 {
		return &servers[i], nil
	}
	s, err := d.server(ctx, in.Status.ID)
	if errors.Is(err, provider.ErrNotFound) {
		return nil, provider.Errorf(provider.ErrBusy, "server %q was deleted while it was being read", in.Spec.Name)
	}
	return s, err
}
