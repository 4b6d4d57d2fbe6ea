package secretstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/ironcore/ironcoretest"
	"github.com/muster/muster/kube/secretstore"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// bench is a store, and another way to its Secrets.
type bench struct {
	*testing.T
	store   *secretstore.Store
	secrets corev1client.SecretInterface
}

func newBench(t *testing.T, config *rest.Config, namespace string) bench {
	store, err := secretstore.New(secretstore.Config{RESTConfig: config, Namespace: namespace})
	require.NoError(t, err)
	return bench{t, store, corev1client.NewForConfigOrDie(config).Secrets(namespace)}
}

func (b bench) put(r groups.Record) groups.Record {
	b.Helper()
	stored, err := b.store.Put(b.Context(), r)
	require.NoError(b, err)
	return stored
}

func (b bench) list(owner, name string) []groups.Record {
	b.Helper()
	records, err := b.store.List(b.Context(), groups.Query{Owner: owner, Name: name})
	require.NoError(b, err)
	return records
}

func (b bench) refuses(code provider.Code, r groups.Record) {
	b.Helper()
	_, err := b.store.Put(b.Context(), r)
	assert.ErrorIs(b, err, code)
}

func (b bench) create(secret *corev1.Secret) {
	b.Helper()
	_, err := b.secrets.Create(b.Context(), secret, metav1.CreateOptions{})
	require.NoError(b, err)
}

func (b bench) fixture(name string) *corev1.Secret {
	data, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(b, err)
	var secret corev1.Secret
	require.NoError(b, yaml.UnmarshalStrict(data, &secret))
	return &secret
}

func record(owner, name string) groups.Record {
	return groups.Record{Owner: owner, Name: name, Data: []byte(`{"format":1}`), UserData: []byte("#cloud-config\n")}
}

func largeData() []byte { return []byte(`"` + strings.Repeat("a", 40_000) + `"`) }

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

