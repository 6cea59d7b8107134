//go:build cluster

package examples

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

const etcdctl = "etcdctl --endpoints=etcd-00.etcd.internal:2379 "

func startEtcd(t *testing.T) (*simtest.Cluster, *witness) {
	t.Parallel()
	c := simtest.StartCluster(t, cluster.Options{Config: "etcd/config.yaml"})
	return c, startWitness(t, c)
}

func etcdLeader(c *simtest.Cluster) string {
	return c.Sh("until " + etcdctl + `endpoint status --cluster | awk -F ', ' '$5 == "true" {print $1}' | grep -o 'etcd-0.'; do sleep 1; done | tail -1`)
}

func TestEtcdUndoesBadReleases(t *testing.T) {
	c, w := startEtcd(t)
	c.Cloud.With(func() { // so that a failed launch must let go of its volume, and does not just lose power
		for _, g := range w.groups {
			g.DrainsLaunching = true
		}
	})
	old := c.Serving()
	for i, release := range []struct{ flag, cause string }{{"--bad-configure", "in phase configure"}, {"--dies", "did not stay healthy"}} {
		c.Sh("sim image " + release.flag)
		duringOutages := w.duringOutages.Load()
		roll := c.Spawn("nodeagent", "roll", "--cluster", "etcd", "--rollback")
		c.Until("the hand-back", func() bool {
			return strings.Contains(roll.Stderr(), "handing back") || strings.Contains(roll.Stderr(), "no further node")
		})
		c.UntilWhole()
		if !slices.Equal(c.Serving(), old) || slices.ContainsFunc(w.groups, func(g *sim.Group) bool { return !w.listens(g) }) {
			t.Fatalf("with %s, `sim wait` ended before the old instances served:\n%s", release.flag, roll.Stderr())
		}
		log := c.Exits(1, roll)
		if booted := len(c.Nodes()) - len(old); booted != i+1 || !strings.Contains(log, release.cause) {
			t.Fatalf("with %s, %d new instances have booted; want %d, and the cause %q:\n%s", release.flag, booted, i+1, release.cause, log)
		}
		if w.duringOutages.Load() == duringOutages {
			t.Errorf("with %s, no write was acknowledged while the member was down", release.flag)
		}
		c.Sh("nodeagent nodes --cluster etcd")
		for _, n := range old {
			w.awaitWritesThrough(n.Group.Name)
		}
		t.Log(log)
	}
	if detached := c.Cloud.Count("DetachVolume"); detached != 4 {
		t.Errorf("the volume was detached %d times, want 4", detached)
	}
	w.checkWrites()
}

func TestEtcdRollsItsLeaderLastAndIsRepaired(t *testing.T) {
	c, w := startEtcd(t)
	// By its name, this one would go first.
	const leader = "etcd-00"
	if now := etcdLeader(c); now != leader {
		c.On(now).Sh("etcdctl move-leader " + c.Sh(etcdctl+"member list | grep "+leader+" | cut -d, -f1"))
	}
	requireLeader(c, leader)
	t.Log(replacing(c, 3, "sim image; nodeagent roll --cluster etcd --rollback --soak 0"))
	requireReplacedLast(c, leader)
	w.checkWrites()

	// With no quorum all three are unhealthy, so the two are named.
	c.Sh("sim run 01 systemctl stop etcd; sim run 02 systemctl stop etcd; sim image")
	c.Sh("until [[ $(nodeagent nodes --cluster etcd | grep -c '^etcd-0[12] .* unhealthy') == 2 ]]; do sleep 1; done")
	t.Log(replacing(c, 2, "nodeagent roll --cluster etcd etcd-01 etcd-02 --repair --yes --soak 0"))
	w.checkNoneLost()
}

func TestEtcdSurvivesASurgeAndAKill(t *testing.T) {
	c, w := startEtcd(t)
	members := c.Sh(etcdctl + "member list")

	replacing(c, 0, "sim image --broken; ! nodeagent roll --cluster etcd --surge")
	if booted, detached, down := len(c.Nodes()), c.Cloud.Count("DetachVolume"), w.mostDown.Load(); booted != 4 || detached != 0 || down != 0 {
		t.Fatalf("with a broken image, %d instances have booted, %d have detached and %d were down; want 4, 0 and 0", booted, detached, down)
	}

	t.Log(replacing(c, 3, "sim image; nodeagent roll --cluster etcd --surge --soak 0"))
	if detached := c.Cloud.Count("DetachVolume"); detached != 3 {
		t.Errorf("%d nodes drained and detached, want 3", detached)
	}

	replacing(c, 1, "sim kill "+etcdLeader(c))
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

	roll := c.Spawn("nodeagent", "roll", "--cluster", "etcd", "--soak=0", "--all", "etcd-02")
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
