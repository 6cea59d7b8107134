package agent

import (
	"context"
	"time"

	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/handover"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/journal"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/volumes/poll"
)

// A session is a command that changes the machine, from when it knows its instance.
type session struct {
	node.Instance
	journal *journal.Journal
}

// record runs such a command: as root, with a journal, and with the node's state published meanwhile.
// work gets a second context for learning the node's identity, which ends at the config's timeout.
func (a *Agent) record(ctx context.Context, command string, work func(ctx, identifying context.Context, s session) error) error {
	if err := host.NeedRoot(command); err != nil {
		return err
	}
	state.System.PinFacts()
	stopLaunching, stopReporting := func() {}, func() {}
	if command == "run" {
		stopLaunching = health.JoinLaunchers(state.System)
	}
	j := journal.Start(state.System, command, a.log)
	j.Enter("identity")
	identifying, cancel := context.WithTimeout(ctx, a.config.Timeout)
	defer cancel()
	instance, err := a.adopt(identifying, j.Waiter())
	if err == nil && command != "detach" {
		err = instance.CheckNotInReserve()
	}
	if err == nil {
		if a.config.Health.Publish {
			stopReporting = health.Publish(ctx, instance)
		}
		if command != "detach" && !instance.Records.Read().Launched() {
			ctx = cloud.WithGrace(ctx)
		}
		err = work(ctx, identifying, session{instance, j})
	}
	// Being stopped with the instance, or as a spare, is no failure of the launch.
	switch interrupted := err != nil && ctx.Err() != nil; {
	case interrupted && host.ShuttingDown(ctx):
		state.Records{Store: state.System, Log: a.log}.StartLeaving(health.ShuttingDown)
		j.Interrupt(err)
	case interrupted && j.Phase() == launch.WarmPoolPhase:
		j.Interrupt(err)
	default:
		j.Finish(err)
	}
	stopLaunching()
	stopReporting()
	if err != nil {
		return Logged{err}
	}
	return nil
}

// adopt finds the instance and makes the stored state its own, so that nothing of a baked image's is taken for it.
func (a *Agent) adopt(ctx context.Context, wait poll.Waiter) (node.Instance, error) {
	if a.watched != nil {
		return a.watched.WithWaiter(wait), nil
	}
	instance, err := node.FindInstance(ctx, wait)
	if err == nil {
		instance.Records.Save(func(*state.State) {})
		instance.Records.SaveLive(func(l *state.Live) { l.Region = instance.Region })
	}
	return instance, err
}

// findAction returns the zero values if the config names no such hook.
func (a *Agent) findAction(ctx context.Context, instance node.Instance, hook string) (lifecycle.Action, node.Membership, error) {
	if hook == "" {
		return lifecycle.Action{}, node.Membership{}, nil
	}
	return instance.FindAction(ctx, a.config, hook)
}

// identify also records the node, for status.
func (a *Agent) identify(ctx context.Context, instance node.Instance, member node.Membership) (node.Node, error) {
	n, err := node.Identify(ctx, instance, a.config, member, features())
	if err == nil {
		n.SaveIdentity()
		storage.SaveDisks(n)
		health.SaveSettings(n)
		handover.IgnoreUnlessServing(n, n.Tags[nodestate.HandoverTag])
	}
	return n, err
}

// timeLeft is what remains of a context that has a deadline.
func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline)
}

// forEach calls one part of each feature that has it, and stops at the first error.
func forEach[T any](ctx context.Context, all []node.Feature, argument T, part func(node.Feature) func(context.Context, T) error) error {
	for _, f := range all {
		if work := part(f); work != nil {
			if err := work(ctx, argument); err != nil {
				return err
			}
		}
	}
	return nil
}
