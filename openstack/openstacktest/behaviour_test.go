package openstacktest_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/openstack/openstacktest"
)

// behaviours run on the emulator here, and on real services in TestIntegrationBehaviour. Nothing in them may ask which
// of the two it faces. The slowest come first.
var behaviours = []struct {
	name string
	run  func(*session)
}{
	{"a load balancer is built piece by piece", loadBalancerGraph},
	{"members change one at a time or in a batch", loadBalancerMembers},
	{"quotas and other projects", quotas},
	{"a load balancer made in one call never finishes", singleCallCreate},
	{"a server is built, stopped and deleted", serverLifecycle},
	{"a server boots from a volume", volumeLifecycle},
	{"a volume that no backend takes", volumeRefusals},
	{"a server on an external network fails", serverOnAnExternalNetwork},
	{"port security and address pairs", portSecurity},
	{"servers are listed loosely", serverLists},
	{"a server that fits no host", noValidHost},
	{"a server's ports and floating IP", serverPorts},
	{"key pairs, server groups and later changes", serverExtras},
	{"Nova refuses bad servers", serverRefusals},
	{"Neutron's tags, filters and revisions", neutronAttributes},
	{"security groups", securityGroups},
	{"hidden images", hiddenImages},
	{"tokens", tokens},
	{"application credentials", applicationCredentials},
	{"versions", versions},
}

func TestBehaviour(t *testing.T) {
	for _, b := range behaviours {
		t.Run(b.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := openstacktest.New(openstacktest.Config{})
				t.Cleanup(func() { assert.Empty(t, cloud.Inventory(), "on the lab, this would be left behind") })
				at := emulated(cloud)
				b.run(at.open(t, at.demo).withFixtures())
			})
		})
	}
}

func versions(s *session) {
	s.get("nova/").has("version.version", "2.93", "version.min_version", "2.1")
	s.get("nova/flavors", nova(94)).fails(406, "Version 2.94 is not supported")
	s.get("keystone/").has("version.id", "v3.14")
	assert.Contains(s.t, s.get(strings.TrimSuffix(s.roots["octavia"], "v2/lbaas")).all("versions.*.id"), "v2.26")
	assert.Contains(s.t, s.get(strings.TrimSuffix(s.roots["glance"], "v2")).is(300).all("versions.*.id"), "v2.15")
	s.get("nova/flavors/small").has("flavor.vcpus", "1", "flavor.ram", "512", "flavor.disk", "1")
	s.get("nova/os-availability-zone").has("availabilityZoneInfo.*.zoneName", "az1,az2")
	for _, target := range []string{"nova/flavors", "neutron/ports/$nothing", "octavia/pools/$nothing", "glance/images"} {
		assert.Regexp(s.t, "^req-", s.get(target).header.Get("X-Openstack-Request-Id"), target)
	}
	assert.Equal(s.t, "404", s.get("nova/servers/$nothing").at("itemNotFound.code"))
	assert.Equal(s.t, "PortNotFound", s.get("neutron/ports/$nothing").at("NeutronError.type"))
	s.get("neutron/extensions/router").has("extension.alias", "router")
	s.get("neutron/extensions/absent").fails(404, "Extension with alias absent does not exist")
	assert.Equal(s.t, "Client", s.get("octavia/pools/$nothing").at("faultcode"))
}

func tokens(s *session) {
	for _, target := range []string{"nova/flavors", "neutron/networks", "octavia/pools"} {
		a := s.get(target, "X-Auth-Token: stale").fails(401, "requires authentication")
		assert.Equal(s.t, "Unauthorized", a.at("error.title"))
	}
	s.do("POST keystone/auth/tokens", strings.Replace(passwordLogin, "$username", "$name", 1)).fails(401, "requires authentication")
	s.do("POST keystone/auth/tokens", strings.Replace(passwordLogin, `"$projectName", "domain": {"id": "default"}`, `"$projectName"`, 1)).is(400)

	issued := s.do("POST keystone/auth/tokens", passwordLogin).is(201)
	expires, err := time.Parse(time.RFC3339, issued.at("token.expires_at"))
	require.NoError(s.t, err)
	assert.WithinDuration(s.t, time.Now().Add(time.Hour), expires, time.Minute)
	token := issued.header.Get("X-Subject-Token")
	s.get("nova/flavors", "X-Auth-Token: "+token).is(200)
	s.do("DELETE keystone/auth/tokens", "", "X-Subject-Token: "+token).is(204)
	s.get("nova/flavors", "X-Auth-Token: "+token).is(200) // Nova has seen it before.
	s.get("neutron/networks", "X-Auth-Token: "+token).is(401)
}

func applicationCredentials(s *session) {
	const collection = "keystone/users/$user/application_credentials"
	s.vars["soon"] = time.Now().Add(10 * time.Minute).UTC().Format("2006-01-02T15:04:05")
	const body = `{"application_credential": {"name": "$name", "expires_at": "$soon"}}`
	s.create("credential", collection, body).is(201).save("secret", "application_credential.secret")
	s.do("POST "+collection, body).fails(409, "Duplicate entry")

	const identity = `"identity": {"methods": ["application_credential"], "application_credential": {"id": "$credential", "secret": "$secret"}}`
	s.do("POST keystone/auth/tokens", `{"auth": {`+identity+`, "scope": {"project": {"id": "$project"}}}}`).
		fails(401, "Application credentials cannot request a scope.")
	issued := s.do("POST keystone/auth/tokens", `{"auth": {`+identity+`}}`).has("token.project.id", "$project")
	issued.has("token.expires_at", "$soon") // It has no zone, unlike that of any other token.
	s.get("nova/flavors", "X-Auth-Token: "+issued.header.Get("X-Subject-Token")).is(200)

	s.do("DELETE "+collection+"/$credential", "").is(204)
	s.do("POST keystone/auth/tokens", `{"auth": {`+identity+`}}`).fails(404, "Could not find Application Credential")
}

