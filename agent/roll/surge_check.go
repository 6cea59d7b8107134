package roll

import (
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/internal/asg"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

// checkSurge reports the first obstacle of every group, so that one run shows how much there is to change.
func (r roller) checkSurge(ctx context.Context, groups []asg.Group, versions asg.Versions) error {
	var obstacles []error
	for _, g := range groups {
		err := r.until(ctx, func(ctx context.Context) error {
			if err := checkSurgeSettings(g); err != nil {
				return err
			}
			if err := checkSurgeInstance(g); err != nil {
				return err
			}
			if err := r.checkSurgeHooks(ctx, g); err != nil {
				return err
			}
			wanted, _ := versions.Wanted(g, incumbent(g))
			return r.checkSurgeInterface(ctx, g, wanted)
		})
		if err != nil && !errors.Is(err, problem.ErrInvalid) {
			return err
		}
		obstacles = append(obstacles, err)
	}
	return errors.Join(obstacles...)
}

func cannotSurge(g asg.Group, format string, args ...any) *problem.Error {
	return problem.Invalid("%s cannot surge, since "+format, append([]any{g.Name}, args...)...)
}

func checkSurgeSettings(g asg.Group) error {
	switch {
	// The minimum is what keeps a repeated termination from emptying the group.
	case g.Min != 1 || g.Max < 2:
		return cannotSurge(g, "its minimum size is %d and its maximum %d", g.Min, g.Max).
			WithRemedy("set the minimum to 1 and the maximum to 2, as the Terraform module's surge = true does")
	case g.Desired > 2 || len(inService(g)) > 1 && !slices.ContainsFunc(g.Staying(), protected):
		return cannotSurge(g, "it is not a group of one: its desired capacity is %d (%s)", g.Desired, g.Summary()).
			WithRemedy("terminate the instances that do not hold the node's volumes, decrementing the capacity")
	case g.ProtectsNewInstances:
		return cannotSurge(g, "it protects new instances from scale-in, so a failed one could not be removed").WithRemedy("turn that protection off")
	case slices.Contains(g.Suspended, "Terminate"):
		return cannotSurge(g, "its Terminate process is suspended, so a failed instance could not be removed").WithRemedy("resume that first")
	}
	return nil
}

func checkSurgeInstance(g asg.Group) error {
	switch old := incumbent(g); {
	case !old.Publishes():
		return cannotSurge(g, "%s does not publish its state, so nothing would say when a new instance is ready", old.ID).
			WithRemedy("set health.publish in the config, and roll once without --surge")
	case len(old.DataVolumes) == 0:
		return cannotSurge(g, "%s has no data volume, so nothing would keep two instances from serving at once", old.ID).WithRemedy("roll without --surge")
	}
	return nil
}

func (r roller) checkSurgeHooks(ctx context.Context, g asg.Group) error {
	switch hooks, err := asg.ReadHooks(ctx, r.aws, g.Name); {
	case err != nil:
		return err
	case len(hooks.Launch) == 0:
		return cannotSurge(g, "it has no launch hook to hold the new instance back").WithRemedy("add one, and name it in lifecycle.launch_hook")
	case len(hooks.Terminate) == 0:
		return cannotSurge(g, "it has no terminate hook, in which the old instance would hand its volumes over").WithRemedy("add one, and name it in lifecycle.terminate_hook")
	}
	return nil
}

func (r roller) checkSurgeInterface(ctx context.Context, g asg.Group, wanted asg.Source) error {
	if wanted.Template == "" {
		return nil // a launch configuration cannot name an interface
	}
	output, err := r.aws.EC2.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{
		LaunchTemplateId: &wanted.Template, Versions: []string{wanted.Version},
	})
	if err != nil {
		return awserr.Explain(err)
	}
	for _, version := range output.LaunchTemplateVersions {
		if version.LaunchTemplateData == nil {
			continue
		}
		for _, nic := range version.LaunchTemplateData.NetworkInterfaces {
			if fixed := aws.ToString(nic.NetworkInterfaceId) + aws.ToString(nic.PrivateIpAddress); fixed != "" {
				return cannotSurge(g, "its launch template has a fixed network interface (%s), which two instances cannot share", fixed).
					WithRemedy("give the node a DNS name in its place, or roll without --surge")
			}
		}
	}
	return nil
}
