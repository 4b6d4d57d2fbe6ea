package gketest

import (
	"net/http"
	"net/url"
	"strings"
)

// parsePath fills in the call's target and returns the path's shape, with a star
// for each name: "zones/*/instances/*/stop".
func (in *call) parsePath() string {
	if rest, ok := strings.CutPrefix(in.Path, "/v1beta1/projects/"); ok {
		return in.parseContainerPath(rest)
	}
	rest, ok := strings.CutPrefix(in.Path, "/compute/v1/projects/")
	parts := strings.Split(rest, "/")
	if !ok || len(parts) < 2 {
		return ""
	}
	t := &in.target
	t.project = projectID(unescape(parts[0]))
	parts = parts[1:]
	shape := ""
	switch {
	case (parts[0] == "global" || parts[0] == "aggregated") && len(parts) > 1:
		t.scope = parts[0]
		shape = parts[0] + "/"
		parts = parts[1:]
	case len(parts) > 2:
		t.scope = parts[0] + "/" + unescape(parts[1])
		shape = parts[0] + "/*/"
		parts = parts[2:]
	}
	t.collection = parts[0]
	if len(parts) > 1 {
		name := 1
		if len(parts) == 3 && parts[0] == "images" && parts[1] == "family" {
			name = 2
		}
		if parts[name] == "" {
			return ""
		}
		t.name = unescape(parts[name])
		parts[name] = "*"
	}
	return shape + strings.Join(parts, "/")
}

func (in *call) parseContainerPath(rest string) string {
	parts := strings.Split(rest, "/")
	last, verb, hasVerb := strings.Cut(parts[len(parts)-1], ":")
	parts[len(parts)-1] = last
	for i, into := range []*string{&in.target.project, &in.target.scope, &in.target.name, &in.pool} {
		if 2*i < len(parts) && parts[2*i] != "" {
			*into = unescape(parts[2*i])
			parts[2*i] = "*"
		}
	}
	in.target.project = projectID(in.target.project)
	shape := strings.Join(parts[1:], "/")
	if hasVerb {
		shape += ":" + verb
	}
	return shape
}

func unescape(segment string) string {
	if s, err := url.PathUnescape(segment); err == nil {
		return s
	}
	return segment
}

func projectID(project string) string {
	if project == ProjectNumber {
		return Project
	}
	return project
}

func (c *Cloud) checkScope(in *call) *apiError {
	t := in.target
	if t.project != Project && (t.collection != "images" || in.Write) {
		return notFound(ref{project: t.project})
	}
	kind, name, ok := strings.Cut(t.scope, "/")
	switch {
	case !ok:
		return nil
	case c.lookup(ref{Project, "", kind, name}) == nil:
		field := strings.TrimSuffix(kind, "s")
		return invalid(field, name, "Unknown "+field+".")
	case kind == "zones" && c.unreachable[name]:
		return refusal(http.StatusServiceUnavailable, "backendError", "", "The service is currently unavailable.")
	}
	return nil
}

// collectionRoutes adds the routes of one Compute collection.
type collectionRoutes struct {
	cloud     *Cloud
	api, path string
}

func (c *Cloud) collection(api, path string) collectionRoutes {
	r := collectionRoutes{c, api, path}
	return r.add("GET", "", "list", false, (*Cloud).list).add("GET", "/*", "get", false, (*Cloud).get)
}

func (r collectionRoutes) add(verb, suffix, method string, write bool, h handler) collectionRoutes {
	r.cloud.routes[verb+" "+r.path+suffix] = route{"compute." + r.api + "." + method, write, h}
	return r
}

func (r collectionRoutes) aggregated() collectionRoutes {
	all := r
	all.path = "aggregated" + r.path[strings.LastIndex(r.path, "/"):]
	all.add("GET", "", "aggregatedList", false, (*Cloud).aggregatedList)
	return r
}

func (r collectionRoutes) lifecycle(insert, remove handler) collectionRoutes {
	return r.add("POST", "", "insert", true, insert).add("DELETE", "/*", "delete", true, remove)
}

func (r collectionRoutes) editable(h handler) collectionRoutes {
	return r.add("PATCH", "/*", "patch", true, h).add("PUT", "/*", "update", true, h)
}

func (r collectionRoutes) write(method string, h handler) collectionRoutes {
	return r.add("POST", "/*/"+method, method, true, h)
}

func (r collectionRoutes) read(method string, h handler) collectionRoutes {
	return r.add("POST", "/*/"+method, method, false, h)
}

