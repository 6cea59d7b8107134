package sim

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

type autoScalingOption = func(*autoscaling.Options)

func groupRequest(action string, group *string) *directRequest {
	return newDirectRequest("autoscaling", action).set("AutoScalingGroupName", group)
}

func (t templateXML) sdk() *types.LaunchTemplateSpecification {
	return &types.LaunchTemplateSpecification{LaunchTemplateId: &t.ID, Version: &t.Version}
}

// DescribeAutoScalingGroups is the SDK's call.
func (d Direct) DescribeAutoScalingGroups(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, _ ...autoScalingOption) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	r := groupRequest("DescribeAutoScalingGroups", nil).setList("AutoScalingGroupNames.member", in.AutoScalingGroupNames)
	for _, f := range in.Filters {
		r.addFilter(f.Name, f.Values)
	}
	reply, err := callDirect[groupsXML](ctx, d, r)
	out := &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: make([]types.AutoScalingGroup, len(reply.Groups))}
	for n := range reply.Groups {
		g, group := &reply.Groups[n], &out.AutoScalingGroups[n]
		*group = types.AutoScalingGroup{
			AutoScalingGroupName: &g.AutoScalingGroupName, AvailabilityZones: g.Zones, LaunchTemplate: g.LaunchTemplate.sdk(),
			MinSize: new(int32(g.MinSize)), MaxSize: new(int32(g.MaxSize)), DesiredCapacity: new(int32(g.DesiredCapacity)),
		}
		for i := range g.Tags {
			group.Tags = append(group.Tags, types.TagDescription{Key: &g.Tags[i].Key, Value: &g.Tags[i].Value})
		}
		for i := range g.Members {
			m := &g.Members[i]
			group.Instances = append(group.Instances, types.Instance{
				InstanceId: &m.ID, AvailabilityZone: &m.AvailabilityZone, LifecycleState: types.LifecycleState(m.LifecycleState),
				HealthStatus: &m.HealthStatus, ProtectedFromScaleIn: &m.ProtectedFromScaleIn, LaunchTemplate: m.LaunchTemplate.sdk(),
			})
		}
	}
	return out, err
}

// DescribeScalingActivities is the SDK's call.
func (d Direct) DescribeScalingActivities(ctx context.Context, in *autoscaling.DescribeScalingActivitiesInput, _ ...autoScalingOption) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	reply, err := callDirect[activitiesXML](ctx, d, groupRequest("DescribeScalingActivities", in.AutoScalingGroupName))
	out := &autoscaling.DescribeScalingActivitiesOutput{}
	for _, a := range reply.Activities {
		out.Activities = append(out.Activities, types.Activity{
			ActivityId: &a.ID, StatusCode: types.ScalingActivityStatusCode(a.StatusCode), StatusMessage: &a.StatusMessage, StartTime: &a.StartTime,
		})
	}
	return out, err
}

// DescribeLifecycleHooks is the SDK's call.
func (d Direct) DescribeLifecycleHooks(ctx context.Context, in *autoscaling.DescribeLifecycleHooksInput, _ ...autoScalingOption) (*autoscaling.DescribeLifecycleHooksOutput, error) {
	reply, err := callDirect[hooksXML](ctx, d, groupRequest("DescribeLifecycleHooks", in.AutoScalingGroupName))
	out := &autoscaling.DescribeLifecycleHooksOutput{}
	for _, hook := range reply.Hooks {
		out.LifecycleHooks = append(out.LifecycleHooks, types.LifecycleHook{LifecycleHookName: aws.String(hook.LifecycleHookName), LifecycleTransition: aws.String(hook.LifecycleTransition)})
	}
	return out, err
}

// TerminateInstanceInAutoScalingGroup is the SDK's call.
func (d Direct) TerminateInstanceInAutoScalingGroup(ctx context.Context, in *autoscaling.TerminateInstanceInAutoScalingGroupInput, _ ...autoScalingOption) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error) {
	r := groupRequest("TerminateInstanceInAutoScalingGroup", nil).set("InstanceId", in.InstanceId).setBool("ShouldDecrementDesiredCapacity", in.ShouldDecrementDesiredCapacity)
	_, err := callDirect[struct{}](ctx, d, r)
	return nil, err
}

// CompleteLifecycleAction is the SDK's call.
func (d Direct) CompleteLifecycleAction(ctx context.Context, in *autoscaling.CompleteLifecycleActionInput, _ ...autoScalingOption) (*autoscaling.CompleteLifecycleActionOutput, error) {
	r := groupRequest("CompleteLifecycleAction", in.AutoScalingGroupName).
		set("LifecycleHookName", in.LifecycleHookName).set("InstanceId", in.InstanceId).set("LifecycleActionResult", in.LifecycleActionResult)
	_, err := callDirect[struct{}](ctx, d, r)
	return nil, err
}

// SetInstanceProtection is the SDK's call.
func (d Direct) SetInstanceProtection(ctx context.Context, in *autoscaling.SetInstanceProtectionInput, _ ...autoScalingOption) (*autoscaling.SetInstanceProtectionOutput, error) {
	r := groupRequest("SetInstanceProtection", in.AutoScalingGroupName).setList("InstanceIds.member", in.InstanceIds).setBool("ProtectedFromScaleIn", in.ProtectedFromScaleIn)
	_, err := callDirect[struct{}](ctx, d, r)
	return nil, err
}

// SetDesiredCapacity is the SDK's call.
func (d Direct) SetDesiredCapacity(ctx context.Context, in *autoscaling.SetDesiredCapacityInput, _ ...autoScalingOption) (*autoscaling.SetDesiredCapacityOutput, error) {
	_, err := callDirect[struct{}](ctx, d, groupRequest("SetDesiredCapacity", in.AutoScalingGroupName).setNumber("DesiredCapacity", in.DesiredCapacity))
	return nil, err
}
