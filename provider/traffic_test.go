package provider_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// traffic is a group of two behind a load balancer, and a log of when each machine was where.
type traffic struct {
	*mock.Cloud
	t       *testing.T
	options provider.Options
	// started, joined, left and deleted hold when the watcher first saw that of each machine.
	started, joined, left, deleted map[string]time.Time
	// fewest is the least number of backends that it saw.
	fewest int
}

func newTraffic(t *testing.T, patch string) *traffic {
	w := &traffic{Cloud: mock.New(mock.Config{}), t: t, options: provider.Options{Owner: "test"}, fewest: 2}
	client := w.process()
	must(client.NodeGroups.Ensure(t.Context(), web(2)))(t)
	spec := patched(t, provider.LoadBalancerSpec{
		Name: "front", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
	}, patch)
	must(client.LoadBalancers.Ensure(t.Context(), spec))(t)
	return w
}

func (w *traffic) process() *provider.Client {
	return must(provider.NewClient(w.Cloud, w.options))(w.t)
}

func (w *traffic) backends() (names []string) {
	view := must(w.LoadBalancers().Read(w.t.Context(), provider.ReadRequest{Owner: "test", Name: "front"}))(w.t)
	for _, b := range view.Observed().Status.Listeners[0].Backends {
		names = append(names, b.Name)
	}
	return names
}

// watch runs f, and reads the cloud every 100 ms meanwhile.
func (w *traffic) watch(f func()) {
	w.started, w.joined, w.left, w.deleted = map[string]time.Time{}, map[string]time.Time{}, map[string]time.Time{}, map[string]time.Time{}
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	for {
		w.note()
		select {
		case <-done:
			w.note()
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (w *traffic) note() {
	first := func(log map[string]time.Time, name string, now bool) {
		if now && log[name].IsZero() {
			log[name] = time.Now()
		}
	}
	backends := w.backends()
	w.fewest = min(w.fewest, len(backends))
	for _, in := range must(w.Instances().List(w.t.Context(), provider.ListRequest{Owner: "test"}))(w.t) {
		name := in.Spec.Name
		w.started[name] = in.Status.StartedAt
		first(w.joined, name, slices.Contains(backends, name))
		first(w.left, name, !slices.Contains(backends, name) && !w.joined[name].IsZero())
		first(w.deleted, name, in.Status.State == provider.StateDeleting)
	}
}

func rolled() provider.NodeGroupSpec {
	spec := web(2)
	spec.Template.MachineType = "medium"
	return spec
}

// callers are the ways in which a program can see an Ensure through.
var callers = map[string]func(*traffic, provider.NodeGroupSpec) error{
	"blocking": func(w *traffic, spec provider.NodeGroupSpec) error {
		_, err := w.process().NodeGroups.Ensure(w.t.Context(), spec)
		return err
	},
	"NoWait": func(w *traffic, spec provider.NodeGroupSpec) error {
		client := w.process()
		return mock.Settle(func() error {
			_, err := client.NodeGroups.Ensure(w.t.Context(), spec, provider.NoWait())
			return err
		})
	},
	"killed every 70 s": func(w *traffic, spec provider.NodeGroupSpec) (err error) {
		for range 20 {
			ctx, cancel := context.WithTimeout(w.t.Context(), 70*time.Second)
			_, err = w.process().NodeGroups.Ensure(ctx, spec)
			cancel()
			if err == nil {
				break
			}
		}
		return err
	},
}

func TestARollWarmsUpAndDrains(t *testing.T) {
	const warmUp, drain, precision = 45 * time.Second, 40 * time.Second, 100 * time.Millisecond
	for name, ensure := range callers {
		bubble(t, name, func(t *testing.T) {
			w := newTraffic(t, `{"warmUp":"45s","drain":"40s"}`)
			old := w.backends()
			require.Len(t, old, 2)
			w.watch(func() { assert.NoError(t, ensure(w, rolled())) })

			assert.Equal(t, 2, w.fewest)
			for _, name := range old {
				require.Contains(t, w.deleted, name)
				assert.GreaterOrEqual(t, w.deleted[name].Sub(w.left[name]), drain-precision)
			}
			for _, name := range w.backends() {
				assert.NotContains(t, old, name)
				assert.GreaterOrEqual(t, w.joined[name].Sub(w.started[name]), warmUp)
			}
		})
	}
}

func TestARollHeedsHealth(t *testing.T) {
	for name, oldHealth := range map[string]provider.Health{"old members serve": provider.Healthy, "the roll may be the cure": provider.Unhealthy} {
		bubble(t, name, func(t *testing.T) {
			w := newTraffic(t, `{"listeners":[{"port":80,"healthCheck":{}}]}`)
			old := w.backends()
			for _, name := range old {
				require.NoError(t, w.SetHealth(name, oldHealth))
			}
			w.options.Ready = func(_ context.Context, _ string, m provider.Member) error {
				if m.Replacing {
					return nil
				}
				return w.SetHealth(m.Name, provider.Unhealthy)
			}
			_, err := w.process().NodeGroups.Ensure(t.Context(), rolled())
			if oldHealth == provider.Unhealthy {
				assert.NoError(t, err)
				return
			}
			assert.ErrorIs(t, err, provider.ErrFailed)
			assert.ErrorContains(t, err, "reports unhealthy")
			assert.Subset(t, w.backends(), old)

			w.options.Ready = nil
			must(w.process().NodeGroups.Ensure(t.Context(), web(2)))(t)
			assert.ElementsMatch(t, old, w.backends())
		})
	}
}

func TestALoneInstanceIsBootstrappedOnce(t *testing.T) {
	bubble(t, "with user data of its own", func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		join := func(_ context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
			return r.Template.UserData + provider.UserData(" token of "+r.Name), nil
		}
		client := must(provider.NewClient(cloud, provider.Options{Owner: "test", Bootstrap: map[string]provider.Bootstrap{"join": join}}))(t)
		spec := patched(t, solo("small"), `{"bootstrap":"join","template":{"userData":"base"}}`)
		must(client.Instances.Ensure(t.Context(), spec))(t)
		assert.Equal(t, "base token of "+spec.Name, string(must(cloud.UserData(spec.Name))(t)))

		cloud.ResetRequests()
		must(client.Instances.Ensure(t.Context(), spec))(t)
		assert.Empty(t, cloud.Writes())
	})
}
