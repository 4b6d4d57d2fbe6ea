package providertest

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// flaw is one mistake that a provider's author could make. Its zero value makes none.
type flaw struct {
	instanceList func(context.Context, provider.InstanceDriver, provider.ListRequest) ([]provider.Instance, error)
	// relabels stamps an instance with the process that last ensured it.
	relabels bool
	// remembers deletes a load balancer's parts only if the same process saw the load balancer.
	remembers     bool
	groupRead     func(context.Context, *mock.Cloud, *provider.ReadRequest)
	groupGoal     func(*provider.NodeGroup, *provider.NodeGroupGoal)
	groupStep     func(*provider.Step)
	balancerStep  func(*provider.LoadBalancer, provider.LoadBalancerGoal, *provider.Step)
	requestFailed func(error) error
}

const password = "hunter2-hunter2"

// check is the part of the suite that should catch a flaw.
type check struct {
	setup Setup
	run   func(*world)
}

func TestTheSuiteCatchesBrokenProviders(t *testing.T) {
	conformance := func(name string) check {
		cases := allCases()
		i := slices.IndexFunc(cases, func(c testCase) bool { return c.name == name })
		require.GreaterOrEqual(t, i, 0, "there is no case %q", name)
		return check{cases[i].setup, cases[i].run}
	}
	faults := func(cycleName, mishapName string) check {
		c := cycles()[slices.IndexFunc(cycles(), func(c cycle) bool { return c.name == cycleName })]
		m := mishaps()[slices.IndexFunc(mishaps(), func(m mishap) bool { return m.name == mishapName })]
		return check{run: func(w *world) { sweep(w, c, m, everyPoint) }}
	}
	removesByCount := flaw{groupGoal: func(g *provider.NodeGroup, goal *provider.NodeGroupGoal) {
		if len(goal.Remove) > 0 {
			goal.Resize, goal.Remove = &provider.Resize{Size: 1}, nil
		}
	}}
	forgetsParts := flaw{balancerStep: func(lb *provider.LoadBalancer, goal provider.LoadBalancerGoal, s *provider.Step) {
		if goal.Delete && lb == nil {
			*s = provider.Step{}
		}
	}}

	for _, tc := range []struct {
		name  string
		flaw  flaw
		check check
		want  string
	}{
		{
			"writes when nothing has changed",
			flaw{relabels: true},
			conformance("Repeatable/a second Ensure writes nothing/instance"), "must write nothing",
		},
		{
			"forgets the parts of a load balancer that has gone", forgetsParts,
			conformance("No duplicates or leaks/Delete removes the parts of a vanished load balancer"), "left over: [{address",
		},
		{
			"ignores the owner",
			flaw{groupRead: func(_ context.Context, _ *mock.Cloud, r *provider.ReadRequest) { r.Owner = "suite" }},
			conformance("Ours only/a namesake is left alone/node group"), "Error",
		},
		{
			"takes a failed list for an empty one",
			flaw{instanceList: func(ctx context.Context, d provider.InstanceDriver, r provider.ListRequest) ([]provider.Instance, error) {
				all, _ := d.List(ctx, r)
				return all, nil
			}},
			conformance("Unknown is not absent/a failed read is not absence/instance"), "not found",
		},
		{
			"does not wait",
			flaw{groupStep: func(s *provider.Step) { s.Waiting = "" }},
			conformance("Done means done/a call returns when the machines run, or have gone"), "returned before",
		},
		{
			"removes by count", removesByCount,
			conformance("The right members/RemoveMembers removes those named, once"), "Error",
		},
		{
			"ignores a field",
			flaw{groupGoal: func(_ *provider.NodeGroup, goal *provider.NodeGroupGoal) {
				if goal.Spec != nil {
					goal.Spec = goal.Spec.DeepCopy()
					goal.Spec.Template.Spot = false
				}
			}},
			conformance("Nothing silent/a declared field is kept"), "template.spot reads back",
		},
		{
			"deletes members without saying so",
			flaw{groupStep: func(s *provider.Step) { eachWrite(s, func(w *provider.Write) { w.Removes = nil }) }},
			conformance("Careful rolls/a roll keeps to its surge"), "before it passed BeforeRemove",
		},
		{
			"drops Retry-After",
			flaw{requestFailed: func(err error) error {
				e := provider.AsError(err)
				e.RetryAfter = 0
				return e
			}},
			conformance("Polite/Retry-After is honoured/instance"), "the pause after a 429",
		},
		{
			"answers from a recent read", flaw{instanceList: cachedFor(10 * time.Second)},
			conformance("Polite/no read predates the last write/instance"), "superseded",
		},
		{
			"outlives its context",
			flaw{requestFailed: func(err error) error {
				time.Sleep(time.Minute)
				return err
			}},
			conformance("Contained/a call ends with its context, at any request/instance"), "outlasted its context",
		},
		{
			"shows its password",
			flaw{requestFailed: func(err error) error {
				return provider.Errorf(provider.AsError(err).Code, "logging in with %s", password)
			}},
			conformance("Contained/secrets show nowhere"), password,
		},
		{
			"takes a lost reply for a failure",
			flaw{balancerStep: func(_ *provider.LoadBalancer, _ provider.LoadBalancerGoal, s *provider.Step) {
				eachWrite(s, func(w *provider.Write) {
					do := w.Do
					w.Do = func(ctx context.Context) (provider.Operation, error) {
						if _, err := do(ctx); err != nil {
							return nil, provider.Errorf(provider.ErrFailed, "the outcome is unknown")
						}
						return nil, nil
					}
				})
			}},
			faults("create and destroy", "lose the reply"), "lose the reply at point",
		},
		{
			"leaks a part if it is stopped",
			flaw{remembers: true},
			faults("create and destroy", "stop the client"), "parts by kind",
		},
		{"removes by count, under faults", removesByCount, faults("grow and remove", "stop the client"), "healthy member"},
		{
			"removes by count, in a program", removesByCount,
			check{run: func(w *world) {
				execute(w, []step{{Verb: resizeGroup, A: 3, Mishap: -1}, {Verb: removeMember, Mishap: -1}})
			}},
			"at step 1",
		},
		{
			"reads the fleet for one group",
			flaw{groupRead: func(ctx context.Context, c *mock.Cloud, r *provider.ReadRequest) {
				all, _ := c.Instances().List(ctx, provider.ListRequest{Owner: r.Owner})
				for _, in := range all {
					_, _ = c.Instances().Get(ctx, provider.GetRequest{ProviderID: in.Status.ProviderID})
				}
			}},
			check{run: costFollowsWork}, "requests of small change",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			report, failed := flaw{}.harness().try(t, tc.check.setup, tc.check.run)
			require.False(t, failed, "a sound provider fails too:\n%s", report)

			report, failed = tc.flaw.harness().try(t, tc.check.setup, tc.check.run)
			require.True(t, failed, "the flaw went unnoticed")
			require.Contains(t, report, tc.want)
		})
	}
}

