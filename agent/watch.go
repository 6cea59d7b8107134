package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
)

const (
	// watchPace costs little of a Spot notice's two minutes.
	watchPace = time.Second
	// leaveTimeout bounds each step of leaving but the drain: a stuck step must not hold up termination.
	leaveTimeout = time.Minute
)

// A watcher follows the instance out of service, and back into it from a warm pool.
type watcher struct {
	*Agent
	// written is the config before its expansion.
	written *config.Config
	// terminate is nil if there is no terminate hook.
	terminate *lifecycle.Action
	// serving means that a warm pool would be a way out of service, and not a way in.
	serving bool
	// drained and released mean that the drain, and the terminate action, are behind it.
	drained, released bool
	// stopRun ends the run that a return from the pool started, and waits for it.
	stopRun func()
}

// Watch returns nil when ctx ends, having drained nothing for that.
func (a *Agent) Watch(ctx context.Context) error {
	w := &watcher{Agent: a, written: a.config, stopRun: func() {}}
	// With a launch hook alone it still has to note a return to a warm pool.
	if l := a.config.Lifecycle; l.LaunchHook == "" && l.TerminateHook == "" && a.config.Hooks.Script == "" {
		a.log.Info("idle: the config has no lifecycle hook and no hook script")
		<-ctx.Done()
		return nil
	}
	if err := inOrder(ctx, a.findInstance, w.findTerminateHook, a.findNode); err != nil && ctx.Err() == nil {
		return err
	}
	w.serving = a.saved.Continued || a.saved.Healthy || a.saved.Pool == state.Entering
	a.log.Info("watching for termination, a return to the warm pool and Spot notices")
	for ctx.Err() == nil {
		w.look(ctx)
		select {
		case <-time.After(watchPace):
		case <-ctx.Done():
		}
	}
	w.stopRun()
	return nil
}

func (w *watcher) findTerminateHook(ctx context.Context) (err error) {
	if hook := w.config.Lifecycle.TerminateHook; hook != "" {
		w.terminate, err = w.findAction(ctx, hook)
	}
	return err
}

// look acts on what the metadata service says now.
func (w *watcher) look(ctx context.Context) {
	target, targetErr := lifecycle.ReadTarget(ctx, w.metadata)
	spot, spotErr := lifecycle.SpotNotice(ctx, w.metadata)
	reason := "the target lifecycle state is " + string(target)
	switch {
	case target.Terminated():
		if !w.released {
			w.drained = w.drained || target.Warmed() && !w.serving // a spare has nothing to drain
			w.released = w.leave(ctx, reason, true)
		}
	case target.Warmed() && w.serving:
		w.remember(func(st *state.State) { forgetLaunch(st); st.Pool = state.Entering })
		if w.leave(ctx, reason, true); ctx.Err() == nil {
			w.serving = false
			w.remember(func(st *state.State) { forgetLaunch(st); st.Pool = state.Entered })
		}
	case spot:
		if !w.drained {
			w.released = w.leave(ctx, "there is a Spot notice", false)
		}
	case target == "InService" && targetErr == nil && spotErr == nil:
		w.serving, w.drained, w.released = true, false, false
		if w.saved.Pool != "" {
			w.startRun(ctx)
		}
	}
}

// startRun is for a running or hibernated pool, which hands an instance back with no boot to start `run`.
func (w *watcher) startRun(ctx context.Context) {
	w.remember(func(st *state.State) { st.Pool = "" })
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	w.stopRun = func() { cancel(); <-done }
	go func() {
		defer close(done)
		_ = New(w.written, w.log).Run(ctx, false) // it logs and records its own outcome
	}()
}

// leave drains and detaches once, and completes the terminate action whatever came of that.
// After a Spot notice alone there may be no action yet, and then it returns false.
func (w *watcher) leave(ctx context.Context, reason string, actionDue bool) (released bool) {
	w.log.Infof("leaving, because %s", reason)
	if w.terminate != nil {
		defer w.terminate.Heartbeat(ctx, w.config.Lifecycle.Heartbeat)()
	}
	if w.stopRun(); !w.drained {
		w.drained = true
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
	if err != nil && (actionDue || !lifecycle.NoAction(err)) {
		w.log.Errorf("the hook %s is not complete, and will have to expire: %v", w.terminate.Hook, err)
	}
	return actionDue
}

func (w *watcher) drainAndDetach(ctx context.Context) error {
	w.journal.enter("drain")
	w.restartTimeout(leaveTimeout)
	w.recall()
	w.recallVolumes()
	drained, err := w.drain(ctx)
	if err != nil {
		return fmt.Errorf("the drain failed, so the volumes stay attached: %w", err)
	}
	if !drained && w.terminate == nil {
		w.log.Infof("nothing to do: there is no terminate hook, and no %s has run", hooks.Drain)
		return nil
	}
	w.restartTimeout(leaveTimeout)
	return w.detach(ctx)
}

// drain does not take the hook lock: it ends a running hook rather than wait for it.
func (a *Agent) drain(ctx context.Context) (called bool, err error) {
	if a.config.Hooks.Script == "" {
		return false, nil
	}
	// Another instance may be serving under this node_id, and a drain by id would hit that one.
	if known := a.saved.Volumes; len(known) > 0 && !a.saved.Configured && !slices.ContainsFunc(known, func(v state.Volume) bool { return v.Disk != "" }) {
		a.log.Info("nothing to drain: this instance never got its volumes")
		return false, nil
	}
	script, err := a.loadScriptOrKeptCopy(ctx)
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
