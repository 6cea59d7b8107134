package sim

import (
	"cmp"
	"maps"
	"strconv"
	"time"
)

// Group is an Auto Scaling group.
type Group struct {
	// IP, if set, is that of a fixed interface, which only one instance can have at a time.
	Name, IP string
	// MinSize, MaxSize and Desired start as 1 by default. Scale changes Desired and acts on it.
	MinSize, MaxSize, Desired int
	ProtectNewInstances       bool
	// Zone is where it launches, and the constant Zone by default.
	Zone string
	// OtherZones, VPC and CapacityRebalance are only reported.
	OtherZones                []string
	VPC                       string
	CapacityRebalance         bool
	Tags                      map[string]string
	Policy                    *Policy
	LaunchHook, TerminateHook string
	// DefaultResult and HeartbeatTimeout, in seconds, are ABANDON and 300 by default. Hooks expire only with Boot.
	DefaultResult    string
	HeartbeatTimeout int
	// Version is the launch template's: a number, $Default, or by default $Latest.
	Version                       string
	LatestVersion, DefaultVersion int
	// ImageParameter, if set, is the parameter that the template takes its image from.
	ImageParameter string
	// Suspended processes, such as "Launch", are only reported.
	Suspended []string
	// Boot is handed each instance that the group launches. Without it, the group never scales.
	Boot func(*Instance)
	// ListTime passes between a launch's activity and its instance, and LaunchTime between that and Boot.
	ListTime, LaunchTime time.Duration
	// LaunchError, if set, is why every launch fails, as the scaling activities tell it.
	LaunchError string
	// ScaleInTime passes before a surplus instance is picked, and ShutdownTime before one that is let go has ended.
	ScaleInTime, ShutdownTime time.Duration
	// Deregistration gives the group a load balancer, which drains for that long before the terminate hook.
	// BalancerChecks makes its health check the group's own.
	Deregistration time.Duration
	BalancerChecks bool
	// Retains keeps an instance whose terminate hook is abandoned as Terminating:Retained.
	Retains bool

	// AWS does not say whether these are so.

	// SparesLaunching makes scale-in wait for an instance's launch hook.
	SparesLaunching bool
	// DrainsLaunching runs the terminate hook for an instance that never came into service.
	DrainsLaunching bool
	// BusyWhileLaunching refuses to terminate any instance while one is launching.
	BusyWhileLaunching bool

	scalingIn, relaunching bool
	// unlisted counts the launches that have no instance yet.
	unlisted   int
	activities []activityXML
	// staleReads are what the next descriptions of the group give.
	staleReads []groupXML
}

// AddGroup fills in what g leaves out. It launches nothing.
func (c *Cloud) AddGroup(g *Group) *Group {
	g.DefaultResult, g.HeartbeatTimeout = cmp.Or(g.DefaultResult, "ABANDON"), cmp.Or(g.HeartbeatTimeout, 300)
	g.Version, g.LatestVersion, g.DefaultVersion = cmp.Or(g.Version, "$Latest"), cmp.Or(g.LatestVersion, 1), cmp.Or(g.DefaultVersion, 1)
	g.Zone = cmp.Or(g.Zone, Zone)
	g.MinSize, g.MaxSize, g.Desired = cmp.Or(g.MinSize, 1), cmp.Or(g.MaxSize, 1), cmp.Or(g.Desired, 1)
	c.With(func() { c.groups[g.Name] = g })
	return g
}

func (g *Group) resolveVersion() int {
	if number, err := strconv.Atoi(g.Version); err == nil {
		return number
	}
	if g.Version == "$Latest" {
		return g.LatestVersion
	}
	return g.DefaultVersion
}

// Members returns a group's instances that are not yet terminated, oldest first.
func (c *Cloud) Members(g *Group) (members []*Instance) {
	c.With(func() { members = c.members(g) })
	return members
}

func (c *Cloud) members(g *Group) []*Instance {
	var members []*Instance
	for _, i := range c.instances {
		if i.Group == g && i.State != "Terminated" {
			members = append(members, i)
		}
	}
	return members
}

// An Ending is why Auto Scaling terminates an instance.
type Ending string

// The endings.
const (
	ByRequest Ending = "a request"
	ByAbandon Ending = "ABANDON"
	ByScaleIn Ending = "scale-in"
)

// Membership is what Auto Scaling knows of an instance.
type Membership struct {
	Group *Group
	// State is the lifecycle state, and Target the one that the metadata service gives.
	State, Target string
	// Verdicts are the lifecycle results that Auto Scaling has accepted.
	Verdicts []string
	// Protected keeps scale-in from picking the instance.
	Protected bool
	// EndedBy is what began its termination, if Auto Scaling did.
	EndedBy Ending

	templateVersion int
	// heartbeats counts the starts of its hook's timer.
	heartbeats int
}

// TemplateVersion is the version of its group's template that the instance was launched from.
func (m *Membership) TemplateVersion() int { return m.templateVersion }

// Launch adds an instance to a group, or with nil to none. It runs nothing until it is given a Host.
func (c *Cloud) Launch(g *Group) (instance *Instance) {
	c.With(func() { instance = c.launch(g) })
	return instance
}

func (c *Cloud) launch(g *Group) *Instance {
	instance := c.newInstance()
	if g == nil {
		return instance
	}
	maps.Copy(instance.Tags, g.Tags)
	instance.Tags["aws:autoscaling:groupName"] = g.Name
	instance.IP, instance.Zone, instance.Policy = cmp.Or(g.IP, instance.IP), g.Zone, g.Policy
	instance.Membership = Membership{Group: g, State: "InService", Target: "InService", Protected: g.ProtectNewInstances, templateVersion: g.resolveVersion()}
	if g.LaunchHook != "" {
		c.startHook(instance, "Pending:Wait")
	}
	instance.Image = c.Parameters[g.ImageParameter]
	return instance
}

// replace is called, with the lock held, when an instance has ended and its volumes are free.
func (c *Cloud) replace(ended *Instance) {
	if ended.Group != nil {
		c.scale(ended.Group)
	}
}
