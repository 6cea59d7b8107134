// Package roll replaces the instances of Auto Scaling groups of one, one node at a time.
package roll

import (
	"context"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/cluster/act"
	"nodeagent/agent/internal/cluster/decide"
)

// Options say what to roll.
type Options struct {
	// Groups are the nodes to replace. With a Cluster, none means all of its nodes.
	Groups []string
	// Cluster, if set, makes each termination wait for every other node with that nodeagent:cluster tag.
	Cluster string
	// All replaces nodes that are up to date too.
	All, DryRun bool
	// Surge keeps each old instance in service until its replacement is ready for the volumes.
	Surge bool
	// Timeout bounds each wait: for the cluster to be whole, and for one replacement.
	Timeout time.Duration
	// Soak is how long a replacement that publishes must stay healthy.
	Soak time.Duration
	// Rollback is Surge, with the old instance kept in reserve until the new one has soaked.
	Rollback bool
	// Repair replaces only the nodes that are broken, together. Confirm, if set, sees its plan first, and may refuse it.
	Repair  bool
	Confirm func(plan []Node) error
	// ForceUnlock takes the cluster's lock from whoever holds it.
	ForceUnlock bool
	// Region and Profile, if set, outrank the environment's.
	Region, Profile string
}

// Node is one group's part in a roll.
type Node decide.RollNode

func exported(internal []decide.RollNode) (nodes []Node) {
	for _, n := range internal {
		nodes = append(nodes, Node(n))
	}
	return nodes
}

// Roll stops at the first failure. It returns what became of each group so far, along with any error.
func Roll(ctx context.Context, o Options, log *zap.SugaredLogger) ([]Node, error) {
	executor, err := act.Connect(ctx, o.Region, o.Profile, log)
	if err != nil {
		return nil, err
	}
	nodes, err := executor.Roll(ctx, decide.RollOptions{
		Selection: decide.Selection{Groups: o.Groups, Cluster: o.Cluster},
		All:       o.All, DryRun: o.DryRun, Surge: o.Surge, Rollback: o.Rollback, Repair: o.Repair, Soak: o.Soak, Timeout: o.Timeout,
	}, o.ForceUnlock, func(plan []decide.RollNode) error {
		if o.Confirm == nil {
			return nil
		}
		return o.Confirm(exported(plan))
	})
	return exported(nodes), err
}
