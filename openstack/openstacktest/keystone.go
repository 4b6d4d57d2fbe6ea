package openstacktest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Project names a project, and its one user.
type Project string

// The projects that a client can log in to.
const (
	// Demo has large quotas; see [Config.Quotas].
	Demo Project = "demo"
	// Tiny has room for 2 servers, 2 cores, 10 ports, 1 floating IP and 2 security groups, and for 1 load balancer with
	// 1 listener, 1 pool, 1 monitor and 2 members.
	Tiny Project = "tiny"
)

const (
	region     = "RegionOne"
	domainID   = "default"
	domainName = "Default"
)

// Login holds what a client needs to log in, by password or by application credential.
type Login struct {
	// AuthURL suits a client that has the [Cloud] as its transport. Behind a server, use its URL plus "/identity/v3".
	AuthURL string
	Region  string

	Username, UserID, Password string
	ProjectName, ProjectID     string
	DomainName, DomainID       string // of both the user and the project

	ApplicationCredentialID, ApplicationCredentialName, ApplicationCredentialSecret string
}

// Login returns the credentials of a project's user. It panics on a project other than [Demo] and [Tiny].
func (c *Cloud) Login(name Project) Login {
	c.lock()
	defer c.unlock()
	p := c.project(name)
	credential := p.credentials[0]
	return Login{
		AuthURL: "https://openstack.invalid/identity/v3", Region: region,
		Username: string(p.name), UserID: p.userID, Password: p.password,
		ProjectName: string(p.name), ProjectID: p.id,
		DomainName: domainName, DomainID: domainID,
		ApplicationCredentialID: credential.id, ApplicationCredentialName: credential.name,
		ApplicationCredentialSecret: credential.secret,
	}
}

// CloudsYAML returns a clouds.yaml file with one entry, which logs in by password.
func (l Login) CloudsYAML(cloud string) []byte {
	return fmt.Appendf(nil, `clouds:
  %q:
    region_name: %q
    auth:
      auth_url: %q
      username: %q
      password: %q
      project_name: %q
      user_domain_name: %[7]q
      project_domain_name: %[7]q
`, cloud, l.Region, l.AuthURL, l.Username, l.Password, l.ProjectName, l.DomainName)
}

// A project holds the credentials of its one user, and its quotas.
type project struct {
	name        Project
	id          string
	userID      string
	password    string
	credentials []applicationCredential
	quota       map[Kind]int // absent or negative: no limit
	used        map[Kind]int
}

type applicationCredential struct {
	id, name, secret string
	expires          time.Time
}

type token struct {
	user    *project
	scoped  bool
	expires time.Time
	capped  bool // by its application credential's expiry
	revoked bool
	// checked holds when each service last asked Keystone about the token.
	checked map[Service]time.Time
}

func (c *Cloud) project(name Project) *project {
	i := slices.IndexFunc(c.projects, func(p *project) bool { return p.name == name })
	if i < 0 {
		panic(fmt.Sprintf("openstacktest: no project %q", name))
	}
	return c.projects[i]
}

func (p *project) limit(kind Kind) int {
	if limit, limited := p.quota[kind]; limited && limit >= 0 {
		return limit
	}
	return -1
}

// fits reports whether the quota has room for n more.
func (p *project) fits(kind Kind, n int) bool {
	return n <= 0 || p.limit(kind) < 0 || p.used[kind]+n <= p.limit(kind)
}

func (c *Cloud) keystoneRoutes() []route {
	return []route{
		{"POST", "/auth/tokens", c.issueToken},
		{"GET", "/auth/tokens", c.showToken},
		{"DELETE", "/auth/tokens", c.revokeToken},
		{"GET", "/auth/catalog", func(q *call) *reply { return ok(object{"catalog": c.catalog(q, q.project)}) }},
		{"POST", "/users/*/application_credentials", c.createApplicationCredential},
		{"DELETE", "/users/*/application_credentials/*", deleteApplicationCredential},
	}
}

func (c *Cloud) authenticate(q *call) *reply {
	t := c.tokens[q.Header.Get("X-Auth-Token")]
	if t == nil || !c.now.Before(t.expires) {
		return unauthorized()
	}
	if !t.scoped && q.Service != Keystone {
		return unauthorized()
	}
	// The other services cache Keystone's verdict, so they learn late of a revocation.
	if q.Service == Keystone || c.now.Sub(t.checked[q.Service]) >= 300*time.Second {
		if t.revoked {
			return unauthorized()
		}
		t.checked[q.Service] = c.now
	}
	q.project = t.user
	return nil
}

