package main

import (
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

// TestRequestBudgets runs the workload of hack/bench on the emulator, where the counts do not
// depend on the machine. Each budget is what the step costs, so that no change adds to it unnoticed.
func TestRequestBudgets(t *testing.T) {
	workload, err := os.ReadFile("../../internal/bench/fleet.yaml")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		cloud := openstacktest.New(openstacktest.Config{Delays: openstacktest.Delays{
			ServerBuild: 15 * time.Second, ServerDelete: 8 * time.Second, LBChange: 1500 * time.Millisecond,
		}})
		login := cloud.Login(openstacktest.Demo)
		open := func(ctx context.Context, _ cloudurl.URL) (provider.Provider, error) {
			return openstack.New(ctx, openstack.Config{Transport: cloud, Auth: &gophercloud.AuthOptions{
				IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID,
			}})
		}
		for _, step := range []struct {
			name, command string
			size, budget  int
		}{
			{"create", "apply", 20, 100},
			{"no change", "apply", 20, 12},
			{"scale to 30", "apply", 30, 56},
			{"destroy", "destroy", 0, 61},
		} {
			cloud.ResetRequests()
			var stderr strings.Builder
			manifest := strings.NewReplacer("NAME", "bench", "SIZE", strconv.Itoa(step.size)).Replace(string(workload))
			status := run(t.Context(), []string{step.command, "-f", "-"}, environment{
				stdin: strings.NewReader(manifest), stdout: io.Discard, stderr: &stderr, open: open,
			})
			require.Zero(t, status, stderr.String())
			requests := cloud.Requests()
			t.Logf("%s: %d requests", step.name, len(requests))
			if !assert.LessOrEqual(t, len(requests), step.budget, step.name) {
				for _, r := range requests {
					t.Log(r.Service, r.Method, r.Path)
				}
			}
			assert.Len(t, cloud.Inventory(openstacktest.KindServer), step.size)
		}
		assert.Empty(t, cloud.Inventory())
	})
}
