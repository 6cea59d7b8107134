package health

import (
	"context"
	"errors"
	"time"

	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes/poll"
)

const (
	// readyDelay lets a boot that has nobody to wait for go by without the calls.
	readyDelay = 250 * time.Millisecond
	// readyPace is for asking again after an obstacle. One round gets readyTimeout.
	readyPace    = 3 * time.Second
	readyTimeout = time.Minute
)

// expectsHandover is false for a config that would not pay the calls that `ready` takes, and for a take-back.
func expectsHandover(n node.Node) bool {
	stored := n.Records.Read()
	return (n.Config.Health.Publish || n.Config.Hooks.Prepare != "") && !stored.Launched() && stored.Handover.Step == ""
}

// WithTimeoutUnlessReady is context.WithTimeout for the wait for the volumes. The clock stands still while the
// node is ready, since a roll may hold it there, and starts afresh when the holder lets go.
func WithTimeoutUnlessReady(ctx context.Context, n node.Node, first, restart time.Duration) (context.Context, context.CancelFunc) {
	if !expectsHandover(n) {
		return context.WithTimeout(ctx, first)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		defer cancel(context.DeadlineExceeded)
		for deadline := time.Now().Add(first); time.Now().Before(deadline) && poll.Sleep(ctx, min(readyDelay, time.Until(deadline))); {
			if n.Records.Live().Ready() {
				deadline = time.Now().Add(restart + readyDelay)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// PublishReady runs beside the wait for the volumes, and says when nothing else remains.
func PublishReady(ctx context.Context, n node.Node) (stop func()) {
	if !expectsHandover(n) {
		return func() {}
	}
	// Its waits are not what the run is waiting for.
	n = n.WithWaiter(poll.Waiter{Log: n.Log})
	ctx, cancel := context.WithCancel(cloud.WithoutGrace(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		awaitReady(ctx, n)
	}()
	return func() {
		cancel()
		<-done
		n.Records.SaveLive(func(l *state.Live) {
			// Another run may still be waiting.
			if l.Prepared = l.Prepared.WithoutSelf(); len(l.Prepared) == 0 {
				l.ReadySince, l.NotReady = time.Time{}, ""
			}
		})
	}
}

func awaitReady(ctx context.Context, n node.Node) {
	for started, pause, logged := time.Now(), readyDelay, ""; poll.Sleep(ctx, pause); pause = max(readyPace, poll.API(time.Since(started))) {
		obstacle, err := findObstacle(ctx, n)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			n.Log.Info("ready: all that remains is for another instance to let go")
			n.Records.SaveLive(func(l *state.Live) { l.Prepared, l.ReadySince, l.NotReady = l.Prepared.WithSelf(), time.Now(), "" })
			return
		case obstacle != logged && !errors.Is(err, node.ErrNotWaiting):
			n.Log.Warnf("not ready: %v", err)
		}
		logged = obstacle
		n.Records.SaveLive(func(l *state.Live) { l.NotReady = obstacle })
	}
}

func findObstacle(ctx context.Context, n node.Node) (string, error) {
	for _, tool := range host.CheckTools(n.Config, n.Features) {
		if tool.Result == node.Fail {
			return tool.Detail, errors.New(tool.Detail + "; " + tool.Remedy)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for _, f := range n.Features {
		if f.Ready == nil {
			continue
		}
		if obstacle, err := f.Ready(ctx, n); err != nil {
			return obstacle, err
		}
	}
	return "", nil
}
