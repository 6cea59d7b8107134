package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// operator starts a command line with credentials that may do anything.
var operator = []string{"AWS_REGION=" + sim.Region, "AWS_ACCESS_KEY_ID=" + sim.OperatorKey, "AWS_SECRET_ACCESS_KEY=x"}

// A scriptedCluster is the cluster "db" and a workstation. Its nodes start healthy and out of date. Their
// instances have no machines: play does what their agents would.
type scriptedCluster struct {
	simtest.Driver
	cloud   *sim.Cloud
	groups  []*sim.Group
	volumes []*sim.Volume
	// first has each group's first instance.
	first []*sim.Instance

	// Touch the rest only within cloud.With.

	// launching is what a new instance reports until it has the volume, and launched what it reports then.
	launching, launched string
	// handover is what an old instance reports when it is asked for one, and takenBack once it has its volume again.
	handover, takenBack string
	// paused keeps instances from draining, taking a free volume and coming into service.
	paused bool
	// mostDown is the most nodes that have had no InService instance at once.
	mostDown int
	// drained lists the instances that went through their terminate hook, in order.
	drained []*sim.Instance
	// attaches counts how often a volume has gone to a new instance.
	attaches int
}

func newScriptedCluster(t *testing.T, size int) *scriptedCluster {
	c := &scriptedCluster{cloud: simtest.NewCloud(t), launching: "ready", launched: "healthy", handover: "leaving handed over", takenBack: "healthy"}
	c.Driver = simtest.Boot(t.Fatalf, c.cloud, c.cloud.Launch(nil), sim.MachineOptions{})
	for n := range size {
		g := c.cloud.AddGroup(&sim.Group{
			Name: fmt.Sprint("db-", n), Tags: map[string]string{"nodeagent:cluster": "db"}, MaxSize: 2,
			LaunchHook: "launch", TerminateHook: "drain", Boot: func(*sim.Instance) {},
		})
		instance, v := c.cloud.Launch(g), &sim.Volume{}
		c.Check(c.cloud.AddVolume(v))
		c.Check(c.cloud.Attach(v, instance, "/dev/sdf"))
		c.cloud.With(func() { instance.State, g.LatestVersion = "InService", 2 })
		c.report(instance, "healthy")
		c.groups, c.volumes, c.first = append(c.groups, g), append(c.volumes, v), append(c.first, instance)
	}
	var playing sync.WaitGroup
	playing.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			c.play()
		}
	})
	t.Cleanup(playing.Wait)
	return c
}

func publish(instance *sim.Instance, report string, at time.Time) {
	state, reason, _ := strings.Cut(report, " ")
	instance.Tags["nodeagent:status"] = strings.TrimSpace(state + " " + at.UTC().Format(time.RFC3339) + " " + reason)
	if report == "" {
		delete(instance.Tags, "nodeagent:status")
	}
}

func (c *scriptedCluster) report(instance *sim.Instance, report string) {
	c.cloud.With(func() { publish(instance, report, time.Now()) })
}

func (c *scriptedCluster) play() {
	members := make([][]*sim.Instance, len(c.groups))
	for n, g := range c.groups {
		members[n] = c.cloud.Members(g)
		// The newest goes first, so that the volume goes to the instance that a roll has not been following.
		for _, instance := range slices.Backward(members[n]) {
			c.playInstance(instance, c.volumes[n])
		}
	}
	c.cloud.With(func() {
		down := 0
		for _, instances := range members {
			if !slices.ContainsFunc(instances, func(i *sim.Instance) bool { return i.State == "InService" }) {
				down++
			}
		}
		c.mostDown = max(c.mostDown, down)
	})
}

func (c *scriptedCluster) playInstance(instance *sim.Instance, v *sim.Volume) {
	var drains, attaches, detaches bool
	holder := c.cloud.Holder(v)
	c.cloud.With(func() {
		switch {
		case instance.State == "Terminating:Wait" && !c.paused:
			drains, c.drained = true, append(c.drained, instance)
		case instance.State == "InService" && instance.Tags["nodeagent:handover"] != "" && holder == instance && c.handover != "":
			publish(instance, c.handover, time.Now())
			detaches = c.handover == "leaving handed over"
		case instance.State == "InService" && instance.Tags["nodeagent:handover"] == "" && strings.Contains(instance.Tags["nodeagent:status"], "leaving"):
			if attaches = holder == nil && strings.HasSuffix(instance.Tags["nodeagent:status"], "handed over"); attaches {
				publish(instance, c.takenBack, time.Now())
			}
		case instance.State == "Pending:Wait" && holder == instance && !c.paused:
			instance.State = "InService"
			publish(instance, c.launched, time.Now())
		case instance.State == "Pending:Wait":
			publish(instance, c.launching, time.Now())
			attaches = holder == nil && c.launching == "ready" && !c.paused
		}
	})
	switch {
	case drains:
		c.cloud.Terminate(instance)
	case detaches:
		_ = c.cloud.Detach(v) // with no machine, it cannot fail
	case attaches:
		c.cloud.With(func() { c.attaches++ })
		_ = c.cloud.Attach(v, instance, "/dev/sdf") // with no machine, it cannot fail
	}
}

