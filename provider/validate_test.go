package provider_test

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// patched returns spec with the fields of a JSON object set.
func patched[S any](t *testing.T, spec S, patch string) S {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(patch), &spec))
	return spec
}

func assertRefused(t *testing.T, err error, code provider.Code, field string) {
	t.Helper()
	require.ErrorIs(t, err, code)
	assert.Equal(t, field, provider.AsError(err).Field)
	assert.ErrorContains(t, err, field)
}

func TestBadOptions(t *testing.T) {
	for _, tt := range []struct {
		field   string
		options provider.Options
	}{
		{"owner", provider.Options{}},
		{"owner", provider.Options{Owner: "Cluster A"}},
		{"owner", provider.Options{Owner: strings.Repeat("a", 41)}},
		{"rateLimit", provider.Options{Owner: "a", RateLimit: math.NaN()}},
		{"burst", provider.Options{Owner: "a", Burst: -1}},
		{"parallelWrites", provider.Options{Owner: "a", ParallelWrites: -1}},
		{"requestTimeout", provider.Options{Owner: "a", RequestTimeout: -1}},
		{"progressDeadline", provider.Options{Owner: "a", ProgressDeadline: -1}},
		{"retry", provider.Options{Owner: "a", Retry: retry.Policy{Poll: retry.Schedule{Min: -1}}}},
	} {
		_, err := provider.NewClient(mock.New(mock.Config{}), tt.options)
		assertRefused(t, err, provider.ErrInvalid, tt.field)
	}
}

func TestBadNodeGroups(t *testing.T) {
	for patch, field := range map[string]string{
		`{"name":""}`:       "name",
		`{"name":"../web"}`: "name",
		`{"name":"` + strings.Repeat("a", 58) + `"}`: "name",
		`{"size":-1}`:                              "size",
		`{"size":5001}`:                            "size",
		`{"bounds":{"min":2,"max":3}}`:             "size",
		`{"bounds":{"min":-1,"max":3}}`:            "bounds.min",
		`{"bounds":{"min":1}}`:                     "bounds.max",
		`{"repair":{}}`:                            "repair.after",
		`{"repair":{"after":"1m","maxAtOnce":-1}}`: "repair.maxAtOnce",
		`{"fallback":{"returnAfter":"-1m"}}`:       "fallback.returnAfter",
		`{"fallback":{"alternatives":[{},{},{},{},{},{},{},{},{}]}}`: "fallback.alternatives",
		`{"fallback":{"alternatives":[{"image":"a\nb"}]}}`:           "fallback.alternatives[0].image",
		`{"zones":["az1","az1"]}`:                                    "zones[1]",
		`{"zones":[" "]}`:                                            "zones[0]",
		`{"zones":["az9"]}`:                                          "zones",
		`{"rollout":{"maxSurge":0}}`:                                 "rollout.maxSurge",
		`{"rollout":{"maxUnavailable":-1}}`:                          "rollout.maxUnavailable",
		`{"rollout":{"progressDeadline":"-1s"}}`:                     "rollout.progressDeadline",
		`{"template":{"machineType":""}}`:                            "template.machineType",
		`{"size":0,"template":{"machineType":"huge"}}`:               "template.machineType",
		`{"template":{"image":"tiny\r\nX-Evil: 1"}}`:                 "template.image",
		`{"template":{"diskGB":-1}}`:                                 "template.diskGB",
		`{"template":{"labels":{"Muster-Owner":"me"}}}`:              `template.labels["Muster-Owner"]`,
		`{"template":{"labels":{"":"x"}}}`:                           `template.labels[""]`,
		`{"template":{"accelerators":[{"type":"t4"}]}}`:              "template.accelerators[0].count",
		`{"template":{"additionalNetworks":[{}]}}`:                   "template.additionalNetworks[0].network",
		`{"template":{"reservation":{"affinity":"specific"}}}`:       "template.reservation.name",
		`{"template":{"placement":{"tpuTopology":"2x"}}}`:            "template.placement.tpuTopology",
		`{"template":{"nodeLabels":{"a b":""}}}`:                     `template.nodeLabels["a b"]`,
		`{"template":{"taints":[{"key":"k"}]}}`:                      "template.taints[0].effect",
		`{"template":{"taints":[{"key":"k","effect":"Sometimes"}]}}`: "template.taints[0].effect",
		`{"extensions":{"mock":[]}}`:                                 "extensions.mock",
		`{"extensions":{"mock":{"typo":1}}}`:                         "extensions.mock",
	} {
		bubble(t, patch, func(t *testing.T) {
			cloud := mock.New(mock.Config{})
			_, err := connect(t, cloud).NodeGroups.Ensure(t.Context(), patched(t, web(1), patch))
			assertRefused(t, err, provider.ErrInvalid, field)
			assert.Empty(t, cloud.Writes())
		})
	}
}

