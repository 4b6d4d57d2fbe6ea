package kubeapi_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var secrets = kubeapi.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("secrets")}

type reply struct {
	code int
	body string
}

// script answers with its replies in turn, and keeps the requests.
type script struct {
	replies  []reply
	requests []*http.Request
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requests = append(s.requests, r)
	if len(s.requests) > len(s.replies) {
		return nil, io.ErrUnexpectedEOF
	}
	next := s.replies[len(s.requests)-1]
	return &http.Response{
		StatusCode: next.code, Status: http.StatusText(next.code), Body: io.NopCloser(strings.NewReader(next.body)),
		Header: http.Header{"Audit-Id": {"audit-1"}, "Retry-After": {"7"}, "Location": {"/login"}},
	}, nil
}

func connect(t *testing.T, replies ...reply) (*kubeapi.Client, *script) {
	s := &script{replies: replies}
	c, err := kubeapi.Connect(kubeapi.Config{Namespace: "ns", RESTConfig: &rest.Config{Host: "http://api.invalid/proxy/"}, Transport: s})
	require.NoError(t, err)
	return c, s
}

func status(code int, message, details string) reply {
	return reply{code, fmt.Sprintf(`{"kind":"Status","code":%d,"message":%q,"details":{%s}}`, code, message, details)}
}

func TestRepliesGetTheirCodeFromOneRequest(t *testing.T) {
	for name, tt := range map[string]struct {
		reply reply
		want  provider.Code
	}{
		"a missing object":        {status(404, "not found", `"name":"a","kind":"secrets"`), provider.ErrNotFound},
		"another missing object":  {status(404, "not found", `"name":"b","kind":"secrets"`), provider.ErrFailed},
		"a missing namespace":     {status(404, "not found", `"name":"a","kind":"namespaces"`), provider.ErrInvalid},
		"an API that is not here": {status(404, "could not find the requested resource", ""), provider.ErrFailed},
		"a proxy's 404":           {reply{404, "<html>"}, provider.ErrFailed},
		"a proxy's login page":    {reply{200, "<html>"}, provider.ErrUnavailable},
		"an empty object":         {reply{200, "{}"}, provider.ErrUnavailable},
		"a redirect":              {reply{302, ""}, provider.ErrFailed},
		"a bad token":             {status(401, "Unauthorized", ""), provider.ErrUnauthenticated},
		"no role":                 {status(403, "forbidden", ""), provider.ErrPermissionDenied},
		"a full quota":            {status(403, "forbidden: exceeded quota: default", ""), provider.ErrQuotaExceeded},
		"an uncounted quota":      {status(403, "forbidden: status unknown for quota: default", ""), provider.ErrUnavailable},
		"a stale version":         {status(409, "modified", ""), provider.ErrConflict},
		"an expired page":         {status(410, "too old", ""), provider.ErrUnavailable},
		"a bad object":            {status(422, "invalid", ""), provider.ErrInvalid},
		"too many requests":       {status(429, "later", ""), provider.ErrThrottled},
		"a server in trouble":     {reply{503, "upstream"}, provider.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			c, s := connect(t, tt.reply, tt.reply)
			assert.ErrorIs(t, c.Get(t.Context(), secrets, "a", &corev1.Secret{}), tt.want)
			_, err := c.Patch(t.Context(), secrets, "a", struct{}{})
			assert.ErrorIs(t, err, tt.want)
			assert.Len(t, s.requests, 2)
			if e := provider.AsError(err); tt.reply.code != 200 {
				assert.Equal(t, "audit-1", e.RequestID)
				assert.Equal(t, 7*time.Second, e.RetryAfter)
			}
		})
	}
}

func TestListIsWholeOrAnError(t *testing.T) {
	page := func(next, name string) reply {
		return reply{200, `{"kind":"SecretList","metadata":{"continue":"` + next + `"},"items":[{"metadata":{"name":"` + name + `","labels":{"k":"v"}}},{"metadata":{"name":"unasked"}}]}`}
	}
	for name, tt := range map[string]struct {
		replies []reply
		want    int
	}{
		"two pages":              {[]reply{page("p&2", "a"), page("", "b")}, 2},
		"a page that is lost":    {[]reply{page("p&2", "a")}, 0},
		"a page that expires":    {[]reply{page("p&2", "a"), status(410, "too old", "")}, 0},
		"pages that never end":   {[]reply{page("p&2", "a"), page("p&2", "a"), page("", "a")}, 0},
		"a page that is no list": {[]reply{page("p&2", "a"), {200, "{}"}}, 0},
		"metadata, unasked":      {[]reply{page("p&2", "a"), {200, `{"kind":"PartialObjectMetadataList"}`}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c, s := connect(t, tt.replies...)
			found, err := kubeapi.List[corev1.Secret](t.Context(), c, secrets, kubeapi.Query{Labels: map[string]string{"k": "v"}})
			assert.Len(t, found, tt.want)
			assert.Equal(t, tt.want == 0, errors.Is(err, provider.ErrUnavailable), err)
			assert.Equal(t, "/proxy/api/v1/namespaces/ns/secrets?continue=p%262&labelSelector=k%3Dv&limit=500", s.requests[1].URL.RequestURI())
		})
	}
}

