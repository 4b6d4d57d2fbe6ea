package bootstrap_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"mime/multipart"
	"net/mail"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/cert"

	"github.com/muster/muster/kube/bootstrap"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func clusterInfo(server string, ca []byte) *corev1.ConfigMap {
	kubeconfig := fmt.Sprintf(`{"apiVersion":"v1","kind":"Config","clusters":[{"name":"","cluster":{"server":%q,"certificate-authority-data":%q}}]}`,
		server, base64.StdEncoding.EncodeToString(ca))
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "cluster-info"},
		Data:       map[string]string{"kubeconfig": kubeconfig},
	}
}

func newCluster(t *testing.T) *fake.Clientset {
	ca, _, err := cert.GenerateSelfSignedCertKey("cluster.example", nil, nil)
	require.NoError(t, err)
	return fake.NewClientset(clusterInfo("https://cluster.example", ca))
}

func tokens(t *testing.T, kube *fake.Clientset) []corev1.Secret {
	list, err := kube.CoreV1().Secrets(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

// unpack returns the decoded leaves of a MIME archive.
func unpack(t *testing.T, data provider.UserData) []string {
	message, err := mail.ReadMessage(strings.NewReader(string(data)))
	require.NoError(t, err)
	return leaves(t, message.Header, message.Body)
}

func leaves(t *testing.T, header mail.Header, body io.Reader) []string {
	_, params, err := mime.ParseMediaType(header.Get("Content-Type"))
	require.NoError(t, err)
	if params["boundary"] == "" {
		if header.Get("Content-Transfer-Encoding") == "base64" {
			body = base64.NewDecoder(base64.StdEncoding, body)
		}
		text, err := io.ReadAll(body)
		require.NoError(t, err)
		return []string{string(text)}
	}
	var all []string
	for parts := multipart.NewReader(body, params["boundary"]); ; {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		all = append(all, leaves(t, mail.Header(part.Header), part)...)
	}
}

var (
	configLine = regexp.MustCompile(`(?m)^\{"apiVersion".*$`)
	tokenText  = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)
)

func gpuNode() provider.BootstrapRequest {
	return provider.BootstrapRequest{NodeGroup: "gpu", Name: "gpu-abcde", Template: provider.Template{
		NodeLabels: map[string]string{"pool": "gpu", "node.kubernetes.io/lifecycle": "spot"},
		Taints:     []provider.Taint{{Key: "gpu", Value: "yes", Effect: provider.TaintNoSchedule}},
	}}
}

func TestTheJoinConfiguration(t *testing.T) {
	for given, want := range map[string]string{"": "cluster.example:443", "[2001:db8::1]:6443": "[2001:db8::1]:6443"} {
		kube := newCluster(t)
		data, err := bootstrap.Kubeadm(kube, bootstrap.Config{Server: given})(t.Context(), gpuNode())
		require.NoError(t, err)

		secret := tokens(t, kube)[0].StringData
		config := configLine.FindString(string(data))
		assert.Contains(t, config, fmt.Sprintf(`"token":"%s.%s","apiServerEndpoint":%q`, secret["token-id"], secret["token-secret"], want))
		assert.Regexp(t, `"caCertHashes":\["sha256:[0-9a-f]{64}"`, config)
		assert.Contains(t, config, `"name":"gpu-abcde","taints":[{"key":"gpu","value":"yes","effect":"NoSchedule"}]`)
		assert.Contains(t, config, `{"name":"cloud-provider","value":"external"},{"name":"node-labels","value":"node.kubernetes.io/lifecycle=spot,pool=gpu"}`)
	}
}

func TestTheTemplatesUserDataIsKept(t *testing.T) {
	const archive = "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/cloud-config\n\nruncmd: [a]\n--b--\n"
	for _, tt := range []struct {
		name  string
		given provider.UserData
		want  []string
	}{
		{"none", "", []string{}},
		{"cloud-config", "#cloud-config\nruncmd: [écho]\n", []string{"#cloud-config\nruncmd: [écho]\n"}},
		{"a script that looks like our parts", "#!/bin/sh\n--muster-\nEND\n", []string{"#!/bin/sh\n--muster-\nEND\n"}},
		{"a byte order mark", "\ufeff#cloud-config\n", []string{"#cloud-config\n"}},
		{"an archive", archive, []string{"runcmd: [a]"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			r := gpuNode()
			r.Template.UserData = tt.given
			data, err := bootstrap.Kubeadm(newCluster(t), bootstrap.Config{})(t.Context(), r)
			require.NoError(t, err)
			parts := unpack(t, data)
			assert.Equal(t, tt.want, parts[:len(parts)-1])
			assert.Contains(t, parts[len(parts)-1], "kubeadm join")
		})
	}
}

func TestBadInputMakesNoToken(t *testing.T) {
	for _, tt := range []struct {
		name     string
		suffix   string
		config   bootstrap.Config
		template provider.Template
		field    string
	}{
		{name: "Ignition", template: provider.Template{UserData: `{"ignition":{}}`}, field: "template.userData"},
		{name: "a role", template: provider.Template{NodeLabels: map[string]string{"node-role.kubernetes.io/worker": ""}}, field: "template.nodeLabels"},
		{name: "an underscore", suffix: "_b", field: "name"},
		{name: "a URL", config: bootstrap.Config{Server: "https://cluster.example"}, field: "Server"},
		{name: "a negative life", config: bootstrap.Config{TokenTTL: -time.Minute}, field: "TokenTTL"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			kube := newCluster(t)
			_, err := bootstrap.Kubeadm(kube, tt.config)(t.Context(), provider.BootstrapRequest{Name: "a" + tt.suffix, Template: tt.template})
			require.ErrorIs(t, err, provider.ErrInvalid)
			assert.Equal(t, tt.field, provider.AsError(err).Field)
			assert.Empty(t, tokens(t, kube))
		})
	}
}

