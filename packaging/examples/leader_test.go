//go:build cluster

package examples

import (
	"slices"
	"strings"

	"nodeagent/cmd/ec2sim/simtest"
)

// awaitLeader returns the group of the one node whose status tag says that it leads.
func awaitLeader(c *simtest.Cluster) string {
	var leaders []string
	c.Until("one node to publish that it leads", func() bool {
		leaders = nil
		for _, n := range c.Serving() {
			c.Cloud.With(func() {
				if slices.Contains(strings.Fields(n.Tags["nodeagent:status"]), "leader") {
					leaders = append(leaders, n.Group.Name)
				}
			})
		}
		return len(leaders) == 1
	})
	return leaders[0]
}

// requireLeader waits for health.leader to agree with what the service says.
func requireLeader(c *simtest.Cluster, group string) {
	c.Until(group+" to be the leader", func() bool { return awaitLeader(c) == group })
}

// requireReplacedLast is for just after a roll.
func requireReplacedLast(c *simtest.Cluster, group string) {
	if nodes := c.Nodes(); nodes[len(nodes)-1].Group.Name != group {
		c.Fatalf("the roll replaced %s last, and not the leader %s", nodes[len(nodes)-1].Group.Name, group)
	}
}
