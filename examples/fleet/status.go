package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/muster/muster/provider"
)

// statusResult is the output of status, resize, remove and replace.
type statusResult struct {
	NodeGroups    []provider.NodeGroup    `json:"nodeGroups"`
	Instances     []provider.Instance     `json:"instances"`
	LoadBalancers []provider.LoadBalancer `json:"loadBalancers"`
	// missing are in the file and not in the cloud.
	missing []provider.Ref
}

// newStatusResult redacts what the cloud has, and notes which of wanted it lacks.
func newStatusResult(groups []provider.NodeGroup, instances []provider.Instance, balancers []provider.LoadBalancer, wanted []provider.Ref) statusResult {
	s := statusResult{NodeGroups: orEmpty(groups), Instances: orEmpty(instances), LoadBalancers: orEmpty(balancers)}
	found := map[provider.Ref]bool{}
	for i := range s.NodeGroups {
		spec := &s.NodeGroups[i].Spec
		spec.Template = redactTemplate(spec.Template)
		spec.Extensions = redactExtensions(spec.Extensions)
		s.NodeGroups[i].Status.Members = orEmpty(s.NodeGroups[i].Status.Members)
		found[provider.Ref{Kind: provider.KindNodeGroup, Name: spec.Name}] = true
	}
	for i := range s.Instances {
		spec := &s.Instances[i].Spec
		spec.Template = redactTemplate(spec.Template)
		spec.Extensions = redactExtensions(spec.Extensions)
		found[provider.Ref{Kind: provider.KindInstance, Name: spec.Name}] = true
	}
	for i := range s.LoadBalancers {
		spec := &s.LoadBalancers[i].Spec
		spec.Extensions = redactExtensions(spec.Extensions)
		found[provider.Ref{Kind: provider.KindLoadBalancer, Name: spec.Name}] = true
	}
	s.missing = slices.DeleteFunc(wanted, func(ref provider.Ref) bool { return found[ref] })
	return s
}

// redactTemplate hides user data, which JSON would keep.
func redactTemplate(t provider.Template) provider.Template {
	t.UserData = provider.UserData(fmt.Sprint(t.UserData))
	return t
}

// redactExtensions hides extensions, since any of their values may be a secret.
func redactExtensions(extensions provider.Extensions) provider.Extensions {
	hidden := provider.Extensions{}
	for name := range extensions {
		hidden[name] = json.RawMessage(`"(redacted)"`)
	}
	return hidden
}

func (s statusResult) text(w io.Writer) {
	tables := []table{s.groupTable(), s.memberTable(), s.instanceTable(), s.balancerTable(), s.backendTable(), s.missingTable()}
	tables = slices.DeleteFunc(tables, table.empty)
	if len(tables) == 0 {
		fmt.Fprintln(w, "The owner has nothing.")
	}
	for i, t := range tables {
		if i > 0 {
			fmt.Fprintln(w)
		}
		t.write(w)
	}
}

func (s statusResult) groupTable() table {
	t := table{{"NODE GROUP", "STATE", "RUNNING", "OUTDATED", "TYPE", "NOTE"}}
	for _, g := range s.NodeGroups {
		outdated := 0
		staying := map[provider.State]int{}
		for _, m := range g.Status.Members {
			if m.Outdated {
				outdated++
			}
			if !m.Leaving {
				staying[m.State]++
			}
		}

		// A group can be Running while members are in these states, so its own state does not explain the shortfall.
		var notes []string
		for _, state := range []provider.State{provider.StateStopping, provider.StateStopped, provider.StateUnknown} {
			if staying[state] > 0 {
				notes = append(notes, fmt.Sprintf("%d %s", staying[state], state))
			}
		}
		if g.Status.RepairPaused {
			notes = append(notes, "repair is paused: too many are unhealthy")
		}
		if g.Status.Error != nil {
			notes = append(notes, g.Status.Error.Error())
		}

		running := fmt.Sprintf("%d/%d", staying[provider.StateRunning], g.Status.TargetSize)
		t = append(t, []string{
			g.Spec.Name, string(g.Status.State), running, strconv.Itoa(outdated), g.Spec.Template.MachineType, strings.Join(notes, ", "),
		})
	}
	return t
}

