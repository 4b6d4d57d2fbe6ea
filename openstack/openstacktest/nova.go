package openstacktest

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A flavor's name is also its ID.
type flavor struct {
	name             string
	vcpus, ram, disk int
}

// A zone is an availability zone. Each is also a Nova cell.
type zone struct {
	name     string
	capacity int // negative: no limit
	running  int
	hidden   bool
}

func (c *Cloud) zone(name string) *zone {
	if i := slices.IndexFunc(c.zones, func(z *zone) bool { return z.name == name }); i >= 0 {
		return c.zones[i]
	}
	return nil
}

func (c *Cloud) flavor(id string) *flavor {
	if i := slices.IndexFunc(c.flavors, func(f flavor) bool { return f.name == id }); i >= 0 {
		return &c.flavors[i]
	}
	return nil
}

func (c *Cloud) novaRoutes() []route {
	return []route{
		{"GET", "/servers/detail", c.listServers},
		{"GET", "/servers", c.listServers},
		{"POST", "/servers", c.createServers},
		{"GET", "/servers/*", c.showServer},
		{"PUT", "/servers/*", c.onServer(1, c.updateServer)},
		{"DELETE", "/servers/*", c.onServer(1, c.deleteServer)},
		{"POST", "/servers/*/action", c.onServer(1, c.actOnServer)},
		{"GET", "/servers/*/os-interface", c.onServer(1, c.listInterfaces)},
		{"GET", "/servers/*/tags", c.onServer(26, listServerTags)},
		{"PUT", "/servers/*/tags", c.onServer(26, replaceServerTags)},
		{"DELETE", "/servers/*/tags", c.onServer(26, deleteServerTags)},
		{"GET", "/servers/*/tags/*", c.onServer(26, checkServerTag)},
		{"PUT", "/servers/*/tags/*", c.onServer(26, addServerTag)},
		{"DELETE", "/servers/*/tags/*", c.onServer(26, deleteServerTags)},
		{"GET", "/servers/*/metadata", c.onServer(1, showMetadata)},
		{"POST", "/servers/*/metadata", c.onServer(1, c.setMetadata)},
		{"PUT", "/servers/*/metadata", c.onServer(1, c.setMetadata)},
		{"GET", "/servers/*/metadata/*", c.onServer(1, showMetadata)},
		{"PUT", "/servers/*/metadata/*", c.onServer(1, c.setMetadata)},
		{"DELETE", "/servers/*/metadata/*", c.onServer(1, c.deleteMetadata)},
		{"GET", "/flavors", c.listFlavors},
		{"GET", "/flavors/detail", c.listFlavors},
		{"GET", "/flavors/*", c.showFlavor},
		{"GET", "/flavors/*/os-extra_specs", c.showFlavor},
		{"GET", "/os-availability-zone", c.listZones},
		{"GET", "/os-availability-zone/detail", func(*call) *reply {
			return novaError(http.StatusForbidden, "Policy doesn't allow os_compute_api:os-availability-zone:detail to be performed.")
		}},
		{"GET", "/limits", showLimits},
		{"GET", "/os-keypairs", c.listKeyPairs},
		{"POST", "/os-keypairs", c.createKeyPair},
		{"GET", "/os-keypairs/*", c.serveKeyPair},
		{"DELETE", "/os-keypairs/*", c.serveKeyPair},
		{"GET", "/os-server-groups", c.listServerGroups},
		{"POST", "/os-server-groups", c.createServerGroup},
		{"GET", "/os-server-groups/*", c.serveServerGroup},
		{"DELETE", "/os-server-groups/*", c.serveServerGroup},
	}
}

// checkNovaRequest checks the size of the body, and sets q.micro to the microversion asked for.
func (c *Cloud) checkNovaRequest(q *call) *reply {
	const maxBody = 114688
	if len(q.Body) > maxBody {
		return novaError(http.StatusRequestEntityTooLarge, "Request is too large. Larger than %d.", maxBody)
	}
	asked, found := strings.CutPrefix(q.Header.Get("Openstack-Api-Version"), "compute ")
	if !found {
		asked = cmp.Or(q.Header.Get("X-Openstack-Nova-Api-Version"), "2.1")
	}
	if asked == "latest" {
		q.micro = c.config.MaxMicroversion
		return nil
	}
	major, minor, _ := strings.Cut(asked, ".")
	micro, err := strconv.Atoi(minor)
	if err != nil {
		return novaError(http.StatusBadRequest, "API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.", asked)
	}
	if major != "2" || micro < 1 || micro > c.config.MaxMicroversion {
		return novaError(http.StatusNotAcceptable, "Version %s is not supported by the API. Minimum is 2.1 and maximum is 2.%d.",
			asked, c.config.MaxMicroversion)
	}
	q.micro = micro
	return nil
}

func (f *flavor) view(q *call) object {
	view := object{
		"id": f.name, "name": f.name, "vcpus": f.vcpus, "ram": f.ram, "disk": f.disk, "swap": "", "rxtx_factor": 1,
		"OS-FLV-EXT-DATA:ephemeral": 0, "OS-FLV-DISABLED:disabled": false, "os-flavor-access:is_public": true,
	}
	if q.micro >= 61 {
		view["extra_specs"] = object{}
	}
	if q.micro >= 75 {
		view["swap"] = 0
	}
	return view
}

