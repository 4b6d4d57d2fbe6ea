package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const site = `owner: demo
nodeGroups:
  - name: web
    size: 2
    template:
      machineType: small
      image: tiny
      network: private
      userData: "password: hunter2"
instances:
  - name: bastion
    template: {machineType: small, image: tiny, network: private}
loadBalancers:
  - name: web
    network: private
    listeners:
      - {protocol: tcp, port: 80}
    backends: {nodeGroups: [web]}
`

func edit(text, from, to string) string { return strings.Replace(text, from, to, 1) }

func Example() {
	const manifest = `{"owner": "demo", "loadBalancers": [{"name": "dns", "network": "private", "listeners": [{"protocol": "udp", "port": 53}]}]}`
	run(context.Background(), []string{"plan", "-f", "-"}, environment{
		stdin: strings.NewReader(manifest), stdout: os.Stdout, stderr: io.Discard,
		open: func(ctx context.Context, u cloudurl.URL) (provider.Provider, error) { return u.Open(ctx) },
	})
	// Output:
	// + create load balancer "dns"
	//     listeners:
	//       + {protocol: UDP, port: 53, backendPort: 53}
	//     network: private
	//
	// Plan: 1 to create.
}

// shell runs fleet again and again on one mock, each time with a new client.
type shell struct {
	*testing.T
	ctx   context.Context
	cloud *mock.Cloud
}

func inShell(t *testing.T, test func(*shell)) {
	synctest.Test(t, func(t *testing.T) { test(&shell{T: t, ctx: t.Context(), cloud: mock.New(mock.Config{})}) })
}

func (s *shell) run(manifest, line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(s.ctx, strings.Fields(line), environment{
		stdin: strings.NewReader(manifest), stdout: &out, stderr: &errs,
		open: func(context.Context, cloudurl.URL) (provider.Provider, error) { return s.cloud, nil },
	})
	assert.NotContains(s, out.String()+errs.String(), "hunter2")
	return status, out.String(), errs.String()
}

// must runs a command on the manifest, and returns its output.
func (s *shell) must(manifest, line string) string {
	s.Helper()
	status, stdout, stderr := s.run(manifest, line+" -f -")
	require.Zero(s, status, stderr)
	return stdout
}

func (s *shell) status() statusResult {
	var status statusResult
	require.NoError(s, json.Unmarshal([]byte(s.must(site, "status -o json")), &status))
	return status
}

func TestLifecycle(t *testing.T) {
	inShell(t, func(s *shell) {
		const nothing = `{"nodeGroups": [], "instances": [], "loadBalancers": []}`
		assert.JSONEq(s, nothing, s.must(site, "status -o json"))
		assert.Contains(s, s.must(site, "plan"), "Plan: 3 to create.")
		require.Empty(s, s.cloud.Writes())

		status, stdout, stderr := s.run(site, "-f - apply")
		require.Zero(s, status)
		assert.Equal(s, "node group \"web\": created\ninstance \"bastion\": created\nload balancer \"web\": created\n", stdout)
		assert.Contains(s, stderr, "nothing outlives this run")
		assert.Contains(s, stderr, `node group "web": succeeded`)
		assert.NotContains(s, stderr, "\x1b")

		s.cloud.ResetRequests()
		assert.Equal(s, "No changes.\n", s.must(site, "apply"))
		assert.JSONEq(s, `{"changes": []}`, s.must(site, "plan -o json"))
		assert.Empty(s, s.cloud.Writes())

		table := s.must(site, "status")
		assert.Regexp(s, `(?m)^web +Running +2/2 +0 +small$`, table)
		assert.Regexp(s, `(?m)^bastion +Running +small +az\d +10\.`, table)
		assert.Regexp(s, `(?m)^web +Running +[\d.]+ +80/TCP \(2\)$`, table)

		_, stdout, stderr = s.run(site, "resize web 4 -f -")
		assert.Contains(s, stdout, "4/4")
		assert.Contains(s, stderr, "still says size 2")
		victim := s.status().NodeGroups[0].Status.Members[1].Name
		assert.NotContains(s, s.must(site, "remove web "+victim), victim)
		now := s.status()
		assert.Len(s, now.LoadBalancers[0].Status.Listeners[0].Backends, 3)
		assert.Len(s, now.Instances, 1)

		assert.Equal(s, `~ update node group "web"
    size: 3 -> 2
    this deletes 1 of 3 members: `+now.NodeGroups[0].Status.Members[2].Name+`
~ update load balancer "web"
    listeners:
      - {protocol: TCP, port: 80, backendPort: 80}
      + {protocol: TCP, port: 81, backendPort: 81}

Plan: 2 to update.
`, s.must(edit(site, "80", "81"), "plan"))

		assert.Contains(s, s.must(site, "destroy"), `load balancer "web": deleted`)
		assert.Empty(s, s.cloud.Inventory())
		assert.Equal(s, "No changes.\n", s.must(site, "destroy"))
		assert.Contains(s, s.must(site, "status"), "NOT IN THE CLOUD")
	})
}

