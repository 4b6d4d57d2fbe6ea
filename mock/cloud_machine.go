package mock

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// machine is an instance as the cloud holds it.
type machine struct {
	id string
	provider.Marks
	membership provider.Membership
	spec       provider.InstanceSpec
	// extraLabels are not from the spec: Label added them, or they were there before adoption.
	extraLabels map[string]string
	state       provider.State
	addresses   []provider.Address
	failure     *provider.Error
	// ran is true once the machine has been running.
	ran bool
	// seeded is true for a machine from AddInstance.
	seeded bool

	// health is what load balancers' checks find while it runs.
	health provider.Health

	createdAt, startedAt, failedAt time.Time
	change                         *change
}

// shows reports that reads have caught up with the machine's creation.
func (c *Cloud) shows(m *machine) bool {
	return c.config.ReadLag == 0 || m.seeded || time.Since(m.createdAt) >= c.config.ReadLag
}

// journalLength is the least number of changes that the journal holds.
const journalLength = 10000

// noteChange notes that reads of the machine now give another answer.
func (c *Cloud) noteChange(m *machine) {
	if len(c.journal) == 2*journalLength {
		c.journal = slices.Clone(c.journal[journalLength:])
		c.journalStart += journalLength
	}
	c.journal = append(c.journal, m)
}

func (c *Cloud) dropMachine(m *machine) {
	delete(c.byID, m.id)
	c.noteChange(m)
}

// launch serves a request to create a machine.
func (c *Cloud) launch(goal provider.InstanceGoal) (*machine, error) {
	takesToken := c.config.ReadLag > 0 && goal.Token != ""
	if m := c.byToken[goal.Token]; m != nil {
		if c.byID[m.id] == nil || m.state == provider.StateDeleting {
			return nil, provider.Errorf(provider.ErrConflict, "the token's machine has been deleted")
		}
		return m, nil
	}
	m, err := c.createMachine(goal.Marks, goal.Membership, goal.Spec)
	if err == nil && takesToken {
		c.byToken[goal.Token] = m
	}
	return m, err
}

func (c *Cloud) createMachine(marks provider.Marks, membership provider.Membership, spec *provider.InstanceSpec) (*machine, error) {
	if err := cmp.Or(c.config.checkSpec(spec), c.checkQuota(provider.KindInstance, len(c.machines))); err != nil {
		return nil, err
	}
	if s := c.capabilities.Instances; s != nil && s.UniqueNames &&
		slices.ContainsFunc(c.machines, func(m *machine) bool { return m.spec.Name == spec.Name }) {
		return nil, provider.Errorf(provider.ErrConflict, "the name %q is taken", spec.Name)
	}
	m := &machine{
		id: c.newID("i"), Marks: marks, membership: membership, spec: *spec.DeepCopy(),
		health: provider.Healthy, state: provider.StatePending, createdAt: time.Now(),
	}
	fits := func(zone string) bool { return c.hasRoom(zone) && !c.soldOut(zone, spec.Template) }
	if m.spec.Zone == "" {
		m.spec.Zone = c.config.Zones[max(slices.IndexFunc(c.config.Zones, fits), 0)]
	}
	if m.spec.Template.MachineType == Unschedulable || !fits(m.spec.Zone) {
		m.failure = provider.Errorf(provider.ErrOutOfCapacity, "no host has room for %s", m.spec.Template.MachineType)
	}
	switch {
	case m.failure == nil:
		c.changeMachine(m, c.config.BootTime, provider.StatePending, provider.StateRunning)
	case c.config.RefuseInReply:
		return nil, m.failure
	case c.config.CreateByOperation:
		c.noteChange(m)
		c.begin(&m.change, c.config.ChangeTime, func() { c.dropMachine(m) }, m.spec.Name, m.membership.NodeGroup)
	default:
		c.changeMachine(m, c.config.ChangeTime, provider.StatePending, provider.StateFailed)
	}
	c.machines = append(c.machines, m)
	c.byID[m.id] = m
	return m, nil
}

func (c *Cloud) hasRoom(zone string) bool {
	room, limited := c.capacity[zone]
	if !limited {
		return true
	}
	for _, m := range c.machines {
		if m.spec.Zone == zone && (m.ran || m.failure == nil) {
			room--
		}
	}
	return room > 0
}

func (c *Cloud) changeMachine(m *machine, takes time.Duration, meanwhile, then provider.State) {
	m.state = meanwhile
	c.noteChange(m)
	c.begin(&m.change, takes, func() { c.setState(m, then) }, m.spec.Name, m.membership.NodeGroup)
}

func (c *Cloud) setState(m *machine, state provider.State) {
	m.state = state
	c.noteChange(m)
	switch state {
	case provider.StateRunning:
		m.ran = true
		m.startedAt = time.Now()
		m.failure = nil
		c.connect(m)
	case provider.StateFailed:
		m.failedAt = time.Now()
	}
}

// connect gives a machine that has run the addresses that its spec asks for.
func (c *Cloud) connect(m *machine) {
	t := &m.spec.Template
	if len(m.addresses) == 0 {
		for _, n := range append([]provider.NetworkAttachment{{Network: t.Network}}, t.AdditionalNetworks...) {
			m.addresses = append(m.addresses, provider.Address{Type: provider.AddressInternal, IP: c.newIP(true, provider.IPv4), Network: n.Network})
		}
	}
	external := func(a provider.Address) bool { return a.Type == provider.AddressExternal }
	if !t.PublicIP {
		m.addresses = slices.DeleteFunc(m.addresses, external)
	} else if !slices.ContainsFunc(m.addresses, external) {
		m.addresses = append(m.addresses, provider.Address{Type: provider.AddressExternal, IP: c.newIP(false, provider.IPv4)})
	}
}

func (c *Cloud) machine(id string) (*machine, error) {
	if m := c.byID[id]; m != nil {
		return m, nil
	}
	return nil, provider.Errorf(provider.ErrNotFound, "there is no instance %s", id)
}

func (c *Cloud) deleteMachine(m *machine) error {
	if m.state != provider.StateDeleting {
		m.state = provider.StateDeleting
		c.begin(&m.change, c.config.ChangeTime, func() { c.dropMachine(m) }, m.spec.Name, m.membership.NodeGroup)
	}
	return nil
}

func (c *Cloud) power(m *machine, to provider.State) error {
	switch {
	case m.state == provider.StateRunning && to == provider.StateStopped:
		c.changeMachine(m, c.config.ChangeTime, provider.StateStopping, to)
	case m.state == provider.StateStopped && to == provider.StateRunning:
		c.changeMachine(m, c.config.BootTime, provider.StatePending, to)
	default:
		return provider.Errorf(provider.ErrConflict, "the instance is %s", m.state)
	}
	return nil
}
