//go:build cluster

package examples

import (
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

func TestEtcdIsRestoredAsAWhole(t *testing.T) {
	t.Parallel()
	c := simtest.NewCluster(t, cluster.Options{Config: "etcd/config.yaml"})
	c.Edit("config.yaml", "\nlifecycle:", "\nbackup: {}\nlifecycle:")
	c.Check(c.Publish())
	c.Start()
	c.UntilWhole()
	nodes := []string{"00", "01", "02"}
	c.On("00").Sh("etcdctl put precious monday")
	for _, id := range nodes {
		c.On(id).Sh("etcdctl get precious; nodeagent backup --wait")
	}
	c.On("00").Sh("etcdctl del precious; etcdctl put mistake tuesday")

	// An old quorum, with the mistake, outlives the boot of the replacements.
	for _, id := range nodes[1:] {
		c.On(id).Sh(`echo 'drain_cluster_node() { sleep 15; systemctl stop etcd; }' >>/etc/nodeagent/hooks.sh`)
	}
	c.Sh("nodeagent restore etcd-00 etcd-01 etcd-02 --set latest --yes")
	c.UntilWhole()
	for _, id := range nodes {
		if got := c.On(id).Sh("etcdctl get '' --prefix"); got != "precious\nmonday" {
			t.Errorf("member %s holds %q", id, got)
		}
	}
}
