//go:build integration

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/internal/labproxy"
	"github.com/muster/muster/provider"
)

const (
	labDir = "../../hack/openstack-lab"
	// The two addresses of the lab's client outside the cloud.
	nearClient = "198.18.0.1"
	farClient  = "203.0.113.1"
)

// TestIntegrationTraffic sends connections through a floating IP while fleet changes
// the servers behind it. It needs the lab in the mode ovn, where packets flow.
func TestIntegrationTraffic(t *testing.T) {
	dir := os.Getenv("OPENSTACK_OVN_LAB_DIR")
	require.NotEmpty(t, dir, "the OpenStack lab with a data plane is needed: run hack/integration")
	t.Setenv("OPENSTACK_LAB_DIR", dir)
	t.Setenv("OS_CLIENT_CONFIG_FILE", filepath.Join(dir, "clouds.yaml"))
	program := filepath.Join(t.TempDir(), "fleet")
	output, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", output)

	var cases sync.WaitGroup
	defer cases.Wait()
	for _, c := range []struct {
		name, driver string
		run          func(*webSite)
		short        bool
	}{
		{"OneRoll", "ovn", oneRoll, true},
		{"ChangesOnOVN", "ovn", everyChange, false},
		{"ChangesOnAmphora", "amphora", everyChange, false},
		{"NeverListens", "ovn", neverListens, false},
		{"ChecksOnOVN", "ovn", checksComeAndGo, false},
		{"Listeners", "amphora", listenerSettings, false},
	} {
		if c.short || !testing.Short() {
			cases.Go(func() { t.Run(c.name, func(t *testing.T) { c.run(newSite(newTrial(t, program, "lab"), c.driver)) }) })
		}
	}
}

// webSite is a group behind a load balancer. Its exported fields go into the manifest.
type webSite struct {
	*trial
	Driver string
	Size   int
	// Version makes a new template. BootSeconds is how long after it boots a member begins to listen.
	Version, BootSeconds int
	// Slow is how long every fifth request takes.
	Slow, ProgressDeadline, IdleTimeout time.Duration
	// Ports all lead to port 8080. Interval is that of their health checks, or zero for none.
	Ports         []int
	Interval      time.Duration
	SourceRange   string
	ProxyProtocol provider.ProxyProtocol

	// address is the floating IP.
	address string
}

var siteManifest = template.Must(template.New("").Parse(`
owner: {{.Owner}}
nodeGroups:
  - name: {{.Owner}}
    size: {{.Size}}
    zones: [az1, az2]
    rollout: {maxSurge: 1, maxUnavailable: 0, progressDeadline: {{.ProgressDeadline}}}
    template:
      machineType: small
      image: tiny
      network: private
      labels: {version: "{{.Version}}", lab.boot-seconds: "{{.BootSeconds}}"}
loadBalancers:
  - name: {{.Owner}}
    network: private
    openFirewall: true
    warmUp: 15s
    drain: {{.Drain}}
    sourceRanges: [{{.SourceRange}}]
    listeners:
    {{- range .Ports}}
      - port: {{.}}
        backendPort: 8080
        idleTimeout: {{$.IdleTimeout}}
        proxyProtocol: "{{$.ProxyProtocol}}"
        {{- with $.Interval}}
        healthCheck: {protocol: TCP, interval: {{.}}, timeout: 2s, threshold: 2}
        {{- end}}
    {{- end}}
    backends: {nodeGroups: [{{.Owner}}]}
    extensions: {openstack: {provider: {{.Driver}}}}
`))

func newSite(tr *trial, driver string) *webSite {
	return &webSite{
		trial: tr, Driver: driver, Size: 3, Version: 1, BootSeconds: 10,
		Slow: 15 * time.Second, ProgressDeadline: 10 * time.Minute, Ports: []int{80}, Interval: 3 * time.Second,
	}
}

func (s *webSite) Owner() string        { return s.name }
func (s *webSite) Drain() time.Duration { return s.Slow + 5*time.Second }

