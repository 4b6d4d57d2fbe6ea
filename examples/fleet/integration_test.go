//go:build integration

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/internal/labproxy"
	"github.com/muster/muster/provider"
)

const (
	// killsAtOnce is how many cases of the kill sweep share the lab.
	killsAtOnce = 4
	// promptly is how soon a failure must be reported. It allows for a machine that is busy with the other cases.
	promptly = 30 * time.Second
)

// TestIntegrationLab runs the real program. Its cases mostly wait for the lab,
// so they run together, which t.Parallel would limit to one for each core.
func TestIntegrationLab(t *testing.T) {
	program := filepath.Join(t.TempDir(), "fleet")
	output, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", output)

	var cases sync.WaitGroup
	defer cases.Wait()
	for _, c := range []struct {
		name, cloud string
		run         func(*trial)
	}{
		{"Lifecycle", "lab", lifecycle},
		{"Quota", "lab-tiny", overQuota},
		{"Capacity", "lab", outOfCapacity},
		{"UnknownFlavor", "lab", unknownFlavor},
		{"RollAndRollback", "lab", rollAndRollback},
		{"LostReplies", "lab", lostReplies},
		{"Kill", "lab", killAfterEachWrite},
		{"KillAgainAndAgain", "lab", killAgainAndAgain},
		{"TwoProcesses", "lab", twoProcesses},
		{"LostRecord", "lab", lostRecord},
	} {
		cases.Go(func() { t.Run(c.name, func(t *testing.T) { c.run(newTrial(t, program, c.cloud)) }) })
	}
}

func lifecycle(tr *trial) {
	size, grown := 20, 30
	if testing.Short() {
		size, grown = 2, 3
	}
	tr.write(size, "small", 80, 443)
	tr.fleet("apply")
	tr.expect(size, 2)

	again := tr.fleet("apply")
	assert.Empty(tr, again.writes)
	assert.Equal(tr, "No changes.\n", again.stdout)

	var status statusResult
	require.NoError(tr, json.Unmarshal([]byte(tr.fleet("status", "-o", "json").stdout), &status))
	require.Len(tr, status.NodeGroups, 1)
	members := status.NodeGroups[0].Status.Members
	require.Len(tr, members, size)

	tr.fleet("resize", tr.name, fmt.Sprint(grown))
	tr.expect(grown, 2)

	for range 2 {
		tr.fleet("remove", tr.name, members[0].Name, members[1].ProviderID)
		tr.expect(grown-2, 2)
	}
	for _, s := range tr.servers() {
		assert.NotContains(tr, []string{members[0].Name, members[1].Name}, s.Name)
	}

	tr.fleet("resize", tr.name, "0")
	tr.expect(0, 2)
	assert.JSONEq(tr, `{"orphans": [], "deleted": false}`, tr.fleet("sweep", "-o", "json").stdout)
	tr.destroy()
}

// fails runs an apply that must fail with the code, in its first result.
func (tr *trial) fails(code provider.Code, flags ...string) ending {
	tr.Helper()
	e := tr.start(nil, append(flags, "apply", "-o", "json")...)
	require.Equal(tr, exitFailure, e.status, e.stderr)
	var report runResult
	require.NoError(tr, json.Unmarshal([]byte(e.stdout), &report))
	require.ErrorIs(tr, report.Results[0].Error, code, e.stderr)
	assert.Contains(tr, strings.ToLower(e.stderr), string(code))
	return e
}

func overQuota(tr *trial) {
	tr.write(3, "small")
	e := tr.fails(provider.ErrQuotaExceeded)
	// Nova refuses the request, or if all three pass its first check together, fails a server at its second.
	var refused time.Time
	for _, s := range tr.servers() {
		if s.Status == "ERROR" {
			refused = s.Updated
		}
	}
	if i := slices.IndexFunc(e.writes, func(w labproxy.Exchange) bool { return w.Status == http.StatusForbidden }); i >= 0 {
		refused = e.writes[i].Sent.Add(e.writes[i].Took)
	}
	require.NotZero(tr, refused)
	delay := e.at.Sub(refused)
	tr.Logf("ended %v after the refusal", delay)
	assert.Less(tr, delay, promptly)
	tr.destroy()
}

