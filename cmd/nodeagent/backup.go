package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"nodeagent/agent"
	"nodeagent/internal/problem"
)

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
			return cmp.Or(err, in.print(backupReport{set, problem.Text(err)}, func(p *page) { p.backupSet(set) }))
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
	if set.Unhealthy {
		p.line("The node was not healthy, and the set is tagged so.")
	}
	var rows [][]string
	for _, v := range set.Volumes {
		rows = append(rows, []string{"  " + v.Name, v.ID, v.Snapshot})
	}
	p.table(rows)
}

func (p *page) backupStatus(s *agent.Status) {
	if !s.LastBackup.IsZero() {
		p.line("The newest complete backup is from %s", moment(s.LastBackup))
	}
	if s.BackupError != "" {
		p.line("%s %s", p.paint(red, "The last backup failed:"), s.BackupError)
	}
	if s.BackupWarning != "" {
		p.line("%s %s", p.paint(yellow, "Warning: an old backup could not be deleted:"), s.BackupWarning)
	}
	copies := s.BackupCopy
	if copies == nil {
		return
	}
	if copies.Newest.IsZero() {
		p.line("No complete copy is known in %s", copies.Region)
	} else {
		p.line("The newest complete copy in %s is of the backup from %s", copies.Region, moment(copies.Newest))
	}
	if !copies.UncopiedSince.IsZero() {
		p.line("%s the backup from %s has no complete copy yet", p.paint(yellow, "The copy lags:"), moment(copies.UncopiedSince))
	}
	if copies.Error != "" {
		p.line("%s %s", p.paint(red, "The last copy failed:"), copies.Error)
	}
}