// cachedFor repeats the answer of a slow list for a while.
func cachedFor(d time.Duration) func(context.Context, provider.InstanceDriver, provider.ListRequest) ([]provider.Instance, error) {
	var (
		mu      sync.Mutex
		last    []provider.Instance
		expires time.Time
	)
	return func(ctx context.Context, driver provider.InstanceDriver, r provider.ListRequest) (all []provider.Instance, err error) {
		start := time.Now()
		all, err = driver.List(ctx, r)
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(expires) {
			return last, nil
		}
		if time.Since(start) > time.Second {
			last, expires = all, time.Now().Add(d)
		}
		return all, err
	}
}

func eachWrite(s *provider.Step, edit func(*provider.Write)) {
	for _, stage := range s.Writes {
		for i := range stage {
			edit(&stage[i])
		}
	}
}

func (f flaw) harness() Harness {
	return Harness{NewCloud: func(tb testing.TB, setup Setup) Cloud {
		cloud := mock.New(mock.Config{
			BootTime: setup.BootTime,
			Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
				err := Intercept(ctx, r, do)
				if err != nil && f.requestFailed != nil {
					return f.requestFailed(err)
				}
				return err
			},
		})
		return Cloud{
			Connect:      func(*Link) (provider.Provider, error) { return flawed{cloud, f}, nil },
			Template:     provider.Template{MachineType: "small"},
			NextTemplate: provider.Template{MachineType: "medium"},
			Secrets:      []string{password},
			Inventory: func(string) []Part {
				parts := make([]Part, 0)
				for _, r := range cloud.Inventory() {
					parts = append(parts, Part{string(r.Kind), r.ID})
				}
				return parts
			},
			DeleteLoadBalancer: func(lb provider.LoadBalancer) {
				require.NoError(tb, cloud.Remove(provider.KindLoadBalancer, lb.Spec.Name))
			},
		}
	}}
}

