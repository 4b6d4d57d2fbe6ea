package openstacktest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A serverSpec is what the servers of one create request share.
type serverSpec struct {
	project        *project
	flavor         *flavor
	zone           *zone // nil leaves the choice to the scheduler
	group          *record
	imageID        string // empty when booted from a volume
	keyName        string
	description    string
	reservation    string
	configDrive    bool
	securityGroups []string // IDs
	nics           []nic
	// ownGroups is true if the request names security groups, other than just "default".
	ownGroups bool
	devices   []blockDevice
}

// A nic is a port and its network, or only the network if Nova is to make the port.
type nic struct {
	port      *record
	network   *record
	addresses []fixedIP
}

func novaUnexpected(field, key string) *reply {
	return novaInvalid(field, "Additional properties are not allowed ('%s' was unexpected)", key)
}

// createServers creates one server, or up to max_count of them.
func (c *Cloud) createServers(q *call) *reply {
	body := q.json()
	in := body.child("server")
	if refusal := checkCreateSchema(q, in); refusal != nil {
		return refusal
	}
	metadata, refusal := readMetadata(in.child("metadata"), nil)
	if refusal != nil {
		return refusal
	}
	b := &serverSpec{project: q.project, keyName: in.str("key_name"), description: in.str("description"), configDrive: in.flag("config_drive")}
	least := max(in.num("min_count"), 1)
	count := cmp.Or(in.num("max_count"), least)
	if least > count {
		return novaError(http.StatusBadRequest, "min_count must be <= max_count")
	}
	for _, read := range []func(*call, object, *serverSpec) *reply{c.readPlacement, c.readBootSource, c.readSecurityGroups, c.readNetworks} {
		if refusal := read(q, body, b); refusal != nil {
			return refusal
		}
	}
	count, refusal = b.countWithinQuota(least, count)
	if refusal != nil {
		return refusal
	}

	b.reservation = "r-" + c.newHexID()[:8]
	first := len(c.servers)
	for i := range count {
		s := &server{
			serverSpec: *b, id: c.newID(), name: in.str("name"), metadata: maps.Clone(metadata),
			tags: sortedSet(in.strings("tags")), state: stateBuilding, created: c.now,
		}
		if count > 1 {
			s.name = fmt.Sprintf("%s-%d", s.name, i+1)
		}
		s.willFail, s.hold = c.takeInjected(KindServer)
		s.reserveVolumes()
		c.servers = append(c.servers, s)
		c.serversByID[s.id] = s
		c.listing = slices.Insert(c.listing, c.listingIndex(s), s)
		c.startTask(s, taskScheduling, c.config.Delays.ServerBuild/3, func() { c.schedule(s) })
	}
	b.charge(count)
	if in.flag("return_reservation_id") {
		return respond(http.StatusAccepted, object{"reservation_id": b.reservation})
	}
	id := c.servers[first].id
	return respond(http.StatusAccepted, object{"server": object{
		"id": id, "links": []link{{"self", q.root() + "/v2.1/servers/" + id}}, "adminPass": c.newHexID()[:12],
		"OS-DCF:diskConfig": "MANUAL", "security_groups": []named{{"default"}},
	}})
}

func checkCreateSchema(q *call, in object) *reply {
	allowed := []string{
		"name", "imageRef", "flavorRef", "adminPass", "metadata", "networks", "OS-DCF:diskConfig", "accessIPv4", "accessIPv6",
		"availability_zone", "block_device_mapping_v2", "config_drive", "key_name", "min_count", "max_count",
		"return_reservation_id", "security_groups", "user_data",
	}
	for key, since := range map[string]int{"description": 19, "tags": 52, "hostname": 90} {
		if q.micro >= since {
			allowed = append(allowed, key)
		}
	}
	if key, found := in.unknownKey(allowed...); found {
		return novaUnexpected("server", key)
	}
	for _, key := range []string{"name", "flavorRef", "networks"} {
		if !in.has(key) && (key != "networks" || q.micro >= 37) {
			return novaInvalid("server", "'%s' is a required property", key)
		}
	}
	if userData := in.str("user_data"); len(userData) > 65535 {
		return novaInvalid("user_data", "Value: %[1]s. '%[1]s' is too long", userData) // Nova does echo it.
	} else if _, err := base64.StdEncoding.DecodeString(userData); err != nil {
		return novaInvalid("user_data", "Value: %[1]s. '%[1]s' is not a 'base64'", userData)
	}
	if ref := in.str("imageRef"); ref != "" && uuid.Validate(ref) != nil {
		return novaInvalid("imageRef", "Value: %[1]s. '%[1]s' is not valid under any of the given schemas", ref)
	}
	return cmp.Or(checkServerName(in.str("name")), checkServerTags(in.strings("tags")))
}

func checkServerName(name string) *reply {
	switch {
	case name == "" || utf8.RuneCountInString(name) > 255 || strings.TrimSpace(name) != name:
		return novaInvalid("name", "An invalid 'name' value was provided. The name must be: printable characters. "+
			"Can not start or end with whitespace.")
	case hasWideRune(name):
		return novaCrash("oslo_db.exception.DBDataError")
	}
	return nil
}

