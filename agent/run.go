package agent

import (
	"context"
	"errors"
	"fmt"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
)

// A boot is one `run` or `attach`.
type boot struct {
	*Agent
	rerunHooks bool

	// launch is nil if there is no launch hook, or if this is `attach`.
	launch        *lifecycle.Action
	stopHeartbeat func()
	// imdsChecked is closed when the background check of the metadata options ends.
	imdsChecked chan struct{}
	script      *hooks.Script
	unlockHooks func()
	// lateFiles have owners that did not exist when they were written.
	lateFiles []config.File
}

func (a *Agent) newBoot() *boot {
	return &boot{Agent: a, stopHeartbeat: func() {}, unlockHooks: func() {}}
}

// Run takes the instance from power-on to InService.
func (a *Agent) Run(ctx context.Context, rerunHooks bool) error {
	b := a.newBoot()
	b.rerunHooks = rerunHooks
	return b.perform(ctx, "run",
		b.findInstance,
		b.findLaunchHook,
		b.startHeartbeat,
		b.findNode,
		b.checkIMDS,
		b.waitInWarmPool,
		b.loadScriptIfDue,
		b.attachAll,
		b.lockHooks,
		b.writeFiles,
		b.runHooks,
		b.checkMounts,
		b.continueLaunch,
	)
}

// Attach brings the named volumes, or all of them, into use.
func (a *Agent) Attach(ctx context.Context, only []string) error {
	b := a.newBoot()
	return b.perform(ctx, "attach",
		b.findInstance,
		b.findNode,
		b.checkIMDS,
		b.waitInWarmPool,
		func(ctx context.Context) error { return b.attach(ctx, only) },
		b.publishVariables,
	)
}

func (b *boot) perform(ctx context.Context, command string, steps ...func(context.Context) error) error {
	return b.recorded(command, func() error {
		defer func() { b.unlockHooks() }()
		err := inOrder(ctx, steps...)
		b.stopHeartbeat()
		if err != nil {
			b.failLaunch(ctx, err)
		}
		b.awaitIMDSCheck()
		return err
	})
}

// continueLaunch is the only place that puts a node in service. Reaching it means that the health
// function, if there is one, returned 0 in this very run.
func (b *boot) continueLaunch(ctx context.Context) error {
	if !b.verdictOwed() {
		return nil
	}
	b.journal.enter("lifecycle")
	err := b.launch.CompleteLaunch(ctx, lifecycle.Continue)
	if errors.Is(err, lifecycle.ErrUnconfirmed) {
		b.log.Warn(err)
		return nil
	} else if err != nil {
		return fmt.Errorf("the node is ready, but not in service: %w", err)
	}
	b.remember(func(st *state.State) { st.Continued = true })
	return nil
}

func (b *boot) verdictOwed() bool { return b.launch != nil && !b.saved.Continued }

// failLaunch abandons the instance if the config says so, and if a new one could do better.
func (b *boot) failLaunch(ctx context.Context, cause error) {
	if b.recall(); !b.verdictOwed() {
		return
	}
	if !b.config.Lifecycle.Abandon || ctx.Err() != nil || ExitCode(cause) == exitRefused || errors.Is(cause, state.ErrLocked) {
		b.log.Infof("sending no verdict: the instance stays up until the hook %s expires", b.launch.Hook)
		return
	}
	if err := b.launch.CompleteLaunch(ctx, lifecycle.Abandon); err != nil {
		b.log.Warnf("could not abandon the launch: %v", err)
	}
}
