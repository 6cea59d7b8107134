package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/config"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

type group struct{ types.AutoScalingGroup }

// describe returns the named groups in order, and rejects any that is unknown or not a group of one.
func (r roller) describe(ctx context.Context) ([]group, error) {
	const namesPerCall = 50
	found := map[string]group{}
	for batch := range slices.Chunk(r.Groups, namesPerCall) {
		pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(r.aws.AutoScaling, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: batch})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, awserr.Explain(err)
			}
			for _, g := range page.AutoScalingGroups {
				found[group{g}.name()] = group{g}
			}
		}
	}
	groups := make([]group, len(r.Groups))
	for i, name := range r.Groups {
		g, ok := found[name]
		if !ok {
			return nil, fmt.Errorf("%w: there is no Auto Scaling group %q in %s; check the name, the region and the account", config.ErrInvalid, name, r.aws.Config.Region)
		}
		if desired := cmp.Or(g.DesiredCapacity, new(int32(1))); *desired != 1 {
			return nil, fmt.Errorf("%s has a desired capacity of %d; roll works on groups of one", name, *desired)
		}
		if slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == "Launch" }) {
			return nil, fmt.Errorf("%s has its Launch process suspended, so nothing would replace its node; resume that first", name)
		}
		groups[i] = g
	}
	return groups, nil
}

func (g group) name() string { return aws.ToString(g.AutoScalingGroupName) }

func terminating(instance types.Instance) bool {
	return strings.HasPrefix(string(instance.LifecycleState), "Terminat")
}

// serving returns the group's instance if, leavers aside, it has exactly one, healthy and InService.
func (g group) serving() string {
	staying := slices.DeleteFunc(slices.Clone(g.Instances), terminating)
	if len(staying) != 1 || staying[0].LifecycleState != types.LifecycleStateInService || !strings.EqualFold(aws.ToString(staying[0].HealthStatus), "Healthy") {
		return ""
	}
	return aws.ToString(staying[0].InstanceId)
}

func (g group) launching() string {
	for _, instance := range g.Instances {
		if strings.HasPrefix(string(instance.LifecycleState), "Pending") {
			return aws.ToString(instance.InstanceId)
		}
	}
	return ""
}

func (g group) instance(id string) *types.Instance {
	for i, instance := range g.Instances {
		if aws.ToString(instance.InstanceId) == id {
			return &g.Instances[i]
		}
	}
	return nil
}

func (g group) lost(id string) bool { return g.instance(id) == nil || terminating(*g.instance(id)) }

func (g group) summary() string {
	var states []string
	for _, instance := range g.Instances {
		states = append(states, fmt.Sprintf("%s is %s and %s", aws.ToString(instance.InstanceId), instance.LifecycleState, aws.ToString(instance.HealthStatus)))
	}
	slices.Sort(states)
	return cmp.Or(strings.Join(states, ", "), "it has no instance")
}

// warnIfUngated makes one attempt, since the permission is optional.
func (r roller) warnIfUngated(ctx context.Context, name string) {
	output, err := r.aws.AutoScaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &name})
	if err == nil && !slices.ContainsFunc(output.LifecycleHooks, func(hook types.LifecycleHook) bool {
		return aws.ToString(hook.LifecycleTransition) == "autoscaling:EC2_INSTANCE_LAUNCHING"
	}) {
		r.wait.Log.Warnf("%s has no launch hook, so its replacement counts as InService before it has rejoined the cluster; add one", name)
	}
}

// versions names what the serving instance was launched from, and what its group would launch now.
func (r roller) versions(ctx context.Context, g group) (current, wanted string, err error) {
	instance, template := g.instance(g.serving()), g.LaunchTemplate
	if policy := g.MixedInstancesPolicy; policy != nil && policy.LaunchTemplate != nil {
		template = policy.LaunchTemplate.LaunchTemplateSpecification
		for _, override := range policy.LaunchTemplate.Overrides {
			if aws.ToString(override.InstanceType) == aws.ToString(instance.InstanceType) {
				template = cmp.Or(override.LaunchTemplateSpecification, template)
			}
		}
	}
	current = aws.ToString(instance.LaunchConfigurationName)
	if from := instance.LaunchTemplate; from != nil {
		current = aws.ToString(from.LaunchTemplateId) + ":" + aws.ToString(from.Version)
	}
	if template == nil {
		return current, aws.ToString(g.LaunchConfigurationName), nil
	}
	version, err := r.resolve(ctx, aws.ToString(template.LaunchTemplateId), cmp.Or(aws.ToString(template.Version), "$Default"))
	return current, aws.ToString(template.LaunchTemplateId) + ":" + version, err
}

// resolve turns $Latest and $Default into numbers, which is how instances record their version.
func (r roller) resolve(ctx context.Context, id, version string) (string, error) {
	if !strings.HasPrefix(version, "$") {
		return version, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := r.wait.Until(ctx, poll.API, func() error {
		output, err := r.aws.EC2.DescribeLaunchTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{id}})
		if err != nil {
			return retry(awserr.Explain(err))
		}
		if len(output.LaunchTemplates) != 1 {
			return fmt.Errorf("the launch template %s does not exist, so its group could launch no replacement", id)
		}
		number := output.LaunchTemplates[0].DefaultVersionNumber
		if version == "$Latest" {
			number = output.LaunchTemplates[0].LatestVersionNumber
		}
		version = strconv.FormatInt(aws.ToInt64(number), 10)
		return nil
	})
	return version, err
}
