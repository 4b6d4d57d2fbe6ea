package mock

import (
	"context"
	"slices"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// recordStore keeps the records of node groups. Its writes are atomic.
type recordStore struct{ cloud *Cloud }

func (s recordStore) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	return send(ctx, s.cloud, ListRecords, q.Name, func() ([]groups.Record, error) {
		return slices.DeleteFunc(slices.Clone(s.cloud.records), func(r groups.Record) bool {
			return !matches(q.Owner, r.Owner) || !matches(q.Name, r.Name)
		}), nil
	})
}

func (s recordStore) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	c := s.cloud
	return send(ctx, c, PutRecord, r.Name, func() (groups.Record, error) {
		i := slices.IndexFunc(c.records, func(other groups.Record) bool { return other.Owner == r.Owner && other.Name == r.Name })
		stored := r
		switch {
		case i < 0 && r.ID == "":
			if err := c.checkQuota(provider.KindNodeGroup, len(c.records)); err != nil {
				return r, err
			}
			stored.ID = c.newID("record")
			stored.CreatedAt = time.Now()
			i = len(c.records)
			c.records = append(c.records, groups.Record{})
		case i < 0 || c.records[i].ID != r.ID || c.records[i].Revision != r.Revision:
			return r, provider.Errorf(provider.ErrConflict, "the record has changed")
		}
		stored.Revision = c.newID("revision")
		c.records[i] = stored
		return stored, nil
	})
}

func (s recordStore) Delete(ctx context.Context, r groups.Record) error {
	_, err := send(ctx, s.cloud, DeleteRecord, r.Name, func() (struct{}, error) {
		s.cloud.records = slices.DeleteFunc(s.cloud.records, func(other groups.Record) bool { return other.ID == r.ID })
		return struct{}{}, nil
	})
	return err
}
