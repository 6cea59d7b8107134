package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"nodeagent/agent"
)

type diagnosis struct {
	OK     bool          `json:"ok"`
	Checks []agent.Check `json:"checks"`
}

func doctorCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "doctor", GroupID: onNode, Args: noArguments,
		Short:   "Check metadata, tags, IAM, volumes, health, tools and units; change nothing",
		Example: "  sudo nodeagent doctor",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			checks := a.Doctor(ctx)
			ok := !slices.ContainsFunc(checks, func(c agent.Check) bool { return c.Result == agent.Fail })
			if err := in.print(diagnosis{ok, checks}, func(p *page) { p.checks(checks) }); err != nil || ok {
				return err
			}
			return errReported
		}),
	}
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
