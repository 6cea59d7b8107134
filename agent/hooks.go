package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

func (a *Agent) hookRunner() hooks.Runner {
	return hooks.Runner{RunDir: runDir, CopyPath: keptScriptPath, LogPath: hookLogPath, Log: a.log.Named("hook")}
}

// hooksDue says which functions this run has to call.
func (b *boot) hooksDue() (configure, health bool) {
	if b.config.Hooks.Script == "" {
		return false, false
	}
	configure = b.rerunHooks || !b.saved.Configured
	return configure, configure || !b.saved.Healthy || b.verdictOwed()
}

// loadScriptIfDue spares an ordinary reboot the fetch, so that it works while S3 is down.
func (b *boot) loadScriptIfDue(ctx context.Context) (err error) {
	if _, due := b.hooksDue(); due && b.script == nil {
		b.script, err = b.loadScript(ctx)
	}
	return err
}

// lockHooks also starts the timeout afresh, for the lock and the files. The volume lock is free by
// now, since a hook may start a service that pulls in `nodeagent attach`.
func (b *boot) lockHooks(ctx context.Context) error {
	b.restartTimeout(b.config.Timeout)
	bounded, cancel := b.bounded(ctx)
	defer cancel()
	unlock, err := store.Lock(bounded, "hooks", b.wait)
	if err != nil {
		return err
	}
	b.unlockHooks = unlock
	// The agent that held the lock may have done the work.
	if b.recall(); !b.verdictOwed() {
		b.stopHeartbeat()
	}
	return b.loadScriptIfDue(ctx)
}

func (b *boot) runHooks(ctx context.Context) error {
	configure, health := b.hooksDue()
	if !health {
		return b.publishVariables(ctx)
	}
	h := b.config.Hooks
	phase, timeout := "health", h.HealthTimeout
	if configure {
		phase, timeout = "configure", h.ConfigureTimeout
	}
	b.journal.enter(phase)
	if err := b.checkStaying(ctx); err != nil {
		return err
	}
	shell, err := b.startShell(ctx, b.script, timeout)
	if err != nil {
		return err
	}
	defer shell.Close()
	for _, function := range []string{hooks.Configure, hooks.Health} {
		if !shell.Defines(function) {
			return fmt.Errorf("%w: %s does not define %s; add it, if only as `%[3]s() { :; }`", hooks.ErrScript, h.Script, function)
		}
	}
	if configure {
		before := b.fileVersions()
		if err := b.call(ctx, shell, hooks.Configure, h.ConfigureTimeout); err != nil {
			return err
		}
		b.remember(func(st *state.State) { st.Configured, st.EditedFiles = true, b.editedSince(before) })
		b.journal.enter("health")
	}
	if err := b.applyLateOwners(ctx); err != nil {
		return err
	}
	if err := b.call(ctx, shell, hooks.Health, h.HealthTimeout); err != nil {
		return err
	}
	b.remember(func(st *state.State) { st.Healthy = true })
	return nil
}

// startShell ends any hook that is still running, and gives the script's top level as long as its
// first function. The old hook goes first: it could be writing to a volume about to be called empty.
func (a *Agent) startShell(ctx context.Context, script *hooks.Script, timeout time.Duration) (*hooks.Shell, error) {
	if err := a.hookRunner().EndRunning(); err != nil {
		return nil, err
	}
	env, err := a.publish()
	if err != nil {
		return nil, err
	}
	for name, value := range a.config.Hooks.Env {
		env = append(env, name+"="+value)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer a.wait.Remind(ctx, "the top level of the hook script")()
	return a.hookRunner().Start(ctx, script, a.nodeID, a.instance.IP, env)
}

func (a *Agent) call(ctx context.Context, shell *hooks.Shell, function string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer a.wait.Announce(ctx, function)()
	return shell.Call(ctx, function)
}

// applyLateOwners applies the owners that configure_cluster_node was to create.
func (b *boot) applyLateOwners(ctx context.Context) error {
	b.restartTimeout(b.config.Timeout)
	pending := slices.DeleteFunc(slices.Clone(b.config.Volumes), func(v volumes.Spec) bool { return !b.ready[v.Name].OwnerPending })
	if len(pending) > 0 {
		err := b.withVolumes(ctx, func(ctx context.Context, manager *volumes.Manager) error {
			for _, v := range pending {
				if err := manager.Own(ctx, v, b.ready[v.Name]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return b.ownLateFiles()
}
