package backup

import (
	"context"
	"slices"
	"time"

	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

// hasLaunch is false for a node that `attach` alone puts in service.
func hasLaunch(n node.Node) bool {
	return n.Config.Lifecycle.LaunchHook != "" || n.Config.Hooks.Script != ""
}

// isServing is false before the launch, when the data may be only half set up, and once the node is leaving.
func isServing(n node.Node) bool {
	stored := n.Records.Read()
	_, notAttached := placesOf(n)
	return stored.Err == nil && !stored.Phase().Away() && (stored.HasServed() || !hasLaunch(n) && notAttached == nil)
}

// mayStartService guards an owed `after`, which must not start the service without its disks, or during a drain.
func mayStartService(n node.Node) bool {
	places, err := placesOf(n)
	return err == nil && checkVolumes(n, places) == nil && !n.Records.Phase().Away()
}

// isHealthy wants the latest check to have passed, since the damage may be newer than health.failures checks.
func isHealthy(n node.Node) bool {
	now, err := health.Read(n.Records.Store)
	if err == nil && now.State == nodestate.Starting && !hasLaunch(n) {
		return !slices.ContainsFunc(now.Volumes, func(v health.Volume) bool { return v.Condition != volumes.Working })
	}
	return err == nil && now.State == nodestate.Healthy && now.Live.Check.Failures == 0
}

// awaitCheck gives the check of a watch that has just started the time to show how the node is.
func awaitCheck(ctx context.Context, n node.Node, started time.Time) {
	for n.Config.Health.Check != "" && time.Since(started) < min(n.Config.Backup.Every, time.Minute) && ctx.Err() == nil {
		now, err := health.Read(n.Records.Store)
		if err != nil || now.State != nodestate.Unknown && (now.State != nodestate.Healthy || now.Live.Check.At.After(started)) {
			return
		}
		poll.Sleep(ctx, 100*time.Millisecond)
	}
}
