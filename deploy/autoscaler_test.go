//go:build integration

package deploy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/internal/kubetest"
)

// providerConfig is the file that cluster-autoscaler's --cloud-config names.
type providerConfig struct {
	Address string          `json:"address"`
	Cert    string          `json:"cert"`
	Key     string          `json:"key"`
	CACert  string          `json:"cacert"`
	Timeout metav1.Duration `json:"grpc_timeout"`
}

// caller stands in for cluster-autoscaler, with its Pod's configuration and certificates.
type caller struct {
	conn   *grpc.ClientConn
	config providerConfig
}

func newCaller(t *testing.T, cluster *kubetest.Cluster, own, server *pod) *caller {
	c := &caller{}
	for _, arg := range own.args {
		if path, ok := strings.CutPrefix(arg, "--cloud-config="); ok {
			require.NoError(t, yaml.UnmarshalStrict([]byte(read(t, path)), &c.config))
		}
	}
	host, port, err := net.SplitHostPort(c.config.Address)
	require.NoError(t, err)
	name, ok := strings.CutSuffix(host, "."+namespace+".svc")
	require.True(t, ok, host)
	service, err := cluster.Client.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, port, fmt.Sprint(service.Spec.Ports[0].Port))

	pair, err := tls.LoadX509KeyPair(own.root+c.config.Cert, own.root+c.config.Key)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(read(t, own.root+c.config.CACert))))
	secure := credentials.NewTLS(&tls.Config{ServerName: host, Certificates: []tls.Certificate{pair}, RootCAs: roots})
	address := server.addresses[service.Spec.Ports[0].TargetPort.StrVal]
	c.conn, err = grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(secure), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.conn.Close() })
	return c
}

// call takes a request's encoded fields, and returns the encoded reply.
func (c *caller) call(t require.TestingT, method string, fields ...[]byte) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), c.config.Timeout.Duration)
	defer cancel()
	var request, reply emptypb.Empty
	request.ProtoReflect().SetUnknown(slices.Concat(fields...))
	require.NoError(t, c.conn.Invoke(ctx, "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"+method, &request, &reply), method)
	return reply.ProtoReflect().GetUnknown()
}

func field[T string | []byte](number protowire.Number, content T) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte(content))
}

func integer(number protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), n)
}

// firstField returns the content of a message's first field.
func firstField(message []byte) []byte {
	_, _, n := protowire.ConsumeTag(message)
	content, _ := protowire.ConsumeBytes(message[max(n, 0):])
	return content
}
