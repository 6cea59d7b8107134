// Package daemon is `watch`: it follows the instance out of service and back, with the features' workers beside it.
package daemon

import (
	"context"
	"sync"
	"time"

	"nodeagent/agent/internal/handover"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

const (
	// pace costs little of a Spot notice's two minutes.
	pace = time.Second
	// downPace is for a node that is not well, which a roll may be about to end while nothing else serves.
	downPace = 150 * time.Millisecond
)

// Options are what a daemon works from.
type Options struct {
	Node node.Node
	// Terminate has no Hook if the config names none.
	Terminate lifecycle.Action
	// Launch is `run`, for a running or hibernated pool, which hands an instance back with no boot, and for a take-back.
	Launch func(context.Context) error
}

type daemon struct {
	Options
	stage stage
	// workers, launch and handover run while the instance stays, and leaving while it does not.
	workers, launch, handover, leaving job
	// workersWanted is false once the workers have been told to end.
	workersWanted bool
	requests      handover.Requests
	// outcome gets the event that ends leaving.
	outcome chan event
}

// Watch returns when ctx ends, having drained nothing for that.
func Watch(ctx context.Context, options Options) {
	n := options.Node
	health.SaveSettings(n)
	n.Records.SaveLive(func(l *state.Live) { l.Watchers = l.Watchers.WithSelf() })
	defer health.Report(ctx, n.Instance, n.Config.Health.Every, reporters(n)...)()
	defer n.Records.SaveLive(func(l *state.Live) { l.Watchers = l.Watchers.WithoutSelf() })

	d := &daemon{Options: options, stage: firstStage(n.Records.Read())}
	n.Log.Info("watching for termination, a return to the warm pool and Spot notices")
	for ctx.Err() == nil {
		d.step(ctx, d.readNotice(ctx))
		stored, pause := n.Records.Read(), pace
		if d.stage == standby || d.stage == serving {
			d.runWorkersOrHandover(ctx, stored)
		}
		if d.stage == serving && (stored.Phase() == state.Launching || stored.Live.Check.Failures > 0 || d.handover.running()) {
			pause = downPace
		}
		select {
		case <-time.After(pause):
		case e := <-d.outcome:
			d.step(ctx, notice{event: e})
		case <-ctx.Done():
		}
	}
	if host.ShuttingDown(ctx) {
		n.Records.StartLeaving(health.ShuttingDown)
	}
	for _, j := range []job{d.leaving, d.launch, d.handover, d.workers} {
		j.stop(context.WithoutCancel(ctx))
	}
}

// runWorkersOrHandover keeps either the workers or a handover going, and never both: a backup's `after` could start the service.
func (d *daemon) runWorkersOrHandover(ctx context.Context, stored state.Stored) {
	if d.handover.running() {
		return
	}
	if newInstance := d.requests.Next(ctx, d.Node, stored); newInstance != "" || d.Node.Records.Read().Handover.Step != "" {
		workers := d.workers
		h := handover.Handover{Node: d.Node, Launch: d.Launch, StopWorkers: func(ctx context.Context) bool {
			workers.stop(ctx)
			return !workers.running()
		}}
		d.workersWanted, d.handover = false, start(ctx, func(staying context.Context) { h.Follow(ctx, staying, newInstance) })
	} else if !d.workersWanted {
		if d.workers.interrupt(); !d.workers.running() {
			d.workersWanted, d.workers = true, start(ctx, d.runWorkers)
		}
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

func firstStage(stored state.Stored) stage {
	switch saved := stored.Saved; {
	case saved.Pool == state.Entered:
		return parked
	case stored.HasServed() || saved.Healthy || saved.Pool == state.Entering:
		return serving
	}
	return standby
}

// A notice is an event, with the words for it.
type notice struct {
	event  event
	reason string
}

func (d *daemon) readNotice(ctx context.Context) notice {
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
	case noTask:
		// Killed on its way into the pool, it may wake up to find the instance wanted again.
		if d.stage == serving && n.event == inService {
			d.launchIfPooled(ctx)
		}
	case resume:
		d.leaving.stop(ctx)
		d.outcome = nil
		if from != standby {
			d.undoEmptyDrain()
		}
		d.launchIfPooled(ctx)
	default:
		d.leaving.stop(ctx)
		d.workersWanted = false
		outcome, exit := make(chan event, 1), departure{d.Options, n, d.launch, d.handover, d.workers}
		d.outcome, d.leaving = outcome, start(ctx, func(ctx context.Context) { outcome <- exit.perform(ctx, next) })
	}
}

func (d *daemon) launchIfPooled(ctx context.Context) {
	if d.Node.Records.State().Pool != "" {
		d.Node.Records.Save(func(st *state.State) { st.Pool = "" })
		d.launch = start(ctx, func(ctx context.Context) { _ = d.Launch(ctx) }) // it logs and records its own outcome
	}
}

func (d *daemon) runWorkers(ctx context.Context) {
	var workers sync.WaitGroup
	for _, f := range d.Node.Features {
		if f.Watch != nil {
			workers.Go(func() { f.Watch(ctx, d.Node) })
		}
	}
	workers.Wait()
}

// A job is work in the background. The zero value has ended.
type job struct {
	cancel func()
	done   chan struct{}
}

func start(ctx context.Context, work func(context.Context)) job {
	ctx, cancel := context.WithCancel(ctx)
	j := job{cancel, make(chan struct{})}
	go func() {
		defer close(j.done)
		defer cancel()
		work(ctx)
	}()
	return j
}

func (j job) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return j.done != nil
	}
}

// interrupt asks the job to end.
func (j job) interrupt() {
	if j.running() {
		j.cancel()
	}
}

// stop also waits for that, until ctx ends.
func (j job) stop(ctx context.Context) {
	if !j.running() {
		return
	}
	j.cancel()
	select {
	case <-j.done:
	case <-ctx.Done():
	}
}
