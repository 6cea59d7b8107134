package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"nodeagent/agent/restore"
	"nodeagent/internal/problem"
)

func restoreCommand(in *invocation) *cobra.Command {
	var options restore.Options
	var yes bool
	cmd := &cobra.Command{
		Use: "restore GROUP...", GroupID: onWorkstation,
		Short:   "List backup sets, or put nodes back to one; the old volumes are kept",
		Example: "  nodeagent restore pg-00\n  nodeagent restore pg-00 --set latest --dry-run\n  nodeagent restore etcd-00 etcd-01 etcd-02 --set 2026-12-25T03:00:00Z",
		Args: cobra.MatchAll(cobra.MinimumNArgs(1), func(cmd *cobra.Command, _ []string) error {
			given := cmd.Flags().Changed
			switch {
			case options.Set == "" && (given("set") || given("yes") || given("zone") || given("init-rate")):
				return errors.New("give --set ID, latest or a time; with no flag, restore lists the sets")
			case given("zone") && options.Zone == "":
				return errors.New("--zone is empty")
			case given("init-rate") && (options.InitRate < 100 || options.InitRate > 300):
				return errors.New("--init-rate is from 100 to 300 MiB/s")
			}
			return nil
		}),
		RunE: in.action(func(ctx context.Context, groups []string) error {
			options.Groups, options.Timeout = groups, in.workstationTimeout()
			if options.Set == "" {
				return in.listSets(ctx, options)
			}
			return in.restore(ctx, options, yes)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Set, "set", "", "restore the set `ID|latest|TIME`; a time means the newest complete set at or before it, in UTC by default")
	flags.BoolVar(&yes, "yes", false, "do not ask")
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
	}{sets}, func(p *page) { p.backupSets(options.Groups, sets) })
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
	if in.output == "json" { // standard output is for the one result
		var p page
		showPlan(&p)
		fmt.Fprint(os.Stderr, p.String())
	} else if err := in.print(nil, showPlan); err != nil {
		return err
	}
	if !yes {
		if err := confirmRestore(ctx); err != nil {
			return err
		}
	}
	outcome := r.Run(ctx)
	report := restoreReport{Nodes: r.Nodes, Error: errorText(outcome)}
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

func confirmRestore(ctx context.Context) error {
	if !isTerminal(os.Stdin) {
		return problem.Invalid("there is no terminal to ask on, and nothing was changed").WithRemedy("pass --yes to carry out this plan")
	}
	fmt.Fprint(os.Stderr, "\nType yes to carry out this plan: ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input means no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case text := <-answer:
		if text == "yes" || text == "y" {
			return nil
		}
	}
	return errors.New("cancelled, and nothing was changed")
}
