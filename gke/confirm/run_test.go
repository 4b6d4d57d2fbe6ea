package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/option"

	"github.com/muster/muster/gke/gketest"
)

const (
	gceURL = "gce://" + gketest.Project + "/" + gketest.Region
	gkeURL = "gke://" + gketest.Project + "/" + gketest.Region + "/" + gketest.Cluster
)

// census passes requests to the emulator, and notes the most machines that there were at once.
type census struct {
	*gketest.Cloud
	mu   sync.Mutex
	most int
}

func (c *census) RoundTrip(r *http.Request) (*http.Response, error) {
	machines := 0
	for _, resource := range c.Inventory() {
		if resource.Collection == "instances" {
			machines++
		}
	}
	c.mu.Lock()
	c.most = max(c.most, machines)
	c.mu.Unlock()
	return c.Cloud.RoundTrip(r)
}

// verdicts returns the first word of each line that is not indented.
func verdicts(out string) (words []string) {
	for line := range strings.Lines(out) {
		if word, _, _ := strings.Cut(line, " "); word != "" {
			words = append(words, word)
		}
	}
	return words
}

func TestRun(t *testing.T) {
	discovery, err := gketest.LoadDiscovery()
	require.NoError(t, err)
	for name, tt := range map[string]struct {
		url     string
		prepare func(*gketest.Cloud, *settings)
		limit   time.Duration
		want    string
		failure string
		most    int
	}{
		"Compute Engine": {url: gceURL, want: "ok ok ok ok ok ok ok ok ok ok", most: 1},
		"probes that do not pass": {
			url: gceURL, prepare: func(c *gketest.Cloud, _ *settings) { c.SetHealth(func(gketest.Resource) bool { return false }) },
			want: "ok ok ok ok ok ok FAIL FAIL FAIL FAIL", failure: "4 of 10 checks failed", most: 1,
		},
		"an interruption": {url: gceURL, limit: 30 * time.Second, failure: "deadline exceeded", most: 1},
		"GKE": {
			// The emulator takes any reservation for one that exists, so a stockout stands in.
			url: gkeURL, prepare: func(c *gketest.Cloud, _ *settings) { c.SetCapacity("", "e2-standard-2", 0) },
			want: "ok ok ok ok", most: 4,
		},
		"no kubectl, and a pool that does not fail": {
			url: gkeURL, prepare: func(_ *gketest.Cloud, s *settings) {
				s.kubectl = func(context.Context, ...string) (string, error) { return "", errors.New("not found") }
			},
			want: "ok ? ok ?", most: 4,
		},
		"only cleaning": {url: gkeURL, prepare: func(_ *gketest.Cloud, s *settings) { s.onlyClean = true }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := &census{Cloud: gketest.New(gketest.Config{Discovery: discovery, Delays: gketest.Delays{Boot: time.Minute}})}
				s := settings{
					url: tt.url, subnet: "default", options: []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: cloud})},
					kubectl: func(context.Context, ...string) (string, error) { return "True", nil },
				}
				if tt.prepare != nil {
					tt.prepare(cloud.Cloud, &s)
				}
				ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(tt.limit, 24*time.Hour))
				defer cancel()

				var out strings.Builder
				err := run(ctx, s, &out)
				if tt.failure == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, tt.failure)
				}
				assert.Equal(t, strings.Fields(tt.want+" Cleaning Nothing"), verdicts(out.String()), out.String())
				assert.Empty(t, cloud.Inventory())
				assert.LessOrEqual(t, cloud.most, tt.most)
				for _, r := range cloud.Requests() {
					assert.Empty(t, r.Violation)
				}
			})
		})
	}
}

func TestBadURLsAreRefused(t *testing.T) {
	for _, url := range []string{"", "gce://p", "gke://p/r", "aws://p/r"} {
		assert.ErrorContains(t, run(t.Context(), settings{url: url}, nil), "is neither")
	}
}
