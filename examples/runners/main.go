// Command runners keeps a pool of CI runners, here on the mock. Each machine gets a token of its own. The
// pool prefers spot machines, takes another type or zone when those are sold out, and replaces dead runners.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"time"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// service is the CI service that runners register with.
type service struct {
	// token returns a registration token for one runner, and online fails for one that does not answer.
	token  func(ctx context.Context, runner string) (string, error)
	online provider.Hook
}

func newClient(cloud provider.Provider, ci service) (*provider.Client, error) {
	register := func(ctx context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
		token, err := ci.token(ctx, r.Name)
		// A here-document with a quoted end keeps the shell from reading the token.
		return provider.UserData("#!/bin/sh\nrunner register --token-file=/dev/stdin <<'END'\n" + token + "\nEND\n"), err
	}
	return provider.NewClient(cloud, provider.Options{
		Owner: "ci", Bootstrap: map[string]provider.Bootstrap{"register": register}, Healthy: ci.online,
	})
}

// ensurePool is to be called every minute or so, since the pool is repaired only in a call.
func ensurePool(ctx context.Context, client *provider.Client, size int) (*provider.NodeGroup, error) {
	return client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name: "runners", Size: &size, Zones: []string{"az1", "az2"},
		Template:  provider.Template{MachineType: "medium", Spot: true, Image: "debian-12", Network: "private"},
		Bootstrap: "register",
		Fallback: &provider.Fallback{
			Alternatives: []provider.Alternative{{MachineType: "small"}, {Spot: new(false)}},
			OtherZones:   true, ReturnAfter: provider.Duration(time.Hour),
		},
		Repair: &provider.Repair{After: provider.Duration(10 * time.Minute)},
	})
}

func main() {
	cloud := mock.New(mock.Config{Instant: true})
	cloud.SellOut(mock.SellOut{MachineType: "medium", SpotOnly: true})
	client, err := newClient(cloud, service{token: func(context.Context, string) (string, error) { return rand.Text(), nil }})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := ensurePool(context.Background(), client, 4)
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range pool.Status.Members {
		fmt.Printf("%s runs choice %d (%s, spot: %t) in %s\n", m.Name, m.Choice, m.MachineType, m.Spot, m.Zone)
	}
}