func outOfCapacity(tr *trial) {
	tr.write(1, "unschedulable")
	e := tr.fails(provider.ErrOutOfCapacity)
	servers := tr.servers()
	require.Len(tr, servers, 1)
	delay := e.at.Sub(servers[0].Updated)
	tr.Logf("ended %v after the server failed", delay)
	assert.Less(tr, delay, promptly)
	tr.destroy()
}

func unknownFlavor(tr *trial) {
	tr.write(2, "no-such-flavor", 80)
	e := tr.fails(provider.ErrInvalid)
	assert.Empty(tr, e.writes)
	assert.Contains(tr, e.stderr, "line 6")
	assert.Empty(tr, tr.destroy().writes)
}

func rollAndRollback(tr *trial) {
	const size = 2
	tr.write(size, "small", 80, 443)
	tr.fleet("apply")
	tr.expect(size, 2)

	// Only a write can take a server out of service, so a look after each one misses nothing.
	var looks atomic.Int32
	watch := func(*os.Process) bool {
		looks.Add(1)
		pools, serving := tr.pools(), tr.serving()
		assert.Len(tr, pools, 2)
		for _, pool := range pools {
			live := slices.DeleteFunc(slices.Clone(pool), func(address string) bool { return !slices.Contains(serving, address) })
			assert.GreaterOrEqual(tr, len(live), size, "the pool holds %v, and %v run", pool, serving)
			assert.Equal(tr, pool, live, "a server was deleted before it left its pool")
		}
		return false
	}
	tr.write(size, "medium", 80, 443)
	e := tr.start(watch, "apply")
	require.Zero(tr, e.status, e.stderr)
	tr.Logf("looked at the pools after each of the roll's %d writes", looks.Load())
	tr.expect(size, 2)
	rolled := tr.servers()
	for _, s := range rolled {
		assert.Equal(tr, "medium", s.Flavor.ID)
	}

	tr.write(size, "unschedulable", 80, 443)
	e = tr.start(watch, "apply", "--rollback")
	require.Equal(tr, exitFailure, e.status, e.stderr)
	assert.Contains(tr, e.stderr, "out of capacity")
	assert.Contains(tr, e.stdout, "update failed, undone")
	assert.Equal(tr, rolled, tr.servers())
	tr.expect(size, 2)
	tr.write(size, "medium", 80, 443)
	tr.expectNoChanges()
	tr.destroy()
}

func lostReplies(tr *trial) {
	lose := func(*os.Process) bool { return true }
	tr.write(3, "small", 80)
	applied := tr.start(lose, "apply")
	require.Zero(tr, applied.status, applied.stderr)
	tr.expect(3, 1)
	tr.expectNoChanges()
	destroyed := tr.start(lose, "destroy")
	require.Zero(tr, destroyed.status, destroyed.stderr)
	require.Empty(tr, tr.left())
	tr.Logf("lost the replies to %d writes of apply and %d of destroy", len(applied.writes), len(destroyed.writes))
}

