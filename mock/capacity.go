package mock

import (
	"cmp"
	"slices"

	"github.com/muster/muster/provider"
)

// SellOut describes machines that the cloud has run out of. A field that is left out matches all.
type SellOut struct {
	MachineType string
	Zone        string
	// SpotOnly leaves the machines that are on demand.
	SpotOnly bool
}

// SellOut makes new machines of that description fail with [provider.ErrOutOfCapacity],
// until restock is called. Those that exist stay.
func (c *Cloud) SellOut(s SellOut) (restock func()) {
	c.lock()
	defer c.unlock()
	c.sellOuts = append(c.sellOuts, &s)
	return func() {
		c.lock()
		defer c.unlock()
		c.sellOuts = slices.DeleteFunc(c.sellOuts, func(other *SellOut) bool { return other == &s })
	}
}

func (c *Cloud) soldOut(zone string, t provider.Template) bool {
	return slices.ContainsFunc(c.sellOuts, func(s *SellOut) bool {
		kind := matches(s.MachineType, t.MachineType) && (t.Spot || !s.SpotOnly)
		return kind && matches(s.Zone, zone)
	})
}

// Preempt has the cloud take a spot machine back, by deleting it. It is [provider.ErrInvalid] for any other.
func (c *Cloud) Preempt(nameOrID string) error {
	var refusal error
	err := c.withMachine(nameOrID, func(m *machine) {
		if !m.spec.Template.Spot {
			refusal = provider.Invalid("nameOrID", "%q is not a spot machine", nameOrID)
			return
		}
		refusal = c.deleteMachine(m)
	})
	return cmp.Or(err, refusal)
}