func TestBadLoadBalancers(t *testing.T) {
	listener := func(fields string) string { return `{"listeners":[{` + fields + `}]}` }
	for patch, field := range map[string]string{
		`{"listeners":[]}`: "listeners",
		`{"listeners":[{"port":80},{"port":80,"protocol":"tcp"}]}`: "listeners[1].port",
		listener(`"port":65536`):                                   "listeners[0].port",
		listener(`"backendPort":-1`):                               "listeners[0].backendPort",
		listener(`"protocol":"HTTP"`):                              "listeners[0].protocol",
		listener(`"healthCheck":{"path":"healthz"}`):               "listeners[0].healthCheck.path",
		listener(`"healthCheck":{"protocol":"TCP","path":"/"}`):    "listeners[0].healthCheck.path",
		listener(`"healthCheck":{"interval":"1500ms"}`):            "listeners[0].healthCheck.interval",
		listener(`"healthCheck":{"interval":"1s","timeout":"2s"}`): "listeners[0].healthCheck.timeout",
		`{"address":"localhost"}`:                                  "address",
		`{"address":"192.0.2.1","ipFamily":"ipv6"}`:                "address",
		`{"sourceRanges":["10.0.0.1"]}`:                            "sourceRanges[0]",
		`{"sessionAffinity":"Cookie"}`:                             "sessionAffinity",
		`{"backends":{"nodeGroups":["absent"]}}`:                   "backends.nodeGroups",
		`{"backends":{"instances":["absent"]}}`:                    "backends.instances",
		`{"backends":{"instances":["aws:///i-1"]}}`:                "backends.instances[0]",
	} {
		bubble(t, patch, func(t *testing.T) {
			cloud := mock.New(mock.Config{})
			_, err := connect(t, cloud).LoadBalancers.Ensure(t.Context(), patched(t, front(), patch))
			assertRefused(t, err, provider.ErrInvalid, field)
			assert.Empty(t, cloud.Writes())
		})
	}
}

// A field that is added to a spec must be added here, and so must be refused by a provider that does not declare it.
func TestUndeclaredFieldsAreRefused(t *testing.T) {
	client := connect(t, mock.New(mock.Config{Capabilities: func(c *provider.Capabilities) {
		c.NodeGroups.Fields, c.Instances.Fields, c.LoadBalancers.Fields = nil, nil, nil
		c.PortMapping, c.MixedProtocols = false, false
	}}))
	values := map[string]string{
		"bounds": `{"max":1}`, "zones": `["a"]`, "zone": `"a"`, "rollout.maxSurge": `1`, "rollout.maxUnavailable": `1`,
		"rollout.manual": `true`, "rollout.progressDeadline": `"1s"`, "template.image": `"a"`, "template.network": `"a"`,
		"template.subnet": `"a"`, "template.labels": `{"a":"b"}`, "template.userData": `"a"`, "template.diskGB": `1`,
		"template.diskType": `"a"`, "template.publicIP": `true`, "template.spot": `true`, "template.accelerators": `[{}]`,
		"template.reservation": `{}`, "template.placement": `{"compact":true}`, "template.additionalNetworks": `[{}]`,
		"template.nodeLabels": `{"a":"b"}`, "template.taints": `[{}]`, "description": `"a"`, "network": `"a"`, "subnet": `"a"`,
		"internal": `true`, "address": `"192.0.2.1"`, "ipFamily": `"IPv6"`, "sessionAffinity": `"ClientIP"`, "sourceRanges": `["::/0"]`,
		"backends.nodeGroups": `["a"]`, "backends.instances": `["a"]`, "bootstrap": `"a"`, "fallback": `{"otherZones":true}`,
		"repair": `{"after":"1m"}`, "template.disks": `[{"sizeGB":1}]`, "openFirewall": `true`, "warmUp": `"1s"`, "drain": `"1s"`,
	}
	var walk func(prefix string, typ reflect.Type, validate func(patch string) error)
	walk = func(prefix string, typ reflect.Type, validate func(patch string) error) {
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			within := func(value string) error { return validate(`{"` + name + `":` + value + `}`) }
			switch path := prefix + name; path {
			case "name", "size", "extensions", "template.machineType", "listeners":
			case "template", "rollout":
				walk(path+".", field.Type, within)
			case "backends":
				walk(path+".", field.Type.Elem(), within)
			default:
				require.Contains(t, values, path)
				assertRefused(t, within(values[path]), provider.ErrUnsupported, path)
			}
		}
	}
	bare := provider.Template{MachineType: "small"}
	balancer := func(patch string) error { return client.LoadBalancers.Validate(patched(t, front(), patch)) }
	walk("", reflect.TypeFor[provider.LoadBalancerSpec](), balancer)
	walk("", reflect.TypeFor[provider.NodeGroupSpec](), func(patch string) error {
		return client.NodeGroups.Validate(patched(t, provider.NodeGroupSpec{Name: "a", Template: bare}, patch))
	})
	walk("", reflect.TypeFor[provider.InstanceSpec](), func(patch string) error {
		return client.Instances.Validate(patched(t, provider.InstanceSpec{Name: "a", Template: bare}, patch))
	})
	assertRefused(t, balancer(`{"listeners":[{"backendPort":1}]}`), provider.ErrUnsupported, "listeners[0].backendPort")
	assertRefused(t, balancer(`{"listeners":[{"healthCheck":{}}]}`), provider.ErrUnsupported, "listeners[0].healthCheck")
	assertRefused(t, balancer(`{"listeners":[{},{"port":1,"protocol":"UDP"}]}`), provider.ErrUnsupported, "listeners[1].protocol")
	assert.NoError(t, balancer(`{"ipFamily":"IPv4","sessionAffinity":"None"}`), "naming a default needs no support")
}

