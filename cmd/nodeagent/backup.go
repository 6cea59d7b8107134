package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"nodeagent/agent"
)

func backupCommands(in *invocation) []*cobra.Command {
	return []*cobra.Command{backupCommand(in), restoreCommand(in)}
}

type backupReport struct {
	*agent.BackupSet
	Error string `json:"error,omitempty"`
}

func backupCommand(in *invocation) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use: "backup", GroupID: onNode, Args: noArguments, SuggestFor: []string{"snapshot"},
		Short:   "Snapshot this node's volumes at one instant",
		Example: "  nodeagent backup --wait",
		RunE: in.agentAction(func(ctx context.Context, a *agent.Agent) error {
			if in.dryRun {
				return in.printPlan(a.PlanBackup(ctx))
			}
			set, err := a.Backup(ctx, wait)
			return cmp.Or(err, in.print(backupReport{set, errorText(err)}, func(p *page) { p.backupSet(set) }))
		}),
	}
	in.addDryRunFlag(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "stay until the set is complete")
	return cmd
}

func (p *page) backupSet(set *agent.BackupSet) {
	if set == nil {
		return
	}
	p.line("%s of %s holds the data as of %s, and is %s.", set.Set, set.Group, setTime(set.Time), set.State)
	var rows [][]string
	for _, v := range set.Volumes {
		rows = append(rows, []string{"  " + v.Name, v.ID, v.Snapshot})
	}
	p.table(rows)
}
