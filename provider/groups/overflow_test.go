package groups_test

import (
	"math"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// unlimited is a provider that declares no greatest size.
type unlimited struct{ *mock.Cloud }

func (u unlimited) Capabilities() provider.Capabilities {
	c := u.Cloud.Capabilities()
	c.MaxGroupSize = 0
	return c
}

func TestHugeNumbersDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := provider.NewClient(unlimited{mock.New(mock.Config{})}, provider.Options{Owner: "test"})
		require.NoError(t, err)
		spec := web(2)
		spec.Zones = []string{"az1", "az2"}
		spec.Rollout.MaxSurge = new(math.MaxInt)
		group, err := client.NodeGroups.Ensure(t.Context(), spec)
		require.NoError(t, err)
		assert.Len(t, group.Status.Members, 2)

		_, err = client.NodeGroups.Resize(t.Context(), spec.Name, provider.Resize{Zone: "az1", Size: math.MaxInt})
		assert.ErrorIs(t, err, provider.ErrInvalid)
	})
}
