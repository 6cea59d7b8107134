package simtest

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/cluster"
)

// Cluster is a simulated cluster under test. Its Driver works the workstation.
type Cluster struct {
	*cluster.Cluster
	Driver
	// Dir is a copy of the config's folder. Publish turns a change there into a new image.
	Dir string
}

// NewCluster makes a cluster, by default of the nodes 00, 01 and 02, named after the config's folder.
// It launches nothing before Start. If the test fails, it logs the output of every unit.
func NewCluster(t testing.TB, o cluster.Options) *Cluster {
	fatalf, dir := Fatalf(t.Fatalf), t.TempDir()
	fatalf.Check(os.CopyFS(dir, os.DirFS(filepath.Dir(o.Config))))
	o.Name, o.Agent = cmp.Or(o.Name, filepath.Base(filepath.Dir(o.Config))), cmp.Or(o.Agent, Agent())
	if o.Config = filepath.Join(dir, filepath.Base(o.Config)); o.NodeIDs == nil {
		o.NodeIDs = []string{"00", "01", "02"}
	}
	cloud := NewCloud(t)
	cloud.Latency, cloud.AttachDelay = 50*time.Millisecond, 500*time.Millisecond
	c, err := cluster.New(cloud, o)
	fatalf.Check(err)
	t.Cleanup(func() {
		if err := c.Err(); err != nil {
			t.Error(err)
		}
		if !t.Failed() {
			return
		}
		// The newest is the likeliest to be at fault, and a long log may be cut.
		for _, n := range slices.Backward(c.NodesOfAllSites()) {
			t.Logf("%s in %s, %s:\n%s", n.ID, n.Group.Name, n.LifecycleState(), n.System.Journal(""))
		}
	})
	return &Cluster{c, Driver{c.Workstation, fatalf}, dir}
}

// StartCluster returns a NewCluster once every node is in service.
func StartCluster(t testing.TB, o cluster.Options) *Cluster {
	c := NewCluster(t, o)
	c.Start()
	c.UntilWhole()
	return c
}

// UntilWhole waits for every node to be in service, and fails at once if a launch does.
func (c *Cluster) UntilWhole() { c.Sh("sim wait") }

// On drives the running node with a node id, a group's name or an instance id.
func (c *Cluster) On(name string) Driver {
	n := c.Node(name)
	if n == nil {
		c.Fatalf("no running node is called %s", name)
		return Driver{}
	}
	return Driver{n.Machine, c.Fatalf}
}

// Edit replaces text in a file of Dir.
func (c *Cluster) Edit(name, old, replacement string) {
	path := filepath.Join(c.Dir, name)
	text, err := os.ReadFile(path)
	c.Check(err)
	if !strings.Contains(string(text), old) {
		c.Fatalf("%s has no %q", name, old)
	}
	c.Check(os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, replacement)), 0o644))
}
