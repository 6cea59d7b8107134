// Package restore puts nodes back to a backup set, from a workstation. It deletes nothing.
package restore

import (
	"context"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/cluster/act"
	"nodeagent/agent/internal/cluster/decide"
)

// Options say what to restore.
type Options struct {
	// Groups are the nodes to restore. With a Cluster, none means all of its nodes.
	Groups  []string
	Cluster string
	// Set is "latest", a time, or a set's id for each group with commas between.
	Set string
	// From, if set, is the group whose sets are restored, or with a Cluster the cluster. Isolated says that
	// its instances and the restored ones cannot reach each other.
	From     string
	Isolated bool
	// Partial allows a set that lacks one of the node's volumes.
	Partial bool
	// Zone, if set, gets the new volumes, and no instance is replaced.
	Zone string
	// InitRate is EC2's VolumeInitializationRate, in MiB/s, or 0.
	InitRate int32
	// Timeout bounds each wait.
	Timeout time.Duration
	// ForceUnlock takes the lock from whoever holds it.
	ForceUnlock bool
	// Region and Profile, if set, outrank the environment's.
	Region, Profile string
}

func (o Options) internal() decide.RestoreOptions {
	return decide.RestoreOptions{
		Selection: decide.Selection{Groups: o.Groups, Cluster: o.Cluster},
		Set:       o.Set, From: o.From, Isolated: o.Isolated, Partial: o.Partial, Zone: o.Zone, InitRate: o.InitRate, Timeout: o.Timeout,
	}
}

// List returns the sets of each group, the newest first.
func List(ctx context.Context, options Options, log *zap.SugaredLogger) ([]SetInfo, error) {
	executor, err := act.Connect(ctx, options.Region, options.Profile, log)
	if err != nil {
		return nil, err
	}
	sets, err := executor.ListSets(ctx, options.internal())
	if err != nil {
		return nil, err
	}
	return convert(sets, func(set decide.SetInfo) SetInfo { return SetInfo(set) }), nil
}

// Restore is a plan that is ready to run.
type Restore struct {
	// Nodes are the plan, and Run updates them with what it does.
	Nodes []*Node

	options  Options
	executor *act.Executor
	restore  *decide.Restore
}

// Plan changes nothing. It fails unless every group can be restored.
func Plan(ctx context.Context, options Options, log *zap.SugaredLogger) (*Restore, error) {
	restore, err := decide.NewRestore(options.internal())
	if err != nil {
		return nil, err
	}
	executor, err := act.Connect(ctx, options.Region, options.Profile, log)
	if err == nil {
		err = executor.PlanRestore(ctx, restore)
	}
	if err != nil {
		return nil, err
	}
	return &Restore{convert(restore.Nodes, newNode), options, executor, restore}, nil
}

// Run takes the lock, and carries out the plan. Until Finish, another Plan and Run resume this restore.
func (r *Restore) Run(ctx context.Context) error {
	err := r.executor.RunRestore(ctx, r.restore, r.options.ForceUnlock, r.options.Timeout)
	for i, done := range r.restore.Nodes {
		*r.Nodes[i] = *newNode(done)
	}
	return err
}

// Finish records that the restore is over, so that the next one starts afresh, and frees the lock. Show the
// result first: after a kill in between, the same command then shows it again.
func (r *Restore) Finish(ctx context.Context) error { return r.executor.FinishRestore(ctx, r.restore) }
