package main

import (
	"encoding/json"
	"slices"
	"sync"
	"syscall"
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
			c.ends(c.run("roll --cluster db"), 1, "resume it with --surge")
			c.wantNoChanges()
			c.ends(c.run(surgeAll), 0, "resuming")
			c.wantDrained(c.first[1], c.first[0], c.first[2])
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

func TestSurgeBacksOut(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*scriptedCluster){
		"a failed instance": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching = "failed prepare exited with 1" })
			c.ends(c.run(surgeAll), 1, "db-0", "prepare exited with 1")
		},
		"scale-in spares a launching instance": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching, c.groups[0].SparesLaunching = "failed", true })
			c.ends(c.run(surgeAll), 1, "sent ABANDON")
		},
		"an image with no agent": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching = "" })
			c.ends(c.run(surgeAll+" --timeout 8s"), 4, "to be ready")
		},
		"the launch hook expires": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.Terminate(c.newcomer(0))
			c.ends(p, 1, "terminated before it was ready")
		},
		"a refused termination": func(c *scriptedCluster) {
			c.cloud.With(func() { c.cloud.Faults[terminateCall] = []sim.Fault{{Code: "ValidationError"}} })
			c.ends(c.run(surgeAll), 1, "was refused")
		},
		"the capacity is set back to 1": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.Scale(c.groups[0], 1)
			c.ends(p, 1, "set the desired capacity to 1")
		},
		"the capacity is set back to 1 at the last moment": func(c *scriptedCluster) {
			c.before(terminateCall, func() { c.cloud.Scale(c.groups[0], 1) })
			c.ends(c.run(surgeAll), 1, "was refused")
		},
		"the protection is lifted, then Ctrl-C": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.With(func() { c.first[0].Protected = false })
			c.Check(p.Signal(syscall.SIGINT))
			c.ends(p, 1, "interrupt")
		},
		"Ctrl-C, twice": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.before("SetDesiredCapacity", func() { _ = p.Signal(syscall.SIGINT) })
			c.Check(p.Signal(syscall.SIGINT))
			c.ends(p, 1, "interrupt", "backed out")
		},
		"the new instance comes into service on other volumes": func(c *scriptedCluster) {
			p, twin := c.waitingSurge(surgeAll), &sim.Volume{}
			newcomer := c.newcomer(0)
			c.Check(c.cloud.AddVolume(twin))
			c.Check(c.cloud.Attach(twin, newcomer, "/dev/sdf"))
			c.cloud.With(func() { newcomer.State = "InService" })
			c.ends(p, 1, "did not wait for the handover")
		},
		"the template is put back after a kill": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.Check(p.Kill())
			c.Wait(p)
			c.cloud.With(func() { c.groups[0].Version = "1" })
			c.ends(c.run(surgeAll+" db-0"), 0, "tidying up", "up-to-date")
		},
	}
	for _, action := range []string{"ec2:DescribeInstances", "autoscaling:SetInstanceProtection", "autoscaling:SetDesiredCapacity", "autoscaling:" + terminateCall} {
		cases["IAM denies "+action] = func(c *scriptedCluster) { c.ends(c.runAs(surgePolicyWithout(action), surgeAll), 1, action) }
	}
	for name, run := range cases {
		cases[name] = func(c *scriptedCluster) {
			run(c)
			c.wantUntouched()
		}
	}
	scriptedCases(t, 2, cases)
}

