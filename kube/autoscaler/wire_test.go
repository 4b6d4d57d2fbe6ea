package autoscaler_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// This file imports nothing of wire.proto. It builds requests and reads replies
// from the field numbers of the autoscaler's protocol.

const servicePath = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"

func text(field protowire.Number, s string) []byte { return message(field, []byte(s)) }

func message(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func number(field protowire.Number, n int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(n))
}

func double(field protowire.Number, f float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(nil, field, protowire.Fixed64Type), math.Float64bits(f))
}

// fieldsOf splits a message into its encoded fields, whose order has no meaning.
func fieldsOf(t *testing.T, data []byte) (fields [][]byte) {
	for len(data) > 0 {
		_, _, n := protowire.ConsumeField(data)
		require.Positive(t, n)
		fields, data = append(fields, data[:n]), data[n:]
	}
	return fields
}

// contentOf returns what a message's one field of that number holds.
func contentOf(t *testing.T, data []byte, field protowire.Number) []byte {
	var found [][]byte
	for _, f := range fieldsOf(t, data) {
		if num, kind, n := protowire.ConsumeTag(f); num == field {
			require.Equal(t, protowire.BytesType, kind)
			content, _ := protowire.ConsumeBytes(f[n:])
			found = append(found, content)
		}
	}
	require.Len(t, found, 1, "field %d", field)
	return found[0]
}

// verbatim is a codec that passes bytes through.
type verbatim struct{}

func (verbatim) Name() string                  { return "proto" }
func (verbatim) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (verbatim) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = slices.Clone(data)
	return nil
}

func (c *caller) exchange(method string, request ...[]byte) (reply []byte, err error) {
	err = c.conn.Invoke(c.t.Context(), servicePath+method, slices.Concat(request...), &reply, grpc.ForceCodec(verbatim{}))
	return reply, err
}

func TestWireFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{Capabilities: func(c *provider.Capabilities) { c.GPULabel = "example.com/gpu" }})
		web, tpu := spec("web", 1, "az1"), spec("tpu", 0, "az1")
		web.Bounds.Min, web.Template.Accelerators = 1, []provider.Accelerator{{Type: "l4", Count: 1}}
		tpu.Bounds.Max, tpu.Template.Placement = 4, &provider.Placement{TPUTopology: "4x4"}
		ensure(t, cloud, web, tpu)
		first := observe(t, cloud, "web").Members[0]
		c := connect(t, clientOf(t, cloud), autoscaler.Config{TPUSlices: true})
		send := func(method string, request ...[]byte) []byte {
			t.Helper()
			reply, err := c.exchange(method, request...)
			require.NoError(t, err, method)
			return reply
		}
		id := text(1, "web/az1")

		assert.Empty(t, send("Refresh"))
		webGroup := message(1, id, number(2, 1), number(3, 20), text(4, "web/az1: 1 of small (1 to 20)"))
		tpuGroup := message(1, text(1, "tpu/az1"), number(3, 4), text(4, "tpu/az1: 0 of small (0 to 4)"))
		assert.Equal(t, slices.Concat(tpuGroup, webGroup), send("NodeGroups"))

		pair := slices.Concat(text(1, "key"), text(2, "value"))
		node := message(1, text(1, first.ProviderID), text(2, "any-name"), message(3, pair), message(4, pair))
		assert.Equal(t, webGroup, send("NodeGroupForNode", node))
		assert.Equal(t, message(1), send("NodeGroupForNode", message(1, text(2, first.Name))))
		assert.Equal(t, message(1), send("NodeGroupForNode", message(1, text(1, "aws:///i-1"))))

		assert.Equal(t, text(1, "example.com/gpu"), send("GPULabel"))
		assert.Equal(t, message(1, text(1, "l4"), message(2)), send("GetAvailableGPUTypes"))
		assert.Equal(t, number(1, 1), send("NodeGroupTargetSize", id))

		template := send("NodeGroupTemplateNodeInfo", id)
		assert.Equal(t, contentOf(t, template, 2), contentOf(t, template, 1))
		var next corev1.Node
		require.NoError(t, next.Unmarshal(contentOf(t, template, 2)))
		assert.Equal(t, "az1", next.Labels[corev1.LabelTopologyZone])

		for _, durations := range [][3]protowire.Number{{8, 9, 10}, {3, 4, 5}} {
			defaults := [][]byte{
				double(1, 0.5), double(2, 0.25), number(7, 1),
				message(durations[0], number(1, 600)), message(durations[1], number(1, 1200)), message(durations[2], number(1, 900)),
			}
			assert.Empty(t, send("NodeGroupGetOptions", id, message(2, defaults...)))
			reply := send("NodeGroupGetOptions", text(1, "tpu/az1"), message(2, defaults...))
			assert.ElementsMatch(t, append(defaults, number(6, 1)), fieldsOf(t, contentOf(t, reply, 1)))
		}

		running := message(1, text(1, first.ProviderID), message(2, number(1, 1)))
		for _, tc := range []struct {
			refusal *provider.Error
			code    string
			class   int64
		}{
			{provider.Errorf(provider.ErrQuotaExceeded, "no cores"), "QUOTA_EXCEEDED", 1},
			{provider.Errorf(provider.ErrPermissionDenied, "not you"), "PERMISSION_DENIED", 99},
		} {
			lift := cloud.Inject(mock.Fault{Op: mock.CreateInstance, Err: tc.refusal})
			assert.Empty(t, send("NodeGroupIncreaseSize", number(1, 1), text(2, "web/az1")))
			c.loop(1)
			failure := message(2, text(1, tc.code), text(2, tc.refusal.Error()), number(3, tc.class))
			failed := message(1, text(1, "muster://web/"+observe(t, cloud, "web").Members[1].ID), message(2, number(1, 2), failure))
			assert.Equal(t, slices.Concat(running, failed), send("NodeGroupNodes", id))
			assert.Equal(t, number(1, 2), send("NodeGroupTargetSize", id))
			assert.Empty(t, send("NodeGroupDecreaseTargetSize", number(1, -1), text(2, "web/az1")))
			assert.Equal(t, number(1, 1), send("NodeGroupTargetSize", id))
			lift()
		}

		assert.Empty(t, send("NodeGroupDeleteNodes", node, text(2, "web/az1")))
		assert.Equal(t, message(1, text(1, first.ProviderID), message(2, number(1, 3))), send("NodeGroupNodes", id))
		assert.Empty(t, send("NodeGroupTargetSize", id))

		for _, method := range []string{"PricingNodePrice", "PricingPodPrice"} {
			_, err := c.exchange(method, node)
			assert.Equal(t, codes.Code(12), status.Code(err))
		}
		assert.Empty(t, send("Cleanup"))
		assert.Empty(t, send("Refresh"), "the next autoscaler is served too")
	})
}

func TestInterceptorsSeeTheAutoscalersMethodNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []string
		c := connect(t, clientOf(t, mock.New(mock.Config{})), autoscaler.Config{},
			grpc.UnaryInterceptor(func(ctx context.Context, r any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				seen = append(seen, info.FullMethod)
				return next(ctx, r)
			}))
		c.refresh()
		_, err := c.exchange("NodeGroupTargetSize", []byte{0xff})
		assert.Equal(t, codes.Internal, status.Code(err), "a request that cannot be decoded")
		assert.Equal(t, []string{servicePath + "Refresh"}, seen)
	})
}

// The registry panics on a second file with the same path, or with a name that is taken.
func TestTheOriginalCanBeLinkedToo(t *testing.T) {
	var ours []string
	protoregistry.GlobalFiles.RangeFiles(func(f protoreflect.FileDescriptor) bool {
		assert.NotContains(t, f.Path(), "externalgrpc")
		assert.NotContains(t, string(f.Package()), "clusterautoscaler")
		if strings.HasPrefix(string(f.Package()), "muster.") {
			ours = append(ours, f.Path())
		}
		return true
	})
	assert.Equal(t, []string{"github.com/muster/muster/kube/autoscaler/internal/wire/wire.proto"}, ours)
}
