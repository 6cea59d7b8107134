// Package script loads the hook script, and calls its functions when they are due.
package script

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// NewFeature is for one command, which runs the very text that it checked before it touched a volume.
func NewFeature() node.Feature {
	var checked *hooks.Script
	// An ordinary reboot is spared the fetch, so that it works while S3 is down.
	loadIf := func(ctx context.Context, n node.Node, due node.Due) (err error) {
		if due.TakeBack {
			checked, err = loadReserve(ctx, n)
		} else if due.Health && checked == nil {
			checked, err = load(ctx, n)
		}
		return err
	}
	return node.Feature{
		Preflight: func(ctx context.Context, b node.Boot) error {
			err := loadIf(ctx, b.Node, b.Due(b.Request))
			if err != nil {
				b.Journal.Enter("script") // or the failure would be reported as the previous phase's
			}
			return err
		},
		Ready: func(_ context.Context, n node.Node) (string, error) {
			if checked == nil {
				return "", nil
			}
			return "the hook script lacks a function", checkDefines(n, checked.MayDefine, hooks.Configure, hooks.Health)
		},
		Launch: func(ctx context.Context, l node.Launch) error {
			if err := loadIf(ctx, l.Node, l.Due); err != nil || !l.Due.Health {
				return err
			}
			return configureAndCheck(ctx, l, checked)
		},
		Plan: func(ctx context.Context, n node.Node, due node.Due) ([]volumes.Step, error) {
			return plan(due), loadIf(ctx, n, due)
		},
		Check: check,
		Policy: func(s iam.Scope) []iam.Statement {
			return []iam.Statement{files.ReadStatement(s, s.Config.Hooks.Script)}
		},
	}
}

func plan(due node.Due) (steps []volumes.Step) {
	if due.Configure {
		steps = append(steps, volumes.Step{Action: "call", Detail: hooks.Configure})
	}
	if due.Health {
		steps = append(steps, volumes.Step{Action: "call", Detail: hooks.Health})
	}
	return steps
}

func check(ctx context.Context, n node.Node) []node.Check {
	if n.Config.Hooks.Script == "" {
		return nil
	}
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	script, err := load(ctx, n)
	if err == nil {
		err = checkDefines(n, script.MayDefine, hooks.Configure, hooks.Health)
	}
	return []node.Check{node.Checked("hook script", err, "%s parses", n.Config.Hooks.Script)}
}

func checkDefines(n node.Node, defines func(string) bool, functions ...string) error {
	for _, function := range functions {
		if !defines(function) {
			return problem.New("%w: %s does not define %s", hooks.ErrScript, n.Config.Hooks.Script, function).WithRemedy("add it, if only as `%s() { :; }`", function)
		}
	}
	return nil
}

func configureAndCheck(ctx context.Context, l node.Launch, script *hooks.Script) error {
	h := l.Config.Hooks
	phase, timeout := "health", h.HealthTimeout
	if l.Due.Configure {
		phase, timeout = "configure", h.ConfigureTimeout
	}
	l.Journal.Enter(phase)
	if err := l.CheckNotLeaving(ctx); err != nil {
		return err
	}
	baseline, disksWithoutOwner := files.TakeBaseline(l.Node), storage.WithoutOwner(l.Node)
	shell, err := startShell(ctx, l.Node, script, timeout)
	if err != nil {
		return err
	}
	defer shell.Close()
	if err := checkDefines(l.Node, shell.Defines, hooks.Configure, hooks.Health); err != nil {
		return err
	}
	if l.Due.Configure {
		if err := call(ctx, l.Node, shell, hooks.Configure, h.ConfigureTimeout); err != nil {
			return err
		}
		// A later run leaves an edited file alone, so it gets its owner first, whatever comes of that.
		edited, ownersErr := baseline.Edited(), baseline.ApplyOwners(l.Node)
		l.Records.Save(func(st *state.State) { st.Configured, st.EditedFiles = true, edited })
		if ownersErr != nil {
			return ownersErr
		}
		l.Journal.Enter("health")
	}
	if err := storage.ApplyOwners(ctx, l.Node, disksWithoutOwner); err != nil {
		return err
	}
	if err := call(ctx, l.Node, shell, hooks.Health, h.HealthTimeout); err != nil {
		return err
	}
	l.Records.Save(func(st *state.State) { st.Healthy = true })
	health.NoteResult(l.Node, true)
	return nil
}

// Drain calls drain_cluster_node, if there is one. It takes no lock: it ends a running hook rather than wait for it.
func Drain(ctx context.Context, n node.Node) (called bool, err error) {
	if n.Config.Hooks.Script == "" {
		return false, nil
	}
	// Another instance may be serving under this node_id, and a drain by id would hit that one.
	stored := n.Records.Read()
	saved, step := stored.Saved, stored.Handover.Step
	if step == state.Detaching || step == state.HandedOver || step == state.TakingBack && storage.Held(n) < len(storage.Movable(n)) {
		n.Log.Info("nothing to drain: this instance was drained for a handover")
		return false, nil
	}
	if len(saved.Volumes) > 0 && !saved.Configured && !slices.ContainsFunc(saved.Volumes, func(v state.Volume) bool { return v.Disk != "" }) {
		n.Log.Info("nothing to drain: this instance never got its volumes")
		return false, nil
	}
	find := loadOrKeptCopy
	if step == state.Draining || step == state.TakingBack {
		find = loadReserve
	}
	script, err := find(ctx, n)
	if err != nil {
		return false, err
	}
	shell, err := startShell(ctx, n, script, n.Config.Hooks.DrainTimeout)
	if err != nil {
		return false, err
	}
	defer shell.Close()
	if !shell.Defines(hooks.Drain) {
		return false, nil
	}
	return true, call(ctx, n, shell, hooks.Drain, n.Config.Hooks.DrainTimeout)
}

// startShell ends any hook that is still running, and gives the script's top level as long as its
// first function. The old hook goes first: it could be writing to a volume about to be called empty.
func startShell(ctx context.Context, n node.Node, script *hooks.Script, timeout time.Duration) (*hooks.Shell, error) {
	if err := n.Runner().EndRunning(); err != nil {
		return nil, fmt.Errorf("end the running hook: %w", err)
	}
	if err := n.WriteEnvFile(); err != nil {
		n.Log.Warn(err)
	}
	env, err := n.Environment()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer n.Wait.Remind(ctx, "the top level of the hook script")()
	return n.Runner().Start(ctx, script, n.NodeID, n.IP, env)
}

func call(ctx context.Context, n node.Node, shell *hooks.Shell, function string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer n.Wait.Announce(ctx, function)()
	return shell.Call(ctx, function)
}