// killAfterEachWrite counts the writes of a clean run, and then has a case for each.
func killAfterEachWrite(clean *trial) {
	const size = 2
	clean.write(size, "small", 80)
	applies := len(clean.fleet("apply").writes)
	clean.expect(size, 1)
	destroys := len(clean.destroy().writes)

	var (
		cases                    sync.WaitGroup
		turns                    = make(chan struct{}, killsAtOnce)
		applyKills, destroyKills atomic.Int32
	)
	stride := 1
	if testing.Short() {
		stride = 4
	}
	for k := stride; k <= max(applies, destroys); k += stride {
		turns <- struct{}{}
		cases.Go(func() {
			defer func() { <-turns }()
			clean.Run(fmt.Sprint("Write", k), func(t *testing.T) {
				tr := newTrial(t, clean.program, clean.cloud)
				tr.write(size, "small", 80)
				if tr.killAfter(k, "apply") {
					applyKills.Add(1)
					tr.fleet("apply")
				}
				tr.expect(size, 1)
				if tr.killAfter(k, "destroy") {
					destroyKills.Add(1)
					tr.fleet("destroy")
				}
				require.Empty(tr, tr.left())
			})
		})
	}
	cases.Wait()
	clean.Logf("killed apply at %d of %d writes, and destroy at %d of %d", applyKills.Load(), applies, destroyKills.Load(), destroys)
}

// killAgainAndAgain lets no run make more than a few writes. A run that is
// killed while it creates servers delays the next one by up to a minute.
func killAgainAndAgain(tr *trial) {
	if testing.Short() {
		tr.Skip("takes many minutes")
	}
	const writesInARun = 6
	kills := 0
	untilDone := func(command string) {
		for tr.killAfter(writesInARun, command) {
			kills++
		}
	}
	for _, size := range []int{20, 30} {
		tr.write(size, "small", 80)
		untilDone("apply")
		tr.expect(size, 1)
		assert.Len(tr, tr.urls("servers"), size, "servers ever created")
	}
	untilDone("destroy")
	require.Empty(tr, tr.left())
	tr.Logf("killed %d times", kills)
}

func twoProcesses(tr *trial) {
	grown := 12
	if testing.Short() {
		grown = 3
	}
	tr.write(1, "small", 80)
	tr.fleet("apply")

	var both sync.WaitGroup
	for range 2 {
		both.Go(func() {
			e := tr.start(nil, "resize", tr.name, fmt.Sprint(grown))
			assert.Zero(tr, e.status, e.stderr)
		})
	}
	both.Wait()
	assert.Len(tr, tr.urls("servers"), grown, "servers ever created")
	tr.expect(grown, 1)
	tr.destroy()
}

func lostRecord(tr *trial) {
	const size = 2
	tr.write(size, "small", 80)
	tr.fleet("apply")
	serving := tr.serving()
	_, err := tr.client.Request(tr.Context(), http.MethodDelete, tr.urls("images")[0], &gophercloud.RequestOpts{}) //nolint:bodyclose // Request closes it.
	require.NoError(tr, err)

	// A manifest with the load balancer alone, so that nothing makes a new record first.
	alone := "owner: NAME\nloadBalancers:\n  - {name: NAME, network: private, backends: {nodeGroups: [NAME]}, listeners: [{port: 80, healthCheck: {protocol: TCP}}]}\n"
	require.NoError(tr, os.WriteFile(tr.file, []byte(strings.ReplaceAll(alone, "NAME", tr.name)), 0o600))
	assert.Empty(tr, tr.start(nil, "apply").writes)
	assert.ElementsMatch(tr, serving, tr.pools()[0])
	assert.Contains(tr, tr.fleet("sweep").stdout, "has no record")

	tr.write(size, "small", 80)
	tr.fleet("apply")
	tr.expect(size, 1)
	assert.Len(tr, tr.urls("servers"), size, "servers ever created")
	tr.destroy()
}

// killAfter sends SIGKILL once the cloud has answered the command's kth write,
// before the command hears of it. It reports false if there were fewer writes.
func (tr *trial) killAfter(k int, command string) bool {
	var writes atomic.Int32
	e := tr.start(func(p *os.Process) bool {
		n := int(writes.Add(1))
		if n == k {
			assert.NoError(tr, p.Kill())
		}
		return n >= k
	}, command)
	if len(e.writes) < k {
		require.Zero(tr, e.status, e.stderr)
		return false
	}
	require.Equal(tr, -1, e.status, e.stderr)
	return true
}
