package aws

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

const (
	// A record is the object muster/OWNER/NAME.json.
	recordPrefix = "muster/"
	recordSuffix = ".json"
	recordLayout = 1
)

// recordStore keeps each record in an S3 object. A record's revision is the object's ETag.
type recordStore struct {
	s3     *s3.Client
	bucket string
}

// storedRecord is an object's content.
type storedRecord struct {
	Layout    int       `json:"layout"`
	ID        string    `json:"id"`
	CreatedAt time.Time `json:"createdAt"`
	// Nonce is new with each write, since objects of equal content have equal ETags.
	Nonce    string `json:"nonce"`
	Data     string `json:"data"`
	UserData []byte `json:"userData,omitempty"`
}

func recordKey(r groups.Record) *string {
	return new(recordPrefix + r.Owner + "/" + r.Name + recordSuffix)
}

// List implements [groups.Store].
func (s *recordStore) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	records, err := s.names(ctx, q)
	if err != nil {
		return nil, err
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i := range records {
		reads.Go(func() error { return s.read(ctx, &records[i]) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r groups.Record) bool { return r.ID == "" })
	for _, r := range records {
		err = cmp.Or(err, r.Err)
	}
	return records, err
}

// names returns the records that may match, with only their owners and names.
func (s *recordStore) names(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	if q.Owner != "" && q.Name != "" {
		return []groups.Record{{Owner: q.Owner, Name: q.Name}}, nil
	}
	prefix := recordPrefix
	if q.Owner != "" {
		prefix += q.Owner + "/"
	}
	pages := s3.NewListObjectsV2Paginator(s.s3, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &prefix})
	return collect(ctx, pages, func(page *s3.ListObjectsV2Output) (found []groups.Record) {
		for _, object := range page.Contents {
			owner, file, _ := strings.Cut(strings.TrimPrefix(sdk.ToString(object.Key), recordPrefix), "/")
			name, isJSON := strings.CutSuffix(file, recordSuffix)
			isRecord := isJSON && namePattern.MatchString(name)
			if isRecord && (q.Name == "" || q.Name == name) {
				found = append(found, groups.Record{Owner: owner, Name: name})
			}
		}
		return found
	})
}

// read fills in a record that has an owner and a name. It leaves the ID empty if there is no such record.
func (s *recordStore) read(ctx context.Context, r *groups.Record) error {
	out, err := s.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: recordKey(*r)})
	if err != nil {
		return unlessGone(err)
	}
	defer out.Body.Close()
	content, err := io.ReadAll(out.Body)
	if err != nil {
		return recode(err, provider.ErrUnavailable)
	}

	var stored storedRecord
	err = json.Unmarshal(content, &stored)
	r.Revision = sdk.ToString(out.ETag)
	r.ID = cmp.Or(stored.ID, r.Revision)
	r.CreatedAt = stored.CreatedAt
	switch {
	case stored.Layout > recordLayout:
		r.Err = provider.Errorf(provider.ErrUnsupported, "s3://%s/%s was written by a newer release", s.bucket, *recordKey(*r))
	case err != nil || stored.ID == "":
		r.Err = provider.Errorf(provider.ErrFailed, "s3://%s/%s is damaged", s.bucket, *recordKey(*r))
	default:
		r.Data = []byte(stored.Data)
		r.UserData = stored.UserData
	}
	return nil
}

// Put implements [groups.Store].
func (s *recordStore) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	input := &s3.PutObjectInput{Bucket: &s.bucket, Key: recordKey(r), ContentType: new("application/json")}
	if r.ID == "" {
		r.ID = rand.Text()
		r.CreatedAt = time.Now().UTC().Truncate(time.Second)
		input.IfNoneMatch = new("*")
	} else {
		input.IfMatch = new(r.Revision)
	}
	content, err := json.Marshal(storedRecord{
		Layout: recordLayout, ID: r.ID, CreatedAt: r.CreatedAt, Nonce: rand.Text(), Data: string(r.Data), UserData: r.UserData,
	})
	if err != nil {
		return groups.Record{}, err
	}
	input.Body = bytes.NewReader(content)
	out, err := s.s3.PutObject(ctx, input)
	if errors.Is(err, provider.ErrNotFound) {
		err = recode(err, provider.ErrConflict) // The record has been deleted.
	}
	if err != nil {
		return groups.Record{}, err
	}
	r.Revision = sdk.ToString(out.ETag)
	return r, nil
}

// Delete implements [groups.Store]. It is conditional, so that it cannot reach a successor of the same name.
func (s *recordStore) Delete(ctx context.Context, r groups.Record) error {
	err := s.deleteRevision(ctx, r)
	if !errors.Is(err, provider.ErrConflict) {
		return err
	}
	current := groups.Record{Owner: r.Owner, Name: r.Name}
	if err := s.read(ctx, &current); err != nil || current.ID != r.ID {
		return err
	}
	return s.deleteRevision(ctx, current)
}

func (s *recordStore) deleteRevision(ctx context.Context, r groups.Record) error {
	return unlessGone(errorOf(s.s3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: recordKey(r), IfMatch: &r.Revision})))
}