// cases hold on the in-process server and on a real one.
func cases() map[string]func(bench) {
	return map[string]func(bench){
		"a record comes back as stored": func(b bench) {
			assert.Empty(b, b.list("a", "web"))
			stored := b.put(record("a", "web"))
			assert.NotEmpty(b, stored.ID)
			assert.NotZero(b, stored.CreatedAt)
			assert.Equal(b, []groups.Record{stored}, b.list("a", "web"))
			assert.Equal(b, []groups.Record{stored}, b.list("a", ""))
		},
		"owners and names are kept apart": func(b bench) {
			for _, r := range [][2]string{{"a", "b-c"}, {"a-b", "c"}, {"a", "c"}, {"a", "Any text, even ../this"}} {
				stored := b.put(record(r[0], r[1]))
				assert.Equal(b, []groups.Record{stored}, b.list(r[0], r[1]))
			}
			assert.Len(b, b.list("a", ""), 3)
			assert.Len(b, b.list("", "c"), 2)
			assert.Len(b, b.list("", ""), 4)
			b.refuses(provider.ErrInvalid, record("a.b", "c"))
		},
		"a taken name and a stale revision conflict": func(b bench) {
			first := b.put(record("a", "web"))
			b.refuses(provider.ErrConflict, record("a", "web"))
			second := b.put(first)
			assert.NotEqual(b, first.Revision, second.Revision, "though the data is the same")
			assert.NotEqual(b, second.Revision, b.put(second).Revision)
			b.refuses(provider.ErrConflict, first)
			first.Revision = ""
			b.refuses(provider.ErrConflict, first)
		},
		"of simultaneous writers one wins": func(b bench) {
			stored := b.put(record("a", "web"))
			var (
				writers sync.WaitGroup
				wins    atomic.Int32
			)
			for range 8 {
				writers.Go(func() {
					if _, err := b.store.Put(b.Context(), stored); err == nil {
						wins.Add(1)
					} else {
						assert.ErrorIs(b, err, provider.ErrConflict)
					}
				})
			}
			writers.Wait()
			assert.EqualValues(b, 1, wins.Load())
		},
		"a deleted record cannot touch its successor": func(b bench) {
			old := b.put(record("a", "web"))
			require.NoError(b, b.store.Delete(b.Context(), old))
			assert.NoError(b, b.store.Delete(b.Context(), old))
			b.refuses(provider.ErrConflict, old)
			successor := b.put(record("a", "web"))
			b.refuses(provider.ErrConflict, old)
			assert.NoError(b, b.store.Delete(b.Context(), old))
			assert.Equal(b, []groups.Record{successor}, b.list("a", "web"))
		},
		"a record grows past a Secret's size and shrinks again": func(b bench) {
			r := b.put(record("a", "web"))
			r.Data, r.UserData = bytes.Repeat([]byte(`{"name":"web-abcde"},`), 60_000), noise(512<<10)
			r = b.put(r)
			assert.Equal(b, []groups.Record{r}, b.list("a", "web"))
			r.Data, r.UserData = []byte("{}"), nil
			r = b.put(r)
			assert.Equal(b, []groups.Record{r}, b.list("a", "web"))

			tooLarge := r
			tooLarge.UserData = noise(1 << 20)
			b.refuses(provider.ErrInvalid, tooLarge)
			assert.Equal(b, []groups.Record{r}, b.list("a", "web"))
		},
		"a list has several pages": func(b bench) {
			for i := range 45 {
				b.put(record("a", fmt.Sprint("group-", i)))
			}
			assert.Len(b, b.list("a", ""), 45)
		},
		"other people's labels stay": func(b bench) {
			b.put(record("a", "web"))
			const name = "muster-group.a.web"
			_, err := b.secrets.Patch(b.Context(), name, types.MergePatchType, []byte(`{"metadata":{"labels":{"backup":"daily"}}}`), metav1.PatchOptions{})
			require.NoError(b, err)
			b.put(b.list("a", "web")[0])
			secret, err := b.secrets.Get(b.Context(), name, metav1.GetOptions{})
			require.NoError(b, err)
			assert.Equal(b, map[string]string{"backup": "daily", "muster-owner": "a"}, secret.Labels)
		},
		"other Secrets are no records": func(b bench) {
			backup, stranger := b.fixture("plain"), b.fixture("plain")
			backup.Name, stranger.Type = "backup", corev1.SecretTypeOpaque
			b.create(backup)
			b.create(stranger)
			assert.Empty(b, b.list("cluster-a", ""))
			_, err := b.store.List(b.Context(), groups.Query{Owner: "cluster-a", Name: "web"})
			assert.ErrorIs(b, err, provider.ErrNotOwned)
		},
		"an unreadable record is an error and not an absence": func(b bench) {
			for key, code := range map[string]provider.Code{"record.v2": provider.ErrUnsupported, "record.json.gz": provider.ErrFailed} {
				secret := b.fixture("plain")
				secret.Data = map[string][]byte{key: []byte("?")}
				b.create(secret)
				for _, name := range []string{"web", ""} {
					_, err := b.store.List(b.Context(), groups.Query{Owner: "cluster-a", Name: name})
					assert.ErrorIs(b, err, code)
				}
				require.NoError(b, b.secrets.Delete(b.Context(), secret.Name, metav1.DeleteOptions{}))
			}
		},
		"the stored layouts are read": func(b bench) {
			b.create(b.fixture("plain"))
			b.create(b.fixture("compressed"))
			plain, compressed := b.list("cluster-a", "web")[0], b.list("cluster-a", "Large Group")[0]
			assert.Equal(b, `{"format":1}`, string(plain.Data))
			assert.Equal(b, "#cloud-config\n", string(plain.UserData))
			assert.Equal(b, largeData(), compressed.Data)
			assert.Len(b, b.list("cluster-a", ""), 2)
		},
		"the stored layout is written": func(b bench) {
			b.put(record("cluster-a", "web"))
			want := b.fixture("plain")
			got, err := b.secrets.Get(b.Context(), want.Name, metav1.GetOptions{})
			require.NoError(b, err)
			assert.Equal(b, []any{want.Type, want.Labels, want.Annotations, want.Data}, []any{got.Type, got.Labels, got.Annotations, got.Data})
		},
	}
}

func TestStore(t *testing.T) {
	for name, test := range cases() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(newBench(t, ironcoretest.New(ironcoretest.Config{}).RESTConfig(), ironcoretest.Namespace))
			})
		})
	}
}

func TestStoreContract(t *testing.T) {
	providertest.RunStore(t, func(t *testing.T) groups.Store {
		return newBench(t, ironcoretest.New(ironcoretest.Config{}).RESTConfig(), ironcoretest.Namespace).store
	})
}

func Example() {
	// In a Pod, or with a kubeconfig, the zero Config will do.
	cluster := ironcoretest.New(ironcoretest.Config{}).RESTConfig()
	store, err := secretstore.New(secretstore.Config{RESTConfig: cluster, Namespace: "default"})
	if err != nil {
		log.Fatal(err)
	}

	// A provider that is given the store does this for each node group.
	ctx := context.Background()
	stale, err := store.Put(ctx, groups.Record{Owner: "cluster-a", Name: "web", Data: []byte("{}")})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		_, err = store.Put(ctx, stale)
		fmt.Println(err == nil)
	}
	// Output:
	// true
	// false
}
