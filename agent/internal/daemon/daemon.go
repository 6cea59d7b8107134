// Package daemon is `watch`: it follows the instance out of service and back, with the features' duties beside it.
package daemon

import (
	"context"
	"sync"
	"time"

	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

// pace costs little of a Spot notice's two minutes.
const pace = time.Second

// Options are what a daemon works from.
type Options struct {
	Node node.Node
	// Terminate has no Hook if the config names none.
	Terminate lifecycle.Action
	// Launch is `run`, for a running or hibernated pool, which hands an instance back with no boot.
	Launch func(context.Context)
}

type daemon struct {
	Options
	stage stage
	// duties and launch run while the node stays, and leaving while it does not.
	duties, launch, leaving job
	// outcome gets the event that ends leaving.
	outcome chan event
}

// Watch returns when ctx ends, having drained nothing for that.
func Watch(ctx context.Context, options Options) {
	n := options.Node
	health.Remember(n)
	n.Records.SaveLive(func(l *state.Live) { l.Watchers = l.Watchers.WithSelf() })
	defer health.Report(ctx, n.Instance, n.Config.Health.Every, reporters(n)...)()
	defer n.Records.SaveLive(func(l *state.Live) { l.Watchers = l.Watchers.WithoutSelf() })

	d := &daemon{Options: options, stage: firstStage(n)}
	if d.stage != parked {
		d.duties = start(ctx, d.runDuties)
	}
	n.Log.Info("watching for termination, a return to the warm pool and Spot notices")
	for ctx.Err() == nil {
		d.step(ctx, d.look(ctx))
		select {
		case <-time.After(pace):
		case e := <-d.outcome:
			d.step(ctx, notice{event: e})
		case <-ctx.Done():
		}
	}
	for _, j := range []job{d.leaving, d.launch, d.duties} {
		j.stop(context.WithoutCancel(ctx))
	}
}

func reporters(n node.Node) []health.Reporter {
	all := []health.Reporter{health.LogChanges(n.Instance)}
	if n.Config.Health.Publish {
		all = append(all, health.PublishTag(n.Instance))
	}
	if path := n.Config.Health.MetricsFile; path != "" {
		all = append(all, health.WriteMetrics(n.Instance, path))
	}
	return all
}

func firstStage(n node.Node) stage {
	switch saved := n.Records.State(); {
	case saved.Pool == state.Entered:
		return parked
	case saved.Continued || saved.Healthy || saved.Pool == state.Entering || n.Records.Facts().Launched:
		return serving
	}
	return standby
}

// A notice is an event, with the words for it.
type notice struct {
	event  event
	reason string
}

func (d *daemon) look(ctx context.Context) notice {
	target, targetErr := lifecycle.ReadTarget(ctx, d.Node.Metadata)
	spot, spotErr := lifecycle.SpotNotice(ctx, d.Node.Metadata)
	e := classify(target, spot, targetErr == nil && spotErr == nil)
	if e == spotNotice {
		return notice{e, "there is a Spot notice"}
	}
	return notice{e, "the target lifecycle state is " + string(target)}
}

func (d *daemon) step(ctx context.Context, n notice) {
	var next task
	from := d.stage
	d.stage, next = transition(from, n.event)
	switch next {
	case carryOn:
		// Killed on its way into the pool, it may wake up to find the instance wanted again.
		if d.stage == serving && n.event == inService {
			d.launchIfPooled(ctx)
		}
	case resume:
		d.leaving.stop(ctx)
		d.outcome = nil
		if from != standby {
			d.forgetIdleDeparture()
			d.duties.stop(ctx)
			d.duties = start(ctx, d.runDuties)
		}
		d.launchIfPooled(ctx)
	default:
		d.leaving.stop(ctx)
		outcome, exit := make(chan event, 1), departure{d.Options, n, d.launch, d.duties}
		d.outcome, d.leaving = outcome, start(ctx, func(ctx context.Context) { outcome <- exit.perform(ctx, next) })
	}
}

func (d *daemon) launchIfPooled(ctx context.Context) {
	if d.Node.Records.State().Pool != "" {
		d.Node.Records.Save(func(st *state.State) { st.Pool = "" })
		d.launch = start(ctx, d.Launch)
	}
}

func (d *daemon) runDuties(ctx context.Context) {
	var duties sync.WaitGroup
	for _, f := range d.Node.Features {
		if f.Watch != nil {
			duties.Go(func() { f.Watch(ctx, d.Node) })
		}
	}
	duties.Wait()
}
