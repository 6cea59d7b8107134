// Package lifecycle talks to Auto Scaling about this instance: where it is headed, heartbeats and verdicts.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// The verdicts.
const (
	Continue = "CONTINUE"
	Abandon  = "ABANDON"
)

const (
	// noActionWait is how long "No active Lifecycle Action" may just mean too early.
	noActionWait = 20 * time.Second
	// outageWait is how long a verdict is retried while Auto Scaling is down or not ready. Load
	// balancers drain for 5 minutes by default.
	outageWait = 10 * time.Minute
)

// ErrUnconfirmed means that there is no action to complete, and no way to learn why.
var ErrUnconfirmed = errors.New("there is no active lifecycle action")

// Action is one lifecycle hook, as it applies to this instance.
type Action struct {
	Client                *autoscaling.Client
	Group, Hook, Instance string
	Wait                  poll.Waiter
}

// NoAction reports whether an error is "No active Lifecycle Action", which has no code of its own.
func NoAction(err error) bool {
	return awserr.Code(err) == "ValidationError" && strings.Contains(strings.ToLower(err.Error()), "no active lifecycle action")
}

// Heartbeat keeps the action alive, from now until stop is called.
func (a Action) Heartbeat(ctx context.Context, interval time.Duration) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for warned := false; ctx.Err() == nil; {
			err := a.beat(ctx)
			failed, pause := err != nil && !NoAction(err) && ctx.Err() == nil, interval
			if failed && !warned {
				a.Wait.Log.Warnf("no heartbeat, so the hook %s may expire: %v", a.Hook, awserr.Explain(err))
			}
			if warned = failed; awserr.Transient(err) {
				pause = min(interval, 4*poll.API(0)) // two beats at the full interval could outlast the hook
			}
			poll.Sleep(ctx, pause)
		}
	}()
	return stop
}

func (a Action) beat(ctx context.Context) error {
	_, err := a.Client.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, InstanceId: &a.Instance,
	})
	return err
}

// Send makes one attempt at a verdict.
func (a Action) Send(ctx context.Context, verdict string) error {
	_, err := a.Client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, InstanceId: &a.Instance, LifecycleActionResult: &verdict,
	})
	if err == nil {
		a.Wait.Log.Infof("sent %s for the hook %s", verdict, a.Hook)
	}
	return awserr.Explain(err)
}

// ContinueLaunch returns nil once it is known that no verdict is owed any more. It calls mayContinue just
// before each attempt, and stops at its error: an outage can last longer than the node stays well.
func (a Action) ContinueLaunch(ctx context.Context, mayContinue func() error) error {
	return a.complete(ctx, Continue, launching, mayContinue)
}

// AbandonLaunch has the instance replaced.
func (a Action) AbandonLaunch(ctx context.Context) error {
	return a.complete(ctx, Abandon, launching, func() error { return nil })
}

// CompleteTermination lets the instance go.
func (a Action) CompleteTermination(ctx context.Context) error {
	return a.complete(ctx, Continue, terminating, func() error { return nil })
}

// A transition lists the lifecycle states that come before its hook, and after it.
type transition struct{ before, after []string }

var (
	launching = transition{before: []string{"Pending"}, after: []string{"InService", "Pending:Proceed", "Standby"}}
	// This action starts only once load balancers have drained, so with no state to be had, too early is the likely reading.
	terminating = transition{
		before: []string{"", "InService", "Terminating", "Warmed:Pending", "Warmed:Terminating"},
		after: []string{"Terminating:Proceed", "Terminated", "Warmed:Terminating:Proceed", "Warmed:Terminated",
			"Warmed:Pending:Proceed", "Warmed:Running", "Warmed:Stopped", "Warmed:Hibernated"},
	}
)

// complete tells the meanings of "No active Lifecycle Action" apart by the instance's state: one
// that comes before the hook, one that comes after it, or neither.
func (a Action) complete(ctx context.Context, verdict string, t transition, maySend func() error) error {
	started, firstMiss := time.Now(), time.Time{}
	return a.Wait.Until(ctx, poll.API, func() error {
		if err := maySend(); err != nil {
			return err
		}
		err := a.Send(ctx, verdict)
		if awserr.Transient(err) && time.Since(started) < outageWait {
			return poll.Pending("Auto Scaling to take %s (%v)", verdict, err)
		} else if !NoAction(err) {
			return err
		}
		if firstMiss.IsZero() {
			firstMiss = time.Now()
		}
		_, state, askErr := Membership(ctx, a.Client, a.Instance)
		switch {
		case slices.Contains(t.after, state):
			a.Wait.Log.Infof("no %s is owed: the instance is already %s", verdict, state)
			return nil
		case slices.Contains(t.before, state) && time.Since(started) < outageWait:
			firstMiss = time.Time{}
		case strings.HasPrefix(state, "Terminat") && slices.Contains(t.after, "InService"):
			return problem.New("it is too late for %s, since the instance is %s", verdict, state).WithRemedy("if the hook %s expired, lengthen its timeout", a.Hook)
		case time.Since(firstMiss) < noActionWait:
		case askErr != nil:
			return fmt.Errorf("%w for the hook %s: it is already complete, or the name is wrong; cannot tell which, since %w", ErrUnconfirmed, a.Hook, askErr)
		default:
			return problem.New("the instance is still %s, but has no active action for the hook %s in the group %s", state, a.Hook, a.Group).
				WithRemedy("check both names, and look for a second hook")
		}
		return poll.Pending("the lifecycle hook %s to become active", a.Hook)
	})
}

// Membership returns an instance's group and lifecycle state.
func Membership(ctx context.Context, client *autoscaling.Client, instance string) (group, state string, err error) {
	output, err := client.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{instance}})
	if err != nil {
		return "", "", awserr.Explain(err)
	}
	if len(output.AutoScalingInstances) == 0 {
		return "", "", errors.New("the instance is not listed in any Auto Scaling group")
	}
	found := output.AutoScalingInstances[0]
	return aws.ToString(found.AutoScalingGroupName), aws.ToString(found.LifecycleState), nil
}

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
