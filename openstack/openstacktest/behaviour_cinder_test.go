package openstacktest_test

import "net/url"

func volumeLifecycle(s *session) {
	s.create("volume", "cinderv3/volumes", `{"volume": {"size": 1, "imageRef": "$image", "metadata": {"a.b": "$name"}}}`).
		is(202).has("volume.status", "creating")
	s.await("cinderv3/volumes/$volume", "volume.status", "available").has("volume.bootable", "true", "volume.volume_type", "__DEFAULT__")
	s.do("POST cinderv3/volumes/$volume/metadata", `{"metadata": {"empty": ""}}`).is(200)
	filter := url.QueryEscape(s.expand(`{"a.b":"$name"}`))
	s.get("cinderv3/volumes/detail?metadata="+filter).has("volumes.*.id", "$volume", "volumes.0.metadata.empty", "")

	boot := server(`"imageRef": "", "block_device_mapping_v2": [{"boot_index": 0, "source_type": "volume", "uuid": "$volume",
		"destination_type": "volume", "delete_on_termination": true}]`)
	s.create("id", "nova/servers", boot)
	s.do("POST nova/servers", boot).fails(400, "status must be")
	s.do("DELETE cinderv3/volumes/$volume", "").fails(400, "Volume status must be available")
	s.await("nova/servers/$id", "server.status", "ACTIVE")
	s.get("cinderv3/volumes/$volume").has("volume.status", "in-use", "volume.attachments.*.server_id", "$id")
	s.do("DELETE nova/servers/$id", "").is(204)
	s.awaitGone("cinderv3/volumes/$volume")
	s.do("POST nova/servers", boot).fails(400, "failed to get volume $volume")
}

func volumeRefusals(s *session) {
	// Beside a data volume, the image needs a mapping of its own.
	s.do("POST nova/servers", server(`"block_device_mapping_v2": [{"boot_index": -1, "source_type": "blank", "volume_size": 1,
		"destination_type": "volume"}]`)).fails(400, "Boot sequence")
	s.do("POST cinderv3/volumes", `{"volume": {"size": 1, "volume_type": "$name"}}`).fails(404, "could not be found")
	s.create("volume", "cinderv3/volumes", `{"volume": {"size": 1, "volume_type": "unschedulable"}}`)
	s.await("cinderv3/volumes/$volume", "volume.status", "error")
	s.get("cinderv3/messages?resource_uuid=$volume", "OpenStack-API-Version: volume 3.5").
		has("messages.*.user_message", "schedule allocate volume:Could not find any available weighted backend.")
	s.get("cinderv3/messages", "OpenStack-API-Version: volume 3.0").is(404)
}

func portSecurity(s *session) {
	s.create("group", "neutron/security-groups", `{"security_group": {"name": "$name"}}`)
	port := func(others string) string { return `{"port": {"network_id": "$network", ` + others + `}}` }
	const open, pair = `"port_security_enabled": false`, `"allowed_address_pairs": [{"ip_address": "10.244.0.0/16"}]`
	s.do("POST neutron/ports", port(open+`, "security_groups": ["$group"]`)).fails(400, "PortSecurityAndIPRequiredForSecurityGroups")
	s.do("POST neutron/ports", port(open+", "+pair)).fails(409, "AddressPairAndPortSecurityRequired")
	s.create("open", "neutron/ports", port(open+`, "binding:vnic_type": "direct"`)).has("port.security_groups", "[]", "port.binding:vnic_type", "direct")
	s.create("paired", "neutron/ports", port(pair)).save("mac", "port.mac_address").has("port.allowed_address_pairs.*.mac_address", "$mac")
}

func serverOnAnExternalNetwork(s *session) {
	s.create("id", "nova/servers", server(`"networks": [{"uuid": "$public"}]`)).is(202)
	s.await("nova/servers/$id", "server.status", "ERROR")
}
