//go:build cluster

package examples

import (
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

// With every node killed at once, only the volumes can bring the data back.
func TestZooKeeperComesBackFromItsVolumes(t *testing.T) {
	c := simtest.StartCluster(t, cluster.Options{Config: "zookeeper/config.yaml"})
	const client = "/usr/share/zookeeper/bin/zkCli.sh -server "
	c.Sh(client + "zookeeper-00.zookeeper.internal create /kept written-before")

	leader := c.Sh(`for name in zookeeper-0{0,1,2}; do exec 3<>/dev/tcp/$name.zookeeper.internal/2181; echo srvr >&3; sed -n "s/^Mode: leader/$name/p" <&3; done`)
	requireLeader(c, leader)
	replacing(c, 3, "nodeagent roll --cluster zookeeper --all --soak 0")
	requireReplacedLast(c, leader)
	if drained := c.Cloud.Count("DetachVolume"); drained != 3 {
		t.Errorf("%d nodes drained and detached, want 3", drained)
	}
	replacing(c, 3, "sim kill 00; sim kill 01; sim kill 02")
	requireAll(c, "zookeeper-02", c.Sh(client+"zookeeper-02.zookeeper.internal get /kept"), []string{"written-before"})
}
