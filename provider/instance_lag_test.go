package provider_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestANewSpecMakesNoTwinOfACreateInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{ReadLag: 30 * time.Second})
		cloud.Inject(mock.Fault{Op: mock.CreateInstance, After: true, Times: 1})
		client := connect(t, cloud)
		spec := solo("small")
		_, err := client.Instances.Ensure(t.Context(), spec, provider.NoWait())
		require.ErrorIs(t, err, provider.ErrUnavailable)
		spec.Template.Labels = map[string]string{"tier": "db"}
		_, _ = client.Instances.Ensure(t.Context(), spec, provider.NoWait())
		assert.Len(t, cloud.Inventory(), 1)
	})
}

func TestDeleteOfAYoungInstanceByID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{ReadLag: 30 * time.Second})
		client := connect(t, cloud)
		_, err := client.Instances.Ensure(t.Context(), solo("small"), provider.NoWait())
		require.ErrorIs(t, err, provider.ErrInProgress)
		require.NoError(t, client.Instances.Delete(t.Context(), "mock:///"+cloud.Inventory()[0].ID))
		time.Sleep(time.Minute)
		assert.Empty(t, cloud.Inventory())
	})
}

func TestCanonicalIDDoesNotQuoteLongTextWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, mock.New(mock.Config{}))
		_, err := client.Instances.CanonicalID(strings.Repeat("x", 100_000))
		assert.Less(t, len(err.Error()), 16<<10)
	})
}
