package openstack

import (
	"context"
	"net/url"
	"time"

	"github.com/muster/muster/provider"
)

// changesOverlap is how far a list of changes reaches back before the latest one seen.
// Nova's times are in whole seconds, and come from the clocks of several hosts.
const changesOverlap = 2 * time.Second

// ListChanges implements [provider.ChangeLister]. The cursor is the latest time of update, by Nova's own clock.
func (d *instanceDriver) ListChanges(ctx context.Context, req provider.ChangesRequest) (provider.InstanceChanges, error) {
	wanted, filter := selecting(provider.ListRequest{Owner: req.Owner, NodeGroup: req.NodeGroup})
	latest, err := time.Parse(time.RFC3339, req.Cursor)
	if err == nil {
		// A deleted server has no tags, so it can be selected only by its name.
		filter = url.Values{
			"name":          {"^" + regexSpecial.ReplaceAllString(req.NodeGroup, ".+") + "-"},
			"changes-since": {latest.Add(-changesOverlap).Format(time.RFC3339)},
		}
	}

	var changes provider.InstanceChanges
	selected := func(s *server) bool { return s.Tags.hasAll(wanted) }
	err = eachPage(ctx, d.nova, "servers/detail", "servers", filter, func(page []server) (err error) {
		for i := range page {
			s := &page[i]
			if s.Updated.After(latest) {
				latest = s.Updated.Time
			}
			if s.gone() || !selected(s) {
				changes.Gone = append(changes.Gone, d.providerID(s.ID))
			}
		}
		changes.Changed, err = d.observeAll(ctx, changes.Changed, page, selected)
		return err
	})
	if !latest.IsZero() {
		changes.Cursor = latest.UTC().Format(time.RFC3339)
	}
	return changes, err
}
