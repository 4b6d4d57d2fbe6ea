//go:build integration

package openstack

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func serverIDs(g *provider.NodeGroup) (ids []string) {
	for _, m := range g.Status.Members {
		ids = append(ids, strings.TrimPrefix(m.ProviderID, "openstack:///"))
	}
	return ids
}

func TestIntegrationAGroupFallsBackAndIsRepaired(t *testing.T) {
	t.Parallel()
	client, o := labClient(t)
	ctx := t.Context()
	spec := groupSpec("runners", 2)
	spec.Template.MachineType = "unschedulable"
	spec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "small"}}}
	spec.Repair = &provider.Repair{After: provider.Duration(time.Second)}
	requireServing := func(g *provider.NodeGroup) {
		t.Helper()
		require.Len(t, g.Status.Members, 2)
		for _, m := range g.Status.Members {
			require.Equal(t, provider.StateRunning, m.State)
			require.Equal(t, "small", m.MachineType)
			require.False(t, m.StartedAt.Before(m.CreatedAt), "started at %v", m.StartedAt)
		}
		require.Len(t, o.partsOf(client.Owner()), 3, "two servers and the record")
	}

	first, err := client.NodeGroups.Ensure(ctx, spec)
	require.NoError(t, err)
	requireServing(first)

	spec.Fallback.Alternatives = []provider.Alternative{{MachineType: "medium"}, {MachineType: "small"}}
	edited, err := client.NodeGroups.Ensure(ctx, spec)
	require.NoError(t, err)
	requireServing(edited)
	require.ElementsMatch(t, serverIDs(first), serverIDs(edited))

	spec.Fallback.Alternatives = spec.Fallback.Alternatives[1:]
	stopped := serverIDs(first)[0]
	o.do(o.nova, http.MethodPost, route("servers", stopped, "action"), object{"os-stop": nil})
	var repaired *provider.NodeGroup
	o.await("the stopped server to be replaced", func() bool {
		repaired, err = client.NodeGroups.Ensure(ctx, spec)
		require.NoError(t, err)
		return !tags(serverIDs(repaired)).hasAll(tags{stopped})
	})
	requireServing(repaired)
	require.Contains(t, serverIDs(repaired), serverIDs(first)[1])
}
