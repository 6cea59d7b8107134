package launch

import (
	"context"
	"time"

	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// targetWait is how long a target state may be late in the metadata. It is absent for good outside a group.
	targetWait = 15 * time.Second
	// warmingWait is how long a warming action is looked for. A reboot inside the pool has none.
	warmingWait = 2 * time.Minute
)

// WarmPoolPhase is the phase of a run in which a spare waits.
const WarmPoolPhase = "warm pool"

// WaitInWarmPool keeps a spare instance off the volumes of the node that is in service.
func (h *Hook) WaitInWarmPool(ctx context.Context, b node.Boot) error {
	spare, err := isSpare(ctx, b.Node)
	if err != nil || !spare {
		return err
	}
	b.Journal.Enter(WarmPoolPhase)
	b.Records.ForgetLaunch()
	started, owed, nextTry := time.Now(), h.action.Hook != "", time.Now()
	err = b.Wait.Until(ctx, poll.Every(2*lifecycle.TargetPace), func() error {
		// Read before every attempt: the same call, made once the target is InService, would
		// complete the real launch with no health check.
		target, err := lifecycle.ReadTarget(ctx, b.Metadata)
		if err == nil && target != "" && !target.Warmed() {
			return nil
		}
		if target.Warmed() && owed && !time.Now().Before(nextTry) {
			err := h.action.Send(ctx, lifecycle.Continue)
			if err != nil && !lifecycle.NoAction(err) && !awserr.Transient(err) {
				return err
			}
			nextTry = time.Now().Add(poll.API(time.Since(started)))
			owed = awserr.Transient(err) || err != nil && time.Since(started) < warmingWait
			if !owed {
				h.StopHeartbeat()
			}
		}
		return poll.Pending("the instance to leave the warm pool")
	})
	if err == nil {
		h.StartHeartbeat(ctx)
	}
	return err
}

// isSpare does not take a missing target state for "not warm" while a launch hook holds the instance.
func isSpare(ctx context.Context, n node.Node) (spare bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout+targetWait)
	defer cancel()
	started, launching := time.Now(), n.Due(node.Request{}).Verdict && !n.Records.Read().Launched()
	err = n.Wait.Until(ctx, poll.Every(lifecycle.TargetPace), func() error {
		target, err := n.AwaitTarget(ctx)
		if err != nil || target != "" || !launching {
			spare = target.Warmed()
			return err
		}
		if time.Since(started) < targetWait {
			return poll.Pending("the target lifecycle state to appear in the metadata")
		}
		_, present, _ := lifecycle.Membership(ctx, n.AWS.AutoScaling, n.InstanceID) // this call is optional
		spare = lifecycle.Target(present).Warmed()
		if !spare {
			n.Log.Warnf("the metadata has no target lifecycle state after %s; carrying on as an instance that is not in a warm pool", targetWait)
		}
		return nil
	})
	return spare, err
}
