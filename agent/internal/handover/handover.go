// Package handover is the old instance's side of `roll --rollback`: it gives its volumes to a new instance,
// waits in reserve, and takes them back if it is told to. Each step starts from state.Handover, so a
// restart or a reboot carries on.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"nodeagent/agent/internal/backup"
	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/journal"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/script"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/hooks"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

const (
	// workersTimeout is well within the two minutes for which roll waits for `leaving`.
	workersTimeout = time.Minute
	// confirmTimeout is how long EC2 gets to say that the handover is still wanted.
	confirmTimeout = 10 * time.Second
	// stepPace is for a step that has to wait for the state, and for how long a refusal is shown.
	stepPace = time.Second
)

// Handover is the node, and what it needs of `watch`.
type Handover struct {
	node.Node
	// StopWorkers reports whether they have ended.
	StopWorkers func(context.Context) bool
	// Launch is `run`.
	Launch func(context.Context) error
}

// Follow begins a handover to the new instance, if one is named, and returns once no handover is under way.
// The end of staying stops it too, but only the end of ctx cuts a drain or a detach short.
func (h Handover) Follow(ctx, staying context.Context, newInstance string) {
	// A second `watch`, started by hand, would end this one's drain.
	unlock, err := h.Records.Store.Lock(staying, "handing-over", h.Wait)
	if err != nil {
		return
	}
	defer unlock()
	if record := h.Records.Read().Handover; newInstance != "" && record.Step == "" && !slices.Contains(record.Seen, newInstance) {
		h.begin(staying, newInstance)
	}
	for last := state.HandoverStep(""); staying.Err() == nil; {
		stored := h.Records.Read()
		step := stored.Handover.Step
		if (step == last && step != "" || stored.Err != nil) && !poll.Sleep(staying, stepPace) {
			return
		}
		switch last = step; {
		case stored.Err != nil:
		case step == state.Draining || step == state.Detaching:
			h.handOver(ctx, stored.Handover)
		case step == state.HandedOver:
			if why := h.reserve().await(staying); staying.Err() == nil {
				h.Log.Infof("taking the volumes back, because %s", why)
				h.startTakingBack(false)
			}
		case step == state.TakingBack:
			h.takeBack(staying)
		case step == state.Refused:
			health.Flush(staying, h.Node)
			poll.Sleep(staying, stepPace)
			End(h.Node)
		default:
			return
		}
	}
}

// begin stores all that a take-back needs, or else refuses. The service runs on meanwhile.
func (h Handover) begin(ctx context.Context, newInstance string) {
	h.Log.Infof("asked to hand over to %s", newInstance)
	enter := func(step state.HandoverStep) func(*state.Handover) {
		return func(record *state.Handover) {
			record.Step, record.NewInstance, record.Failed = step, newInstance, step == state.Refused
			record.MarkSeen(newInstance)
		}
	}
	if err := h.prepare(ctx, enter(state.Draining)); err != nil && ctx.Err() == nil {
		h.Log.Errorf("refusing to hand over to %s: %v", newInstance, err)
		h.Records.SaveHandover(enter(state.Refused))
	}
}

func (h Handover) prepare(ctx context.Context, startDraining func(*state.Handover)) error {
	if len(storage.Movable(h.Node)) == 0 {
		return errors.New("no volume is selected by id or by tags, so none can be taken back")
	}
	if err := script.SaveForReserve(ctx, h.Node); err != nil {
		return err
	}
	stopping, cancel := context.WithTimeout(ctx, workersTimeout)
	defer cancel()
	if !h.StopWorkers(stopping) {
		return fmt.Errorf("a backup or another command of `watch` has not ended in %s", workersTimeout)
	}
	// A person's backup has to end too, or its `after` would start the service with no disk.
	unlock, err := backup.Lock(stopping, h.Node)
	if err != nil {
		return err
	}
	defer unlock()
	if err := storage.CheckWorking(h.Node); err != nil {
		return err
	}
	if err := files.SaveCopies(h.Node); err != nil {
		return err
	}
	// Last, since the rest takes long enough for a person's `detach`, which a take-back would undo.
	if phase := h.Records.Phase(); phase != state.Serving {
		return fmt.Errorf("the node is %s", phase)
	}
	return h.Records.CommitHandover(startDraining)
}

