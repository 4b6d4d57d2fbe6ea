package groups_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func joining(size int) provider.NodeGroupSpec {
	spec := web(size)
	spec.Bootstrap = "join"
	spec.Template.UserData = "#cloud-config"
	return spec
}

// offerBootstrap starts a process that has the function "join".
func (w *world) offerBootstrap(f provider.Bootstrap) {
	w.options.Bootstrap = map[string]provider.Bootstrap{"join": f}
	w.restart()
}

func joinToken(_ context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
	return r.Template.UserData + provider.UserData(" secret-of-"+r.NodeGroup+"/"+r.Name), nil
}

func TestEachMachineGetsItsOwnUserData(t *testing.T) {
	run(t, "which is not stored, and rolls nothing", func(t *testing.T, w *world) {
		w.offerBootstrap(joinToken)
		w.ensure(joining(2))
		require.Len(t, w.launches, 2)
		for _, s := range w.launches {
			assert.Equal(t, "#cloud-config secret-of-web/"+s.Name, string(s.Template.UserData))
		}
		assert.NotContains(t, string(w.store.records[0].Data), "secret")
		assert.Equal(t, "#cloud-config", string(w.store.records[0].UserData))

		plain := joining(2)
		plain.Bootstrap = ""
		w.ensure(plain)
		w.ensure(joining(2))
		assert.Len(t, w.launches, 2)
	})
}

func TestABootstrapFunctionFails(t *testing.T) {
	run(t, "for a while", func(t *testing.T, w *world) {
		start := time.Now()
		w.offerBootstrap(func(ctx context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
			if time.Since(start) < 5*time.Second {
				return "", provider.ErrUnavailable
			}
			return joinToken(ctx, r)
		})
		w.ensure(joining(2))
		assert.Len(t, w.launches, 2)
	})
	run(t, "for good", func(t *testing.T, w *world) {
		w.offerBootstrap(func(context.Context, provider.BootstrapRequest) (provider.UserData, error) {
			return "", errors.New("no such cluster")
		})
		_, err := w.groups.Ensure(t.Context(), joining(2))
		assert.ErrorContains(t, err, "no such cluster")
		assert.Empty(t, w.launches)
	})
}

func TestAClientThatLacksTheFunction(t *testing.T) {
	run(t, "cannot name it", func(t *testing.T, w *world) {
		_, err := w.groups.Ensure(t.Context(), joining(0))
		assert.ErrorIs(t, err, provider.ErrInvalid)
		assert.Empty(t, w.store.records)
	})
	run(t, "can shrink and resize, but creates nothing", func(t *testing.T, w *world) {
		w.offerBootstrap(joinToken)
		w.ensure(joining(3))
		w.options.Bootstrap = nil
		w.restart()
		w.ensure(joining(2))

		_, err := w.groups.Resize(t.Context(), "web", provider.Resize{Size: 4})
		assert.ErrorContains(t, err, `no function "join"`)
		assert.Len(t, w.machineNames(), 2)

		w.offerBootstrap(joinToken)
		spec := joining(0)
		spec.Size = nil
		start := time.Now()
		assert.Len(t, w.ensure(spec).Status.Members, 4)
		assert.Less(t, time.Since(start), 30*time.Second, "it has left no claim or back-off")
	})
	run(t, "deletes nothing for a roll", func(t *testing.T, w *world) {
		w.offerBootstrap(joinToken)
		spec := joining(2)
		spec.Rollout.MaxUnavailable = 2
		before := memberNames(w.ensure(spec))
		w.options.Bootstrap = nil
		w.restart()
		spec.Template.MachineType = "medium"
		_, err := w.groups.Ensure(t.Context(), spec)
		assert.ErrorContains(t, err, `no function "join"`)
		assert.ElementsMatch(t, before, w.machineNames())
	})
}
