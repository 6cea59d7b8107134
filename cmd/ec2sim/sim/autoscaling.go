package sim

import (
	"strconv"
	"strings"
)

const templatePrefix = "lt-"

var autoScalingActions = map[string]action{
	"CompleteLifecycleAction":             {(*Cloud).completeLifecycleAction, (*Cloud).namedGroup},
	"RecordLifecycleActionHeartbeat":      {(*Cloud).recordHeartbeat, (*Cloud).namedGroup},
	"TerminateInstanceInAutoScalingGroup": {perform: (*Cloud).terminateInGroup},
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

// waiting returns the instance whose active lifecycle action a request names.
func (c *Cloud) waiting(r request) (*Instance, *Fault) {
	instance := c.instance(r.form.Get("InstanceId"))
	if instance != nil && instance.Group != nil && strings.HasSuffix(instance.State, ":Wait") {
		hook := instance.Group.LaunchHook
		// An instance that has been in service meets the terminate hook on its way back to a warm pool.
		if strings.HasSuffix(instance.State, "Terminating:Wait") || instance.State == "Warmed:Pending:Wait" && len(instance.Verdicts) > 0 {
			hook = instance.Group.TerminateHook
		}
		if r.form.Get("AutoScalingGroupName") == instance.Group.Name && r.form.Get("LifecycleHookName") == hook {
			return instance, nil
		}
	}
	return nil, fault("ValidationError", "No active Lifecycle Action found with instance ID %s", r.form.Get("InstanceId"))
}

func (c *Cloud) recordHeartbeat(r request) (any, *Fault) {
	_, failure := c.waiting(r)
	return struct{}{}, failure
}

func (c *Cloud) completeLifecycleAction(r request) (any, *Fault) {
	instance, failure := c.waiting(r)
	if failure != nil {
		return nil, failure
	}
	verdict := r.form.Get("LifecycleActionResult")
	instance.Verdicts = append(instance.Verdicts, verdict)
	if verdict == "CONTINUE" && instance.State != "Terminating:Wait" {
		instance.State = instance.Target
	} else {
		c.letGo(instance)
	}
	return struct{}{}, nil
}

// letGo ends an instance only if its group replaces it. Otherwise it stays up, to be looked at.
func (c *Cloud) letGo(instance *Instance) {
	if instance.State = "Terminating:Proceed"; instance.Group.Boot != nil {
		go c.Terminate(instance)
	}
}

func (c *Cloud) terminateInGroup(r request) (any, *Fault) {
	instance := c.instance(r.form.Get("InstanceId"))
	if instance == nil || instance.Group == nil || strings.HasPrefix(instance.State, "Terminat") {
		return nil, fault("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", r.form.Get("InstanceId"))
	}
	if instance.State, instance.Target = "Terminating:Wait", "Terminated"; instance.Group.TerminateHook == "" {
		c.letGo(instance)
	}
	return struct{}{}, nil
}

type templateXML struct {
	ID      string `xml:"LaunchTemplateId"`
	Version string
}

type memberXML struct {
	ID                                                 string `xml:"InstanceId"`
	AutoScalingGroupName, LifecycleState, HealthStatus string
	LaunchTemplate                                     templateXML
}

func (i *Instance) memberXML() memberXML {
	return memberXML{i.ID, i.Group.Name, i.State, "Healthy", templateXML{templatePrefix + i.Group.Name, strconv.Itoa(i.templateVersion)}}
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

func (c *Cloud) describeGroups(r request) (any, *Fault) {
	type processXML struct{ ProcessName string }
	type groupXML struct {
		AutoScalingGroupName string
		DesiredCapacity      int
		LaunchTemplate       templateXML
		Members              []memberXML  `xml:"Instances>member"`
		Suspended            []processXML `xml:"SuspendedProcesses>member"`
	}
	var result struct {
		Groups []groupXML `xml:"AutoScalingGroups>member"`
	}
	for _, name := range r.list("AutoScalingGroupNames.member") {
		if g := c.groups[name]; g != nil {
			described := groupXML{name, 1, templateXML{templatePrefix + name, g.Version}, nil, nil}
			for _, process := range g.Suspended {
				described.Suspended = append(described.Suspended, processXML{process})
			}
			for _, instance := range c.members(g) {
				described.Members = append(described.Members, instance.memberXML())
			}
			result.Groups = append(result.Groups, described)
		}
	}
	return result, nil
}

func (c *Cloud) describeHooks(r request) (any, *Fault) {
	type hookXML struct {
		LifecycleHookName, LifecycleTransition, DefaultResult string
		HeartbeatTimeout, GlobalTimeout                       int
	}
	var result struct {
		Hooks []hookXML `xml:"LifecycleHooks>member"`
	}
	g := c.groups[r.form.Get("AutoScalingGroupName")]
	if g == nil {
		return nil, fault("ValidationError", "Group %s not found", r.form.Get("AutoScalingGroupName"))
	}
	for transition, name := range map[string]string{"LAUNCHING": g.LaunchHook, "TERMINATING": g.TerminateHook} {
		if name != "" {
			result.Hooks = append(result.Hooks, hookXML{name, "autoscaling:EC2_INSTANCE_" + transition, g.DefaultResult, g.HeartbeatTimeout, 100 * g.HeartbeatTimeout})
		}
	}
	return result, nil
}