// flawed is the mock with a flaw.
type flawed struct {
	*mock.Cloud
	flaw flaw
}

func (p flawed) Instances() provider.InstanceDriver {
	return flawedInstances{p.Cloud.Instances(), p.flaw, rand.Text()}
}

func (p flawed) NodeGroups() provider.NodeGroupDriver {
	return flawedDriver[provider.NodeGroup, provider.NodeGroupGoal]{
		Driver: p.Cloud.NodeGroups(),
		read: func(ctx context.Context, r *provider.ReadRequest) {
			if p.flaw.groupRead != nil {
				p.flaw.groupRead(ctx, p.Cloud, r)
			}
		},
		goal: p.flaw.groupGoal,
		step: func(_ *provider.NodeGroup, _ provider.NodeGroupGoal, s *provider.Step) {
			if p.flaw.groupStep != nil {
				p.flaw.groupStep(s)
			}
		},
	}
}

func (p flawed) LoadBalancers() provider.LoadBalancerDriver {
	d := flawedDriver[provider.LoadBalancer, provider.LoadBalancerGoal]{Driver: p.Cloud.LoadBalancers(), step: p.flaw.balancerStep}
	if p.flaw.remembers {
		seen := false
		d.step = func(lb *provider.LoadBalancer, goal provider.LoadBalancerGoal, s *provider.Step) {
			if seen = seen || lb != nil; goal.Delete && !seen {
				*s = provider.Step{}
			}
		}
	}
	return d
}

type flawedInstances struct {
	provider.InstanceDriver
	flaw    flaw
	process string
}

func (d flawedInstances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	if d.flaw.instanceList != nil {
		return d.flaw.instanceList(ctx, d.InstanceDriver, r)
	}
	return d.InstanceDriver.List(ctx, r)
}

func (d flawedInstances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	step, err := d.InstanceDriver.Next(ctx, goal)
	if d.flaw.relabels && goal.Spec != nil && goal.Current != nil && step.Waiting == "" {
		goal.Spec, goal.Labels = nil, map[string]string{"checked": d.process}
		step, err = d.InstanceDriver.Next(ctx, goal)
		step.Accepted = true
	}
	return step, err
}

type flawedDriver[R, G any] struct {
	provider.Driver[R, G]
	read func(context.Context, *provider.ReadRequest)
	goal func(*R, *G)
	step func(*R, G, *provider.Step)
}

func (d flawedDriver[R, G]) Read(ctx context.Context, r provider.ReadRequest) (provider.View[R, G], error) {
	if d.read != nil {
		d.read(ctx, &r)
	}
	view, err := d.Driver.Read(ctx, r)
	return flawedView[R, G]{view, d}, err
}

type flawedView[R, G any] struct {
	provider.View[R, G]
	driver flawedDriver[R, G]
}

func (v flawedView[R, G]) Next(ctx context.Context, goal G) (provider.Step, error) {
	if v.driver.goal != nil {
		v.driver.goal(v.Observed(), &goal)
	}
	step, err := v.View.Next(ctx, goal)
	if v.driver.step != nil {
		v.driver.step(v.Observed(), goal, &step)
	}
	return step, err
}
