package manifest_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/examples/fleet/internal/manifest"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	_, err := manifest.Read(strings.NewReader("owner: demo\nnodeGroups:\n  - name: web\n    size: three\n"), nil)
	fmt.Println(err)
	// Output: line 4: nodeGroups[0].size: wrong type: it must be a whole number, not "three"
}

type settings struct {
	Version string `json:"version,omitempty"`
	Pods    uint8  `json:"pods,omitempty"`
}

func (settings) ProviderName() string { return "own" }

func read(text string) (*manifest.Manifest, error) {
	return manifest.Read(strings.NewReader(text), map[provider.Kind]provider.Extension{provider.KindNodeGroup: settings{}})
}

const plain = `owner: demo
nodeGroups:
  - name: web
    size: 3
    template:
      machineType: small
      publicIP: true
      labels: {version: 1.10, zip: 007, live: no, mood: é😀, blank: }
      userData: |
        #cloud-config
        runcmd: [a/b]
    extensions:
      own: {version: 1.30}
      other: {n: 1.10, list: [true, ~, 0x1]}
loadBalancers:
  - name: web
    listeners:
      - {protocol: tcp, port: 80, healthCheck: {interval: 5s}}
    backends: {}
`

const asJSON = `{
	"owner": "demo", "instances": null,
	"nodeGroups": [{
		"name": "web", "size": 3.0,
		"template": {
			"machineType": "small", "publicIP": true,
			"labels": {"version": 1.10, "zip": "007", "live": "no", "mood": "\u00e9\ud83d\ude00", "blank": ""},
			"userData": "#cloud-config\nruncmd: [a\/b]\n"
		},
		"extensions": {"own": {"version": 1.30}, "other": {"n": 1.10, "list": [true, null, "0x1"]}}
	}],
	"loadBalancers": [{"name": "web", "listeners": [{"protocol": "tcp", "port": 8e1, "healthCheck": {"interval": "5s"}}], "backends": {}}]
}`

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

var savedForms = map[string]string{
	"plain":                plain,
	"byte-order mark":      "\uFEFF" + plain,
	"CRLF":                 strings.ReplaceAll(plain, "\n", "\r\n"),
	"CR":                   strings.ReplaceAll(plain, "\n", "\r"),
	"UTF-16LE":             inUTF16(binary.LittleEndian, strings.ReplaceAll(plain, "\n", "\r\n")),
	"UTF-16BE":             inUTF16(binary.BigEndian, plain),
	"no last line end":     strings.TrimSpace(plain),
	"document markers":     "# fleet\n---\n" + plain + "---\n# end\n",
	"yes for true":         strings.Replace(plain, "publicIP: true", "publicIP: Yes", 1),
	"keys with no value":   plain + "instances:\nset:\n",
	"merge":                strings.Replace(plain, "machineType: small", "<<: [{machineType: small, publicIP: false}, {machineType: big}]", 1),
	"alias":                strings.Replace(strings.Replace(plain, "name: web\n    size", "name: &n web\n    size", 1), "name: web", "name: *n", 1),
	"JSON in UTF-16":       inUTF16(binary.LittleEndian, asJSON),
	"JSON with two marks":  "\uFEFF\uFEFF" + asJSON,
	"JSON":                 asJSON,
	"JSON as Notepad does": "\uFEFF" + strings.ReplaceAll(asJSON, "\n", "\r\n"),
}

func TestEverySavedFormReadsAlike(t *testing.T) {
	groups := []provider.NodeGroupSpec{{
		Name: "web", Size: new(3),
		Template: provider.Template{
			MachineType: "small", PublicIP: true, UserData: "#cloud-config\nruncmd: [a/b]\n",
			Labels: map[string]string{"version": "1.10", "zip": "007", "live": "no", "mood": "é😀", "blank": ""},
		},
		Extensions: provider.Extensions{
			"own":   json.RawMessage(`{"version":"1.30"}`),
			"other": json.RawMessage(`{"list":[true,null,"0x1"],"n":1.10}`),
		},
	}}
	balancers := []provider.LoadBalancerSpec{{
		Name:      "web",
		Listeners: []provider.Listener{{Protocol: "tcp", Port: 80, HealthCheck: &provider.HealthCheck{Interval: provider.Duration(5 * time.Second)}}},
		Backends:  &provider.Backends{},
	}}
	for name, text := range savedForms {
		t.Run(name, func(t *testing.T) {
			m, err := read(text)
			require.NoError(t, err)
			assert.Equal(t, "demo", m.Owner)
			assert.Equal(t, groups, m.NodeGroups)
			assert.Equal(t, balancers, m.LoadBalancers)
			assert.Empty(t, m.Instances)
		})
	}
}

