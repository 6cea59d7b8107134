// Package launch keeps the Auto Scaling launch hook alive, sits out a warm pool, and gives the verdict.
package launch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/exitcode"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// Hook is the launch hook during one run. The zero value is none, which is also what `attach` has.
type Hook struct {
	action        lifecycle.Action
	settings      config.Lifecycle
	records       state.Records
	stopHeartbeat func()
}

// NewHook calls nothing yet.
func NewHook(action lifecycle.Action, settings config.Lifecycle, records state.Records) *Hook {
	return &Hook{action: action, settings: settings, records: records}
}

func (h *Hook) verdictOwed() bool { return h.action.Hook != "" && !h.records.State().Continued }

// StartHeartbeat keeps the action alive if a verdict is owed, until StopHeartbeat.
func (h *Hook) StartHeartbeat(ctx context.Context) {
	h.StopHeartbeat()
	if h.verdictOwed() {
		h.stopHeartbeat = h.action.Heartbeat(ctx, h.settings.Heartbeat)
	}
}

// StopHeartbeat may be called at any time.
func (h *Hook) StopHeartbeat() {
	if h.stopHeartbeat != nil {
		h.stopHeartbeat()
	}
}

// Continue is the only place that puts a node in service. Reaching it means that the health function, if
// there is one, returned 0 in this very run. Before each attempt it checks that this still means
// something: the volumes work, and the node has not begun to leave since it had that many departures.
func (h *Hook) Continue(ctx context.Context, l node.Launch, departures int) error {
	if !l.Due.Verdict {
		return storage.CheckWorking(l.Node)
	}
	l.Journal.Enter("lifecycle")
	err := h.action.ContinueLaunch(ctx, func() error {
		// The volumes go first, since a look at a slow one takes long enough for the rest to change.
		volumesErr := storage.CheckWorking(l.Node)
		if err := l.CheckNotLeaving(ctx); err != nil {
			return err
		}
		if l.Records.Live().Departures != departures {
			return problem.New("a drain or a detach began after the health function").WithRemedy("run `nodeagent run` again")
		}
		return volumesErr
	})
	if errors.Is(err, lifecycle.ErrUnconfirmed) {
		l.Log.Warn(err)
		return nil
	} else if err != nil {
		return fmt.Errorf("the node is not in service: %w", err)
	}
	l.Records.Save(func(st *state.State) { st.Continued = true })
	return nil
}

// End follows every run. After a failure it abandons the instance if the config says so, and if a new one could do better.
func (h *Hook) End(ctx context.Context, cause error) {
	h.StopHeartbeat()
	if cause == nil || !h.verdictOwed() {
		return
	}
	log := h.action.Wait.Log
	if !h.settings.Abandon || ctx.Err() != nil || exitcode.Of(cause) == exitcode.Refused || errors.Is(cause, state.ErrLocked) {
		log.Infof("sending no verdict: the instance stays up until the hook %s expires", h.action.Hook)
		return
	}
	if err := h.action.AbandonLaunch(ctx); err != nil {
		log.Warnf("could not abandon the launch: %v", err)
	}
}

const (
	// targetWait is how long a target state may be late in the metadata. It is absent for good outside a group.
	targetWait = 15 * time.Second
	// warmingWait is how long a warming action is looked for. A reboot inside the pool has none.
	warmingWait = 2 * time.Minute
)

// WarmPoolPhase is the phase of a run in which a spare waits.
const WarmPoolPhase = "warm pool"

// WaitInWarmPool keeps a spare instance off the volumes of the node that is in service.
func (h *Hook) WaitInWarmPool(ctx context.Context, b node.Boot) error {
	spare, err := isSpare(ctx, b.Node)
	if err != nil || !spare {
		return err
	}
	b.Journal.Enter(WarmPoolPhase)
	b.Records.ForgetLaunch()
	started, owed, nextTry := time.Now(), h.action.Hook != "", time.Now()
	err = b.Wait.Until(ctx, poll.Every(2*lifecycle.TargetPace), func() error {
		// Read before every attempt: the same call, made once the target is InService, would
		// complete the real launch with no health check.
		target, err := lifecycle.ReadTarget(ctx, b.Metadata)
		if err == nil && target != "" && !target.Warmed() {
			return nil
		}
		if target.Warmed() && owed && !time.Now().Before(nextTry) {
			err := h.action.Send(ctx, lifecycle.Continue)
			if err != nil && !lifecycle.NoAction(err) && !awserr.Transient(err) {
				return err
			}
			nextTry = time.Now().Add(poll.API(time.Since(started)))
			owed = awserr.Transient(err) || err != nil && time.Since(started) < warmingWait
			if !owed {
				h.StopHeartbeat()
			}
		}
		return poll.Pending("the instance to leave the warm pool")
	})
	if err == nil {
		h.StartHeartbeat(ctx)
	}
	return err
}

// isSpare does not take a missing target state for "not warm" while a launch hook holds the instance.
func isSpare(ctx context.Context, n node.Node) (spare bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout+targetWait)
	defer cancel()
	started, launching := time.Now(), n.Due(node.Request{}).Verdict && !n.Records.Read().Launched()
	err = n.Wait.Until(ctx, poll.Every(lifecycle.TargetPace), func() error {
		target, err := n.AwaitTarget(ctx)
		if err != nil || target != "" || !launching {
			spare = target.Warmed()
			return err
		}
		if time.Since(started) < targetWait {
			return poll.Pending("the target lifecycle state to appear in the metadata")
		}
		_, present, _ := lifecycle.Membership(ctx, n.AWS.AutoScaling, n.InstanceID) // this call is optional
		spare = lifecycle.Target(present).Warmed()
		if !spare {
			n.Log.Warnf("the metadata has no target lifecycle state after %s; carrying on as an instance that is not in a warm pool", targetWait)
		}
		return nil
	})
	return spare, err
}