func (c *Cloud) readPlacement(q *call, body object, b *serverSpec) *reply {
	in := body.child("server")
	if name := in.str("availability_zone"); name != "" {
		b.zone = c.zone(name)
		if b.zone == nil {
			return novaError(http.StatusBadRequest, "The requested availability zone is not available")
		}
	}
	b.flavor = c.flavor(in.str("flavorRef"))
	if b.flavor == nil {
		return novaError(http.StatusBadRequest, "Flavor %s could not be found.", in.str("flavorRef"))
	}
	if b.keyName != "" && len(c.where(q.project, KindKeyPair, "name", b.keyName)) == 0 {
		return novaError(http.StatusBadRequest, "Invalid key_name provided.")
	}
	if id := cmp.Or(body.child("os:scheduler_hints").str("group"), body.child("OS-SCH-HNT:scheduler_hints").str("group")); id != "" {
		b.group = c.findFor(q.project, KindServerGroup, id)
		if b.group == nil {
			return novaError(http.StatusBadRequest, "Instance group %s could not be found.", id)
		}
	}
	return nil
}

// securityGroupForNova resolves a name or an ID. unknown is the HTTP status to answer with if nothing matches.
func (c *Cloud) securityGroupForNova(p *project, ref string, unknown int) (*record, *reply) {
	if group := c.findFor(p, KindSecurityGroup, ref); group != nil {
		return group, nil
	}
	switch found := c.where(p, KindSecurityGroup, "name", ref); len(found) {
	case 0:
		return nil, novaError(unknown, "Unable to find security_group with name or id '%s'", ref)
	case 1:
		return found[0], nil
	}
	return nil, novaError(http.StatusConflict, "Multiple security_group matches found for name '%s', use an ID to be more specific.", ref)
}

func (c *Cloud) readSecurityGroups(q *call, body object, b *serverSpec) *reply {
	refs := body.child("server").children("security_groups")
	if len(refs) == 0 {
		refs = []object{{"name": "default"}}
	}
	b.ownGroups = len(refs) > 1 || refs[0].str("name") != "default"
	for _, ref := range refs {
		group, refusal := c.securityGroupForNova(q.project, ref.str("name"), http.StatusBadRequest)
		if refusal != nil {
			return refusal
		}
		b.securityGroups = sortedSet(append(b.securityGroups, group.id))
	}
	return nil
}

func (c *Cloud) readNetworks(q *call, body object, b *serverSpec) *reply {
	in := body.child("server")
	wanted := in.children("networks")
	choice := in.str("networks")
	validChoice := q.micro >= 37 && (choice == "auto" || choice == "none")
	switch {
	case choice != "" && !validChoice:
		return novaInvalid("networks", "Value: %[1]s. '%[1]s' is not of type 'array'", choice)
	case choice == "none":
		return nil
	case len(wanted) == 0:
		own := c.where(q.project, KindNetwork, "project_id", q.project.id)
		if len(own) != 1 {
			return novaError(http.StatusConflict, "Multiple possible networks found, use a Network ID to be more specific.")
		}
		wanted = []object{{"uuid": own[0].id}}
	}
	for _, w := range wanted {
		n, refusal := c.readNIC(q.project, w)
		if refusal != nil {
			return refusal
		}
		if n.port != nil && max(in.num("min_count"), in.num("max_count")) > 1 {
			return novaError(http.StatusBadRequest, "Unable to launch multiple instances with a single configured port ID. "+
				"Please launch your instance one by one with different ports.")
		}
		b.nics = append(b.nics, n)
	}
	return nil
}

func (c *Cloud) readNIC(p *project, in object) (nic, *reply) {
	if key, found := in.unknownKey("uuid", "port", "fixed_ip", "tag"); found {
		return nic{}, novaUnexpected("networks", key)
	}
	if id := in.str("port"); id != "" {
		port := c.findFor(p, KindPort, id)
		switch {
		case port == nil:
			return nic{}, novaError(http.StatusBadRequest, "Port id %s could not be found.", id)
		case port.doc.str("device_id") != "":
			return nic{}, novaError(http.StatusConflict, "Port %s is still in use.", id)
		}
		return nic{port: port, network: c.find(KindNetwork, port.doc.str("network_id"))}, nil
	}
	n := nic{network: c.findFor(p, KindNetwork, in.str("uuid"))}
	if n.network == nil {
		return nic{}, novaError(http.StatusBadRequest, "Network %s could not be found.", in.str("uuid"))
	}
	if address := in.str("fixed_ip"); address != "" {
		n.addresses = []fixedIP{{Address: address}}
	}
	return n, nil
}

// countWithinQuota returns how many servers the quotas allow, which may silently be fewer than the most asked for.
func (b *serverSpec) countWithinQuota(least, most int) (int, *reply) {
	p := b.project
	ports := len(slices.DeleteFunc(slices.Clone(b.nics), func(n nic) bool { return n.port != nil }))
	if !p.fits(KindPort, least*ports) {
		return 0, novaError(http.StatusForbidden, "Maximum number of ports exceeded")
	}
	var names, requested, used, limits []string
	for _, need := range []struct {
		name string
		kind Kind
		each int
	}{{"cores", KindCore, b.flavor.vcpus}, {"instances", KindServer, 1}, {"ram", KindRAM, b.flavor.ram}, {"ports", KindPort, ports}} {
		if !p.fits(need.kind, least*need.each) {
			names = append(names, need.name)
			requested = append(requested, fmt.Sprint(least*need.each))
			used = append(used, fmt.Sprint(p.used[need.kind]))
			limits = append(limits, fmt.Sprint(p.limit(need.kind)))
		} else if !p.fits(need.kind, most*need.each) {
			most = (p.limit(need.kind) - p.used[need.kind]) / need.each
		}
	}
	if len(names) > 0 {
		join := func(list []string) string { return strings.Join(list, ", ") }
		return 0, novaError(http.StatusForbidden, "Quota exceeded for %[1]s: Requested %s, but already used %s of %s %[1]s",
			join(names), join(requested), join(used), join(limits))
	}
	return most, nil
}
