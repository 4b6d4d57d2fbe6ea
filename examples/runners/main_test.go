package main

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

type pool struct {
	*mock.Cloud
	t *testing.T
	// offline is the name of the runner that does not answer.
	offline string
}

func run(t *testing.T, name string, f func(*testing.T, *pool)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { f(t, &pool{Cloud: mock.New(mock.Config{}), t: t}) })
	})
}

// ensure makes the call in a new process.
func (p *pool) ensure() []provider.Member {
	client, err := newClient(p.Cloud, service{
		token: func(_ context.Context, runner string) (string, error) { return "token-of-" + runner, nil },
		online: func(_ context.Context, _ string, m provider.Member) error {
			if m.Name == p.offline {
				return errors.New("offline")
			}
			return nil
		},
	})
	require.NoError(p.t, err)
	group, err := ensurePool(p.t.Context(), client, 2)
	require.NoError(p.t, err)
	return group.Status.Members
}

func TestWhatRunnersRun(t *testing.T) {
	for _, tt := range []struct {
		name    string
		soldOut mock.SellOut
		want    []string
	}{
		{"spot first", mock.SellOut{MachineType: "small"}, []string{"medium true az1", "medium true az2"}},
		{"then another zone", mock.SellOut{MachineType: "medium", Zone: "az1"}, []string{"medium true az2", "medium true az2"}},
		{"then another type", mock.SellOut{MachineType: "medium"}, []string{"small true az1", "small true az2"}},
		{"then on demand", mock.SellOut{SpotOnly: true}, []string{"medium false az1", "medium false az2"}},
	} {
		run(t, tt.name, func(t *testing.T, p *pool) {
			restock := p.SellOut(tt.soldOut)
			var got []string
			for _, m := range p.ensure() {
				got = append(got, fmt.Sprintf("%s %t %s", m.MachineType, m.Spot, m.Zone))
				data, err := p.UserData(m.Name)
				require.NoError(t, err)
				assert.Contains(t, string(data), "\ntoken-of-"+m.Name+"\n")
			}
			assert.ElementsMatch(t, tt.want, got)

			restock()
			time.Sleep(time.Hour)
			for _, m := range p.ensure() {
				assert.Zero(t, m.Choice, "back on the best choice")
			}
		})
	}
}

func TestDeadRunnersAreReplaced(t *testing.T) {
	for name, kill := range map[string]func(*pool, string) error{
		"preempted": (*pool).Preempt,
		"stopped":   func(p *pool, name string) error { return p.SetInstanceState(name, provider.StateStopped) },
		"offline": func(p *pool, name string) error {
			p.offline = name
			return nil
		},
	} {
		run(t, name, func(t *testing.T, p *pool) {
			before := p.ensure()
			require.NoError(t, kill(p, before[0].Name))
			p.ensure()
			time.Sleep(10 * time.Minute)

			after := p.ensure()
			require.Len(t, after, 2)
			assert.Equal(t, before[1].Name, after[0].Name)
			assert.NotEqual(t, before[0].Name, after[1].Name)
			assert.Equal(t, provider.StateRunning, after[1].State)
		})
	}
}
