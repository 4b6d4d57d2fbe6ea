package openstacktest

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

func (c *Cloud) octaviaStamp() string { return strings.TrimSuffix(stamp(c.now), "Z") }

func (c *Cloud) addPart(kind Kind, p *project, parent *record, doc object) *record {
	doc["project_id"] = p.id
	doc["created_at"] = c.octaviaStamp()
	doc["updated_at"] = nil
	doc["provisioning_status"] = pendingCreate
	doc["operating_status"] = "OFFLINE"
	if kind == KindMember {
		doc["operating_status"] = "NO_MONITOR"
	}
	r := c.add(kind, p, parent, doc)
	r.willFail, r.hold = c.takeInjected(kind)
	r.heldAs = pendingCreate
	return r
}

// checkMembersUnlocked refuses a change of members unless the pool and its load balancer are ACTIVE. Like
// checkLoadBalancerUnlocked, it gives the same answer for ERROR as for PENDING.
func checkMembersUnlocked(pool *record) *reply {
	if pool.status() != statusActive {
		return octaviaError(http.StatusConflict, "Pool %s is immutable and cannot be updated.", pool.id)
	}
	return checkLoadBalancerUnlocked(pool)
}

func checkLoadBalancerUnlocked(r *record) *reply {
	if lb := loadBalancerOf(r); lb.status() != statusActive {
		return octaviaError(http.StatusConflict, "Load Balancer %s is immutable and cannot be updated.", lb.id)
	}
	return nil
}

// provision does the job of Octavia's worker. It puts under and its ancestors in PENDING_UPDATE, and after the delay
// finishes the change of those and of the parts.
func (c *Cloud) provision(delay time.Duration, under *record, parts ...*record) {
	for r := under; r != nil; r = r.parent {
		above := []*record{r}
		if r.kind == KindPool {
			above = append(above, listenersOf(r)...)
		}
		for _, r := range above {
			// A listener is taken out of whatever status it has, so a change to its pool clears its ERROR.
			if r.doc.str("provisioning_status") == statusActive || r.kind == KindListener {
				r.doc["provisioning_status"] = pendingUpdate
				parts = append(parts, r)
			}
		}
	}
	if providerOf(parts[0]) == OVN && parts[0].kind == KindHealthMonitor {
		// The driver before 3.1.0 does not report back on the listeners (Launchpad bug 1999813).
		parts = slices.DeleteFunc(parts, func(r *record) bool { return r.kind == KindListener })
	}
	c.after(delay, func() {
		for _, r := range parts {
			r.hold.then(func() { c.finishPart(r) })
		}
	})
}

// finishPart ends a part's PENDING status: the part becomes ACTIVE, goes to ERROR or is removed.
func (c *Cloud) finishPart(r *record) {
	r.doc["updated_at"] = c.octaviaStamp()
	switch {
	case r.willFail:
		r.doc["provisioning_status"] = statusError
		r.willFail = false
		if r.kind == KindListener && providerOf(r) == Amphora {
			// The worker configures all the listeners at once, and marks them all when that fails.
			for _, sibling := range r.parent.childrenOf(KindListener) {
				sibling.doc["provisioning_status"] = statusError
				sibling.doc["updated_at"] = c.octaviaStamp()
			}
		}
	case r.doc.str("provisioning_status") == pendingDelete:
		c.removePart(r)
	default:
		r.doc["provisioning_status"] = statusActive
	}
}

func (c *Cloud) removePart(r *record) {
	switch r.kind {
	case KindLoadBalancer:
		// A port that the client supplied stays. So does a floating IP, without its port.
		if port := c.find(KindPort, r.doc.str("vip_port_id")); port != nil && port.doc.str("device_id") == "lb-"+r.id {
			c.removePort(port)
		}
	case KindPool:
		if len(r.childrenOf(KindHealthMonitor)) > 0 {
			r.parent.staleChecks = append(r.parent.staleChecks, r.doc.str("protocol"))
		}
		for _, listener := range listenersOf(r) {
			listener.doc["default_pool_id"] = nil
		}
	}
	c.remove(r)
}

// checkWritablePart gives the answer to an update or a deletion of r while something stands in the way.
func checkWritablePart(r *record, deleting bool) *reply {
	switch r.kind {
	case KindLoadBalancer:
		if r.status() == statusActive || (deleting && r.status() == statusError) {
			return nil
		}
		return octaviaError(http.StatusConflict, "Invalid state %s of loadbalancer resource %s", r.status(), r.id)
	case KindMember:
		return checkMembersUnlocked(r.parent)
	}
	return checkLoadBalancerUnlocked(r)
}

func (c *Cloud) updatePart(q *call, r *record) *reply {
	in := q.json().child(string(r.kind))
	if refusal := checkAttributes(r.kind, in, false); refusal != nil {
		return refusal
	}
	doc := withAttributes(r.kind, r.doc, in)
	if refusal := c.checkPart(r.kind, r.parent, doc); refusal != nil {
		return refusal
	}
	if refusal := checkWritablePart(r, false); refusal != nil {
		return refusal
	}
	r.doc = doc
	doc["provisioning_status"] = pendingUpdate
	c.provision(c.config.Delays.LBChange, r.parent, r)
	return ok(object{string(r.kind): c.partView(r)})
}

func (c *Cloud) deletePart(q *call, r *record) *reply {
	if r.kind == KindLoadBalancer && len(r.children) > 0 && !strings.EqualFold(q.Query.Get("cascade"), "true") {
		return octaviaError(http.StatusBadRequest, "Validation failure: Cannot delete Load Balancer %s - it has children", r.id)
	}
	if refusal := checkWritablePart(r, true); refusal != nil {
		return refusal
	}
	r.doc["provisioning_status"] = pendingDelete
	c.provision(c.config.Delays.LBChange, r.parent, r)
	return noContent()
}
