package agent

import (
	"context"

	"nodeagent/agent/internal/daemon"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes/poll"
)

// Watch returns nil when ctx ends, having drained nothing for that.
func (a *Agent) Watch(ctx context.Context) error {
	if err := host.NeedRoot("watch"); err != nil {
		return err
	}
	options, err := a.watchOptions(ctx)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // being stopped is no failure
	} else if err != nil {
		return err
	}
	daemon.Watch(ctx, options)
	return nil
}

func (a *Agent) watchOptions(ctx context.Context) (daemon.Options, error) {
	ctx, cancel := context.WithTimeout(ctx, a.config.Timeout)
	defer cancel()
	instance, err := a.adopt(ctx, poll.Waiter{Log: a.log})
	if err != nil {
		return daemon.Options{}, err
	}
	terminate, member, err := a.findAction(ctx, instance, a.config.Lifecycle.TerminateHook)
	if err != nil {
		return daemon.Options{}, err
	}
	n, err := node.Identify(ctx, instance, a.config, member, features())
	launcher := &Agent{a.config, a.log, &instance}
	return daemon.Options{Node: n, Terminate: terminate, Launch: func(ctx context.Context) error { return launcher.Run(ctx, false) }}, err
}
