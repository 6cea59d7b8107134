package asg

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/awserr"
)

// Hooks are the names of a group's lifecycle hooks.
type Hooks struct{ Launch, Terminate []string }

// ReadHooks takes one call for one group.
func ReadHooks(ctx context.Context, clients *cloud.Clients, group string) (hooks Hooks, err error) {
	output, err := clients.AutoScaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return hooks, awserr.Explain(err)
	}
	for _, hook := range output.LifecycleHooks {
		switch name := aws.ToString(hook.LifecycleHookName); aws.ToString(hook.LifecycleTransition) {
		case "autoscaling:EC2_INSTANCE_LAUNCHING":
			hooks.Launch = append(hooks.Launch, name)
		case "autoscaling:EC2_INSTANCE_TERMINATING":
			hooks.Terminate = append(hooks.Terminate, name)
		}
	}
	return hooks, nil
}
