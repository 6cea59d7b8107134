package sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// relaunchAfter is how soon a group tries again after a failed launch.
const relaunchAfter = time.Second

type activityXML struct {
	ID                        string `xml:"ActivityId"`
	StatusCode, StatusMessage string
	StartTime                 time.Time
}

// Scale sets a group's desired capacity, as a person or Terraform would.
func (c *Cloud) Scale(g *Group, desired int) {
	c.With(func() {
		g.Desired = desired
		c.scale(g)
	})
}

func (i *Instance) leaving() bool { return strings.HasPrefix(i.State, "Terminat") }

func (i *Instance) launching() bool { return strings.HasPrefix(i.State, "Pending") }

// scale moves a group towards its desired capacity. It needs the lock held.
func (c *Cloud) scale(g *Group) {
	if g.Boot == nil || c.groups[g.Name] != g {
		return
	}
	staying := slices.DeleteFunc(c.members(g), (*Instance).leaving)
	for n := len(staying); n < g.Desired; n++ {
		if g.IP == "" || len(c.members(g)) == 0 {
			c.scaleOut(g)
		}
	}
	// The default termination policy picks the oldest template version.
	victims := slices.DeleteFunc(slices.Clone(staying), func(i *Instance) bool { return i.Protected || g.SparesLaunching && i.launching() })
	slices.SortStableFunc(victims, func(a, b *Instance) int { return cmp.Compare(a.templateVersion, b.templateVersion) })
	for _, victim := range victims[:min(len(victims), max(0, len(staying)-g.Desired))] {
		c.startTermination(victim)
	}
}

func (c *Cloud) scaleOut(g *Group) {
	activity := activityXML{c.newID("activity"), "Successful", g.LaunchError, time.Now().UTC()}
	if g.LaunchError != "" {
		activity.StatusCode = "Failed"
		time.AfterFunc(relaunchAfter, func() { c.With(func() { c.scale(g) }) })
	} else {
		instance, boot := c.launch(g), g.Boot
		time.AfterFunc(g.LaunchTime, func() {
			var wanted bool
			c.With(func() { wanted = !instance.leaving() })
			if wanted {
				boot(instance)
			}
		})
	}
	g.activities = slices.Insert(g.activities, 0, activity)
}

// startTermination skips the terminate hook for an instance that is launching: it may have no agent
// to complete the hook, and hooks here never expire.
func (c *Cloud) startTermination(instance *Instance) {
	hooked := instance.Group.TerminateHook != "" && !instance.launching()
	instance.State, instance.Target = "Terminating:Wait", "Terminated"
	if !hooked {
		c.letGo(instance)
	}
}

func (c *Cloud) terminateInGroup(r request) (any, *Fault) {
	instance := c.instance(r.form.Get("InstanceId"))
	if instance == nil || instance.Group == nil || instance.leaving() {
		return nil, fault("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", r.form.Get("InstanceId"))
	}
	if instance.launching() {
		return nil, fault("ScalingActivityInProgress", "Activity is in progress.")
	}
	g := instance.Group
	if r.form.Get("ShouldDecrementDesiredCapacity") == "true" {
		if g.Desired <= g.MinSize {
			return nil, fault("ValidationError", "Terminating the instance without replacement would violate the group's min size.")
		}
		g.Desired--
	}
	c.startTermination(instance)
	c.scale(g)
	return struct{}{}, nil
}

func (c *Cloud) setDesiredCapacity(r request) (any, *Fault) {
	g, failure := c.groupOf(r)
	if failure != nil {
		return nil, failure
	}
	desired, err := strconv.Atoi(r.form.Get("DesiredCapacity"))
	if err != nil || desired < g.MinSize || desired > g.MaxSize {
		return nil, fault("ValidationError", "New SetDesiredCapacity value %s is outside the group's sizes.", r.form.Get("DesiredCapacity"))
	}
	g.Desired = desired
	c.scale(g)
	return struct{}{}, nil
}

func (c *Cloud) setInstanceProtection(r request) (any, *Fault) {
	g, failure := c.groupOf(r)
	if failure != nil {
		return nil, failure
	}
	for _, id := range r.list("InstanceIds.member") {
		instance := c.instance(id)
		if instance == nil || instance.Group != g || instance.State != "InService" {
			return nil, fault("ValidationError", "The instance %s is not in InService or EnteringStandby or Standby.", id)
		}
		instance.Protected = r.form.Get("ProtectedFromScaleIn") == "true"
	}
	c.scale(g)
	return struct{}{}, nil
}

// describeActivities lists launches alone, the newest first.
func (c *Cloud) describeActivities(r request) (any, *Fault) {
	g, failure := c.groupOf(r)
	if failure != nil {
		return nil, failure
	}
	return struct {
		Activities []activityXML `xml:"Activities>member"`
	}{slices.Clone(g.activities)}, nil
}
