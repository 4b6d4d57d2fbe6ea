package provider_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// besideAHog runs f while another group of the same client has 200 creates to make, each of which takes so long.
func besideAHog(t *testing.T, createTakes time.Duration, f func(*testing.T, *provider.Client)) {
	slowCreates := func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
		if r.Method == string(mock.CreateInstance) && strings.HasPrefix(r.Target, "hog") {
			if err := retry.Sleep(ctx, createTakes); err != nil {
				return err
			}
		}
		return do(ctx)
	}
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, mock.New(mock.Config{Intercept: slowCreates}))
		var hog sync.WaitGroup
		defer hog.Wait()
		hog.Go(func() {
			spec := web(200)
			spec.Name = "hog"
			_, err := client.NodeGroups.Ensure(t.Context(), spec)
			assert.NoError(t, err)
		})
		time.Sleep(time.Second)
		f(t, client)
	})
}

func TestOneGroupDoesNotTakeEveryWriteToken(t *testing.T) {
	const round = 20 * time.Second
	besideAHog(t, round, func(t *testing.T, client *provider.Client) {
		start := time.Now()
		must(client.NodeGroups.Ensure(t.Context(), web(3)))(t)
		assert.Less(t, time.Since(start), 5*round, "the other group needs twenty rounds")
	})
}

func TestNoWaitDoesNotWaitForAWriteToken(t *testing.T) {
	besideAHog(t, 20*time.Second, func(t *testing.T, client *provider.Client) {
		start := time.Now()
		_, err := client.NodeGroups.Ensure(t.Context(), web(3), provider.NoWait())
		assert.ErrorIs(t, err, provider.ErrInProgress)
		assert.ErrorContains(t, err, "the writes of other calls")
		assert.Zero(t, time.Since(start))
	})
}

func TestAPanicReachesTheCaller(t *testing.T) {
	type boom struct{}
	for name, install := range map[string]func(o *provider.Options, maybePanic func()){
		"Ready": func(o *provider.Options, maybePanic func()) {
			o.Ready = func(context.Context, string, provider.Member) error {
				maybePanic()
				return nil
			}
		},
		"BeforeRemove": func(o *provider.Options, maybePanic func()) {
			o.BeforeRemove = func(context.Context, string, provider.Member) error {
				maybePanic()
				return nil
			}
		},
		"OnEvent, for a create": func(o *provider.Options, maybePanic func()) {
			o.OnEvent = func(e provider.Event) {
				if strings.HasPrefix(e.Message, "create instance") {
					maybePanic()
				}
			}
		},
		"OnEvent, for a load balancer": func(o *provider.Options, maybePanic func()) {
			o.OnEvent = func(e provider.Event) {
				if strings.HasPrefix(e.Message, "update load balancer") {
					maybePanic()
				}
			}
		},
	} {
		bubble(t, name, func(t *testing.T) {
			armed := false
			cloud, client, _ := served(t, func(o *provider.Options) {
				install(o, func() {
					if armed {
						panic(boom{})
					}
				})
			})
			spec := web(2)
			spec.Template.MachineType = "medium"
			spec.Rollout.MaxSurge = new(2)
			armed = true
			assert.PanicsWithValue(t, boom{}, func() { _, _ = client.NodeGroups.Ensure(t.Context(), spec) })
			assert.Zero(t, countOf(cloud, mock.DeleteInstance))

			armed = false
			group := must(client.NodeGroups.Ensure(t.Context(), spec))(t)
			assert.Equal(t, provider.StateRunning, group.Status.State, "no lock or token was left held")
			assert.Equal(t, 2, countOf(cloud, mock.CreateInstance))
		})
	}
}

func TestANilErrorFromAHookMeansYes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		yes := func(context.Context, string, provider.Member) error { return provider.AsError(nil) }
		cloud, client, _ := served(t, func(o *provider.Options) {
			o.Ready = yes
			o.BeforeRemove = yes
		})
		spec := web(2)
		spec.Template.MachineType = "medium"
		must(client.NodeGroups.Ensure(t.Context(), spec))(t)
		assert.Equal(t, 2, countOf(cloud, mock.DeleteInstance))
	})
}

func TestErrorsDoNotQuoteLongTextWhole(t *testing.T) {
	long := strings.Repeat("é", 100_000)
	for name, call := range map[string]func(context.Context, *mock.Cloud, *provider.Client) error{
		"a name": func(ctx context.Context, _ *mock.Cloud, c *provider.Client) error {
			return c.NodeGroups.Delete(ctx, long)
		},
		"a label's key": func(_ context.Context, _ *mock.Cloud, c *provider.Client) error {
			spec := web(1)
			spec.Template.Labels = map[string]string{long: "x"}
			return c.NodeGroups.Validate(spec)
		},
		"a member": func(ctx context.Context, _ *mock.Cloud, c *provider.Client) error {
			_, err := c.NodeGroups.RemoveMembers(ctx, "web", []string{long})
			return err
		},
		"the cloud's message": func(ctx context.Context, cloud *mock.Cloud, c *provider.Client) error {
			cloud.Inject(mock.Fault{Err: provider.Errorf(provider.ErrPermissionDenied, "%s", long)})
			return c.NodeGroups.Delete(ctx, "web")
		},
	} {
		bubble(t, name, func(t *testing.T) {
			cloud, client, _ := served(t)
			err := call(t.Context(), cloud, client)
			require.Error(t, err)
			assert.Less(t, len(err.Error()), 16<<10)
			assert.Empty(t, cloud.Writes())
		})
	}
}

func TestABodyThatCanBeReadOnce(t *testing.T) {
	for _, tt := range []struct {
		name   string
		isRead bool
		sent   []string
		status int
	}{
		{"is sent again for a read", true, []string{"query", "query"}, http.StatusOK},
		{"but not for a write", false, []string{"query"}, http.StatusServiceUnavailable},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			var sent []string
			failOnce := func(r *http.Request) (*http.Response, error) {
				sent = append(sent, string(must(io.ReadAll(r.Body))(t)))
				if len(sent) == 1 {
					return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
				}
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			}
			transport := &provider.Transport{Base: roundTripper(failOnce), IsRead: func(*http.Request) bool { return tt.isRead }}
			client := connect(t, inCall{mock.New(mock.Config{}), func(ctx context.Context) {
				body := io.NopCloser(strings.NewReader("query"))
				req := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://cloud.test/", body))(t)
				require.Nil(t, req.GetBody)
				resp, err := transport.RoundTrip(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				assert.Equal(t, tt.status, resp.StatusCode)
			}})
			must(client.Zones(t.Context()))(t)
			assert.Equal(t, tt.sent, sent)
		})
	}
}

func TestNoWaitGetsItsShareOfWriteTokens(t *testing.T) {
	const round = 20 * time.Second
	besideAHog(t, round, func(t *testing.T, client *provider.Client) {
		start := time.Now()
		assert.NoError(t, reconcile(t, func(opts ...provider.CallOption) error {
			_, err := client.NodeGroups.Ensure(t.Context(), web(3), opts...)
			return err
		}))
		assert.Less(t, time.Since(start), 5*round, "the other group needs twenty rounds")
	})
}
