package handover

import (
	"context"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/storage"
	"nodeagent/volumes/poll"
)

const (
	// unattachedLimit is how long an instance in reserve lets the node stay down. It is InService, so nothing else ends that.
	unattachedLimit = 5 * time.Minute
	volumesPace     = 10 * time.Second
	// The tag is first read often enough to be noticed while the new instance's volumes detach. A reserve that
	// outlasts the usual soak asks less and less often, since the account shares the rate limit.
	firstTagPace, lastTagPace = 700 * time.Millisecond, 5 * time.Second
)

// A reserve is the two questions that end it.
type reserve struct {
	tag            func(context.Context) (string, error)
	volumesAreFree func(context.Context) (bool, error)
	log            *zap.SugaredLogger
}

func (h Handover) reserve() reserve {
	return reserve{log: h.Log, volumesAreFree: h.volumesAreFree, tag: func(ctx context.Context) (string, error) {
		value, err := confirmTag(ctx, h.Node)
		IgnoreUnlessServing(h.Node, value)
		return value, err
	}}
}

func (h Handover) volumesAreFree(ctx context.Context) (bool, error) {
	holders, err := storage.Manager(h.Node).Holders(ctx, storage.Movable(h.Node))
	return len(holders) == 0, err
}

// await returns why the volumes are to be taken back, or "" when ctx ends. A read that fails decides nothing.
func (r reserve) await(ctx context.Context) (why string) {
	var lastChecked, freeSince time.Time
	for started, pause, warned := time.Now(), time.Duration(0), false; poll.Sleep(ctx, pause); {
		value, err := r.tag(ctx)
		pause = min(max(time.Since(started)/300, firstTagPace), lastTagPace)
		if err == nil && value == "" {
			return "the tag " + nodestate.HandoverTag + " has been removed"
		} else if err != nil {
			if pause = min(2*pause, lastTagPace); !warned && ctx.Err() == nil {
				r.log.Warnf("cannot tell whether the tag %s is still there: %v", nodestate.HandoverTag, err)
			}
		}
		if warned = err != nil; time.Since(lastChecked) < volumesPace {
			continue
		}
		lastChecked = time.Now()
		switch free, err := r.volumesAreFree(ctx); {
		case err != nil:
		case !free:
			freeSince = time.Time{}
		case freeSince.IsZero():
			freeSince = lastChecked
		case lastChecked.Sub(freeSince) >= unattachedLimit:
			return "no instance has had them for " + unattachedLimit.String()
		}
	}
	return ""
}
