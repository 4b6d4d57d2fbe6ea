package groups

import (
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name + ".json")
	require.NoError(t, err)
	return data
}

func TestEveryFormatOpensWhole(t *testing.T) {
	var records []reflect.Value
	for _, name := range []string{"record-v1", "record-v1-bookkeeping", "record-v2"} {
		stored := Record{Name: "web", Data: fixture(t, name), UserData: []byte("#cloud-config\n")}
		r, err := decode(stored)
		require.NoError(t, err)
		assert.Equal(t, provider.UserData("#cloud-config\n"), r.Spec.Template.UserData)
		again, err := r.encode(Record{})
		require.NoError(t, err)
		assert.JSONEq(t, string(stored.Data), string(again.Data))
		assert.Equal(t, stored.UserData, again.UserData)
		records = append(records, reflect.ValueOf(r))
	}

	// A field that the fixtures lack is one that an older release would drop.
	var check func(path string, values ...reflect.Value)
	check = func(path string, values ...reflect.Value) {
		var set []reflect.Value
		for _, v := range values {
			if v = reflect.Indirect(v); v.Kind() == reflect.Slice {
				for _, element := range v.Seq2() {
					set = append(set, element)
				}
			} else if v.IsValid() && !v.IsZero() {
				set = append(set, v)
			}
		}
		if path == ".Spec.Size" || !assert.NotEmpty(t, set, "%s is new: raise the format and add a fixture", path) || set[0].Kind() != reflect.Struct {
			return
		}
		for field := range set[0].Type().Fields() {
			var inner []reflect.Value
			for _, v := range set {
				inner = append(inner, v.FieldByIndex(field.Index))
			}
			if field.IsExported() {
				check(path+"."+field.Name, inner...)
			}
		}
	}
	check("", records...)
}

func TestRecordsThatAreRefused(t *testing.T) {
	for data, want := range map[string]provider.Code{
		`{"format":3,"sizes":"of another shape"}`: provider.ErrUnsupported,
		``:                             provider.ErrFailed,
		`{"sizes":{"":1}}`:             provider.ErrFailed,
		`{"format":1}`:                 provider.ErrFailed,
		`{"format":1,"sizes":[]}`:      provider.ErrFailed,
		`{"format":1,"sizes":{"":-1}}`: provider.ErrFailed,
		`{"format":1,"sizes":{"":1},"members":[{"name":"a"},{"name":"a"}]}`: provider.ErrFailed,
		`{"format":1,"sizes":{"":1},"members":[{"name":"a","failure":1}]}`:  provider.ErrFailed,
	} {
		_, err := decode(Record{ID: "r-1", Name: "web", Data: []byte(data)})
		assert.ErrorIs(t, err, want, data)
		assert.ErrorContains(t, err, "r-1")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fixture(f, "record-v1"))
	f.Add(fixture(f, "record-v1-bookkeeping"))
	f.Add(fixture(f, "record-v2"))
	f.Add([]byte(`{"format":1,"sizes":{"":1},"members":[{"name":"a","zone":"gone","failure":1}],"failures":[{}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(Record{Name: "web", Data: data})
		if err != nil {
			return
		}
		stored, err := r.encode(Record{Name: "web"})
		if err != nil {
			return // Go reads some times that it will not write.
		}
		v := &view{driver: New(Config{}).(*driver), groupKey: groupKey{name: "web"}, purpose: toList}
		require.NoError(t, v.setRecords([]Record{stored}, nil))
		for i := range v.record.Members {
			v.record.Members[i].ProviderID = ""
		}
		require.NoError(t, v.observe(t.Context(), nil))
		assert.Equal(t, r.Sizes.Total(), v.observed.Status.TargetSize)
	})
}
