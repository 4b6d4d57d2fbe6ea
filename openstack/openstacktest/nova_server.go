package openstacktest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

type vmState string

const (
	stateBuilding    vmState = "building"
	stateActive      vmState = "active"
	stateStopped     vmState = "stopped"
	stateError       vmState = "error"
	stateSoftDeleted vmState = "soft-delete"
	// stateTornDown is a server that its host has deleted. Nova still lists it, and counts it against the quota.
	stateTornDown vmState = "torn-down"
	stateDeleted  vmState = "deleted"
)

func (s vmState) status() string {
	switch s {
	case stateActive:
		return "ACTIVE"
	case stateBuilding:
		return "BUILD"
	case stateStopped:
		return "SHUTOFF"
	case stateSoftDeleted:
		return "SOFT_DELETED"
	case stateTornDown:
		return "DELETED"
	default:
		return strings.ToUpper(string(s))
	}
}

const (
	taskScheduling = "scheduling"
	taskSpawning   = "spawning"
	taskDeleting   = "deleting"
)

// A server is a Nova server. Deleted ones are kept, because lists with changes-since show them.
type server struct {
	serverSpec
	id       string
	name     string
	metadata map[string]string
	tags     []string

	state            vmState
	task             string
	fault            string
	locked           bool
	created, updated time.Time
	launched         time.Time // zero until it first runs
	host             *zone     // nil until it is scheduled
	attachments      []attachment
	volumes          []attachedVolume

	hold     *hold
	willFail bool
	// hostDied is zero while the server's compute host works.
	hostDied time.Time
}

type attachment struct {
	port     *record
	borrowed bool // the client made the port, so Nova only unbinds it
}

func (s *server) status() string { return s.state.status() }

// unreachable reports whether the server lives in a cell that is down.
func (s *server) unreachable() bool { return s.host != nil && s.host.hidden }

// setState puts a server in a state and ends its current task.
func (c *Cloud) setState(s *server, state vmState) {
	s.state = state
	s.task = ""
	s.updated = c.now
	if state == stateActive && s.launched.IsZero() {
		s.launched = c.now
	}
}

func (c *Cloud) failServer(s *server, message string) {
	s.fault = message
	c.setState(s, stateError)
}

// startTask starts a task on a server. finish runs after the delay, unless another task has replaced this one.
func (c *Cloud) startTask(s *server, task string, delay time.Duration, finish func()) {
	s.task = task
	s.updated = c.now
	c.after(delay, func() {
		s.hold.then(func() {
			if s.task == task && s.hostDied.IsZero() {
				finish()
			}
		})
	})
}

// schedule places a server in the least used zone that can take it, and starts its build.
func (c *Cloud) schedule(s *server) {
	const coresPerHost = 1000
	for _, z := range c.zones {
		allowed := s.zone == nil || s.zone == z
		hasRoom := z.capacity < 0 || z.running < z.capacity
		usable := allowed && hasRoom && s.flavor.vcpus <= coresPerHost
		if usable && (s.host == nil || z.running < s.host.running) {
			s.host = z
		}
	}
	if s.host == nil {
		c.failServer(s, "No valid host was found. ")
		return
	}
	s.zone = s.host
	s.host.running++
	build := c.config.Delays.ServerBuild
	c.startTask(s, taskSpawning, build-build/3, func() { c.spawn(s) })
}

// spawn ends a build: it creates the server's volumes, attaches its ports and makes it ACTIVE, or else ERROR.
func (c *Cloud) spawn(s *server) {
	c.attachVolumes(s)
	if s.willFail {
		c.detachVolumes(s, false)
		c.failServer(s, fmt.Sprintf("Build of instance %s aborted: the hypervisor reported an error.", s.id))
		return
	}
	for _, n := range s.nics {
		if !c.plug(s, n) {
			c.unplugAll(s)
			c.failServer(s, fmt.Sprintf("Build of instance %s aborted: Failed to allocate the network(s), not rescheduling.", s.id))
			return
		}
	}
	c.setState(s, stateActive)
}