func (c *Cloud) liveToken(id string) *token {
	if t := c.tokens[id]; t != nil && !t.revoked && c.now.Before(t.expires) {
		return t
	}
	return nil
}

func (c *Cloud) issueToken(q *call) *reply {
	auth := q.json().child("auth")
	identity := auth.child("identity")
	methods := identity.strings("methods")
	if len(methods) == 0 || identity.child(methods[0]) == nil {
		return keystoneError(http.StatusBadRequest, "Invalid input for field identity: 'methods' is a required property")
	}
	proof := identity.child(methods[0])
	t := &token{expires: c.now.Add(c.config.TokenLifetime), checked: map[Service]time.Time{}}
	var refusal *reply
	switch methods[0] {
	case "password":
		t.user, refusal = c.lookUp(proof.child("user"), "user", func(p *project) string { return p.userID })
		if refusal == nil && t.user.password != proof.child("user").str("password") {
			refusal = unauthorized()
		}
	case "token":
		old := c.liveToken(proof.str("id"))
		if old == nil {
			return keystoneError(http.StatusNotFound, "Could not recognize Fernet token")
		}
		t.user = old.user
		t.expires = old.expires
	case "application_credential":
		refusal = c.checkApplicationCredential(proof, t)
		if refusal == nil && auth.has("scope") {
			refusal = keystoneError(http.StatusUnauthorized,
				"Error authenticating with application credential: Application credentials cannot request a scope.")
		}
	default:
		refusal = keystoneError(http.StatusUnauthorized, "Attempted to authenticate with an unsupported method.")
	}
	if refusal != nil {
		return refusal
	}
	if scope := auth.child("scope"); scope != nil {
		if !scope.has("project") {
			return unauthorized() // The users have a role on their project alone.
		}
		p, refusal := c.lookUp(scope.child("project"), "project", func(p *project) string { return p.id })
		if p != t.user {
			return cmp.Or(refusal, unauthorized())
		}
		t.scoped = true
	}
	id := "gAAAAA" + c.newHexID()
	c.tokens[id] = t
	answer := respond(http.StatusCreated, c.tokenBody(q, t))
	answer.header.Set("X-Subject-Token", id)
	return answer
}

// lookUp resolves a reference to a user or a project: an ID, or a name and a domain.
func (c *Cloud) lookUp(ref object, what string, idOf func(*project) string) (*project, *reply) {
	domain := ref.child("domain")
	if !ref.has("id") && !domain.has("id") && !domain.has("name") {
		return nil, keystoneError(http.StatusBadRequest, "Expecting to find domain in %s. The server could not comply "+
			"with the request since it is either malformed or otherwise incorrect.", what)
	}
	inDomain := domain.str("id") == domainID || strings.EqualFold(domain.str("name"), domainName)
	for _, p := range c.projects {
		if ref.str("id") == idOf(p) || (inDomain && strings.EqualFold(ref.str("name"), string(p.name))) {
			return p, nil
		}
	}
	return nil, unauthorized()
}

func (c *Cloud) checkApplicationCredential(proof object, t *token) *reply {
	var named *project
	if !proof.has("id") {
		var refusal *reply
		named, refusal = c.lookUp(proof.child("user"), "user", func(p *project) string { return p.userID })
		if refusal != nil {
			return refusal
		}
	}
	for _, p := range c.projects {
		for _, credential := range p.credentials {
			if credential.id != proof.str("id") && (p != named || credential.name != proof.str("name")) {
				continue
			}
			if !credential.expires.IsZero() && credential.expires.Before(t.expires) {
				t.expires = credential.expires
				t.capped = true
			}
			if credential.secret != proof.str("secret") || !c.now.Before(t.expires) {
				return unauthorized()
			}
			t.user = p
			t.scoped = true
			return nil
		}
	}
	return keystoneError(http.StatusNotFound, "Could not find Application Credential: %s.", proof.str("id")+proof.str("name"))
}

