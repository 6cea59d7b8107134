package lifecycle

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

// Expectation is what a config needs of a lifecycle hook.
type Expectation struct {
	Hook   string
	Launch bool
	// Heartbeat is the time between the agent's heartbeats, and Longest the most that its work may take.
	Heartbeat, Longest time.Duration
}

// Check compares the hook as Auto Scaling has it with what the config needs. unasked is why it could not.
func (a Action) Check(ctx context.Context, want Expectation) (mismatch, callErr error) {
	output, err := a.Client.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &a.Group})
	if awserr.Code(err) == "ValidationError" {
		return problem.New("%w", awserr.Explain(err)).WithRemedy("check lifecycle.group"), nil
	} else if err != nil {
		return nil, awserr.Explain(err)
	}
	var names []string
	for _, hook := range output.LifecycleHooks {
		names = append(names, aws.ToString(hook.LifecycleHookName))
	}
	i := slices.Index(names, a.Hook)
	if i < 0 {
		return problem.New("the group %s has no such hook", a.Group).WithRemedy("create it, or name one of %q", names), nil
	}
	hook, transition := output.LifecycleHooks[i], "autoscaling:EC2_INSTANCE_TERMINATING"
	if want.Launch {
		transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	}
	heartbeatTimeout := time.Duration(aws.ToInt32(hook.HeartbeatTimeout)) * time.Second
	globalTimeout := time.Duration(aws.ToInt32(hook.GlobalTimeout)) * time.Second
	switch {
	case aws.ToString(hook.LifecycleTransition) != transition:
		mismatch = problem.New("its transition is %s", aws.ToString(hook.LifecycleTransition)).WithRemedy("name a hook for %s", transition)
	case want.Launch && aws.ToString(hook.DefaultResult) != Abandon:
		mismatch = problem.New("its default result is %s, so an unhealthy node goes into service when it expires", aws.ToString(hook.DefaultResult)).WithRemedy("set it to ABANDON")
	case heartbeatTimeout <= want.Heartbeat:
		mismatch = problem.New("its heartbeat timeout, %s, passes between two heartbeats", heartbeatTimeout).WithRemedy("raise it, or lower lifecycle.heartbeat from %s", want.Heartbeat)
	case globalTimeout > 0 && globalTimeout < want.Longest:
		mismatch = problem.New("it ends after %s in all, but the config's timeouts allow %s", globalTimeout, want.Longest).WithRemedy("raise its heartbeat timeout, or lower them")
	}
	return mismatch, nil
}
