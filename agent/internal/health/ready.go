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

// AnnounceReady runs beside the wait for the volumes, and says when nothing else remains. It costs a few
// calls, so it is off unless the config is one that expects a handover.
func AnnounceReady(ctx context.Context, n node.Node) (stop func()) {
	if !n.Config.Health.Publish && n.Config.Hooks.Prepare == "" || n.Records.Facts().Launched {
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
		n.Records.SaveLive(func(l *state.Live) { l.ReadySince, l.NotReady = time.Time{}, "" })
	}
}

func awaitReady(ctx context.Context, n node.Node) {
	for started, pause, said := time.Now(), readyDelay, ""; ; pause = max(readyPace, poll.API(time.Since(started))) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		obstacle, err := findObstacle(ctx, n)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			n.Log.Info("ready: all that remains is for another instance to let go")
			n.Records.SaveLive(func(l *state.Live) { l.ReadySince, l.NotReady = time.Now(), "" })
			return
		case obstacle != said && !errors.Is(err, node.ErrNotWaiting):
			n.Log.Warnf("not ready: %v", err)
		}
		said = obstacle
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