// handOver leads to HandedOver or to TakingBack, unless `watch` is stopped, or a person's `detach` overtakes a drain that fails.
func (h Handover) handOver(ctx context.Context, record state.Handover) {
	h.Records.StartLeaving(health.HandingOver)
	j := journal.Start(h.Records.Store, "watch", h.Log)
	n := h.WithWaiter(j.Waiter())
	var err error
	var detachedByHand bool
	if record.Step == state.Draining {
		j.Enter("drain")
		departures := h.Records.Live().Departures
		err = drain(ctx, n, record.NewInstance)
		detachedByHand = err != nil && h.Records.Live().Departures != departures && storage.CheckWorking(n) != nil
	}
	if err == nil {
		j.Enter("detach")
		err = detach(ctx, n)
	}
	j.Finish(err)
	switch {
	case err == nil:
		h.Log.Infof("handed over to %s; this instance is in reserve", record.NewInstance)
		h.Records.SaveHandover(func(record *state.Handover) { record.Step = state.HandedOver })
	case detachedByHand:
		h.Records.SaveLive(func(l *state.Live) { l.Leaving = nodestate.DrainFailed })
		h.Records.SaveHandover(func(record *state.Handover) { record.Step, record.Failed = state.Refused, true })
	case ctx.Err() == nil:
		h.Log.Warn("the handover has failed, so this instance starts its service again")
		h.startTakingBack(true)
	}
}

func drain(ctx context.Context, n node.Node, newInstance string) error {
	health.Flush(ctx, n)
	// The roll may have given up while the workers ended, or while `watch` was not running.
	confirming, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	err := n.Wait.Until(confirming, poll.API, func() error {
		value, err := confirmTag(confirming, n)
		if awserr.Transient(err) {
			return poll.Pending("EC2 to confirm the handover (%v)", err)
		} else if err == nil && value != newInstance {
			return errors.New("the handover has been withdrawn")
		}
		return err
	})
	if err != nil {
		return err
	}
	called, err := script.Drain(ctx, n)
	if err != nil {
		return fmt.Errorf("the drain failed, so the volumes stay attached: %w", err)
	} else if !called {
		return fmt.Errorf("the script does not define %s, so the volumes stay attached", hooks.Drain)
	}
	return n.Records.CommitHandover(func(record *state.Handover) { record.Step = state.Detaching })
}

func detach(ctx context.Context, n node.Node) error {
	bounded, cancel := context.WithTimeout(ctx, launch.DetachTimeout)
	defer cancel()
	err := storage.DetachAfterDrain(bounded, n, storage.Movable(n))
	// The new instance may be serving by now, whether or not EC2 has answered.
	if err != nil && storage.Held(n) == 0 {
		n.Log.Warnf("the volumes have gone, although: %v", err)
		return nil
	}
	return err
}

func (h Handover) startTakingBack(failed bool) {
	// A run that was refused in reserve is not this launch's failure.
	h.Records.Save(func(st *state.State) { delete(st.Runs, "run"); delete(st.Runs, "attach") })
	h.Records.SaveHooksDue()
	// This goes first, so that whatever is leaving while TakingBack is a person's `detach`.
	h.Records.StopLeaving()
	h.Records.SaveHandover(func(record *state.Handover) { record.Step, record.Failed = state.TakingBack, failed })
}

// takeBack launches once. After a failure it waits for a person, unless the volumes were only late.
func (h Handover) takeBack(ctx context.Context) {
	pending := func() bool { return h.Records.Read().Handover.Step == state.TakingBack }
	for due, late, lastChecked := true, false, time.Now(); pending(); {
		if due && !h.Records.Phase().Away() {
			health.Flush(ctx, h.Node)
			err := h.Launch(ctx)
			if late = errors.Is(err, poll.ErrTimeout); err == nil {
				forgetFailedUnits(ctx)
				return
			}
		}
		if !poll.Sleep(ctx, stepPace) {
			return
		}
		if due = late && time.Since(lastChecked) >= volumesPace; due {
			free, err := h.volumesAreFree(ctx)
			due, lastChecked = free && err == nil, time.Now()
		}
	}
}

// forgetFailedUnits is for a reboot in reserve, at which both were refused.
func forgetFailedUnits(ctx context.Context) {
	if tool.SystemdRunning() {
		_, _ = tool.Run(ctx, "systemctl", "reset-failed", "nodeagent.service", "nodeagent-volumes.service") // it only tidies up
	}
}

// End also removes what was kept for the take-back, which may hold secrets.
func End(n node.Node) {
	n.Records.SaveHandover(func(record *state.Handover) { record.Step = "" })
	for _, err := range []error{os.Remove(script.ReservePath), files.RemoveCopies(n)} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			n.Log.Warn(err)
		}
	}
}
