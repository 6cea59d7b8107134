// Package roll replaces the instances of Auto Scaling groups of one, one node at a time.
package roll

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/poll"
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
}

// Node is one group's part in a roll.
type Node struct {
	Group    string `json:"group"`
	Instance string `json:"instance"`
	// Current is what the instance was launched from, and Wanted what its group launches now.
	Current string `json:"current"`
	Wanted  string `json:"wanted"`
	// Result is up-to-date, to-replace, replaced or failed.
	Result      string  `json:"result"`
	Replacement string  `json:"replacement,omitempty"`
	Seconds     float64 `json:"seconds,omitempty"`
	// OutOfServiceSeconds is the part of Seconds from the old instance's termination until the
	// replacement was seen InService.
	OutOfServiceSeconds float64 `json:"out_of_service_seconds,omitempty"`
}

const (
	upToDate  = "up-to-date"
	toReplace = "to-replace"
	replaced  = "replaced"
	failed    = "failed"
)

func (n Node) due() bool { return n.Result == toReplace }

type roller struct {
	Options
	aws      *cloud.Clients
	wait     poll.Waiter
	observer *observer
}

// Roll stops at the first failure. It returns what became of each group so far, along with any error.
func Roll(ctx context.Context, options Options, log *zap.SugaredLogger) ([]Node, error) {
	clients, err := cloud.ForWorkstation(ctx)
	if err != nil {
		return nil, err
	}
	r := roller{options, clients, poll.Waiter{Log: log}, newObserver(clients, options, log)}
	groups, peers, err := r.awaitWhole(ctx)
	var nodes []Node
	if err == nil {
		nodes, err = r.plan(ctx, groups)
	}
	if err != nil {
		return nil, r.backOutOfResumed(ctx, groups, err)
	}
	if r.DryRun {
		r.preview(ctx, nodes, peers)
		return nodes, nil
	}
	if err := r.replaceAll(ctx, nodes, groups); err != nil {
		return nodes, fmt.Errorf("%w; no further node was terminated", err)
	}
	return nodes, nil
}

func (r roller) replaceAll(ctx context.Context, nodes []Node, groups []asg.Group) error {
	// A resumed surge is first in the plan. It has passed the gate once, and will ask again before it terminates.
	if g, found := r.resumedAmong(groups); found {
		if err := r.replaceNode(ctx, nodes, 0, g); err != nil {
			return err
		}
	}
	if err := r.liftLeftoverProtection(ctx, groups); err != nil {
		return err
	}
	for slices.ContainsFunc(nodes, Node.due) {
		i, g, err := r.awaitTurn(ctx, nodes)
		if err != nil {
			return err
		}
		if incumbent(g).ID == nodes[i].Instance {
			if err := r.replaceNode(ctx, nodes, i, g); err != nil {
				return err
			}
			continue
		}
		// Auto Scaling has replaced the instance since the roll began.
		versions, err := r.readVersions(ctx, g)
		if err != nil {
			return err
		}
		nodes[i] = r.assess(g, versions)
	}
	return nil
}

// A handover is how a node came by its new instance.
type handover struct {
	group       asg.Group
	replacement asg.Member
	// down is when the old instance was terminated, or was found gone.
	down time.Time
}

func (r roller) replaceNode(ctx context.Context, nodes []Node, i int, g asg.Group) error {
	node, started := &nodes[i], time.Now()
	r = r.about(g)
	r.wait.Log.Infof("node %d of %d: replacing %s", i+1, len(nodes), node.Instance)
	replace := r.terminateAndWait
	if r.Surge {
		replace = r.surge
	}
	node.Result = failed
	done, err := replace(ctx, g)
	if done.replacement.ID != "" {
		node.Result, node.Replacement = replaced, done.replacement.ID
		node.Seconds, node.OutOfServiceSeconds = time.Since(started).Seconds(), time.Since(done.down).Seconds()
		r.wait.Log.Infof("%s is InService after %s; the node was out of service for %s",
			node.Replacement, time.Since(started).Round(time.Second), time.Since(done.down).Round(100*time.Millisecond))
		r.warnIfOutOfDate(ctx, done)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", g.Name, err)
	}
	return nil
}

// about returns a roller whose log names the group.
func (r roller) about(g asg.Group) roller {
	r.wait.Log = r.wait.Log.Named(g.Name)
	return r
}

// until polls AWS for as long as one wait may take. It tries again after an error that may pass.
func (r roller) until(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	return r.wait.Until(ctx, poll.API, func() error { return cloud.RetryOnWorkstation(try(ctx)) })
}
