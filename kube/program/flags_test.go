package program

import (
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/kube/bootstrap"
	"github.com/muster/muster/provider/groups"
)

func parse(args string) (*Flags, error) {
	var f Flags
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	f.Register(set)
	return &f, set.Parse(strings.Fields(args))
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]Flags{
		"":                               {},
		"--store cloud --bootstrap none": {},
		"--store secret://records":       {storeNamespace: "records"},
		"--bootstrap kubeadm --kubeadm-server [fd00::1]:6443 --kubeadm-token-ttl 1h": {
			offerKubeadm: true, kubeadm: bootstrap.Config{Server: "[fd00::1]:6443", TokenTTL: time.Hour},
		},
	} {
		f, err := parse(args)
		require.NoError(t, err, args)
		assert.Equal(t, want, *f, args)
		assert.Equal(t, want != Flags{}, f.NeedCluster(), args)
		assert.Equal(t, want.offerKubeadm, f.Bootstrap(nil)["kubeadm"] != nil, args)
	}
}

func TestBadValuesNameTheirFlag(t *testing.T) {
	for args, want := range map[string]string{
		"--store secret":                        "-store: it must be cloud, or secret://NAMESPACE",
		"--store secret://":                     "-store: ",
		"--store secret://a/b":                  "-store: ",
		"--bootstrap k3s":                       "-bootstrap: it must be kubeadm or none",
		"--kubeadm-server 10.0.0.1":             "-kubeadm-server: ",
		"--kubeadm-server https://10.0.0.1:443": "-kubeadm-server: ",
		"--kubeadm-token-ttl 5s":                "-kubeadm-token-ttl: ",
	} {
		_, err := parse(args)
		assert.ErrorContains(t, err, want, args)
	}
}

func TestStore(t *testing.T) {
	store, err := new(Flags).Store(nil)
	require.NoError(t, err)
	assert.True(t, store == nil, "a nil pointer in the interface would be taken for a store")

	paths := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths <- r.URL.Path
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"kind": "SecretList", "apiVersion": "v1", "items": []}`)
	}))
	defer server.Close()
	store, err = (&Flags{storeNamespace: "records"}).Store(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	_, err = store.List(t.Context(), groups.Query{Owner: "demo"})
	require.NoError(t, err)
	assert.Equal(t, "/api/v1/namespaces/records/secrets", <-paths)
}

func TestVersion(t *testing.T) { assert.Regexp(t, `^\S+ go\S+.* \w+/\w+$`, Version()) }
