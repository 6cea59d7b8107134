package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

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
func (a Action) Check(ctx context.Context, want Expectation) (problem, unasked error) {
	output, err := a.Client.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &a.Group})
	if awserr.Code(err) == "ValidationError" {
		return fmt.Errorf("%w; check lifecycle.group", awserr.Explain(err)), nil
	} else if err != nil {
		return nil, awserr.Explain(err)
	}
	var names []string
	for _, hook := range output.LifecycleHooks {
		names = append(names, aws.ToString(hook.LifecycleHookName))
	}
	i := slices.Index(names, a.Hook)
	if i < 0 {
		return fmt.Errorf("the group %s has no such hook; create it, or name one of %q", a.Group, names), nil
	}
	hook, transition := output.LifecycleHooks[i], "autoscaling:EC2_INSTANCE_TERMINATING"
	if want.Launch {
		transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	}
	heartbeatTimeout := time.Duration(aws.ToInt32(hook.HeartbeatTimeout)) * time.Second
	globalTimeout := time.Duration(aws.ToInt32(hook.GlobalTimeout)) * time.Second
	switch {
	case aws.ToString(hook.LifecycleTransition) != transition:
		problem = fmt.Errorf("its transition is %s; name a hook for %s", aws.ToString(hook.LifecycleTransition), transition)
	case want.Launch && aws.ToString(hook.DefaultResult) != Abandon:
		problem = fmt.Errorf("its default result is %s, so an unhealthy node goes into service when it expires; set it to ABANDON", aws.ToString(hook.DefaultResult))
	case heartbeatTimeout <= want.Heartbeat:
		problem = fmt.Errorf("its heartbeat timeout, %s, passes between two heartbeats; raise it, or lower lifecycle.heartbeat from %s", heartbeatTimeout, want.Heartbeat)
	case globalTimeout > 0 && globalTimeout < want.Longest:
		problem = fmt.Errorf("it ends after %s in all, but the config's timeouts allow %s; raise its heartbeat timeout, or lower them", globalTimeout, want.Longest)
	}
	return problem, nil
}