func (s *webSite) save() {
	var text bytes.Buffer
	require.NoError(s, siteManifest.Execute(&text, s))
	require.NoError(s, os.WriteFile(s.file, text.Bytes(), 0o600))
}

func (s *webSite) apply() {
	s.Helper()
	s.save()
	s.fleet("apply")
}

func (s *webSite) status() (*provider.NodeGroupStatus, *provider.LoadBalancerStatus) {
	var status statusResult
	require.NoError(s, json.Unmarshal([]byte(s.fleet("status", "-o", "json").stdout), &status))
	require.Len(s, status.NodeGroups, 1)
	require.Len(s, status.LoadBalancers, 1)
	return &status.NodeGroups[0].Status, &status.LoadBalancers[0].Status
}

func (s *webSite) memberNames() (names []string) {
	group, _ := s.status()
	for _, m := range group.Members {
		names = append(names, m.Name)
	}
	return names
}

// outside returns a command that runs on the lab's client outside the cloud.
func outside(args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(labDir, "openstack-lab"), append([]string{"exec", "outside"}, args...)...)
}

// fetch makes one request from one of the client's addresses. It returns the address that the member saw.
func (s *webSite) fetch(from, target string) (seen string, err error) {
	output, err := outside("curl", "--silent", "--fail", "--max-time", "8", "--interface", from, "http://"+s.address+target).Output()
	_, seen, _ = strings.Cut(strings.TrimSpace(string(output)), " ")
	return seen, err
}

// answers waits for the switch or the proxy to take up what Octavia has reported done.
func (s *webSite) answers(from string) (seen string) {
	s.Helper()
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		var err error
		seen, err = s.fetch(from, "/")
		assert.NoError(t, err)
	}, 30*time.Second, time.Second)
	return seen
}

// launch applies the manifest for the first time, and opens nothing by hand.
func (s *webSite) launch() {
	s.Helper()
	s.apply()
	_, balancer := s.status()
	s.address = balancer.Address.String()
	s.answers(nearClient)
	require.Equal(s, 1, s.left()["security-groups"])
}

var streamTotals = regexp.MustCompile(`(?m)^failed (\d+) of (\d+)`)

// dropsNothing opens 20 connections a second for as long as change runs, and fails if any of them does.
func (s *webSite) dropsNothing(what string, change func()) {
	s.Helper()
	script, err := filepath.Abs(filepath.Join(labDir, "ovn/stream"))
	require.NoError(s, err)
	var output bytes.Buffer
	stream := outside(script, s.address, "80", "3600", strconv.Itoa(int(s.Slow.Seconds())))
	stream.Stdout = &output
	stream.Stderr = &output
	require.NoError(s, stream.Start())
	stop := sync.OnceFunc(func() {
		_ = stream.Process.Signal(syscall.SIGTERM)
		_ = stream.Wait() // Its totals are checked below.
	})
	defer stop()

	// The margins have slow requests open when the change begins, and catch what fails just after it.
	const margin = 4 * time.Second
	time.Sleep(margin)
	change()
	time.Sleep(margin)
	stop()

	totals := streamTotals.FindStringSubmatch(output.String())
	require.NotNil(s, totals, "%s:\n%s", what, &output)
	s.Logf("%s on %s: %s of %s connections failed", what, s.Driver, totals[1], totals[2])
	assert.Equal(s, "0", totals[1], "%s:\n%s", what, &output)
	assert.NotEqual(s, "0", totals[2], what)
}

// roll has run apply a new template, and checks that it replaced every member.
func (s *webSite) roll(what string, run func()) {
	s.Helper()
	old := s.memberNames()
	s.Version++
	s.save()
	s.dropsNothing(what, run)
	now := s.memberNames()
	require.Len(s, now, s.Size)
	for _, name := range old {
		require.NotContains(s, now, name)
	}
}

