package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/internal/labproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example_kind() {
	fmt.Println(kind(labproxy.Exchange{Service: "compute", Method: "GET", Path: "/v2.1/servers/0b9e4c52-6f1d-4a0e-9c3b-5d7e8f901234"}))
	// Output: compute GET /servers/ID
}

func TestCompareNamesEachMiss(t *testing.T) {
	costs := func(requests int, took time.Duration, mib float64) []measurement {
		return slices.Repeat([]measurement{{requests: make([]request, requests), took: took, peakMiB: mib}}, len(openStackSteps()))
	}
	peer := costs(100, 10*time.Second, 150)
	for _, tt := range []struct {
		name string
		ours []measurement
		want []string
	}{
		{"on every target", costs(10, 2*time.Second, 50), nil},
		{"a request too many", costs(11, time.Second, 10), []string{"the requests of no change"}},
		{"slow and large", costs(1, 7*time.Second, 51), []string{"the time of no change", "the time of destroy", "the peak memory"}},
	} {
		_, misses := compare(openStackSteps(), tt.ours, peer)
		assert.Equal(t, tt.want, misses, tt.name)
	}
}

func TestCheckRefusesAStepThatDidOtherWork(t *testing.T) {
	create := openStackRequest(labproxy.Exchange{Service: "compute", Method: "POST", Path: "/v2.1/servers", Status: 202})
	refused := openStackRequest(labproxy.Exchange{Service: "compute", Method: "POST", Path: "/v2.1/servers", Status: 403})
	record := openStackRequest(labproxy.Exchange{Service: "image", Method: "POST", Path: "/v2/images", Status: 201})
	assert.NoError(t, check([]request{record, create, refused, create}, 1, 3))
	assert.EqualError(t, check([]request{create, refused}, 1, 3), "it left 2 servers, not 3")
	assert.EqualError(t, check([]request{record}, 3, 3), "it made 1 writes with nothing to change")
}

func TestMemoryIncludesChildren(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	// Once cat has answered, the shell has its child.
	shell := exec.Command("sh", "-c", "cat; true")
	in, err := shell.StdinPipe()
	require.NoError(t, err)
	out, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	_, err = fmt.Fprintln(in)
	require.NoError(t, err)
	_, err = out.Read(make([]byte, 1))
	require.NoError(t, err)

	pid := strconv.Itoa(shell.Process.Pid)
	statm, err := os.ReadFile("/proc/" + pid + "/statm")
	require.NoError(t, err)
	var size, own int
	_, err = fmt.Sscan(string(statm), &size, &own)
	require.NoError(t, err)
	assert.Greater(t, residentBytes(pid), own*os.Getpagesize())

	require.NoError(t, in.Close())
	require.NoError(t, shell.Wait())
	assert.Zero(t, residentBytes(pid))
}
