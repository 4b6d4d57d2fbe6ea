package main

import (
	"context"
	_ "embed"
	"os"
	"regexp"
	"time"

	"github.com/muster/muster/internal/labproxy"
	"github.com/muster/muster/internal/moto"
)

var (
	//go:embed fleet.yaml
	openStackForFleet string
	//go:embed workload.tf
	openStackForTofu []byte
	//go:embed aws.yaml
	awsForFleet string
	//go:embed aws.tf
	awsForTofu []byte
)

// cloud is where a workload runs, behind a proxy that counts requests.
type cloud struct {
	url string
	// forFleet and forTofu are the workload as each tool takes it.
	forFleet string
	forTofu  []byte
	steps    []step

	// env sends a tool through the proxy, and take returns the requests since it was last called.
	env   []string
	take  func() []request
	close func()
}

// request is one that a tool made, on any cloud.
type request struct {
	// kind is the same for all requests of one sort, and detail tells them apart.
	kind, detail string
	sent         time.Time
	took         time.Duration
	status       int
	write        bool
	// servers is how many it adds, if it is accepted.
	servers int
}

func openStackSteps() []step {
	return []step{
		{"create", 20, 4, 0.8},
		{"no change", 20, 10, 0.2},
		{"scale to 30", 30, 5.5, 0.8},
		{"destroy", 0, 5.5, 0.6},
	}
}

func openStack(dir string) (cloud, error) {
	proxy, err := labproxy.Start(os.Getenv("OS_CLIENT_CONFIG_FILE"), os.Getenv("OS_CLOUD"), dir)
	if err != nil {
		return cloud{}, err
	}
	return cloud{
		url: "openstack://", forFleet: openStackForFleet, forTofu: openStackForTofu, steps: openStackSteps(),
		env: proxy.Env(), take: func() []request { return convert(proxy.Take(), openStackRequest) }, close: proxy.Close,
	}, nil
}

var (
	versionPrefix = regexp.MustCompile(`\A/v[0-9.]+(/[0-9a-f]{32})?`)
	uuid          = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// kind reads like "compute GET /servers/ID".
func kind(e labproxy.Exchange) string {
	return e.Service + " " + e.Method + " " + uuid.ReplaceAllString(versionPrefix.ReplaceAllString(e.Path, ""), "ID")
}

func openStackRequest(e labproxy.Exchange) request {
	servers := map[string]int{"compute POST /servers": 1, "compute DELETE /servers/ID": -1}
	return request{kind: kind(e), detail: e.Query, sent: e.Sent, took: e.Took, status: e.Status, write: e.Write(), servers: servers[kind(e)]}
}

// aws has no targets for time: moto does everything at once, so a tool's time is that of its own fixed pauses.
func aws(ctx context.Context) (cloud, error) {
	proxy, err := moto.Start(ctx, os.Getenv("MUSTER_MOTO"))
	if err != nil {
		return cloud{}, err
	}
	return cloud{
		url: "aws://" + moto.Region + "/" + moto.Bucket, forFleet: awsForFleet, forTofu: awsForTofu,
		steps: []step{
			{name: "create", size: 20, fewer: 3},
			{name: "no change", size: 20, fewer: 10},
			{name: "scale to 30", size: 30, fewer: 6},
			{name: "destroy", size: 0, fewer: 5},
		},
		env: proxy.Env(moto.Key, moto.Secret), take: func() []request { return convert(proxy.Take(), awsRequest) }, close: proxy.Close,
	}, nil
}

func awsRequest(e moto.Exchange) request {
	servers := map[string]int{"RunInstances": 1, "TerminateInstances": -1}
	return request{kind: e.Action, sent: e.Sent, took: e.Took, status: e.Status, write: e.Write(), servers: servers[e.Action]}
}

func convert[E any](exchanges []E, toRequest func(E) request) []request {
	requests := make([]request, len(exchanges))
	for i, e := range exchanges {
		requests[i] = toRequest(e)
	}
	return requests
}
