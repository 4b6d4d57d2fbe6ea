package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestReplaceKeepsTheSize(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		before := s.status().NodeGroups[0].Status.Members
		table := s.must(site, "replace web "+before[0].Name)
		assert.NotContains(s, table, before[0].Name)
		assert.Contains(s, table, before[1].Name)
		assert.Contains(s, table, "2/2")
	})
}

func TestDestroyDryRunWritesNothing(t *testing.T) {
	inShell(t, func(s *shell) {
		s.must(site, "apply")
		s.cloud.ResetRequests()
		assert.Contains(s, s.must(site, "destroy --dry-run"), "Plan: 3 to delete.")
		assert.Empty(s, s.cloud.Writes())
	})
}

func TestExitCodeTellsOfDrift(t *testing.T) {
	inShell(t, func(s *shell) {
		status, stdout, _ := s.run(site, "plan --exit-code -f -")
		assert.Equal(s, exitChanges, status)
		assert.Contains(s, stdout, "3 to create")
		s.must(site, "apply")
		s.must(site, "plan --exit-code")
	})
}

func TestAdopt(t *testing.T) {
	inShell(t, func(s *shell) {
		_, err := s.cloud.AddInstance(provider.InstanceSpec{
			Name: "bastion", Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"},
		})
		require.NoError(s, err)
		assert.Contains(s, s.must(site, "apply --adopt"), `instance "bastion": updated`)
		assert.Len(s, s.status().Instances, 1)
	})
}

func TestARollSaysWhatAPersonCaresAbout(t *testing.T) {
	three := edit(site, "size: 2", "size: 3")
	rolled := edit(three, "small", "medium")
	inShell(t, func(s *shell) {
		_, _, stderr := s.run(three, "apply -f -")
		assert.Equal(s, 1, strings.Count(stderr, `load balancer "web": started`), stderr)
		assert.Equal(s, 1, strings.Count(stderr, `load balancer "web": succeeded`), stderr)
		assert.Contains(s, s.must(rolled, "plan"), "this replaces 3 of 3 members, one at a time")

		_, _, stderr = s.run(rolled, "apply -f -")
		assert.NotContains(s, stderr, "record")
		assert.NotContains(s, stderr, "(3 of 3)")
		assert.LessOrEqual(s, strings.Count(stderr, "\n"), 20, stderr)

		_, _, stderr = s.run(three, "apply -v -f -")
		assert.Contains(s, stderr, "update the record")
	})
}

func TestOnlyALongWaitGetsALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := newPlainProgress(&out, false)
		for _, wait := range []time.Duration{time.Second, time.Minute, time.Second} {
			p.event(provider.Event{Kind: provider.EventProgress, Message: wait.String(), Waiting: true})
			time.Sleep(wait)
		}
		p.stop()
		time.Sleep(time.Minute)
		assert.Equal(t, "[ 11.0s] : progress: 1m0s\n", out.String())
	})
}

func TestStatusShowsChoicesAndHealth(t *testing.T) {
	manifest := edit(edit(site, "size: 2", "size: 2\n    fallback: {alternatives: [{machineType: medium}]}"), "port: 80", "port: 80, healthCheck: {}")
	inShell(t, func(s *shell) {
		s.cloud.SellOut(mock.SellOut{MachineType: "small"})
		manifest := edit(manifest, "{machineType: small", "{machineType: medium")
		_, _, stderr := s.run(manifest, "apply -f -")
		assert.Contains(s, stderr, "fell back")

		sick := s.status().NodeGroups[0].Status.Members[0].Name
		require.NoError(s, s.cloud.SetHealth(sick, provider.Unhealthy))
		table := s.must(manifest, "status")
		assert.Contains(s, table, "choice 1 (medium)")
		assert.Regexp(s, `(?m)^`+sick+` +web +80/TCP +Unhealthy$`, table)
	})
}
