package providertest

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// fallBack creates a group whose first choice never has room.
func fallBack(w *world) []scenario {
	w.needGroups(provider.FieldFallback)
	w.need(w.Unschedulable != nil, "Cloud.Unschedulable")
	s := &site{world: w, groupSpec: w.groupSpec(1)}
	s.groupSpec.Template = *w.Unschedulable
	s.groupSpec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: w.Template.MachineType}}}
	differences := provider.Diff(provider.InstanceSpec{Template: s.groupSpec.Choices()[1]}, provider.InstanceSpec{Template: w.Template})
	w.need(len(differences) == 0, "a Cloud.Unschedulable that differs only in its machine type")

	check := func() {
		s.check()
		require.Equal(w.t, 1, s.members[0].Choice)
	}
	return []scenario{
		{name: "fall back", site: s, next: func() trial {
			return trial{calls: s.apply, laterPass: s.apply, hooks: s.sparing(), check: check, limits: limits{machines: 1}}
		}},
		{name: "destroy", site: s, next: func() trial {
			return trial{calls: s.destroy, laterPass: s.destroy, hooks: s.sparing(), check: s.checkGone, limits: limits{machines: 1}, destroys: true}
		}},
	}
}

// repair has the only member fail the Healthy hook until it is replaced.
func repair(w *world) []scenario {
	const after = time.Second
	w.needGroups(provider.FieldRepair)
	s := newSite(w)
	s.groupSpec.Repair = &provider.Repair{After: provider.Duration(after)}
	s.build()
	return []scenario{{name: "repair", site: s, next: func() trial {
		sick := s.members[0]
		hooks := func(o *provider.Options) {
			o.Healthy = func(_ context.Context, _ string, m provider.Member) error {
				if m.ID == sick.ID {
					return errors.New("it does not answer")
				}
				return nil
			}
		}
		calls := func(p *process) error {
			if err := s.applyGroup(p); err != nil {
				return err
			}
			time.Sleep(after)
			return s.applyGroup(p)
		}
		check := func() {
			s.check()
			require.NotEqual(w.t, sick.ID, s.members[0].ID, "the unhealthy member")
		}
		// A new record does not know which of two machines was under repair. It may
		// shrink by the successor, and a repair does not wait for another machine to go.
		return trial{calls: calls, laterPass: calls, hooks: hooks, check: check, limits: limits{machines: 2, moreWithoutRecord: 1}}
	}}}
}
