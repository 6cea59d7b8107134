package act

import (
	"context"
	"slices"
	"time"

	"nodeagent/agent/internal/cluster/decide"
)

// Nodes lists the instances, from one view.
func (e *Executor) Nodes(ctx context.Context, selection decide.Selection, timeout time.Duration) ([]decide.Node, error) {
	v, err := e.look(ctx, e.newReader(), decide.NodesQuery(selection), timeout)
	if err != nil {
		return nil, err
	}
	nodes, notes, err := decide.Nodes(v, selection)
	e.log(notes)
	return nodes, err
}

// Roll returns what became of each group so far, along with any error. A repair first passes its plan to confirm.
func (e *Executor) Roll(ctx context.Context, options decide.RollOptions, forceUnlock bool, confirm func([]decide.RollNode) error) ([]decide.RollNode, error) {
	reader := e.newReader()
	if options.Repair && !options.DryRun {
		preview := options
		preview.DryRun = true
		plan, err := e.Roll(ctx, preview, false, nil)
		for _, node := range plan {
			if node.Result == decide.ToReplace {
				options.Approved = append(options.Approved, node.Instance)
			}
		}
		if err == nil && len(options.Approved) > 0 {
			err = confirm(plan)
		}
		if err != nil {
			return nil, err
		}
	}
	if options.Cluster != "" && !options.DryRun {
		// A mistyped name must leave no lock behind.
		v, err := e.look(ctx, reader, options.Query(), options.Timeout)
		if err == nil {
			_, _, err = options.Pick(&v)
		}
		defer e.Unlock(ctx)
		if err == nil {
			err = e.lock(ctx, []string{options.Cluster}, "roll", forceUnlock, options.Timeout)
		}
		if err != nil {
			return nil, err
		}
		options.Locked = len(e.locks) > 0
	}
	roll := decide.NewRoll(options)
	err := e.run(ctx, reader, roll)
	if err == nil {
		_ = e.renewLocks(context.WithoutCancel(ctx)) // only a lost lock matters now
		err = e.lockLost()
	}
	return roll.Nodes(), err
}

// ListSets returns the sets that a restore would choose from.
func (e *Executor) ListSets(ctx context.Context, options decide.RestoreOptions) ([]decide.SetInfo, error) {
	reader, targets := e.newReader(), options.Groups
	for {
		v, err := e.look(ctx, reader, options.SetsQuery(targets), options.Timeout)
		if err != nil {
			return nil, err
		}
		if targets, err = options.Targets(&v); err != nil {
			return nil, err
		}
		if slices.Equal(options.SetsQuery(targets).Sets, v.Query.Sets) {
			return options.ListSets(&v, targets)
		}
	}
}

// PlanRestore changes nothing.
func (e *Executor) PlanRestore(ctx context.Context, restore *decide.Restore) error {
	return e.run(ctx, e.newReader(), restore)
}

// RunRestore carries out a plan. If it succeeds, it keeps the lock for FinishRestore.
func (e *Executor) RunRestore(ctx context.Context, restore *decide.Restore, forceUnlock bool, timeout time.Duration) (err error) {
	if err = e.lock(ctx, restore.Clusters(), "restore", forceUnlock, timeout); err == nil {
		restore.Confirm()
		err = e.run(ctx, e.newReader(), restore)
	}
	if err != nil {
		e.Unlock(ctx)
	}
	return err
}

// FinishRestore records that a restore is over.
func (e *Executor) FinishRestore(ctx context.Context, restore *decide.Restore) error {
	defer e.Unlock(ctx)
	restore.Finish()
	return e.run(ctx, e.newReader(), restore)
}
