package health

import (
	"context"
	"sync"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/volumes/poll"
)

const (
	checkName  = "check"
	leaderName = "leader"
	// launchPace is how soon after a launch the first check runs.
	launchPace = 250 * time.Millisecond
)

// keepChecking runs health.check and health.leader while the node serves.
func keepChecking(ctx context.Context, n node.Node) {
	h := n.Config.Health
	// An earlier config may have had either.
	n.Records.SaveLive(func(l *state.Live) {
		if l.Leader = l.Leader && h.Leader != ""; h.Check == "" {
			l.Check = state.Check{}
		}
	})
	if h.Check == "" && h.Leader == "" {
		return
	}
	// A second `watch`, started by hand, would end this one's checks as leftovers.
	unlock, err := n.Records.Store.Lock(ctx, "checking", n.Wait)
	if err != nil {
		n.Log.Warnf("health.check is not running: %v", err)
		return
	}
	defer unlock()
	// It runs beside the checks, so that one which hangs cannot make their result too old.
	passes := make(chan struct{}, 1)
	var asking sync.WaitGroup
	asking.Go(func() { keepAskingLeader(ctx, n, passes) })
	defer asking.Wait()
	defer close(passes)
	for first, passedBefore, pause := true, false, time.Duration(0); poll.Sleep(ctx, pause); {
		if pause = launchPace; n.Records.Phase() != state.Serving {
			continue
		}
		started := time.Now()
		output, err := runUnlessLeaving(ctx, n, checkName, h.Check)
		if ctx.Err() != nil || n.Records.Phase().Away() {
			continue
		}
		NoteResult(n, err == nil)
		if h.Check != "" && (first || passedBefore != (err == nil)) {
			logResult(n, output, err)
		}
		if err == nil && h.Leader != "" && len(passes) == 0 {
			passes <- struct{}{}
		}
		first, passedBefore, pause = false, err == nil, h.Every-time.Since(started)
	}
}

func keepAskingLeader(ctx context.Context, n node.Node, passes <-chan struct{}) {
	for range passes {
		if _, err := runUnlessLeaving(ctx, n, leaderName, n.Config.Health.Leader); ctx.Err() == nil {
			n.Records.SaveLive(func(l *state.Live) { l.Leader = err == nil })
		}
	}
}

// runUnlessLeaving ends a command once a `detach` has begun, since it may keep a volume busy.
func runUnlessLeaving(ctx context.Context, n node.Node, name, text string) (output string, err error) {
	if text == "" {
		return "", nil
	}
	ctx, cancel := n.UntilLeaving(ctx)
	defer cancel()
	return n.RunCommand(ctx, hooks.Command{Name: name, Text: text, Quiet: true}, n.Config.Health.Timeout)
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
		n.Records.SaveLive(func(l *state.Live) {
			l.Check, l.Leader = tally(l.Check, passed, n.Config.Health, time.Now()), l.Leader && passed
		})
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
