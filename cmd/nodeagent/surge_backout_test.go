package main

import (
	"syscall"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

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
			c.says(p, "to be InService")
			c.cloud.With(func() { c.paused = false })
			c.ends(p, 0)
			if got := c.atRest()[0]; got != newcomer {
				c.Fatalf("%s stayed, want %s", got.ID, newcomer.ID)
			}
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
