//go:build cluster

package examples

import (
	"os"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/simtest"
)

func TestMongoDBKeepsMajorityWritesThroughASurge(t *testing.T) {
	installed := os.Getenv("MONGODB")
	if installed == "" {
		t.Fatal("MONGODB is not set; run this test with `make test-cluster`, which installs it")
	}
	c := simtest.StartCluster(t, cluster.Options{Config: "mongodb/config.yaml", Shares: map[string]string{"/opt/mongodb": installed}})
	client, err := os.ReadFile("testdata/mongodb_client.py")
	c.Check(err)
	c.Write("/root/client", "#!/opt/mongodb/bin/python\n"+string(client))
	writer := c.Spawn("/root/client")
	awaitWrites := func() []string {
		before := len(strings.Fields(writer.Stdout()))
		c.Until("the set to take writes", func() bool { return len(strings.Fields(writer.Stdout())) > before+20 })
		return strings.Fields(writer.Stdout())[:before+20]
	}
	awaitWrites()

	primary := c.Sh("/root/client primary")
	requireLeader(c, primary)
	t.Log(replacing(c, 3, "sim image; nodeagent roll --cluster mongodb --surge --soak 0"))
	requireReplacedLast(c, primary)
	keys := awaitWrites()
	for _, g := range c.Groups() {
		requireAll(c, g.Name, c.Sh("/root/client "+g.Name+".mongodb.internal"), keys)
	}
	t.Logf("%d writes were acknowledged, and none lost; %d failed", len(keys), strings.Count(writer.Stderr(), "\n"))
}
