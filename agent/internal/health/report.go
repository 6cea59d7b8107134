package health

import (
	"context"
	"sync"
	"time"

	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
)

const (
	// changePace is how often the state files are looked at for another process's change.
	changePace = 500 * time.Millisecond
	// longestRound keeps the tag and the metrics fresh, however seldom the check runs.
	longestRound = 30 * time.Second
	// finalReportTimeout is all that reporting can add to a command, so that a reboot does not wait for AWS.
	finalReportTimeout = 2 * time.Second
)

// A Reporter passes a snapshot on. If it returns a pause, it gets another after that.
type Reporter func(context.Context, Snapshot) (retryIn time.Duration)

// Report gives each reporter a snapshot every round, and whenever an agent has recorded something. None
// holds another up. stop gives them the last one.
func Report(ctx context.Context, instance node.Instance, every time.Duration, reporters ...Reporter) (stop func()) {
	if len(reporters) == 0 {
		return func() {}
	}
	// A signal ends the command, and how it ended is still to be reported.
	ctx, cancel := context.WithCancel(cloud.WithoutGrace(context.WithoutCancel(ctx)))
	stopping := make(chan struct{})
	var working sync.WaitGroup
	inboxes := make([]chan Snapshot, len(reporters))
	for i, reporter := range reporters {
		inboxes[i] = make(chan Snapshot, 1)
		working.Go(func() { runReporter(ctx, reporter, inboxes[i]) })
	}
	go sendSnapshots(instance.Records.Store, min(every, longestRound), stopping, inboxes)
	return func() {
		close(stopping)
		go func() {
			working.Wait()
			cancel()
		}()
		select {
		case <-ctx.Done():
		case <-time.After(finalReportTimeout):
			cancel()
		}
	}
}

func sendSnapshots(store state.Store, every time.Duration, stopping <-chan struct{}, inboxes []chan Snapshot) {
	deliver := func() {
		s := readOrUnknown(store)
		for _, inbox := range inboxes {
			// A reporter that is behind needs only the latest.
			select {
			case <-inbox:
			default:
			}
			inbox <- s
		}
	}
	ticker := time.NewTicker(min(every, changePace))
	defer ticker.Stop()
	var seen state.Revision
	for nextRound := time.Now(); ; {
		changed := state.NextChange()
		if now := store.Revision(); now != seen || !time.Now().Before(nextRound) {
			seen, nextRound = now, time.Now().Add(every-min(every, changePace)/2)
			deliver()
		}
		select {
		case <-ticker.C:
		case <-changed:
			nextRound = time.Now() // two writes in one tick of the kernel's clock make one Revision
		case <-stopping:
			deliver()
			for _, inbox := range inboxes {
				close(inbox)
			}
			return
		}
	}
}

// readOrUnknown leaves the volumes of a leaving node alone, since a look would keep them busy for the detach.
func readOrUnknown(store state.Store) Snapshot {
	s, err := read(store, false)
	if err != nil {
		return Snapshot{nodestate.Report{State: nodestate.Unknown, Reason: "the node's state cannot be read"}, Evidence{Now: time.Now()}}
	}
	return s
}

func runReporter(ctx context.Context, reporter Reporter, inbox <-chan Snapshot) {
	var latest Snapshot
	var retry <-chan time.Time
	for {
		select {
		case s, open := <-inbox:
			if !open {
				inbox = nil
				break
			}
			latest, retry = s, after(reporter(ctx, s))
		case <-retry:
			retry = after(reporter(ctx, latest))
		case <-ctx.Done():
			return
		}
		// After the last snapshot, a `watch` that lives on does the retrying.
		if inbox == nil && (retry == nil || latest.Watching) {
			return
		}
	}
}

func after(pause time.Duration) <-chan time.Time {
	if pause <= 0 {
		return nil
	}
	return time.After(pause)
}

// LogChanges is a Reporter that logs each new state.
func LogChanges(instance node.Instance) Reporter {
	var logged nodestate.Report
	return func(_ context.Context, s Snapshot) time.Duration {
		if s.State == logged.State && (s.Reason == logged.Reason || s.State == nodestate.Starting) {
			return 0
		}
		logged = s.Report
		log := instance.Log.Infof
		if s.State == nodestate.Unhealthy || s.State == nodestate.Failed {
			log = instance.Log.Warnf
		}
		log("the node is %s", s.Report)
		return 0
	}
}
