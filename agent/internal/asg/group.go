// Package asg reads Auto Scaling groups from a workstation, in a few calls however many there are.
// No call is retried here: pass errors through cloud.RetryOnWorkstation inside a poll.
package asg

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"nodeagent/agent/internal/nodestate"
)

// ClusterTag is the group tag whose value names a cluster.
const ClusterTag = "nodeagent:cluster"

// Group is an Auto Scaling group at one moment.
type Group struct {
	Name              string
	Min, Max, Desired int
	Zones             []string
	Tags              map[string]string
	// Suspended lists processes, such as "Launch".
	Suspended            []string
	ProtectsNewInstances bool
	// Members are in order of id.
	Members []Member

	launches Source
	// overrides are a mixed instances policy's own templates, by instance type.
	overrides map[string]Source
}

// Member is an instance as its group lists it.
type Member struct {
	ID, Zone string
	// Lifecycle is such as InService or Pending:Wait, and Health is Auto Scaling's own Healthy or Unhealthy.
	Lifecycle, Health string
	Protected         bool
	LaunchedFrom      Source
	// Details are empty until WithDetails has asked EC2.
	Details

	instanceType string
}

// Details are what only EC2 knows of an instance.
type Details struct {
	Address string
	// Report has no state if the instance does not publish. It is Unknown if the instance is not running.
	Report nodestate.Report
	// DataVolumes are the ids of the attached volumes that outlive the instance, the root aside.
	DataVolumes []string
}

func newGroup(g types.AutoScalingGroup) Group {
	group := Group{
		Name: aws.ToString(g.AutoScalingGroupName), Zones: g.AvailabilityZones, Tags: map[string]string{},
		Min: int(aws.ToInt32(g.MinSize)), Max: int(aws.ToInt32(g.MaxSize)), Desired: int(*cmp.Or(g.DesiredCapacity, new(int32(1)))),
		ProtectsNewInstances: aws.ToBool(g.NewInstancesProtectedFromScaleIn),
		launches:             newSource(g.LaunchTemplate, g.LaunchConfigurationName), overrides: map[string]Source{},
	}
	for _, tag := range g.Tags {
		group.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, process := range g.SuspendedProcesses {
		group.Suspended = append(group.Suspended, aws.ToString(process.ProcessName))
	}
	if policy := g.MixedInstancesPolicy; policy != nil && policy.LaunchTemplate != nil {
		group.launches = newSource(policy.LaunchTemplate.LaunchTemplateSpecification, nil)
		for _, override := range policy.LaunchTemplate.Overrides {
			if override.LaunchTemplateSpecification != nil {
				group.overrides[aws.ToString(override.InstanceType)] = newSource(override.LaunchTemplateSpecification, nil)
			}
		}
	}
	for _, i := range g.Instances {
		group.Members = append(group.Members, Member{
			ID: aws.ToString(i.InstanceId), Zone: aws.ToString(i.AvailabilityZone), instanceType: aws.ToString(i.InstanceType),
			Lifecycle: string(i.LifecycleState), Health: aws.ToString(i.HealthStatus), Protected: aws.ToBool(i.ProtectedFromScaleIn),
			LaunchedFrom: newSource(i.LaunchTemplate, i.LaunchConfigurationName),
		})
	}
	slices.SortFunc(group.Members, func(a, b Member) int { return strings.Compare(a.ID, b.ID) })
	return group
}

// InService reports whether Auto Scaling has the instance InService, and is not about to replace it.
func (m Member) InService() bool {
	return m.Lifecycle == "InService" && strings.EqualFold(m.Health, "Healthy")
}

// Launching reports whether the instance has yet to come into service.
func (m Member) Launching() bool { return strings.HasPrefix(m.Lifecycle, "Pending") }

// Leaving reports whether the instance is on its way out of the group, or back to a warm pool.
func (m Member) Leaving() bool {
	return strings.HasPrefix(m.Lifecycle, "Terminat") || strings.HasPrefix(m.Lifecycle, "Warmed:")
}

// Publishes reports whether there is a state to go by.
func (m Member) Publishes() bool { return m.Report.State != "" }

// Well reports whether the instance is healthy, or does not publish.
func (m Member) Well() bool { return !m.Publishes() || m.Report.State == nodestate.Healthy }

// String is such as "i-0123 is Pending:Wait and reports failed: prepare failed".
func (m Member) String() string {
	text := m.ID + " is " + m.Lifecycle
	if !strings.EqualFold(m.Health, "Healthy") {
		text += " and " + m.Health
	}
	if m.Publishes() {
		text += fmt.Sprintf(" and reports %s", m.Report.State)
	}
	if m.Report.Reason != "" {
		text += ": " + m.Report.Reason
	}
	return text
}

// Staying returns the members that are not leaving.
func (g Group) Staying() []Member { return slices.DeleteFunc(slices.Clone(g.Members), Member.Leaving) }

// Serving returns the group's instance if, leavers aside, it has exactly one, and that is in service.
func (g Group) Serving() (Member, bool) {
	if staying := g.Staying(); len(staying) == 1 && staying[0].InService() {
		return staying[0], true
	}
	return Member{}, false
}

// Member finds an instance, unless it is leaving or gone.
func (g Group) Member(id string) (Member, bool) {
	for _, m := range g.Staying() {
		if m.ID == id {
			return m, true
		}
	}
	return Member{}, false
}

// Summary says what each member is doing.
func (g Group) Summary() string {
	var states []string
	for _, m := range g.Members {
		states = append(states, m.String())
	}
	return cmp.Or(strings.Join(states, ", "), "it has no instance")
}
