package openstack

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// The layout of a record in an image's tags and properties. It is stored data, so it never changes.
const (
	tagRecord = "muster.record"

	propLayout    = "muster_layout"
	currentLayout = "1"
	// propData and propUserData are followed by a number from 0. Their values, joined, are gzip in base64.
	propData     = "muster_data_"
	propUserData = "muster_user_data_"
	// propRevision is followed by the revision modulo revisionKeys, and holds the revision. Each update
	// removes it, which Glance refuses once another has. The keys are used again because Glance keeps
	// the row of a removed property, and loads it with every read.
	propRevision = "muster_rev_"
	revisionKeys = 256

	maxPropertyBytes = 65535
	maxRecordBytes   = 16 << 20
)

// imageStore keeps each record in a hidden, private image that has no data.
type imageStore struct {
	*session
	compressors sync.Pool // of *gzip.Writer, which are large
}

// recordImage is an image's attributes and properties, which share one JSON object.
type recordImage map[string]json.RawMessage

func (i recordImage) identity() string { return i.text("id") }

func (i recordImage) text(key string) (value string) {
	_ = json.Unmarshal(i[key], &value) // Missing, null and empty are all the same here.
	return value
}

func (i recordImage) tags() (t tags) {
	_ = json.Unmarshal(i["tags"], &t)
	return t
}

// revision is what an update must know of the image that it replaces.
type revision struct {
	number                   int
	dataParts, userDataParts int
	// dataSum tells apart two writers who both made the same number. userDataSum lets an update leave user data alone.
	dataSum, userDataSum string
}

const revisionFormat = "%d %d %d %s %s"

func (r revision) String() string {
	return fmt.Sprintf(revisionFormat, r.number, r.dataParts, r.userDataParts, r.dataSum, r.userDataSum)
}

func (r revision) key() string { return propRevision + strconv.Itoa(r.number%revisionKeys) }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:8])
}

// List implements [groups.Store].
func (s *imageStore) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	wanted := tags{tagRecord}.with(tagOwner, q.Owner).with(tagGroup, q.Name)
	filter := url.Values{"os_hidden": {"true"}, "owner": {s.projectID}, "tag": wanted, "limit": {"200"}}
	images, err := list(ctx, s.glance, "images", "images", filter, func(i *recordImage) bool {
		// Another project can share an image with any tags.
		return i.text("owner") == s.projectID && i.tags().hasAll(wanted)
	})
	if err != nil {
		return nil, suggestAnotherStore(err)
	}
	records := make([]groups.Record, len(images))
	unused := map[string]int{}
	var unreadable error
	for i, image := range images {
		records[i], err = decodeRecord(image)
		records[i].Err = err
		unreadable = cmp.Or(unreadable, err)
		if image.text(revision{number: 1}.key()) == "1" {
			unused[records[i].ID] = 1
		}
	}
	// Times are in whole seconds, so twins often tie. The one that has been updated is the one in use.
	slices.SortFunc(records, func(a, b groups.Record) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), unused[a.ID]-unused[b.ID], strings.Compare(a.ID, b.ID))
	})
	return records, unreadable
}

func decodeRecord(image recordImage) (groups.Record, error) {
	t := image.tags()
	r := groups.Record{Owner: t.value(tagOwner), Name: t.value(tagGroup), ID: image.identity()}
	r.CreatedAt, _ = time.Parse(time.RFC3339, image.text("created_at"))
	if layout := image.text(propLayout); layout != currentLayout {
		return r, provider.Errorf(provider.ErrUnsupported, "the record of node group %q, in image %s, has layout %q, which this version cannot read", r.Name, r.ID, layout)
	}
	var (
		rev                  revision
		dataErr, userDataErr error
	)
	for key := range image {
		if strings.HasPrefix(key, propRevision) {
			n, _ := strconv.Atoi(image.text(key))
			rev.number = max(rev.number, n)
		}
	}
	r.Data, rev.dataParts, dataErr = unpack(image, propData)
	r.UserData, rev.userDataParts, userDataErr = unpack(image, propUserData)
	if err := cmp.Or(dataErr, userDataErr); err != nil || rev.dataParts == 0 || image[rev.key()] == nil {
		return r, &provider.Error{Code: provider.ErrFailed, Err: err, Message: fmt.Sprintf(
			"the record of node group %q is damaged: delete the image %s, and Ensure will take the members back in", r.Name, r.ID)}
	}
	rev.dataSum = digest(r.Data)
	rev.userDataSum = digest(r.UserData)
	r.Revision = rev.String()
	return r, nil
}

