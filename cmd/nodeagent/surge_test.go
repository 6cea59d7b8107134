package main

import (
	"encoding/json"
	"slices"
	"sync"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	surgeAll      = "roll --cluster db --surge"
	terminateCall = "TerminateInstanceInAutoScalingGroup"
)

// surgePolicy is what docs/rolling.md lists.
var surgePolicy = []string{
	"autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances", "ec2:DescribeLaunchTemplates", "autoscaling:" + terminateCall,
	"autoscaling:DescribeLifecycleHooks", "ec2:DescribeLaunchTemplateVersions", "autoscaling:DescribeScalingActivities",
	"autoscaling:SetInstanceProtection", "autoscaling:SetDesiredCapacity", "autoscaling:CompleteLifecycleAction",
	"ec2:DescribeVolumes", "ssm:GetParameter", "ssm:PutParameter",
}

func surgePolicyWithout(action string) []string {
	return slices.DeleteFunc(slices.Clone(surgePolicy), func(a string) bool { return a == action })
}

// waitingSurge returns a roll whose first new instance is not yet ready.
func (c *scriptedCluster) waitingSurge(commandLine string) *sim.Process {
	c.cloud.With(func() { c.launching = "starting running prepare" })
	p := c.run(commandLine)
	c.says(p, "reports starting: running prepare")
	return p
}

func (c *scriptedCluster) becomeReady() { c.cloud.With(func() { c.launching = "ready" }) }

// before runs an event once, when an action has been called and has yet to take effect.
func (c *scriptedCluster) before(action string, event func()) {
	once := sync.OnceFunc(event)
	c.cloud.With(func() {
		c.cloud.Intercept = func(called string, _ bool) bool {
			if called == action {
				once()
			}
			return false
		}
	})
}

func TestSurge(t *testing.T) {
	t.Parallel()
	scriptedCases(t, 3, map[string]func(*scriptedCluster){
		"every node, with the documented permissions": func(c *scriptedCluster) {
			p := c.runAs(surgePolicy, surgeAll+" --output json")
			c.ends(p, 0)
			var report struct {
				Nodes []struct {
					Replacement string
					Seconds     float64
					Down        float64 `json:"out_of_service_seconds"`
				}
			}
			c.Check(json.Unmarshal([]byte(p.Stdout()), &report))
			for n, holder := range c.atRest() {
				if node := report.Nodes[n]; node.Replacement != holder.ID || node.Down <= 0 || node.Down >= node.Seconds {
					c.Fatalf("node %d is %s, but it reports %+v", n, holder.ID, node)
				}
			}
			c.wantDrained(c.first...)
			c.wantMostDown(1)
		},
		"a dry run": func(c *scriptedCluster) {
			c.ends(c.run(surgeAll+" --dry-run"), 0, "to-replace")
			c.wantNoChanges()
		},
		"an old failed launch is no reason to stop": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[0].LaunchError = "no capacity" })
			c.ends(c.run(surgeAll+" db-0"), 1, "could not launch the new instance: no capacity")
			c.wantUntouched()
			c.cloud.With(func() { c.groups[0].LaunchError = "" })
			c.ends(c.run(surgeAll+" db-0"), 0)
		},
		"it asks the peers again": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll + " db-0")
			c.report(c.first[2], "unhealthy")
			c.becomeReady()
			c.says(p, "db-2 (")
			c.polls()
			c.wantDrained()
			c.report(c.first[2], "healthy")
			c.ends(p, 0)
			c.wantDrained(c.first[0])
		},
		"the new instance fails during the wait for a peer": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll + " db-0")
			c.report(c.first[2], "unhealthy")
			c.becomeReady()
			c.says(p, "db-2 (")
			c.cloud.With(func() { c.launching = "failed" })
			c.ends(p, 1, "has failed")
			c.wantUntouched()
		},
		"Auto Scaling is busy at first": func(c *scriptedCluster) {
			c.cloud.With(func() { c.cloud.Faults[terminateCall] = []sim.Fault{{Code: "ScalingActivityInProgress"}} })
			c.ends(c.run(surgeAll+" db-0"), 0)
			c.wantDrained(c.first[0])
		},
		"the template is corrected after a kill": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.Check(p.Kill())
			c.Wait(p)
			c.cloud.With(func() { c.groups[0].LatestVersion, c.launching = 3, "ready" })
			c.ends(c.run(surgeAll+" db-0"), 0)
			if version := c.atRest()[0].TemplateVersion(); version != 3 {
				c.Fatalf("the node has version %d, want 3", version)
			}
		},
		"two groups were left half way": func(c *scriptedCluster) {
			for _, n := range []int{1, 2} {
				c.cloud.With(func() { c.first[n].Protected = true })
				c.cloud.Scale(c.groups[n], 2)
			}
			waiting := c.newcomer(1)
			c.ends(c.run("roll db-0 db-1 db-2"), 1, "resume it with --surge")
			c.wantNoChanges()
			c.ends(c.run(surgeAll), 0, "resuming")
			c.wantDrained(c.first[1], c.first[2], c.first[0])
			if c.atRest()[1] != waiting {
				c.Fatalf("it did not use the instance that was ready")
			}
		},
	})
}

func TestSurgeChecksEveryGroupFirst(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*scriptedCluster){}
	for message, spoil := range map[string]func(*scriptedCluster, *sim.Group){
		"its maximum 1":          func(_ *scriptedCluster, g *sim.Group) { g.MaxSize = 1 },
		"its minimum size is 0":  func(_ *scriptedCluster, g *sim.Group) { g.MinSize = 0 },
		"no launch hook":         func(_ *scriptedCluster, g *sim.Group) { g.LaunchHook = "" },
		"no terminate hook":      func(_ *scriptedCluster, g *sim.Group) { g.TerminateHook = "" },
		"fixed network":          func(_ *scriptedCluster, g *sim.Group) { g.IP = "10.0.0.7" },
		"Terminate process":      func(_ *scriptedCluster, g *sim.Group) { g.Suspended = []string{"Terminate"} },
		"desired capacity is 3":  func(_ *scriptedCluster, g *sim.Group) { g.Desired = 3 },
		"protects new instances": func(c *scriptedCluster, g *sim.Group) { g.ProtectNewInstances, c.first[1].Protected = true, true },
		"does not publish":       func(c *scriptedCluster, _ *sim.Group) { clear(c.first[1].Tags) },
		"has no data volume":     func(c *scriptedCluster, _ *sim.Group) { c.volumes[1].DeleteOnTermination = true },
	} {
		cases[message] = func(c *scriptedCluster) {
			c.cloud.With(func() { spoil(c, c.groups[1]) })
			c.ends(c.run(surgeAll+" --dry-run"), 2, "db-1 cannot surge", message)
			c.ends(c.run(surgeAll), 2, "db-1 cannot surge", message)
			c.wantNoChanges()
		}
	}
	scriptedCases(t, 2, cases)
}
