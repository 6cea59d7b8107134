// Package fleet shows the nodes of a cluster, from a workstation.
package fleet

import (
	"context"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/cluster/act"
	"nodeagent/agent/internal/cluster/decide"
)

// Options say which nodes to list.
type Options struct {
	// Groups are listed in the order given. With a Cluster, none means all of its groups.
	Groups  []string
	Cluster string
	// Timeout bounds the wait for AWS to answer.
	Timeout time.Duration
	// Region and Profile, if set, outrank the environment's.
	Region, Profile string
}

// Node is one instance of a group, or an empty group.
type Node decide.Node

// Nodes changes nothing. What IAM denies beyond the groups themselves, it leaves out with a warning.
func Nodes(ctx context.Context, o Options, log *zap.SugaredLogger) ([]Node, error) {
	executor, err := act.Connect(ctx, o.Region, o.Profile, log)
	if err != nil {
		return nil, err
	}
	listed, err := executor.Nodes(ctx, decide.Selection{Groups: o.Groups, Cluster: o.Cluster}, o.Timeout)
	var nodes []Node
	for _, n := range listed {
		nodes = append(nodes, Node(n))
	}
	return nodes, err
}
