package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/agent/roll"
	"nodeagent/internal/problem"
)

type rollReport struct {
	Nodes []roll.Node `json:"nodes"`
	Error string      `json:"error,omitempty"`
}

func rollCommand(in *invocation) *cobra.Command {
	var options roll.Options
	var yes bool
	cmd := &cobra.Command{
		Use: "roll [--cluster NAME] [GROUP...]", GroupID: onWorkstation,
		Short: "Replace out-of-date nodes one at a time",
		Example: "  nodeagent roll --cluster kafka --rollback --dry-run\n" +
			"  nodeagent roll --cluster kafka --all kafka-01 --region us-east-1",
		Args: func(*cobra.Command, []string) error {
			switch {
			case options.Soak < 0:
				return errors.New("--soak must be a time such as 5m, or 0")
			case options.Repair && (options.Surge || options.Rollback):
				return errors.New("--repair is for nodes that are down already, so it takes neither --surge nor --rollback")
			}
			return nil
		},
		RunE: in.action(func(ctx context.Context, groups []string) error {
			options.Groups, options.DryRun, options.Timeout = groups, in.dryRun, in.workstationTimeout()
			options.Confirm = func(plan []roll.Node) error { return in.confirm(ctx, yes, func(p *page) { p.repairPlan(plan) }) }
			nodes, err := roll.Roll(ctx, options, in.log)
			if nodes == nil {
				return err
			}
			show := func(p *page) { p.roll(nodes) }
			if options.Repair && options.DryRun {
				show = func(p *page) { p.repairPlan(nodes) }
			}
			return cmp.Or(err, in.print(rollReport{nodes, problem.Text(err)}, show))
		}),
	}
	addTargetFlags(cmd, &options.Cluster, &options.Region, &options.Profile, "replace nodes of the cluster `NAME`, each only while all the others are healthy")
	flags := cmd.Flags()
	flags.BoolVar(&options.Surge, "surge", false, "keep each old instance in service until its replacement is ready")
	flags.BoolVar(&options.Rollback, "rollback", false, "surge, keep the old instance through the soak, and give it the volumes back if the new one fails")
	flags.DurationVar(&options.Soak, "soak", time.Minute, "have each replacement stay healthy this long before going on; 0 turns that off")
	flags.BoolVar(&options.All, "all", false, "replace nodes that are up to date too")
	flags.BoolVar(&options.Repair, "repair", false, "replace only the nodes that are stuck, failed or unhealthy, together and with no gate")
	flags.BoolVar(&yes, "yes", false, "do not ask before a repair")
	addForceUnlockFlag(cmd, &options.ForceUnlock)
	in.addDryRunFlag(cmd)
	return cmd
}

func (p *page) roll(nodes []roll.Node) {
	rows := [][]string{{"GROUP", "INSTANCE", "LAUNCHED FROM", "GROUP LAUNCHES", "RESULT"}}
	for _, n := range nodes {
		result := n.Result
		if n.Replacement != "" && result == "replaced" {
			result += fmt.Sprintf(" by %s in %s", n.Replacement, time.Duration(math.Ceil(n.Seconds))*time.Second)
			if n.OutOfServiceSeconds > 0 {
				result += fmt.Sprintf(", out of service for %.1fs", n.OutOfServiceSeconds)
			}
		} else if n.Replacement != "" {
			result += ", and is on " + n.Replacement
		}
		rows = append(rows, []string{n.Group, cmp.Or(n.Instance, "-"), cmp.Or(n.Current, "-"), n.Wanted, result})
	}
	p.table(rows)
}

func (p *page) repairPlan(nodes []roll.Node) {
	p.roll(nodes)
	p.line("\nA repair ends every instance that is to-replace at once, and does not look at its peers. A broken check looks the same as a broken node.")
	p.line("%s whatever is on their instance stores and root volumes is lost.", p.paint(yellow, "Warning:"))
}