func quotas(demo *session) {
	s := demo.site.open(demo.t, demo.site.tiny(demo.t)).withFixtures()
	s.create("lb", "octavia/loadbalancers", loadBalancer("")).save("vip", "loadbalancer.vip_port_id")
	s.do("POST octavia/loadbalancers", loadBalancer("")).fails(403, "Quota has been met for resources: Load Balancer")

	s.do("POST nova/servers", server(`"min_count": 3`)).fails(403, "Quota exceeded for cores, instances: Requested 3, 3, but already used 0, 0 of 2, 2")
	s.do("POST nova/servers", server(`"min_count": 1, "max_count": 5, "networks": "none"`)).is(202)
	made := s.get("nova/servers").all("servers.*.id")
	for _, id := range made {
		s.deleteLater("nova/servers/" + id)
	}
	require.Len(s.t, made, 2)
	s.until("the servers to count against the quota", func() bool { return s.get("nova/servers/detail").at("servers.*.status") == "ACTIVE,ACTIVE" })
	s.do("POST nova/servers", server("")).
		fails(403, "Quota exceeded for cores, instances: Requested 1, 1, but already used 2, 2 of 2, 2 cores, instances")
	s.do("POST nova/servers", server(`"min_count": 11`)).fails(403, "Maximum number of ports exceeded")
	s.do("POST neutron/ports", `{"ports": [`+repeated(11, `{"name": "p%d", "network_id": "$network"}`)+`]}`).
		fails(409, "OverQuota Quota exceeded for resources: ['port'].")
	s.get("neutron/ports?name=p0").has("ports", "[]")
	s.create("ip", "neutron/floatingips", `{"floatingip": {"floating_network_id": "$public"}}`)
	s.do("POST neutron/floatingips", `{"floatingip": {"floating_network_id": "$public"}}`).fails(409, "OverQuota")

	demo.get("nova/servers/" + made[0]).is(404)
	demo.get("neutron/ports/" + s.vars["vip"]).is(404)
	demo.get("octavia/loadbalancers/" + s.vars["lb"]).is(403)

	s.settle()
	s.change("POST octavia/pools", `{"pool": {"loadbalancer_id": "$lb", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}}`).save("pool", "pool.id")
	s.do("PUT octavia/pools/$pool/members", `{"members": [`+repeated(3, `{"address": "10.0.0.1%d", "protocol_port": 80}`)+`]}`).
		fails(403, "Quota has been met for resources: Member")
}

func hiddenImages(s *session) {
	const patchType = "Content-Type: application/openstack-images-v2.1-json-patch"
	const hidden = `{"name": "$name", "os_hidden": true, "visibility": "private", "tags": ["$name"], "rev_1": "x"}`
	s.create("first", "glance/images", hidden).is(201).has("status", "queued", "owner", "$project", "rev_1", "x")
	s.create("twin", "glance/images", hidden)
	s.get("glance/images?tag=$name").has("images", "[]")
	listed := s.get("glance/images?tag=$name&os_hidden=true").has("images.*.id", "$first,$twin", "next", "")
	assert.Greater(s.t, listed.at("images.0.created_at")+listed.at("images.0.id"), listed.at("images.1.created_at")+listed.at("images.1.id"))
	assert.Regexp(s.t, `^/v2/images\?.*tag=`, s.get("glance/images?tag=$name&os_hidden=true&limit=1").at("next"))
	s.do("POST nova/servers", server(`"imageRef": "$first"`)).fails(400, "is not active")

	patch := func(operations string) *answer {
		return s.do("PATCH glance/images/$first", "["+operations+"]", patchType)
	}
	add := func(value string) string { return `{"op": "add", "path": "/data", "value": "` + value + `"}` }
	const advance = `{"op": "remove", "path": "/rev_1"}, {"op": "add", "path": "/rev_2", "value": "x"}`
	patch(advance+", "+add("ours")).has("rev_1", "", "rev_2", "x")
	patch(add("stale")+", "+advance).fails(409, "does not exist")
	s.get("glance/images/$first").has("data", "ours")
	patch(add(strings.Repeat("x", 65535))).is(200)
	patch(add(strings.Repeat("y", 65536))).is(500)
	patch(add("😀")).is(400)
	patch(repeated(129, `{"op": "add", "path": "/p%d", "value": "x"}`)).is(413)
	patch(`{"op": "replace", "path": "/status", "value": "active"}`).is(403)
	s.do("PATCH glance/images/$first", "[]").is(415)

	s.do("DELETE glance/images/$first", "").is(204)
	s.get("glance/images/$first").is(404)
	s.do("POST glance/images", `{"id": "$first", "name": "$name"}`).is(409)
}