// killedAtNextBatch runs apply, and kills it as soon as Octavia has accepted a change to the pool's members.
func (s *webSite) killedAtNextBatch() {
	s.Helper()
	var isBatch atomic.Bool
	s.proxy.Lose(func(e labproxy.Exchange) bool {
		if e.Method == http.MethodPut && path.Base(e.Path) == "members" {
			isBatch.Store(true)
		}
		return s.observe(e)
	})
	e := s.start(func(p *os.Process) bool { return isBatch.Load() && p.Kill() == nil }, "apply")
	require.Equal(s, -1, e.status, e.stderr)
}

func oneRoll(s *webSite) {
	s.Size = 1
	s.Slow = 3 * time.Second
	s.launch()
	s.roll("A roll of 1", s.apply)
	s.destroy()
}

func everyChange(s *webSite) {
	s.launch()
	s.dropsNothing("Growing from 3 to 5", func() { s.fleet("resize", s.name, "5") })
	s.dropsNothing("Shrinking from 5 to 4", func() { s.fleet("resize", s.name, "4") })
	victim := s.memberNames()[0]
	s.dropsNothing("Removing a member", func() { s.fleet("remove", s.name, victim) })
	s.roll("A roll of 3", s.apply)
	s.roll("A roll of 3, killed twice", func() {
		s.killedAtNextBatch() // A new member joins.
		s.killedAtNextBatch() // An old one leaves.
		s.apply()
	})
	s.expectNoChanges()
	s.destroy()
}

func neverListens(s *webSite) {
	s.Size = 2
	s.Slow = 3 * time.Second
	s.ProgressDeadline = 90 * time.Second
	s.launch()
	old := s.memberNames()

	s.BootSeconds = 1_000_000
	s.save()
	e := s.start(nil, "apply")
	require.Equal(s, exitFailure, e.status, e.stderr)
	assert.Contains(s, e.stderr, "reports unhealthy")
	require.Subset(s, s.memberNames(), old)
	health := map[provider.Health][]string{}
	_, balancer := s.status()
	for _, b := range balancer.Listeners[0].Backends {
		health[b.Health] = append(health[b.Health], b.Name)
	}
	assert.ElementsMatch(s, old, health[provider.Healthy])
	assert.Len(s, health[provider.Unhealthy], 1)

	s.BootSeconds = 10
	s.apply()
	assert.ElementsMatch(s, old, s.memberNames())
	s.dropsNothing("After going back to the old template", func() {})
	s.destroy()
}

// checksComeAndGo makes each change after which the OVN driver can leave something in PENDING_UPDATE.
func checksComeAndGo(s *webSite) {
	s.Size = 1
	s.Slow = 3 * time.Second
	s.Ports = []int{80, 81}
	s.launch()
	s.dropsNothing("Changing, removing and adding health checks", func() {
		for _, s.Interval = range []time.Duration{4 * time.Second, 0, 3 * time.Second} {
			s.apply()
			s.expectNoChanges()
		}
	})
	s.dropsNothing("Removing and adding a listener", func() {
		for _, s.Ports = range [][]int{{80}, {80, 82}} {
			s.apply()
			s.expectNoChanges()
		}
	})
	s.destroy()
}

func listenerSettings(s *webSite) {
	s.Size = 1
	s.Slow = 3 * time.Second
	s.launch()
	assert.NotEqual(s, farClient, s.answers(farClient), "a proxy hides the client's address")
	_, err := s.fetch(nearClient, "/sleep/5")
	require.NoError(s, err)

	s.ProxyProtocol = provider.ProxyProtocolV1
	s.dropsNothing("Turning on the PROXY protocol", s.apply)
	assert.Equal(s, farClient, s.answers(farClient))

	s.SourceRange = nearClient + "/32"
	s.IdleTimeout = 2 * time.Second
	s.apply()
	for _, refused := range []struct{ from, target string }{{farClient, "/"}, {nearClient, "/sleep/5"}} {
		assert.Eventually(s, func() bool {
			_, err := s.fetch(refused.from, refused.target)
			return err != nil
		}, 30*time.Second, time.Second, fmt.Sprint(refused))
	}
	s.answers(nearClient)
	s.destroy()
}