func (c *Cloud) listFlavors(q *call) *reply {
	limit, valid := c.pageLimit(q, 1000, 1000)
	marker := q.Query.Get("marker")
	if !valid {
		return novaInvalid("limit", "It must be a non-negative integer.")
	}
	if marker != "" && c.flavor(marker) == nil {
		return novaError(http.StatusBadRequest, "marker [%s] not found", marker)
	}
	views := []object{}
	body := object{}
	for _, f := range c.flavors {
		if f.name <= marker {
			continue
		}
		view := f.view(q)
		if q.Path == "/flavors" {
			view = object{}.take(view, "id", "name")
		}
		views = append(views, view)
		if len(views) == limit {
			body["flavors_links"] = []link{{"next", q.link(withMarker(q.Query, f.name))}}
			break
		}
	}
	body["flavors"] = views
	return ok(body)
}

func (c *Cloud) showFlavor(q *call) *reply {
	f := c.flavor(q.args[0])
	switch {
	case f == nil:
		return novaError(http.StatusNotFound, "Flavor %s could not be found.", q.args[0])
	case len(q.segments) > 2:
		return ok(object{"extra_specs": object{}})
	}
	return ok(object{"flavor": f.view(q)})
}

func (c *Cloud) listZones(*call) *reply {
	var views []object
	for _, z := range c.zones {
		views = append(views, object{"zoneName": z.name, "zoneState": object{"available": true}, "hosts": nil})
	}
	return ok(object{"availabilityZoneInfo": views})
}

func showLimits(q *call) *reply {
	p := q.project
	return ok(object{"limits": object{"rate": []object{}, "absolute": object{
		"maxTotalInstances": p.limit(KindServer), "totalInstancesUsed": p.used[KindServer],
		"maxTotalCores": p.limit(KindCore), "totalCoresUsed": p.used[KindCore],
		"maxTotalRAMSize": p.limit(KindRAM), "totalRAMUsed": p.used[KindRAM],
		"maxServerGroups": p.limit(KindServerGroup), "totalServerGroupsUsed": p.used[KindServerGroup],
		"maxServerMeta": maxMetadataItems, "maxTotalKeypairs": 100,
	}}})
}

func (c *Cloud) addKeyPair(p *project, name, publicKey string) *record {
	return c.add(KindKeyPair, p, nil, object{"name": name, "public_key": publicKey, "type": "ssh", "user_id": p.userID})
}

func keyPairView(r *record) object {
	return object{"keypair": object{}.take(r.doc, "name", "public_key", "type", "user_id")}
}

func (c *Cloud) listKeyPairs(q *call) *reply {
	views := []object{}
	for _, r := range c.where(q.project, KindKeyPair, "type", "ssh") {
		views = append(views, keyPairView(r))
	}
	return ok(object{"keypairs": views})
}

func (c *Cloud) createKeyPair(q *call) *reply {
	in := q.json().child("keypair")
	switch {
	case in.str("name") == "" || in.str("public_key") == "":
		return novaInvalid("keypair", "'name' and 'public_key' are required properties")
	case len(c.where(q.project, KindKeyPair, "name", in.str("name"))) > 0:
		return novaError(http.StatusConflict, "Key pair '%s' already exists.", in.str("name"))
	}
	view := keyPairView(c.addKeyPair(q.project, in.str("name"), in.str("public_key")))
	if q.micro < 2 {
		return ok(view)
	}
	return respond(http.StatusCreated, view)
}

func (c *Cloud) serveKeyPair(q *call) *reply {
	found := c.where(q.project, KindKeyPair, "name", q.args[0])
	switch {
	case len(found) == 0:
		return novaError(http.StatusNotFound, "Keypair %s not found for user %s", q.args[0], q.project.userID)
	case q.Method == http.MethodGet:
		return ok(keyPairView(found[0]))
	}
	c.remove(found[0])
	if q.micro < 2 {
		return respond(http.StatusAccepted, nil)
	}
	return noContent()
}

func (c *Cloud) serverGroupView(q *call, group *record) object {
	members := []string{}
	for _, s := range c.servers {
		if s.group == group && s.state != stateDeleted {
			members = append(members, s.id)
		}
	}
	view := object{"id": group.id, "name": group.doc["name"], "members": members}
	if q.micro >= 64 {
		view["policy"] = group.doc["policy"]
		view["rules"] = object{}
	} else {
		view["policies"] = []string{group.doc.str("policy")}
	}
	return view
}

func (c *Cloud) listServerGroups(q *call) *reply {
	views := []object{}
	for _, group := range c.all(KindServerGroup) {
		if group.visibleTo(q.project) {
			views = append(views, c.serverGroupView(q, group))
		}
	}
	return ok(object{"server_groups": views})
}

func (c *Cloud) createServerGroup(q *call) *reply {
	in := q.json().child("server_group")
	policy := in.str("policy")
	if q.micro < 64 {
		policy = strings.Join(in.strings("policies"), ",")
	}
	switch {
	case in.str("name") == "" || !slices.Contains([]string{"affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"}, policy):
		return novaInvalid("server_group", "A name and one known policy are required.")
	case !q.project.fits(KindServerGroup, 1):
		return novaError(http.StatusForbidden, "Quota exceeded, too many server groups.")
	}
	group := c.add(KindServerGroup, q.project, nil, object{"name": in.str("name"), "policy": policy})
	return ok(object{"server_group": c.serverGroupView(q, group)})
}

func (c *Cloud) serveServerGroup(q *call) *reply {
	group := c.findFor(q.project, KindServerGroup, q.args[0])
	switch {
	case group == nil:
		return novaError(http.StatusNotFound, "Instance group %s could not be found.", q.args[0])
	case q.Method == http.MethodGet:
		return ok(object{"server_group": c.serverGroupView(q, group)})
	}
	c.remove(group)
	return noContent()
}
