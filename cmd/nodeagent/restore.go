package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"nodeagent/agent/restore"
	"nodeagent/internal/problem"
)

func restoreCommand(in *invocation) *cobra.Command {
	var options restore.Options
	var yes bool
	cmd := &cobra.Command{
		Use: "restore [--cluster NAME] [GROUP...]", GroupID: onWorkstation,
		Short: "List backup sets, or put nodes back to one; the old volumes are kept",
		Example: "  nodeagent restore pg-00\n  nodeagent restore pg-00 --set latest --dry-run\n" +
			"  nodeagent restore --cluster etcd --set 2026-12-25T03:00:00Z\n  nodeagent restore drill-00 --from pg-00 --set latest",
		Args: func(cmd *cobra.Command, groups []string) error {
			given := cmd.Flags().Changed
			switch {
			case options.Set == "" && (given("set") || given("yes") || given("zone") || given("init-rate") || given("partial") || given("isolated") || given("force-unlock")):
				return errors.New("give --set ID, latest or a time; with no flag, restore lists the sets")
			case options.Isolated && options.From == "":
				return errors.New("--isolated goes with --from")
			case options.From != "" && options.Cluster == "" && len(groups) > 1:
				return errors.New("--from names one group, for one; with --cluster it names a cluster")
			case given("init-rate") && (options.InitRate < 100 || options.InitRate > 300):
				return errors.New("--init-rate is from 100 to 300 MiB/s")
			}
			return nil
		},
		RunE: in.action(func(ctx context.Context, groups []string) error {
			options.Groups, options.Timeout = groups, in.workstationTimeout()
			if options.Set == "" {
				return in.listSets(ctx, options)
			}
			return in.restore(ctx, options, yes)
		}),
	}
	addTargetFlags(cmd, &options.Cluster, &options.Region, &options.Profile, "restore the nodes of the cluster `NAME` together, from sets of one period")
	flags := cmd.Flags()
	flags.StringVar(&options.Set, "set", "", "restore the set `ID|latest|TIME`; a time means the newest complete set at or before it, in UTC by default")
	flags.StringVar(&options.From, "from", "", "take the sets of the group `NAME`, or with --cluster of that cluster, and leave it as it is")
	flags.BoolVar(&options.Isolated, "isolated", false, "state that the restored nodes cannot reach those of --from")
	flags.BoolVar(&options.Partial, "partial", false, "allow a set that lacks one of the node's volumes")
	flags.BoolVar(&yes, "yes", false, "do not ask")
	addForceUnlockFlag(cmd, &options.ForceUnlock)
	in.addDryRunFlag(cmd)
	flags.StringVar(&options.Zone, "zone", "", "create the volumes in `ZONE`, and replace no instance")
	flags.Int32Var(&options.InitRate, "init-rate", 0, "have EC2 load each volume at `MIBPS`, from 100 to 300; AWS charges for it")
	return cmd
}

func (in *invocation) listSets(ctx context.Context, options restore.Options) error {
	sets, err := restore.List(ctx, options, in.log)
	if err != nil {
		return err
	}
	return in.print(struct {
		Sets []restore.SetInfo `json:"sets"`
	}{sets}, func(p *page) { p.backupSets(options, sets) })
}

type restoreReport struct {
	Nodes     []*restore.Node `json:"nodes"`
	Terraform []string        `json:"terraform,omitempty"`
	Error     string          `json:"error,omitempty"`
}

func (in *invocation) restore(ctx context.Context, options restore.Options, yes bool) error {
	r, err := restore.Plan(ctx, options, in.log)
	if err != nil {
		return err
	}
	showPlan := func(p *page) { p.restorePlan(r.Nodes, options) }
	if in.dryRun {
		return in.print(restoreReport{Nodes: r.Nodes}, showPlan)
	}
	if err := in.confirm(ctx, yes, showPlan); err != nil {
		return err
	}
	outcome := r.Run(ctx)
	report := restoreReport{Nodes: r.Nodes, Error: problem.Text(outcome)}
	for _, n := range r.Nodes {
		if n.Switched {
			report.Terraform = append(report.Terraform, n.Terraform()...)
		}
	}
	if err := cmp.Or(outcome, in.print(report, func(p *page) { p.restoreResult(report, options) })); err != nil {
		return err
	}
	return r.Finish(ctx)
}
