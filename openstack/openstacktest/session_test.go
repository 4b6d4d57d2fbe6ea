package openstacktest_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/openstack/openstacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A site is a cloud to test: the emulator or the lab.
type site struct {
	transport http.RoundTripper
	demo      openstacktest.Login
	tiny      func(testing.TB) openstacktest.Login // a project with the quotas of openstacktest.Tiny, for one test alone
}

func emulated(cloud *openstacktest.Cloud) site {
	return site{cloud, cloud.Login(openstacktest.Demo), func(testing.TB) openstacktest.Login { return cloud.Login(openstacktest.Tiny) }}
}

// A session speaks plain HTTP to a site, so that no SDK stands between a test and what the services say.
// In its requests and expectations, $x stands for a saved value; $name is unique to the session.
type session struct {
	t     testing.TB
	site  site
	token string
	roots map[string]string // by the service's name
	vars  map[string]string
}

const passwordLogin = `{"auth": {"identity": {"methods": ["password"], "password": {"user": {"name": "$username", "domain": {"id": "default"},
	"password": "$password"}}}, "scope": {"project": {"name": "$projectName", "domain": {"id": "default"}}}}}`

func (at site) open(t testing.TB, login openstacktest.Login) *session {
	s := &session{t: t, site: at, roots: map[string]string{"keystone": login.AuthURL}, vars: map[string]string{
		"name": "emu-" + strings.ToLower(rand.Text()[:8]), "nothing": "00000000-0000-4000-8000-000000000000",
		"username": login.Username, "password": login.Password, "projectName": login.ProjectName,
	}}
	a := s.do("POST keystone/auth/tokens", passwordLogin).is(201).save("user", "token.user.id").save("project", "token.project.id")
	s.token = a.header.Get("X-Subject-Token")
	versions := map[string]string{"neutron": "/v2.0", "octavia": "/v2/lbaas", "glance": "/v2"}
	for i, name := range a.all("token.catalog.*.name") {
		if urls := a.all(fmt.Sprintf("token.catalog.%d.endpoints.*.url", i)); len(urls) > 0 {
			s.roots[name] = urls[0] + versions[name]
		}
	}
	return s
}

// withFixtures saves the IDs of the image and the networks that every site has.
func (s *session) withFixtures() *session {
	s.get("glance/images?name=tiny").save("image", "images.0.id")
	s.get("neutron/networks?name=public").save("public", "networks.0.id")
	s.get("neutron/subnets?name=private-subnet").save("subnet", "subnets.0.id").save("network", "subnets.0.network_id")
	return s
}

func (s *session) expand(text string) string {
	return os.Expand(text, func(name string) string {
		value, saved := s.vars[name]
		require.True(s.t, saved, "nothing is saved as $%s", name)
		return value
	})
}

// request builds a request from a line such as "GET nova/servers" and headers such as "If-Match: x".
func (s *session) request(line, body string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(s.expand(line), " ")
	if service, path, _ := strings.Cut(target, "/"); s.roots[service] != "" {
		target = s.roots[service] + "/" + path
	}
	// The test's own context ends before its cleanups run.
	r, err := http.NewRequest(method, target, strings.NewReader(s.expand(body)))
	require.NoError(s.t, err)
	usual := []string{"Accept: application/json", "Content-Type: application/json", "X-Auth-Token: " + s.token, nova(93)}
	for _, header := range append(usual, headers...) {
		key, value, _ := strings.Cut(s.expand(header), ": ")
		r.Header.Set(key, value)
	}
	if strings.Contains(line, "cinderv3/") && len(headers) == 0 {
		r.Header.Del("OpenStack-API-Version") // Cinder refuses one that names only another service.
	}
	return r
}

func nova(microversion int) string {
	return fmt.Sprintf("OpenStack-API-Version: compute 2.%d", microversion)
}