// plug attaches a port to a server, creating the port if the request named only a network. It reports success.
func (c *Cloud) plug(s *server, n nic) bool {
	forbidden := n.network.doc.flag("router:external") && !n.network.doc.flag("shared")
	secured := n.network.doc.flag("port_security_enabled")
	if forbidden || (s.ownGroups && !secured) {
		return false
	}
	port := n.port
	if port == nil {
		fields := object{}
		if secured {
			fields["security_groups"] = slices.Clone(s.securityGroups)
		}
		var refusal *reply
		port, refusal = c.allocatePort(s.project, n.network, n.addresses, fields)
		if refusal != nil {
			return false
		}
	} else if c.find(KindPort, port.id) == nil || port.doc.str("device_id") != "" {
		return false
	}
	c.setPort(port, object{"device_id": s.id, "device_owner": "compute:" + s.host.name, "status": "ACTIVE"})
	s.attachments = append(s.attachments, attachment{port, n.port != nil})
	return true
}

func (c *Cloud) unplugAll(s *server) {
	attachments := s.attachments
	s.attachments = nil
	for _, a := range attachments {
		if a.borrowed {
			c.setPort(a.port, object{"device_id": "", "device_owner": "", "status": "DOWN"})
		} else {
			c.removePort(a.port)
		}
	}
}

func (c *Cloud) destroyServer(s *server) {
	if s.state == stateDeleted {
		return
	}
	c.unplugAll(s)
	c.detachVolumes(s, true)
	if s.host != nil {
		s.host.running--
	}
	s.charge(-1)
	s.tags = []string{}
	s.metadata = map[string]string{}
	c.setState(s, stateDeleted)
}

// charge counts n such servers against the project's quota.
func (b *serverSpec) charge(n int) {
	b.project.used[KindServer] += n
	b.project.used[KindCore] += n * b.flavor.vcpus
	b.project.used[KindRAM] += n * b.flavor.ram
}

func serverNotFound(id string) *reply {
	return novaError(http.StatusNotFound, "Instance %s could not be found.", id)
}

func (c *Cloud) serverOf(q *call) *server {
	if s := c.serversByID[q.args[0]]; s != nil && s.project == q.project && s.state != stateDeleted {
		return s
	}
	return nil
}

// onServer makes a handler for a path under a server that exists from a microversion on.
func (c *Cloud) onServer(since int, handle func(*call, *server) *reply) func(*call) *reply {
	return func(q *call) *reply {
		s := c.serverOf(q)
		switch {
		case q.micro < since:
			return novaError(http.StatusNotFound, "The resource could not be found.")
		case s == nil:
			return serverNotFound(q.args[0])
		case s.unreachable():
			return novaCrash("nova.exception.NovaException")
		}
		return handle(q, s)
	}
}

func (c *Cloud) updateServer(q *call, s *server) *reply {
	in := q.json().child("server")
	if key, found := in.unknownKey("name", "description", "hostname", "accessIPv4", "accessIPv6"); found {
		return novaUnexpected("server", key)
	}
	if in.has("name") {
		if refusal := checkServerName(in.str("name")); refusal != nil {
			return refusal
		}
		s.name = in.str("name")
	}
	if _, given := in["description"]; given {
		s.description = in.str("description")
	}
	s.updated = c.now
	return ok(object{"server": c.serverView(q, s, true)})
}

// serviceDownTime is how long Nova takes to notice that a compute host has died.
const serviceDownTime = time.Minute

func (c *Cloud) deleteServer(_ *call, s *server) *reply {
	switch {
	case s.locked:
		return novaError(http.StatusConflict, "Instance %s is locked", s.id)
	case !s.hostDied.IsZero() && c.now.Sub(s.hostDied) >= serviceDownTime:
		c.destroyServer(s) // Nova knows that the host is down, so the API deletes it itself.
	case s.task == taskDeleting || s.state == stateTornDown:
	case s.host == nil:
		c.destroyServer(s) // No compute host is involved, so the API deletes it itself.
	default:
		delay := c.config.Delays.ServerDelete
		due := c.now.Add(delay)
		c.startTask(s, taskDeleting, delay-delay/4, func() {
			c.unplugAll(s)
			c.setState(s, stateTornDown)
			c.after(max(due.Sub(c.now), 0), func() { c.destroyServer(s) })
		})
	}
	return noContent()
}

