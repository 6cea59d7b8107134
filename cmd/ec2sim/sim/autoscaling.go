package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

var autoScalingActions = map[string]action{
	"CompleteLifecycleAction":             {(*Cloud).completeLifecycleAction, (*Cloud).namedGroup},
	"RecordLifecycleActionHeartbeat":      {(*Cloud).recordHeartbeat, (*Cloud).namedGroup},
	"TerminateInstanceInAutoScalingGroup": {perform: (*Cloud).terminateInGroup},
	"SetDesiredCapacity":                  {(*Cloud).setDesiredCapacity, (*Cloud).namedGroup},
	"SetInstanceProtection":               {(*Cloud).setInstanceProtection, (*Cloud).namedGroup},
	"DescribeScalingActivities":           {perform: (*Cloud).describeActivities},
	"DescribeLaunchTemplates":             {perform: (*Cloud).describeTemplates},
	"DescribeLaunchTemplateVersions":      {perform: (*Cloud).describeTemplateVersions},
	"DescribeAutoScalingInstances":        {perform: (*Cloud).describeMembers},
	"DescribeAutoScalingGroups":           {perform: (*Cloud).describeGroups},
	"DescribeLifecycleHooks":              {perform: (*Cloud).describeHooks},
}

func (c *Cloud) namedGroup(r request) []resource {
	name := r.form.Get("AutoScalingGroupName")
	group := resource{arn: arn("autoscaling", "autoScalingGroup:1:autoScalingGroupName/"+name)}
	if g := c.groups[name]; g != nil {
		group.tags = g.Tags
	}
	return []resource{group}
}

type templateXML struct {
	ID      string `xml:"LaunchTemplateId"`
	Version string
}

type memberXML struct {
	ID                                                 string `xml:"InstanceId"`
	AutoScalingGroupName, LifecycleState, HealthStatus string
	AvailabilityZone                                   string
	ProtectedFromScaleIn                               bool
	LaunchTemplate                                     templateXML
}

func (i *Instance) memberXML() memberXML {
	return memberXML{i.ID, i.Group.Name, i.State, "Healthy", i.Zone, i.Protected, templateXML{templatePrefix + i.Group.Name, strconv.Itoa(i.templateVersion)}}
}

func (c *Cloud) describeMembers(r request) (any, *Fault) {
	var result struct {
		Members []memberXML `xml:"AutoScalingInstances>member"`
	}
	for _, id := range r.list("InstanceIds.member") {
		if instance := c.instance(id); instance != nil && instance.Group != nil {
			result.Members = append(result.Members, instance.memberXML())
		}
	}
	return result, nil
}

type processXML struct{ ProcessName string }

type groupTagXML struct{ Key, Value string }

type groupXML struct {
	AutoScalingGroupName                                string
	MinSize, MaxSize, DesiredCapacity                   int
	NewInstancesProtectedFromScaleIn, CapacityRebalance bool
	HealthCheckType                                     string
	TargetGroups                                        []string `xml:"TargetGroupARNs>member"`
	LaunchTemplate                                      templateXML
	Zones                                               []string      `xml:"AvailabilityZones>member"`
	Tags                                                []groupTagXML `xml:"Tags>member"`
	Members                                             []memberXML   `xml:"Instances>member"`
	Suspended                                           []processXML  `xml:"SuspendedProcesses>member"`
}

func (c *Cloud) groupXML(g *Group) groupXML {
	described := groupXML{
		AutoScalingGroupName: g.Name, MinSize: g.MinSize, MaxSize: g.MaxSize, DesiredCapacity: g.Desired, Zones: append([]string{g.Zone}, g.OtherZones...),
		HealthCheckType: "EC2", CapacityRebalance: g.CapacityRebalance,
		NewInstancesProtectedFromScaleIn: g.ProtectNewInstances, LaunchTemplate: templateXML{templatePrefix + g.Name, g.Version},
	}
	if g.Deregistration > 0 {
		described.TargetGroups = []string{arn("elasticloadbalancing", "targetgroup/"+g.Name)}
	}
	if g.BalancerChecks {
		described.HealthCheckType = "ELB"
	}
	for key, value := range g.Tags {
		described.Tags = append(described.Tags, groupTagXML{key, value})
	}
	for _, process := range g.Suspended {
		described.Suspended = append(described.Suspended, processXML{process})
	}
	for _, instance := range c.members(g) {
		described.Members = append(described.Members, instance.memberXML())
	}
	return described
}

type groupsXML struct {
	Groups    []groupXML `xml:"AutoScalingGroups>member"`
	NextToken string     `xml:",omitempty"`
}

func (c *Cloud) describeGroups(r request) (any, *Fault) {
	const defaultPage, largestPage = "50", 100
	r.form.Set("MaxResults", cmp.Or(r.form.Get("MaxRecords"), defaultPage))
	names := r.list("AutoScalingGroupNames.member")
	if size, _ := strconv.Atoi(r.form.Get("MaxResults")); size > largestPage || len(names) > size {
		return nil, fault("ValidationError", "The number of group names or records is over the limit.")
	}
	var found []*Group
	// AWS promises no order, so this is one that nobody expects.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(c.groups))) {
		if (len(names) == 0 || slices.Contains(names, name)) && r.passesGroupFilters(c.groups[name]) {
			found = append(found, c.groups[name])
		}
	}
	var result groupsXML
	found, result.NextToken = paginate(c, r, found)
	for _, g := range found {
		described := c.groupXML(g)
		if len(g.staleReads) > 0 {
			described, g.staleReads = g.staleReads[0], g.staleReads[1:]
		}
		result.Groups = append(result.Groups, described)
	}
	return result, nil
}

// Freeze makes the next reads of a group show it as it is now.
func (c *Cloud) Freeze(g *Group, reads int) {
	c.With(func() { g.staleReads = slices.Repeat([]groupXML{c.groupXML(g)}, reads) })
}

// passesGroupFilters knows only tag:KEY, and fails any other filter.
func (r request) passesGroupFilters(g *Group) bool {
	for _, f := range r.filters {
		key, byTag := strings.CutPrefix(f.name, "tag:")
		if value, has := g.Tags[key]; !byTag || !has || !slices.Contains(f.values, value) {
			return false
		}
	}
	return true
}

func (c *Cloud) groupOf(r request) (*Group, *Fault) {
	if g := c.groups[r.form.Get("AutoScalingGroupName")]; g != nil {
		return g, nil
	}
	return nil, fault("ValidationError", "Group %s not found", r.form.Get("AutoScalingGroupName"))
}

type hookXML struct {
	LifecycleHookName, LifecycleTransition, DefaultResult string
	HeartbeatTimeout, GlobalTimeout                       int
}

type hooksXML struct {
	Hooks []hookXML `xml:"LifecycleHooks>member"`
}

func (c *Cloud) describeHooks(r request) (any, *Fault) {
	var result hooksXML
	g, failure := c.groupOf(r)
	if failure != nil {
		return nil, failure
	}
	for transition, name := range map[string]string{"LAUNCHING": g.LaunchHook, "TERMINATING": g.TerminateHook} {
		if name != "" {
			result.Hooks = append(result.Hooks, hookXML{name, "autoscaling:EC2_INSTANCE_" + transition, g.DefaultResult, g.HeartbeatTimeout, 100 * g.HeartbeatTimeout})
		}
	}
	return result, nil
}