// unpack returns the data in the numbered properties with that prefix, and how many they are.
func unpack(image recordImage, prefix string) (data []byte, parts int, err error) {
	var text strings.Builder
	for ; image[prefix+strconv.Itoa(parts)] != nil; parts++ {
		text.WriteString(image.text(prefix + strconv.Itoa(parts)))
	}
	if parts == 0 {
		return nil, 0, nil
	}
	r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text.String())))
	if err != nil {
		return nil, parts, err
	}
	if data, err = io.ReadAll(io.LimitReader(r, maxRecordBytes+1)); len(data) > maxRecordBytes {
		err = errors.New("the record is too large")
	}
	return data, parts, err
}

// pack adds the data to the properties, and returns how many it took. Base64 also keeps
// out the four-byte characters that Glance refuses.
func (s *imageStore) pack(properties map[string]string, prefix string, data []byte) (parts int) {
	if len(data) == 0 {
		return 0
	}
	var packed bytes.Buffer
	w, ok := s.compressors.Get().(*gzip.Writer)
	if !ok {
		w = gzip.NewWriter(nil)
	}
	defer s.compressors.Put(w)
	w.Reset(&packed)
	_, _ = w.Write(data) // A buffer takes every write.
	_ = w.Close()
	for part := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, packed.Bytes()), maxPropertyBytes) {
		properties[prefix+strconv.Itoa(parts)] = string(part)
		parts++
	}
	return parts
}

// Put implements [groups.Store]. Glance refuses a stale writer, but two at the same moment can both succeed.
func (s *imageStore) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	if size := max(len(r.Data), len(r.UserData)); size > maxRecordBytes {
		return groups.Record{}, provider.Errorf(provider.ErrInvalid, "the group's record has %d bytes, and the limit is %d", size, maxRecordBytes)
	}
	var old revision
	if r.ID != "" {
		if _, err := fmt.Sscanf(r.Revision, revisionFormat, &old.number, &old.dataParts, &old.userDataParts, &old.dataSum, &old.userDataSum); err != nil {
			return groups.Record{}, provider.Errorf(provider.ErrConflict, "the revision is not one of this record")
		}
	}
	next := revision{number: old.number + 1, userDataParts: old.userDataParts, dataSum: digest(r.Data), userDataSum: digest(r.UserData)}
	properties := map[string]string{next.key(): strconv.Itoa(next.number)}
	next.dataParts = s.pack(properties, propData, r.Data)
	if next.userDataSum != old.userDataSum {
		next.userDataParts = s.pack(properties, propUserData, r.UserData)
	}

	method := http.MethodPatch
	target := route("images", r.ID)
	body := any(nil)
	if r.ID == "" {
		method = http.MethodPost
		target = "images"
		body = newRecordImage(r, properties)
	} else {
		body = recordPatch(old, next, properties)
	}
	stored, err := call[struct {
		identified
		CreatedAt timestamp `json:"created_at"`
	}](ctx, s.glance, method, target, body, "")
	switch {
	case errors.Is(err, provider.ErrNotFound), errors.Is(err, provider.ErrConflict):
		return groups.Record{}, provider.Errorf(provider.ErrConflict, "the group's record has changed since it was read")
	case err != nil:
		return groups.Record{}, suggestAnotherStore(err)
	case stored.ID == "":
		return groups.Record{}, provider.Errorf(provider.ErrUnavailable, "the reply is not one of the image service")
	}
	r.ID = stored.ID
	r.CreatedAt = stored.CreatedAt.Time
	r.Revision = next.String()
	return r, nil
}

// suggestAnotherStore tells the way out of a cloud's refusal to keep images for this project.
func suggestAnotherStore(err error) error {
	e := provider.AsError(err)
	if slices.Contains([]provider.Code{provider.ErrPermissionDenied, provider.ErrQuotaExceeded, provider.ErrUnsupported}, e.Code) {
		e.Message += "; node groups keep their records in Glance images, unless Config.Store names another place"
	}
	return e
}

func newRecordImage(r groups.Record, properties map[string]string) object {
	image := object{
		"name": "muster-" + r.Owner + "-" + r.Name, "visibility": "private", "os_hidden": true,
		"tags": tags{tagRecord}.with(tagOwner, r.Owner).with(tagGroup, r.Name), propLayout: currentLayout,
	}
	for key, value := range properties {
		image[key] = value
	}
	return image
}

func recordPatch(old, next revision, properties map[string]string) []object {
	patch := []object{{"op": "remove", "path": "/" + old.key()}}
	for i := next.dataParts; i < old.dataParts; i++ {
		patch = append(patch, object{"op": "remove", "path": "/" + propData + strconv.Itoa(i)})
	}
	for i := next.userDataParts; i < old.userDataParts; i++ {
		patch = append(patch, object{"op": "remove", "path": "/" + propUserData + strconv.Itoa(i)})
	}
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		patch = append(patch, object{"op": "add", "path": "/" + key, "value": properties[key]})
	}
	return patch
}

// Delete implements [groups.Store].
func (s *imageStore) Delete(ctx context.Context, r groups.Record) error {
	return s.glance.remove(ctx, route("images", r.ID))
}
