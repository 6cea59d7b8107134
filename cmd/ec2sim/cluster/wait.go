package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// inHandover lasts from the start of the drain until the volumes have been taken back and the service is up.
func (n *Node) inHandover() bool {
	var record struct{ Step string }
	_ = n.Do(func() error { // with no file, there has been no handover
		text, err := os.ReadFile("/var/lib/nodeagent/handover.json")
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &record)
	})
	return record.Step != ""
}

// health is the agent's own word for the node, or empty if it gives none.
func (n *Node) health() string {
	var status struct{ Health string }
	output, _ := n.Shell("nodeagent status --output json 2>/dev/null || true") // the machine may have gone
	_ = json.Unmarshal([]byte(output), &status)
	return status.Health
}

func (n *Node) leaving() bool { return strings.HasPrefix(n.LifecycleState(), "Terminat") }

// serving asks the agent about a failed unit, since that stays so after a `nodeagent run` by hand.
func (n *Node) serving() bool {
	if n.LifecycleState() != "InService" || n.inHandover() {
		return false
	}
	unit := n.System.State(runUnit)
	return unit == "active" || unit == "failed" && slices.Contains([]string{"healthy", "unhealthy", "unknown"}, n.health())
}

// failed reports whether the launch, or the taking back of the volumes, has failed and nobody has tried again.
func (n *Node) failed() bool {
	var tag string
	n.cloud.With(func() { tag = n.Tags["nodeagent:status"] })
	if n.System.State(runUnit) != "failed" && !strings.HasPrefix(tag, "failed") {
		return false
	}
	// A unit that cannot even read its config leaves no state.
	health := n.health()
	return (health == "failed" || health == "" || health == "starting" && !n.launching()) && !n.leaving()
}

func (n *Node) launching() bool {
	_, err := n.Shell("pgrep -f '^(.*/)?nodeagent run'")
	return err == nil || n.inHandover()
}

// abandonedNewest reports whether the node gave up a launch that its group would only repeat.
func (n *Node) abandonedNewest() (is bool) {
	n.cloud.With(func() { is = slices.Contains(n.Verdicts, "ABANDON") && n.TemplateVersion() == n.Group.LatestVersion })
	return is
}

// Serving returns the nodes that are in service, have launched and are in no handover, in the order of their groups.
func (c *Cluster) Serving() (serving []*Node) {
	nodes := c.Nodes()
	for _, g := range c.Groups() {
		for _, n := range nodes {
			if n.Group == g && n.serving() {
				serving = append(serving, n)
			}
		}
	}
	return serving
}

// AwaitWhole waits until every group has one node that is serving, and none in reserve. It gives up, with
// that node's log, if a launch fails in a group that it waits for. A failure is over once its instance is leaving.
func (c *Cluster) AwaitWhole() error {
	past := slices.DeleteFunc(c.Nodes(), func(n *Node) bool { return !n.leaving() })
	for ; ; time.Sleep(50 * time.Millisecond) {
		if err := c.Err(); err != nil {
			return err
		}
		all := true
		for _, g := range c.Groups() {
			whole, failed := judge(slices.DeleteFunc(c.Nodes(), func(n *Node) bool { return n.Group != g || slices.Contains(past, n) }))
			if failed != nil {
				return fmt.Errorf("%s in %s failed to launch:\n%s", failed.ID, g.Name, failed.System.Journal(""))
			}
			all = all && whole
		}
		if all {
			return nil
		}
	}
}

// judge takes the nodes of one group. While one is in reserve, only its own failure is the last word.
func judge(nodes []*Node) (whole bool, failed *Node) {
	if i := slices.IndexFunc(nodes, func(n *Node) bool { return !n.leaving() && n.inHandover() }); i >= 0 {
		nodes = nodes[i : i+1]
	}
	if serving := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !n.serving() }); len(serving) > 0 {
		return len(serving) == 1, nil
	}
	if i := slices.IndexFunc(nodes, func(n *Node) bool { return n.failed() || n.abandonedNewest() }); i >= 0 {
		return false, nodes[i]
	}
	return false, nil
}
