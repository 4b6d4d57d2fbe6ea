package openstacktest

import (
	"net/netip"
	"time"
)

// SetListening says whether the backend at an address answers health checks. All do at first.
// Its members go to the operating status ERROR once their monitors have had time to fail.
func (c *Cloud) SetListening(address netip.Addr, listening bool) {
	c.lock()
	defer c.unlock()
	if listening {
		delete(c.silentSince, address.String())
	} else if _, silent := c.silentSince[address.String()]; !silent {
		c.silentSince[address.String()] = c.now
	}
}

// operatingStatus is ONLINE for a new member of a pool with a monitor, even before the first probe.
func (c *Cloud) operatingStatus(member *record) string {
	monitors := member.parent.childrenOf(KindHealthMonitor)
	switch {
	case !member.doc.flag("admin_state_up"):
		return "OFFLINE"
	case len(monitors) == 0:
		return "NO_MONITOR"
	}
	since, silent := c.silentSince[member.doc.str("address")]
	if !silent {
		return "ONLINE"
	}
	for _, r := range []*record{member, monitors[0]} {
		if created, _ := time.Parse(time.RFC3339, r.doc.str("created_at")+"Z"); created.After(since) {
			since = created
		}
	}
	monitor := monitors[0].doc
	if c.now.Sub(since) < time.Duration(monitor.num("delay")*monitor.num("max_retries_down"))*time.Second {
		return "ONLINE"
	}
	return statusError
}
