//go:build cluster

package examples

import (
	"slices"
	"strings"
	"testing"
)

// With every node killed at once, only the volumes can bring the data back.
func TestZooKeeperComesBackFromItsVolumes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "zookeeper")
	const client = "/usr/share/zookeeper/bin/zkCli.sh -server "
	c.sh(client + "10.0.1.10 create /kept written-before")

	if code, replaced := c.rollAll(patience); code != 0 || replaced != 3 || c.cloud.Count("DetachVolume") != 3 {
		t.Fatalf("the roll exited with %d, having replaced %d nodes and drained %d", code, replaced, c.cloud.Count("DetachVolume"))
	}
	for _, instance := range c.serving() {
		c.cloud.Terminate(instance)
	}
	c.until("three replacements", c.whole)
	if got := c.sh(client + "10.0.3.10 get /kept"); !slices.Contains(strings.Fields(got), "written-before") {
		t.Errorf("the client printed:\n%s", got)
	}
}
