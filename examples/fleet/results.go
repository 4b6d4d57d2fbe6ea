package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// maxListed is how many like lines are printed before the rest are counted.
const maxListed = 5

func writeJSON[T any](w io.Writer, result T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// orEmpty makes JSON show no items as [] rather than null.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

// planResult is the output of plan.
type planResult struct {
	Changes        []provider.Change `json:"changes"`
	replaceAllowed bool
}

// actionSigns begin a resource's heading in a plan.
var actionSigns = map[provider.Action]string{
	provider.ActionCreate: "+", provider.ActionUpdate: "~", provider.ActionReplace: "!", provider.ActionDelete: "-",
}

func (p planResult) text(w io.Writer) {
	count := map[provider.Action]int{}
	for _, c := range p.Changes {
		count[c.Action]++
		writeChange(w, c)
	}
	if len(p.Changes) > 0 {
		fmt.Fprintln(w)
	}

	var totals []string
	for _, action := range []provider.Action{provider.ActionCreate, provider.ActionUpdate, provider.ActionReplace, provider.ActionDelete} {
		if count[action] > 0 {
			totals = append(totals, fmt.Sprintf("%d to %s", count[action], action))
		}
	}
	if len(totals) == 0 {
		fmt.Fprintln(w, "No changes.")
		return
	}
	fmt.Fprintf(w, "Plan: %s.\n", strings.Join(totals, ", "))
	if count[provider.ActionReplace] > 0 && !p.replaceAllowed {
		fmt.Fprintln(w, "A replacement destroys what is there, so apply needs --allow-replace.")
	}
}

// writeChange shows one resource of a plan.
func writeChange(w io.Writer, c provider.Change) {
	if c.Action == provider.ActionNone {
		fmt.Fprintf(w, "= keep %v\n", c.Ref)
	} else {
		fmt.Fprintf(w, "%s %s %v\n", actionSigns[c.Action], c.Action, c.Ref)
	}
	for _, field := range c.Fields {
		writeField(w, field, c.Action == provider.ActionCreate)
	}
	// A repair changes no field, so only its writes say what it does.
	if len(c.Fields) == 0 && c.Members.String() == "" {
		indentSome(w, "", c.Writes)
	}
	if members := c.Members.String(); members != "" {
		indent(w, "this "+members)
	}
	if c.Pending != "" && c.Action != provider.ActionCreate {
		indent(w, "pending: "+c.Pending)
	}
	for _, warning := range c.Warnings {
		indent(w, "warning: "+warning)
	}
}

// writeField shows a difference. A list of mappings, such as the listeners, gets a line for each item that comes or goes.
func writeField(w io.Writer, field provider.FieldChange, creating bool) {
	from := listItems(field.From)
	to := listItems(field.To)
	switch {
	case from != nil || to != nil:
		indent(w, field.Field+":")
		for _, item := range from {
			if !slices.Contains(to, item) {
				indent(w, "  - "+item)
			}
		}
		for _, item := range to {
			if !slices.Contains(from, item) {
				indent(w, "  + "+item)
			}
		}
	case creating:
		indent(w, field.Field+": "+field.To)
	default:
		indent(w, field.Field+": "+cmp.Or(field.From, "(unset)")+" -> "+cmp.Or(field.To, "(unset)"))
	}
}

// listItems returns each object of a JSON list as one line of YAML. It returns nil for any other value.
func listItems(value string) []string {
	var list []yaml.Node
	if !strings.HasPrefix(value, "[{") || yaml.Unmarshal([]byte(value), &list) != nil {
		return nil
	}
	var unquote func(*yaml.Node)
	unquote = func(n *yaml.Node) {
		n.Style &^= yaml.DoubleQuotedStyle
		for _, child := range n.Content {
			unquote(child)
		}
	}
	var lines []string
	for i := range list {
		unquote(&list[i])
		line, _ := yaml.Marshal(&list[i])
		lines = append(lines, strings.TrimSpace(string(line)))
	}
	return lines
}

func indent(w io.Writer, line string) { fmt.Fprintln(w, "    "+oneLine(line)) }

// indentSome prints the first few lines, and counts the rest.
func indentSome(w io.Writer, prefix string, lines []string) {
	for i, line := range lines {
		if i == maxListed && len(lines) > maxListed+1 {
			indent(w, fmt.Sprintf("and %d more", len(lines)-i))
			return
		}
		indent(w, prefix+line)
	}
}

// runResult is the output of apply and destroy.
type runResult struct {
	Results []stepResult `json:"results"`
}

// stepResult is an apply.Result with its errors in a form that JSON can hold.
type stepResult struct {
	apply.Result
	Error         *provider.Error `json:"error,omitempty"`
	RollbackError *provider.Error `json:"rollbackError,omitempty"`
}

func newRunResult(report *apply.Report) runResult {
	r := runResult{Results: []stepResult{}}
	for _, result := range report.Results {
		r.Results = append(r.Results, stepResult{result, provider.AsError(result.Err), provider.AsError(result.RollbackErr)})
	}
	return r
}

func (r runResult) text(w io.Writer) {
	if !slices.ContainsFunc(r.Results, func(s stepResult) bool { return s.Outcome != apply.Unchanged }) {
		fmt.Fprintln(w, "No changes.")
		return
	}
	for _, s := range r.Results {
		line := string(s.Outcome)
		switch {
		case s.Outcome == apply.Done:
			line = strings.TrimSuffix(string(s.Action), "e") + "ed"
		case s.Action != provider.ActionNone:
			line = string(s.Action) + " " + line
		}
		if s.Rollback != "" {
			line += ", " + string(s.Rollback)
		}
		fmt.Fprintf(w, "%v: %s\n", s.Ref, line)
		indentSome(w, "lost: ", s.Lost)
	}
}

// sweepResult is the output of sweep.
type sweepResult struct {
	Orphans []provider.Orphan `json:"orphans"`
	Deleted bool              `json:"deleted"`
	grace   time.Duration
}

func (s sweepResult) text(w io.Writer) {
	t := table{{"KIND", "NAME", "ID", "AGE", "REASON"}}
	for _, o := range s.Orphans {
		age := ""
		if !o.CreatedAt.IsZero() {
			age = max(time.Since(o.CreatedAt), 0).Truncate(time.Second).String()
		}
		t = append(t, []string{string(o.Kind), o.Name, o.ID, age, o.Reason})
	}
	t.write(w)
	switch {
	case s.Deleted && len(s.Orphans) == 0:
		fmt.Fprintf(w, "No orphans older than %v.\n", s.grace)
	case s.Deleted:
		fmt.Fprintf(w, "Deleted %d.\n", len(s.Orphans))
	case len(s.Orphans) == 0:
		fmt.Fprintln(w, "No orphans.")
	default:
		fmt.Fprintf(w, "Nothing was deleted. --delete deletes those older than %v.\n", s.grace)
	}
}
