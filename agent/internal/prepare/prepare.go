// Package prepare runs hooks.prepare: the work that a new instance can do while the old one still serves.
package prepare

import (
	"context"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

// Name is that of the command, its phase and its lock.
const Name = "prepare"

// Feature runs the command until it has succeeded once on this instance.
var Feature = node.Feature{Prepare: run, Plan: plan, Check: check, Commands: commands}

func due(n node.Node) bool { return n.Config.Hooks.Prepare != "" && !n.Records.Facts().Prepared }

func run(ctx context.Context, b node.Boot) error {
	if !due(b.Node) {
		return nil
	}
	b.Journal.Enter(Name)
	timeout := b.Config.Hooks.PrepareTimeout
	locking, cancel := context.WithTimeout(ctx, timeout+b.Config.Timeout)
	defer cancel()
	unlock, err := b.Records.Store.Lock(locking, Name, b.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	// The agent that held the lock may have done the work.
	if !due(b.Node) {
		return nil
	}
	defer b.Wait.Announce(ctx, "hooks.prepare")()
	if _, err := b.RunCommand(ctx, commands(b.Config)[0], timeout); err != nil {
		return err
	}
	b.Records.SaveFacts(func(f *state.Facts) { f.Prepared = true })
	return nil
}

func plan(_ context.Context, n node.Node, _ node.Due) ([]volumes.Step, error) {
	if !due(n) {
		return nil, nil
	}
	return []volumes.Step{{Action: "run", Detail: "hooks.prepare, before any volume is attached"}}, nil
}

func check(_ context.Context, n node.Node) []node.Check {
	switch {
	case n.Config.Hooks.Prepare == "":
		return nil
	case due(n):
		return []node.Check{{Name: "hooks.prepare", Result: node.Unknown, Detail: "it has not succeeded here yet, and doctor runs no command"}}
	}
	return []node.Check{node.Checked("hooks.prepare", nil, "it has succeeded on this instance")}
}

func commands(cfg *config.Config) []hooks.Command {
	return []hooks.Command{{Name: Name, Text: cfg.Hooks.Prepare}}
}
