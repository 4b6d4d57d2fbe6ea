package aws

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

func TestNamesNeverChange(t *testing.T) {
	key := balancerKey{"cluster-a", "default.web_public"}
	assert.Equal(t, "m-34ab3e1c-cb884c7fcd-default-we", key.awsName())
	assert.Equal(t, "m-34ab3e1c-cb884c7fcd-d4502f2bd4", key.poolName("vpc-1", poolSpec{protocol: "TCP", port: 80, backendPort: 8080}))
	assert.Regexp(t, backendsGroupPattern, key.prefix()+backendsGroup)
}

func storedTags(t *testing.T, file string) (stored tags) {
	require.NoError(t, json.Unmarshal(must(os.ReadFile("testdata/"+file))(t), &stored))
	return stored
}

func TestStoredTagsOpen(t *testing.T) {
	instance := storedTags(t, "instance-tags.json")
	assert.Equal(t, map[string]string{"tier": "web"}, instance.specLabels())
	assert.Equal(t, map[string]string{"tier": "web", "added": "later"}, instance.labels())
	assert.Equal(t, []provider.Disk{{SizeGB: 20, Type: "gp3"}, {SizeGB: 500, Type: "st1", Keep: true}}, decodeDisks(instance[tagDisks]))
	assert.Subset(t, instance, tags{tagImage: "node", tagPublicIP: "true", tagUserData: "true"})

	balancer := storedTags(t, "loadbalancer-tags.json")
	assert.Equal(t, balancerKey{"cluster-a", "front"}, balancerOf(balancer))
	got, ok := decodeNotes(balancer)
	require.True(t, ok)
	assert.Equal(t, notes{
		Description: "the front", OpenFirewall: true, WarmUp: provider.Duration(15 * time.Second), Drain: provider.Duration(20 * time.Second),
		Backends: &provider.Backends{NodeGroups: []string{"web"}, Instances: []string{"solo"}},
	}, got)
}

func TestStoredRecordsOpenBesideBadOnes(t *testing.T) {
	store := storeOn(t, configFor(awstest.New(awstest.Config{})))
	for key, content := range map[string][]byte{
		"muster/a/damaged.json": []byte(`{"layout":1,"id`),
		"muster/a/newer.json":   []byte(`{"layout":2,"id":"N","data":{}}`),
		"muster/a/web.json":     must(os.ReadFile("testdata/record-1.json"))(t),
		"muster/a/notes.txt":    []byte("not a record"),
	} {
		must(store.s3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &store.bucket, Key: &key, Body: bytes.NewReader(content)}))(t)
	}
	records, err := store.List(t.Context(), groups.Query{Owner: "a"})
	require.Error(t, err)
	require.Len(t, records, 3)
	assert.ErrorIs(t, records[0].Err, provider.ErrFailed)
	assert.ErrorIs(t, records[1].Err, provider.ErrUnsupported)
	assert.Equal(t, []string{"RECORD", `{"format":1}`, "#cloud-config"},
		[]string{records[2].ID, string(records[2].Data), strings.TrimSpace(string(records[2].UserData))})

	require.NoError(t, store.Delete(t.Context(), records[0]))
	assert.Empty(t, must(store.List(t.Context(), groups.Query{Owner: "a", Name: "damaged"}))(t))
}
