//go:build cluster

package examples

import (
	"regexp"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

func TestEtcdIsRestoredAsAWhole(t *testing.T) {
	t.Parallel()
	c := simtest.NewCluster(t, cluster.Options{Config: "etcd/config.yaml"})
	c.Edit("config.yaml", "\nlifecycle:", "\nbackup: {every: 10s}\nlifecycle:")
	c.Check(c.Publish())
	c.Start()
	c.UntilWhole()
	nodes := []string{"00", "01", "02"}
	c.On("00").Sh("etcdctl put precious monday")
	written := time.Now()
	c.Until("a later period's sets", func() bool {
		groups, snapshots := map[string]bool{}, c.Cloud.Snapshots()
		c.Cloud.With(func() {
			for _, s := range snapshots {
				// A node's first set is made at once, whatever the time.
				if s.Started.After(written.Add(5 * time.Second)) {
					groups[s.Tags["nodeagent:backup:group"]] = true
				}
			}
		})
		return len(groups) == len(nodes)
	})
	before := time.Now().UTC().Format(time.RFC3339Nano)
	c.On("00").Sh("etcdctl del precious; etcdctl put mistake tuesday")

	// An old quorum, with the mistake, outlives the boot of the replacements.
	for _, id := range nodes[1:] {
		c.On(id).Sh(`echo 'drain_cluster_node() { sleep 10; systemctl stop etcd; }' >>/etc/nodeagent/hooks.sh`)
	}
	plan := c.Sh("nodeagent restore --cluster etcd --yes --set " + before)
	apart, err := time.ParseDuration(regexp.MustCompile(`The sets are (\S+) apart`).FindStringSubmatch(plan)[1])
	if t.Logf("the sets are %s apart", apart); err != nil || apart > 2*time.Second {
		t.Errorf("the sets are not within 2 s of each other:\n%s", plan)
	}
	c.UntilWhole()
	for _, id := range nodes {
		if got := c.On(id).Sh("etcdctl get '' --prefix"); got != "precious\nmonday" {
			t.Errorf("member %s holds %q", id, got)
		}
	}
}
