package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"nodeagent/agent/internal/nodestate"
)

// ClusterTag is the group tag whose value names a cluster.
const ClusterTag = "nodeagent:cluster"

// Group is an Auto Scaling group.
type Group struct {
	Name              string
	Min, Max, Desired int
	Zones             []string
	Tags              map[string]string
	// Suspended lists processes, such as "Launch".
	Suspended            []string
	ProtectsNewInstances bool
	// BalancerEndsInstances means that a load balancer's health check counts as the group's own.
	HasBalancer, BalancerEndsInstances bool
	// LaunchesFirst names a setting by which Auto Scaling waits for a new instance before it ends the old one.
	LaunchesFirst string
	Launch        Launch
	// Members are in order of id.
	Members []Member
}

// Member is an instance as its group lists it.
type Member struct {
	ID, Zone, Type string
	// Lifecycle is such as InService or Pending:Wait, and Health is Auto Scaling's own Healthy or Unhealthy.
	Lifecycle, Health string
	Protected         bool
	LaunchedFrom      Source
	// Details are empty unless EC2 was asked, and answered.
	Details
}

func newGroup(g types.AutoScalingGroup) Group {
	checks := aws.ToString(g.HealthCheckType)
	group := Group{
		Name: aws.ToString(g.AutoScalingGroupName), Zones: g.AvailabilityZones, Tags: make(map[string]string, len(g.Tags)),
		Min: int(aws.ToInt32(g.MinSize)), Max: int(aws.ToInt32(g.MaxSize)), Desired: int(*cmp.Or(g.DesiredCapacity, new(int32(1)))),
		ProtectsNewInstances:  aws.ToBool(g.NewInstancesProtectedFromScaleIn),
		HasBalancer:           len(g.LoadBalancerNames)+len(g.TargetGroupARNs)+len(g.TrafficSources) > 0,
		BalancerEndsInstances: strings.Contains(checks, "ELB") || strings.Contains(checks, "VPC_LATTICE"),
		Launch:                newLaunch(g), Members: make([]Member, len(g.Instances)),
	}
	if policy := g.InstanceMaintenancePolicy; policy != nil && aws.ToInt32(policy.MaxHealthyPercentage) > 100 {
		group.LaunchesFirst = "an instance maintenance policy that launches before it terminates"
	} else if aws.ToBool(g.CapacityRebalance) {
		group.LaunchesFirst = "Capacity Rebalancing, which launches before it terminates"
	}
	for _, tag := range g.Tags {
		group.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, process := range g.SuspendedProcesses {
		group.Suspended = append(group.Suspended, aws.ToString(process.ProcessName))
	}
	for n, i := range g.Instances {
		group.Members[n] = Member{
			ID: aws.ToString(i.InstanceId), Zone: aws.ToString(i.AvailabilityZone), Type: aws.ToString(i.InstanceType),
			Lifecycle: string(i.LifecycleState), Health: aws.ToString(i.HealthStatus), Protected: aws.ToBool(i.ProtectedFromScaleIn),
			LaunchedFrom: newSource(i.LaunchTemplate, i.LaunchConfigurationName),
		}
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
	return strings.HasPrefix(m.Lifecycle, "Terminat") || strings.HasPrefix(m.Lifecycle, "Warmed:") || strings.HasPrefix(m.Lifecycle, "Detach")
}

// Retained reports whether Auto Scaling keeps the instance running until somebody terminates it again.
func (m Member) Retained() bool { return strings.HasSuffix(m.Lifecycle, ":Retained") }

// ShuttingDown reports whether the instance is on its way to being gone.
func (m Member) ShuttingDown() bool {
	return strings.HasPrefix(m.Lifecycle, "Terminating") && !m.Retained()
}

// Publishes reports whether there is a state to go by.
func (m Member) Publishes() bool { return m.Report.State != "" }

// Reports reports whether the instance publishes one of the states.
func (m Member) Reports(states ...nodestate.State) bool {
	return slices.Contains(states, m.Report.State)
}

// Well reports whether the instance is healthy with a passing check, or does not publish.
func (m Member) Well() bool {
	return !m.Publishes() || m.Report.State == nodestate.Healthy && !m.Report.HealthyAnd(nodestate.WordFailing)
}

// InHandover reports whether the instance has been asked to hand its volumes over, or has done so.
func (m Member) InHandover() bool {
	return m.HandoverTo != "" || m.Report.LeavingWith(nodestate.HandedOver)
}

// String is such as "i-0123 is Pending:Wait and reports failed: prepare failed".
func (m Member) String() string {
	text := m.ID + " is " + m.Lifecycle
	if !strings.EqualFold(m.Health, "Healthy") {
		text += " and " + m.Health
	}
	if m.Publishes() {
		text += " and reports " + m.Report.String()
	}
	return text
}

// IsNode reports whether the group counts as a node of its cluster: it is not scaled to zero, or is so only for Standby.
func (g Group) IsNode() bool {
	return g.Desired > 0 || slices.ContainsFunc(g.Members, func(m Member) bool { return strings.HasSuffix(m.Lifecycle, "Standby") })
}

// Staying returns the members that are not leaving. Do not change the result.
func (g Group) Staying() []Member {
	if !slices.ContainsFunc(g.Members, Member.Leaving) {
		return g.Members
	}
	return slices.DeleteFunc(slices.Clone(g.Members), Member.Leaving)
}

// Others returns the members that are not leaving, but for one.
func (g Group) Others(id string) []Member {
	return slices.DeleteFunc(slices.Clone(g.Members), func(m Member) bool { return m.Leaving() || m.ID == id })
}

// Only returns the group's instance if, leavers aside, it has exactly one.
func (g Group) Only() (Member, bool) {
	if staying := g.Staying(); len(staying) == 1 {
		return staying[0], true
	}
	return Member{}, false
}

// Serving is Only for an instance that is in service, and that its group still wants.
func (g Group) Serving() (Member, bool) {
	if m, _ := g.Only(); m.InService() && g.Desired > 0 {
		return m, true
	}
	return Member{}, false
}

// Find returns the first member that is not leaving and passes a test.
func (g Group) Find(test func(Member) bool) (Member, bool) {
	for _, m := range g.Members {
		if !m.Leaving() && test(m) {
			return m, true
		}
	}
	return Member{}, false
}

// Member finds an instance, unless it is leaving or gone.
func (g Group) Member(id string) (Member, bool) {
	return g.Find(func(m Member) bool { return m.ID == id })
}

// Lists reports whether an instance is in the group, if only on its way out.
func (g Group) Lists(id string) bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool { return m.ID == id })
}

// Summary says what each member is doing.
func (g Group) Summary() string {
	var states []string
	if g.Desired == 0 {
		states = append(states, "it is scaled to zero, or gone")
	}
	for _, m := range g.Members {
		states = append(states, m.String())
	}
	return cmp.Or(strings.Join(states, ", "), "it has no instance")
}
