package aws

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/aws/smithy-go/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

// referenceData holds AWS's API models and recorded replies. It is no part of the repository.
const referenceData = "../../shared/reference/aws-data"

func readReference(t *testing.T, into any, path ...string) {
	t.Helper()
	if _, err := os.Stat(referenceData); err != nil {
		t.Skip("needs " + referenceData)
	}
	require.NoError(t, json.Unmarshal(must(os.ReadFile(filepath.Join(referenceData, filepath.Join(path...))))(t), into))
}

// model is botocore's description of one service.
type model struct {
	Metadata   struct{ Protocol string }
	Operations map[string]struct{ Input, Output member }
	Shapes     map[string]shape
}

type member struct{ Shape, LocationName, QueryName, ResultWrapper string }

type shape struct {
	Type     string
	Members  map[string]member
	Member   member
	Required []string
	Enum     []string
	Min, Max *float64
}

func readModel(t *testing.T, service string) (m model) {
	readReference(t, &m, "models", service+".json")
	return m
}

func (m model) requestName(name string, field member) string {
	name = cmp.Or(field.LocationName, name)
	if m.Metadata.Protocol == "ec2" {
		return cmp.Or(field.QueryName, strings.ToUpper(name[:1])+name[1:])
	}
	return name
}

// checkParameter follows one key of a request through the model.
func (m model) checkParameter(shapeName string, path []string, value string) error {
	s := m.Shapes[shapeName]
	switch {
	case len(path) == 0:
		return s.checkValue(value)
	case s.Type == "list" && m.Metadata.Protocol == "ec2":
		return m.checkParameter(s.Member.Shape, path[1:], value)
	case s.Type == "list":
		return m.checkParameter(s.Member.Shape, path[2:], value)
	}
	for name, field := range s.Members {
		if m.requestName(name, field) == path[0] {
			return m.checkParameter(field.Shape, path[1:], value)
		}
	}
	return fmt.Errorf("%s has no %s", shapeName, path[0])
}

func (s shape) checkValue(value string) error {
	size := float64(len([]rune(value)))
	var err error
	switch s.Type {
	case "integer", "long":
		size, err = strconv.ParseFloat(value, 64)
	case "boolean":
		_, err = strconv.ParseBool(value)
	}
	switch {
	case s.Enum != nil && !slices.Contains(s.Enum, value):
		return fmt.Errorf("%q is not in the enumeration", value)
	case s.Min != nil && size < *s.Min, s.Max != nil && size > *s.Max:
		return fmt.Errorf("%q is out of range", value)
	}
	return err
}

type element struct {
	XMLName  xml.Name
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

// checkReply compares an element of a reply with the model.
func (m model) checkReply(shapeName string, e element) error {
	s := m.Shapes[shapeName]
	if s.Type != "list" && s.Type != "structure" {
		return s.checkValue(e.Text)
	}
	known := map[string]string{}
	if s.Type == "list" {
		known[cmp.Or(s.Member.LocationName, "member")] = s.Member.Shape
	}
	for name, field := range s.Members {
		known[cmp.Or(field.LocationName, name)] = field.Shape
	}
	for _, child := range e.Children {
		name := child.XMLName.Local
		if known[name] == "" {
			return fmt.Errorf("%s has no %s", shapeName, name)
		}
		if err := m.checkReply(known[name], child); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (m model) checkExchange(t *testing.T, action string, request, reply []byte) {
	op := m.Operations[action]
	for key, values := range must(url.ParseQuery(string(request)))(t) {
		if key != "Action" && key != "Version" {
			assert.NoError(t, m.checkParameter(op.Input.Shape, strings.Split(key, "."), values[0]), "%s: %s", action, key)
		}
	}
	var root element
	require.NoError(t, xml.Unmarshal(reply, &root))
	if op.Output.ResultWrapper != "" {
		root = root.Children[0]
		assert.Equal(t, op.Output.ResultWrapper, root.XMLName.Local)
	}
	if op.Output.Shape != "" {
		assert.NoError(t, m.checkReply(op.Output.Shape, root), "the reply to %s", action)
	}
}

func TestRequestsAndRepliesFitTheModels(t *testing.T) {
	models := map[string]model{"EC2": readModel(t, "ec2"), "Elastic Load Balancing v2": readModel(t, "elbv2")}
	var (
		mu      sync.Mutex
		checked = map[string]bool{}
	)
	onEmulator(t, awstest.Config{PageSize: 2}, func(t *testing.T, s *site) {
		checking := roundTripper(func(req *http.Request) (*http.Response, error) {
			m := models[middleware.GetServiceID(req.Context())]
			if _, known := m.Operations[actionOf(req)]; !known {
				return s.cloud.RoundTrip(req)
			}
			request := must(io.ReadAll(req.Body))(t)
			req.Body = io.NopCloser(bytes.NewReader(request))
			resp := must(s.cloud.RoundTrip(req))(t)
			reply := must(io.ReadAll(resp.Body))(t)
			resp.Body = io.NopCloser(bytes.NewReader(reply))
			if resp.StatusCode == http.StatusOK {
				m.checkExchange(t, actionOf(req), request, reply)
				mu.Lock()
				defer mu.Unlock()
				checked[actionOf(req)] = true
			}
			return resp, nil
		})
		s.restart(func(c *Config, _ *provider.Options) { c.Transport = checking })
		useEveryAction(t, s)
	})
	// All that the provider sends to these two services but DescribeKeyPairs, which the models at hand lack.
	assert.Len(t, checked, 46)
}

func useEveryAction(t *testing.T, s *site) {
	ctx := t.Context()
	must(s.Zones(ctx))(t)
	must(s.MachineType(ctx, provider.MachineTypeRequest{Name: "g5.xlarge"}))(t)
	lone := richInstance()
	must(s.Instances.Ensure(ctx, lone))(t)
	lone.Template.Labels = map[string]string{"other": ""}
	must(s.Instances.Ensure(ctx, lone))(t)
	must(s.Instances.Stop(ctx, "solo"))(t)
	must(s.Instances.Start(ctx, "solo"))(t)

	adopted := instanceSpec()
	adopted.Name = "theirs"
	adopted.Template.DiskGB = 8
	s.cloud.AddInstance(adopted.Name)
	must(s.Instances.Ensure(ctx, adopted, provider.Adopt()))(t)

	group := groupSpec(3)
	group.Template.Spot = true
	must(s.NodeGroups.Ensure(ctx, group))(t)
	must(s.LoadBalancers.Ensure(ctx, richBalancer()))(t)
	changed := balancerSpec()
	changed.Subnet = "default-a"
	changed.Listeners = []provider.Listener{{Port: 443, BackendPort: 8443}, {Port: 53}}
	must(s.LoadBalancers.Ensure(ctx, changed))(t)
	changed.Listeners = changed.Listeners[:1]
	must(s.LoadBalancers.Ensure(ctx, changed))(t)
	changed.Address = s.cloud.AllocateAddress()
	must(s.LoadBalancers.Ensure(ctx, changed, provider.AllowReplace()))(t)
	require.NoError(t, s.NodeGroups.Delete(ctx, "web"))
}
