//go:build cluster

package examples

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

// A ledger is the PostgreSQL example, with a client on its node that adds the rows 1, 2, 3 and so on.
type ledger struct{ *simtest.Cluster }

func startLedger(c *simtest.Cluster) ledger {
	l := ledger{c}
	c.Start()
	c.UntilWhole()
	l.number("00", "CREATE TABLE ledger AS SELECT generate_series(1, 10000) AS n, now() AS at; SELECT 0")
	c.On("00").Spawn("bash", "-c", `for ((n = 10001; ; n++)); do echo "INSERT INTO ledger VALUES ($n, now());"; sleep 0.05; done | runuser -u postgres -- psql -q app`)
	l.awaitWrites()
	return l
}

func (l ledger) number(node, sql string) int {
	number, err := strconv.Atoi(l.Sh("sim run " + node + ` "cd /; runuser -u postgres -- psql -qAt app -c '` + sql + `'"`))
	l.Check(err)
	return number
}

func (l ledger) rows(node string) int { return l.number(node, "SELECT count(*) FROM ledger") }

func (l ledger) awaitWrites() {
	before := l.rows("00")
	l.Until("more rows", func() bool { return l.rows("00") > before })
}

// wantRows requires rows with no gap, as many as there were at some moment between two counts.
func (l ledger) wantRows(node string, least, most int) {
	if rows, gaps := l.rows(node), l.number(node, "SELECT max(n) - count(*) FROM ledger"); gaps != 0 || rows < least || rows > most {
		l.Fatalf("%s has %d rows and %d gaps; want from %d to %d rows", node, rows, gaps, least, most)
	}
}

func newPostgreSQL(t *testing.T) *simtest.Cluster {
	t.Parallel()
	return simtest.NewCluster(t, cluster.Options{Config: "postgresql/config.yaml", NodeIDs: []string{"00"}})
}

func TestPostgreSQLIsDrilledWhileItTakesWrites(t *testing.T) {
	l := startLedger(newPostgreSQL(t))
	source := l.Node("00")
	l.Sh("sim drill")
	least := l.rows("00")
	l.Sh("sim run 00 nodeagent backup --wait")
	most := l.rows("00")

	l.Sh("nodeagent restore --cluster drill --from postgresql --set latest --yes")
	l.wantRows("drill-00", least, most)
	l.awaitWrites()
	l.wantRows("00", most+1, math.MaxInt)
	l.Sh("nodeagent nodes --cluster postgresql")
	if l.Node("00") != source {
		t.Error("the source was replaced")
	}

	// The source's next instance must find its own volumes, and no others.
	least = l.rows("00")
	replacing(l.Cluster, 1, "sim kill 00")
	l.wantRows("00", least, math.MaxInt)
}

func TestPostgreSQLComesBackInAnotherRegion(t *testing.T) {
	c := newPostgreSQL(t)
	c.Edit("config.yaml", "every: 6h", "every: 5s\n  copy: {region: us-west-2}")
	c.Check(c.Publish())
	l := startLedger(c)
	const restore = "nodeagent restore postgresql-00 --region us-west-2"
	var set string
	var least int
	l.Until("a copy that has some of the client's rows", func() bool {
		time.Sleep(time.Second)
		if newest := regexp.MustCompile(`(set-\S+) +(\S+) .* copy +complete`).FindStringSubmatch(l.Sh(restore)); newest != nil {
			made, err := time.Parse(time.RFC3339, newest[2])
			l.Check(err)
			// The list rounds the time up, and the last row from before it may not have been committed.
			set, least = newest[1], l.number("00", fmt.Sprintf("SELECT count(*) - 1 FROM ledger WHERE at < to_timestamp(%d)", made.Unix()-1))
		}
		return least > 10000
	})

	l.Sh("sim lose-region")
	calls := l.Cloud.Count("")
	l.Until("a set of the blank disks", func() bool { return strings.Contains(l.Sh(restore), "scheduled") })
	if refusal := l.Exits(2, l.Spawn(strings.Fields(restore+" --set latest --yes")...)); !strings.Contains(refusal, "blank disks") {
		t.Errorf("it says %s", refusal)
	}
	l.Sh(restore + " --yes --set " + set)
	l.wantRows("00", least, math.MaxInt)
	if more := l.Cloud.Count("") - calls; more > 0 {
		t.Errorf("%d calls went to the lost region", more)
	}
}
