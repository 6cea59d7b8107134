package health

import (
	"context"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

const (
	checkName = "check"
	// launchPace is how soon after a launch the first check runs.
	launchPace = 250 * time.Millisecond
	// leavingPace is well within the second that a detach gives a busy volume.
	leavingPace = 200 * time.Millisecond
)

// keepChecking runs health.check while the node has launched and is not leaving.
func keepChecking(ctx context.Context, n node.Node) {
	h := n.Config.Health
	if h.Check == "" {
		n.Records.SaveLive(func(l *state.Live) { l.Check = state.Check{} }) // an earlier config may have had one
		return
	}
	// A second `watch`, started by hand, would end this one's checks as leftovers.
	unlock, err := n.Records.Store.Lock(ctx, "checking", n.Wait)
	if err != nil {
		n.Log.Warnf("health.check is not running: %v", err)
		return
	}
	defer unlock()
	for first, passedBefore := true, false; ; {
		pause := launchPace
		if n.Records.Facts().Launched && n.Records.Live().Leaving == "" {
			started := time.Now()
			output, err := checkUnlessLeaving(ctx, n)
			if ctx.Err() != nil {
				return
			}
			if n.Records.Live().Leaving != "" {
				continue
			}
			NoteResult(n, err == nil)
			if first || passedBefore != (err == nil) {
				logResult(n, output, err)
			}
			first, passedBefore, pause = false, err == nil, h.Every-time.Since(started)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// checkUnlessLeaving ends a check once a `detach` has begun, since it may keep a volume busy.
func checkUnlessLeaving(ctx context.Context, n node.Node) (output string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for n.Records.Live().Leaving == "" {
			select {
			case <-time.After(leavingPace):
			case <-ctx.Done():
				return
			}
		}
	}()
	return n.RunCommand(ctx, commands(n.Config)[0], n.Config.Health.Timeout)
}

func logResult(n node.Node, output string, failure error) {
	if failure != nil {
		n.Log.Warnf("health.check does not pass: %v", failure)
	} else {
		n.Log.Info("health.check passes")
	}
	if failure != nil || output != "" {
		n.Runner().Record(checkName, output)
	}
}

// NoteResult counts a result of the check. The health function's success is one, too.
func NoteResult(n node.Node, passed bool) {
	if n.Config.Health.Check != "" {
		n.Records.SaveLive(func(l *state.Live) { l.Check = tally(l.Check, passed, n.Config.Health, time.Now()) })
	}
}

func tally(before state.Check, passed bool, h config.Health, now time.Time) state.Check {
	after := state.Check{At: now, Lasts: 3*h.Every + h.Timeout, Passed: passed || before.Passed}
	if !passed {
		after.Failures = before.Failures + 1
		after.Failing = after.Failures >= h.Failures
	}
	return after
}
