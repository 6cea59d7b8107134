package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/agent/roll"
)

func fleetCommands(in *invocation) []*cobra.Command { return []*cobra.Command{rollCommand(in)} }

type rollReport struct {
	Nodes []roll.Node `json:"nodes"`
	Error string      `json:"error,omitempty"`
}

func rollCommand(in *invocation) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "roll GROUP...", GroupID: onWorkstation, Args: cobra.MinimumNArgs(1),
		Short:   "Replace out-of-date nodes one at a time",
		Example: "  AWS_REGION=us-east-1 nodeagent roll kafka-00 kafka-01 kafka-02 --dry-run",
		RunE: in.action(func(ctx context.Context, groups []string) error {
			nodes, err := roll.Roll(ctx, roll.Options{Groups: groups, All: all, DryRun: in.dryRun, Timeout: in.workstationTimeout()}, in.log)
			if nodes == nil {
				return err
			}
			return cmp.Or(err, in.print(rollReport{nodes, errorText(err)}, func(p *page) { p.nodes(nodes) }))
		}),
	}
	in.addDryRunFlag(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "replace nodes that are up to date too")
	return cmd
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