func TestTextNeverChangesTheRequest(t *testing.T) {
	c, s := connect(t)
	for _, text := range []string{"..", "a/status", "a?watch=1", "a,b=c", "a b"} {
		assert.ErrorIs(t, c.Get(t.Context(), secrets, text, &corev1.Secret{}), provider.ErrNotFound)
		found, err := kubeapi.List[corev1.Secret](t.Context(), c, secrets, kubeapi.Query{Labels: map[string]string{"k": text}})
		assert.NoError(t, err)
		assert.Empty(t, found)
	}
	assert.ErrorIs(t, c.Get(t.Context(), secrets, "", &corev1.Secret{}), provider.ErrNotFound)
	assert.Empty(t, s.requests)
}

func TestDeletingWhatHasGoneSucceeds(t *testing.T) {
	c, _ := connect(t, status(404, "not found", `"name":"a"`), status(409, "Precondition failed: UID in precondition: 1", ""), reply{404, ""})
	remove := func() error { return c.Delete(t.Context(), secrets, "a", "1", metav1.DeletePropagationBackground) }
	assert.NoError(t, remove())
	assert.NoError(t, remove())
	assert.ErrorIs(t, remove(), provider.ErrFailed)
}

func TestConnectFollowsTheKubeconfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte(`
current-context: one
clusters: [{name: c, cluster: {server: "https://one.invalid"}}]
users: [{name: u, user: {token: t0ken}}]
contexts: [{name: one, context: {cluster: c, user: u, namespace: first}}, {name: two, context: {cluster: c, user: u}}]
`), 0o600))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for name, tt := range map[string]struct {
		cfg             kubeapi.Config
		env, url, field string
	}{
		"the environment":   {url: "https://one.invalid/api/v1/namespaces/first/secrets/a"},
		"a path":            {cfg: kubeapi.Config{Kubeconfig: path}, env: os.DevNull, url: "https://one.invalid/api/v1/namespaces/first/secrets/a"},
		"a context":         {cfg: kubeapi.Config{Context: "two"}, url: "https://one.invalid/api/v1/namespaces/default/secrets/a"},
		"overrides":         {cfg: kubeapi.Config{Namespace: "n", Endpoint: "https://two.invalid"}, url: "https://two.invalid/api/v1/namespaces/n/secrets/a"},
		"no kubeconfig":     {env: os.DevNull, field: "Kubeconfig"},
		"a missing file":    {cfg: kubeapi.Config{Kubeconfig: path + ".gone"}, field: "Kubeconfig"},
		"a missing context": {cfg: kubeapi.Config{Context: "three"}, field: "Kubeconfig"},
		"a bad namespace":   {cfg: kubeapi.Config{Namespace: "a/b", RESTConfig: &rest.Config{Host: "h.invalid"}}, field: "Namespace"},
		"no namespace":      {cfg: kubeapi.Config{RESTConfig: &rest.Config{Host: "h.invalid"}}, field: "Namespace"},
		"no server":         {cfg: kubeapi.Config{Namespace: "n", RESTConfig: &rest.Config{}}, field: "Endpoint"},
		"two sources":       {cfg: kubeapi.Config{Namespace: "n", RESTConfig: &rest.Config{}, Kubeconfig: path}, field: "RESTConfig"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("KUBECONFIG", cmp.Or(tt.env, path))
			s := &script{replies: []reply{{200, `{"metadata":{"name":"a"}}`}}}
			tt.cfg.Transport = s
			c, err := kubeapi.Connect(tt.cfg)
			if tt.field != "" {
				require.ErrorIs(t, err, provider.ErrInvalid)
				assert.Equal(t, tt.field, provider.AsError(err).Field)
				return
			}
			require.NoError(t, err)
			require.NoError(t, c.Get(t.Context(), secrets, "a", &corev1.Secret{}))
			assert.Equal(t, tt.url, s.requests[0].URL.String())
			assert.Equal(t, "Bearer t0ken", s.requests[0].Header.Get("Authorization"))
		})
	}
}

func TestAFailedLoginIsNotAnOutage(t *testing.T) {
	plugin := &clientcmdapi.ExecConfig{
		Command: filepath.Join(t.TempDir(), "missing"), APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: "Never",
	}
	c, err := kubeapi.Connect(kubeapi.Config{
		Namespace: "ns", RESTConfig: &rest.Config{Host: "https://api.invalid", ExecProvider: plugin}, Transport: &script{},
	})
	require.NoError(t, err)
	assert.ErrorIs(t, c.Get(t.Context(), secrets, "a", &corev1.Secret{}), provider.ErrUnauthenticated)
}

func ExampleClassify() {
	resource := corev1.Resource("secrets")
	fmt.Println(errors.Is(kubeapi.Classify(apierrors.NewNotFound(resource, "a")), provider.ErrNotFound))
	fromProxy := apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, resource, "a", "<html>", 0, true)
	fmt.Println(errors.Is(kubeapi.Classify(fromProxy), provider.ErrNotFound))
	// Output:
	// true
	// false
}
