package lifecycle

import (
	"context"
	"strings"

	"nodeagent/agent/internal/cloud"
)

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
