package daemon

import (
	"context"
	"fmt"
	"time"

	"nodeagent/agent/internal/handover"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/journal"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/prepare"
	"nodeagent/agent/internal/script"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/hooks"
)

// workerExitWait is how long after a drain a worker may still be ending. A check that ignores SIGTERM is killed
// within it, and until then may keep a volume busy.
const workerExitWait = 6 * time.Second

// A departure is one task on the way out, and the jobs that have to make way for it.
type departure struct {
	Options
	notice
	launch, handover, workers job
}

// perform returns the event that ends the task.
func (d departure) perform(ctx context.Context, t task) event {
	served := d.Node.Records.Read().HasServed()
	if d.event == warmPool {
		d.enterPool(state.Entering)
	}
	if d.Terminate.Hook != "" {
		defer d.Terminate.Heartbeat(ctx, d.Node.Config.Lifecycle.Heartbeat)()
	}
	if t == drain {
		return d.drain(ctx, served)
	}
	if d.Terminate.Hook != "" {
		d.Node.Log.Infof("completing the hook %s, because %s", d.Terminate.Hook, d.reason)
		if err := d.Terminate.CompleteTermination(ctx); err != nil && ctx.Err() == nil {
			d.Node.Log.Errorf("the hook %s is not complete, and will have to expire: %v", d.Terminate.Hook, err)
		}
	}
	if t == park && ctx.Err() == nil {
		d.enterPool(state.Entered)
	}
	return taskEnded
}

func (d departure) enterPool(step state.Pool) {
	d.Node.Records.Save(func(st *state.State) { st.Pool = step })
	d.Node.Records.ForgetLaunch()
}

// drain fails only into the log: whatever comes of it, the termination goes on.
func (d departure) drain(ctx context.Context, served bool) event {
	n := d.Node
	n.Log.Infof("leaving, because %s", d.reason)
	// A handover finishes its drain first, so that there is no second one.
	d.handover.stop(ctx)
	n.Records.StartLeaving(d.reason)
	d.workers.interrupt()
	d.launch.stop(ctx)
	// It has no volume to wait for, so nothing waits for it.
	go n.Runner().EndCommand(prepare.Name) //nolint:errcheck // the instance is going anyway
	j := journal.Start(n.Records.Store, "watch", n.Log)
	// A Spot notice leaves no time to wait, and a load balancer knows only an instance that has been in service.
	if served && d.event != spotNotice && d.Terminate.Hook != "" && n.Records.Phase() != state.InReserve {
		d.awaitLoadBalancers(ctx, j)
	}
	err := d.drainAndDetach(ctx, j)
	j.Finish(err)
	if d.event == warmPool && n.Records.Read().Handover.Step != "" {
		handover.End(n)
	}
	if err != nil && ctx.Err() == nil {
		n.Records.SaveLive(func(l *state.Live) { l.Leaving = nodestate.DrainFailed })
		health.Flush(ctx, n)
	}
	// After a Spot notice alone there may be no action yet, so this is one attempt.
	if d.event == spotNotice && d.Terminate.Hook != "" && ctx.Err() == nil && d.Terminate.Send(ctx, lifecycle.Continue) == nil {
		return actionCompleted
	}
	return taskEnded
}

func (d departure) awaitLoadBalancers(ctx context.Context, j *journal.Journal) {
	j.Enter("deregister")
	action := d.Terminate
	action.Wait = j.Waiter()
	action.AwaitLoadBalancers(ctx, func() bool {
		spot, _ := lifecycle.SpotNotice(ctx, d.Node.Metadata) // it is asked again
		return spot
	})
}

// undoEmptyDrain is for a notice that has gone, as after hibernation. A drain that succeeded without
// coming to the detach had nothing to do, so the node never stopped serving.
func (o Options) undoEmptyDrain() {
	n := o.Node
	saved := n.Records.State()
	if last := saved.Runs["watch"]; saved.Pool == "" && last.Succeeded() && last.Phase() == "drain" && storage.CheckWorking(n) == nil {
		n.Records.StopLeaving()
	}
}

func (d departure) drainAndDetach(ctx context.Context, j *journal.Journal) error {
	n := d.Node.WithWaiter(j.Waiter())
	j.Enter("drain")
	if n.Records.Phase() == state.InReserve {
		n.Log.Info("nothing to do: this instance is in reserve")
		return nil
	}
	called, err := script.Drain(ctx, n)
	if err != nil {
		return fmt.Errorf("the drain failed, so the volumes stay attached: %w", err)
	}
	if !called && d.Terminate.Hook == "" {
		n.Log.Infof("nothing to do: there is no terminate hook, and no %s has run", hooks.Drain)
		return nil
	}
	j.Enter("detach")
	ctx, cancel := context.WithTimeout(ctx, min(n.Config.Timeout, launch.DetachTimeout))
	defer cancel()
	workersEnding := d.workers.running()
	err = storage.DetachAfterDrain(ctx, n, storage.Specs(n))
	if err == nil || !workersEnding {
		return err
	}
	// One of them may be what kept a volume busy.
	waiting, cancel := context.WithTimeout(ctx, workerExitWait)
	defer cancel()
	d.workers.stop(waiting)
	return storage.DetachAfterDrain(ctx, n, storage.Specs(n))
}
