//go:build cluster

package examples

import (
	"slices"
	"strings"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

// replacing runs a script on the workstation, and requires it to end with the cluster whole and so many nodes replaced.
func replacing(c *simtest.Cluster, want int, script string) string {
	before := c.Serving()
	output := c.Sh("exec 2>&1; " + script)
	c.UntilWhole()
	after := c.Serving()
	if got := len(slices.DeleteFunc(before, func(n *cluster.Node) bool { return slices.Contains(after, n) })); got != want {
		c.Fatalf("`%s` replaced %d nodes, want %d:\n%s", script, got, want, output)
	}
	return output
}

// requireAll fails unless every acknowledged key is among the words that were stored.
func requireAll(c *simtest.Cluster, member, stored string, acknowledged []string) {
	words := strings.Fields(stored)
	slices.Sort(words)
	for _, key := range acknowledged {
		if _, found := slices.BinarySearch(words, key); !found {
			c.Fatalf("%s has lost %s", member, key)
		}
	}
}
