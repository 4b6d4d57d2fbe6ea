package toy

import (
	"context"

	"github.com/muster/muster/provider/groups"
)

// store keeps each group's record in a blob, with a folder for each owner.
type store struct{ *Provider }

func record(b blob) groups.Record {
	return groups.Record{
		Owner: b.folder, Name: b.name, ID: b.id, Revision: b.revision, CreatedAt: b.created,
		Data: b.data, UserData: b.attachment,
	}
}

func (s store) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	var records []groups.Record
	err := s.send(ctx, "GET", "blobs", func(c *Cloud) error {
		records = nil // Send may repeat a read.
		for _, b := range c.blobs {
			owned := q.Owner == "" || b.folder == q.Owner
			named := q.Name == "" || b.name == q.Name
			if owned && named {
				records = append(records, record(b))
			}
		}
		return nil
	})
	return records, err
}

func (s store) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	var stored blob
	err := s.send(ctx, "PUT", "blobs/"+r.Name, func(c *Cloud) (err error) {
		stored, err = c.putBlob(blob{id: r.ID, revision: r.Revision, folder: r.Owner, name: r.Name, data: r.Data, attachment: r.UserData})
		return err
	})
	if err != nil {
		return groups.Record{}, err
	}
	return record(stored), nil
}

func (s store) Delete(ctx context.Context, r groups.Record) error {
	return s.send(ctx, "DELETE", "blobs/"+r.Name, func(c *Cloud) error {
		c.deleteBlob(r.ID)
		return nil
	})
}