func TestRefusalsWriteNothing(t *testing.T) {
	for _, tt := range []struct {
		manifest, line string
		status         int
		message        string
	}{
		{site, "", 2, "a command is needed"},
		{site, "frobnicate", 2, `unknown command "frobnicate"`},
		{site, "help frobnicate", 2, `unknown command "frobnicate"`},
		{site, "completion bash", 2, `unknown command "completion"`},
		{site, "-f - -- resize web -1", 2, "0 or more"},
		{site, "-f - emulate", 2, "unknown shorthand flag"},
		{site, "apply", 2, "needs a manifest"},
		{site, "apply -f - --bogus", 2, "unknown flag: --bogus"},
		{site, "destroy -f - --prune", 2, "unknown flag: --prune"},
		{site, "--rollback destroy -f -", 2, "unknown flag: --rollback"},
		{site, "apply --prune -f other.yaml -f -", 2, "-f is given 2 times"},
		{site, "-f other.yaml plan -f -", 2, "plan takes one manifest"},
		{edit(site, "name: web", "name: Web_1"), "destroy -f -", 2, `line 3: node group "Web_1": invalid name`},
		{site, "resize Web_2 3 -f -", 2, `node group "Web_2": invalid name`},
		{site, "destroy web -f -", 2, `takes only flags, not "web"`},
		{site, "apply -f - -o xml", 2, "text or json"},
		{site, "apply -f - --timeout soon", 2, "--timeout"},
		{site, "apply -f - --timeout -1s", 2, "must not be negative"},
		{site, "apply -f - --cloud aws://x", 2, "--cloud"},
		{site, "resize web -f -", 2, "needs a group and a size"},
		{site, "resize web many -f -", 2, "whole number"},
		{site, "resize -f - -- web -1", 2, "0 or more"},
		{site, "resize web -1 -f -", 2, `0 or more, not "-1"`},
		{site, "replace web -f -", 2, "replace needs a group and its members"},
		{edit(site, "name: web", "name: Web_1"), "plan -f -", 2, "must be lower-case letters, digits and inner hyphens"},
		{edit(site, "{machineType: small", "{machineType: huge"), "plan -f -", 1, "there are small, medium"},
		{site, "remove web -f -", 2, "needs a group and its members"},
		{site, "apply -f missing.yaml", 2, "missing.yaml: no such file"},
		{site, "apply -f .", 2, "is a directory"},
		{"", "apply -f -", 2, "standard input: line 1: the file is empty"},
		{edit(site, "size", "sizes"), "destroy -f -", 2, `line 4: nodeGroups[0]: unknown key "sizes"`},
		{edit(site, "size: 2", "size: -2"), "apply -f -", 2, `line 4: node group "web": invalid size`},
		{edit(edit(site, "size: 2", "size: -2"), "80", "80000"), "plan -f -", 2, `line 17: load balancer "web": invalid listeners[0].port`},
		{edit(site, "{machineType: small", "{machineType: huge"), "apply -f -", 1, `line 12: instance "bastion": invalid template.machineType`},
		{edit(site, "[web]", "[wbe]"), "apply -f -", 1, `line 18: load balancer "web": invalid backends.nodeGroups[0]`},
		{edit(site, "nodeGroups: [web]", "instances: [nobody]"), "apply -f -", 1, `instance "nobody" is neither in the file nor in the cloud`},
		{site, "resize web 3 -f -", 1, `node group "web": not found`},
	} {
		t.Run(tt.message, func(t *testing.T) {
			inShell(t, func(s *shell) {
				status, _, stderr := s.run(tt.manifest, tt.line)
				assert.Equal(s, tt.status, status)
				assert.Contains(s, stderr, tt.message)
				assert.Empty(s, s.cloud.Writes())
			})
		})
	}
}

func TestFlagsMayComeBeforeTheCommand(t *testing.T) {
	for line, want := range map[string]string{
		"--prune plan":              "Plan: 3 to delete.",
		"plan":                      "No changes.",
		"--grace 1h --delete sweep": "No orphans older than 1h0m0s.",
		"-o json resize web 3":      `"targetSize": 3`,
	} {
		t.Run(line, func(t *testing.T) {
			inShell(t, func(s *shell) {
				s.must(site, "--rollback apply")
				assert.Contains(s, s.must("owner: demo", line), want)
			})
		})
	}
}

