// Package launch keeps the Auto Scaling launch hook alive, sits out a warm pool, and gives the verdict.
package launch

import (
	"context"
	"errors"
	"fmt"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/exitcode"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/internal/problem"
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
