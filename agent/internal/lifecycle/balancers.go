package lifecycle

import (
	"context"
	"slices"
	"time"

	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// answerWait is how long Auto Scaling may be silent before the drain starts anyway.
	answerWait = 4 * time.Second
	// usualDeregistration is a load balancer's default delay, and a margin.
	usualDeregistration = 6 * time.Minute
)

// AwaitLoadBalancers returns once the terminate action is active, which is only after every load balancer
// has drained. With none, that takes one call. It also returns if that cannot be told, or once urgent is true:
// an early drain costs some connections, and a missed one a clean stop.
func (a Action) AwaitLoadBalancers(ctx context.Context, urgent func() bool) {
	started, answered := time.Now(), time.Now()
	pace := func(waited time.Duration) time.Duration { return min(100*time.Millisecond+waited/5, 3*time.Second) }
	_ = a.Wait.Until(ctx, pace, func() error { // it fails only with ctx
		asking, cancel := context.WithTimeout(ctx, answerWait)
		defer cancel()
		err := a.beat(asking)
		if NoAction(err) {
			answered = time.Now()
			_, state, _ := Membership(asking, a.Client, a.Instance) // this call is optional
			if !slices.Contains(terminating.before, state) || state != "Terminating" && time.Since(started) > usualDeregistration {
				return nil
			}
		} else if !awserr.Transient(err) || time.Since(answered) >= answerWait {
			return nil
		}
		if urgent() {
			return nil
		}
		return poll.Pending("the lifecycle hook %s to become active, once any load balancer has drained", a.Hook)
	})
}
