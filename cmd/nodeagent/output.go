package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"nodeagent/agent"
	"nodeagent/agent/roll"
	"nodeagent/volumes"
)

// ANSI colours.
const (
	red    = "31"
	green  = "32"
	yellow = "33"
)

// A page is a command's result as text.
type page struct {
	strings.Builder
	coloured bool
}

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) paint(colour, text string) string {
	if !p.coloured {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func (p *page) table(rows [][]string) {
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a strings.Builder cannot fail
}

func (in *invocation) print(result any, text func(*page)) error {
	if in.output == "json" {
		return printJSON(result)
	}
	p := &page{coloured: isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	text(p)
	_, err := os.Stdout.WriteString(p.String())
	return err
}

func printJSON(result any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// printOutcome gives a real run a result only as JSON; as text, its log says it all.
func (in *invocation) printOutcome(outcome error) error {
	if in.output != "json" {
		return outcome
	}
	s, err := agent.ReadStatus()
	if err == nil {
		err = printJSON(s)
	}
	return cmp.Or(outcome, err)
}

// printPlan prints as much of a plan as there is, even if the run would fail.
func (in *invocation) printPlan(plan *agent.Plan, foreseen error) error {
	if plan == nil {
		return foreseen
	}
	return cmp.Or(foreseen, in.print(plan, func(p *page) { p.plan(plan, foreseen != nil) }))
}

func (p *page) plan(plan *agent.Plan, fails bool) {
	p.line("Node %q on %s in %s", plan.NodeID, plan.InstanceID, plan.Zone)
	certain, uncertain := 0, 0
	steps := func(steps []volumes.Step) {
		for _, step := range steps {
			if step.KnownAfter != "" {
				uncertain++
				p.line("  %s %-7s %s (known after %s)", p.paint(yellow, "?"), step.Action, step.Detail, step.KnownAfter)
			} else {
				certain++
				p.line("  %s %-7s %s", p.paint(green, "+"), step.Action, step.Detail)
			}
		}
	}
	for _, v := range plan.Volumes {
		p.line("\nvolume %s: %s", v.Name, strings.Join(slices.DeleteFunc([]string{v.ID, v.Device, v.Disk, v.Mount}, func(s string) bool { return s == "" }), ", "))
		steps(v.Steps)
		for _, warning := range v.Warnings {
			p.line("  %s %s", p.paint(yellow, "!"), warning)
		}
		if v.Error != "" {
			p.line("  %s %s", p.paint(red, "x"), v.Error)
		} else if len(v.Steps) == 0 {
			p.line("    no changes")
		}
	}
	if len(plan.Steps) > 0 {
		p.line("\nnode")
		steps(plan.Steps)
	}
	switch {
	case fails:
		p.line("\nPlan: a real run would stop with an error. Nothing was changed.")
	case certain+uncertain == 0:
		p.line("\nPlan: no changes.")
	default:
		p.line("\nPlan: %d to do, %d to decide once the disks can be read. Nothing was changed.", certain, uncertain)
	}
}

type validation struct {
	Valid         bool     `json:"valid"`
	Volumes       []string `json:"volumes"`
	Files         []string `json:"files"`
	Script        string   `json:"script"`
	ScriptChecked bool     `json:"script_checked"`
}

func (v validation) text(p *page) {
	script := cmp.Or(v.Script, "none")
	if v.Script != "" && !v.ScriptChecked {
		script += " (not checked: it can only be found from an instance)"
	}
	p.line("The config is valid.")
	p.table([][]string{
		{"  volumes", cmp.Or(strings.Join(v.Volumes, ", "), "none")},
		{"  files", cmp.Or(strings.Join(v.Files, ", "), "none")},
		{"  hook script", script},
	})
}

func (p *page) checks(checks []agent.Check) {
	colours, counts := map[string]string{agent.Pass: green, agent.Fail: red, agent.Unknown: yellow}, map[string]int{}
	for _, c := range checks {
		counts[c.Result]++
		p.line("%s %s: %s", p.paint(colours[c.Result], fmt.Sprintf("%-7s", c.Result)), c.Name, c.Detail)
		if c.Remedy != "" {
			p.line("        -> %s", c.Remedy)
		}
	}
	p.line("\n%d pass, %d fail, %d unknown", counts[agent.Pass], counts[agent.Fail], counts[agent.Unknown])
}

func (p *page) nodes(nodes []roll.Node) {
	rows := [][]string{{"GROUP", "INSTANCE", "LAUNCHED FROM", "GROUP LAUNCHES", "RESULT"}}
	for _, n := range nodes {
		result := n.Result
		if n.Replacement != "" {
			result += fmt.Sprintf(" by %s in %s", n.Replacement, time.Duration(n.Seconds)*time.Second)
		}
		rows = append(rows, []string{n.Group, n.Instance, n.Current, n.Wanted, result})
	}
	p.table(rows)
}