func TestARefusalDoesNotQuoteTheToken(t *testing.T) {
	kube := newCluster(t)
	var secret string
	kube.PrependReactor("create", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		secret = action.(clienttesting.CreateAction).GetObject().(*corev1.Secret).StringData["token-secret"]
		return true, nil, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no "+secret))
	})
	_, err := bootstrap.Kubeadm(kube, bootstrap.Config{})(t.Context(), gpuNode())
	require.ErrorIs(t, err, provider.ErrPermissionDenied)
	assert.NotContains(t, err.Error(), secret)
}

func TestAMachineKeepsItsTokenForHalfOfItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := newCluster(t)
		join := bootstrap.Kubeadm(kube, bootstrap.Config{TokenTTL: 10 * time.Minute})
		distinct := map[provider.UserData]bool{}
		for range 12 {
			data, err := join(t.Context(), gpuNode())
			require.NoError(t, err)
			distinct[data] = true
			time.Sleep(time.Minute)
		}
		assert.Len(t, distinct, 2)
		assert.Len(t, tokens(t, kube), 2)
	})
}

func TestTokensReachOnlyTheirMachines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told bytes.Buffer
		cloud := mock.New(mock.Config{})
		client, err := provider.NewClient(cloud, provider.Options{
			Owner:     "test",
			Bootstrap: map[string]provider.Bootstrap{bootstrap.Name: bootstrap.Kubeadm(newCluster(t), bootstrap.Config{})},
			Logger:    slog.New(slog.NewJSONHandler(&told, &slog.HandlerOptions{Level: slog.LevelDebug})),
		})
		require.NoError(t, err)
		spec := provider.NodeGroupSpec{Name: "web", Size: new(3), Bootstrap: bootstrap.Name, Template: provider.Template{MachineType: "small"}}
		group, err := client.NodeGroups.Ensure(t.Context(), spec)
		require.NoError(t, err)
		spec.Template.MachineType = "medium"
		plan, err := client.NodeGroups.Plan(t.Context(), spec)
		require.NoError(t, err)
		require.NoError(t, json.NewEncoder(&told).Encode(plan))
		require.NoError(t, json.NewEncoder(&told).Encode(group))

		distinct := map[string]bool{}
		for _, m := range group.Status.Members {
			data, err := cloud.UserData(m.Name)
			require.NoError(t, err)
			token := tokenText.FindString(string(data))
			require.NotEmpty(t, token)
			assert.NotContains(t, told.String(), token[7:])
			distinct[token] = true
		}
		assert.Len(t, distinct, 3)
	})
}
