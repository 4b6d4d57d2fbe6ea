package provider_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestAPlanWarnsOfWhatHasNoEffect(t *testing.T) {
	for patch, want := range map[string]string{
		`{}`:                                                      "",
		`{"extensions":{"openstack":{"a":1}}}`:                    "",
		`{"extensions":{"mokc":{"a":1}}}`:                         "extensions.mokc has no effect on mock",
		`{"extensions":{"Mock":{"a":1}}}`:                         "extensions.Mock has no effect on mock",
		`{"template":{"nodeLabels":{"a":"b"}}}`:                   "reach no Node",
		`{"zones":["az1"],"fallback":{"otherZones":true}}`:        "fallback.otherZones has no effect",
		`{"fallback":{"returnAfter":"1h"}}`:                       "fallback.returnAfter has no effect",
		`{"fallback":{"alternatives":[{"machineType":"small"}]}}`: "fallback.alternatives[0] has no effect",
	} {
		bubble(t, patch, func(t *testing.T) {
			plan, err := connect(t, mock.New(mock.Config{})).NodeGroups.Plan(t.Context(), patched(t, web(1), patch))
			require.NoError(t, err)
			if want == "" {
				assert.Empty(t, plan.Warnings)
				return
			}
			require.Len(t, plan.Warnings, 1)
			assert.Contains(t, plan.Warnings[0], want)
		})
	}
}

func TestDiffHidesOnlySecretsOfExtensions(t *testing.T) {
	for settings, hidden := range map[string]bool{
		`{"keyName":"value"}`:                             false,
		`{"preScript":"value"}`:                           true,
		`{"description":"value"}`:                         false,
		`{"metadata":{"ssh-keys":"value"}}`:               true,
		`{"adminPassword":"value"}`:                       true,
		`{"startupScript":"value"}`:                       true,
		`{"args":["--token=value"]}`:                      true,
		`{"blob":"` + strings.Repeat("value", 100) + `"}`: true,
	} {
		to := patched(t, web(1), `{"extensions":{"mock":`+settings+`}}`)
		changes := provider.Diff(web(1), to)
		require.Len(t, changes, 1, settings)
		shown, err := json.Marshal(changes)
		require.NoError(t, err)
		assert.Equal(t, hidden, !strings.Contains(string(shown), "value"), settings)
	}
}

func TestMemberChangesInWords(t *testing.T) {
	for want, changes := range map[string]provider.MemberChanges{
		"":                                       {},
		"creates 2 members":                      {Of: 1, Creates: 2},
		"replaces 3 of 3 members, one at a time": {Of: 3, Replaces: 3, AtOnce: 1},
		"replaces 3 of 3 members, all at once":   {Of: 3, Replaces: 3, AtOnce: 5},
		"deletes 2 of 3 members: web-a, web-b":   {Of: 3, Deletes: 2, Deleted: []string{"web-a", "web-b"}},
		"creates 1 member; replaces 4 of 4 members, 2 at a time": {Of: 4, Creates: 1, Replaces: 4, AtOnce: 2},
	} {
		assert.Equal(t, want, changes.String())
	}
}

func TestAFallbackKeepsToOneArchitecture(t *testing.T) {
	bubble(t, "arm64 after amd64", func(t *testing.T) {
		cloud := mock.New(mock.Config{MachineTypes: []provider.MachineType{
			{Name: "small", Architecture: "amd64"}, {Name: "arm", Architecture: "arm64"},
		}})
		_, err := connect(t, cloud).NodeGroups.Ensure(t.Context(), patched(t, web(1), `{"fallback":{"alternatives":[{"machineType":"arm"}]}}`))
		assertRefused(t, err, provider.ErrInvalid, "fallback.alternatives[0].machineType")
		assert.Empty(t, cloud.Writes())
	})
}
