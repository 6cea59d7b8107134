package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

func TestNodes(t *testing.T) {
	t.Parallel()
	scriptedCases(t, 3, map[string]func(*scriptedCluster){
		"JSON": func(c *scriptedCluster) {
			c.report(c.first[1], "unhealthy volume data is full")
			c.cloud.With(func() { c.groups[1].Version = "1" })
			p := c.run("nodes db-1 --output json")
			c.ends(p, 1)
			want := fmt.Sprintf(`{"nodes":[{"group":"db-1","instance":%q,"zone":"us-east-1a","address":%q,"lifecycle_state":"InService",`+
				`"state":"unhealthy","reason":"volume data is full","up_to_date":true,"ok":false}]}`, c.first[1].ID, c.first[1].IP)
			got, err := json.Marshal(json.RawMessage(p.Stdout()))
			c.Check(err)
			if diff := cmp.Diff(want, string(got)); diff != "" {
				c.Fatalf("(-want +got):\n%s", diff)
			}
		},
		"only the cluster, less groups scaled to zero": func(c *scriptedCluster) {
			c.cloud.AddGroup(&sim.Group{Name: "other", Tags: map[string]string{"nodeagent:cluster": "db2"}})
			c.cloud.Scale(c.groups[1], 0)
			c.cloud.With(func() { c.cloud.TinyPages = true })
			output := c.ends(c.run("nodes --cluster db"), 0)
			if !regexp.MustCompile(`^GROUP .*\ndb-0 .* InService +healthy +no +-\ndb-2 .*\n$`).MatchString(output) {
				c.Fatalf("it prints:\n%s", output)
			}
			c.ends(c.run("nodes other"), 1, "it has no instance")
		},
		"bad names": func(c *scriptedCluster) {
			c.cloud.AddGroup(&sim.Group{Name: "other"})
			for commandLine, message := range map[string]string{
				"--cluster bd": `"bd" has no group`, "--cluster d*": "has no group", "typo": `"typo"`, "--cluster db other": `has no group "other"`,
				"db-0 db-0": "named twice", "": "needs GROUP", "--cluster= db-0": "--cluster is empty",
			} {
				c.ends(c.run("nodes "+commandLine), 2, message)
				c.ends(c.run("roll "+commandLine), 2, message)
			}
			c.wantNoChanges()
		},
		"a stale tag": func(c *scriptedCluster) {
			c.cloud.With(func() { publish(c.first[0], "healthy", time.Now().Add(-16*time.Minute)) })
			c.ends(c.run("nodes --cluster db"), 1, "unknown")
		},
		"an instance that ends between two calls": func(c *scriptedCluster) {
			c.cloud.Freeze(c.groups[0], 1)
			c.cloud.Terminate(c.first[0])
			c.ends(c.run("nodes --cluster db"), 1, "unknown", "the instance is terminated")
		},
		"a tag cannot control the terminal": func(c *scriptedCluster) {
			c.report(c.first[0], "unhealthy a\x7f\tb\nc")
			c.ends(c.run("nodes db-0"), 1, "a  b c")
		},
		"a node that does not publish": func(c *scriptedCluster) {
			c.report(c.first[0], "")
			c.ends(c.run("nodes --cluster db"), 0, "do not publish")
		},
		"a node that is launching": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching = "starting" })
			c.cloud.Terminate(c.first[0])
			c.ends(c.run("nodes --cluster db"), 1, "Pending:Wait")
		},
		"a surge is no trouble until its new instance fails": func(c *scriptedCluster) {
			c.cloud.Scale(c.groups[0], 2)
			c.ends(c.run("nodes --cluster db"), 0, c.first[0].ID, c.newcomer(0).ID)
			c.cloud.With(func() { c.launching = "failed" })
			c.report(c.newcomer(0), "failed")
			c.ends(c.run("nodes --cluster db"), 1)
		},
		"the least permission": func(c *scriptedCluster) {
			c.ends(c.runAs([]string{"autoscaling:DescribeAutoScalingGroups"}, "nodes --cluster db --output json"), 0,
				"ec2:DescribeInstances", "ec2:DescribeLaunchTemplates", `"up_to_date": null`)
		},
		"colour on a terminal": func(c *scriptedCluster) {
			c.report(c.first[1], "unhealthy")
			c.report(c.first[2], "")
			coloured, uncoloured := c.nodesOnTerminal("TERM=xterm"), c.nodesOnTerminal("NO_COLOR=1")
			c.contains(coloured, "\x1b[32mhealthy", "\x1b[31munhealthy")
			if diff := cmp.Diff(uncoloured, regexp.MustCompile("\x1b.*?m").ReplaceAllString(coloured, "")); diff != "" {
				c.Fatalf("colour moves the columns:\n%s", diff)
			}
		},
	})
}

func (c *scriptedCluster) openTerminal() (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	c.Check(err)
	c.Check(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	c.Check(err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	c.Check(err)
	return screen, terminal
}

func (c *scriptedCluster) nodesOnTerminal(variable string) string {
	screen, terminal := c.openTerminal()
	defer screen.Close()
	p, err := c.Start(sim.Command{Args: slices.Concat(operator, []string{variable, "nodeagent", "nodes", "--cluster=db"}), Stdout: terminal})
	c.Check(errors.Join(err, terminal.Close()))
	c.Exits(1, p)
	text, _ := io.ReadAll(screen) // a terminal ends with an error
	return string(text)
}

func TestNodesAndRollRead200GroupsInAFewCalls(t *testing.T) {
	t.Parallel()
	c := newScriptedCluster(t, 0)
	var names []string
	for n := range 200 {
		g := c.cloud.AddGroup(&sim.Group{Name: fmt.Sprint("db-", n), Tags: map[string]string{"nodeagent:cluster": "db"}})
		c.report(c.cloud.Launch(g), "healthy")
		c.cloud.With(func() { g.LatestVersion = 2 })
		names = append(names, g.Name)
	}
	for _, commandLine := range []string{"nodes --cluster db", "nodes " + strings.Join(names, " "), "roll --cluster db --dry-run"} {
		before := c.cloud.Count("")
		output := c.ends(c.run(commandLine), 0)
		if diff := cmp.Diff(names, regexp.MustCompile(`(?m)^db-\d+`).FindAllString(output, -1)); diff != "" {
			t.Errorf("%.30s lists (-want +got):\n%s", commandLine, diff)
		}
		if calls := c.cloud.Count("") - before; calls > 6 {
			t.Errorf("%.30s makes %d calls", commandLine, calls)
		}
	}
}