func TestHelp(t *testing.T) {
	for line, want := range map[string]string{
		"--version": "fleet version", "--help": "Commands:", "-h": "openstack://CLOUD", "help": "--rollback",
		"help sweep": "--grace", "resize --help": "Usage: fleet resize GROUP N [flags]", "emulate -h": "--port",
		"--help sweep": "Usage: fleet sweep", "--prune help plan": "Usage: fleet plan", "plan --help --bogus": "Usage: fleet plan",
	} {
		inShell(t, func(s *shell) {
			status, stdout, stderr := s.run("", line)
			assert.Zero(s, status, line)
			assert.Contains(s, stdout, want, line)
			assert.Empty(s, stderr, line)
		})
	}
}

func TestPlanShowsWarnings(t *testing.T) {
	for action, want := range map[provider.Action]string{
		provider.ActionNone:   "= keep node group \"web\"\n    warning: a is stopped\n    warning: b is stopped\n\nNo changes.\n",
		provider.ActionUpdate: "~ update node group \"web\"\n    warning: a is stopped\n    warning: b is stopped\n\nPlan: 1 to update.\n",
	} {
		var out strings.Builder
		planResult{Changes: []provider.Change{{
			Ref: provider.Ref{Kind: provider.KindNodeGroup, Name: "web"}, Action: action, Warnings: []string{"a is stopped", "b is stopped"},
		}}}.text(&out)
		assert.Equal(t, want, out.String())
	}
}

func TestStatusCountsMembersThatAreNotRunning(t *testing.T) {
	group := provider.NodeGroup{
		Spec: provider.NodeGroupSpec{Name: "web", Template: provider.Template{MachineType: "small"}},
		Status: provider.NodeGroupStatus{State: provider.StateRunning, TargetSize: 3, Members: []provider.Member{
			{State: provider.StateRunning}, {State: provider.StateStopped}, {State: provider.StateUnknown},
			{State: provider.StateStopped, Leaving: true},
		}},
	}
	var out strings.Builder
	statusResult{NodeGroups: []provider.NodeGroup{group}}.text(&out)
	assert.Regexp(t, `(?m)^web +Running +1/3 +0 +small +1 Stopped, 1 Unknown$`, out.String())
}

func TestReplacementNeedsItsFlag(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		bigger := edit(site, "{machineType: small", "{machineType: medium")
		assert.Contains(s, s.must(bigger, "plan"), "apply needs --allow-replace")
		status, _, stderr := s.run(bigger, "apply -f -")
		assert.Equal(s, exitFailure, status)
		assert.Contains(s, stderr, "--allow-replace permits it")
		assert.Contains(s, s.must(bigger, "apply --allow-replace"), `instance "bastion": replaced`)
	})
}

func TestPruneTakesOnlyTheFilesSet(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		s.must("owner: demo\nset: other\ninstances: [{name: db, template: {machineType: small, image: tiny, network: private}}]", "apply --prune")
		const empty = "owner: demo"
		assert.Equal(s, "No changes.\n", s.must(empty, "apply"))
		assert.Contains(s, s.must(empty, "plan --prune"), "Plan: 3 to delete.")
		s.must(empty, "apply --prune")
		require.Len(s, s.cloud.Inventory(), 1)
		assert.Equal(s, "db", s.cloud.Inventory()[0].Name)
	})
}

func TestFailureRollsBackOnlyWhenAsked(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		before := s.cloud.Inventory()
		doomed := edit(site, "small", mock.Unschedulable)

		status, stdout, stderr := s.run(doomed, "apply --rollback -f -")
		assert.Equal(s, exitFailure, status)
		assert.Contains(s, stdout, `node group "web": update failed, undone`)
		assert.Contains(s, stderr, "out of capacity")
		assert.Equal(s, before, s.cloud.Inventory())
		assert.Equal(s, "No changes.\n", s.must(site, "plan"))

		status, stdout, _ = s.run(doomed, "apply -f - -o json")
		assert.Equal(s, exitFailure, status)
		var report runResult
		require.NoError(s, json.Unmarshal([]byte(stdout), &report))
		assert.ErrorIs(s, report.Results[0].Error, provider.ErrOutOfCapacity)
		assert.Regexp(s, `Failed .* out of capacity`, s.must(site, "status"))
	})
}

