// Package credentials reads OpenStack credentials from where the openstack command finds them: clouds.yaml,
// secure.yaml and clouds-public.yaml, or the variables that an openrc file sets.
//
// # Files
//
// Each file is the first readable one of its name, with the suffix .yaml, .yml or .json, in the current directory,
// $XDG_CONFIG_HOME/openstack, ~/.config/openstack and /etc/openstack. OS_CLIENT_CONFIG_FILE and OS_CLIENT_SECURE_FILE
// are tried before those. An entry's settings are, weakest first: its profile in clouds-public.yaml, clouds.yaml,
// secure.yaml, the values of the chosen region, and the environment.
//
// # The environment beside an entry
//
// The variables for the user, the secrets, the region, the interface and the certificates override the entry. Those for
// the project and the domains only fill its gaps. REQUESTS_CA_BUNDLE, or else CURL_CA_BUNDLE, applies if nothing else
// names a bundle.
//
// # Differences from the openstack command
//
//   - An environment that names another Keystone host or another user than the entry is ignored, not mixed in.
//   - Values are taken as they are written, so the password 0123 is not an octal number.
//   - Profiles come from clouds-public.yaml alone: none is built in or fetched from a URL.
//   - Only passwords and application credentials log in, since a controller must be able to log in again unattended.
package credentials

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
)

// Service is a service's type in the catalog.
type Service string

// The services whose settings are read.
const (
	Compute      Service = "compute"
	Network      Service = "network"
	LoadBalancer Service = "load-balancer"
	Image        Service = "image"
	BlockStorage Service = "block-storage"
)

// Credentials say how to reach one region of a cloud. Printing or logging them shows no secret; printing Auth does.
type Credentials struct {
	// Auth allows logging in again. Its IdentityEndpoint may lack a version.
	Auth gophercloud.AuthOptions `json:"-"`
	// Region is empty if nothing names one.
	Region string
	// Interface is never empty.
	Interface gophercloud.Availability
	// Endpoints holds the URLs to use in place of the catalog's. One may hold %(project_id)s; see [Credentials.Endpoint].
	Endpoints map[Service]string
	// TLS is nil if the defaults apply.
	TLS *tls.Config `json:"-"`
	// Timeout limits each request. It is zero if nothing sets one.
	Timeout time.Duration
	// NoLoadBalancers says that has_load_balancer is false.
	NoLoadBalancers bool
	// Privileged says that muster_privileged is true.
	Privileged bool
	// InternalNetworks and ExternalNetworks hold the names under networks, by their routes_externally.
	InternalNetworks, ExternalNetworks []string

	lookups    map[Service]gophercloud.EndpointOpts // what is set for one service alone
	interfaces map[Service][]gophercloud.Availability
}

// Load reads the named entry of clouds.yaml. An empty name means the entry that OS_CLOUD names, else the login in the
// environment, else the file's only entry. Load sends no request. Its errors say where the fault is, and hold no secret.
func Load(cloud string) (*Credentials, error) { return thisHost().load(cloud) }

// Endpoint returns the URL to use for a service in place of the catalog's, given the project of the token, or "".
func (c *Credentials) Endpoint(service Service, projectID string) string {
	return withProject(c.Endpoints[service], projectID)
}

// EndpointOpts selects a service in the catalog, honouring settings such as compute_region_name and image_interface.
func (c *Credentials) EndpointOpts(service Service) gophercloud.EndpointOpts {
	opts := c.lookups[service]
	opts.Type = cmp.Or(opts.Type, string(service))
	opts.Region = cmp.Or(opts.Region, c.Region)
	opts.Availability = cmp.Or(opts.Availability, c.Interface)
	return opts
}

// Interfaces returns the interfaces on which to look for a service, the best first. It is never empty.
func (c *Credentials) Interfaces(service Service) []gophercloud.Availability {
	if all := c.interfaces[service]; len(all) > 0 {
		return all
	}
	return []gophercloud.Availability{c.Interface}
}

// Format prints the same words for every verb, so that none shows a secret.
func (c Credentials) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, c.summary()) }

// LogValue keeps the secrets out of structured logs.
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.summary()) }

func (c Credentials) summary() string {
	a := c.Auth
	who := cmp.Or(a.ApplicationCredentialID, a.ApplicationCredentialName, a.UserID, a.Username)
	return fmt.Sprintf("credentials of %q at %s", who, hostOf(a.IdentityEndpoint))
}

