package main

import (
	"strings"
	"testing"
	"time"
)

func TestRollGate(t *testing.T) {
	t.Parallel()
	waitsForPeer := func(report string, age time.Duration, shown string) func(*scriptedCluster) {
		return func(c *scriptedCluster) {
			c.cloud.With(func() { publish(c.first[2], report, time.Now().Add(-age)) })
			c.ends(c.run("roll --cluster db db-0 --dry-run"), 0, "would start by waiting for db-2")
			p := c.run("roll --cluster db db-0")
			c.says(p, "db-2 ("+c.first[2].ID+" is InService and reports "+shown)
			c.polls()
			c.wantNoChanges()
			c.report(c.first[2], "healthy")
			c.ends(p, 0, "out of service for")
			c.wantDrained(c.first[0])
		}
	}
	goesFirst := func(report string) func(*scriptedCluster) {
		return func(c *scriptedCluster) {
			c.report(c.first[2], report)
			c.ends(c.run("roll --cluster db"), 0)
			c.wantDrained(c.first[2], c.first[0], c.first[1])
			c.wantMostDown(1)
		}
	}
	waitsForReplacement := func(report, shown string) func(*scriptedCluster) {
		return func(c *scriptedCluster) {
			c.cloud.With(func() { c.launched = report })
			p := c.run("roll --cluster db db-0 db-1")
			c.says(p, shown+") to be in service and healthy")
			c.polls()
			c.wantDrained(c.first[0])
			c.cloud.With(func() { c.launched = "healthy" })
			c.report(c.newcomer(0), "healthy")
			c.ends(p, 0)
			c.wantDrained(c.first[0], c.first[1])
		}
	}
	scriptedCases(t, 3, map[string]func(*scriptedCluster){
		"an unhealthy peer":                    waitsForPeer("unhealthy the check fails", 0, "unhealthy: the check fails"),
		"a leaving peer":                       waitsForPeer("leaving", 0, "leaving"),
		"a peer with a stale tag":              waitsForPeer("healthy", time.Hour, "unknown"),
		"an unhealthy node goes first":         goesFirst("unhealthy"),
		"an unknown node goes first":           goesFirst("unknown"),
		"a replacement that has not published": waitsForReplacement("", "its first report has not come yet"),
		"a replacement that is starting":       waitsForReplacement("starting", "reports starting"),
		"two unhealthy nodes": func(c *scriptedCluster) {
			c.report(c.first[1], "unhealthy")
			c.report(c.first[2], "unhealthy")
			p := c.run("roll --cluster db")
			c.says(p, "to be in service and healthy, before db-1")
			c.polls()
			c.wantNoChanges()
			c.report(c.first[1], "healthy")
			c.ends(p, 0)
			c.wantDrained(c.first[2], c.first[1], c.first[0])
		},
		"an unhealthy node that is up to date": func(c *scriptedCluster) {
			c.report(c.first[1], "unhealthy")
			c.cloud.With(func() { c.groups[1].Version = "1" })
			c.ends(c.run("roll --cluster db --timeout 8s"), 4, "db-1")
			c.wantNoChanges()
		},
		"a peer that fails just before the termination": func(c *scriptedCluster) {
			c.cloud.With(func() {
				c.cloud.Intercept = func(action string, _ bool) bool {
					if action == "TerminateInstanceInAutoScalingGroup" {
						c.report(c.first[1], "unhealthy")
						return true
					}
					return false
				}
			})
			p := c.run("roll --cluster db db-0")
			c.says(p, "db-1 (")
			c.wantNoChanges()
		},
		"a peer outside the named groups": func(c *scriptedCluster) {
			c.report(c.first[2], "unhealthy")
			output := c.ends(c.run("roll db-0 db-1"), 0)
			if strings.Count(output, "db-2, of the same cluster, is down") != 1 {
				c.Fatalf("want one warning:\n%s", output)
			}
			c.wantDrained(c.first[0], c.first[1])
		},
		"nodes that do not publish": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launched = "" })
			for _, instance := range c.first {
				c.report(instance, "")
			}
			if output := c.ends(c.run("roll --cluster db"), 0); strings.Count(output, "WARN") != 1 {
				c.Fatalf("want one warning:\n%s", output)
			}
			c.wantDrained(c.first...)
		},
		"the released permissions": func(c *scriptedCluster) {
			released := []string{"autoscaling:DescribeAutoScalingGroups", "autoscaling:TerminateInstanceInAutoScalingGroup", "ec2:DescribeLaunchTemplates"}
			if output := c.ends(c.runAs(released, "roll db-0 db-1 db-2"), 0, "ec2:DescribeInstances", "ec2:DescribeVolumes"); strings.Count(output, "WARN") != 2 {
				c.Fatalf("want one warning of each:\n%s", output)
			}
			c.wantDrained(c.first...)
		},
		"a replacement that fails": func(c *scriptedCluster) {
			c.cloud.With(func() { c.launching = "failed prepare failed" })
			c.ends(c.run("roll --cluster db"), 1, "the node is down", "prepare failed")
			c.wantDrained(c.first[0])
		},
	})
}