func wrongState(verb string, s *server, attribute, state string) *reply {
	return novaError(http.StatusConflict, "Cannot '%s' instance %s while it is in %s %s", verb, s.id, attribute, state)
}

// requireState refuses a change to a server that is locked, busy, or in none of the states.
func requireState(verb string, s *server, states ...vmState) *reply {
	switch {
	case s.locked:
		return novaError(http.StatusConflict, "Instance %s is locked", s.id)
	case !slices.Contains(states, s.state):
		return wrongState(verb, s, "vm_state", string(s.state))
	case s.task != "":
		return wrongState(verb, s, "task_state", s.task)
	}
	return nil
}

func (c *Cloud) actOnServer(q *call, s *server) *reply {
	body := q.json()
	if len(body) != 1 {
		return novaError(http.StatusBadRequest, "Malformed request body")
	}
	action, _ := body.unknownKey()
	power := func(verb, task string, to vmState, from ...vmState) *reply {
		if s.task == taskScheduling {
			return serverNotFound(s.id) // It is not in a cell yet, though GET finds its build request.
		}
		if s.host == nil {
			return novaError(http.StatusConflict, "Instance %s is not ready", s.id)
		}
		if refusal := requireState(verb, s, from...); refusal != nil {
			return refusal
		}
		c.startTask(s, task, c.config.Delays.ServerPower, func() { c.setState(s, to) })
		return respond(http.StatusAccepted, nil)
	}
	switch action {
	case "os-stop":
		return power("stop", "powering-off", stateStopped, stateActive, stateError)
	case "os-start":
		return power("start", "powering-on", stateActive, stateStopped)
	case "reboot":
		return power("reboot", "rebooting", stateActive, stateActive, stateStopped, stateError)
	case "unpause":
		return power(action, "unpausing", stateActive, "paused")
	case "resume":
		return power(action, "resuming", stateActive, "suspended")
	case "unshelve":
		return power(action, "unshelving", stateActive, "shelved", "shelved_offloaded")
	case "lock", "unlock":
		s.locked = action == "lock"
	case "forceDelete":
		if answer := c.deleteServer(q, s); answer.status != http.StatusNoContent {
			return answer
		}
	case "addSecurityGroup", "removeSecurityGroup":
		return c.changeSecurityGroup(s, body.child(action).str("name"), action == "addSecurityGroup")
	default:
		return novaError(http.StatusBadRequest, "There is no such action: %s", action)
	}
	return respond(http.StatusAccepted, nil)
}

func (c *Cloud) changeSecurityGroup(s *server, name string, join bool) *reply {
	group, refusal := c.securityGroupForNova(s.project, name, http.StatusNotFound)
	if refusal != nil {
		return refusal
	}
	wasMember := false
	for _, a := range s.attachments {
		before := a.port.doc.strings("security_groups")
		groups := slices.DeleteFunc(slices.Clone(before), func(id string) bool { return id == group.id })
		wasMember = wasMember || len(groups) < len(before)
		if join {
			groups = append(groups, group.id)
		}
		a.port.doc["security_groups"] = groups
		c.bumpRevision(a.port)
	}
	if !join && !wasMember {
		return novaError(http.StatusNotFound, "Security group %s not associated with the instance %s", name, s.id)
	}
	return respond(http.StatusAccepted, nil)
}

func (c *Cloud) listInterfaces(_ *call, s *server) *reply {
	views := []object{}
	for _, a := range s.attachments {
		doc := a.port.doc
		views = append(views, object{
			"port_id": a.port.id, "net_id": doc["network_id"], "mac_addr": doc["mac_address"],
			"port_state": doc["status"], "fixed_ips": doc["fixed_ips"],
		})
	}
	return ok(object{"interfaceAttachments": views})
}
