package main

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

const rollbackAll = "roll --cluster db --rollback"

// soaking returns a roll whose first new instance has the volume and is in its soak.
func (c *scriptedCluster) soaking(commandLine string) (*sim.Process, *sim.Instance) {
	p := c.run(commandLine + " --soak 1h")
	c.says(p, "to stay healthy for")
	return p, c.newcomer(0)
}

func TestSoak(t *testing.T) {
	t.Parallel()
	scriptedCases(t, 2, map[string]func(*scriptedCluster){
		"a release that dies stops at one node": func(c *scriptedCluster) {
			p, newcomer := c.soaking("roll --cluster db")
			c.report(newcomer, "unhealthy the check fails")
			c.ends(p, 1, "db-0", "did not stay healthy", "db-0, db-1 would still launch")
			c.ends(c.run("roll --cluster db --soak 1h"), 1, "did not stay healthy")
			c.wantDrained(c.first[0])
		},
		"a failing check does not pass": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launched = "healthy failing" })
			c.ends(c.run("roll --cluster db --soak 1s --timeout 10s"), 4, "healthy: failing")
			c.wantDrained(c.first[0])
		},
		"a new node's time must move": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launched = "healthy new" })
			p := c.run("roll --cluster db db-0 --soak 1ms")
			c.says(p, "to stay healthy for")
			c.polls()
			newcomer := c.newcomer(0)
			c.cloud.With(func() { publish(newcomer, "healthy new", time.Now().Add(time.Minute)) })
			c.ends(p, 0)
		},
		"with nothing to replace, a node is not well": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[0].Version, c.groups[1].Version = "1", "1" })
			c.ends(c.run("roll --cluster db --soak 1h"), 0)
			c.report(c.first[1], "unhealthy")
			c.ends(c.run("roll --cluster db"), 1, "db-1 is not well")
		},
		"the leader goes last": func(c *scriptedCluster) {
			c.report(c.first[0], "healthy leader")
			c.ends(c.run("roll --cluster db"), 0)
			c.wantDrained(c.first[1], c.first[0])
		},
	})
}

func TestRollback(t *testing.T) {
	t.Parallel()
	handsBack := func(c *scriptedCluster, p *sim.Process, texts ...string) {
		c.ends(p, 1, texts...)
		if holders := c.atRest(); !slices.Equal(holders, c.first) {
			c.Fatalf("the nodes are %s:\n%s", instanceIDs(holders), p.Stderr())
		}
	}
	scriptedCases(t, 2, map[string]func(*scriptedCluster){
		"a good release, with the documented permissions": func(c *scriptedCluster) {
			c.ends(c.runAs(append(slices.Clone(surgePolicy), "ec2:CreateTags", "ec2:DeleteTags"), rollbackAll+" --soak 1s"), 0)
			c.atRest()
			c.wantDrained(c.first...)
		},
		"a role that could not hand back": func(c *scriptedCluster) {
			c.ends(c.runAs(append(slices.Clone(surgePolicy), "ec2:CreateTags"), rollbackAll), 1, "ec2:DeleteTags")
			c.wantNoChanges()
		},
		"a release that dies": func(c *scriptedCluster) {
			p, newcomer := c.soaking(rollbackAll)
			c.ends(c.run("nodes --cluster db"), 0, "in reserve")
			c.report(newcomer, "unhealthy")
			handsBack(c, p, "handing back")
		},
		"a plain roll after a kill": func(c *scriptedCluster) {
			p, newcomer := c.soaking(rollbackAll)
			c.Check(p.Kill())
			c.report(newcomer, "unhealthy")
			handsBack(c, c.run("roll db-0"), "resuming an earlier handover")
		},
		"Ctrl-C leaves a healthy instance, and a rerun finishes": func(c *scriptedCluster) {
			p, newcomer := c.soaking(rollbackAll)
			c.Check(p.Signal(syscall.SIGINT))
			c.ends(p, 1, "in reserve", "run roll again")
			c.ends(c.run(rollbackAll+" db-0"), 0)
			if c.atRest()[0] != newcomer {
				c.Fatalf("the new instance did not stay")
			}
		},
		"the drain fails": func(c *scriptedCluster) {
			c.cloud.With(func() { c.handover = "healthy drain failed" })
			handsBack(c, c.run(rollbackAll), "its drain failed")
		},
		"a peer goes down before the old instance answers": func(c *scriptedCluster) {
			c.cloud.With(func() { c.handover = "" })
			p := c.run(rollbackAll)
			c.says(p, "to begin the handover")
			c.report(c.first[1], "unhealthy")
			handsBack(c, p, "went down before")
		},
		"the old instance dies in reserve": func(c *scriptedCluster) {
			p, newcomer := c.soaking(rollbackAll)
			c.cloud.Terminate(c.first[0])
			c.says(p, "no way back")
			c.report(newcomer, "unhealthy")
			c.ends(p, 1)
			if c.atRest()[0] != newcomer {
				c.Fatalf("the new instance did not stay")
			}
		},
		"the old version cannot start again": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launched, c.takenBack = "unhealthy", "failed" })
			handsBack(c, c.run(rollbackAll), "the node is down", "go forward")
		},
		"a load balancer": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[1].Deregistration = time.Second })
			c.ends(c.run(rollbackAll+" --dry-run"), 0, "no connection draining")
			c.cloud.With(func() { c.groups[1].BalancerChecks = true })
			c.ends(c.run(rollbackAll), 2, "db-1", "health check")
			c.wantNoChanges()
		},
	})
}

func TestRepair(t *testing.T) {
	t.Parallel()
	scriptedCases(t, 4, map[string]func(*scriptedCluster){
		"the broken nodes go together, and no other": func(c *scriptedCluster) {
			c.report(c.first[0], "unhealthy")
			c.report(c.first[1], "unknown")
			c.report(c.first[2], "failed")
			c.ends(c.run("roll --cluster db --repair"), 2, "--yes", "instance stores", "skipped")
			c.wantNoChanges()
			c.cloud.With(func() { c.paused = true })
			p := c.run("roll --cluster db --repair --yes")
			c.Until("both to be ended", func() bool { return c.cloud.Count(terminateCall) == 2 })
			c.cloud.With(func() { c.paused = false })
			c.ends(p, 0)
			c.wantDrained(c.first[0], c.first[2])
		},
		"it looks again": func(c *scriptedCluster) {
			c.report(c.first[0], "unhealthy")
			c.report(c.first[2], "unhealthy")
			c.before(terminateCall, func() { c.report(c.first[2], "healthy") })
			c.ends(c.run("roll --cluster db --repair --yes"), 0)
			c.wantDrained(c.first[0])
		},
		"two running nodes, one with no volume": func(c *scriptedCluster) {
			c.report(c.first[0], "unhealthy")
			c.report(c.first[1], "unhealthy")
			c.Check(c.cloud.Detach(c.volumes[1]))
			c.ends(c.run("roll --cluster db --repair --yes"), 2, "db-1 has no data volume")
			c.wantNoChanges()
		},
		"any roll replaces a stuck node first": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching = "failed" })
			c.ends(c.run("roll --cluster db db-3"), 1, "the node is down")
			stuck := c.newcomer(3)
			c.cloud.With(func() { c.groups[3].LatestVersion = 3 })
			c.before("CompleteLifecycleAction", func() { c.cloud.With(func() { c.launching = "ready" }) })
			c.ends(c.run("roll --cluster db db-0 db-3"), 0, "node 1 of 2: replacing "+stuck.ID)
		},
	})
}
