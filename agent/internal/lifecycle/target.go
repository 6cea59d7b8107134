package lifecycle

import (
	"context"
	"strings"
	"time"

	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/poll"
)

// TargetPace is how often the metadata service is asked where the instance is headed.
const TargetPace = 250 * time.Millisecond

// spotWait is how long a failing metadata service is asked for a notice that is best effort at its source, too.
const spotWait = 2 * time.Second

// Target is where the instance is headed, never where it is. It is empty outside a group.
type Target string

// ReadTarget asks the metadata service, which costs no API call.
func ReadTarget(ctx context.Context, metadata *cloud.Metadata) (Target, error) {
	value, _, err := metadata.Get(ctx, "autoscaling/target-lifecycle-state")
	return Target(strings.TrimSpace(value)), err
}

// Warmed reports whether the instance is bound for a warm pool.
func (t Target) Warmed() bool { return strings.HasPrefix(string(t), "Warmed:") }

// Terminated reports whether Auto Scaling is ending the instance.
func (t Target) Terminated() bool { return strings.TrimPrefix(string(t), "Warmed:") == "Terminated" }

// SpotNotice reports whether EC2 is about to take a Spot instance back.
func SpotNotice(ctx context.Context, metadata *cloud.Metadata) (bool, error) {
	_, found, err := metadata.Get(ctx, "spot/instance-action")
	return found, err
}

// AwaitSpotNotice takes a metadata service that keeps failing to mean that there is none.
func AwaitSpotNotice(ctx context.Context, metadata *cloud.Metadata, wait poll.Waiter) (found bool, err error) {
	started := time.Now()
	err = wait.Until(ctx, poll.Every(TargetPace), func() (err error) {
		if found, err = SpotNotice(ctx, metadata); err != nil && time.Since(started) < spotWait {
			return poll.Pending("the metadata service to say whether there is a Spot notice (%v)", err)
		}
		return nil
	})
	return found, err
}
