package credentials

import (
	"cmp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// A reference names a user, a project or a domain. It holds the ID or the name, never both: files often give the two,
// and gophercloud refuses that.
type reference struct{ id, name string }

func (s *settings) reference(idKey, nameKey string) reference {
	if id := s.text(idKey); id != "" {
		return reference{id: id}
	}
	return reference{name: s.text(nameKey)}
}

func (s *settings) domain(prefix string) reference {
	return s.reference(prefix+"domain_id", prefix+"domain_name")
}

func (s *settings) authOptions() gophercloud.AuthOptions {
	auth := gophercloud.AuthOptions{IdentityEndpoint: s.url("auth_url"), AllowReauth: true, Scope: &gophercloud.AuthScope{}}
	if auth.IdentityEndpoint == "" {
		s.lack("auth_url")
	}
	method := "password"
	if !s.has("password") && s.has("application_credential_id", "application_credential_name", "application_credential_secret") {
		method = "v3applicationcredential"
	}
	switch cmp.Or(strings.ToLower(s.text("auth_type")), method) {
	case "password", "v3password", "v2password":
		s.readUser(&auth)
		auth.Password = s.text("password")
		if auth.Password == "" {
			s.lack("password")
		}
		s.readScope(&auth)
	case "v3applicationcredential", "applicationcredential":
		// The scope stays empty: the credential has its own, and Keystone refuses a request for one.
		credential := s.reference("application_credential_id", "application_credential_name")
		auth.ApplicationCredentialID = credential.id
		auth.ApplicationCredentialName = credential.name
		if credential.name != "" {
			s.readUser(&auth)
		} else if credential.id == "" {
			s.lack("application_credential_id")
		}
		auth.ApplicationCredentialSecret = s.text("application_credential_secret")
		if auth.ApplicationCredentialSecret == "" {
			s.lack("application_credential_secret")
		}
	default:
		s.refuse("auth_type", "must be password, v3password or v3applicationcredential; for any other, log in with gophercloud and set Config.Client")
	}
	return auth
}

// defaultDomain is the one that the settings call the default, if they do.
func (s *settings) defaultDomain() reference {
	return cmp.Or(s.domain("default_"), reference{id: s.text("default_domain")})
}

func (s *settings) userDomain() reference {
	return cmp.Or(s.domain("user_"), s.domain(""), s.defaultDomain(), reference{id: "default"})
}

func (s *settings) projectDomain() reference {
	// With no domain for the project, the openstack command takes the default one under identity_api_version 3 and
	// fails otherwise. There, the user's domain is the best guess.
	guess := s.userDomain()
	if s.text("identity_api_version") == "3" {
		guess = reference{id: "default"}
	}
	return cmp.Or(s.domain("project_"), s.domain(""), s.defaultDomain(), guess)
}

func (s *settings) readUser(auth *gophercloud.AuthOptions) {
	user := s.reference("user_id", "username")
	auth.UserID = user.id
	auth.Username = user.name
	if user.name != "" {
		domain := s.userDomain()
		auth.DomainID = domain.id
		auth.DomainName = domain.name
	} else if user.id == "" {
		s.lack("username")
	}
}

// readScope leaves the scope empty if no project is named, and Keystone then takes the user's default project.
func (s *settings) readScope(auth *gophercloud.AuthOptions) {
	switch project := s.reference("project_id", "project_name"); {
	case s.has("trust_id"):
		auth.Scope.TrustID = s.text("trust_id")
	case project.id != "":
		auth.TenantID = project.id
		auth.Scope.ProjectID = project.id
	case project.name != "":
		domain := s.projectDomain()
		auth.TenantName = project.name
		auth.Scope = &gophercloud.AuthScope{ProjectName: project.name, DomainID: domain.id, DomainName: domain.name}
	case s.has("system_scope"):
		s.refuse("system_scope", "cannot own servers: name a project instead")
	}
}