func (c *Cloud) routeCompute() {
	remove := (*Cloud).deleteResource

	c.collection("zones", "zones")
	c.collection("regions", "regions")
	c.collection("machineTypes", "zones/*/machineTypes").aggregated().add("GET", "/*", "get", false, (*Cloud).getMachineType)
	c.collection("acceleratorTypes", "zones/*/acceleratorTypes")
	c.collection("diskTypes", "zones/*/diskTypes")
	c.collection("images", "global/images").add("GET", "/family/*", "getFromFamily", false, (*Cloud).getFromFamily)
	c.collection("networks", "global/networks")
	c.collection("subnetworks", "regions/*/subnetworks").aggregated()

	c.collection("zoneOperations", "zones/*/operations").read("wait", (*Cloud).get)
	c.collection("regionOperations", "regions/*/operations").read("wait", (*Cloud).get)
	c.collection("globalOperations", "global/operations").read("wait", (*Cloud).get).aggregated()

	c.collection("disks", "zones/*/disks").aggregated().
		add("DELETE", "/*", "delete", true, remove).
		write("setLabels", (*Cloud).setLabels)
	c.collection("instances", "zones/*/instances").aggregated().
		lifecycle((*Cloud).insertInstance, (*Cloud).deleteInstance).
		write("start", (*Cloud).startInstance).
		write("stop", (*Cloud).stopInstance).
		write("setLabels", (*Cloud).setLabels).
		write("setTags", (*Cloud).setTags).
		write("setMetadata", (*Cloud).setMetadata)
	c.collection("instanceTemplates", "global/instanceTemplates").aggregated().lifecycle((*Cloud).insertTemplate, remove)
	c.collection("regionInstanceTemplates", "regions/*/instanceTemplates").lifecycle((*Cloud).insertTemplate, remove)

	c.collection("instanceGroupManagers", "zones/*/instanceGroupManagers").aggregated().
		lifecycle((*Cloud).insertManager, (*Cloud).deleteManager).
		add("PATCH", "/*", "patch", true, (*Cloud).patchManager).
		add("GET", "/*/listErrors", "listErrors", false, (*Cloud).listErrors).
		read("listManagedInstances", (*Cloud).listManagedInstances).
		read("listPerInstanceConfigs", (*Cloud).listPerInstanceConfigs).
		write("resize", (*Cloud).resizeManager).
		write("setInstanceTemplate", (*Cloud).setInstanceTemplate).
		write("createInstances", (*Cloud).createInstances).
		write("deleteInstances", (*Cloud).deleteInstances).
		write("abandonInstances", (*Cloud).abandonInstances).
		write("recreateInstances", (*Cloud).recreateInstances)
	c.collection("instanceGroups", "zones/*/instanceGroups").aggregated().
		lifecycle((*Cloud).insertInstanceGroup, remove).
		read("listInstances", (*Cloud).listGroupInstances).
		write("addInstances", (*Cloud).addInstances).
		write("removeInstances", (*Cloud).removeInstances)
	c.collection("networkEndpointGroups", "zones/*/networkEndpointGroups").aggregated().
		lifecycle((*Cloud).insertEndpointGroup, remove).
		read("listNetworkEndpoints", (*Cloud).listEndpoints).
		write("attachNetworkEndpoints", (*Cloud).attachEndpoints).
		write("detachNetworkEndpoints", (*Cloud).detachEndpoints)

	c.collection("addresses", "regions/*/addresses").aggregated().
		lifecycle((*Cloud).insertAddress, remove).
		write("setLabels", (*Cloud).setLabels)
	c.collection("healthChecks", "global/healthChecks").aggregated().
		lifecycle((*Cloud).insertHealthCheck, remove).editable((*Cloud).editHealthCheck)
	c.collection("regionHealthChecks", "regions/*/healthChecks").
		lifecycle((*Cloud).insertHealthCheck, remove).editable((*Cloud).editHealthCheck)
	c.collection("backendServices", "global/backendServices").aggregated()
	c.collection("regionBackendServices", "regions/*/backendServices").
		lifecycle((*Cloud).insertBackendService, remove).editable((*Cloud).editBackendService).
		read("getHealth", (*Cloud).getHealth)
	c.collection("forwardingRules", "regions/*/forwardingRules").aggregated().
		lifecycle((*Cloud).insertForwardingRule, remove).
		add("PATCH", "/*", "patch", true, (*Cloud).patchForwardingRule).
		write("setTarget", (*Cloud).setRuleTarget).
		write("setLabels", (*Cloud).setLabels)
	c.collection("firewalls", "global/firewalls").lifecycle((*Cloud).insertFirewall, remove).editable((*Cloud).editFirewall)
}

func (c *Cloud) routeContainer() {
	add := func(request, method string, h handler) {
		c.routes[request] = route{"container.projects.locations." + method, !strings.HasPrefix(request, "GET "), h}
	}
	const (
		cluster = " locations/*/clusters/*"
		pools   = cluster + "/nodePools"
	)
	add("GET locations/*/operations", "operations.list", (*Cloud).listClusterOperations)
	add("GET locations/*/operations/*", "operations.get", (*Cloud).getClusterOperation)
	add("POST locations/*/operations/*:cancel", "operations.cancel", (*Cloud).cancelClusterOperation)
	add("GET"+cluster, "clusters.get", (*Cloud).getCluster)
	add("DELETE"+cluster, "clusters.delete", (*Cloud).deleteCluster)
	add("GET"+pools, "clusters.nodePools.list", (*Cloud).listPools)
	add("POST"+pools, "clusters.nodePools.create", (*Cloud).createPool)
	add("GET"+pools+"/*", "clusters.nodePools.get", (*Cloud).getPool)
	add("PUT"+pools+"/*", "clusters.nodePools.update", (*Cloud).updatePool)
	add("DELETE"+pools+"/*", "clusters.nodePools.delete", (*Cloud).deletePool)
	add("POST"+pools+"/*:setSize", "clusters.nodePools.setSize", (*Cloud).setPoolSize)
	add("POST"+pools+"/*:setAutoscaling", "clusters.nodePools.setAutoscaling", (*Cloud).setPoolAutoscaling)
	add("POST"+pools+"/*:setManagement", "clusters.nodePools.setManagement", (*Cloud).setPoolManagement)
}