func TestSurgeKeepsTheHolderOfTheVolumes(t *testing.T) {
	t.Parallel()
	// giveVolume pauses the group with the volume on an instance that is still launching. It returns a
	// function that requires that instance to be spared until it is in service, and then to stay.
	giveVolume := func(c *scriptedCluster, holder *sim.Instance) func(p *sim.Process, code int) {
		c.cloud.With(func() { c.paused = true })
		c.Check(c.cloud.Attach(c.volumes[0], holder, "/dev/sdf"))
		return func(p *sim.Process, code int) {
			c.says(p, "the instance that holds the volumes to be InService")
			c.polls()
			c.cloud.With(func() { c.paused = false })
			c.ends(p, code)
			if got := c.atRest()[0]; got != holder {
				c.Fatalf("%s stayed, want %s:\n%s", got.ID, holder.ID, p.Stderr())
			}
		}
	}
	oldDies := func(member int, then func(*scriptedCluster, *sim.Process) (*sim.Process, int)) func(*scriptedCluster) {
		return func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.Terminate(c.first[0])
			finish := giveVolume(c, c.cloud.Members(c.groups[0])[member])
			c.says(p, "backing out")
			finish(then(c, p))
		}
	}
	goOn := func(_ *scriptedCluster, p *sim.Process) (*sim.Process, int) { return p, 0 }
	scriptedCases(t, 1, map[string]func(*scriptedCluster){
		"the old instance dies, and the first newcomer has them":  oldDies(0, goOn),
		"the old instance dies, and the second newcomer has them": oldDies(1, goOn),
		"the old instance dies, then Ctrl-C": oldDies(0, func(c *scriptedCluster, p *sim.Process) (*sim.Process, int) {
			c.Check(p.Signal(syscall.SIGINT))
			return p, 1
		}),
		"the old instance dies, then kill -9": oldDies(0, func(c *scriptedCluster, p *sim.Process) (*sim.Process, int) {
			c.Check(p.Kill())
			return c.run(surgeAll), 0
		}),
		"the old instance lets go, and stays InService": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			giveVolume(c, c.newcomer(0))(p, 0)
		},
		"the old instance lets go after a kill, and has another volume": func(c *scriptedCluster) {
			p, unrelated := c.waitingSurge(surgeAll), &sim.Volume{}
			c.Check(p.Kill())
			c.Check(c.cloud.AddVolume(unrelated))
			c.Check(c.cloud.Attach(unrelated, c.first[0], "/dev/sdp"))
			c.report(c.first[0], "leaving")
			giveVolume(c, c.newcomer(0))(c.run(surgeAll), 0)
		},
		"the old instance dies as the capacity is lowered": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[0].SparesLaunching = true })
			p := c.waitingSurge(surgeAll)
			finish, newcomer := make(chan func(*sim.Process, int), 1), c.newcomer(0)
			c.before("SetDesiredCapacity", func() {
				c.cloud.Terminate(c.first[0])
				finish <- giveVolume(c, newcomer)
			})
			c.Check(p.Signal(syscall.SIGINT))
			c.says(p, "set the desired capacity to 1")
			(<-finish)(p, 1)
		},
		"the old instance dies as it is terminated": func(c *scriptedCluster) {
			c.before(terminateCall, func() { c.cloud.Terminate(c.first[0]) })
			c.ends(c.run(surgeAll), 0, "replaced")
			c.atRest()
		},
		"the reply is lost, and stale reads show the decrement but not the termination": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.With(func() { c.paused, c.cloud.Faults[terminateCall] = true, []sim.Fault{{Lost: true}} })
			newcomer := c.newcomer(0)
			c.before(terminateCall, func() {
				c.cloud.With(func() { c.groups[0].Desired = 1 })
				c.cloud.Freeze(c.groups[0], 3)
				c.cloud.With(func() { c.groups[0].Desired = 2 })
			})
			c.becomeReady()
			c.says(p, "backing out")
			c.says(p, "to be InService")
			c.cloud.Terminate(c.first[0])
			giveVolume(c, newcomer)(p, 0)
		},
		"Ctrl-C while reads do not show the raise": func(c *scriptedCluster) {
			started := make(chan *sim.Process, 1)
			c.before("SetDesiredCapacity", func() {
				c.cloud.Freeze(c.groups[0], 2)
				_ = (<-started).Signal(syscall.SIGINT)
			})
			p := c.run(surgeAll)
			started <- p
			c.cloud.With(func() { c.launching = "starting" })
			c.ends(p, 1, "backed out")
			c.wantUntouched()
		},
		"the old instance dies, and the image is broken": func(c *scriptedCluster) {
			p := c.waitingSurge(surgeAll)
			c.cloud.Terminate(c.first[0])
			c.cloud.With(func() { c.launching = "failed" })
			c.ends(p, 1, "the node is down", "set the desired capacity to 1")
		},
	})
}
