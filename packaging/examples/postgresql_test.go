//go:build cluster

package examples

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// A bank is the PostgreSQL example with pgbench's tables. Its clients are on the workstation.
type bank struct{ *simtest.Cluster }

// client is a command line that logs in with the secret.
func (b bank) client(program string) string {
	var password string
	b.Cloud.With(func() { password = b.Cloud.Parameters["/postgresql/app-password"] })
	return fmt.Sprintf("PGHOST=%s PGUSER=app PGDATABASE=app PGPASSWORD=%s exec %s", b.Node("00").IP, password, program)
}

func (b bank) query(sql string) string { return b.Sh(b.client("psql -qAt -c " + strconv.Quote(sql))) }

// transactions counts those that pgbench has committed.
func (b bank) transactions() int {
	count, err := strconv.Atoi(b.query("SELECT count(*) FROM pgbench_history"))
	b.Check(err)
	return count
}

// backUpUnderLoad returns a query that counts the transactions from before the backup, and their number.
func (b bank) backUpUnderLoad() (query, count string) {
	start := b.transactions()
	load := b.Spawn("bash", "-c", b.client("pgbench --no-vacuum --client=4 --rate=200 --time=600"))
	b.Until("some load", func() bool { return b.transactions() > start+200 })
	// The table is filled in one snapshot of the database, and committed before the backup begins.
	b.query("DROP TABLE IF EXISTS committed; CREATE TABLE committed AS TABLE pgbench_history")
	query = "SELECT count(*) FROM (TABLE committed INTERSECT ALL TABLE pgbench_history) AS kept"
	count = b.query("SELECT count(*) FROM committed")
	b.On("00").Sh("nodeagent backup --wait")
	after := b.transactions()
	b.Until("the load to outlast the backup", func() bool { return b.transactions() > after })
	b.Check(load.Kill())
	return query, count
}

func (b bank) wantRestored(query, count string) {
	b.UntilWhole()
	if got := b.query(query); got != count {
		b.Fatalf("%s of the %s transactions from before the backup are there", got, count)
	}
	sums := strings.Split(b.query("SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers), "+
		"(SELECT sum(bbalance) FROM pgbench_branches), (SELECT sum(delta) FROM pgbench_history)"), "|")
	if len(sums) != 4 || sums[0] == "" || len(slices.Compact(slices.Clone(sums))) != 1 {
		b.Fatalf("the balances do not add up: %q", sums)
	}
}

func TestPostgreSQLComesBackFromABackup(t *testing.T) {
	t.Parallel()
	b := bank{simtest.StartCluster(t, cluster.Options{Config: "postgresql/config.yaml", NodeIDs: []string{"00"}})}
	b.Until("the first scheduled set", func() bool { return len(b.Cloud.Snapshots()) == 2 })
	b.Sh(b.client("pgbench --initialize --quiet"))
	const restore = "nodeagent restore postgresql-00 --set latest --yes"

	t.Log("the tables are dropped")
	query, count := b.backUpUnderLoad()
	b.query("DROP TABLE pgbench_accounts, pgbench_tellers, pgbench_branches, pgbench_history, committed")
	b.Sh(restore)
	b.wantRestored(query, count)

	t.Log("the replacement is stuck launching on a damaged volume")
	query, count = b.backUpUnderLoad()
	b.On("00").Sh("systemctl stop postgresql-node; echo damage >/srv/pg/data/pgdata/global/pg_control; sync -f /srv/pg/data")
	b.Sh("sim kill 00")
	b.Until("the server to fail", func() bool {
		n := b.Node("00")
		return n != nil && strings.Contains(n.System.Journal("postgresql-node"), "pg_control")
	})
	stuck := b.Node("00")
	b.Sh(restore)
	b.wantRestored(query, count)
	b.Cloud.With(func() {
		if !slices.Equal(stuck.Verdicts, []string{"ABANDON"}) {
			t.Errorf("the stuck instance's verdicts are %q", stuck.Verdicts)
		}
	})

	t.Log("the zone is lost, with its instance and its volumes")
	query, count = b.backUpUnderLoad()
	const otherZone = sim.Region + "b"
	lost := b.Node("00")
	lost.Destroy()
	if rest := b.Sh(restore + " --zone " + otherZone); !strings.Contains(rest, "--instance-id "+lost.ID) {
		t.Errorf("it does not print the remaining steps:\n%s", rest)
	}
	b.Cloud.With(func() { lost.Group.Zone = otherZone })
	b.Sh("sim kill 00")
	b.wantRestored(query, count)
	if zone := b.Node("00").Zone; zone != otherZone {
		t.Errorf("the node is in %s", zone)
	}
}