func (c *Cloud) createApplicationCredential(q *call) *reply {
	p := q.project
	in := q.json().child("application_credential")
	credential := applicationCredential{id: c.newHexID(), name: in.str("name"), secret: cmp.Or(in.str("secret"), c.newHexID())}
	switch {
	case q.args[0] != p.userID:
		return keystoneError(http.StatusForbidden, "Cannot create an application credential for another user.")
	case credential.name == "":
		return keystoneError(http.StatusBadRequest, "Invalid input for field name: 'name' is a required property")
	case slices.ContainsFunc(p.credentials, func(a applicationCredential) bool { return a.name == credential.name }):
		return keystoneError(http.StatusConflict, "Conflict occurred attempting to store application_credential - Duplicate entry.")
	}
	if in.has("expires_at") {
		var err error
		if credential.expires, err = parseTime(in.str("expires_at")); err != nil {
			return keystoneError(http.StatusBadRequest, "Timestamp not in expected format.")
		}
	}
	p.credentials = append(p.credentials, credential)
	return respond(http.StatusCreated, object{"application_credential": object{
		"id": credential.id, "name": credential.name, "secret": credential.secret, "project_id": p.id,
	}})
}

// deleteApplicationCredential spares the first, which is a fixture.
func deleteApplicationCredential(q *call) *reply {
	p := q.project
	switch i := slices.IndexFunc(p.credentials, func(a applicationCredential) bool { return a.id == q.args[1] }); {
	case q.args[0] != p.userID || i == 0:
		return keystoneError(http.StatusForbidden, "You are not authorized to perform the requested action: identity:delete_application_credential.")
	case i < 0:
		return keystoneError(http.StatusNotFound, "Could not find Application Credential: %s.", q.args[1])
	default:
		p.credentials = slices.Delete(p.credentials, i, i+1)
		return noContent()
	}
}

// parseTime reads ISO 8601, where a missing zone means UTC.
func parseTime(s string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return t, nil
	}
	return time.Parse(time.RFC3339, s+"Z")
}

func (c *Cloud) showToken(q *call) *reply {
	id := q.Header.Get("X-Subject-Token")
	t := c.liveToken(id)
	if t == nil {
		return keystoneError(http.StatusNotFound, "Could not recognize Fernet token")
	}
	answer := ok(c.tokenBody(q, t))
	answer.header.Set("X-Subject-Token", id)
	return answer
}

func (c *Cloud) revokeToken(q *call) *reply {
	t := c.liveToken(q.Header.Get("X-Subject-Token"))
	if t == nil {
		return keystoneError(http.StatusNotFound, "Could not recognize Fernet token")
	}
	t.revoked = true
	return noContent()
}

func (c *Cloud) tokenBody(q *call, t *token) object {
	domain := object{"id": domainID, "name": domainName}
	body := object{
		"expires_at": t.expires.UTC().Format("2006-01-02T15:04:05.000000Z"),
		"user":       object{"id": t.user.userID, "name": t.user.name, "domain": domain},
	}
	if t.capped && q.Method == http.MethodPost {
		body["expires_at"] = t.expires.UTC().Format("2006-01-02T15:04:05.999999") // With no zone, it is not RFC 3339.
	}
	if t.scoped {
		body["project"] = object{"id": t.user.id, "name": t.user.name, "domain": domain}
		body["roles"] = []object{{"id": "member", "name": "member"}}
		body["catalog"] = c.catalog(q, t.user)
	}
	return object{"token": body}
}

type catalogEntry struct {
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	Type      Service    `json:"type"`
	Endpoints []endpoint `json:"endpoints"`
}

type endpoint struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	Region    string `json:"region"`
	RegionID  string `json:"region_id"`
	URL       string `json:"url"`
}

func (c *Cloud) catalog(q *call, p *project) []catalogEntry {
	var catalog []catalogEntry
	list := func(service Service, name, version string) {
		if c.routes[service] == nil {
			return
		}
		url := q.origin + "/" + string(service) + version
		catalog = append(catalog, catalogEntry{name, name, service, []endpoint{
			{name + "-public", "public", region, region, url},
			{name + "-internal", "internal", region, region, url},
		}})
	}
	list(Keystone, "keystone", "/v3")
	list(Nova, "nova", "/v2.1")
	list(Neutron, "neutron", "")
	list(Octavia, "octavia", "")
	list(Glance, "glance", "")
	list(Cinder, "cinderv3", "/v3/"+p.id)
	return catalog
}
