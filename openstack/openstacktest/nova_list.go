package openstacktest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

type named struct {
	Name string `json:"name"`
}

type serverAddress struct {
	Version int    `json:"version"`
	Address string `json:"addr"`
	Type    string `json:"OS-EXT-IPS:type"`
	MAC     string `json:"OS-EXT-IPS-MAC:mac_addr"`
}

// serverAddresses is a JSON object by the name of the network, in the order of the server's interfaces.
type serverAddresses []networkAddresses

type networkAddresses struct {
	network   string
	addresses []serverAddress
}

func (all *serverAddresses) add(network string, address serverAddress) {
	i := slices.IndexFunc(*all, func(n networkAddresses) bool { return n.network == network })
	if i < 0 {
		i = len(*all)
		*all = append(*all, networkAddresses{network: network})
	}
	(*all)[i].addresses = append((*all)[i].addresses, address)
}

func (all serverAddresses) MarshalJSON() ([]byte, error) {
	members := make([]string, len(all))
	for i, n := range all {
		name, _ := json.Marshal(n.network) // Neither can fail.
		addresses, _ := json.Marshal(n.addresses)
		members[i] = string(name) + ":" + string(addresses)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

type reference struct {
	ID string `json:"id"`
}

type embeddedFlavor struct {
	Name       string   `json:"original_name"`
	VCPUs      int      `json:"vcpus"`
	RAM        int      `json:"ram"`
	Disk       int      `json:"disk"`
	Ephemeral  int      `json:"ephemeral"`
	Swap       int      `json:"swap"`
	ExtraSpecs struct{} `json:"extra_specs"`
}

// A serverView is a struct rather than an object because lists of servers are most of what clients read.
type serverView struct {
	ID             string            `json:"id"`
	Name           string            `json:"name"`
	Status         string            `json:"status"`
	ProjectID      string            `json:"tenant_id"`
	UserID         string            `json:"user_id"`
	Metadata       map[string]string `json:"metadata"`
	Image          any               `json:"image"`  // "" or a reference
	Flavor         any               `json:"flavor"` // a reference or an embeddedFlavor
	Created        string            `json:"created"`
	Updated        string            `json:"updated"`
	Launched       *string           `json:"OS-SRV-USG:launched_at"`
	Addresses      serverAddresses   `json:"addresses"`
	Zone           string            `json:"OS-EXT-AZ:availability_zone"`
	ConfigDrive    string            `json:"config_drive"`
	KeyName        *string           `json:"key_name"`
	Task           *string           `json:"OS-EXT-STS:task_state"`
	State          vmState           `json:"OS-EXT-STS:vm_state"`
	Power          int               `json:"OS-EXT-STS:power_state"`
	Volumes        []attachedVolume  `json:"os-extended-volumes:volumes_attached"`
	SecurityGroups []named           `json:"security_groups,omitzero"`
	Fault          object            `json:"fault,omitzero"`
	Locked         *bool             `json:"locked,omitzero"`
	Description    **string          `json:"description,omitzero"` // absent, null or text
	Tags           []string          `json:"tags,omitzero"`
	ServerGroups   []string          `json:"server_groups,omitzero"`
}

// serverView renders a server. alone is true when the server is read by ID rather than in a list.
func (c *Cloud) serverView(q *call, s *server, alone bool) *serverView {
	v := &serverView{
		ID: s.id, Name: s.name, Status: s.status(), ProjectID: s.project.id, UserID: s.project.userID, Metadata: s.metadata,
		Image: "", Flavor: reference{s.flavor.name}, Created: stamp(s.created), Updated: stamp(s.updated),
		KeyName: orNull(s.keyName), Task: orNull(s.task), State: s.state,
		Volumes: append([]attachedVolume{}, s.volumes...),
	}
	if !s.launched.IsZero() {
		v.Launched = new(s.launched.UTC().Format("2006-01-02T15:04:05") + ".000000")
	}
	if s.imageID != "" {
		v.Image = reference{s.imageID}
	}
	if s.zone != nil {
		v.Zone = s.zone.name
	}
	if s.configDrive {
		v.ConfigDrive = "True"
	}
	switch s.state {
	case stateActive:
		v.Power = 1
	case stateStopped:
		v.Power = 4
	}
	// The faults of servers that found no host are in cell0, where lists do not look for them.
	if s.state == stateError && (alone || s.host != nil) {
		v.Fault = object{"code": http.StatusInternalServerError, "message": s.fault, "created": v.Updated}
	}
	v.addMicroversionFields(s, q.micro, alone)
	for _, a := range s.attachments {
		c.showPort(v, a.port)
	}
	return v
}

// addMicroversionFields sets the fields that microversions after 2.1 add or change.
func (v *serverView) addMicroversionFields(s *server, micro int, alone bool) {
	if micro >= 9 {
		v.Locked = &s.locked
	}
	if micro >= 19 {
		v.Description = new(orNull(s.description))
	}
	if micro >= 26 {
		v.Tags = s.tags
	}
	if micro >= 47 {
		v.Flavor = embeddedFlavor{Name: s.flavor.name, VCPUs: s.flavor.vcpus, RAM: s.flavor.ram, Disk: s.flavor.disk}
	}
	if micro >= 71 && alone {
		v.ServerGroups = []string{}
		if s.group != nil {
			v.ServerGroups = []string{s.group.id}
		}
	}
}

func (c *Cloud) showPort(v *serverView, port *record) {
	network := c.find(KindNetwork, port.doc.str("network_id")).doc.str("name")
	mac := port.doc.str("mac_address")
	floating := c.floatingByPort[port.id]
	if c.novaMissesFloatingIPs {
		floating = nil
	}
	for _, ip := range fixedIPs(port) {
		version := 4
		if strings.Contains(ip.Address, ":") {
			version = 6
		}
		v.Addresses.add(network, serverAddress{version, ip.Address, "fixed", mac})
		if floating != nil && floating.doc.str("fixed_ip_address") == ip.Address {
			v.Addresses.add(network, serverAddress{4, floating.doc.str("floating_ip_address"), "floating", mac})
		}
	}
	for _, id := range port.doc.strings("security_groups") {
		if group := c.find(KindSecurityGroup, id); group != nil {
			v.SecurityGroups = append(v.SecurityGroups, named{group.doc.str("name")})
		}
	}
}

// downCellView is what Nova knows of a server whose cell is down.
func downCellView(s *server) object {
	return object{"id": s.id, "status": "UNKNOWN", "tenant_id": s.project.id, "created": stamp(s.created)}
}

func (c *Cloud) showServer(q *call) *reply {
	switch s := c.serverOf(q); {
	case s == nil:
		return serverNotFound(q.args[0])
	case !s.unreachable():
		return ok(object{"server": c.serverView(q, s, true)})
	case q.micro >= 69:
		return ok(object{"server": downCellView(s)})
	}
	return novaCrash("nova.exception.NovaException")
}

// listOrder is the reverse of the order of lists, which show the newest first and go by ID within a second.
func listOrder(a, b *server) int {
	return cmp.Or(cmp.Compare(a.created.Unix(), b.created.Unix()), strings.Compare(b.id, a.id))
}

func (c *Cloud) listingIndex(s *server) int {
	i, _ := slices.BinarySearchFunc(c.listing, s, listOrder)
	return i
}

func (c *Cloud) listServers(q *call) *reply {
	matches, refusal := serverFilter(q)
	if refusal != nil {
		return refusal
	}
	limit, valid := c.pageLimit(q, 1000, 1000)
	if !valid {
		return novaInvalid("limit", "It must be a non-negative integer.")
	}
	next, step, refusal := c.pageStart(q)
	if refusal != nil {
		return refusal
	}

	showStubs := q.micro >= 69 && len(q.Query) == 0
	views := []any{}
	body := object{}
	for ; next >= 0 && next < len(c.listing); next += step {
		s := c.listing[next]
		switch {
		case s.project != q.project || !matches(s):
			continue
		case s.unreachable() && !showStubs:
			continue
		case s.unreachable():
			views = append(views, downCellView(s))
			limit++ // Stubs come on top of the page.
		case q.Path == "/servers":
			views = append(views, object{"id": s.id, "name": s.name})
		default:
			views = append(views, c.serverView(q, s, false))
		}
		if len(views) == limit {
			body["servers_links"] = []link{{"next", q.link(withMarker(q.Query, s.id))}}
			break
		}
	}
	body["servers"] = views
	return ok(body)
}

// pageStart returns the index in c.listing of the first server to consider, and the direction to go in: 1 or -1.
func (c *Cloud) pageStart(q *call) (first, step int, refusal *reply) {
	first = len(c.listing) - 1
	step = -1
	if q.Query.Get("sort_dir") == "asc" {
		first = 0
		step = 1
	}
	if id := q.Query.Get("marker"); id != "" {
		marker := c.serversByID[id]
		if marker == nil || marker.project != q.project || marker.unreachable() {
			return 0, 0, novaError(http.StatusBadRequest, "marker [%s] not found", id)
		}
		first = c.listingIndex(marker) + step
	}
	return first, step, nil
}

// checkServerQuery refuses an unknown query parameter, as Nova does from microversion 2.75.
func checkServerQuery(q *call) *reply {
	if q.micro < 75 {
		return nil
	}
	known := []string{
		"name", "status", "image", "flavor", "ip", "ip6", "reservation_id", "changes-since", "changes-before", "locked",
		"all_tenants", "deleted", "availability_zone", "key_name", "uuid", "host", "hostname", "node", "description",
		"project_id", "tenant_id", "user_id", "vm_state", "task_state", "power_state", "metadata",
	}
	for key := range q.Query {
		if !isPagingKey(key) && !isTagKey(key) && !slices.Contains(known, key) {
			return novaError(http.StatusBadRequest, "Invalid input for query parameters %[1]s. "+
				"Additional properties are not allowed ('%[1]s' was unexpected)", key)
		}
	}
	return nil
}

// serverFilter honours the filters that the microversion gives an ordinary user, and drops the others.
func serverFilter(q *call) (func(*server) bool, *reply) {
	if refusal := checkServerQuery(q); refusal != nil {
		return nil, refusal
	}

	var tests []func(*server) bool
	equal := func(key string, since int, value func(*server) string) {
		if wanted := q.Query[key]; len(wanted) > 0 && q.micro >= since {
			tests = append(tests, func(s *server) bool { return containsFold(wanted, value(s)) })
		}
	}
	equal("status", 1, (*server).status)
	equal("image", 1, func(s *server) string { return s.imageID })
	equal("flavor", 1, func(s *server) string { return s.flavor.name })
	equal("reservation_id", 1, func(s *server) string { return s.reservation })
	equal("key_name", 83, func(s *server) string { return s.keyName })
	equal("availability_zone", 83, func(s *server) string {
		if s.zone == nil {
			return ""
		}
		return s.zone.name
	})
	if pattern := q.Query.Get("name"); pattern != "" {
		name, err := regexp.Compile("(?i)" + pattern)
		if err != nil {
			return nil, novaError(http.StatusBadRequest, "Invalid input for query parameters name. Value: %[1]s. '%[1]s' is not a 'regex'", pattern)
		}
		tests = append(tests, func(s *server) bool { return name.MatchString(s.name) })
	}
	if q.micro >= 26 {
		tags := newTagFilter(q.Query)
		tests = append(tests, func(s *server) bool { return tags.matches(s.tags) })
	}

	var since time.Time
	withDeleted := q.Query.Has("changes-since")
	if withDeleted {
		var err error
		if since, err = parseTime(q.Query.Get("changes-since")); err != nil {
			return nil, novaError(http.StatusBadRequest, "Invalid input for query parameters changes-since. It is not a 'date-time'")
		}
	}
	return func(s *server) bool {
		deleted := s.state == stateDeleted || s.state == stateSoftDeleted
		if (deleted && !withDeleted) || s.updated.Before(since) {
			return false
		}
		return !slices.ContainsFunc(tests, func(test func(*server) bool) bool { return !test(s) })
	}, nil
}
