package main

import (
	"cmp"
	"slices"
	"strings"

	"nodeagent/agent"
	"nodeagent/volumes"
)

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
			switch {
			case step.KnownAfter != "":
				uncertain++
				p.line("  %s %-7s %s (known after %s)", p.paint(yellow, "?"), step.Action, step.Detail, step.KnownAfter)
			case step.Action == "keep":
				p.line("    %-7s %s", step.Action, step.Detail)
			default:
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
