package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// addresses is a log that passes on the addresses that the command serves.
type addresses chan string

func (a addresses) Write(line []byte) (int, error) {
	if found := regexp.MustCompile(`msg="serving .*" address=(\S+)`).FindSubmatch(line); found != nil {
		a <- string(found[1])
	}
	return len(line), nil
}

// start runs the command on the mock until the test ends, and returns its addresses.
func start(t *testing.T, args ...string) (rpc, health string) {
	ctx, stop := context.WithCancel(t.Context())
	log, exit := make(addresses, 2), make(chan int, 1)
	args = append(args, "--cloud=mock", "--owner=demo", "--listen=127.0.0.1:0", "--health-listen=127.0.0.1:0")
	go func() {
		exit <- command(ctx, args, io.Discard, log)
		close(log)
	}()
	t.Cleanup(func() {
		stop()
		assert.Zero(t, <-exit)
	})
	health, rpc = <-log, <-log
	require.NotEmpty(t, rpc)
	return rpc, health
}

// call makes one call on a new connection, and returns the reply's bytes.
func call(t *testing.T, address string, creds credentials.TransportCredentials, method string, request ...byte) (string, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds))
	require.NoError(t, err)
	defer conn.Close()
	var in, out emptypb.Empty
	in.ProtoReflect().SetUnknown(request)
	err = conn.Invoke(t.Context(), "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"+method, &in, &out)
	return string(out.ProtoReflect().GetUnknown()), err
}

// issue returns a certificate for 127.0.0.1 that parent has signed, or with no parent an authority.
func issue(t *testing.T, parent *tls.Certificate, usage ...x509.ExtKeyUsage) *tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: parent == nil, BasicConstraintsValid: true, ExtKeyUsage: usage, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, public, parent.PrivateKey)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, Leaf: leaf, PrivateKey: private}
}

// mount writes the server's Secret into dir, and returns the flags that name its files.
func mount(t *testing.T, dir string, authority *tls.Certificate) (flags []string) {
	server := issue(t, authority, x509.ExtKeyUsageServerAuth)
	key, err := x509.MarshalPKCS8PrivateKey(server.PrivateKey)
	require.NoError(t, err)
	for name, block := range map[string]*pem.Block{
		"tls-cert":  {Type: "CERTIFICATE", Bytes: server.Leaf.Raw},
		"tls-key":   {Type: "PRIVATE KEY", Bytes: key},
		"client-ca": {Type: "CERTIFICATE", Bytes: authority.Leaf.Raw},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
		flags = append(flags, "--"+name, filepath.Join(dir, name))
	}
	return flags
}

// presenting returns the credentials of a client that trusts an authority and has a certificate.
func presenting(authority, own *tls.Certificate) credentials.TransportCredentials {
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	return credentials.NewTLS(&tls.Config{
		RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil },
	})
}

func TestMutualTLS(t *testing.T) {
	dir, authority, other := t.TempDir(), issue(t, nil), issue(t, nil)
	address, _ := start(t, mount(t, dir, authority)...)
	answer := func(creds credentials.TransportCredentials) codes.Code {
		_, err := call(t, address, creds, "GPULabel")
		return status.Code(err)
	}
	client := presenting(authority, issue(t, authority, x509.ExtKeyUsageClientAuth))
	assert.Equal(t, codes.OK, answer(client))
	for name, creds := range map[string]credentials.TransportCredentials{
		"plain text":             insecure.NewCredentials(),
		"no certificate":         presenting(authority, &tls.Certificate{}),
		"another authority's":    presenting(authority, issue(t, other, x509.ExtKeyUsageClientAuth)),
		"a server's certificate": presenting(authority, issue(t, authority, x509.ExtKeyUsageServerAuth)),
	} {
		assert.Equal(t, codes.Unavailable, answer(creds), name)
	}

	require.NoError(t, os.WriteFile(filepath.Join(dir, "tls-key"), nil, 0o600))
	assert.Equal(t, codes.OK, answer(client), "in the middle of a renewal")
	mount(t, dir, other)
	assert.Equal(t, codes.OK, answer(presenting(other, issue(t, other, x509.ExtKeyUsageClientAuth))), "after it")
	assert.Equal(t, codes.Unavailable, answer(presenting(other, issue(t, authority, x509.ExtKeyUsageClientAuth))), "the old authority's")
}

func TestPlainTextOnLoopback(t *testing.T) {
	address, health := start(t, "--gpu-label=example.com/gpu", "--reserved=cpu=100m")
	reply := func(method string, request ...byte) string {
		text, err := call(t, address, insecure.NewCredentials(), method, request...)
		require.NoError(t, err)
		return text
	}
	assert.Contains(t, reply("NodeGroups"), "demo/az2")
	assert.Contains(t, reply("GPULabel"), "example.com/gpu")
	assert.Contains(t, reply("NodeGroupTemplateNodeInfo", []byte("\x0a\x08demo/az1")...), "1900m")

	probe := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := probe.Get("http://" + health + "/readyz")
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusOK, response.StatusCode)
}

func TestAServerWithNoSnapshotIsLiveButNotReady(t *testing.T) {
	client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "demo"})
	require.NoError(t, err)
	server, err := autoscaler.New(client, autoscaler.Config{})
	require.NoError(t, err)
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		reply := httptest.NewRecorder()
		health(server).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		assert.Equal(t, want, reply.Code, path)
	}
}

func TestExitStatus(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	dir := t.TempDir()
	secure := mount(t, dir, issue(t, nil))
	for _, tc := range []struct {
		args   []string
		status int
		text   string
	}{
		{[]string{"--help"}, 0, "openstack://CLOUD"},
		{[]string{"--version", "--cloud="}, 0, "muster autoscaler "},
		{[]string{"--store=etcd"}, 2, "-store: it must be"},
		{[]string{"--port=1"}, 2, "not defined: -port"},
		{[]string{"--owner=Not A Label"}, 1, "invalid owner"},
		{[]string{"--listen", taken.Addr().String()}, 1, "--listen: "},
		{[]string{"--health-listen", taken.Addr().String()}, 1, "--health-listen: "},
		{append(secure[:6:6], "--tls-key", filepath.Join(dir, "absent")), 1, "--tls-cert and --tls-key: "},
		{append(secure[:6:6], "--client-ca", filepath.Join(dir, "tls-key")), 1, "holds no PEM certificate"},
	} {
		var output strings.Builder
		args := append([]string{"--cloud=mock", "--owner=demo", "--listen=127.0.0.1:0"}, tc.args...)
		assert.Equal(t, tc.status, command(t.Context(), args, &output, &output), "%v", tc.args)
		assert.Contains(t, output.String(), tc.text)
	}
}
