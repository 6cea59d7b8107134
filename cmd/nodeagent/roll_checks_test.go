package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

const dbLock = "/nodeagent/lock/db"

func TestRollSaysWhy(t *testing.T) {
	t.Parallel()
	scriptedCases(t, 2, map[string]func(*scriptedCluster){
		"a launch that cannot be made": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[0].LaunchError = "The image does not exist." })
			c.ends(c.run("roll --cluster db"), 1, "could not launch the new instance: The image does not exist.")
			c.wantDrained(c.first[0])
		},
		"a drain that failed": func(c *scriptedCluster) {
			c.before(terminateCall, func() { c.report(c.first[0], "leaving drain failed") })
			c.ends(c.run("roll --cluster db db-0"), 0, "the drain failed on "+c.first[0].ID)
		},
		"an image behind a parameter": func(c *scriptedCluster) {
			c.cloud.With(func() {
				c.groups[0].Version, c.groups[0].ImageParameter, c.cloud.Parameters["/image"], c.first[0].Image = "1", "/image", "ami-new", "ami-old"
			})
			c.ends(c.run("roll db-0"), 0, "(ami-old)", "(ami-new)", "replaced")
			c.ends(c.run("roll db-0"), 0, "up-to-date")
		},
		"a group that launches first": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[1].CapacityRebalance = true })
			c.ends(c.run("roll --cluster db --dry-run"), 0, "db-1 has Capacity Rebalancing", "roll would terminate "+c.first[0].ID)
		},
		"a surge across zones": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[1].OtherZones = []string{"us-east-1b"} })
			c.ends(c.run(surgeAll), 2, "db-1 cannot surge", "us-east-1b")
		},
		"a volume that would be deleted": func(c *scriptedCluster) {
			c.cloud.With(func() { c.volumes[1].DeleteOnTermination = true })
			c.ends(c.run("roll --cluster db --dry-run"), 0, "scratch space")
			c.cloud.With(func() { c.volumes[1].Tags["nodeagent:volume"] = "data" })
			c.ends(c.run("roll --cluster db"), 2, c.volumes[1].ID, "DeleteOnTermination")
			c.wantNoChanges()
		},
		"a peer in Standby": func(c *scriptedCluster) {
			c.cloud.Standby(c.first[1], true)
			p := c.run("roll --cluster db db-0")
			c.says(p, "Standby")
			c.polls()
			c.wantNoChanges()
			c.cloud.Standby(c.first[1], false)
			c.ends(p, 0)
		},
		"a group that a person made two": func(c *scriptedCluster) {
			c.cloud.With(func() { c.paused = true })
			c.cloud.Scale(c.groups[1], 2)
			second, own := c.newcomer(1), &sim.Volume{}
			c.Check(errors.Join(c.cloud.AddVolume(own), c.cloud.Attach(own, second, "/dev/sdf")))
			c.cloud.With(func() { second.State, c.first[1].Protected = "InService", true })
			c.ends(c.run(surgeAll), 2, "each on volumes of its own")
			c.wantNoChanges()
		},
	})
}

