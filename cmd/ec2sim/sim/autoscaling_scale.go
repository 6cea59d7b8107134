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

type activitiesXML struct {
	Activities []activityXML `xml:"Activities>member"`
}

// Scale sets a group's desired capacity, as a person or Terraform would.
func (c *Cloud) Scale(g *Group, desired int) {
	c.With(func() {
		g.Desired = desired
		c.scale(g)
	})
}

// Standby takes an instance out of service and lowers the capacity, or undoes that. It runs no hook.
func (c *Cloud) Standby(instance *Instance, on bool) {
	c.With(func() {
		if g := instance.Group; on && instance.State == "InService" {
			instance.State, g.Desired = "Standby", g.Desired-1
		} else if !on && instance.State == "Standby" {
			instance.State, g.Desired = "InService", g.Desired+1
			c.scale(g)
		}
	})
}

// counts reports whether an instance counts towards the desired capacity.
func (i *Instance) counts() bool { return !i.leaving() && i.State != "Standby" }

func (i *Instance) leaving() bool { return strings.HasPrefix(i.State, "Terminat") }

func (i *Instance) launching() bool { return strings.HasPrefix(i.State, "Pending") }

// scale moves a group towards its desired capacity. It needs the lock held.
func (c *Cloud) scale(g *Group) {
	if g.Boot == nil || c.groups[g.Name] != g {
		return
	}
	counted := len(c.counted(g))
	for n := counted + g.unlisted; n < g.Desired; n++ {
		if g.IP == "" || len(c.members(g)) == 0 {
			c.scaleOut(g)
		}
	}
	switch {
	case g.ScaleInTime == 0:
		c.scaleIn(g)
	case counted > g.Desired && !g.scalingIn:
		g.scalingIn = true
		c.after(g.ScaleInTime, func() {
			c.With(func() {
				g.scalingIn = false
				c.scaleIn(g)
			})
		})
	}
}

func (c *Cloud) counted(g *Group) []*Instance {
	return slices.DeleteFunc(c.members(g), func(i *Instance) bool { return !i.counts() })
}

// scaleIn picks the oldest template version, as the default termination policy does.
func (c *Cloud) scaleIn(g *Group) {
	staying := c.counted(g)
	victims := slices.DeleteFunc(slices.Clone(staying), func(i *Instance) bool { return i.Protected || g.SparesLaunching && i.launching() })
	slices.SortStableFunc(victims, func(a, b *Instance) int { return cmp.Compare(a.templateVersion, b.templateVersion) })
	for _, victim := range victims[:min(len(victims), max(0, len(staying)-g.Desired))] {
		c.startTermination(victim, ByScaleIn)
	}
}

func (c *Cloud) scaleOut(g *Group) {
	activity := activityXML{c.newID("activity"), "Successful", g.LaunchError, time.Now().UTC()}
	switch {
	case g.LaunchError != "":
		activity.StatusCode = "Failed"
		if !g.relaunching {
			g.relaunching = true
			c.after(max(relaunchAfter, g.LaunchTime), func() {
				c.With(func() {
					g.relaunching = false
					c.scale(g)
				})
			})
		}
	case g.ListTime == 0:
		c.launchAndBoot(g)
	default: // a lower capacity does not call this launch back
		activity.StatusCode, g.unlisted = "InProgress", g.unlisted+1
		c.after(g.ListTime, func() {
			c.With(func() {
				g.unlisted--
				g.activities[slices.Index(g.activities, activity)].StatusCode = "Successful"
				c.launchAndBoot(g)
				c.scale(g)
			})
		})
	}
	g.activities = slices.Insert(g.activities, 0, activity)
}

func (c *Cloud) launchAndBoot(g *Group) {
	instance, boot := c.launch(g), g.Boot
	c.after(g.LaunchTime, func() {
		var wanted bool
		c.With(func() { wanted = !instance.leaving() })
		if wanted {
			boot(instance)
		}
	})
}

func (c *Cloud) startTermination(instance *Instance, why Ending) {
	g, retained := instance.Group, instance.State == "Terminating:Retained"
	hooked, registered := g.TerminateHook != "" && !retained && (g.DrainsLaunching || !instance.launching()), instance.State == "InService" && g.Deregistration > 0
	instance.State, instance.Target, instance.EndedBy = "Terminating", "Terminated", why
	proceed := func() {
		switch {
		case instance.State != "Terminating":
		case hooked:
			c.startHook(instance, "Terminating:Wait")
		default:
			c.letGo(instance)
		}
	}
	if registered {
		c.after(g.Deregistration, func() { c.With(proceed) })
	} else {
		proceed()
	}
}

func (c *Cloud) terminateInGroup(r request) (any, *Fault) {
	instance := c.instance(r.form.Get("InstanceId"))
	if instance == nil || instance.Group == nil || instance.leaving() && instance.State != "Terminating:Retained" {
		return nil, fault("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", r.form.Get("InstanceId"))
	}
	if instance.launching() || instance.Group.BusyWhileLaunching && slices.ContainsFunc(c.members(instance.Group), (*Instance).launching) {
		return nil, fault("ScalingActivityInProgress", "Activity is in progress.")
	}
	g := instance.Group
	if r.form.Get("ShouldDecrementDesiredCapacity") == "true" {
		if g.Desired <= g.MinSize {
			return nil, fault("ValidationError", "Terminating the instance without replacement would violate the group's min size.")
		}
		g.Desired--
	}
	c.startTermination(instance, ByRequest)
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
	return activitiesXML{slices.Clone(g.activities[:min(len(g.activities), 20)])}, nil
}