func (s statusResult) memberTable() table {
	t := table{{"MEMBER", "GROUP", "STATE", "ZONE", "ADDRESSES", "NOTE"}}
	for _, g := range s.NodeGroups {
		for _, m := range g.Status.Members {
			t = append(t, []string{m.Name, g.Spec.Name, string(m.State), m.Zone, addresses(m.Addresses), memberNotes(m)})
		}
	}
	return t
}

func memberNotes(m provider.Member) string {
	var notes []string
	if m.Choice > 0 {
		notes = append(notes, fmt.Sprintf("choice %d (%s)", m.Choice, m.MachineType))
	}
	if m.Spot {
		notes = append(notes, "spot")
	}
	if !m.UnhealthySince.IsZero() {
		notes = append(notes, fmt.Sprint("unhealthy for ", time.Since(m.UnhealthySince).Round(time.Second)))
	}
	if m.Outdated {
		notes = append(notes, "outdated")
	}
	if m.Leaving {
		notes = append(notes, "leaving")
	}
	if m.Error != nil {
		notes = append(notes, m.Error.Error())
	}
	return strings.Join(notes, ", ")
}

func (s statusResult) instanceTable() table {
	t := table{{"INSTANCE", "STATE", "TYPE", "ZONE", "ADDRESSES", "NOTE"}}
	for _, i := range s.Instances {
		t = append(t, []string{
			i.Spec.Name, string(i.Status.State), i.Status.MachineType, i.Status.Zone, addresses(i.Status.Addresses), message(i.Status.Error),
		})
	}
	return t
}

func (s statusResult) balancerTable() table {
	t := table{{"LOAD BALANCER", "STATE", "ADDRESS", "LISTENERS (BACKENDS)", "NOTE"}}
	for _, lb := range s.LoadBalancers {
		address := lb.Status.Hostname
		if address == "" && lb.Status.Address.IsValid() {
			address = lb.Status.Address.String()
		}
		var listeners []string
		for _, l := range lb.Status.Listeners {
			listeners = append(listeners, fmt.Sprintf("%d/%s (%d)", l.Port, l.Protocol, len(l.Backends)))
		}
		t = append(t, []string{lb.Spec.Name, string(lb.Status.State), address, strings.Join(listeners, ", "), message(lb.Status.Error)})
	}
	return t
}

// backendTable has the backends whose health is known.
func (s statusResult) backendTable() table {
	t := table{{"BACKEND", "LOAD BALANCER", "LISTENER", "HEALTH"}}
	for _, lb := range s.LoadBalancers {
		for _, l := range lb.Status.Listeners {
			for _, b := range l.Backends {
				if b.Health != "" {
					t = append(t, []string{cmp.Or(b.Name, b.ID), lb.Spec.Name, fmt.Sprintf("%d/%s", l.Port, l.Protocol), string(b.Health)})
				}
			}
		}
	}
	return t
}

func (s statusResult) missingTable() table {
	t := table{{"NOT IN THE CLOUD"}}
	for _, ref := range s.missing {
		t = append(t, []string{ref.String()})
	}
	return t
}

func addresses(list []provider.Address) string {
	var ips []string
	for _, a := range list {
		ips = append(ips, a.IP.String())
	}
	return strings.Join(ips, ",")
}

func message(err *provider.Error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// table is a heading and rows of the same length.
type table [][]string

func (t table) empty() bool { return len(t) < 2 }

// write aligns the columns. It leaves out the last if no row has anything in it, and prints nothing without rows.
func (t table) write(w io.Writer) {
	if t.empty() {
		return
	}
	columns := len(t[0])
	if !slices.ContainsFunc(t[1:], func(row []string) bool { return row[columns-1] != "" }) {
		columns--
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range t {
		cells := make([]string, columns)
		for i := range cells {
			cells[i] = cmp.Or(oneLine(row[i]), "-")
		}
		fmt.Fprintln(aligned, strings.Join(cells, "\t"))
	}
	_ = aligned.Flush()
}