func (s *session) do(line, body string, headers ...string) *answer {
	s.t.Helper()
	response, err := s.site.transport.RoundTrip(s.request(line, body, headers...))
	require.NoError(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return &answer{s: s, line: s.expand(line), status: response.StatusCode, header: response.Header, text: text}
}

func (s *session) get(target string, headers ...string) *answer {
	s.t.Helper()
	return s.do("GET "+target, "", headers...)
}

// until repeats a step until it reports success.
func (s *session) until(what string, done func() bool) {
	s.t.Helper()
	for start := time.Now(); !done(); time.Sleep(700 * time.Millisecond) {
		require.Less(s.t, time.Since(start), 4*time.Minute, "waiting for %s", what)
	}
}

func (s *session) await(target, path, want string) *answer {
	s.t.Helper()
	var a *answer
	s.until(target+" to be "+want, func() bool {
		a = s.get(target).is(200)
		require.False(s.t, a.at(path) == "ERROR" && want != "ERROR", "%s", a)
		return a.at(path) == want
	})
	return a
}

func (s *session) awaitGone(target string) {
	s.t.Helper()
	s.until(target+" to go", func() bool { return s.get(target).status == 404 })
}

// catch repeats an attempt to see a passing state, which a real service may leave before the next request arrives.
func (s *session) catch(what string, attempt func() bool) {
	s.t.Helper()
	for range 8 {
		if attempt() {
			return
		}
	}
	assert.Fail(s.t, "never saw "+what)
}

// deleteLater removes a resource when the test ends.
func (s *session) deleteLater(target string) {
	target = s.expand(target)
	s.t.Cleanup(func() {
		s.until(target+" to be deleted", func() bool { return s.do("DELETE "+target, "").status == 404 })
	})
}

// create posts a body to a collection, saves the new ID under a name, and has the resource removed when the test ends.
func (s *session) create(name, collection, body string, headers ...string) *answer {
	s.t.Helper()
	a := s.do("POST "+collection, body, headers...)
	require.Less(s.t, a.status, 300, "%s", a)
	s.vars[name] = cmp.Or(a.at("id"), a.at("*.id"))
	if strings.HasSuffix(collection, "/loadbalancers") {
		s.deleteLater(collection + "/$" + name + "?cascade=true")
	} else {
		s.deleteLater(collection + "/$" + name)
	}
	return a
}

type answer struct {
	s      *session
	line   string
	status int
	header http.Header
	text   []byte
	body   any // decoded when first needed
}

func (a *answer) String() string { return fmt.Sprintf("%s gave %d %.1500s", a.line, a.status, a.text) }

// all returns the values at a path such as servers.*.name, where * is every element or member.
func (a *answer) all(path string) []string {
	if a.body == nil {
		_ = json.Unmarshal(a.text, &a.body) // What is not JSON has no values.
	}
	values := []any{a.body}
	for key := range strings.SplitSeq(path, ".") {
		var next []any
		for _, value := range values {
			switch v := value.(type) {
			case map[string]any:
				for name, member := range v {
					if key == "*" || key == name {
						next = append(next, member)
					}
				}
			case []any:
				for i, element := range v {
					if key == "*" || key == strconv.Itoa(i) {
						next = append(next, element)
					}
				}
			}
		}
		values = next
	}
	texts := make([]string, len(values))
	for i, value := range values {
		if texts[i] = fmt.Sprint(value); value == nil {
			texts[i] = "null"
		}
	}
	return texts
}

// at returns the values at a path, sorted and joined by commas. It is empty if there is none.
func (a *answer) at(path string) string {
	return strings.Join(slices.Sorted(slices.Values(a.all(path))), ",")
}

func (a *answer) is(status int) *answer {
	a.s.t.Helper()
	require.Equal(a.s.t, status, a.status, "%s", a)
	return a
}

// has checks pairs of a path and the values that are wanted there.
func (a *answer) has(pairs ...string) *answer {
	a.s.t.Helper()
	assert.Less(a.s.t, a.status, 300, "%s", a)
	for pair := range slices.Chunk(pairs, 2) {
		want := strings.Split(a.s.expand(pair[1]), ",")
		slices.Sort(want)
		assert.Equal(a.s.t, strings.Join(want, ","), a.at(pair[0]), "%s: %s", pair[0], a)
	}
	return a
}

// says reports whether the answer is an error with the status and the words, in the type or the message.
func (a *answer) says(status int, words string) bool {
	return a.status == status && strings.Contains(a.at("*.type")+" "+a.at("*.message")+a.at("faultstring")+a.at("message"), a.s.expand(words))
}

func (a *answer) fails(status int, words string) *answer {
	a.s.t.Helper()
	assert.True(a.s.t, a.says(status, words), "want %d %q, but %s", status, words, a)
	return a
}

func (a *answer) save(name, path string) *answer {
	a.s.t.Helper()
	a.s.vars[name] = a.at(path)
	require.NotEmpty(a.s.t, a.s.vars[name], "no %s: %s", path, a)
	return a
}

// next fetches the page that the links at the path lead to.
func (a *answer) next(links string) *answer {
	a.s.t.Helper()
	i := slices.Index(a.all(links+".*.rel"), "next")
	require.GreaterOrEqual(a.s.t, i, 0, "no next page: %s", a)
	return a.s.get(a.save("next", fmt.Sprintf("%s.%d.href", links, i)).s.vars["next"]).is(200)
}

// repeated returns n items, made from a format that takes the item's number, with commas between them.
func repeated(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}
