package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// targetPace is how often the metadata service is asked where the instance is headed.
	targetPace = 500 * time.Millisecond
	// warmingWait is how long a warming action is looked for. A reboot inside the pool has none.
	warmingWait = 2 * time.Minute
)

// readTarget waits out a metadata service that is not answering.
func (a *Agent) readTarget(ctx context.Context) (target lifecycle.Target, err error) {
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	err = a.wait.Until(ctx, poll.Every(targetPace), func() (err error) {
		if target, err = lifecycle.ReadTarget(ctx, a.metadata); err != nil {
			return poll.Pending("the target lifecycle state (%v)", err)
		}
		return nil
	})
	return target, err
}

// waitInWarmPool keeps a spare instance off the volumes of the node that is in service.
func (b *boot) waitInWarmPool(ctx context.Context) error {
	if target, err := b.readTarget(ctx); err != nil || !target.Warmed() {
		return err
	}
	b.journal.enter("warm pool")
	b.remember(forgetLaunch)
	started, owed, nextTry := time.Now(), b.launch != nil, time.Now()
	err := b.wait.Until(ctx, poll.Every(targetPace), func() error {
		// Read before every attempt: the same call, made once the target is InService, would
		// complete the real launch with no health check.
		target, err := lifecycle.ReadTarget(ctx, b.metadata)
		if err == nil && target != "" && !target.Warmed() {
			return nil
		}
		if target.Warmed() && owed && !time.Now().Before(nextTry) {
			err := b.launch.Send(ctx, lifecycle.Continue)
			if err != nil && !lifecycle.NoAction(err) && !awserr.Transient(err) {
				return err
			}
			nextTry = time.Now().Add(poll.API(time.Since(started)))
			if owed = awserr.Transient(err) || err != nil && time.Since(started) < warmingWait; !owed {
				b.stopHeartbeat()
			}
		}
		return poll.Pending("the instance to leave the warm pool")
	})
	if err != nil {
		return err
	}
	b.restartTimeout(b.config.Timeout)
	b.stopHeartbeat()
	return b.startHeartbeat(ctx)
}

// forgetLaunch makes the next launch earn its CONTINUE afresh.
func forgetLaunch(st *state.State) { st.Healthy, st.Continued = false, false }

// checkStaying keeps an instance that is leaving from taking back what its replacement needs.
func (a *Agent) checkStaying(ctx context.Context) error {
	target, err := a.readTarget(ctx)
	if err != nil {
		return err
	}
	if target.Terminated() || target.Warmed() {
		return fmt.Errorf("the instance's target lifecycle state is %s, so it takes no volume and starts no hook", target)
	}
	if spot, _ := lifecycle.SpotNotice(ctx, a.metadata); spot { // the notice is best effort at its source, too
		return errors.New("the instance has a Spot notice, so it takes no volume and starts no hook")
	}
	return nil
}
