package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/agent/fleet"
)

// addTargetFlags adds the flags that say where a workstation's command works. It needs --cluster or a group.
func addTargetFlags(cmd *cobra.Command, cluster, region, profile *string, clusterUsage string) {
	cmd.Flags().StringVar(cluster, "cluster", "", clusterUsage)
	cmd.Flags().StringVar(region, "region", "", "work in the AWS region `NAME`, in place of the environment's or the profile's")
	cmd.Flags().StringVar(profile, "profile", "", "use the AWS profile `NAME`, in place of the environment's credentials")
	checkFlags := cmd.Args
	cmd.Args = func(cmd *cobra.Command, groups []string) error {
		// An unset shell variable must not turn the gate on peers off, or aim the command at production.
		for _, name := range []string{"cluster", "region", "profile", "from", "zone"} {
			if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
				return fmt.Errorf("--%s is empty", name)
			}
		}
		switch {
		case *cluster == "" && len(groups) == 0:
			return fmt.Errorf("%s needs GROUP... or --cluster NAME", cmd.Name())
		case checkFlags != nil:
			return checkFlags(cmd, groups)
		}
		return nil
	}
}

func addForceUnlockFlag(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force-unlock", false, "take the cluster's lock at once; the command that holds it stops")
}

type nodesReport struct {
	Nodes []fleet.Node `json:"nodes"`
}

func nodesCommand(in *invocation) *cobra.Command {
	var options fleet.Options
	cmd := &cobra.Command{
		Use: "nodes [--cluster NAME] [GROUP...]", GroupID: onWorkstation,
		Short:   "Show each node of a cluster, and the state that it publishes",
		Long:    "Show each node of a cluster, and the state that it publishes.\n\nIt exits 1 unless every node is in service and none reports trouble.",
		Example: "  nodeagent nodes --cluster kafka --region us-east-1",
		RunE: in.action(func(ctx context.Context, groups []string) error {
			// A person or a monitor is waiting, so an outage of AWS is reported soon.
			options.Groups, options.Timeout = groups, cmp.Or(in.timeout, time.Minute)
			nodes, err := fleet.Nodes(ctx, options, in.log)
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
	addTargetFlags(cmd, &options.Cluster, &options.Region, &options.Profile, "list the groups whose tag nodeagent:cluster is `NAME`")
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
		row := []string{n.Group, n.Instance, n.Zone, n.Address, n.Lifecycle, p.paint(cmp.Or(stateColours[n.State], red), cmp.Or(n.State, "-")), upToDate,
			strings.Trim(n.Reason+"; "+n.Note, "; ")}
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		rows = append(rows, row)
	}
	p.table(rows)
}
