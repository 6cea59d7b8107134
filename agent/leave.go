package agent

import (
	"context"
	"fmt"
	"time"

	"nodeagent/agent/internal/lifecycle"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

const (
	// watchPace costs little of a Spot notice's two minutes.
	watchPace = time.Second
	// leaveTimeout bounds each step of leaving but the drain: a stuck step must not hold up termination.
	leaveTimeout = time.Minute
)

// Detach unmounts and detaches the configured volumes.
func (a *Agent) Detach(ctx context.Context) error {
	return a.recorded("detach", func() error { return inOrder(ctx, a.findInstance, a.findNode, a.detach) })
}

func (a *Agent) detach(ctx context.Context) error {
	a.journal.enter("detach")
	return a.withVolumes(ctx, func(ctx context.Context, manager *volumes.Manager) error {
		return manager.Detach(ctx, a.config.Volumes)
	})
}

// A watcher follows the instance out of service, and back into it from a warm pool.
type watcher struct {
	*Agent
	// terminate is nil if there is no terminate hook.
	terminate *lifecycle.Action
	// served means that the instance has been in service, so that a warm pool is a way out and not in.
	served bool
	// pooled means that it has gone back to one.
	pooled bool
	// left and released mean that the drain, and the terminate action, are behind it.
	left, released bool
}

// Watch returns nil when ctx ends, having drained nothing for that.
func (a *Agent) Watch(ctx context.Context) error {
	written, w := a.config, &watcher{Agent: a}
	if a.config.Lifecycle.TerminateHook == "" && a.config.Hooks.Script == "" {
		a.log.Info("idle: the config has no terminate hook and no hook script")
		<-ctx.Done()
		return nil
	}
	if err := inOrder(ctx, a.findInstance, w.findTerminateHook, a.findNode); err != nil && ctx.Err() == nil {
		return err
	}
	w.served = a.saved.Continued || a.saved.Healthy
	a.log.Info("watching for termination, a return to the warm pool and Spot notices")
	for ctx.Err() == nil {
		if w.look(ctx) {
			// A running or hibernated pool hands an instance back with no boot to start `run`.
			_ = New(written, a.log).Run(ctx, false) // it logs and records its own outcome
		}
		select {
		case <-time.After(watchPace):
		case <-ctx.Done():
		}
	}
	return nil
}

func (w *watcher) findTerminateHook(ctx context.Context) (err error) {
	if hook := w.config.Lifecycle.TerminateHook; hook != "" {
		w.terminate, err = w.findAction(ctx, hook)
	}
	return err
}

// look acts on what the metadata service says now, and reports a return from the warm pool.
func (w *watcher) look(ctx context.Context) (returned bool) {
	target, targetErr := lifecycle.ReadTarget(ctx, w.metadata)
	spot, spotErr := lifecycle.SpotNotice(ctx, w.metadata)
	switch {
	case target.Terminated() || target.Warmed() && w.served:
		if !w.released {
			if w.pooled = target.Warmed(); w.pooled {
				w.remember(forgetLaunch)
			}
			w.leave(ctx, "the target lifecycle state is "+string(target), true)
		}
	case spot:
		if !w.left {
			w.leave(ctx, "there is a Spot notice", false)
		}
	case target == "InService" && targetErr == nil && spotErr == nil:
		returned = w.pooled
		w.served, w.pooled, w.left, w.released = true, false, false, false
	}
	return returned
}

// leave drains and detaches once, and completes the terminate action whatever came of that.
// After a Spot notice alone, there may be no action yet.
func (w *watcher) leave(ctx context.Context, reason string, actionDue bool) {
	w.log.Infof("leaving, because %s", reason)
	if w.terminate != nil {
		defer w.terminate.Heartbeat(ctx, w.config.Lifecycle.Heartbeat)()
	}
	if !w.left {
		w.left = true
		_ = w.recorded("watch", func() error { return w.drainAndDetach(ctx) }) // it logs its own failure
	}
	var err error
	switch {
	case ctx.Err() != nil || w.terminate == nil:
	case actionDue:
		err = w.terminate.CompleteTermination(ctx)
	default:
		err = w.terminate.Send(ctx, lifecycle.Continue)
		actionDue = err == nil
	}
	if w.released = actionDue; err != nil && (actionDue || !lifecycle.NoAction(err)) {
		w.log.Errorf("the hook %s is not complete, and will have to expire: %v", w.terminate.Hook, err)
	}
}

func (w *watcher) drainAndDetach(ctx context.Context) error {
	w.journal.enter("drain")
	w.shortenTimeout(leaveTimeout)
	w.recall()
	w.recallVolumes()
	drained, err := w.drain(ctx)
	if err != nil {
		return fmt.Errorf("the drain failed, so the volumes stay attached: %w", err)
	}
	if !drained && w.terminate == nil {
		w.log.Infof("nothing to do: there is no terminate hook and no %s", hooks.Drain)
		return nil
	}
	w.shortenTimeout(leaveTimeout)
	return w.detach(ctx)
}

// drain does not take the hook lock: it ends a running hook rather than wait for it.
func (a *Agent) drain(ctx context.Context) (defined bool, err error) {
	if a.config.Hooks.Script == "" {
		return false, nil
	}
	script, err := a.loadScript(ctx)
	if err != nil {
		return false, err
	}
	shell, err := a.startShell(ctx, script, a.config.Hooks.DrainTimeout)
	if err != nil {
		return false, err
	}
	defer shell.Close()
	if !shell.Defines(hooks.Drain) {
		return false, nil
	}
	return true, a.call(ctx, shell, hooks.Drain, a.config.Hooks.DrainTimeout)
}