// arguments turns a roll's soak off, unless the command line gives one.
func arguments(commandLine string) []string {
	if strings.HasPrefix(commandLine, "roll ") && !strings.Contains(commandLine, "--soak") {
		commandLine += " --soak=0"
	}
	return strings.Fields(commandLine)
}

func (c *scriptedCluster) run(commandLine string) *sim.Process {
	return c.Spawn(slices.Concat(operator, []string{"nodeagent"}, arguments(commandLine))...)
}

// runAs runs a command with a role that allows only the given actions.
func (c *scriptedCluster) runAs(actions []string, commandLine string) *sim.Process {
	c.cloud.With(func() { c.Policy = sim.Allow(actions...) })
	return c.Spawn(append([]string{"AWS_REGION=" + sim.Region, "nodeagent"}, arguments(commandLine)...)...)
}

// says waits for a process to log a text.
func (c *scriptedCluster) says(p *sim.Process, text string) {
	c.Until(text, func() bool {
		select {
		case <-p.Done:
			c.contains(p.Stderr(), text)
		default:
		}
		return strings.Contains(p.Stderr(), text)
	})
}

// ends requires an exit code, and texts in the output. It returns the output.
func (c *scriptedCluster) ends(p *sim.Process, code int, texts ...string) string {
	output := c.Exits(code, p) + p.Stdout()
	c.contains(output, texts...)
	return output
}

func (c *scriptedCluster) contains(output string, texts ...string) {
	for _, text := range texts {
		if !strings.Contains(output, text) {
			c.Fatalf("%q is not in:\n%s", text, output)
		}
	}
}

// polls lets a waiting roll read the groups a few more times.
func (c *scriptedCluster) polls() {
	before := c.cloud.Count("DescribeAutoScalingGroups")
	c.Until("more reads", func() bool { return c.cloud.Count("DescribeAutoScalingGroups") >= before+3 })
}

// newcomer waits for a group's second instance.
func (c *scriptedCluster) newcomer(n int) (instance *sim.Instance) {
	c.Until("a launch", func() bool {
		members := slices.DeleteFunc(c.cloud.Members(c.groups[n]), func(i *sim.Instance) bool { return i == c.first[n] })
		if len(members) > 0 {
			instance = members[0]
		}
		return instance != nil
	})
	return instance
}

func (c *scriptedCluster) wantDrained(want ...*sim.Instance) {
	var got []*sim.Instance
	// A roll may end before the instance that it has just terminated plays its drain.
	c.Until("the drains of "+fmt.Sprint(instanceIDs(want)), func() bool {
		c.cloud.With(func() { got = slices.Clone(c.drained) })
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		c.Fatalf("the instances drained are %s, want %s", instanceIDs(got), instanceIDs(want))
	}
}

func instanceIDs(instances []*sim.Instance) (ids []string) {
	for _, instance := range instances {
		ids = append(ids, instance.ID)
	}
	return ids
}

func (c *scriptedCluster) wantMostDown(most int) {
	var got int
	c.cloud.With(func() { got = c.mostDown })
	if got > most {
		c.Fatalf("%d nodes were down at once, want at most %d", got, most)
	}
}

func (c *scriptedCluster) wantNoChanges() {
	for _, action := range []string{"SetInstanceProtection", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup", "CompleteLifecycleAction"} {
		if c.cloud.Count(action) > 0 {
			c.Fatalf("it called %s", action)
		}
	}
}

// restless describes a group unless it is of one unprotected instance, in service and holding its volume.
func (c *scriptedCluster) restless() string {
	for n, g := range c.groups {
		holder, members := c.cloud.Holder(c.volumes[n]), c.cloud.Members(g)
		var staying []string
		var desired int
		c.cloud.With(func() {
			desired = g.Desired
			for _, i := range members {
				if !strings.HasPrefix(i.State, "Terminat") {
					staying = append(staying, fmt.Sprintf("%s holder=%t protected=%t%s", i.State, i == holder, i.Protected, i.Tags["nodeagent:handover"]))
				}
			}
		})
		if desired != 1 || !slices.Equal(staying, []string{"InService holder=true protected=false"}) {
			return fmt.Sprintf("%s is not at rest: its capacity is %d, and its instances are %q", g.Name, desired, staying)
		}
	}
	return ""
}

// atRest requires that no group is restless, and returns the instances.
func (c *scriptedCluster) atRest() (holders []*sim.Instance) {
	if restless := c.restless(); restless != "" {
		c.Fatalf("%s", restless)
	}
	for _, v := range c.volumes {
		holders = append(holders, c.cloud.Holder(v))
	}
	return holders
}

// wantUntouched requires every first instance to have served throughout.
func (c *scriptedCluster) wantUntouched() {
	if holders := c.atRest(); !slices.Equal(holders, c.first) {
		c.Fatalf("the nodes are %s, want %s", instanceIDs(holders), instanceIDs(c.first))
	}
	c.wantMostDown(0)
}

// scriptedCases runs each case on a cluster of its own. They mostly sleep, so many go at once.
func scriptedCases(t *testing.T, size int, cases map[string]func(*scriptedCluster)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 16)
	for name, run := range cases {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) { run(newScriptedCluster(t, size)) })
		})
	}
	running.Wait()
}