func TestTheLock(t *testing.T) {
	t.Parallel()
	holding := func(c *scriptedCluster) *sim.Process {
		c.cloud.With(func() { c.paused = true })
		p := c.run("roll --cluster db db-0")
		c.says(p, "terminating")
		return p
	}
	scriptedCases(t, 2, map[string]func(*scriptedCluster){
		"a second command waits, and names the holder": func(c *scriptedCluster) {
			first, second := holding(c), c.run("roll --cluster db db-1")
			c.says(second, "which the roll of root@")
			c.cloud.With(func() { c.paused = false })
			c.ends(first, 0)
			c.ends(second, 0)
			if values := c.cloud.ParameterVersions(dbLock); !strings.Contains(values[len(values)-1], `"free"`) {
				c.Fatalf("the lock is left as %s", values[len(values)-1])
			}
		},
		"a forced claim stops the holder": func(c *scriptedCluster) {
			first, second := holding(c), c.run("roll --cluster db db-1 --force-unlock")
			c.ends(first, 1, "has taken the lock")
			c.cloud.With(func() { c.paused = false })
			c.ends(second, 0)
		},
		"a claim that came too late does not": func(c *scriptedCluster) {
			p := holding(c)
			c.cloud.PutParameter(dbLock, `{"run":"other","kind":"claim","after":0}`)
			c.cloud.PutParameter(dbLock, "hello")
			c.cloud.With(func() { c.paused = false })
			c.ends(p, 0)
		},
		"a value that nodeagent did not write": func(c *scriptedCluster) {
			c.cloud.PutParameter(dbLock, "hello")
			c.ends(c.run("roll --cluster db"), 2, dbLock, "--force-unlock")
			c.wantNoChanges()
			c.ends(c.run("roll --cluster db --force-unlock"), 0)
		},
		"a denial at first is a warning, and one cut connection is not": func(c *scriptedCluster) {
			c.ends(c.runAs(surgePolicyWithout("ssm:PutParameter"), "roll --cluster db db-0"), 0, "cannot take the lock")
			c.cloud.With(func() { c.cloud.Faults["GetParameter"] = []sim.Fault{{Lost: true}} })
			if output := c.ends(c.run("roll --cluster db db-1"), 0); strings.Contains(output, "cannot take") {
				c.Fatalf("it went without the lock:\n%s", output)
			}
		},
		"bad input and dry runs take none": func(c *scriptedCluster) {
			c.ends(c.run("roll --cluster db typo"), 2)
			c.ends(c.run("roll --cluster db --dry-run"), 0)
			if values := c.cloud.ParameterVersions(dbLock); len(values) > 0 {
				c.Fatalf("it wrote %s", values)
			}
		},
		"a name that Parameter Store does not take": func(c *scriptedCluster) {
			c.cloud.With(func() { c.groups[0].Tags["nodeagent:cluster"] = "a:b/é" })
			c.ends(c.run("roll --cluster a:b/é"), 0)
			if len(c.cloud.ParameterVersions("/nodeagent/lock/a_3ab_2fc3a9")) == 0 {
				c.Fatalf("it took no lock")
			}
		},
	})
}

func TestAWorkstationsCredentials(t *testing.T) {
	t.Parallel()
	c := newScriptedCluster(t, 1)
	c.Write("/root/aws", fmt.Sprintf(`[profile me]
aws_access_key_id = %s
aws_secret_access_key = x
[profile admin]
region = us-east-1
source_profile = me
role_arn = arn:aws:iam::123456789012:role/admin
mfa_serial = arn:aws:iam::123456789012:mfa/me
`, sim.OperatorKey))
	line := func(flags string) []string {
		return slices.Concat([]string{"AWS_CONFIG_FILE=/root/aws", "nodeagent", "nodes", "db-0"}, strings.Fields(flags))
	}
	c.ends(c.Spawn(line("--profile me --region us-east-1")...), 0, "healthy")
	c.ends(c.Spawn(line("--profile me")...), 2, "--region")
	c.ends(c.Spawn(line("--profile typo")...), 2, `no AWS profile "typo"`)
	c.ends(c.Spawn(line("--profile= --region us-east-1")...), 2, "--profile is empty")
	c.ends(c.Spawn(line("--profile admin")...), 2, "MFA code", "export-credentials")

	keyboard, terminal := c.openTerminal()
	defer keyboard.Close()
	defer terminal.Close()
	p, err := c.Start(sim.Command{Args: line("--profile admin"), Stdin: terminal})
	c.Check(err)
	c.says(p, "MFA code for")
	_, err = fmt.Fprintln(keyboard, "123456")
	c.Check(err)
	c.ends(p, 1, "AssumeRole") // the simulator has no STS, but the SDK got as far as asking it
}
