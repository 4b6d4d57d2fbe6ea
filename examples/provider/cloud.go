package toy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// This file stands for a cloud and its SDK, and knows nothing of Muster.

var (
	errNoSuch = errors.New("no such object")
	errStale  = errors.New("the name is taken or the revision is stale")
	errQuota  = errors.New("no quota for another server")
)

var (
	zones = []string{"east", "west"}
	// cpus has the server sizes. There is never room for a huge one.
	cpus = map[string]int{"small": 1, "large": 4, "huge": 512}
)

// A server's name need not be unique. Its status is building, on, off or no-room.
type server struct {
	id, name, zone, size, status string
	userData                     string
	ip                           netip.Addr
	tags                         map[string]string
	created                      time.Time
}

// A blob's name is unique in its folder.
type blob struct {
	id, folder, name, revision string
	data, attachment           []byte
	created                    time.Time
}

// Cloud holds servers and blobs in memory. The zero value is empty, and boots servers at once.
type Cloud struct {
	// BootTime is how long a server takes to start.
	BootTime time.Duration

	mu      sync.Mutex // held around each call of a method below
	serial  int
	noQuota bool
	servers []server
	blobs   []blob
}

func (c *Cloud) newID() string {
	c.serial++
	return fmt.Sprintf("%08d", c.serial)
}

func (c *Cloud) createServer(s server) (id string, err error) {
	if c.noQuota {
		return "", errQuota
	}
	s.id = c.newID()
	s.status = "on"
	s.created = time.Now()
	s.ip = netip.AddrFrom4([4]byte{10, byte(c.serial >> 16), byte(c.serial >> 8), byte(c.serial)})
	if s.size == "huge" {
		s.status = "no-room"
	}
	c.servers = append(c.servers, s)
	return s.id, nil
}

func (c *Cloud) listServers(match func(server) bool) []server {
	var found []server
	for _, s := range c.servers {
		if match(s) {
			if time.Since(s.created) < c.BootTime {
				s.status = "building"
			}
			s.tags = maps.Clone(s.tags)
			found = append(found, s)
		}
	}
	return found
}

func (c *Cloud) updateServer(id string, edit func(*server)) error {
	i := slices.IndexFunc(c.servers, func(s server) bool { return s.id == id })
	if i < 0 {
		return errNoSuch
	}
	edit(&c.servers[i])
	return nil
}

func (c *Cloud) deleteServer(id string) {
	c.servers = slices.DeleteFunc(c.servers, func(s server) bool { return s.id == id })
}

// putBlob creates a blob that has no ID, and otherwise replaces the revision that it names.
func (c *Cloud) putBlob(b blob) (blob, error) {
	i := slices.IndexFunc(c.blobs, func(old blob) bool { return old.folder == b.folder && old.name == b.name })
	switch {
	case i < 0 && b.id == "":
		b.id = c.newID()
		b.revision = c.newID()
		b.created = time.Now()
		c.blobs = append(c.blobs, b)
	case i >= 0 && c.blobs[i].id == b.id && c.blobs[i].revision == b.revision:
		b.revision = c.newID()
		b.created = c.blobs[i].created
		c.blobs[i] = b
	default:
		return blob{}, errStale
	}
	return b, nil
}

func (c *Cloud) deleteBlob(id string) {
	c.blobs = slices.DeleteFunc(c.blobs, func(b blob) bool { return b.id == id })
}