func (h host) load(cloud string) (*Credentials, error) {
	s, err := h.settings(cloud)
	if err != nil {
		return nil, err
	}
	c := &Credentials{
		Auth:      s.authOptions(),
		Region:    s.text("region_name"),
		Interface: cmp.Or(s.availability("endpoint_type"), s.availability("interface"), gophercloud.AvailabilityPublic),
		Endpoints: map[Service]string{},
		TLS:       h.tlsConfig(s),
		Timeout:   cmp.Or(s.seconds("api_timeout"), s.seconds("timeout")),
		lookups:   map[Service]gophercloud.EndpointOpts{},

		interfaces: map[Service][]gophercloud.Availability{},
	}
	if s.has("has_load_balancer") {
		c.NoLoadBalancers = !s.boolean("has_load_balancer")
	}
	if s.has("muster_privileged") {
		c.Privileged = s.boolean("muster_privileged")
	}
	c.InternalNetworks, c.ExternalNetworks = s.networks()
	for _, service := range []Service{Compute, Network, LoadBalancer, Image, BlockStorage} {
		prefix := normalKey(string(service)) + "_"
		c.interfaces[service] = s.availabilities(prefix+"endpoint_type", prefix+"interface", "endpoint_type", "interface")
		if override := cmp.Or(s.url(prefix+"endpoint_override"), s.url(prefix+"endpoint")); override != "" {
			c.Endpoints[service] = override
		}
		c.lookups[service] = gophercloud.EndpointOpts{
			Type: s.text(prefix + "service_type"), Name: s.text(prefix + "service_name"), Region: s.text(prefix + "region_name"),
			Availability: cmp.Or(s.availability(prefix+"endpoint_type"), s.availability(prefix+"interface")),
		}
	}
	if s.err != nil {
		return nil, s.err
	}
	return c, nil
}

// networks returns the names of those that route externally, and of the others.
func (s *settings) networks() (internal, external []string) {
	for _, network := range s.values["networks"].items() {
		fields, err := network.fields()
		s.fail(err)
		name := s.textOf(fields["name"])
		if routes, _ := parseBool(s.textOf(fields["routes_externally"])); routes {
			external = append(external, name)
		} else {
			internal = append(internal, name)
		}
	}
	return internal, external
}

// availability returns the first interface that a setting lists, or "".
func (s *settings) availability(key string) gophercloud.Availability {
	return cmp.Or(s.availabilities(key)...)
}

// availabilities returns the interfaces that the first of the settings to be set lists.
func (s *settings) availabilities(keys ...string) (all []gophercloud.Availability) {
	for _, key := range keys {
		for _, name := range s.list(key) {
			switch a := gophercloud.Availability(strings.TrimSuffix(strings.ToLower(name), "url")); a {
			case "":
			case gophercloud.AvailabilityPublic, gophercloud.AvailabilityInternal, gophercloud.AvailabilityAdmin:
				all = append(all, a)
			default:
				s.refuse(key, "must be public, internal or admin")
			}
		}
		if len(all) > 0 {
			break
		}
	}
	return all
}

func (s *settings) boolean(key string) bool {
	value, valid := parseBool(s.text(key))
	if !valid && s.has(key) {
		s.refuse(key, "must be true or false")
	}
	return value
}

func (s *settings) seconds(key string) time.Duration {
	n, err := strconv.ParseFloat(cmp.Or(s.text(key), "0"), 64)
	inRange := n >= 0 && n <= math.MaxInt32 // False for NaN.
	if err != nil || !inRange {
		s.refuse(key, "must be a number of seconds")
		return 0
	}
	return time.Duration(n * float64(time.Second))
}

func (s *settings) url(key string) string {
	text := strings.TrimSpace(s.expanded(key))
	if text != "" && hostOf(withProject(text, "0")) == "" {
		s.refuse(key, "must be a URL that begins with https:// or http://")
	}
	return text
}

func withProject(endpoint, projectID string) string {
	return strings.ReplaceAll(endpoint, "%(project_id)s", projectID)
}

// hostOf returns the host and port of an HTTP URL, or "" if the text is not one.
func hostOf(text string) string {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return ""
	}
	usualPort := ":443"
	if u.Scheme == "http" {
		usualPort = ":80"
	}
	return strings.TrimSuffix(strings.ToLower(u.Host), usualPort)
}
