package credentials

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// settings gathers everything that is said about a cloud.
func (h host) settings(cloud string) (*settings, error) {
	env := &settings{values: h.environment()}
	cloud = cmp.Or(cloud, h.env["OS_CLOUD"])
	// OS_CLOUD_NAME gives the environment a name of its own, as if it were an entry.
	if env.has("auth_url") && (cloud == "" || cloud == cmp.Or(h.env["OS_CLOUD_NAME"], "envvars")) {
		return env, nil
	}
	clouds, err := h.open("clouds", "OS_CLIENT_CONFIG_FILE", "clouds")
	if err != nil {
		return nil, err
	}
	secure, err := h.open("secure", "OS_CLIENT_SECURE_FILE", "clouds")
	if err != nil {
		return nil, err
	}
	if cloud, err = h.choose(cloud, clouds, secure); err != nil {
		return nil, err
	}

	s := &settings{values: layer{}, entry: cmp.Or(clouds.entries[cloud], secure.entries[cloud]), hint: secure.skipped}
	s.overlay(s.flatten(clouds.entries[cloud]))
	s.overlay(s.flatten(secure.entries[cloud]))
	h.addProfile(s)
	if s.describesAnother(env) {
		s.hint += "; the environment was ignored, since it is for another cloud or user"
		env.values = layer{}
	}
	s.chooseRegion(env.text("region_name"))
	s.addEnvironment(env)
	return s, nil
}

func (h host) environment() layer {
	l := layer{}
	for name, value := range h.env {
		if key, found := strings.CutPrefix(name, "OS_"); found && value != "" {
			l[strings.ToLower(key)] = setting{textNode(value), "environment", name}
		}
	}
	return l.renameOldKeys()
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// choose returns the name of the entry to read.
func (h host) choose(cloud string, clouds, secure file) (string, error) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(clouds.entries)), maps.Keys(secure.entries))
	slices.Sort(names)
	names = slices.Compact(names)
	path := cmp.Or(clouds.path, secure.path)
	absent := "there is no clouds.yaml in " + strings.Join(h.directories(), ", ") + clouds.skipped
	switch {
	case slices.Contains(names, cloud):
		return cloud, nil
	case cloud == "" && len(names) == 1:
		return names[0], nil
	case cloud == "" && path == "":
		return "", errors.New("no credentials: neither OS_CLOUD nor OS_AUTH_URL is set, and " + absent)
	case cloud == "":
		return "", fmt.Errorf("%s: clouds holds %q; name one or set OS_CLOUD%s", path, names, clouds.skipped)
	case clouds.path == "":
		return "", fmt.Errorf("cloud %q not found: %s", cloud, absent)
	}
	return "", fmt.Errorf("%s: clouds has no entry %q, only %q%s", path, cloud, names, clouds.skipped)
}

// flatten reads an entry, a profile or a region's values.
func (s *settings) flatten(entry setting) layer {
	l := layer{}
	add := func(mapping setting) {
		fields, err := mapping.fields()
		s.fail(err)
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			l[normalKey(key)] = fields[key]
		}
	}
	add(entry)
	add(l["auth"])
	return l.renameOldKeys()
}

// addProfile lays the entry over its profile. An unknown profile is no error, since the entry may be complete.
func (h host) addProfile(s *settings) {
	key := "profile"
	if !s.has(key) {
		key = "cloud"
	}
	if !s.has(key) {
		return
	}
	public, err := h.open("clouds-public", "", "public-clouds")
	s.fail(err)
	profile, found := public.entries[s.text(key)]
	if !found {
		s.hint += fmt.Sprintf("; its %s is not in %s, and none is built in or fetched", key, cmp.Or(public.path, "a clouds-public.yaml"))
	}
	own := s.values
	s.values = s.flatten(profile)
	if _, named := own["region_name"]; named && !hasValues(s.values["regions"]) {
		delete(s.values, "regions") // A profile's list may be out of date.
	}
	s.overlay(own)
}

func hasValues(regions setting) bool {
	return slices.ContainsFunc(regions.items(), func(region setting) bool { return region.node.Kind == yaml.MappingNode })
}

// chooseRegion settles on the region that is wanted, else on region_name, else on the first of regions.
func (s *settings) chooseRegion(wanted string) {
	if named := s.list("region_name"); wanted == "" && len(named) > 0 {
		wanted = named[0]
	}
	regions := s.values["regions"].items()
	known := len(regions) == 0
	for _, region := range regions {
		name := region
		values := setting{}
		if region.node.Kind == yaml.MappingNode {
			fields, err := region.fields()
			s.fail(err)
			name = fields["name"]
			values = fields["values"]
			if name.node == nil {
				s.fail(region.errorf("has no name"))
			}
		}
		wanted = cmp.Or(wanted, s.textOf(name))
		if wanted == s.textOf(name) {
			known = true
			s.overlay(s.flatten(values))
			break
		}
	}
	if !known {
		s.refuse("regions", "does not list the region that region_name or OS_REGION_NAME asks for")
	}
	delete(s.values, "region_name")
	if wanted != "" {
		s.values["region_name"] = setting{node: textNode(wanted)}
	}
}

func identityKeys() []string {
	return []string{"username", "user_id", "application_credential_id", "application_credential_name"}
}

// describesAnother reports whether the environment is left from an openrc for another cloud or user. Mixing that in
// would send one's password to the other.
func (s *settings) describesAnother(env *settings) bool {
	ours := strings.ReplaceAll(s.text("auth_url"), "{region_name}", cmp.Or(env.text("region_name"), "unknown"))
	if ours != "" && env.has("auth_url") && hostOf(ours) != hostOf(env.text("auth_url")) {
		return true
	}
	same := func(key string) bool { return s.has(key) && s.text(key) == env.text(key) }
	return s.has(identityKeys()...) && env.has(identityKeys()...) && !slices.ContainsFunc(identityKeys(), same)
}

// addEnvironment takes the variables that the openstack command applies to a named entry.
func (s *settings) addEnvironment(env *settings) {
	take := func(keys ...string) {
		for _, key := range keys {
			if env.has(key) {
				s.values[key] = env.values[key]
			}
		}
	}
	// A stray OS_PASSWORD must not turn an entry that gives no auth_type away from its application credential.
	if s.has("auth_type", "password") || !s.has("application_credential_id", "application_credential_name") {
		take("password")
	}
	take(identityKeys()...)
	take("auth_url", "auth_type", "application_credential_secret", "interface", "cacert", "cert", "key", "default_domain", "identity_api_version")
	// An ID outranks a name, so a variable for one must not join the entry's setting for the other.
	if !s.has("project_id", "project_name", "trust_id") {
		take("project_id", "project_name", "trust_id")
	}
	for _, prefix := range []string{"user_", "project_", ""} {
		if !s.has(prefix+"domain_id", prefix+"domain_name", "domain_id", "domain_name") {
			take(prefix+"domain_id", prefix+"domain_name")
		}
	}
}
