package openstack

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

func TestTheImageStoreKeepsTheContract(t *testing.T) {
	providertest.RunStore(t, func(t *testing.T) groups.Store {
		p, err := New(t.Context(), configFor(openstacktest.New(openstacktest.Config{}), openstacktest.Demo))
		require.NoError(t, err)
		return &imageStore{session: p.session}
	})
}
