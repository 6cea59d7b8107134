package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

func (a *Agent) hookRunner() hooks.Runner {
	return hooks.Runner{RunDir: runDir, LogPath: hookLogPath, Log: a.log.Named("hook")}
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

func (a *Agent) loadScript(ctx context.Context) (script *hooks.Script, err error) {
	h := a.config.Hooks
	if _, _, inS3 := config.S3Location(h.Script); !inS3 {
		return readLocalScript(ctx, h)
	}
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	err = a.download(ctx, h.Script, func(body io.Reader) (err error) {
		script, err = hooks.Read(ctx, h.Script, body, h.SHA256)
		return err
	})
	return script, err
}

func readLocalScript(ctx context.Context, h config.Hooks) (*hooks.Script, error) {
	file, err := os.Open(h.Script)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; it is read before any volume or file is in place, so put it on the root disk or in S3", hooks.ErrScript, err)
	}
	defer file.Close()
	return hooks.Read(ctx, h.Script, file, h.SHA256)
}

// Validate checks what can be checked offline beyond the config itself: a local hook script.
// It returns the script's path if it checked one.
func Validate(ctx context.Context, cfg *config.Config) (script string, err error) {
	h := cfg.Hooks
	if cfg.NodeID != "" {
		h.Script = strings.ReplaceAll(h.Script, "{node_id}", cfg.NodeID)
	}
	if _, _, inS3 := config.S3Location(h.Script); inS3 || h.Script == "" || len(config.Placeholders(h.Script)) > 0 {
		return "", nil
	}
	_, err = readLocalScript(ctx, h)
	return h.Script, err
}

// download hands an S3 object to use, again from the start if the transfer breaks.
func (a *Agent) download(ctx context.Context, location string, use func(io.Reader) error) error {
	bucket, key, _ := config.S3Location(location)
	return a.wait.Until(ctx, poll.API, func() error {
		body, err := a.aws.Object(ctx, bucket, key)
		if err == nil {
			defer body.Close()
			err = use(body)
		}
		if _, broke := errors.AsType[*net.OpError](err); broke || awserr.Transient(err) || errors.Is(err, io.ErrUnexpectedEOF) {
			return poll.Pending("S3 (%v)", err)
		}
		return err
	})
}

// lockHooks also starts the timeout afresh, for the lock and the files. The volume lock is free by
// now, since a hook may start a service that pulls in `nodeagent attach`.
func (b *boot) lockHooks(ctx context.Context) error {
	b.deadline = time.Now().Add(b.config.Timeout)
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
		if err := b.call(ctx, shell, hooks.Configure, h.ConfigureTimeout); err != nil {
			return err
		}
		b.remember(func(st *state.State) { st.Configured = true })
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
	b.deadline = time.Now().Add(b.config.Timeout)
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