func TestStopping(t *testing.T) {
	for _, tt := range []struct {
		name, flags, message string
		interrupt, clean     bool
	}{
		{name: "Ctrl-C", interrupt: true, message: "fleet: interrupted"},
		{name: "Ctrl-C with rollback", flags: "--rollback", interrupt: true, clean: true, message: "Rolling back."},
		{name: "timeout", flags: "--timeout 1s", message: "timed out after 1s"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			inShell(t, func(s *shell) {
				ctx, cancel := context.WithCancel(s.Context())
				defer cancel()
				if s.ctx = ctx; tt.interrupt {
					time.AfterFunc(time.Second, cancel)
				}
				start := time.Now()
				status, _, stderr := s.run(site, "apply -f - "+tt.flags)
				assert.Equal(s, exitFailure, status)
				assert.Contains(s, stderr, tt.message)
				assert.NotContains(s, stderr, "context")
				assert.Equal(s, tt.clean, len(s.cloud.Inventory()) == 0)
				if !tt.clean {
					assert.Equal(s, time.Second, time.Since(start))
				}
				s.ctx = s.Context()
				s.must(site, "apply")
				assert.Equal(s, "No changes.\n", s.must(site, "plan"))
			})
		})
	}
}

func TestASignalSentTwiceCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, signal := context.WithCancel(t.Context())
		released := make(chan time.Time, 1)
		allowSecondSignal(ctx, func() { released <- time.Now() })
		time.Sleep(time.Minute)
		signal()
		first := time.Now()
		assert.WithinRange(t, <-released, first.Add(100*time.Millisecond), first.Add(time.Second))
	})
}

func TestSweepOnlyListsUnlessTold(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		assert.Equal(s, "No orphans.\n", s.must(site, "sweep"))
		require.NoError(s, s.cloud.Remove(provider.KindLoadBalancer, "web"))
		s.cloud.ResetRequests()
		assert.Regexp(s, `(?s)address +web.*Nothing was deleted`, s.must(site, "sweep --grace 0s"))
		assert.Equal(s, "No orphans older than 10m0s.\n", s.must(site, "sweep --delete"))
		require.Empty(s, s.cloud.Writes())
		time.Sleep(10 * time.Minute)
		assert.Contains(s, s.must(site, "sweep --delete"), "Deleted 1.")
		assert.JSONEq(s, `{"orphans": [], "deleted": false}`, s.must(site, "sweep -o json"))
	})
}

func TestSamples(t *testing.T) {
	for file, url := range map[string]string{"fleet.yaml": "mock", "gce.yaml": "gce://?emulator", "gke.yaml": "gke://?emulator", "aws.yaml": "aws://?emulator", "ironcore.yaml": "ironcore://?emulator"} {
		t.Run(file, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud, err := cloudurl.Open(t.Context(), url)
				require.NoError(t, err)
				for _, step := range []struct{ command, want string }{
					{"apply", "created"}, {"plan", "No changes."}, {"status", "Running"}, {"destroy", "deleted"}, {"sweep", "No orphans."},
				} {
					var stdout, stderr strings.Builder
					status := run(t.Context(), []string{step.command, "-f", file, "--cloud", url}, environment{
						stdout: &stdout, stderr: &stderr,
						open: func(context.Context, cloudurl.URL) (provider.Provider, error) { return cloud, nil },
					})
					require.Zero(t, status, stderr.String())
					assert.Contains(t, stdout.String(), step.want)
				}
			})
		})
	}
}

// screen is as much of a terminal as the live display needs.
type screen struct{ lines []string }

func (s *screen) Write(data []byte) (int, error) {
	text := string(data)
	var up int
	if _, err := fmt.Sscanf(strings.TrimPrefix(text, "\r"), "\x1b[%dA", &up); err == nil {
		s.lines = s.lines[:len(s.lines)-up]
		_, text, _ = strings.Cut(text, "\x1b[J")
	}
	for line := range strings.Lines(text) {
		s.lines = append(s.lines, strings.TrimSuffix(line, "\n"))
	}
	return len(data), nil
}

func TestLiveProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal screen
		p := newLiveProgress(&terminal, func() (int, int) { return 60, 4 })
		send := func(name string, e provider.Event) {
			e.Resource = provider.Ref{Kind: provider.KindNodeGroup, Name: name}
			p.event(e)
		}
		send("a", provider.Event{Kind: provider.EventProgress, Done: 1, Total: 4, Message: "waiting for 3 members to start"})
		for _, name := range []string{"b", "c", "d"} {
			send(name, provider.Event{Kind: provider.EventStarted, Message: "\x1b[2J"})
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()
		assert.Equal(t, []string{
			`⠦ node group "a"  2s  █████░░░░░░░░░░░░░░░ 1/4  waiting for`,
			`⠦ node group "b"  2s   [2J`,
			`⠦ and 2 more`,
		}, terminal.lines)

		send("a", provider.Event{Kind: provider.EventSucceeded, Changed: true, Elapsed: 2 * time.Second})
		send("b", provider.Event{Kind: provider.EventOperationFailed, Message: "no room"})
		p.stop()
		assert.Equal(t, []string{`✓ node group "a"  2s`, `✗ node group "b": operation failed: no room`}, terminal.lines)
	})
}
