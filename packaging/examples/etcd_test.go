//go:build cluster

package examples

import (
	"regexp"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

const etcdctl = "etcdctl --endpoints=etcd-00.etcd.internal:2379 "

func startEtcd(t *testing.T) (*simtest.Cluster, *witness) {
	t.Parallel()
	c := simtest.StartCluster(t, cluster.Options{Config: "etcd/config.yaml"})
	return c, startWitness(t, c)
}

func TestEtcdSurvivesASurgeAndAKill(t *testing.T) {
	c, w := startEtcd(t)
	members := c.Sh(etcdctl + "member list")

	replacing(c, 0, "sim image --broken; ! nodeagent roll --cluster etcd --surge")
	if booted, detached, down := len(c.Nodes()), c.Cloud.Count("DetachVolume"), w.mostDown.Load(); booted != 4 || detached != 0 || down != 0 {
		t.Fatalf("with a broken image, %d instances have booted, %d have detached and %d were down; want 4, 0 and 0", booted, detached, down)
	}

	t.Log(replacing(c, 3, "sim image; nodeagent roll --cluster etcd --surge"))
	if detached := c.Cloud.Count("DetachVolume"); detached != 3 {
		t.Errorf("%d nodes drained and detached, want 3", detached)
	}

	leader := c.Sh(etcdctl + `endpoint status --cluster | awk -F ', ' '$5 == "true" {print $1}' | grep -o 'etcd-0.'`)
	replacing(c, 1, "sim kill "+leader)
	w.checkWrites()
	if w.mostDown.Load() == 0 {
		t.Error("the witness saw no member go down")
	}
	if now := c.Sh(etcdctl + "member list"); now != members {
		t.Errorf("the members were:\n%s\nand are now:\n%s", members, now)
	}
}

func TestEtcdRollWaitsForAStoppedMember(t *testing.T) {
	c, w := startEtcd(t)
	c.On("01").Sh("systemctl stop etcd")
	c.Until("nodes to name the stopped member", func() bool {
		nodes := c.Spawn("nodeagent", "nodes", "--cluster", "etcd")
		return c.Wait(nodes) == 1 && regexp.MustCompile(`etcd-01 .* unhealthy`).MatchString(nodes.Stdout())
	})

	roll := c.Spawn("nodeagent", "roll", "--cluster", "etcd", "--all", "etcd-02")
	c.Until("roll to wait for it", func() bool { return strings.Contains(roll.Stderr(), "waiting for etcd-01") })
	w.awaitWrites()
	if terminations := c.Cloud.Count("TerminateInstanceInAutoScalingGroup"); terminations != 0 {
		t.Fatalf("roll took a second node down:\n%s", roll.Stderr())
	}
	c.On("01").Sh("systemctl start etcd")
	c.Exits(0, roll)
	c.UntilWhole()
	if terminations := c.Cloud.Count("TerminateInstanceInAutoScalingGroup"); terminations != 1 {
		t.Errorf("%d terminations, want 1:\n%s", terminations, roll.Stderr())
	}
	w.checkWrites()
}

// These are the steps in the example's README.
func TestEtcdGainsAMemberAndReplacesALostOne(t *testing.T) {
	c, w := startEtcd(t)
	// etcd refuses a change of members until it has been connected to all of them for 5 seconds.
	change := func(command string) { c.Sh("until " + etcdctl + "member " + command + "; do sleep 1; done") }
	change("add 03 --peer-urls=http://etcd-03.etcd.internal:2380")
	c.Edit("config.yaml", "PEERS: 00 01 02", "PEERS: 00 01 02 03")
	c.Sh("sim add 03; sim wait")

	c.On("03").Sh("systemctl stop etcd; rm -r /var/lib/etcd/data")
	c.Sh("sim kill 03")
	c.Until("the hook to refuse the empty member", func() bool {
		n := c.Node("03")
		return n != nil && strings.Contains(n.System.Journal("nodeagent"), "Member 03 has run before")
	})
	change("remove " + c.Sh(etcdctl+"member list | grep etcd-03 | cut -d, -f1"))
	change("add 03 --peer-urls=http://etcd-03.etcd.internal:2380")
	c.On("03").Sh("systemctl restart nodeagent")
	c.UntilWhole()

	if members := c.Sh(etcdctl + "member list"); strings.Count(members, ", started") != 4 {
		t.Errorf("the members are:\n%s", members)
	}
	w.checkWrites()
}
