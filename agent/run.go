package agent

import (
	"context"
	"time"

	"nodeagent/agent/internal/handover"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/imds"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
)

// unitGrace lets `run` outlast the `attach` that the units start beside it, with the same timeout.
// Otherwise it would give up on that one's lock, neither naming the volume nor abandoning the launch.
const unitGrace = 5 * time.Second

// Run takes the instance from power-on to InService.
func (a *Agent) Run(ctx context.Context, rerunHooks bool) error {
	return a.record(ctx, "run", func(ctx, identifying context.Context, s session) (err error) {
		action, member, err := a.findAction(identifying, s.Instance, a.config.Lifecycle.LaunchHook)
		if err != nil {
			return err
		}
		hook := launch.NewHook(action, a.config.Lifecycle, s.Records)
		hook.StartHeartbeat(ctx)
		defer func() { hook.End(ctx, err) }()
		n, err := a.identify(identifying, s.Instance, member)
		if err != nil {
			return err
		}
		// Identity and volumes share the timeout. What comes between them has its own.
		volumesTimeout, grace := timeLeft(identifying), time.Duration(0)
		if host.StartedBySystemd() {
			grace = unitGrace
		}
		b := node.Boot{Node: n, Request: node.Request{RerunHooks: rerunHooks}, Journal: s.journal}
		finishIMDS, err := imds.Verify(ctx, n)
		defer finishIMDS()
		if err != nil {
			return err
		}
		return inOrder(
			func() error { return checkCommands(ctx, n) },
			func() error { return forEach(ctx, n.Features, b, func(f node.Feature) step { return f.Prepare }) },
			func() error { return hook.WaitInWarmPool(ctx, b) },
			func() error { return forEach(ctx, n.Features, b, func(f node.Feature) step { return f.Preflight }) },
			func() error {
				defer health.PublishReady(ctx, n)()
				return attachAll(ctx, b, volumesTimeout, grace)
			},
			func() error { return enterService(ctx, b, hook) },
		)
	})
}

// Attach brings the named volumes, or all of them, into use.
func (a *Agent) Attach(ctx context.Context, only []string) error {
	return a.record(ctx, "attach", func(ctx, identifying context.Context, s session) error {
		n, err := a.identify(identifying, s.Instance, node.Membership{})
		if err != nil {
			return err
		}
		volumesTimeout := timeLeft(identifying)
		b := node.Boot{Node: n, Request: node.Request{Only: only}, Journal: s.journal}
		finishIMDS, err := imds.Verify(ctx, n)
		defer finishIMDS()
		if err != nil {
			return err
		}
		err = inOrder(
			func() error { return new(launch.Hook).WaitInWarmPool(ctx, b) },
			func() error { return attachAll(ctx, b, volumesTimeout, 0) },
			n.WriteEnvFile,
		)
		if err == nil && !needsRun(n) && (len(only) == 0 || storage.CheckWorking(n) == nil) {
			n.Records.SaveLaunched()
		}
		return err
	})
}

// Detach unmounts and detaches the configured volumes.
func (a *Agent) Detach(ctx context.Context) error {
	return a.record(ctx, "detach", func(_, bounded context.Context, s session) error {
		n, err := a.identify(bounded, s.Instance, node.Membership{})
		if err != nil {
			return err
		}
		s.journal.Enter("detach")
		return storage.Detach(bounded, n)
	})
}

type step = func(context.Context, node.Boot) error

// checkCommands stops a launch, but not a reboot, whose volumes are needed whatever has become of a check.
func checkCommands(ctx context.Context, n node.Node) error {
	err := node.CheckCommands(ctx, n.Config, n.Features)
	if err != nil && n.Records.Read().Launched() {
		n.Log.Warn(err)
		return nil
	}
	return err
}

func attachAll(ctx context.Context, b node.Boot, timeout, grace time.Duration) error {
	ctx, cancel := health.WithTimeoutUnlessReady(ctx, b.Node, timeout+grace, b.Config.Timeout+grace)
	defer cancel()
	return forEach(ctx, b.Features, b, func(f node.Feature) step { return f.Attach })
}

// enterService holds the hooks lock, but not that of the volumes: a hook may start a service that pulls in `nodeagent attach`.
func enterService(ctx context.Context, b node.Boot, hook *launch.Hook) error {
	locking, cancel := context.WithTimeout(ctx, b.Config.Timeout)
	defer cancel()
	unlock, err := b.Records.Store.Lock(locking, "hooks", b.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	// Only now, since the agent that held the lock may have done the work.
	if err := b.CheckNotInReserve(); err != nil {
		return err
	}
	l, departures := node.Launch{Boot: b, Due: b.Due(b.Request)}, b.Records.Live().Departures
	if !l.Due.Verdict {
		hook.StopHeartbeat()
	}
	if l.Due.Configure {
		// The files are about to lose configure's edits, so a rerun that fails must leave it due.
		b.Records.Save(func(st *state.State) { st.Configured, st.Healthy = false, false })
	}
	if l.Due.Health {
		b.Records.SaveHooksDue()
	} else if err := b.WriteEnvFile(); err != nil { // otherwise it is written just before the hooks
		return err
	}
	part := func(f node.Feature) func(context.Context, node.Launch) error {
		if l.Due.TakeBack && f.TakeBack != nil {
			return f.TakeBack
		}
		return f.Launch
	}
	if err := forEach(ctx, b.Features, l, part); err != nil {
		return err
	}
	if err := hook.Continue(ctx, l, departures); err != nil {
		return err
	}
	if !b.Records.Phase().Away() {
		b.Records.Save(func(st *state.State) { st.Pool = "" })
	}
	b.Records.SaveLaunched()
	if b.Records.Read().Handover.Step == state.TakingBack {
		handover.End(b.Node)
	}
	return nil
}

// needsRun is false for a config that has nothing but disks, whose launch `attach` completes.
func needsRun(n node.Node) bool {
	c := n.Config
	return c.Hooks.Script != "" || c.Hooks.Prepare != "" || c.Lifecycle.LaunchHook != "" || len(c.Files) > 0 || c.DNS.Name != ""
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