func TestSpellingsOfOneSpecAreOneSpec(t *testing.T) {
	bubble(t, "load balancer", func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		client := connect(t, cloud)
		loose := patched(t, front(), `{"sourceRanges":[" 10.1.2.3/8","::/0","10.0.0.0/8"],"extensions":{"other":{"x":1},"mock":{}},
			"listeners":[{"port":443,"healthCheck":{"path":"/ok"}},{"protocol":"udp","port":53}]}`)
		given := loose.DeepCopy()
		got := must(client.LoadBalancers.Ensure(t.Context(), loose))(t)
		assert.Equal(t, *given, loose, "the caller's spec is left alone")
		assert.Equal(t, patched(t, front(), `{"sourceRanges":["10.0.0.0/8","::/0"],"listeners":[{"protocol":"UDP","port":53,"backendPort":53},
			{"protocol":"TCP","port":443,"backendPort":443,"healthCheck":{"protocol":"HTTP","port":443,"path":"/ok"}}]}`), got.Spec)
	})
	bubble(t, "node group", func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		client := connect(t, cloud)
		first := must(client.NodeGroups.Ensure(t.Context(), patched(t, web(2), `{"zones":["az2","az1"],"template":{"labels":{},"placement":{},
			"taints":[{"key":"b","effect":"noschedule"},{"key":"a","effect":"NoExecute"}]}}`)))(t)
		cloud.ResetRequests()
		second := must(client.NodeGroups.Ensure(t.Context(), patched(t, web(2), `{"zones":["az1","az2"],"template":{
			"taints":[{"key":"a","effect":"NoExecute"},{"key":"b","effect":"NoSchedule"}]}}`)))(t)
		assert.Equal(t, first, second)
		assert.Empty(t, cloud.Writes())
	})
}

func TestAKindThatTheCloudLacks(t *testing.T) {
	cloud := mock.New(mock.Config{Instant: true, Capabilities: func(c *provider.Capabilities) { c.LoadBalancers = nil }})
	client := connect(t, cloud)
	_, err := client.LoadBalancers.List(t.Context())
	assert.ErrorIs(t, err, provider.ErrUnsupported)
	assert.ErrorIs(t, client.LoadBalancers.Validate(front()), provider.ErrUnsupported)
	assert.ErrorIs(t, client.LoadBalancers.Delete(t.Context(), "front"), provider.ErrUnsupported)
	_, err = client.NodeGroups.Ensure(t.Context(), web(0))
	assert.NoError(t, err)
}
