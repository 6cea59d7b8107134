package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/agent/fleet"
	"nodeagent/agent/roll"
)

func fleetCommands(in *invocation) []*cobra.Command {
	return []*cobra.Command{nodesCommand(in), rollCommand(in)}
}

// addClusterFlag also makes the command need that flag or a group.
func addClusterFlag(cmd *cobra.Command, cluster *string, usage string) {
	cmd.Flags().StringVar(cluster, "cluster", "", usage)
	cmd.Args = func(cmd *cobra.Command, groups []string) error {
		switch {
		// An unset shell variable must not turn the gate on peers off.
		case cmd.Flags().Changed("cluster") && *cluster == "":
			return errors.New("--cluster is empty")
		case *cluster == "" && len(groups) == 0:
			return fmt.Errorf("%s needs GROUP... or --cluster NAME", cmd.Name())
		}
		return nil
	}
}

type nodesReport struct {
	Nodes []fleet.Node `json:"nodes"`
}

func nodesCommand(in *invocation) *cobra.Command {
	var cluster string
	cmd := &cobra.Command{
		Use: "nodes [--cluster NAME] [GROUP...]", GroupID: onWorkstation,
		Short:   "Show each node of a cluster, and the state that it publishes",
		Long:    "Show each node of a cluster, and the state that it publishes.\n\nIt exits 1 unless every node is in service and none reports trouble.",
		Example: "  AWS_REGION=us-east-1 nodeagent nodes --cluster kafka",
		RunE: in.action(func(ctx context.Context, groups []string) error {
			// A person or a monitor is waiting, so an outage of AWS is reported soon.
			nodes, err := fleet.Nodes(ctx, fleet.Options{Groups: groups, Cluster: cluster, Timeout: cmp.Or(in.timeout, time.Minute)}, in.log)
			if err != nil {
				return err
			}
			err = in.print(nodesReport{nodes}, func(p *page) { p.fleet(nodes) })
			if err == nil && slices.ContainsFunc(nodes, func(n fleet.Node) bool { return !n.OK }) {
				return errReported
			}
			return err
		}),
	}
	addClusterFlag(cmd, &cluster, "list the groups whose tag nodeagent:cluster is `NAME`")
	return cmd
}

// plain is the terminal's own colour. Every cell of a coloured column needs a code of the same length, or
// the columns after it would not line up.
const plain = "39"

var stateColours = map[string]string{"": plain, "healthy": green, "starting": yellow, "ready": yellow, "leaving": yellow}

func (p *page) fleet(nodes []fleet.Node) {
	rows := [][]string{{"GROUP", "INSTANCE", "ZONE", "ADDRESS", "LIFECYCLE", p.paint(plain, "STATE"), "UP TO DATE", "REASON"}}
	for _, n := range nodes {
		upToDate := ""
		if n.UpToDate != nil {
			upToDate = map[bool]string{true: "yes", false: "no"}[*n.UpToDate]
		}
		row := []string{n.Group, n.Instance, n.Zone, n.Address, n.Lifecycle, p.paint(cmp.Or(stateColours[n.State], red), cmp.Or(n.State, "-")), upToDate, n.Reason}
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		rows = append(rows, row)
	}
	p.table(rows)
}

type rollReport struct {
	Nodes []roll.Node `json:"nodes"`
	Error string      `json:"error,omitempty"`
}

func rollCommand(in *invocation) *cobra.Command {
	var (
		cluster    string
		all, surge bool
	)
	cmd := &cobra.Command{
		Use: "roll [--cluster NAME] [GROUP...]", GroupID: onWorkstation,
		Short: "Replace out-of-date nodes one at a time",
		Example: "  AWS_REGION=us-east-1 nodeagent roll --cluster kafka --surge --dry-run\n" +
			"  AWS_REGION=us-east-1 nodeagent roll --cluster kafka --all kafka-01",
		RunE: in.action(func(ctx context.Context, groups []string) error {
			options := roll.Options{Groups: groups, Cluster: cluster, All: all, Surge: surge, DryRun: in.dryRun, Timeout: in.workstationTimeout()}
			nodes, err := roll.Roll(ctx, options, in.log)
			if nodes == nil {
				return err
			}
			return cmp.Or(err, in.print(rollReport{nodes, errorText(err)}, func(p *page) { p.roll(nodes) }))
		}),
	}
	addClusterFlag(cmd, &cluster, "replace nodes of the cluster `NAME`, each only while all the others are healthy")
	cmd.Flags().BoolVar(&surge, "surge", false, "keep each old instance in service until its replacement is ready")
	cmd.Flags().BoolVar(&all, "all", false, "replace nodes that are up to date too")
	in.addDryRunFlag(cmd)
	return cmd
}

func (p *page) roll(nodes []roll.Node) {
	rows := [][]string{{"GROUP", "INSTANCE", "LAUNCHED FROM", "GROUP LAUNCHES", "RESULT"}}
	for _, n := range nodes {
		result := n.Result
		if n.Replacement != "" {
			result += fmt.Sprintf(" by %s in %s, out of service for %.1fs", n.Replacement, time.Duration(n.Seconds)*time.Second, n.OutOfServiceSeconds)
		}
		rows = append(rows, []string{n.Group, n.Instance, n.Current, n.Wanted, result})
	}
	p.table(rows)
}