func laughs() string {
	text := "owner: demo\na0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 10; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

const group = "owner: demo\nnodeGroups:\n  - name: web\n"

var faults = []struct {
	name, text string
	line       int
	cause      string
}{
	{"empty", "", 1, "empty"},
	{"only comments", "# nothing\n---\n", 1, "empty"},
	{"null", "null", 1, "empty"},
	{"not a mapping", "\n- a\n", 2, "must be a mapping"},
	{"no owner", "nodeGroups: []\n", 1, "owner is missing"},
	{"bad owner", "\nowner: My Team\n", 2, `owner: "My Team" must be`},
	{"bad set", "owner: a\nset: -b\n", 2, `set: "-b" must be`},
	{"no name", group + "  - size: 1\n", 4, "nodeGroups[1]: name is missing"},
	{"repeated name", group + "  - name: web\n", 4, `node group "web" is repeated: it is also on line 3`},
	{"unknown key", group + "    sise: 3\n", 4, `unknown key "sise": the keys are bootstrap, bounds, extensions`},
	{"key in another case", "owner: demo\nnode_group: []\n", 2, `did you mean "nodeGroups"?`},
	{"unknown key in our extension", group + "    extensions:\n      own:\n        bogus: 1\n", 6, `unknown key "bogus"`},
	{"repeated key", group + "    size: 1\n    size: 2\n", 5, `repeated key "size": it is a duplicate of line 4`},
	{"repeated label", group + "    template:\n      labels:\n        a: b\n        'a': c\n", 7, `repeated key "a"`},
	{"repeated key in another's extension", group + "    extensions: {other: {a: 1, a: 2}}\n", 4, `repeated key "a"`},
	{"repeated key in JSON", "{\n\"owner\": \"a\",\n\"owner\": \"b\"}", 3, `repeated key "owner"`},
	{"key that is a list", group + "    [a]: 1\n", 4, "a key must be text"},
	{"text for a number", group + "    size: three\n", 4, `must be a whole number, not "three"`},
	{"quoted number", group + "    size: '3'\n", 4, `not the quoted text "3"`},
	{"fraction", group + "    size: 2.5\n", 4, "must be a whole number"},
	{"infinity", group + "    size: .inf\n", 4, "out of range"},
	{"huge number", group + "    size: 99999999999999999999\n", 4, "out of range"},
	{"number beyond its type", group + "    extensions: {own: {pods: 256}}\n", 4, "out of range"},
	{"leading zero", group + "    size: 010\n", 4, "octal or decimal"},
	{"text for a list", group + "    zones: az1\n", 4, "nodeGroups[0].zones: wrong type: it must be a list"},
	{"empty item", group + "    zones:\n      - az1\n      -\n", 6, "must be text, not empty"},
	{"number for a boolean", group + "    rollout: {manual: 1}\n", 4, "true or false"},
	{"duration with no unit", group + "    rollout:\n      progressDeadline: 90\n", 5, `"90" is not a duration`},
	{"null label", group + "    template: {labels: {a: null}}\n", 4, "put it in quotes"},
	{"user data taken for a comment", group + "    template:\n      userData: #cloud-config\n", 5, "begins a comment"},
	{"user data with no |", group + "    template:\n      userData:\n        password: hunter2\n", 6, "must be text, not a mapping"},
	{"user data in the wrong place", group + "    template: |\n      password: hunter2\n", 4, "not text"},
	{"tag", group + "    size: !Ref size\n", 4, `the tag "!Ref" is not supported`},
	{"wrong type in JSON", "{\"owner\": \"a\",\n\"nodeGroups\": [\n{\"size\":\ntrue}]}", 4, "must be a whole number"},
	{"bad indentation", group + "    size: 1\n    zones: [a]\n   bounds: {}\n    template: {}\n", 2, "not valid YAML, here or below"},
	{"tab", group + "\tsize: 1\n", 3, "line 4 is indented with a tab"},
	{"tab with CR", strings.ReplaceAll(group+"\tsize: 1\n", "\n", "\r"), 3, "line 4 is indented with a tab"},
	{"tab in UTF-16", inUTF16(binary.BigEndian, group+"\tsize: 1\n"), 3, "line 4 is indented with a tab"},
	{"code fence", "```yaml\n" + group + "```\n", 1, "line 1 is a Markdown code fence"},
	{"no-break space", "owner:\u00a0demo\n\nnodeGroups: []\n", 3, "line 1 has a no-break space"},
	{"comment in JSON", "// fleet\n{\n  \"owner\": \"a\"\n}\n", 3, "line 1 begins with //, and a comment begins with #"},
	{"open quote", group + "    size: \"1\n    zones: [a]\n", 4, "not valid YAML"},
	{"unknown anchor", group + "    size: *n\n    zones: [a]\n", 1, "unknown anchor 'n'"},
	{"missing comma in JSON", "{\n\"owner\": \"a\",\n\"set\": \"b\"\n\"instances\": []\n}\n", 4, "not valid JSON"},
	{"two documents", "owner: a\n---\nowner: b\n", 3, "second document"},
	{"Windows-1252", "owner: demo\n# caf\xe9\n", 2, "not UTF-8"},
	{"Windows-1252 in JSON", "\uFEFF{\n\"owner\": \"caf\xe9\"}", 2, "not UTF-8"},
	{"user data taken for a comment, with CRLF", group + "    template:\r\n      userData: #cloud-config\r\n", 5, "begins a comment"},
	{"binary", "owner: demo\n\x00", 1, "control character"},
	{"runaway aliases", laughs(), 7, "runaway aliases"},
	{"alias of itself", "owner: demo\nnodeGroups: &a\n  - *a\n", 3, "inside its own anchor"},
	{"deep nesting", "owner: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), 1, "nested more than 64"},
}

func TestFaultsNameTheCauseAndTheLine(t *testing.T) {
	for _, tt := range faults {
		t.Run(tt.name, func(t *testing.T) {
			_, err := read(tt.text)
			var fault *manifest.Error
			require.ErrorAs(t, err, &fault)
			assert.Contains(t, fault.Message, tt.cause)
			assert.Equal(t, tt.line, fault.Line, fault.Message)
			assert.NotContains(t, fault.Message, "hunter2")
		})
	}
}

func TestSizeLimit(t *testing.T) {
	const head = "owner: demo\n#"
	full := head + strings.Repeat("x", 4<<20-len(head))
	_, err := read(full)
	require.NoError(t, err)
	_, err = read(full + "x")
	assert.EqualError(t, err, "line 2: the file is too large: it passes the limit of 4 MiB here")
}

func TestLine(t *testing.T) {
	m, err := read(plain)
	require.NoError(t, err)
	web := provider.Ref{Kind: provider.KindNodeGroup, Name: "web"}
	for _, tt := range []struct {
		ref   provider.Ref
		field string
		want  int
	}{
		{provider.Ref{}, "owner", 1},
		{web, "", 3},
		{web, "template.machineType", 6},
		{web, "template.image", 5},
		{web, `template.labels["zip"]`, 8},
		{provider.Ref{Kind: provider.KindLoadBalancer, Name: "web"}, "listeners[0].backendPort", 18},
		{provider.Ref{Kind: provider.KindInstance, Name: "web"}, "zone", 0},
	} {
		assert.Equal(t, tt.want, m.Line(tt.ref, tt.field), "%v %s", tt.ref, tt.field)
	}
}

func TestLineOfAnEntryOfAMap(t *testing.T) {
	m, err := read("owner: demo\ninstances:\n- name: a\n  template:\n    labels:\n      tier: web\n      example.com/a b: c\n")
	require.NoError(t, err)
	for key, want := range map[string]int{"tier": 6, "example.com/a b": 7, "absent": 5} {
		assert.Equal(t, want, m.Line(m.Refs()[0], fmt.Sprintf("template.labels[%q]", key)), key)
	}
}

// FuzzRead checks that a file is refused with a line, or is read as something that survives a trip through JSON.
func FuzzRead(f *testing.F) {
	for _, text := range savedForms {
		f.Add(text)
	}
	for _, tt := range faults {
		f.Add(tt.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := read(text)
		if err != nil {
			var fault *manifest.Error
			require.ErrorAs(t, err, &fault)
			require.Positive(t, fault.Line)
			require.LessOrEqual(t, fault.Line, len(text)+1)
			return
		}
		first, err := json.Marshal(m)
		require.NoError(t, err)
		again, err := read(string(first))
		require.NoError(t, err, "%s", first)
		second, err := json.Marshal(again)
		require.NoError(t, err)
		require.True(t, bytes.Equal(first, second), "%s\n%s", first, second)
	})
}
